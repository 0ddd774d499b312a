"""Geometry of many boxes at once. They are N x 10: centre, quaternion and size."""

import math
from collections.abc import Iterable

import numpy as np

from ..model.cloud import Cloud
from ..model.objects import Box3D
from ..model.pose import Pose

_CELLS = 256
_MARGIN = 1e-4  # Points on a face count, whatever rounding did to them.


def rotations_of(quaternions: np.ndarray) -> np.ndarray:
    """N x 3 x 3, from N x 4."""
    w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    return 2 * np.array(
        [
            *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
            *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
            *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
        ]
    ).T.reshape(-1, 3, 3)


def is_sound(pose: Pose) -> bool:
    """Whether there is any sense in computing with it."""
    return math.hypot(*pose[:3]) < 1e12 and abs(math.hypot(*pose[3:]) - 1) < 0.5


def sound_boxes(boxes: Iterable[Box3D]) -> list[Box3D]:
    return [box for box in boxes if is_sound(box.pose) and all(0 < side < 1e6 for side in box.size)]


def as_array(boxes: Iterable[Box3D]) -> np.ndarray:
    return np.array([(*box.pose, *box.size) for box in boxes]).reshape(-1, 10)


def moved(boxes: np.ndarray, motion: Pose) -> np.ndarray:
    """The boxes in the frame that `motion` leads to."""
    w, x, y, z = motion.unit_quaternion
    product = np.array([(w, x, y, z), (-x, w, z, -y), (-y, -z, w, x), (-z, y, -x, w)])
    return np.hstack([motion.apply(boxes[:, :3]), boxes[:, 3:7] @ product, boxes[:, 7:]])


def _near_any(xs: np.ndarray, ys: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The positions of the points that share a cell of a coarse grid with one of these rectangles. Most do not."""
    corner = lows.min(axis=0)
    scale = (_CELLS - 4) / (highs.max(axis=0) - corner)

    def cells(values: np.ndarray, axis: int) -> np.ndarray:
        places = np.subtract(values, corner[axis], dtype=np.float64) * scale[axis] + 2
        return places.astype(np.int32).clip(0, _CELLS - 1)

    taken = np.zeros((_CELLS, _CELLS), bool)
    edges = (cells(ends[:, axis], axis).tolist() for axis in (0, 1) for ends in (lows, highs))
    for left, right, bottom, top in zip(*edges, strict=True):
        taken[left : right + 1, bottom : top + 1] = True
    return np.flatnonzero(taken.take(cells(xs, 0) * _CELLS + cells(ys, 1)))


@np.errstate(all="ignore")
def count_inside(cloud: Cloud, boxes: np.ndarray) -> np.ndarray:
    """Only the points within a box's span of x are tried against it."""
    rotations = rotations_of(boxes[:, 3:7])
    halves = boxes[:, 7:] / 2 + _MARGIN
    reach = np.einsum("nij,nj->ni", np.abs(rotations), halves)
    xs, ys, zs = (cloud.channels[axis] for axis in "XYZ")
    order = _near_any(xs, ys, boxes[:, :2] - reach[:, :2], boxes[:, :2] + reach[:, :2])
    order = order[np.argsort(xs[order])]
    points = np.array([xs[order], ys[order], zs[order]], np.float64)
    starts = np.searchsorted(points[0], boxes[:, 0] - reach[:, 0]).tolist()
    stops = np.searchsorted(points[0], boxes[:, 0] + reach[:, 0], "right").tolist()
    to_cubes = rotations.transpose(0, 2, 1) / halves[:, :, None]
    counts = np.zeros(len(boxes), np.int64)
    for number, (start, stop) in enumerate(zip(starts, stops, strict=True)):
        if start < stop:
            x, y, z = np.abs(to_cubes[number] @ (points[:, start:stop] - boxes[number, :3, None])) <= 1
            counts[number] = np.count_nonzero(x & y & z)
    return counts
