"""Finds the points that are near each other, without trying every pair."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

Coordinates = Sequence[float]
_Grid = dict[tuple[float, ...], list[int]]

_FEW = 16
_STRIDE = 40_503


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
