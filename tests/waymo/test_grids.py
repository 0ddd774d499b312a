import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from scenebeam.core.datasets import collate, open_export
from scenebeam.core.errors import DataError, UsageError
from scenebeam.core.tfrecord import frame
from scenebeam.core.waymo import read_records, scenario_grids
from scenebeam.core.waymo.messages import Scenario
from support.jobs import rows, scenebeam
from support.shared import shared
from support.waymo_synthetic import example_record, map_features, traffic, write_motion

INPUTS = ("past_occupancy", "past_flow", "road_graph", "traffic_lights")
TARGETS = ("observed_occupancy", "occluded_occupancy", "flow", "flow_origin_occupancy")


def payload(framed):
    return framed[12:-4]


def without_future(tracks):
    return replace(tracks, valid=tracks.valid & (np.arange(91) <= 10))


@pytest.mark.parametrize("case", ["example", "scenario"])
def test_real_records_give_the_official_targets(case):
    with shared(f"waymo/data/motion_data_one_{case}.tfrecord").open("rb") as file:
        grids = scenario_grids(next(read_records(file)))
    official = np.load(shared(f"waymo/expected/occupancy/{case}.truth.npz"))
    for name in TARGETS:
        assert_array_equal(grids[name], official[f"vehicles_{name}"], strict=True)
    for channel, agents in enumerate(("vehicles", "pedestrians", "cyclists")):
        assert_array_equal(
            grids["past_occupancy"][10, ..., channel], official[f"{agents}_flow_origin_occupancy"][0, ..., 0]
        )
    lights = grids["traffic_lights"].any(axis=-1)
    # Stop points lie on lanes. The tf.Example's map was cut off at 20,000 points, so it lacks some of them.
    assert (lights.sum(), grids["road_graph"][lights, 0].sum()) == {"example": (5, 4), "scenario": (6, 6)}[case]


# The ego car is at (100, 200), facing along x. So 10 m more of x is 32 rows up, and of y 32 columns to the left.
SQUARE = [(110, 210), (120, 210), (120, 220), (110, 220)]
MAP = [  # A tf.Example's type, a Scenario's field and type, the points, and the cells in [row, column, channel].
    (2, "lane", 2, [(100, 200), (110, 200), (400, 200)], np.s_[:193, 128, 0]),
    (3, "lane", 3, [(100, 190), (110, 190)], np.s_[160:193, 160, 1]),
    (6, "road_line", 1, [(90, 190), (90, 210)], np.s_[224, 96:161, 2]),
    (12, "road_line", 7, [(95, 190), (95, 210)], np.s_[208, 96:161, 3]),
    (15, "road_edge", None, [(130, 200), (130, 205)], np.s_[96, 112:129, 4]),
    (15, "road_edge", None, [(140, 200), (140, 205)], np.s_[64, 112:129, 4]),
    (17, "stop_sign", None, [(105, 195)], np.s_[176, 144, 5]),
    (18, "crosswalk", None, SQUARE, np.s_[128:161, 64:97, 6]),
    (19, "speed_bump", None, SQUARE, np.s_[128:161, 64:97, 7]),
    (20, "driveway", None, SQUARE, np.s_[128:161, 64:97, 8]),
]
LIGHTS = [(4, 110, 200), (2, 120, 200), (6, 130, 190), (0, 140, 200)]


def mapped_scenario():
    states = [{"center_x": 90 + step, "center_y": 200, "length": 4, "width": 2, "valid": True} for step in range(11)]
    scenario = Scenario(scenario_id="a", current_time_index=10, tracks=[{"object_type": 1, "states": states}])
    for _, field, type_, points, _ in MAP:
        listed = [{"x": x, "y": y} for x, y in points]
        content = (
            {"position": listed[0]} if len(points) == 1 else {"polygon" if points is SQUARE else "polyline": listed}
        )
        scenario.map_features.add(**{field: content | ({"type": type_} if type_ else {})})
    lights = [{"state": state, "stop_point": {"x": x, "y": y}} for state, x, y in LIGHTS]
    for step in range(12):
        scenario.dynamic_map_states.add(lane_states=lights if step == 10 else [{"state": 6, "stop_point": {"x": 99}}])
    return scenario.SerializeToString()


def mapped_example():
    """Each group ends with an entry that is not valid."""
    tracks = traffic(0, agents=1)
    x = (90 + np.arange(91, dtype=np.float32))[None]
    tracks = without_future(replace(tracks, x=x, y=x * 0 + 200, yaw=x * 0))
    points = [(number, row[0], x, y, 0) for number, row in enumerate(MAP) for x, y in row[3]] + [(99, 2, 101, 201, 0)]
    roads, lights = np.array(points), np.array([*LIGHTS, (6, 101, 201)])
    groups = {
        "roadgraph_samples": {"id": roads[:, 0], "type": roads[:, 1], "xyz": roads[:, 2:] * 1.0},
        "traffic_light_state/current": {"state": lights[:, 0], "x": lights[:, 1] * 1.0, "y": lights[:, 2] * 1.0},
    }
    features = {f"{group}/{name}": values for group, arrays in groups.items() for name, values in arrays.items()}
    for group, count in zip(groups, (len(roads), len(lights)), strict=True):
        features[f"{group}/valid"] = np.array([1] * (count - 1) + [0])
    return payload(example_record(tracks, features))


