"""Finds the points that are near each other, without trying every pair."""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import product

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
