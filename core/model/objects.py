"""The things that a label file lists, one by one and as arrays. What is 3D is in the frame of its file's sensor."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeVar, overload

import msgspec
import numpy as np

from .pose import Point, Pose, Poses, as_pose

NO_INSTANCE = 0

# DGP has no fields for these, so they are attributes. A velocity along the box's own axes holds in every frame.
SCORE = "score"
VELOCITY_ATTRIBUTES = ("velocity_forward", "velocity_left", "velocity_up")

# DGP's order: the front face and then the back, each from its top left, as seen from behind.
CORNER_SIGNS = np.array([(x, y, z) for x in (1, -1) for y, z in ((1, 1), (-1, 1), (-1, -1), (1, -1))])
BOX_EDGES = np.array([(0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)])


def known_id(instance_id: int) -> int | None:
    """`Object.has_id` for an id that is held apart from its object."""
    return None if instance_id == NO_INSTANCE else instance_id


def own_ids(instance_ids: Sequence[int]) -> dict[int, int]:
    """The position of each id that only one object has."""
    positions = {instance_id: position for position, instance_id in enumerate(instance_ids)}
    if len(positions) < len(instance_ids):
        uses = Counter(instance_ids)
        positions = {instance_id: position for instance_id, position in positions.items() if uses[instance_id] == 1}
    positions.pop(NO_INSTANCE, None)
    return positions


def stated_number(attributes: Mapping[str, str], name: str) -> float | None:
    """`None` unless the attribute is a finite number."""
    try:
        value = float(attributes[name])
    except (KeyError, ValueError):
        return None
    return value if math.isfinite(value) else None


def stated_velocity(attributes: Mapping[str, str]) -> Point | None:
    """What `Box3D.with_velocity` has stored, along the box's own axes."""
    x, y, z = (stated_number(attributes, name) for name in VELOCITY_ATTRIBUTES)
    return None if x is None or y is None or z is None else (x, y, z)


