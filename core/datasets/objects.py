"""Boxes, instances, key points, key lines and polygons, with the constructors of `dgp.utils.structures`.

The keyword-only arguments are ours alone.
"""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ..dgp.pose import Pose, PoseLike, is_pose
from ..dgp.writer.sample import COVARIANCE_FIELDS
from ..errors import UsageError
from ..model import objects as model
from ..model.pose import motion_of
from .messages import Message, message

NO_CLASS = -1
BLACK = (0, 0, 0)

Color = tuple[int, int, int]
Attributes = Mapping[str, str] | None

_UPPER = np.triu_indices(3)
_POINT_FIELDS = ("x", "y", "z", *COVARIANCE_FIELDS)


class Label:
    """All that a classification has. `class_id` is the training id, and -1 where `raw_class_id` has none."""

    def __init__(
        self, class_id: int = 1, instance_id: int | None = None, color: Color = BLACK, attributes: Attributes = None
    ) -> None:
        self.class_id = class_id
        self.instance_id = instance_id
        self.color = color
        self.attributes = dict(attributes or {})
        self.raw_class_id: int | None = None

    @classmethod
    def of(cls, item: model.Object) -> Self:
        """The label for one of the model's objects, without what all objects have, which its list adds."""
        return cls()

    def stored_fields(self) -> dict[str, object]:
        """The fields of its annotation message, besides the class and the attributes."""
        return {}

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or vars(self).keys() != vars(other).keys():
            return False
        return all(_same(value, vars(other)[name]) for name, value in vars(self).items())

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(fields)})"


def _same(mine: object, theirs: object) -> bool:
    if isinstance(mine, np.ndarray) or isinstance(theirs, np.ndarray):
        return np.array_equal(np.asarray(mine), np.asarray(theirs))
    return mine == theirs


def as_floats(values: ArrayLike) -> np.ndarray:
    """An array of floats keeps its precision."""
    array = np.asarray(values)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


class BoundingBox2D(Label):
    """`box` is left, top, width and height in pixels or, with `mode="ltrb"`, left, top, right and bottom."""

    def __init__(
        self,
        box: ArrayLike,
        class_id: int = 1,
        instance_id: int | None = None,
        color: Color = BLACK,
        attributes: Attributes = None,
        mode: str = "ltwh",
        *,
        iscrowd: bool = False,
    ) -> None:
        super().__init__(class_id, instance_id, color, attributes)
        if mode not in ("ltwh", "ltrb"):
            raise UsageError(f"the mode of a box is 'ltwh' or 'ltrb', not {mode!r}")
        if (numbers := as_floats(box)).shape != (4,):
            raise UsageError(f"a 2D box is four numbers, not an array of the shape {numbers.shape}")
        self.l, self.t = numbers[:2]
        self.w, self.h = numbers[2:] - numbers[:2] if mode == "ltrb" else numbers[2:]
        self.iscrowd = iscrowd

    @classmethod
    def of(cls, item: model.Object) -> Self:
        assert isinstance(item, model.Box2D)
        return cls(np.array([item.x, item.y, item.width, item.height], np.float32), iscrowd=item.iscrowd)

    @property
    def area(self) -> float:
        return self.w * self.h

    @property
    def ltwh(self) -> np.ndarray:
        return np.array([self.l, self.t, self.w, self.h], np.float32)

    box = ltwh

    @property
    def ltrb(self) -> np.ndarray:
        return np.array([self.l, self.t, self.l + self.w, self.t + self.h], np.float32)

    def intersection_over_union(self, other: "BoundingBox2D") -> float:
        mine, theirs = self.ltrb, other.ltrb
        shared = np.prod((np.minimum(mine[2:], theirs[2:]) - np.maximum(mine[:2], theirs[:2])).clip(0))
        return float(shared / (self.area + other.area - shared)) if shared else 0.0

    def to_proto(self) -> Message:
        return message("BoundingBox2D", x=int(self.l), y=int(self.t), w=int(self.w), h=int(self.h))

    def stored_fields(self) -> dict[str, object]:
        area = int(self.w) * int(self.h)
        return {"box": self.to_proto(), "area": area, "iscrowd": self.iscrowd, "instance_id": self.instance_id}