@pytest.mark.parametrize("record", [mapped_scenario, mapped_example])
def test_the_map_and_the_past_lie_where_arithmetic_puts_them(record):
    grids, roads = scenario_grids(record()), np.zeros((256, 256, 9), np.uint8)
    for *_, cells in MAP:
        roads[cells] = 1
    assert_array_equal(grids["road_graph"], roads, strict=True)
    assert np.argwhere(grids["traffic_lights"]).tolist() == [[96, 160, 2], [128, 128, 1], [160, 128, 0]]
    assert grids["past_occupancy"][[0, 10], 224, 128, 0].tolist() == [1, 0]
    assert grids["past_flow"][192, 128] == pytest.approx([0, 32], abs=0.5)
    assert [grids[name] for name in TARGETS] == [None] * 4


def test_inputs_know_nothing_of_the_future():
    tracks = traffic(3, agents=24)
    whole, hidden = (scenario_grids(payload(example_record(each))) for each in (tracks, without_future(tracks)))
    assert all(np.array_equal(whole[name], hidden[name]) for name in INPUTS)


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.full(300, np.nan), "a point of the map is NaN"), (np.zeros(7), "xyz has 7 values, not 300")],
)
def test_a_bad_map_is_named(values, message):
    tracks = traffic(0, agents=1)
    with pytest.raises(DataError, match=message):
        scenario_grids(payload(example_record(tracks, map_features(tracks, 100) | {"roadgraph_samples/xyz": values})))


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_records_read_back_as_the_function_gives_them(tmp_path, format_):
    source, out = write_motion(tmp_path / "motion"), tmp_path / "out"
    hidden = example_record(without_future(traffic(7, agents=4)))
    (source / "testing_tfexample.tfrecord-00000-of-00001").write_bytes(hidden)
    ran = scenebeam("waymo", "grids", source, "-o", out, "--format", format_)
    assert "4 records in grids/\nOnly inputs for 1 scenario whose future is hidden\nNo road graph on" in ran.out

    export = pickle.loads(pickle.dumps(open_export(out)))
    assert (export.splits, export.layout, export.format) == (["test", "train", "val"], "grids", format_)
    expected = []
    for split, path in zip(export.splits, sorted(source.iterdir()), strict=True):
        with path.open("rb") as file:
            expected += [{"split": split} | scenario_grids(record) for record in read_records(file)]
    for record, wanted in zip(export, expected, strict=True):
        assert record.keys() == wanted.keys()
        for name, value in wanted.items():
            assert_array_equal(record[name], value, strict=True)
    assert export.sample(f"{2:016x}", 0)["split"] == "val"

    batch = collate(list(open_export(out, "train", fields=["Flow"])), np.asarray)
    assert (list(batch), batch["flow"].shape) == (["split", "scenario_id", "flow"], (2, 8, 256, 256, 2))
    assert export[1]["flow"].flags.writeable
    with pytest.raises(UsageError, match=r"no field named rgb.*past_flow"):
        open_export(out, fields=["rgb"])


def test_a_list_chooses_scenarios_and_a_bad_record_can_be_skipped(tmp_path):
    short = traffic(1, agents=2)
    records = [example_record(traffic(0, agents=2)), example_record(traffic(2, agents=2)), frame(b"junk")]
    records.append(example_record(replace(short, valid=short.valid & (np.arange(91) < 50))))
    (source := tmp_path / "motion.tfrecord").write_bytes(b"".join(records))
    (ids := tmp_path / "ids.txt").write_text(f"{0:016x}\n{1:016x}\n")
    command = "waymo", "grids", source, "--on-error", "skip", "-o"

    scenebeam(*command, tmp_path / "all")
    assert [record["scenario_id"] for record in open_export(tmp_path / "all", fields=[])] == [f"{0:016x}", f"{2:016x}"]
    assert sorted(row["role"] for row in rows(tmp_path / "all", "rejected")) == ["records", "scenario"]
    ran = scenebeam(*command, tmp_path / "some", "--scenario-ids", ids, expect=1)
    assert f"missing: {1:016x}" in ran.err
    ids.write_text(f"{2:016x}\n")
    assert "Left out 2 scenarios outside" in scenebeam(*command, tmp_path / "one", "--scenario-ids", ids).out
    assert len(open_export(tmp_path / "one")) == 1
