"""What statistics are made of: moments and histograms, as whole numbers. Histograms have fixed edges, so they merge."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numkong
import numpy as np

from ..merging import Tally
from ..model.labels import BOXES_2D, BOXES_3D, Labels

_ONE = 1 << 96  # Real numbers are fixed-point, with this as their unit.
_LARGEST = 1e100

RGB = ("R", "G", "B")
_BLOCK_PIXELS = 1 << 17  # Each channel is a pass, and a block stays in the cache for all three.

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


def _fixed(value: float) -> int:
    numerator, denominator = value.as_integer_ratio()
    return numerator * _ONE // denominator


class Moments(NamedTuple):
    """A count, a sum and a sum of squares. They are exact from here on, so the variance suffers no cancellation."""

    n: int = 0
    total: int = 0
    squares: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """The moments of a 1-D array, taken about their own mean.

        Values that are NaN, or so large that their squares could overflow, are left out.
        """
        values = values.astype(np.float64, copy=False)
        if not values.size:
            return cls()
        with np.errstate(all="ignore"):
            mean = float(values.sum()) / values.size
            deviations = values - mean
            residual = float(deviations.sum())
            spread = float(np.square(deviations, out=deviations).sum())
            if not abs(mean) + math.sqrt(spread) < _LARGEST and not (kept := np.abs(values) < _LARGEST).all():
                return cls.of(values[kept])
        centre, offset = _fixed(mean), _fixed(residual)
        n = values.size
        return cls(n, n * centre + offset, n * centre**2 + 2 * centre * offset + _fixed(spread) * _ONE)

    @property
    def mean(self) -> float | None:
        return self.total / (self.n * _ONE) if self.n else None

    @property
    def stddev(self) -> float | None:
        """The standard deviation of the population."""
        if not self.n:
            return None
        return math.sqrt(max(self.n * self.squares - self.total**2, 0) / (self.n * _ONE) ** 2)


Channels = dict[str, Moments]


def measure_pixels(pixels: np.ndarray) -> Channels:
    """The moments of H x W x 3 bytes. numkong sums them exactly in a third of NumPy's time."""
    rows = pixels.reshape(-1, 3)
    blocks = (rows[start : start + _BLOCK_PIXELS] for start in range(0, len(rows), _BLOCK_PIXELS))
    sums = np.array([[numkong.moments(channel) for channel in block.T] for block in blocks], np.int64)
    totals = sums.reshape(-1, 3, 2).sum(axis=0).tolist()
    return dict(
        zip(RGB, (Moments(len(rows), total * _ONE, squares * _ONE**2) for total, squares in totals), strict=True)
    )


def measures(labels: Labels) -> dict[str, Sequence[float]]:
    """The values that a file of objects adds to each histogram."""
    found: dict[str, Sequence[float]] = {"objects_per_frame": [len(labels.objects)]}
    if labels.kind.key == BOXES_2D:
        found |= zip(("pixel_width", "pixel_height"), labels.boxes_2d.geometry[:, 2:4].T.tolist(), strict=True)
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
