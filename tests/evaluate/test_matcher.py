import numpy as np
import pytest

from scenebeam.core.evaluate.suspects import follow
from scenebeam.core.matching import (
    BoxSet,
    Cause,
    Matching,
    Outcome,
    Pairs,
    judge,
    near_pairs,
    overlapping_pairs,
    stable_order,
)


@pytest.mark.parametrize("size", [0, 1, 2, 64, 1000])
def test_the_order_of_equal_values_is_kept(size):
    values = np.random.default_rng(size).choice([-np.inf, -0.0, 0.0, 0.5, 7], size)
    assert stable_order(values).tolist() == sorted(range(size), key=values.__getitem__)


@pytest.mark.parametrize("seed", range(20))
def test_rounds_give_what_a_loop_over_the_pairs_gives(seed):
    random = np.random.default_rng(seed)
    pairs, shared = Pairs(*random.integers(12, size=(3, 5 * seed))), random.random(12) < 0.2
    expected = []
    for left, right, cost in zip(*pairs, strict=True):
        if all(left != one and (right != other or shared[right]) for one, other, _ in expected):
            expected.append((left, right, cost))
    assert list(zip(*pairs.assign(shared), strict=True)) == expected


def test_pairs_stay_within_a_frame():
    left, right = np.array([[0.0, 0], [0, 0], [np.nan, 0]]), np.array([[0.0, 0], [3, 4], [3, 4.1]])
    pairs = near_pairs(left, np.array([0, 2, 2]), right, np.array([1, 2, 2]), 5)
    assert [values.tolist() for values in pairs] == [[1], [1], [5]]


def test_overlap_with_a_crowd_is_the_share_that_it_covers():
    left, right = np.array([[0.0, 0, 10, 10], [0, 0, 0, 0]]), np.array([[5.0, 0, 20, 10]] * 2)
    pairs = overlapping_pairs(left, np.zeros(2), right, np.zeros(2), 0.1, np.array([False, True]))
    assert pairs.cost.tolist() == [-50 / 250, -50 / 100]


def along_a_road(*boxes):
    """Each is (x, class, score)."""
    xs, classes, scores = zip(*boxes, strict=True)
    found = BoxSet.plain(np.array([[x, 0, 0, 1, 0, 0, 0, 4, 2, 2] for x in xs], float), np.array(classes))
    found.scores = np.array(scores, float)
    return BoxSet.joined([found])


def test_a_value_that_holds_for_a_whole_file_is_given_to_each_of_its_boxes():
    files = [
        BoxSet.plain(np.zeros((size, 4)), np.arange(size), sensor)
        for size, sensor in zip((0, 2, 1, 3), "abcd", strict=True)
    ]
    files[3].scores = np.array([0.1, 0.2, 0.3])
    boxes = BoxSet.joined(files)
    assert ("".join(boxes.sensors), boxes.objects.tolist()) == ("bbcddd", [0, 1, 0, 0, 1, 2])
    np.testing.assert_equal(boxes.scores, [np.nan] * 3 + [0.1, 0.2, 0.3])
    assert BoxSet.joined(files[:2]).sensors.tolist() == ["b", "b"]


def test_each_error_has_its_cause():
    labels = along_a_road((0, 0, None), (20, 0, None), (40, 0, None), (60, 0, None))
    predictions = along_a_road((0.1, 0, 0.5), (1, 0, 0.9), (20, 1, 0.9), (42, 0, 0.9), (80, 0, 0.9))
    predicted, labelled = judge(Matching(predictions, labels))
    assert predicted.outcomes.tolist() == [Outcome.FALSE_POSITIVE, Outcome.MATCH, *[Outcome.FALSE_POSITIVE] * 3]
    errors = [Cause.WRONG_CLASS, Cause.MISPLACED, Cause.BACKGROUND]
    assert predicted.causes.tolist() == [Cause.DUPLICATE, Cause.NONE, *errors]
    assert predicted.partners.tolist() == [0, 0, 1, 2, -1]
    assert labelled.outcomes.tolist() == [Outcome.MATCH, *[Outcome.MISS] * 3]
    assert (labelled.causes.tolist(), labelled.partners.tolist()) == ([Cause.NONE, *errors], [1, 2, 3, -1])


def test_tracks_cross_gaps_and_one_another():
    """One object passes another that is parked, which is then hidden for 25 steps. A third is of another group."""
    passing = [(3.0 * step - 20, 0.5, step, 0) for step in range(20) if step != 12]
    parked = [(0.1 * (step % 3), 0, step, 0) for step in [*range(15), 40]]
    listed = sorted([*passing, *parked, (0, 0, 16, 1)], key=lambda point: point[2])
    x, y, steps, groups = np.array(listed).T
    tracks = follow(np.column_stack([x, y]), steps, np.full(len(x), 2.0), groups, np.zeros(len(x)))
    found = [
        [point for point, track in zip(listed, tracks, strict=True) if track == each] for each in np.unique(tracks)
    ]
    assert found == [passing, parked, [(0, 0, 16, 1)]]


def test_views_that_are_followed_together_have_the_tracks_that_each_has_alone():
    random = np.random.default_rng(0)
    steps = np.concatenate([np.sort(random.integers(20, size=100)) for _ in range(3)])
    given = random.integers(12, size=(300, 2)).astype(float), steps, np.full(300, 2.0), random.integers(2, size=300)
    alone = [follow(*(each[at : at + 100] for each in given), np.zeros(100)) + at for at in (0, 100, 200)]
    assert follow(*given, np.arange(300) // 100).tolist() == np.concatenate(alone).tolist()


def test_a_stray_point_where_a_fast_object_once_was_does_not_join_its_track():
    points = np.array([(2.0 * step - 10 * (step == 12), 0) for step in range(20)])
    tracks = follow(points, np.arange(20), np.full(20, 2.0), np.zeros(20), np.zeros(20))
    assert tracks.tolist() == [0] * 12 + [12] + [0] * 7
