import io
import random
from itertools import pairwise

import numpy as np
import pytest

from scenebeam.core.dgp.inputs import Span
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.export.assembly import Recipe, SampleWindows
from scenebeam.core.model.choice import Choice, Positions
from support import tiny

LENGTH = 40


@pytest.fixture(scope="module")
def ref(tmp_path_factory):
    """The sensor `b` is missing from some samples, and from one long stretch."""
    np.save(cloud := io.BytesIO(), np.ones((2, 3)))
    fields = {"point_format": list("XYZ"), "pose": {"rotation": {"qw": 1}}}
    a, b = (tiny.datum(name, "point_cloud", ("a.npy", cloud.getvalue()), **fields) for name in "ab")
    samples = ([a] if position in (*range(3, 12), 30) else [a, b] for position in range(LENGTH))
    (found,) = find_scenes(Source(str(tiny.scene(tmp_path_factory.mktemp("scene"), *samples)))).scenes
    return found.selecting(Selection(sensors=["a", "b"]))


@pytest.mark.parametrize("seed", range(12))
def test_pieces_that_see_only_their_surroundings_give_the_windows_of_the_whole_scene(ref, seed):
    rng = random.Random(seed)
    accumulate = {rng.choice("ab"): (rng.randrange(3), rng.randrange(2))}
    recipe = Recipe(backward=rng.randrange(3), forward=rng.randrange(2), accumulate=accumulate)
    choice = Choice(excluded=Positions.of(rng.sample(range(LENGTH), 2)), every=rng.choice([1, 1, 3]))
    scene = Scene(ref.replace(choice=choice))

    def emitted(*cuts):
        found = []
        for start, stop in pairwise([0, *cuts, LENGTH]):
            span = Span.of(scene, range(start, stop))
            found += SampleWindows(span, recipe, lambda view: (view.frame.datum.key, view.payload.points))
        return found

    whole = emitted()
    assert len(whole) == choice.count(LENGTH)
    assert emitted(*range(1, LENGTH, 2)) == whole
