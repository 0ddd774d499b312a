"""The one matcher. It lists the pairs that could match, and takes the best of them until each box has one partner.

    pairs = near_pairs(old_centres, old_frames, new_centres, new_frames, 2.0)
    matched = pairs.sorted_by(pairs.cost).assign()

The caller's order says what is best: the nearest pair first, or the most confident prediction first. Many frames are
matched in one call, and no pair joins two frames.
"""

from typing import NamedTuple

import numpy as np

_PAIRS_AT_ONCE = 1 << 20
_SIDES = ("left", "right")
_SIGNS = np.array([[1], [1], [-1], [-1]])
_ROUNDING = 1.001  # A square is made this much larger, so that rounding loses no point on its edge.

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
        positions = np.flatnonzero(which) if which.dtype == bool else which
        return Pairs(self.left[positions], self.right[positions], self.cost[positions])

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


def best_of_each(groups: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The position of the lowest cost of each group, and of equal ones the first."""
    lowest = np.full(groups.max(initial=0) + 1, np.inf)
    np.minimum.at(lowest, groups, costs)
    best = np.flatnonzero(costs == lowest[groups])
    return best[_is_first(groups[best])]


def _is_first(numbers: np.ndarray) -> np.ndarray:
    positions, first = np.arange(len(numbers)), np.empty(numbers.max(initial=0) + 1, int)
    first[numbers] = len(numbers)
    np.minimum.at(first, numbers, positions)
    return first[numbers] == positions


def _is_among(boxes: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    marked = np.zeros(boxes.max() + 1, bool)
    marked[boxes[chosen]] = True
    return marked[boxes]


@np.errstate(all="ignore")  # A cost that is NaN makes no pair.
def near_pairs(
    left: np.ndarray, left_frames: np.ndarray, right: np.ndarray, right_frames: np.ndarray, within: float | np.ndarray
) -> Pairs:
    """The pairs of points that are at most `within` apart in x and y. The cost is that distance.

    Each set has a row for each point, and the number of each point's frame, in ascending order. `within` may have a
    value for each point on the right.
    """
    one, other, limits = left.T[:2], right.T[:2], np.broadcast_to(within, len(right))
    squares = np.vstack([other - limits * _ROUNDING, other + limits * _ROUNDING])
    lefts, rights = _touching(np.vstack([one, one]), left_frames, squares, right_frames)
    x, y = np.square(one.take(lefts, axis=1) - other.take(rights, axis=1))
    distances = np.sqrt(x + y)
    return Pairs(lefts, rights, distances).take(distances <= limits[rights])


@np.errstate(all="ignore")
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
    one, other = (np.array([*boxes.T[:2], *(boxes.T[:2] + boxes.T[2:])]) for boxes in (left, right))
    lefts, rights = _touching(one, left_frames, other, right_frames)
    one, other = one.take(lefts, axis=1), other.take(rights, axis=1)
    width, height = np.maximum(np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2]), 0)
    common = width * height
    rest = (right[:, 2] * right[:, 3])[rights] - common
    ious = common / ((left[:, 2] * left[:, 3])[lefts] + (rest if crowds is None else rest * ~crowds[rights]))
    return Pairs(lefts, rights, -ious).take(ious >= least)


def _touching(left: np.ndarray, left_frames: np.ndarray, right: np.ndarray, right_frames: np.ndarray) -> np.ndarray:
    """The positions, 2 x N, of the rectangles that touch. Each set has a row for the left, top, right and bottom edges.

    It compares in single precision, which is faster, and may add rectangles that nearly touch. The pairs of any one box
    are in the order of their other boxes.
    """
    # With these signs, two rectangles touch if each of the four numbers of one is at most that of the other.
    lows, highs = (np.ascontiguousarray(edges * _SIGNS, np.float32) for edges in (left, right[[2, 3, 0, 1]]))
    frames = np.unique(right_frames)
    bounds = [of.searchsorted(frames, side).tolist() for of in (left_frames, right_frames) for side in _SIDES]
    found = [np.empty((2, 0), int)]
    for start, end, first, last in zip(*bounds, strict=True):
        step = max(1, _PAIRS_AT_ONCE // (last - first))
        for top in range(start, end, step):
            width = min(step, end - top)
            touch = (lows[:, None, top : top + width] <= highs[:, first:last, None]).all(axis=0)
            places = touch.ravel().nonzero()[0]
            rights = places // width
            found.append(np.array([places - rights * width + top, rights + first]))
    return np.concatenate(found, axis=1)


def follow(
    points: np.ndarray, steps: np.ndarray, reaches: np.ndarray, groups: np.ndarray, views: np.ndarray
) -> np.ndarray:
    """Links N x 2 points into tracks, and gives for each point the position of its track's first point.

    A point continues a track of its own view and group if it is within reach of where the object should be: standing,
    or on its way at either speed. The longer track chooses first. `views` must ascend. All views take each step
    together, which is many times faster than following one after another.
    """
    tracks, lengths = np.arange(len(points)), np.ones(len(points), int)
    history = tracks[:, None].repeat(_SETTLED, axis=1)  # Of each track: its last points, padded with its first.
    live, in_time = tracks[:0], np.argsort(steps, kind="stable")
    for here in np.split(in_time, np.flatnonzero(np.diff(steps[in_time])) + 1) if len(points) else ():
        gaps = steps[here[0]] - steps[history[live, -1]]
        is_live = gaps <= 2 * lengths[live]
        live, gaps = live[is_live], gaps[is_live]
        recent = history[live]
        last, earlier = recent[:, -1], recent[:, [-_RECENT, 0]].T
        middle = np.sort(points.T.take(recent, axis=1))[..., _SETTLED // 2].T
        spans = steps[last] - steps[earlier]
        ahead = gaps / np.maximum(spans, 1)
        places = np.concatenate([middle, *(points[last] + ahead[..., None] * (points[last] - points[earlier]))])
        is_parked, has_stopped = (np.hypot(*(middle - points[end]).T) <= reaches[last] for end in (live, last))
        is_fresh = gaps <= _LONGEST_GAP
        leeway = np.where(spans > 0, np.minimum(1 + ahead / 4, 2), _FIRST_REACHES) * is_fresh
        within = (np.vstack([is_parked | is_fresh & has_stopped, leeway]) * reaches[last]).ravel()

        by_view = np.argsort(np.tile(views[live], 3), kind="stable")
        owners, within = np.tile(live, 3)[by_view], within[by_view]
        near = near_pairs(points[here], views[here], places[by_view], views[owners], within)
        pairs = Pairs(here[near.left], owners[near.right], near.cost)
        pairs = pairs.take((near.cost < within[near.right]) & (groups[pairs.left] == groups[pairs.right]))
        added, continued, _ = pairs.sorted_by(-np.minimum(lengths[pairs.right], _SETTLED), pairs.cost).assign()
        tracks[added], history[continued] = continued, np.column_stack([history[continued, 1:], added])
        lengths[continued] += 1
        live = np.concatenate([live, here[tracks[here] == here]])
    return tracks
