"""The 2D or 3D boxes of a file as arrays, for code that works on all of them at once."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from itertools import chain
from operator import attrgetter
from typing import Self, TypeVar, overload

import numpy as np

from .objects import CORNER_SIGNS, Box2D, Box3D
from .pose import Pose, Poses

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

    @classmethod
    @cache
    def _details(cls) -> list[str]:
        """The names of the fields that follow the geometry."""
        return [field.name for field in fields(cls)[1:]]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The boxes of one or more files, in turn."""
        details = (list(chain.from_iterable(map(attrgetter(name), parts))) for name in cls._details())
        return cls(np.concatenate([part.geometry for part in parts]), *details)

    def take(self, which: np.ndarray | Sequence[int] | slice) -> Self:
        """The boxes at these positions, or those for which a mask is true: `boxes.take(boxes.usable)`."""
        positions = np.arange(len(self))[which].tolist()
        details = (getattr(self, name) for name in self._details())
        taken = ([field[at] for at in positions] if len(field) else () for field in details)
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
        rows = zip(self.geometry.tolist(), self.class_ids, self.instance_ids, self.attributes, strict=True)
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
        return cls(geometry, *zip(*map(_details_of_box, listed), strict=True))

    def _made(self) -> Iterator[Box3D]:
        details = (getattr(self, name) for name in self._details())
        rows = zip(self.geometry[:, :7].tolist(), self.sizes.tolist(), *details, strict=True)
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


# The fields of one `Box3D` that `Boxes` holds after its geometry.
_details_of_box = attrgetter(
    "class_id", "instance_id", "attributes", "occlusion", "truncation", "num_points", "pose_frame"
)
