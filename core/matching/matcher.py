"""The one matcher. It lists the pairs that could match, and takes the best of them until each box has one partner.

    pairs = near_pairs(old_centres, old_frames, new_centres, new_frames, 2.0)
    matched = pairs.sorted_by(pairs.cost).assign()

The caller's order says what is best: the nearest pair first, or the most confident prediction first. Many frames are
matched in one call, and no pair joins two frames.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_COSTS_AT_ONCE = 1 << 20
_SIDES = ("left", "right")


class Pairs(NamedTuple):
    """`left` and `right` are positions in two sets of boxes. The lower a pair's `cost`, the better its boxes agree."""

    left: np.ndarray
    right: np.ndarray
    cost: np.ndarray

    def take(self, which: np.ndarray) -> "Pairs":
        """The pairs at these positions, or those for which a mask is true."""
        return Pairs(self.left[which], self.right[which], self.cost[which])

    def sorted_by(self, *keys: np.ndarray) -> "Pairs":
        """Each key has a value for each pair. The first key decides first, and ties keep their order."""
        return self.take(np.lexsort(keys[::-1]))

    def assign(self, shared: np.ndarray | None = None) -> "Pairs":
        """Goes through the pairs in order, and keeps each one whose two boxes have no partner yet.

        `shared` marks the boxes on the right that may have any number of partners, such as crowds. In place of a loop
        over the pairs, each round keeps all those that come first for both of their boxes.
        """
        kept = np.zeros(len(self.left), bool)
        remaining = np.arange(len(self.left))
        while len(remaining):
            left, right = self.left[remaining], self.right[remaining]
            is_shared = np.zeros(len(right), bool) if shared is None else shared[right]
            wins = _is_first(left) & (_is_first(right) | is_shared)
            kept[remaining[wins]] = True
            remaining = remaining[~_is_among(left, wins) & ~_is_among(right, wins & ~is_shared)]
        return self.take(kept)

    def partners(self, count: int) -> np.ndarray:
        """After `assign`: for each of the `count` boxes on the left, the position of its partner, or -1."""
        partners = np.full(count, -1)
        partners[self.left] = self.right
        return partners


def _is_first(boxes: np.ndarray) -> np.ndarray:
    positions, first = np.arange(len(boxes)), np.full(boxes.max() + 1, len(boxes))
    np.minimum.at(first, boxes, positions)
    return first[boxes] == positions


def _is_among(boxes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    marked = np.zeros(boxes.max() + 1, bool)
    marked[boxes[chosen]] = True
    return marked[boxes]


def near_pairs(
    left: np.ndarray, left_frames: np.ndarray, right: np.ndarray, right_frames: np.ndarray, within: float
) -> Pairs:
    """The pairs of points that are at most `within` apart in x and y. The cost is that distance.

    Each set has a row for each point, and the number of each point's frame, in ascending order.
    """

    def distances(rows: slice, columns: slice) -> np.ndarray:
        x, y = left[rows, 0, None] - right[columns, 0], left[rows, 1, None] - right[columns, 1]
        return np.sqrt(x * x + y * y)

    return _pairs(left_frames, right_frames, distances, within)


def overlapping_pairs(
    left: np.ndarray,
    left_frames: np.ndarray,
    right: np.ndarray,
    right_frames: np.ndarray,
    least: float,
    crowds: np.ndarray | None = None,
) -> Pairs:
    """The pairs of rectangles (x, y, width, height) whose IoU is at least `least`. The cost is minus the IoU.

    With one of the `crowds` on the right, the overlap is the share of the left box that it covers, as in COCO.
    """
    left_ends, right_ends = left[:, :2] + left[:, 2:], right[:, :2] + right[:, 2:]
    left_areas, right_areas = left[:, 2] * left[:, 3], right[:, 2] * right[:, 3]

    def negative_ious(rows: slice, columns: slice) -> np.ndarray:
        width, height = (
            np.minimum(left_ends[rows, axis, None], right_ends[columns, axis])
            - np.maximum(left[rows, axis, None], right[columns, axis])
            for axis in (0, 1)
        )
        common = np.maximum(width, 0) * np.maximum(height, 0)
        rest = right_areas[columns] - common
        return -common / (left_areas[rows, None] + (rest if crowds is None else rest * ~crowds[columns]))

    return _pairs(left_frames, right_frames, negative_ious, -least)


@np.errstate(all="ignore")  # A cost that is NaN makes no pair.
def _pairs(
    left_frames: np.ndarray, right_frames: np.ndarray, costs_of: Callable[[slice, slice], np.ndarray], highest: float
) -> Pairs:
    """In the order of the left boxes, and then of the right ones."""
    frames = np.intersect1d(left_frames, right_frames)
    bounds = [np.searchsorted(of, frames, side).tolist() for of in (left_frames, right_frames) for side in _SIDES]
    found = [Pairs(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for start, end, first, last in zip(*bounds, strict=True):
        step = max(1, _COSTS_AT_ONCE // (last - first))
        for top in range(start, end, step):
            costs = costs_of(slice(top, min(top + step, end)), slice(first, last))
            rows, columns = np.divmod(np.flatnonzero(costs <= highest), last - first)
            found.append(Pairs(rows + top, columns + first, costs[rows, columns]))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))
