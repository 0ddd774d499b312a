"""Rigid transforms."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, slots=True)
class Pose:
    """Maps local points to the parent frame. `rotation` is a unit quaternion: w, x, y, z."""

    translation: tuple[float, float, float] = (0.0, 0.0, 0.0)
    rotation: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)

    @staticmethod
    def level(x: float, y: float, z: float, yaw: float = 0.0) -> "Pose":
        """A pose that turns only about the vertical."""
        return Pose((x, y, z), (math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)))

    @property
    def yaw(self) -> float:
        """The heading of a level pose."""
        return 2 * math.atan2(self.rotation[3], self.rotation[0])

    def __matmul__(self, other: "Pose") -> "Pose":
        (w, x, y, z), (a, b, c, d) = self.rotation, other.rotation
        rotation = (
            w * a - x * b - y * c - z * d,
            w * b + x * a + y * d - z * c,
            w * c - x * d + y * a + z * b,
            w * d + x * c - y * b + z * a,
        )
        return Pose(self._move(*other.translation), rotation)

    def inverse(self) -> "Pose":
        w, x, y, z = self.rotation
        back = Pose(rotation=(w, -x, -y, -z))
        return Pose(back._move(*(-value for value in self.translation)), back.rotation)

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Move points of shape (..., 3) to the parent frame."""
        return np.stack(self._move(points[..., 0], points[..., 1], points[..., 2]), axis=-1)

    def message(self) -> dict[str, Any]:
        (x, y, z), (qw, qx, qy, qz) = self.translation, self.rotation
        return {"translation": {"x": x, "y": y, "z": z}, "rotation": {"qx": qx, "qy": qy, "qz": qz, "qw": qw}}

    def _move(self, a: Any, b: Any, c: Any) -> tuple[Any, Any, Any]:
        (w, x, y, z), (tx, ty, tz) = self.rotation, self.translation
        return (
            (1 - 2 * (y * y + z * z)) * a + 2 * (x * y - w * z) * b + 2 * (x * z + w * y) * c + tx,
            2 * (x * y + w * z) * a + (1 - 2 * (x * x + z * z)) * b + 2 * (y * z - w * x) * c + ty,
            2 * (x * z - w * y) * a + 2 * (y * z + w * x) * b + (1 - 2 * (x * x + y * y)) * c + tz,
        )
