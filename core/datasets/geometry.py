"""The model's camera, under the names that `dgp.utils.camera` gives it. Every projection applies its distortion."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..dgp.pose import Pose, PoseLike
from ..errors import UsageError
from ..model import camera as model
from ..model.pose import motion_of

Coefficients = Mapping[str, float] | ArrayLike | None

# For undoing distortion: how near is near enough, in pixels; how many steps may be tried; and the nudge for slopes.
_TOLERANCE = 1e-6
_MOST_STEPS = 60
_NUDGE = 1e-7


class Distortion(dict[str, float]):
    """The fields of `CameraIntrinsics` besides the matrix. `D` names some, or lists coefficients in OpenCV's order."""

    def __init__(self, D: Coefficients = None) -> None:
        super().__init__(dict.fromkeys(model.DISTORTION, 0.0))
        if isinstance(D, Mapping):
            if unknown := D.keys() - self.keys():
                raise UsageError(f"no distortion parameter named {min(unknown)}; there are: {', '.join(self)}")
            self.update(D)
        elif D is not None:
            values = np.ravel(getattr(D, "coefficients", D)).tolist()
            if len(values) not in model.OPENCV_LENGTHS:
                raise UsageError(f"OpenCV's distortion has 4, 5, 8, 12 or 14 coefficients, not {len(values)}")
            self.update(zip(model.OPENCV_ORDER, values, strict=False))

    @property
    def coefficients(self) -> np.ndarray:
        """k1, k2, p1, p2 and k3."""
        return np.array([self[name] for name in model.OPENCV_ORDER[:5]], np.float64)


class Camera:
    """`K` is the 3 x 3 matrix and `D` the distortion. `p_cw` maps the points that it is given into its own frame."""

    def __init__(self, K: ArrayLike, D: Coefficients = None, p_cw: PoseLike | None = None) -> None:
        matrix = np.asarray(K)
        self.K: np.ndarray = matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64)
        self.D = Distortion(D)
        self.p_cw = Pose() if p_cw is None else Pose(p_cw.quat, p_cw.tvec, p_cw.reference_coordinate_system)

    @classmethod
    def from_params(
        cls, fx: float, fy: float, cx: float, cy: float, p_cw: PoseLike | None = None, distortion: Coefficients = None
    ) -> Self:
        return cls(intrinsics_of(model.Camera(fx, fy, cx, cy)), distortion, p_cw)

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
        return (np.asarray(self.p_cw.quat.axis) * self.p_cw.quat.angle).reshape(3, 1)

    @staticmethod
    def scale_intrinsics(K: np.ndarray, x_scale: float, y_scale: float) -> np.ndarray:
        """Changes one matrix, or a batch, in place to fit a resized image whose pixel centres are whole numbers."""
        resizing = model.Camera(fx=1, fy=1).resized(x_scale, y_scale)
        K[..., 0, :] = K[..., 0, :] * resizing.fx + K[..., 2, :] * resizing.cx
        K[..., 1, :] = K[..., 1, :] * resizing.fy + K[..., 2, :] * resizing.cy
        return K

    def transform(self, X: np.ndarray, frame: str) -> np.ndarray:
        """Points of the frame `w` (outside) or `c` (the camera's), in the camera's."""
        if frame not in ("c", "w"):
            raise UsageError(f"the frame is 'c' or 'w', not {frame!r}")
        return self.p_cw * X if frame == "w" else X

    def project(self, Xw: ArrayLike) -> np.ndarray:
        """The N x 2 pixels of N x 3 points. They are NaN where the camera cannot see, such as behind it."""
        return _optics(self).project(_in_camera_frame(self, Xw))

    def unproject(self, points_in_2d: ArrayLike) -> np.ndarray:
        """The float32 rays through N x 2 pixels, in the camera's frame with z = 1. NaN where no ray lands."""
        pixels, optics = np.asarray(points_in_2d, np.float64).reshape(-1, 2), _optics(self)
        if any(optics.distortion.values()):
            return _rays_through(optics, pixels).astype(np.float32)
        inverse = np.linalg.inv(optics.matrix)
        return (pixels @ inverse[:, :2].T + inverse[:, 2]).astype(np.float32)

    def in_frustum(self, X: ArrayLike, height: int, width: int) -> np.ndarray:
        """Which of N x 3 points of the camera's frame land between the centres of an image's outermost pixels."""
        x, y = _optics(self).project(np.asarray(X)).T
        return (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)

    def __repr__(self) -> str:
        return f"Camera(K={self.K.tolist()}, p_cw={self.p_cw})"


