"""Pairs a frame's predicted people with its true ones, as Waymo's scorer does."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from .people import VISIBLE, People

PENALTY = np.float32(0.25)
"""Metres. The cost of a joint that is visible on one side only, and the most that any joint costs."""
_INSIDE = 1e-5


def match(truth: People, predicted: People) -> list[tuple[int, int]]:
    """(true row, predicted row) pairs, in order.

    A true person without a visible joint cannot be scored, but may be paired: that excuses the prediction.
    """
    if not len(truth) or not len(predicted):
        return []
    # The arrays below are [true person, predicted person, slot].
    points = predicted.locations.astype(np.float32)[None]
    true_visible, visible = truth.visibility[:, None] == VISIBLE, predicted.visibility[None] == VISIBLE
    distance = np.linalg.norm(truth.locations.astype(np.float32)[:, None] - points, axis=-1)
    to_box = np.where(visible, _distance_to_boxes(truth.boxes.astype(np.float32), points), np.inf)

    near_a_label = (true_visible & visible & (distance < PENALTY)).any(axis=(0, 2))
    unscorable = ~true_visible.any(axis=2)
    inside = (to_box < _INSIDE).sum(axis=2) * (unscorable & ~near_a_label)
    excused = [pair for pair in _assign(inside, maximize=True) if inside[pair] > 0]

    candidate = to_box.min(axis=2) <= PENALTY
    for row, column in excused:
        candidate[row, :] = candidate[:, column] = False
    cost = np.where(candidate, slot_costs(true_visible, visible, distance).mean(axis=2), PENALTY)
    return sorted(excused + [pair for pair in _assign(cost, maximize=False) if cost[pair] < PENALTY])


def slot_costs(true_visible: np.ndarray, visible: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """What each slot adds to the Pose Estimation Metric."""
    return np.where(true_visible & visible, np.minimum(distance, PENALTY), (true_visible ^ visible) * PENALTY)


def _assign(matrix: np.ndarray, maximize: bool) -> list[tuple[int, int]]:
    rows, columns = linear_sum_assignment(matrix, maximize)
    return list(zip(rows.tolist(), columns.tolist(), strict=True))


def _distance_to_boxes(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    boxes = boxes[:, None, None]
    x, y, z = np.moveaxis(points - boxes[..., :3], -1, 0)
    # Geometry would turn by minus the heading. Waymo's scorer turns by plus, and its scores are the ones to match.
    cos, sin = np.cos(boxes[..., 6]), np.sin(boxes[..., 6])
    local = np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1)
    return np.linalg.norm(np.maximum(np.abs(local) - boxes[..., 3:6] / 2, 0), axis=-1)
