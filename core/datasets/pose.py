"""The model's pose, under the names that `dgp.utils.pose` gives it. It computes in float64."""

from typing import Protocol, Self, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike
from pyquaternion import Quaternion

from ..model.pose import Pose as ModelPose
from .messages import Message, message


class PoseLike(Protocol):
    """A `Pose` of ours or of `dgp`."""

    quat: Quaternion
    tvec: np.ndarray
    reference_coordinate_system: str


def is_pose(value: object) -> TypeGuard[PoseLike]:
    return hasattr(value, "quat") and hasattr(value, "tvec")


def motion_of(pose: PoseLike) -> ModelPose:
    return ModelPose(*np.ravel(pose.tvec).tolist(), *pose.quat.elements.tolist())


class Pose:
    """Maps a local point p into its parent frame as R p + t.

    It multiplies N x 3 points, 3D labels and poses. A pose of `dgp` may stand on either side.
    """

    def __init__(
        self,
        wxyz: ArrayLike | Quaternion = (1, 0, 0, 0),
        tvec: ArrayLike = (0, 0, 0),
        reference_coordinate_system: str = "",
    ) -> None:
        self.quat = Quaternion(np.array(getattr(wxyz, "elements", wxyz), np.float64))
        self.tvec: np.ndarray = np.array(tvec, np.float64).reshape(3)
        self.reference_coordinate_system = reference_coordinate_system

    @classmethod
    def of(cls, motion: ModelPose, reference_coordinate_system: str = "") -> Self:
        return cls(motion.unit_quaternion, motion.position, reference_coordinate_system)

    @classmethod
    def load(cls, pose_proto: Message) -> Self:
        t, q = pose_proto.translation, pose_proto.rotation
        return cls.of(ModelPose(t.x, t.y, t.z, q.qw, q.qx, q.qy, q.qz), pose_proto.reference_coordinate_system)

    @classmethod
    def from_matrix(cls, transformation_matrix: ArrayLike, reference_coordinate_system: str = "") -> Self:
        matrix = np.asarray(transformation_matrix)
        return cls.from_rotation_translation(matrix[:3, :3], matrix[:3, 3], reference_coordinate_system)

    @classmethod
    def from_rotation_translation(
        cls, rotation_matrix: ArrayLike, tvec: ArrayLike, reference_coordinate_system: str = ""
    ) -> Self:
        """The matrix may be as far from a rotation as float32 leaves it."""
        rotation = Quaternion(matrix=np.asarray(rotation_matrix, np.float64), atol=1e-5)
        return cls(rotation.normalised, tvec, reference_coordinate_system)

    @property
    def rotation(self) -> Quaternion:
        return self.quat

    @property
    def translation(self) -> np.ndarray:
        return self.tvec

    @property
    def matrix(self) -> np.ndarray:
        return motion_of(self).matrix

    @property
    def rotation_matrix(self) -> np.ndarray:
        return motion_of(self).rotation

    def inverse(self, new_reference_coordinate_system: str = "") -> Self:
        return self.of(motion_of(self).inverse(), new_reference_coordinate_system)

    def copy(self) -> Self:
        return type(self)(self.quat, self.tvec, self.reference_coordinate_system)

    def to_proto(self) -> Message:
        motion = motion_of(self)
        return message(
            "Pose",
            translation={"x": motion.x, "y": motion.y, "z": motion.z},
            rotation={"qw": motion.qw, "qx": motion.qx, "qy": motion.qy, "qz": motion.qz},
            reference_coordinate_system=self.reference_coordinate_system,
        )

    @overload
    def __mul__(self, other: np.ndarray) -> np.ndarray: ...

    @overload
    def __mul__(self, other: PoseLike) -> Self: ...

    def __mul__(self, other: np.ndarray | PoseLike) -> np.ndarray | Self:
        if isinstance(other, np.ndarray):
            return motion_of(self).apply(other)
        return self._product(self, other) if is_pose(other) else NotImplemented

    def __rmul__(self, other: PoseLike) -> Self:
        if not is_pose(other):
            return NotImplemented
        return self._product(other, self)

    @classmethod
    def _product(cls, left: PoseLike, right: PoseLike) -> Self:
        return cls.of(motion_of(left) @ motion_of(right), left.reference_coordinate_system)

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
