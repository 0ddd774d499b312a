"""The things that a label file lists. What is 3D is in the frame of the sensor whose file it is."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import msgspec
import numpy as np

from .pose import Point, Pose, as_pose

NO_INSTANCE = 0

# DGP has no fields for these, so they are attributes. A velocity along the box's own axes holds in every frame.
SCORE = "score"
VELOCITY_ATTRIBUTES = ("velocity_forward", "velocity_left", "velocity_up")

# DGP's order: the front face and then the back, each from its top left, as seen from behind.
CORNER_SIGNS = np.array([(x, y, z) for x in (1, -1) for y, z in ((1, 1), (-1, 1), (-1, -1), (1, -1))])
BOX_EDGES = ((0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7))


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


def _number(attributes: Mapping[str, str], name: str) -> float | None:
    """`None` unless the attribute is a finite number."""
    try:
        value = float(attributes[name])
    except (KeyError, ValueError):
        return None
    return value if math.isfinite(value) else None


def stated_score(attributes: Mapping[str, str]) -> float | None:
    return _number(attributes, SCORE)


def stated_velocity(attributes: Mapping[str, str]) -> Point | None:
    """What `Box3D.with_velocity` has stored, along the box's own axes."""
    x, y, z = (_number(attributes, name) for name in VELOCITY_ATTRIBUTES)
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
        return stated_score(self.attributes)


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
        """Length, width and height."""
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