class Object(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """By itself, a class for a whole datum. `class_id` is the raw id, and `None` where the file does not say."""

    class_id: int | None = 0
    instance_id: int = NO_INSTANCE
    attributes: Mapping[str, str] = {}

    @property
    def has_id(self) -> bool:
        """Whether it can be known again in another file. A writer that follows no objects leaves every id at 0."""
        return self.instance_id != NO_INSTANCE

    @property
    def score(self) -> float | None:
        """A model's confidence in it."""
        return stated_number(self.attributes, SCORE)


class Box2D(Object, frozen=True, kw_only=True, gc=False):
    """Spans (x, y) to (x + width, y + height), in pixels. `area` is as the file gives it."""

    x: int
    y: int
    width: int
    height: int
    area: int = 0
    iscrowd: bool = False

    @property
    def edges(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom."""
        return self.x, self.y, self.x + self.width, self.y + self.height


class Box3D(Object, frozen=True, kw_only=True, gc=False):
    """Centred on `pose`, with its length along x, which is its heading. `num_points` is as the file gives it."""

    pose: Pose
    length: float
    width: float
    height: float
    occlusion: int = 0
    truncation: float = 0.0
    num_points: int = 0
    pose_frame: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.pose, Pose):  # A user's code gives the public `Pose`, or a matrix.
            msgspec.structs.force_setattr(self, "pose", as_pose(self.pose))

    @property
    def size(self) -> Point:
        return self.length, self.width, self.height

    @property
    def is_finite(self) -> bool:
        return self.pose.is_finite and all(map(math.isfinite, self.size))

    @property
    def corners(self) -> np.ndarray:
        """8 x 3. `BOX_EDGES` joins them."""
        return self.pose.apply(CORNER_SIGNS * self.size / 2)

    def moved(self, motion: Pose) -> Self:
        """The box in the frame that `motion` leads to."""
        return msgspec.structs.replace(self, pose=motion @ self.pose)

    def with_velocity(self, velocity: Sequence[float]) -> Self:
        """`velocity` is over the ground, in metres a second along the axes of the frame that the box is in."""
        own_axes = (np.array(velocity, np.float64)[:, None] * self.pose.rotation).sum(axis=0).tolist()
        stated = dict(zip(VELOCITY_ATTRIBUTES, map(repr, own_axes), strict=True))
        return msgspec.structs.replace(self, attributes={**self.attributes, **stated})

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which of N x 3 points lie in the box or on it."""
        local = (points - self.pose.position) @ self.pose.rotation
        return np.logical_and.reduce(np.abs(local) <= np.multiply(self.size, 0.5), axis=1)


class Vertex(NamedTuple):
    """Whole pixels in an image, where z is 0, and otherwise metres."""

    x: float
    y: float
    z: float = 0.0


class Figure(Object, frozen=True, kw_only=True, gc=False):
    """A key point, a key line or a polygon. `key` links those that belong together, such as one person's joints.

    A probabilistic one has a `covariance`: xx, xy, xz, yy, yz and zz for each vertex in turn.
    """

    vertices: tuple[Vertex, ...]
    key: str = ""
    covariance: tuple[float, ...] | None = None

    @property
    def point(self) -> Vertex:
        """The one vertex of a key point."""
        return self.vertices[0]


B = TypeVar("B", Box2D, Box3D)

_FARTHEST, _LONGEST_SIDE = 1e12, 1e6  # Metres. Sums and squares of smaller numbers do not overflow.
_QUATERNION_TOLERANCE = 0.5


def is_usable(pose: Pose) -> bool:
    """Whether there is any sense in computing with it: its position is in range and its quaternion is a rotation."""
    return math.hypot(*pose.position) < _FARTHEST and abs(math.hypot(*pose[3:]) - 1) < _QUATERNION_TOLERANCE


@dataclass(eq=False)
class BoxArrays(Sequence[B]):
    """Each field has an entry for each box. Indexing or iterating gives objects, which are made on first use.

    Code that only computes with the `geometry` may leave the other fields out. Results are cached, so nothing may be
    changed in place.
    """

    geometry: np.ndarray
    class_ids: Sequence[int | None] = ()
    instance_ids: Sequence[int] = ()
    attributes: Sequence[Mapping[str, str]] = ()

    def _made(self) -> Iterator[B]:
        raise NotImplementedError

    @cached_property
    def _objects(self) -> list[B]:
        return list(self._made())

    def _details(self) -> list[Sequence[Any]]:
        """The fields that follow the geometry."""
        return [getattr(self, name) for name in self.__match_args__[1:]]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The boxes of one or more files, in turn."""
        details = (list(chain(*field)) for field in zip(*map(cls._details, parts), strict=True))
        return cls(np.concatenate([part.geometry for part in parts]), *details)

    def take(self, which: np.ndarray | Sequence[int] | slice) -> Self:
        """The boxes at these positions, or those for which a mask is true: `boxes.take(boxes.usable)`."""
        positions = np.arange(len(self))[which].tolist()
        taken = ([field[at] for at in positions] if len(field) else () for field in self._details())
        return type(self)(self.geometry[positions], *taken)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._objects == list(other)

    def __len__(self) -> int:
        return len(self.geometry)

    def __iter__(self) -> Iterator[B]:
        return iter(self._objects)

    @overload
    def __getitem__(self, index: int) -> B: ...
    @overload
    def __getitem__(self, index: slice) -> list[B]: ...
    def __getitem__(self, index: int | slice) -> B | list[B]:
        return self._objects[index]


class Boxes2D(BoxArrays[Box2D]):
    """`geometry` is N x 6 integers: x, y, width, height, area and iscrowd."""

    @classmethod
    def of(cls, boxes: Iterable[Box2D]) -> Self:
        listed = list(boxes)
        geometry = np.array([(b.x, b.y, b.width, b.height, b.area, b.iscrowd) for b in listed], np.int64)
        details = ((box.class_id, box.instance_id, box.attributes) for box in listed)
        return cls(geometry.reshape(-1, 6), *zip(*details, strict=True))

    def _made(self) -> Iterator[Box2D]:
        rows = zip(self.geometry.tolist(), *self._details(), strict=True)
        for (x, y, width, height, area, iscrowd), class_id, instance_id, attributes in rows:
            yield Box2D(
                class_id=class_id,
                instance_id=instance_id,
                attributes=attributes,
                x=x,
                y=y,
                width=width,
                height=height,
                area=area,
                iscrowd=bool(iscrowd),
            )


@dataclass(eq=False)
class Boxes(BoxArrays[Box3D]):
    """3D boxes. `geometry` is N x 10: the seven numbers of the pose, then length, width and height."""

    occlusions: Sequence[int] = ()
    truncations: Sequence[float] = ()
    num_points: Sequence[int] = ()
    pose_frames: Sequence[str] = ()

    @classmethod
    def of(cls, boxes: Iterable[Box3D]) -> Self:
        listed = list(boxes)
        geometry = np.array([(*box.pose, *box.size) for box in listed], np.float64).reshape(-1, 10)
        details = "class_id", "instance_id", "attributes", "occlusion", "truncation", "num_points", "pose_frame"
        return cls(geometry, *zip(*map(attrgetter(*details), listed), strict=True))

    def _made(self) -> Iterator[Box3D]:
        rows = zip(self.geometry[:, :7].tolist(), self.sizes.tolist(), *self._details(), strict=True)
        for pose, size, class_id, instance_id, attributes, occlusion, truncation, points, frame in rows:
            yield Box3D(
                class_id=class_id,
                instance_id=instance_id,
                attributes=attributes,
                pose=Pose._make(pose),
                length=size[0],
                width=size[1],
                height=size[2],
                occlusion=occlusion,
                truncation=truncation,
                num_points=points,
                pose_frame=frame,
            )

    @property
    def centres(self) -> np.ndarray:
        """N x 3."""
        return self.geometry[:, :3]

    @property
    def sizes(self) -> np.ndarray:
        """N x 3: length, width and height."""
        return self.geometry[:, 7:]

    @cached_property
    def ranges(self) -> np.ndarray:
        """The distance of each centre from the sensor."""
        return np.fromiter(map(math.hypot, *self.centres.T.tolist()), np.float64, len(self))

    @cached_property
    def poses(self) -> Poses:
        """Their `rotation` is 3 x 3 x N."""
        return Poses(*np.ascontiguousarray(self.geometry[:, :7].T))

    @property
    def corners(self) -> np.ndarray:
        """N x 8 x 3, in the order of `Box3D.corners`."""
        return (CORNER_SIGNS / 2 * self.sizes[:, None]) @ self.poses.rotation.T + self.centres[:, None]

    @cached_property
    def in_range(self) -> np.ndarray:
        """Which boxes have no number that is NaN, infinite or so large that arithmetic on it would overflow."""
        return np.abs(self.geometry).max(axis=1) < _FARTHEST

    @cached_property
    @np.errstate(all="ignore")
    def usable(self) -> np.ndarray:
        """Which boxes are real solids: they are in range, with a rotation and with sides longer than zero."""
        is_rotation = np.abs(np.linalg.norm(self.geometry[:, 3:7], axis=1) - 1) < _QUATERNION_TOLERANCE
        return self.in_range & is_rotation & ((self.sizes > 0) & (self.sizes < _LONGEST_SIDE)).all(axis=1)

    def shape(self, position: int) -> tuple[float, ...]:
        """One row of `geometry` as plain numbers, which is how an audit's findings store a box."""
        return tuple(self.geometry[position].tolist())

    @np.errstate(all="ignore")
    def moved(self, motion: Pose) -> Self:
        """The boxes in the frame that `motion` leads to. The last bit may differ from that of `Box3D.moved`."""
        w, x, y, z = motion.unit_quaternion
        turn = np.array([[w, x, y, z], [-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]])
        stored = self.geometry[:, 3:7]
        norms = np.linalg.norm(stored, axis=1, keepdims=True)
        rotations = np.where(norms == 0, turn[0], stored @ turn / np.where(norms == 0, 1, norms))
        return replace(self, geometry=np.concatenate([motion.apply(self.centres), rotations, self.sizes], axis=1))

    def with_geometry(self, poses: Pose | None = None, sizes: np.ndarray | None = None) -> Self:
        """The same objects with other `Poses`, or other N x 3 sizes."""
        columns = [*(poses or self.poses), self.sizes if sizes is None else sizes]
        return replace(self, geometry=np.column_stack(columns))
