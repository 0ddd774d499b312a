"""The one kind of summary: a tree of whole numbers, which merges by adding.

Addition of integers has no rounding, so a result does not depend on how work was cut or in what order it came back.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

Tally = dict[str, Any]

_ONE = 1 << 96  # Real numbers are fixed-point, with this as their unit.
_LARGEST = 1e100


def branch(tally: Tally, *path: str) -> Tally:
    for key in path:
        tally = tally.setdefault(key, {})
    return tally


def add(tally: Tally, other: Tally) -> Tally:
    """Adds `other` into `tally`, which never comes to share a branch with it."""
    for key, value in other.items():
        if type(value) is dict:
            add(tally.setdefault(key, {}), value)
        else:
            tally[key] = tally.get(key, 0) + value
    return tally


def merge(tallies: Iterable[Tally]) -> Tally:
    total: Tally = {}
    for tally in tallies:
        add(total, tally)
    return total


def _fixed(value: float) -> int:
    numerator, denominator = value.as_integer_ratio()
    return numerator * _ONE // denominator


class Moments(NamedTuple):
    """A count, a sum and a sum of squares. They are exact from here on, so the variance suffers no cancellation."""

    n: int = 0
    total: int = 0
    squares: int = 0

    @classmethod
    def of_sums(cls, n: int, total: int, squares: int) -> Self:
        """From the sums of whole numbers."""
        return cls(n, total * _ONE, squares * _ONE**2)

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """From the values of a 1-D array, taken about their own mean.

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
        """Of the population."""
        if not self.n:
            return None
        return math.sqrt(max(self.n * self.squares - self.total**2, 0) / (self.n * _ONE) ** 2)
