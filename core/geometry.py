import numpy as np

from .model.pose import Pose as Transform


def inside_box(points: np.ndarray, pose: Transform, size: tuple[float, float, float]) -> np.ndarray:
    local = (points - pose[:3]) @ pose.rotation
    return np.logical_and.reduce(np.abs(local) <= np.multiply(size, 0.5), axis=1)