class BoundingBox3D(Label):
    """Centred on `pose`. `sizes` are width, length and height, which lie along its y, x and z."""

    def __init__(
        self,
        pose: PoseLike,
        sizes: ArrayLike = (0, 0, 0),
        class_id: int = 1,
        instance_id: int | None = None,
        color: Color = BLACK,
        attributes: Attributes = None,
        num_points: int = 0,
        occlusion: int = 0,
        truncation: float = 0.0,
        feature_ontology_type: int | None = None,
        sample_idx: int | None = None,
    ) -> None:
        super().__init__(class_id, instance_id, color, attributes)
        self.pose = pose if isinstance(pose, Pose) else Pose(pose.quat, pose.tvec, pose.reference_coordinate_system)
        self.sizes = as_floats(sizes)
        if self.sizes.shape != (3,):
            raise UsageError(f"sizes are width, length and height, not an array of the shape {self.sizes.shape}")
        self.num_points = num_points
        self.occlusion = occlusion
        self.truncation = truncation
        self.feature_ontology_type = feature_ontology_type
        self.sample_idx = sample_idx

    @classmethod
    def of(cls, item: model.Object) -> Self:
        assert isinstance(item, model.Box3D)
        pose, sizes = Pose.of(item.pose, item.pose_frame), (item.width, item.length, item.height)
        return cls(pose, sizes, num_points=item.num_points, occlusion=item.occlusion, truncation=item.truncation)

    # dgp's own helpers, such as `accumulate_points`, move a box by assigning to this.
    _pose = property(lambda self: self.pose, lambda self, pose: setattr(self, "pose", pose))

    @property
    def corners(self) -> np.ndarray:
        """8 x 3: the front face and then the back, each from its upper left corner."""
        width, length, height = self.sizes.tolist()
        return model.Box3D(pose=motion_of(self.pose), length=length, width=width, height=height).corners

    @property
    def edges(self) -> np.ndarray:
        """12 x 2 positions in `corners`."""
        return model.BOX_EDGES.astype(np.int32)

    @property
    def vectorize(self) -> np.ndarray:
        """qw, qx, qy, qz, x, y, z, width, length and height."""
        return np.concatenate([self.pose.quat.elements, self.pose.tvec, self.sizes])

    def __rmul__(self, pose: PoseLike) -> Self:
        if not is_pose(pose):
            return NotImplemented
        moved = copy.copy(self)
        moved.pose, moved.attributes = pose * self.pose, dict(self.attributes)
        return moved

    def to_proto(self) -> Message:
        sizes = dict(zip(("width", "length", "height"), self.sizes.tolist(), strict=True))
        pose = self.pose.to_proto()
        return message("BoundingBox3D", pose=pose, occlusion=self.occlusion, truncation=self.truncation, **sizes)

    def stored_fields(self) -> dict[str, object]:
        return {"box": self.to_proto(), "instance_id": self.instance_id, "num_points": self.num_points}


class InstanceMask(Label):
    """`mask` marks the pixels or points of one object."""

    def __init__(
        self,
        mask: ArrayLike,
        class_id: int = 1,
        instance_id: int | None = None,
        color: Color = BLACK,
        attributes: Attributes = None,
    ) -> None:
        super().__init__(class_id, instance_id, color, attributes)
        self._mask = np.asarray(mask)
        self._marker: int | None = None

    @classmethod
    def among(cls, ids: np.ndarray, instance_id: int) -> Self:
        """The object with this id. All of a file's objects share `ids`, so a crowd takes no memory."""
        mask = cls(ids, instance_id=instance_id)
        mask._marker = instance_id
        return mask

    @property
    def bitmask(self) -> np.ndarray:
        return self._mask if self._marker is None else self._mask == self._marker

    @property
    def area(self) -> int:
        return int(np.count_nonzero(self.bitmask))


class InstanceMask2D(InstanceMask):
    pass


