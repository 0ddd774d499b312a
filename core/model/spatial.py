"""Finds the points that are near each other, or inside boxes, with grids instead of trying every pair."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise, product

import numpy as np

from .objects import Boxes
from .sample import XYZ, Cloud

Coordinates = Sequence[float]
_Grid = dict[tuple[float, ...], list[int]]

_FEW = 16
_STRIDE = 40_503

NO_BOX = -1

_CELLS = 256  # Along x and along y, so that a cell's number has 16 bits, which sort in linear time.
_GRID_REACH = 300.0  # Metres from the nearest box. One that is absurdly far must not stretch the cells.
_MARGIN = 1e-4  # Points on a face count, whatever rounding did to them.
_TRIALS_AT_ONCE = 50_000


class Nearby:
    """`points` are sorted by their first coordinate, which is enough to go by unless many share it."""

    def __init__(self, points: Sequence[Coordinates]) -> None:
        self._points = points
        self._firsts = [point[0] for point in points]
        self._grids: dict[tuple[float, ...], _Grid] = {}

    def after(self, position: int, reach: Coordinates) -> Iterable[int]:
        """In order, the later points that are within `reach` of this one along each axis, and a few that are not."""
        point = self._points[position]
        stop = bisect_right(self._firsts, point[0] + reach[0], position)
        if stop - position <= _FEW:
            return range(position + 1, stop)
        sides = tuple(2.0 ** min(math.frexp(distance)[1] + 1, 1000) for distance in reach)
        grid = self._grid(sides)
        spans = ({(at - by) // side, (at + by) // side} for at, by, side in zip(point, reach, sides, strict=True))
        cells = [grid[cell] for cell in product(*spans) if cell in grid]
        return heapq.merge(*(map(cell.__getitem__, range(bisect_right(cell, position), len(cell))) for cell in cells))

    def _grid(self, sides: tuple[float, ...]) -> _Grid:
        if sides not in self._grids:
            grid = self._grids[sides] = {}
            for position, point in enumerate(self._points):
                grid.setdefault(tuple(at // side for at, side in zip(point, sides, strict=True)), []).append(position)
        return self._grids[sides]


def _cells(places: np.ndarray, side: float) -> np.ndarray:
    """A number for the square that each place is in. Squares far apart may share one."""
    columns, rows = np.floor(places / side).astype(np.int64).T
    return columns * _STRIDE + rows


def count_near(known: Sequence[np.ndarray], routes: Sequence[np.ndarray], metres: float) -> list[int]:
    """How many places of each route are within `metres` of one of the `known` routes. All are N x 2."""
    places, tried = np.concatenate(known), np.concatenate(routes)
    side, taken = max(metres, 0.01), np.zeros(32 * len(tried) + 1, bool)
    for step in (columns * _STRIDE + rows for columns, rows in product((-1, 0, 1), repeat=2)):
        taken[(_cells(tried, side) + step) % len(taken)] = True
    places = places[taken[_cells(places, side) % len(taken)]]
    if not len(places):
        return [0] * len(routes)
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


class _Axis:
    """Divides what the boxes span of one axis into cells. The first and the last have all that is beyond."""

    def __init__(self, lows: np.ndarray, highs: np.ndarray) -> None:
        nearest = min(max(float(lows[np.abs(lows).argmin()]), -1e9), 1e9)
        least, most = max(float(lows.min()), nearest - _GRID_REACH), min(float(highs.max()), nearest + _GRID_REACH)
        side = max(most - least, 1) / (_CELLS - 4)
        self._start, self._scale = np.float32(min(least, nearest) - 2 * side), np.float32(1 / side)
        self.firsts, self.lasts = self.cells(np.array([lows, highs])).astype(np.intp)

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Rounding keeps the order of values, so no point of a box gets a cell outside the box's."""
        places = values.astype(np.float32)
        places -= self._start
        places *= self._scale
        return places.clip(0, _CELLS - 1, out=places).astype(np.uint16)


