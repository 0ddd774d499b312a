import copy
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scenebeam.core.merging import merge
from scenebeam.core.stats import Moments, binned, histogram

groups = st.lists(st.lists(st.floats(-1e6, 1e6), max_size=8), min_size=1, max_size=6)


def tally(values):
    return {"moments": Moments.of(np.array(values, float))._asdict(), "bins": binned("range", values)}


@settings(max_examples=60)
@given(groups, st.randoms())
def test_every_merge_route_gives_the_same_bits(parts, random):
    tallies = [tally(part) for part in parts]
    untouched = copy.deepcopy(tallies)
    shuffled = random.sample(tallies, len(tallies))
    cut = random.randrange(len(tallies))
    assert merge(tallies) == merge(shuffled) == merge([{}, merge(shuffled[:cut]), merge(shuffled[cut:])])
    assert tallies == untouched
    if everything := [value for part in parts for value in part]:
        moments = Moments(**merge(tallies)["moments"])
        assert moments.mean == pytest.approx(statistics.fmean(everything), abs=1e-9)
        assert moments.stddev == pytest.approx(statistics.pstdev(everything), abs=1e-9)


def test_variance_is_stable_far_from_zero():
    parts = [1e15 + np.array(offsets, float) for offsets in ([0, 1, 1], [2, 3], [4, 7, 7])]
    moments = Moments(**merge(Moments.of(part)._asdict() for part in parts))
    assert moments.stddev == pytest.approx(statistics.pstdev([0, 1, 1, 2, 3, 4, 7, 7]), rel=1e-12)


def test_values_that_are_not_finite_are_left_out():
    moments = Moments.of(np.array([1, np.nan, 3, np.inf]))
    assert (moments.n, moments.mean, moments.stddev) == (2, 2, 1)


def test_bins_hold_their_lower_edge():
    counts = histogram("range", binned("range", [-1, 0, 9.99, 10, 1e9, np.nan]))["counts"]
    assert (counts[:3], counts[-1], sum(counts)) == ([3, 1, 0], 1, 5)
