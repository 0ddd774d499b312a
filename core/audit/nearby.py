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


def count_near(known: Sequence[np.ndarray], routes: Sequence[np.ndarray], metres: float) -> list[int]:
    """How many places of each route are within `metres` of one of the `known` routes. All are N x 2."""
    places, tried = np.concatenate(known), np.concatenate(routes)
    lows, highs = (np.array([end(route, axis=0) for route in known]) for end in (np.min, np.max))
    if (
        len(known) * len(tried) < 1e6
        and not ((tried[:, None] > lows - 2 * metres) & (tried[:, None] < highs + 2 * metres)).all(axis=2).any()
    ):
        return [0] * len(routes)  # Which spares a small dataset the import.
    from scipy.spatial import KDTree

    # A tree is slow where many points are the same, as at rest.
    distinct = np.unique(places.round(2).view(np.complex128)).view(np.float64).reshape(-1, 2)
    distances, _ = KDTree(distinct, balanced_tree=False).query(tried, distance_upper_bound=metres)
    starts = np.cumsum([0, *map(len, routes[:-1])])
    return np.add.reduceat(np.isfinite(distances), starts, dtype=int).tolist()
