"""Poses and cameras under the names that `dgp.utils` gives them, in float64."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pyquaternion import Quaternion

from ..dgp.scene import Calibration
from ..errors import UsageError
from ..geometry import Transform
from ..layouts.assembly import DISTORTION, camera_matrix
from .messages import message


class Pose:
    """Maps a local point p into its parent frame as R p + t. It multiplies poses, N x 3 points and 3D labels."""

    def __init__(
        self, wxyz: Any = (1, 0, 0, 0), tvec: ArrayLike = (0, 0, 0), reference_coordinate_system: str = ""
    ) -> None:
        self.quat: Any = Quaternion(np.array(getattr(wxyz, "elements", wxyz), np.float64))
        self.tvec = np.array(tvec, np.float64).reshape(3)
        self.reference_coordinate_system = reference_coordinate_system

    @classmethod
    def of(cls, transform: Transform, reference_coordinate_system: str = "") -> Self:
        return cls(transform.unit_quaternion, transform[:3], reference_coordinate_system)

    @classmethod
    def load(cls, pose_proto: Any) -> Self:
        return cls.of(Transform.of(pose_proto), pose_proto.reference_coordinate_system)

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
    def transform(self) -> Transform:
        return Transform(*self.tvec.tolist(), *self.quat.elements.tolist())

    @property
    def rotation(self) -> Quaternion:
        return self.quat

    @property
    def translation(self) -> np.ndarray:
        return self.tvec

    @property
    def matrix(self) -> np.ndarray:
        return self.transform.matrix

    @property
    def rotation_matrix(self) -> np.ndarray:
        return self.transform.rotation

    def inverse(self, new_reference_coordinate_system: str = "") -> Self:
        return self.of(self.transform.inverse(), new_reference_coordinate_system)

    def copy(self) -> Self:
        return type(self)(self.quat, self.tvec, self.reference_coordinate_system)

    def to_proto(self) -> Any:
        values = self.transform._asdict()
        return message(
            "Pose",
            translation={name: values[name] for name in ("x", "y", "z")},
            rotation={name: values[name] for name in ("qw", "qx", "qy", "qz")},
            reference_coordinate_system=self.reference_coordinate_system,
        )

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Pose):
            return self.of(self.transform @ other.transform, self.reference_coordinate_system)
        return self.transform.apply(other) if isinstance(other, np.ndarray) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Pose)
            and self.reference_coordinate_system == other.reference_coordinate_system
            and np.allclose(self.matrix, other.matrix, rtol=0, atol=1e-12)
        )

    def __repr__(self) -> str:
        return f"Pose(wxyz={self.quat.elements.tolist()}, tvec={self.tvec.tolist()})"


def pose_of(transform: Transform | None) -> Pose | None:
    return None if transform is None else Pose.of(transform)


class Distortion(dict[str, float]):
    """The fields of `CameraIntrinsics` besides the matrix, by name."""

    _OPENCV = ("k1", "k2", "p1", "p2", "k3")

    @classmethod
    def of(cls, given: Any) -> Self:
        """From a mapping, or from OpenCV's five coefficients."""
        named = given if isinstance(given, Mapping) else dict(zip(cls._OPENCV, np.ravel(given), strict=False))
        return cls(dict.fromkeys(DISTORTION, 0.0) | dict(named))

    @property
    def coefficients(self) -> np.ndarray:
        """k1, k2, p1, p2 and k3."""
        return np.array([self[name] for name in self._OPENCV], np.float64)


