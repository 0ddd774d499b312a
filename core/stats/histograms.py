"""Histograms with fixed edges, so that any two merge."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..model.labels import BOXES_2D, BOXES_3D, Labels
from ..model.objects import Box2D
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


def measures(labels: Labels) -> dict[str, Sequence[float]]:
    """The values that a file of objects adds to each histogram."""
    found: dict[str, Sequence[float]] = {"objects_per_frame": [len(labels.objects)]}
    if labels.kind.key == BOXES_2D:
        flats = labels.of_type(Box2D)
        found |= {"pixel_width": [box.width for box in flats], "pixel_height": [box.height for box in flats]}
    elif labels.kind.key == BOXES_3D:
        boxes = labels.boxes
        found |= zip(SIZES, boxes.sizes.T.tolist(), strict=True)
        found |= {"range": boxes.ranges.tolist(), "points_per_box": boxes.num_points}
    return found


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
