"""Compares two sets of boxes on the same frames.

`boxes` turns label files into arrays, `matcher` pairs them, and `outcomes` has the benchmarks' rules.
"""

from .boxes import BoxSet, ClassNames, Ground
from .matcher import Pairs, near_pairs, overlapping_pairs
from .outcomes import Cause, Matching, Outcome, Outcomes, judge

__all__ = [
    "BoxSet",
    "Cause",
    "ClassNames",
    "Ground",
    "Matching",
    "Outcome",
    "Outcomes",
    "Pairs",
    "judge",
    "near_pairs",
    "overlapping_pairs",
]