class _Candidates:
    """The points that share a cell with each box, as seen from above. `sizes` says how many each box has."""

    def __init__(self, xs: np.ndarray, ys: np.ndarray, boxes: Boxes) -> None:
        reach = (np.abs(boxes.poses.rotation) * (boxes.sizes.T / 2 + _MARGIN)).sum(axis=1)
        x, y = (_Axis(centre - by, centre + by) for centre, by in zip(boxes.centres.T[:2], reach[:2], strict=True))
        taken = np.zeros((_CELLS, _CELLS), bool)
        for left, right, bottom, top in np.array([x.firsts, x.lasts + 1, y.firsts, y.lasts + 1]).T.tolist():
            taken[left:right, bottom:top] = True
        cells = x.cells(xs) << 8 | y.cells(ys)
        near = np.flatnonzero(taken.take(cells))
        self._by_cell = near.take(cells.take(near).argsort(kind="stable"))
        cells = cells.take(self._by_cell)

        # In that order, what a box has of one column of the grid is a run of points.
        widths = x.lasts - x.firsts + 1
        columns = _ranges(x.firsts, widths) * _CELLS
        bottoms, tops = ((columns + rows.repeat(widths)).astype(np.uint16) for rows in (y.firsts, y.lasts))
        self._starts = cells.searchsorted(bottoms)
        self._lengths = cells.searchsorted(tops, "right") - self._starts
        self._first_runs = np.append(0, widths.cumsum())
        self.sizes = np.add.reduceat(self._lengths, self._first_runs[:-1])

    def positions(self, boxes: slice) -> np.ndarray:
        """Where the points of these boxes are in the cloud, for one box after another."""
        runs = slice(self._first_runs[boxes.start], self._first_runs[boxes.stop])
        return self._by_cell.take(_ranges(self._starts[runs], self._lengths[runs]))


def _batches(sizes: np.ndarray) -> list[slice]:
    """Boxes may all hold all of the cloud, so they are not all tried at once."""
    numbers = (sizes.cumsum() // _TRIALS_AT_ONCE).tolist()
    cuts = [position for position, (before, after) in enumerate(pairwise(numbers), 1) if before != after]
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sizes)])]


@np.errstate(all="ignore")
def count_inside(cloud: Cloud, boxes: Boxes) -> np.ndarray:
    """`boxes` must be usable, and there must be some."""
    centres, rotations, halves = boxes.centres.T, boxes.poses.rotation, boxes.sizes.T / 2 + _MARGIN
    coordinates = [cloud.channels[axis] for axis in XYZ]
    candidates = _Candidates(coordinates[0], coordinates[1], boxes)
    to_cubes = (rotations / halves).transpose(1, 0, 2)
    counts = np.zeros(len(boxes), np.int64)
    for batch in _batches(candidates.sizes):
        positions, sizes = candidates.positions(batch), candidates.sizes[batch]
        x, y, z = (
            values.take(positions) - centre[batch].repeat(sizes)
            for values, centre in zip(coordinates, centres, strict=True)
        )
        is_inside = np.ones(len(positions), bool)
        for by_x, by_y, by_z in to_cubes[:, :, batch]:
            is_inside &= np.abs(by_x.repeat(sizes) * x + by_y.repeat(sizes) * y + by_z.repeat(sizes) * z) <= 1
        ends = np.flatnonzero(is_inside).searchsorted(np.append(0, sizes.cumsum()))
        counts[batch] = ends[1:] - ends[:-1]
    return counts


@np.errstate(all="ignore")
def owners_of(points: np.ndarray, boxes: Boxes) -> np.ndarray:
    """For 3 x N points, the position of the usable box that each lies in or on, or `NO_BOX`.

    A point in several boxes belongs to the one that it is deepest in, relative to its size, and then to the first.
    """
    owners = np.full(points.shape[1], NO_BOX)
    if not len(boxes):
        return owners
    centres, rotations, halves = boxes.centres.T, boxes.poses.rotation, boxes.sizes.T / 2
    candidates, nearest = _Candidates(points[0], points[1], boxes), np.full(len(owners), np.nextafter(1.0, 2.0))
    for batch in _batches(candidates.sizes):
        rows, sizes = candidates.positions(batch), candidates.sizes[batch]
        offsets = points.take(rows, axis=1) - centres[:, batch].repeat(sizes, axis=1)
        local = np.einsum("ijn,in->jn", rotations[:, :, batch].repeat(sizes, axis=2), offsets)
        distances = (np.abs(local) / halves[:, batch].repeat(sizes, axis=1)).max(axis=0)
        closer = np.flatnonzero(distances < nearest[rows])
        np.minimum.at(nearest, rows[closer], distances[closer])
        wins = closer[distances[closer] == nearest[rows[closer]]][::-1]  # Of repeated rows, the last is assigned.
        owners[rows[wins]] = np.arange(batch.start, batch.stop).repeat(sizes)[wins]
    return owners
