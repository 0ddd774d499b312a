"""Finds the points that are near each other, or inside boxes, with grids instead of trying every pair."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product
from operator import floordiv

import numpy as np

from ..merging import grouped
from .objects import Boxes
from .sample import XYZ, Cloud

Coordinates = Sequence[float]

NO_BOX = -1

_FEW = 16
_STRIDE = 40_503  # Between the numbers of two columns of squares. Squares far apart may share a number.
_CELLS = 256  # Along x and along y, so that a cell's number has 16 bits, which sort in linear time.
_GRID_REACH = 300.0  # Metres from the nearest box. One that is absurdly far must not stretch the cells.
_MARGIN = 1e-4  # Points on a face count, whatever rounding did to them.
_TRIALS_AT_ONCE = 50_000


class Nearby:
    """`points` are sorted by their first coordinate, which is enough to go by unless many share it."""

    def __init__(self, points: Sequence[Coordinates]) -> None:
        self._points = points
        self._firsts = [point[0] for point in points]
        self._grids: dict[Coordinates, dict[Coordinates, list[int]]] = {}

    def after(self, position: int, reach: Coordinates) -> Iterable[int]:
        """In order, the later points that are within `reach` of this one along each axis, and a few that are not."""
        point = self._points[position]
        stop = bisect_right(self._firsts, point[0] + reach[0], position)
        if stop - position <= _FEW:
            return range(position + 1, stop)
        sides = tuple(2.0 ** min(math.frexp(distance)[1] + 1, 1000) for distance in reach)
        if not (grid := self._grids.get(sides)):
            cells = (tuple(map(floordiv, other, sides)) for other in self._points)
            grid = self._grids[sides] = grouped((cell, number) for number, cell in enumerate(cells))
        spans = ({(at - by) // side, (at + by) // side} for at, by, side in zip(point, reach, sides, strict=True))
        cells = [grid[cell] for cell in product(*spans) if cell in grid]
        return heapq.merge(*(map(cell.__getitem__, range(bisect_right(cell, position), len(cell))) for cell in cells))


def count_near(known: Sequence[np.ndarray], routes: Sequence[np.ndarray], metres: float) -> list[int]:
    """How many places of each route are within `metres` of one of the `known` routes. All are N x 2."""
    places, tried = np.concatenate(known), np.concatenate(routes)
    side, taken = max(metres, 0.01), np.zeros(32 * len(tried) + 1, bool)
    squares, tried_squares = (np.floor(each / side).astype(np.int64) @ (_STRIDE, 1) for each in (places, tried))
    for columns, rows in product((-1, 0, 1), repeat=2):
        taken[(tried_squares + columns * _STRIDE + rows) % len(taken)] = True
    places = places[taken[squares % len(taken)]]
    if len(places) * len(tried) <= 1e6:
        is_near = (np.hypot(*(tried[:, None] - places).T) < metres).any(axis=0)
    else:
        from scipy.spatial import KDTree  # Importing it takes longer than a small audit's checks.

        # A tree is slow where many points are the same, as at rest.
        distinct = np.unique(places.view(np.complex128)).view(np.float64).reshape(-1, 2)
        is_near = np.isfinite(KDTree(distinct, balanced_tree=False).query(tried, distance_upper_bound=metres)[0])
    return np.add.reduceat(is_near, np.cumsum([0, *map(len, routes[:-1])]), dtype=int).tolist()


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers of several ranges, one after another."""
    ends = lengths.cumsum()
    return np.arange(ends[-1]) + (starts - ends + lengths).repeat(lengths)


