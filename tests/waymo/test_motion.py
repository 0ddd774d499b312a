import numpy as np
import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.tfrecord import read_records
from scenebeam.core.waymo.messages import Example, Scenario
from scenebeam.core.waymo.occupancy import STATE, MotionRecord, constant_velocity, render
from support.shared import shared
from support.waymo import occupancy_case

SYNTHETIC_EXAMPLE = "expected/occupancy/synthetic.tfexample.tfrecord"


def record(path):
    with shared(f"waymo/{path}").open("rb") as file:
        return next(read_records(file))


@pytest.mark.parametrize(
    ("case", "path"),
    [
        ("example", "data/motion_data_one_example.tfrecord"),
        ("scenario", "data/motion_data_one_scenario.tfrecord"),
        ("synthetic", "expected/occupancy/synthetic.scenario.tfrecord"),
        ("synthetic", SYNTHETIC_EXAMPLE),
    ],
)
def test_both_formats_give_the_official_tracks(case, path):
    _, official = occupancy_case(case)
    tracks, agents = MotionRecord(record(path)).tracks(), len(official.type)
    assert (tracks.scenario_id, tracks.ego) == (official.scenario_id, official.ego)
    assert np.array_equal(tracks.type[:agents], official.type)
    assert np.array_equal(tracks.valid[:agents], official.valid)
    assert not tracks.valid[agents:].any()
    for name in STATE:
        assert np.array_equal(getattr(tracks, name)[tracks.valid], getattr(official, name)[official.valid])


def scenario(valid_steps, to_predict=(), steps=91):
    """Track n stands at x = n and is valid at `valid_steps[n]`. Track 0 is the ego car."""
    message = Scenario(scenario_id="crowd", current_time_index=10, sdc_track_index=0)
    for n, valid in enumerate(valid_steps):
        states = [{"center_x": n, "length": 1, "width": 1, "valid": step in valid} for step in range(steps)]
        message.tracks.add(id=1000 - n, object_type=1, states=states)
    for n in to_predict:
        message.tracks_to_predict.add(track_index=n)
    return message


def kept(message):
    return MotionRecord(message.SerializeToString()).tracks().x[:, 10].astype(int).tolist()


def test_a_crowd_keeps_eight_tracks_to_predict_by_id_and_then_the_nearest():
    assert kept(scenario([[10]] * 150, to_predict=range(140, 150), steps=11)) == [*range(120), *range(142, 150)]


def test_places_left_over_go_to_the_tracks_with_most_valid_steps():
    valid = [[10]] * 126 + [[0], [0, 1, 2], [0], [0, 1]]
    assert kept(scenario(valid, to_predict=[126], steps=11)) == [*range(126), 127, 129]


def test_the_test_split_gives_a_forecast_but_no_truth():
    tracks = MotionRecord(scenario([range(11)], steps=11).SerializeToString()).tracks()
    assert render(constant_velocity(tracks)).observed_occupancy[7, 192, 128, 0] == 1
    with pytest.raises(DataError, match="hides its future"):
        render(tracks)


@pytest.mark.parametrize("data", [b"", b"\xff\xff", Example(features={"feature": {"image": {}}}).SerializeToString()])
def test_other_records_are_refused(data):
    with pytest.raises(DataError, match=r"neither a tf\.Example nor a Scenario"):
        MotionRecord(data)


def test_broken_scenarios_are_refused():
    message = scenario([[10], [10]], steps=12)
    del message.tracks[1].states[-1]
    with pytest.raises(DataError, match="differ in length"):
        kept(message)
    message.sdc_track_index = 2
    with pytest.raises(DataError, match="sdc_track_index 2"):
        kept(message)


@pytest.mark.parametrize("x", [np.nan, 3e38, 1e300])
@pytest.mark.filterwarnings("error")
def test_a_value_that_would_overflow_is_refused_only_in_a_valid_state(x):
    message = scenario([[10], [9]], steps=11)
    message.tracks[1].states[10].center_x = message.tracks[1].states[10].velocity_x = x
    forecast = constant_velocity(MotionRecord(message.SerializeToString()).tracks())
    assert render(forecast).observed_occupancy[7].sum() == 25
    message.tracks[1].states[10].valid = True
    with pytest.raises(DataError, match="x is NaN, infinite or absurdly large"):
        kept(message)


def test_broken_examples_are_refused():
    example = Example.FromString(record(SYNTHETIC_EXAMPLE))
    del example.features.feature["state/past/y"].float_list.value[-1]
    with pytest.raises(DataError, match="state/past/y has 1279 values, not 1280"):
        MotionRecord(example.SerializeToString()).tracks()
    del example.features.feature["state/type"]
    with pytest.raises(DataError, match="no numbers under state/type"):
        MotionRecord(example.SerializeToString()).tracks()