class Camera:
    """`K` is the 3 x 3 matrix and `D` the distortion. `p_cw` maps the points that it is given into its own frame."""

    def __init__(self, K: ArrayLike, D: Any = None, p_cw: Pose | None = None) -> None:
        self.K = np.array(K, np.float64)
        self.D = Distortion.of(() if D is None else D)
        self.p_cw = p_cw or Pose()

    @classmethod
    def from_params(
        cls, fx: float, fy: float, cx: float, cy: float, p_cw: Pose | None = None, distortion: Any = None
    ) -> Self:
        return cls([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], distortion, p_cw)

    fx = property(lambda self: self.K[0, 0])
    fy = property(lambda self: self.K[1, 1])
    cx = property(lambda self: self.K[0, 2])
    cy = property(lambda self: self.K[1, 2])

    @property
    def Kinv(self) -> np.ndarray:
        return np.linalg.inv(self.K)

    @property
    def P(self) -> np.ndarray:
        """The 3 x 4 projection matrix."""
        return self.K @ self.p_cw.matrix[:3]

    @property
    def rodrigues(self) -> np.ndarray:
        """The rotation of `p_cw` as its axis times its angle, 3 x 1."""
        return (self.p_cw.quat.axis * self.p_cw.quat.angle).reshape(3, 1)

    @staticmethod
    def scale_intrinsics(K: np.ndarray, x_scale: float, y_scale: float) -> np.ndarray:
        """Changes one matrix, or a batch, in place to fit a resized image whose pixel centres are whole numbers."""
        for row, scale in enumerate((x_scale, y_scale)):
            K[..., row, :] *= scale
            K[..., row, 2] += (scale - 1) / 2
        return K

    def transform(self, X: np.ndarray, frame: str) -> np.ndarray:
        """Points of the frame `w` (outside) or `c` (the camera's), in the camera's."""
        if frame not in ("c", "w"):
            raise UsageError(f"the frame is 'c' or 'w', not {frame!r}")
        return self.p_cw * X if frame == "w" else X

    def project(self, Xw: ArrayLike) -> np.ndarray:
        """The N x 2 pixels of N x 3 points, under OpenCV's pinhole model with k1 to k6, p1 and p2, or its fisheye."""
        points, d = self.p_cw * np.asarray(Xw, np.float64), self.D
        if d["fisheye"] not in (0, 1) or d["equirectangular"]:
            raise UsageError("DGP does not define how this camera projects: only pinhole and fisheye=1 are known")
        with np.errstate(divide="ignore", invalid="ignore"):
            x, y = points[:, :2].T / points[:, 2]
            r2 = x * x + y * y
            if d["fisheye"]:
                angle = np.arctan(np.sqrt(r2))
                bent = angle * np.polyval([d["k4"], d["k3"], d["k2"], d["k1"], 1], angle**2)
                scale = np.where(r2 > 0, bent / np.sqrt(r2), 1)
                x, y = x * scale, y * scale
            else:
                scale = np.polyval([d["k3"], d["k2"], d["k1"], 1], r2) / np.polyval([d["k6"], d["k5"], d["k4"], 1], r2)
                x, y = (
                    x * scale + 2 * d["p1"] * x * y + d["p2"] * (r2 + 2 * x * x),
                    y * scale + 2 * d["p2"] * x * y + d["p1"] * (r2 + 2 * y * y),
                )
            return np.column_stack([x, y]) @ self.K[:2, :2].T + self.K[:2, 2]

    def unproject(self, points_in_2d: ArrayLike) -> np.ndarray:
        """The rays through N x 2 undistorted pixels, in the camera's frame with z = 1."""
        return np.asarray(points_in_2d, np.float64) @ self.Kinv[:, :2].T + self.Kinv[:, 2]

    def in_frustum(self, X: ArrayLike, height: int, width: int) -> np.ndarray:
        """Which of N x 3 points of the camera's frame lie between the centres of an image's outermost pixels."""
        u, v, z = self.K @ np.asarray(X, np.float64).reshape(-1, 3).T
        return (u > 0) & (u < (width - 1) * z) & (v > 0) & (v < (height - 1) * z)

    def __repr__(self) -> str:
        return f"Camera(K={self.K.tolist()}, p_cw={self.p_cw})"


def distortion_of(intrinsics: Any) -> dict[str, float]:
    return {name: getattr(intrinsics, name) for name in DISTORTION}


def camera_of(calibration: Calibration) -> Camera | None:
    """The camera that projects points of the vehicle's frame; `None` for any other sensor."""
    if (intrinsics := calibration.intrinsics) is None:
        return None
    p_cw = calibration.extrinsics and Pose.of(calibration.extrinsics.inverse())
    return Camera(camera_matrix(intrinsics), distortion_of(intrinsics), p_cw)
