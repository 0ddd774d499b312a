"""Rigid motions in float64. Metres, and Hamilton quaternions in the order w, x, y, z."""

import math
import operator
from collections.abc import Sequence
from contextvars import ContextVar
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, Self, cast

import numpy as np
from numpy.typing import ArrayLike

Point = tuple[float, float, float]

_ROUNDING = 0.02  # How far from a rotation a matrix or a quaternion that was printed with two decimals may be.

# While a user's reader runs, this list gets each yaw of over two turns. It is probably in degrees, but it cannot be
# refused, since a heading that is never wrapped grows without a limit.
large_yaws: ContextVar[list[float]] = ContextVar("large_yaws")


class Pose(NamedTuple):
    """Maps a local point p into its parent frame as R p + t. `a @ b` applies `b` first.

    The quaternion is kept as it was stored and normalised on use. One of length zero, which is what a pose with no
    rotation in its file has, is no rotation.
    """

    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    qw: float = 1.0
    qx: float = 0.0
    qy: float = 0.0
    qz: float = 0.0

    @classmethod
    def turned(cls, yaw: float, x: float = 0.0, y: float = 0.0, z: float = 0.0) -> Self:
        """Upright at a place, with this heading in radians."""
        if abs(yaw) > 2 * math.tau:
            large_yaws.get([]).append(yaw)
        return cls(x, y, z, math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Self:
        """From a 4 x 4 or 3 x 4 matrix. It takes the nearest rotation, since files round their numbers."""
        values = np.asarray(matrix, np.float64)
        if values.shape not in ((4, 4), (3, 4)):
            raise TypeError(f"a pose's matrix is 4 x 4 or 3 x 4, and this one has the shape {values.shape}")
        if not np.isfinite(values).all():
            raise ValueError("the matrix has a number that is not finite")
        if np.abs(values[3:] - (0, 0, 0, 1)).max(initial=0) > 1e-6:
            raise ValueError(f"the matrix ends in the row {values[3].tolist()}, and not 0, 0, 0, 1; is it transposed?")
        rotation = values[:3, :3]
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROUNDING or np.linalg.det(rotation) < 0:
            raise ValueError(f"{rotation.tolist()} is not a rotation: it scales, shears or mirrors")
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
        # The quaternion is this matrix's main eigenvector (Bar-Itzhack). Iterating gives any processor the same bits.
        fit = [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 + yy - xx - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 + zz - xx - yy],
        ]
        quaternion = fit[max(range(4), key=lambda axis: fit[axis][axis])]
        for _ in range(3):
            quaternion = [math.fsum(map(operator.mul, row, quaternion)) for row in fit]
        return cls(*values[:3, 3].tolist(), *(part / math.hypot(*quaternion) for part in quaternion))

    @property
    def position(self) -> Point:
        return self.x, self.y, self.z

    @property
    def is_finite(self) -> bool:
        return all(map(math.isfinite, self))

    @property
    def is_identity(self) -> bool:
        return not any(self.position) and not any(self[4:])

    @property
    def unit_quaternion(self) -> tuple[float, float, float, float]:
        _, _, _, w, x, y, z = self
        norm = math.hypot(w, x, y, z)
        return (w / norm, x / norm, y / norm, z / norm) if norm else (1.0, 0.0, 0.0, 0.0)

    @property
    def rotation(self) -> np.ndarray:
        """The 3 x 3 matrix. Of `Poses`, 3 x 3 x N."""
        w, x, y, z = self.unit_quaternion
        return np.array(
            [
                [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
                [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
                [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
            ]
        )

    @property
    def matrix(self) -> np.ndarray:
        """The 4 x 4 matrix."""
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = self.rotation, self[:3]
        return matrix

    @property
    def yaw(self) -> float:
        """The heading of the local x axis in the parent's x-y plane: radians, anticlockwise from x."""
        x, y, _ = self.heading
        return math.atan2(y, x)

    @property
    def heading(self) -> Point:
        """The local x axis, in the parent's frame."""
        w, x, y, z = self.unit_quaternion
        return 1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)

    def inverse(self) -> "Pose":
        w, x, y, z = self.unit_quaternion
        return Pose(0.0, 0.0, 0.0, w, -x, -y, -z) @ Pose(-self.x, -self.y, -self.z)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Maps N x 3 points."""
        return points @ self.rotation.T + self[:3]

    def carry(self, point: Point) -> Point:
        """Maps one point."""
        return self._carry(self.unit_quaternion, point)

    def _carry(self, unit_quaternion: tuple[float, float, float, float], point: Point) -> Point:
        w, x, y, z = unit_quaternion
        px, py, pz = point
        tx, ty, tz = 2 * (y * pz - z * py), 2 * (z * px - x * pz), 2 * (x * py - y * px)
        return (
            self.x + (px + w * tx + y * tz - z * ty),
            self.y + (py + w * ty + z * tx - x * tz),
            self.z + (pz + w * tz + x * ty - y * tx),
        )

    def __matmul__(self, other: "Pose") -> "Pose":
        w, x, y, z = turn = self.unit_quaternion
        a, b, c, d = other.unit_quaternion
        return type(other)(
            *self._carry(turn, other.position),
            w * a - x * b - y * c - z * d,
            w * b + x * a + y * d - z * c,
            w * c - x * d + y * a + z * b,
            w * d + x * c - y * b + z * a,
        )


def motion_of(pose: Any) -> Pose:
    """From a pose of ours or of `dgp`, unchecked."""
    return pose if isinstance(pose, Pose) else Pose(*np.ravel(pose.tvec).tolist(), *pose.quat.elements.tolist())


def as_pose(value: Any) -> Pose:
    """From what a user gives: a pose of ours or of `dgp`, or a matrix. Raises `ValueError` if it is no rigid motion."""
    if not (isinstance(value, Pose) or hasattr(value, "quat")):
        return Pose.from_matrix(value)
    pose = Pose(*map(float, motion_of(value)))
    if not pose.is_finite or abs(math.hypot(*pose[3:]) - 1) > _ROUNDING:
        raise ValueError(f"{pose} is not finite, or its quaternion is not of length 1")
    return pose


class Poses(Pose):
    """Many poses, with an array in each field. `@`, `carry` and the yaws give the same bits as one by one."""

    @classmethod
    def of(cls, poses: Sequence[Pose | None]) -> Self:
        """A pose that is `None` becomes the identity."""
        still = Pose()
        values = np.fromiter(chain.from_iterable([pose or still for pose in poses]), np.float64, 7 * len(poses))
        return cls(*np.ascontiguousarray(values.reshape(-1, 7).T))

    def take(self, places: np.ndarray) -> Self:
        """The poses at these positions, which may repeat."""
        taken = type(self)(*np.array(self).take(places, axis=1))
        vars(taken)["unit_quaternion"] = tuple(np.array(self.unit_quaternion).take(places, axis=1))
        return taken

    @property
    def yaw(self) -> float:
        return cast(float, self.yaws(np.False_))

    def yaws(self, in_camera: ArrayLike) -> np.ndarray:
        """`yaw`, but where the parent is a camera in radians to the left of its optical axis."""
        x, y, z = self.heading
        # NumPy's own arctan2 differs in the last bit between processors.
        return np.fromiter(map(math.atan2, *np.where(in_camera, [-x, z], [y, x]).tolist()), np.float64)

    @cached_property
    def unit_quaternion(self) -> tuple[float, float, float, float]:  # pyright: ignore[reportIncompatibleMethodOverride]
        stored = np.array(self[3:])
        norms = np.fromiter(map(math.hypot, *stored.tolist()), np.float64)
        w, x, y, z = np.where(norms == 0, [[1.0], [0.0], [0.0], [0.0]], stored / np.where(norms == 0, 1, norms))
        return w, x, y, z
