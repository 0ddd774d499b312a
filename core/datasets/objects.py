"""Single labels: a box, a point, a line, an instance. `class_id` is the contiguous id."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ..dgp.parts import COVARIANCE_FIELDS
from .messages import message
from .spatial import Pose

NO_CLASS = -1
_CORNER_SIGNS = np.array([(x, y, z) for x in (1, -1) for y, z in ((1, 1), (-1, 1), (-1, -1), (1, -1))])
_FACE = list(itertools.pairwise((0, 1, 2, 3, 0)))
_EDGES = [*_FACE, *((a + 4, b + 4) for a, b in _FACE), *((a, a + 4) for a in range(4))]
_UPPER = np.triu_indices(3)


@dataclass(kw_only=True, eq=False)
class Label:
    """All that a classification has. `class_id` is -1 where the ontology gives `raw_class_id` no contiguous id."""

    class_id: int = 1
    raw_class_id: int | None = None
    instance_id: int | None = None
    color: tuple[int, int, int] = (0, 0, 0)
    attributes: dict[str, str] = field(default_factory=dict)

    def stored_fields(self) -> dict[str, Any]:
        """The fields of its annotation message, besides the class and the attributes."""
        return {}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(mine, theirs) if isinstance(mine, np.ndarray) else mine == theirs
            for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        )


@dataclass(eq=False)
class BoundingBox2D(Label):
    """`box` is left, top, width and height, in pixels."""

    box: np.ndarray
    iscrowd: bool = False

    l = property(lambda self: self.box[0])  # noqa: E741
    t = property(lambda self: self.box[1])
    w = property(lambda self: self.box[2])
    h = property(lambda self: self.box[3])
    area = property(lambda self: self.w * self.h)

    @property
    def ltwh(self) -> np.ndarray:
        return np.array(self.box, np.float32)

    @property
    def ltrb(self) -> np.ndarray:
        return np.array([self.l, self.t, self.l + self.w, self.t + self.h], np.float32)

    def intersection_over_union(self, other: "BoundingBox2D") -> float:
        mine, theirs = self.ltrb, other.ltrb
        shared = np.prod((np.minimum(mine[2:], theirs[2:]) - np.maximum(mine[:2], theirs[:2])).clip(0))
        return float(shared / (self.area + other.area - shared)) if shared else 0.0

    def to_proto(self) -> Any:
        return message("BoundingBox2D", **dict(zip("xywh", map(int, self.box), strict=True)))

    def stored_fields(self) -> dict[str, Any]:
        area = int(self.w) * int(self.h)
        return {"box": self.to_proto(), "area": area, "iscrowd": self.iscrowd, "instance_id": self.instance_id}


@dataclass(eq=False)
class BoundingBox3D(Label):
    """Centred on `pose`. `sizes` are width, length and height, which lie along its y, x and z."""

    pose: Pose
    sizes: np.ndarray
    num_points: int = 0
    occlusion: int = 0
    truncation: float = 0.0

    @property
    def corners(self) -> np.ndarray:
        """8 x 3: the front face and then the back, each from its upper left corner."""
        return self.pose * (_CORNER_SIGNS * self.sizes[[1, 0, 2]] / 2)

    @property
    def edges(self) -> np.ndarray:
        """12 x 2 positions in `corners`."""
        return np.array(_EDGES, np.int32)

    @property
    def vectorize(self) -> np.ndarray:
        """qw, qx, qy, qz, x, y, z, width, length and height."""
        return np.concatenate([self.pose.quat.elements, self.pose.tvec, self.sizes])

    def __rmul__(self, pose: Pose) -> Self:
        return replace(self, pose=pose * self.pose)

    def to_proto(self) -> Any:
        sizes = dict(zip(("width", "length", "height"), self.sizes.tolist(), strict=True))
        pose = self.pose.to_proto()
        return message("BoundingBox3D", pose=pose, occlusion=self.occlusion, truncation=self.truncation, **sizes)

    def stored_fields(self) -> dict[str, Any]:
        return {"box": self.to_proto(), "instance_id": self.instance_id, "num_points": self.num_points}


@dataclass(eq=False)
class _Coordinates(Label):
    """`coordinates` has one point, or a row for each vertex. `cov6` has xx, xy, xz, yy, yz, zz for each, if stored."""

    coordinates: np.ndarray
    cov6: np.ndarray | None = None
    key: str = ""

    x = property(lambda self: self.coordinates.T[0])
    y = property(lambda self: self.coordinates.T[1])
    z = property(lambda self: self.xyz[2])
    xy = property(lambda self: self.coordinates.T[:2], doc="x and y: two numbers for a point, 2 x N for a line.")

    @property
    def xyz(self) -> np.ndarray:
        """Like `xy`, with z."""
        if self.coordinates.shape[-1] != 3:
            raise AttributeError("a label in an image has no z")
        return self.coordinates.T

    @property
    def cov3(self) -> np.ndarray | None:
        """The covariances as 3 x 3 matrices."""
        if self.cov6 is None:
            return None
        matrices = np.empty((*self.cov6.shape[:-1], 3, 3))
        matrices[..., _UPPER[0], _UPPER[1]] = matrices[..., _UPPER[1], _UPPER[0]] = self.cov6
        return matrices

    def __rmul__(self, pose: Pose) -> Self:
        rotation, matrices = pose.rotation_matrix, self.cov3
        cov6 = None if matrices is None else (rotation @ matrices @ rotation.T)[..., _UPPER[0], _UPPER[1]]
        return replace(self, coordinates=pose * self.coordinates, cov6=cov6)

    def _stored_points(self) -> list[dict[str, Any]]:
        rows = np.atleast_2d(self.coordinates if self.cov6 is None else np.hstack([self.coordinates, self.cov6]))
        rows = rows.round().astype(int) if rows.shape[1] == 2 else rows
        return [dict(zip(("x", "y", "z", *COVARIANCE_FIELDS), row, strict=False)) for row in rows.tolist()]


class KeyPoint(_Coordinates):
    point = property(lambda self: self.coordinates)

    def stored_fields(self) -> dict[str, Any]:
        return {"point": self._stored_points()[0], "key": self.key}


class KeyLine(_Coordinates):
    """Also a polygon, whose `key` is empty."""

    line = vertices = property(lambda self: self.coordinates)

    def stored_fields(self) -> dict[str, Any]:
        return {"vertices": self._stored_points(), "key": self.key or None}


@dataclass(eq=False)
class InstanceMask(Label):
    """One object in `ids`, which has an instance id for each pixel or point."""

    ids: np.ndarray = field(repr=False)

    @property
    def bitmask(self) -> np.ndarray:
        return self.ids == self.instance_id

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.bitmask))