def generate_depth_map(camera: Camera, Xw: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    """A float32 image of this height and width, with the z of the nearest of N x 3 points in each pixel, or 0."""
    if len(shape) != 2:
        raise UsageError(f"the shape of a depth map is (height, width), not {shape!r}")
    return _optics(camera).depth(_in_camera_frame(camera, Xw), *shape).dense()


def intrinsics_of(optics: model.Camera) -> np.ndarray:
    """The matrix in float32, which is what networks that were written for `dgp` multiply their tensors by."""
    return optics.matrix.astype(np.float32)


def camera_of(calibration: model.Calibration) -> Camera | None:
    """The camera that projects points of the vehicle's frame; `None` for any other sensor."""
    if (optics := calibration.intrinsics) is None:
        return None
    p_cw = calibration.extrinsics and Pose.of(calibration.extrinsics.inverse())
    return Camera(intrinsics_of(optics), optics.distortion, p_cw)


def _optics(camera: Camera) -> model.Camera:
    """From `K` and `D` as they are now, since programs change them. The camera may be one of `dgp`."""
    (fx, skew, cx), (_, fy, cy), _ = camera.K.tolist()
    optics = model.Camera(fx, fy, cx, cy, skew, **Distortion(camera.D))  # pyright: ignore[reportArgumentType]
    if optics.unknown_model:
        raise UsageError(f"the camera model {optics.unknown_model} cannot be projected through; only OpenCV's can")
    return optics


def _in_camera_frame(camera: Camera, points: ArrayLike) -> np.ndarray:
    return motion_of(camera.p_cw).apply(np.atleast_2d(np.asarray(points, np.float64)))


def _rays_through(optics: model.Camera, pixels: np.ndarray) -> np.ndarray:
    """Inverts `project` by Newton's method, from the optical axis. A step that does not help is halved."""
    rays = np.tile([0.0, 0.0, 1.0], (len(pixels), 1))
    misses = pixels - optics.project(rays)
    strides = np.ones((len(pixels), 1))
    for _ in range(_MOST_STEPS):
        unsolved = np.flatnonzero(np.hypot(*misses.T) > _TOLERANCE)
        if not unsolved.size:
            break
        tried = rays[unsolved]
        tried[:, :2] += strides[unsolved] * _newton_steps(optics, tried, misses[unsolved])
        missed = pixels[unsolved] - optics.project(tried)
        helps = np.hypot(*missed.T) < np.hypot(*misses[unsolved].T)
        rays[unsolved[helps]], misses[unsolved[helps]] = tried[helps], missed[helps]
        strides[unsolved] = np.where(helps[:, None], 1, strides[unsolved] / 2)
    return np.where(np.hypot(*misses.T)[:, None] <= _TOLERANCE, rays, np.nan)


def _newton_steps(optics: model.Camera, rays: np.ndarray, misses: np.ndarray) -> np.ndarray:
    """The changes to x and y that would move each ray's pixel by its miss, if the camera model were linear there."""
    here = optics.project(rays)
    (du_dx, dv_dx), (du_dy, dv_dy) = ((optics.project(rays + _NUDGE * axis) - here).T / _NUDGE for axis in np.eye(2, 3))
    du, dv = misses.T
    with np.errstate(all="ignore"):
        determinant = du_dx * dv_dy - du_dy * dv_dx
        return np.column_stack([dv_dy * du - du_dy * dv, du_dx * dv - dv_dx * du]) / determinant[:, None]
