"""Histograms with fixed edges, so that any two merge."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from .tally import Tally

_METRES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 8, 10, 12, 16, 20, 30)
_PIXELS = (0, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 2048)
_COUNTS = (0, 1, 2, 3, 5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000)
EDGES = {
    "length": _METRES,
    "width": _METRES,
    "height": _METRES,
    "range": (*range(0, 100, 10), 100, 125, 150, 200, 250, 300),
    "points_per_box": (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000),
    "pixel_width": _PIXELS,
    "pixel_height": _PIXELS,
    "objects_per_frame": _COUNTS,
    "track_length": _COUNTS[1:],
}
CELL, CELLS = 3, 100  # The bird's-eye grid: metres a cell, and cells from the vehicle to an edge.
SIZES = ("length", "width", "height")

MEASURES: dict[str, dict[str, Callable[[Any], float]]] = {
    "bounding_box_2d": {"pixel_width": attrgetter("width"), "pixel_height": attrgetter("height")},
    "bounding_box_3d": {
        **{name: attrgetter(name) for name in SIZES},
        "range": lambda box: math.hypot(*box.pose.position),
        "points_per_box": attrgetter("num_points"),
    },
}


def binned(name: str, values: Sequence[float]) -> Tally:
    """Counts by bin number. The first bin also takes what is below it, the last has no end, and NaN is in none."""
    array = np.asarray(values, np.float64)
    bins = np.searchsorted(EDGES[name][1:], array[~np.isnan(array)], side="right")
    return {str(number): count for number, count in enumerate(np.bincount(bins).tolist()) if count}


def birds_eye(places: Iterable[Sequence[float]]) -> Tally:
    """Counts (ahead, left) places by the cell "row,column". Those beyond the grid are in no cell."""
    reach = CELL * CELLS
    return dict(Counter([f"{int(x // CELL)},{int(y // CELL)}" for x, y in places if abs(x) < reach and abs(y) < reach]))


def histogram(name: str, tally: Tally) -> dict[str, Any]:
    return {"edges": list(EDGES[name]), "counts": [tally.get(str(number), 0) for number in range(len(EDGES[name]))]}