class Figure(Label):
    """`coordinates` has one point, or a row for each vertex. `cov6` has xx, xy, xz, yy, yz, zz for each, if stored."""

    _axes: ClassVar[int]
    _dimensions: ClassVar[int]

    def __init__(
        self,
        coordinates: ArrayLike,
        class_id: int = 1,
        instance_id: int | None = None,
        color: Color = BLACK,
        attributes: Attributes = None,
        *,
        cov6: ArrayLike | None = None,
        key: str = "",
    ) -> None:
        super().__init__(class_id, instance_id, color, attributes)
        self.coordinates = as_floats(coordinates)
        self.cov6 = None if cov6 is None else as_floats(cov6)
        self.key = key
        if self.coordinates.ndim != self._dimensions or self.coordinates.shape[-1] != self._axes:
            raise UsageError(f"an array of the shape {self.coordinates.shape} makes no {type(self).__name__}")

    @classmethod
    def of(cls, item: model.Object) -> Self:
        assert isinstance(item, model.Figure)
        rows = 0 if cls._dimensions == 1 else slice(None)
        cov6 = None if item.covariance is None else np.reshape(item.covariance, (-1, 6))[rows]
        return cls(np.reshape(item.vertices, (-1, 3))[rows, : cls._axes], cov6=cov6, key=item.key)

    x = property(lambda self: self.coordinates.T[0])
    y = property(lambda self: self.coordinates.T[1])
    z = property(lambda self: self.xyz[2])
    xy = property(lambda self: self.coordinates.T[:2], doc="x and y: two numbers for a point, 2 x N for a line.")

    @property
    def xyz(self) -> np.ndarray:
        """Like `xy`, with z."""
        if self._axes == 2:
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

    def __rmul__(self, pose: PoseLike) -> Self:
        if not is_pose(pose) or self._axes == 2:
            return NotImplemented
        motion, moved = motion_of(pose), copy.copy(self)
        moved.coordinates, moved.attributes = motion.apply(self.coordinates), dict(self.attributes)
        if (matrices := self.cov3) is not None:
            moved.cov6 = (motion.rotation @ matrices @ motion.rotation.T)[..., _UPPER[0], _UPPER[1]]
        return moved

    __mul__ = __rmul__

    def _stored_points(self) -> list[dict[str, float]]:
        """The fields of each point's message, which holds whole pixels."""
        rows = np.atleast_2d(self.coordinates if self.cov6 is None else np.hstack([self.coordinates, self.cov6]))
        rows = rows if self._axes == 3 else rows.round().astype(int)
        return [dict(zip(_POINT_FIELDS, row, strict=False)) for row in rows.tolist()]

    def to_proto(self) -> list[Message]:
        """A list with the message of each vertex."""
        name = f"KeyPoint{self._axes}D" if self.cov6 is None else f"ProbabilisticKeyPoint{self._axes}D"
        return [message(name, **fields) for fields in self._stored_points()]


class KeyPoint(Figure):
    _dimensions = 1

    def __init__(self, point: ArrayLike, *values: Any, **named: Any) -> None:
        super().__init__(point, *values, **named)

    point = property(lambda self: self.coordinates)

    def to_proto(self) -> Message:
        return super().to_proto()[0]

    def stored_fields(self) -> dict[str, object]:
        return {"point": self._stored_points()[0], "key": self.key}


class KeyLine(Figure):
    """Also a polygon, whose `key` is empty."""

    _dimensions = 2

    def __init__(self, line: ArrayLike, *values: Any, **named: Any) -> None:
        super().__init__(line, *values, **named)

    line = vertices = property(lambda self: self.coordinates)

    def stored_fields(self) -> dict[str, object]:
        return {"vertices": self._stored_points(), "key": self.key or None}


class KeyPoint2D(KeyPoint):
    _axes = 2


class KeyPoint3D(KeyPoint):
    _axes = 3
    xyzw = property(lambda self: np.append(self.xyz, 1))


class KeyLine2D(KeyLine):
    _axes = 2


class KeyLine3D(KeyLine):
    _axes = 3
