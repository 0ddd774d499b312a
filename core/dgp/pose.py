"""The one public `Pose`, which has the API of `dgp.utils.pose`. It computes with the model's pose, in float64."""

from numbers import Real
from typing import Any, Protocol, Self, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike
from pyquaternion import Quaternion

from ..model.pose import Pose as ModelPose
from ..model.pose import motion_of
from ..schema import message_class


class PoseLike(Protocol):
    """A `Pose` of ours or of `dgp`."""

    quat: Quaternion
    tvec: np.ndarray
    reference_coordinate_system: str


def is_pose(value: object) -> TypeGuard[PoseLike]:
    return hasattr(value, "quat") and hasattr(value, "tvec")


def _from_motion(name: str) -> property:
    return property(lambda pose: getattr(motion_of(pose), name))


class Pose:
    """Maps a local point p into its parent frame as R p + t.

    It is made from a quaternion and a translation, as in `Pose([1, 0, 0, 0], [5, 0, 2])`, or from single numbers, as in
    `Pose(x=5, z=2, qw=1)`. It multiplies N x 3 points, 3D labels and poses. A pose of `dgp` may stand on either side.
    """

    def __init__(self, *values: Any, **named: Any) -> None:
        if isinstance(values[0], Real) if values else not named.keys().isdisjoint(ModelPose._fields):
            motion = ModelPose(*values, **named)
            values, named = (motion[3:], motion.position), {}
        self._set(*values, **named)

    def _set(
        self,
        wxyz: ArrayLike | Quaternion = (1, 0, 0, 0),
        tvec: ArrayLike = (0, 0, 0),
        reference_coordinate_system: str = "",
    ) -> None:
        self.quat = Quaternion(array=getattr(wxyz, "elements", wxyz))
        self.tvec: np.ndarray = np.array(tvec, np.float64).reshape(3)
        self.reference_coordinate_system = reference_coordinate_system

    @classmethod
    def of(cls, motion: ModelPose, reference_coordinate_system: str = "") -> Self:
        return cls(motion.unit_quaternion, motion.position, reference_coordinate_system)

    @classmethod
    def turned(cls, yaw: float, x: float = 0.0, y: float = 0.0, z: float = 0.0) -> Self:
        """Upright at a place, with this heading: radians, anticlockwise from x."""
        return cls.of(ModelPose.turned(yaw, x, y, z))

    @classmethod
    def load(cls, pose_proto: Any) -> Self:
        t, q = pose_proto.translation, pose_proto.rotation
        return cls.of(ModelPose(t.x, t.y, t.z, q.qw, q.qx, q.qy, q.qz), pose_proto.reference_coordinate_system)

    @classmethod
    def from_matrix(cls, transformation_matrix: ArrayLike, reference_coordinate_system: str = "") -> Self:
        """From a 4 x 4 or 3 x 4 matrix, whose numbers may have been rounded."""
        return cls.of(ModelPose.from_matrix(transformation_matrix), reference_coordinate_system)

    @classmethod
    def from_rotation_translation(
        cls, rotation_matrix: ArrayLike, tvec: ArrayLike, reference_coordinate_system: str = ""
    ) -> Self:
        matrix = np.column_stack([np.asarray(rotation_matrix)[:3, :3], np.ravel(tvec)])
        return cls.from_matrix(matrix, reference_coordinate_system)

    x, y, z, qw, qx, qy, qz = map(_from_motion, ModelPose._fields)
    position, yaw, unit_quaternion, apply = map(_from_motion, ("position", "yaw", "unit_quaternion", "apply"))
    matrix, rotation_matrix = map(_from_motion, ("matrix", "rotation"))

    @property
    def rotation(self) -> Quaternion:
        return self.quat

    @property
    def translation(self) -> np.ndarray:
        return self.tvec

    def inverse(self, new_reference_coordinate_system: str = "") -> Self:
        return self.of(motion_of(self).inverse(), new_reference_coordinate_system)

    def copy(self) -> Self:
        return type(self)(self.quat, self.tvec, self.reference_coordinate_system)

    def to_proto(self) -> Any:
        motion = motion_of(self)
        return message_class("dgp.proto.Pose")(
            translation={"x": motion.x, "y": motion.y, "z": motion.z},
            rotation={"qw": motion.qw, "qx": motion.qx, "qy": motion.qy, "qz": motion.qz},
            reference_coordinate_system=self.reference_coordinate_system,
        )

    @overload
    def __mul__(self, other: np.ndarray) -> np.ndarray: ...

    @overload
    def __mul__(self, other: PoseLike | ModelPose) -> Self: ...

    def __mul__(self, other: np.ndarray | PoseLike | ModelPose) -> np.ndarray | Self:
        if isinstance(other, np.ndarray):
            return motion_of(self).apply(other)
        if not (is_pose(other) or isinstance(other, ModelPose)):
            return NotImplemented
        return self.of(motion_of(self) @ motion_of(other), self.reference_coordinate_system)

    __matmul__ = __mul__

    def __rmul__(self, other: PoseLike) -> Self:
        if not is_pose(other):
            return NotImplemented
        return self.of(motion_of(other) @ motion_of(self), other.reference_coordinate_system)

    def __eq__(self, other: object) -> bool:
        return (
            is_pose(other)
            and self.reference_coordinate_system == other.reference_coordinate_system
            and np.allclose(self.matrix, motion_of(other).matrix, rtol=0, atol=1e-12)
        )

    def __repr__(self) -> str:
        return f"Pose(wxyz={self.quat.elements.tolist()}, tvec={self.tvec.tolist()})"


def pose_of(motion: ModelPose | None, reference_coordinate_system: str = "") -> Pose | None:
    return None if motion is None else Pose.of(motion, reference_coordinate_system)
