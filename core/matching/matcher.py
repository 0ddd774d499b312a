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

_RECENT, _SETTLED = 3, 10  # A speed over a track's last few points follows turns, and one over more evens out noise.
_FIRST_REACHES = 4  # While its speed is not known, an object may be this many times as far away.
_LONGEST_GAP = 20  # Steps, for an object that moves. No track outlives a gap of twice its own length.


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

    one, other = np.ascontiguousarray(left.T[:2]), np.ascontiguousarray(right.T[:2])

    def distances(rows: slice, columns: slice) -> np.ndarray:
        x, y = np.square(one[:, None, rows] - other[:, columns, None])
        return np.sqrt(x + y).T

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
    one, other = (np.ascontiguousarray([*boxes.T[:2], *(boxes.T[:2] + boxes.T[2:])]) for boxes in (left, right))
    left_areas, right_areas = left[:, 2] * left[:, 3], right[:, 2] * right[:, 3]

    def negative_ious(rows: slice, columns: slice) -> np.ndarray:
        edges, others = one[:, None, rows], other[:, columns, None]
        width, height = np.maximum(np.minimum(edges[2:], others[2:]) - np.maximum(edges[:2], others[:2]), 0)
        rest = right_areas[columns, None] - (common := width * height)
        return (common / (-left_areas[rows] - (rest if crowds is None else rest * ~crowds[columns, None]))).T

    return _pairs(left_frames, right_frames, negative_ious, -least)


@np.errstate(all="ignore")  # A cost that is NaN makes no pair.
def _pairs(
    left_frames: np.ndarray, right_frames: np.ndarray, costs_of: Callable[[slice, slice], np.ndarray], highest: float
) -> Pairs:
    """In the order of the left boxes, and then of the right ones."""
    frames = np.concatenate([right_frames[:1], right_frames[1:][right_frames[1:] != right_frames[:-1]]])
    bounds = [of.searchsorted(frames, side).tolist() for of in (left_frames, right_frames) for side in _SIDES]
    found = [Pairs(np.empty(0, int), np.empty(0, int), np.empty(0))]
    for start, end, first, last in zip(*bounds, strict=True):
        step = max(1, _COSTS_AT_ONCE // (last - first))
        for top in range(start, end, step):
            costs = costs_of(slice(top, min(top + step, end)), slice(first, last))
            rows, columns = np.divmod(np.flatnonzero(costs <= highest), last - first)
            found.append(Pairs(rows + top, columns + first, costs[rows, columns]))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def follow(points: np.ndarray, steps: np.ndarray, reaches: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Links N x 2 points, whose `steps` ascend, into tracks. Gives for each the position of its track's first point.

    A point continues a track of its own group if it is within reach of where the object should be: standing, or on its
    way at either speed. The longer track chooses first.
    """
    tracks, lengths = np.arange(len(points)), np.ones(len(points), int)
    history = tracks[:, None].repeat(_SETTLED, axis=1)  # Of each track: its last points, padded with its first.
    live = tracks[:0]
    for here in np.split(np.arange(len(points)), np.flatnonzero(np.diff(steps)) + 1) if len(points) else ():
        gaps = steps[here[0]] - steps[history[live, -1]]
        live, gaps = live[is_live := gaps <= 2 * lengths[live]], gaps[is_live]
        recent = history[live]
        last, earlier, middle = (
            recent[:, -1],
            recent[:, [-_RECENT, 0]].T,
            np.sort(points[recent], axis=1)[:, _SETTLED // 2],
        )
        spans = steps[last] - steps[earlier]
        ahead = gaps / np.maximum(spans, 1)
        places = np.concatenate([middle, *(points[last] + ahead[..., None] * (points[last] - points[earlier]))])
        is_fresh, is_parked = gaps <= _LONGEST_GAP, np.hypot(*(middle - points[live]).T) <= reaches[last]
        leeway = np.where(spans > 0, np.minimum(1 + ahead / 4, 2), _FIRST_REACHES) * is_fresh
        within = (np.vstack([is_fresh | is_parked, leeway]) * reaches[last]).ravel()

        pairs = near_pairs(points[here], np.zeros(len(here)), places, np.zeros(len(places)), within.max(initial=0))
        pairs = pairs.take(pairs.cost < within[pairs.right])
        pairs = pairs._replace(right=pairs.right % max(len(live), 1))
        pairs = pairs.take(groups[here[pairs.left]] == groups[live[pairs.right]])
        linked = pairs.sorted_by(-np.minimum(lengths[live[pairs.right]], _SETTLED), pairs.cost).assign()
        added, continued = here[linked.left], live[linked.right]
        tracks[added], history[continued] = continued, np.column_stack([history[continued, 1:], added])
        lengths[continued] += 1
        live = np.concatenate([live, here[tracks[here] == here]])
    return tracks
