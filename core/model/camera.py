"""Cameras and their models. A camera's frame has x to the right, y down and z forward."""

import math
from functools import lru_cache
from typing import NamedTuple, Self

import msgspec
import numpy as np

from ..errors import DataError
from .pose import Pose

_FISHEYE_MODELS = {2: "custom fisheye", 3: "Parallel Domain fisheye", 6: "orthographic"}
_ANGLES = np.linspace(0, math.pi / 2, 4096, endpoint=False)


class SparseDepth(NamedTuple):
    """A depth map as its pixels with a return. `pixels` are row * width + column, and `values` are z in metres."""

    height: int
    width: int
    pixels: np.ndarray
    values: np.ndarray

    @classmethod
    def nearest(cls, places: np.ndarray, depths: np.ndarray, height: int, width: int) -> Self:
        """The least of the depths in each pixel. `places` are N x 2, as (x, y); those outside the image are dropped."""
        x, y = places.T
        seen = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
        seen = seen[np.argsort(depths[seen], kind="stable")]
        pixels, first = np.unique(y[seen].astype(np.int64) * width + x[seen].astype(np.int64), return_index=True)
        return cls(height, width, pixels, depths[seen[first]].astype(np.float32))

    def dense(self) -> np.ndarray:
        depth = np.zeros(self.height * self.width, np.float32)
        depth[self.pixels] = self.values
        return depth.reshape(self.height, self.width)


class Camera(msgspec.Struct, frozen=True):
    """Intrinsics, under DGP's names. The model is OpenCV's standard one or, where `fisheye` is 1, its fisheye."""

    fx: float = 0.0
    fy: float = 0.0
    cx: float = 0.0
    cy: float = 0.0
    skew: float = 0.0
    fov: float = 0.0
    fisheye: int = 0
    k1: float = 0.0
    k2: float = 0.0
    k3: float = 0.0
    k4: float = 0.0
    k5: float = 0.0
    k6: float = 0.0
    p1: float = 0.0
    p2: float = 0.0
    s1: float = 0.0
    s2: float = 0.0
    s3: float = 0.0
    s4: float = 0.0
    taux: float = 0.0
    tauy: float = 0.0
    alpha: float = 0.0
    beta: float = 0.0
    w: float = 0.0
    xi: float = 0.0
    equirectangular: int = 0

    @property
    def matrix(self) -> np.ndarray:
        """The 3 x 3 camera matrix."""
        return np.array([[self.fx, self.skew, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @property
    def distortion(self) -> dict[str, float]:
        """All that is not in the matrix."""
        return {name: getattr(self, name) for name in DISTORTION}

    @property
    def unknown_model(self) -> str:
        """The name of the camera model, if it is one that `project` lacks; otherwise empty."""
        if self.equirectangular:
            return "equirectangular"
        if self.fisheye not in (0, 1):
            return f"{_FISHEYE_MODELS.get(self.fisheye, 'unknown')} (fisheye = {self.fisheye})"
        if self.xi or self.alpha or self.beta:
            return "unified or double-sphere (xi, alpha, beta)"
        return "field-of-view (w)" if self.w else ""

    def require_known_camera_model(self, path: str = "") -> None:
        if name := self.unknown_model:
            known = "OpenCV's radial, tangential and fisheye models"
            raise DataError(f"has the camera model {name}, and points are projected only by {known}", path, "structure")

    def resized(self, across: float, down: float) -> Self:
        """The camera of an image that is scaled by these factors. Pixel centres are at whole numbers."""
        return msgspec.structs.replace(
            self,
            fx=self.fx * across,
            fy=self.fy * down,
            skew=self.skew * across,
            cx=(self.cx + 0.5) * across - 0.5,
            cy=(self.cy + 0.5) * down - 0.5,
        )

    def project(self, points: np.ndarray) -> np.ndarray:
        """The pixels (x, y) of N x 3 points in the camera's frame.

        They are NaN for a point that the camera cannot see: one that is not in front of it, or is so far to the side
        that the distortion polynomial has turned back, and would put it inside the image.
        """
        self.require_known_camera_model()
        x, y, z = np.asarray(points, np.float64).reshape(-1, 3).T
        with np.errstate(all="ignore"):
            z = np.where((z > 0) & np.isfinite(x + y + z), z, np.nan)
            if any(value for name, value in self.distortion.items() if name != "fov"):
                x, y, z = *self._distorted(x / z, y / z), 1.0
            return np.column_stack([(self.fx * x + self.skew * y) / z + self.cx, self.fy * y / z + self.cy])

    def depth(self, points: np.ndarray, height: int, width: int) -> SparseDepth:
        """The z of the nearest of the points in each pixel of an image."""
        return SparseDepth.nearest(self.project(points), points[:, 2], height, width)

    def _radial(self, radius: np.ndarray) -> np.ndarray:
        """What the distortion multiplies a distance from the optical axis by, in the plane z = 1."""
        if self.fisheye:
            angle = np.arctan(radius)
            bent = angle * np.polyval([self.k4, self.k3, self.k2, self.k1, 1], angle**2)
            return np.divide(bent, radius, out=np.ones_like(radius), where=radius != 0)
        above, below = [self.k3, self.k2, self.k1, 1], [self.k6, self.k5, self.k4, 1]
        return np.polyval(above, radius**2) / np.polyval(below, radius**2)

    def _distorted(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = np.hypot(x, y)
        factor = np.where(radius <= _widest_radius(self), self._radial(radius), np.nan)
        if self.fisheye:
            return x * factor, y * factor
        r2 = radius**2
        x, y = (
            x * factor + 2 * self.p1 * x * y + self.p2 * (r2 + 2 * x * x) + r2 * (self.s1 + self.s2 * r2),
            y * factor + 2 * self.p2 * x * y + self.p1 * (r2 + 2 * y * y) + r2 * (self.s3 + self.s4 * r2),
        )
        return self._tilted(x, y) if self.taux or self.tauy else (x, y)

    def _tilted(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the rays meet a sensor that is turned about x by `taux`, and then about y by `tauy`."""
        cos_x, sin_x, cos_y, sin_y = math.cos(self.taux), math.sin(self.taux), math.cos(self.tauy), math.sin(self.tauy)
        scale = sin_y * x - cos_y * sin_x * y + cos_y * cos_x
        return cos_x * x / scale, (cos_y * y - sin_x * sin_y * x) / scale


DISTORTION = Camera.__struct_fields__[Camera.__struct_fields__.index("fov") :]
OPENCV_LENGTHS = (0, 4, 5, 8, 12, 14)
OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4", "taux", "tauy")


@lru_cache(maxsize=256)
def _widest_radius(camera: Camera) -> float:
    """How far from the axis, in the plane z = 1, a point further out still lands further out."""
    radii = np.tan(_ANGLES)
    turns = np.flatnonzero(~(np.diff(radii * camera._radial(radii)) > 0))
    return float(radii[turns[0]]) if turns.size else math.inf


class Calibration(NamedTuple):
    """`extrinsics` map sensor to vehicle. Only a camera has `intrinsics`."""

    sensor: str
    extrinsics: Pose | None = None
    intrinsics: Camera | None = None