def _cells(places: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Divides what the boxes span of one axis into cells, and gives the cells of the three arrays in turn.

    The first and the last cell have all that is beyond. Rounding keeps the order of values, so no point of a box gets
    a cell outside the box's.
    """
    nearest = min(max(float(lows[np.abs(lows).argmin()]), -1e9), 1e9)
    least, most = max(float(lows.min()), nearest - _GRID_REACH), min(float(highs.max()), nearest + _GRID_REACH)
    side = max(most - least, 1) / (_CELLS - 4)

    def cells(values: np.ndarray) -> np.ndarray:
        scaled = values.astype(np.float32)
        scaled -= np.float32(min(least, nearest) - 2 * side)
        scaled *= np.float32(1 / side)
        return scaled.clip(0, _CELLS - 1, out=scaled).astype(np.uint16)

    return cells(places), cells(lows).astype(np.intp), cells(highs).astype(np.intp)


def _candidates(xs: np.ndarray, ys: np.ndarray, boxes: Boxes) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """The points that share a cell with each box, as seen from above. Boxes may all hold all of the cloud.

    So it gives a batch of boxes at a time, how many points each has, and their positions, for one box after another.
    """
    reach = (np.abs(boxes.poses.rotation) * (boxes.sizes.T / 2 + _MARGIN)).sum(axis=1)
    lows, highs = boxes.centres.T - reach, boxes.centres.T + reach
    (columns, lefts, rights), (rows, bottoms, tops) = _cells(xs, lows[0], highs[0]), _cells(ys, lows[1], highs[1])
    taken = np.zeros((_CELLS, _CELLS), bool)
    for left, right, bottom, top in np.array([lefts, rights + 1, bottoms, tops + 1]).T.tolist():
        taken[left:right, bottom:top] = True
    cells = columns << 8 | rows
    near = np.flatnonzero(taken.take(cells))
    by_cell = near.take(cells.take(near).argsort(kind="stable"))
    cells = cells.take(by_cell)

    # In that order, what a box has of one column of the grid is a run of points.
    widths = rights - lefts + 1
    spanned = _ranges(lefts, widths) * _CELLS
    firsts, lasts = ((spanned + ends.repeat(widths)).astype(np.uint16) for ends in (bottoms, tops))
    starts = cells.searchsorted(firsts)
    lengths = cells.searchsorted(lasts, "right") - starts
    first_runs = np.append(0, widths.cumsum())
    sizes = np.add.reduceat(lengths, first_runs[:-1])

    cuts = np.flatnonzero(np.diff(sizes.cumsum() // _TRIALS_AT_ONCE)) + 1
    for start, stop in pairwise([0, *cuts.tolist(), len(boxes)]):
        runs = slice(first_runs[start], first_runs[stop])
        yield slice(start, stop), sizes[start:stop], by_cell.take(_ranges(starts[runs], lengths[runs]))


def _trials(points: Sequence[np.ndarray], boxes: Boxes, margin: float) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of pairs: the positions of the points and of the boxes, and a distance that is 1 on the box's faces."""
    to_cubes = (boxes.poses.rotation / (boxes.sizes.T / 2 + margin)).transpose(1, 0, 2)
    for batch, sizes, rows in _candidates(points[0], points[1], boxes):
        centres = boxes.centres[batch].T
        x, y, z = (values.take(rows) - centre.repeat(sizes) for values, centre in zip(points, centres, strict=True))
        distances = np.zeros(len(rows))
        for by_x, by_y, by_z in to_cubes[:, :, batch]:
            along = by_x.repeat(sizes) * x + by_y.repeat(sizes) * y + by_z.repeat(sizes) * z
            np.maximum(distances, np.abs(along, out=along), out=distances)
        yield rows, np.arange(batch.start, batch.stop).repeat(sizes), distances


@np.errstate(all="ignore")
def count_inside(cloud: Cloud, boxes: Boxes) -> np.ndarray:
    """`boxes` must be usable, and there must be some."""
    counts = np.zeros(len(boxes), np.int64)
    for _, tried, distances in _trials([cloud.channels[axis] for axis in XYZ], boxes, _MARGIN):
        counts += np.bincount(tried.compress(distances <= 1), minlength=len(boxes))
    return counts


@np.errstate(all="ignore")
def owners_of(points: np.ndarray, boxes: Boxes) -> np.ndarray:
    """For 3 x N points, the position of the usable box that each lies in or on, or `NO_BOX`.

    A point in several boxes belongs to the one that it is deepest in, relative to its size, and then to the first.
    """
    owners, nearest = np.full(points.shape[1], NO_BOX), np.full(points.shape[1], np.nextafter(1.0, 2.0))
    for rows, tried, distances in _trials(list(points), boxes, margin=0) if boxes else ():
        closer = np.flatnonzero(distances < nearest[rows])
        np.minimum.at(nearest, rows[closer], distances[closer])
        wins = closer[distances[closer] == nearest[rows[closer]]][::-1]  # Of repeated rows, the last is assigned.
        owners[rows[wins]] = tried[wins]
    return owners
