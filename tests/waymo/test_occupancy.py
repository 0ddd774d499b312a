"""Rendering, packing and scoring, against the official package's results and against arithmetic."""

import hashlib
import zlib
from dataclasses import replace

import numpy as np
import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.waymo.occupancy import AgentType, Tracks, constant_velocity, inflate, pack, render, unpack
from scenebeam.core.waymo.occupancy_metrics import COUNTERS, METRICS, mean_metrics, score_occupancy
from support.waymo import expected, occupancy_case, stored_prediction

SCORED = ["example", "scenario", "synthetic"]
FIELDS = {
    "observed_occupancy": "observed_vehicles_occupancy",
    "occluded_occupancy": "occluded_vehicles_occupancy",
    "flow": "all_vehicles_flow",
}
GRIDS = (8, 256, 256)


@pytest.mark.parametrize("name", SCORED)
def test_grids_match_waymo_s_bit_for_bit(name):
    _, tracks = occupancy_case(name)
    official = np.load(expected(f"occupancy/{name}.truth.npz"))
    ours = {
        f"{kind.name.lower()}s_{layer}": grid
        for kind in (AgentType.VEHICLE, AgentType.PEDESTRIAN, AgentType.CYCLIST)
        for layer, grid in vars(render(tracks, kind)).items()
    }
    assert set(ours) == set(official)
    for key, grid in official.items():
        assert (ours[key].dtype, ours[key].shape) == (grid.dtype, grid.shape)
        assert ours[key].tobytes() == grid.tobytes(), key


@pytest.mark.parametrize("kind", ["perfect", "smooth", "blocks"])
@pytest.mark.parametrize("name", SCORED)
def test_packed_bytes_and_scores_match_waymo_s(name, kind):
    case, tracks = occupancy_case(name)
    official, prediction, truth = case["predictions"][kind], stored_prediction(name, kind), render(tracks)
    packed = pack("id", prediction)
    for layer, field in FIELDS.items():
        decoded = b"".join(zlib.decompress(getattr(waypoint, field)) for waypoint in packed.waypoints)
        assert hashlib.sha256(decoded).hexdigest() == official["quantised_sha256"][layer]
    assert score_occupancy(truth, prediction) == pytest.approx(official["float"], abs=1e-5, rel=1e-6)
    assert score_occupancy(truth, unpack(packed)) == pytest.approx(official["quantised"], abs=1e-5, rel=1e-6)


def convoy(steps=91):
    """The ego car stands at the origin, facing +x. A car starts 10 m ahead and 5 m to its left, at 5 m/s."""
    state = {name: np.zeros((2, steps), np.float32) for name in ("x", "y", "yaw", "velocity_x", "velocity_y")}
    state["x"][1], state["y"][1], state["velocity_x"][1] = 10 + 0.5 * (np.arange(steps) - 10), 5, 5
    sizes = {"length": np.full((2, steps), 5, np.float32), "width": np.full((2, steps), 2.5, np.float32)}
    return Tracks("convoy", 0, np.array([1, 1]), np.ones((2, steps), bool), **state, **sizes)


def test_a_car_ahead_and_to_the_left_is_up_and_to_the_left_and_flows_back():
    truth = render(convoy())
    occupied = np.zeros((256, 256), np.uint8)
    occupied[192 - 8 : 192 + 9, 128 - 4 : 128 + 5] = 1
    occupied[144 - 8 : 144 + 9, 112 - 4 : 112 + 5] = 1
    assert np.array_equal(truth.observed_occupancy[0, ..., 0], occupied)
    assert truth.flow[0, 144, 112].tolist() == [0, 16]
    assert truth.flow[0, 192, 128].tolist() == [0, 0]


def test_constant_velocity_needs_history_only_and_is_exact_for_steady_cars():
    assert np.array_equal(render(constant_velocity(convoy(11))).flow, render(convoy()).flow)


def test_constant_velocity_does_not_foresee_an_arrival():
    tracks = convoy()
    tracks.valid[1, :11] = False
    assert render(tracks).occluded_occupancy.any()
    assert not render(constant_velocity(tracks)).occluded_occupancy.any()


def test_a_short_scenario_is_refused():
    with pytest.raises(DataError, match=r"too short: it has 3\.0 s of future and its waypoints need 8\.0 s"):
        render(convoy(41))


def test_a_valid_state_must_be_finite():
    with pytest.raises(DataError, match="yaw is NaN"):
        replace(convoy(), yaw=np.full((2, 91), np.nan, np.float32))


def test_scenarios_are_averaged_and_their_waypoints_counted():
    scenarios = [dict.fromkeys(METRICS, value) | dict.fromkeys(COUNTERS, 8) for value in (0.25, 1.0)]
    metrics = mean_metrics(scenarios)
    assert (metrics.vehicles_flow_epe, metrics.num_waypoints_with_flow) == (0.625, 16)


def blank(**changes):
    empty = np.zeros(GRIDS, np.float32)
    return {"observed_occupancy": empty, "occluded_occupancy": empty, "flow": np.zeros((*GRIDS, 2))} | changes


def test_the_tutorial_s_layout_interleaves_four_channels_a_waypoint():
    output = np.zeros((1, 256, 256, 32), np.float32)
    output[0, 1, 2, 4:8] = [np.log(3), -np.inf, -2.5, 300]
    observed, occluded, flow = inflate(pack("id", output, logits=True))
    assert (observed[1, 1, 2, 0], occluded[1, 1, 2, 0], flow[1, 1, 2].tolist()) == (191, 0, [-2, 127])
    assert (observed[0] == 128).all()


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ">f8"])
def test_any_real_type_in_any_memory_order_packs_alike(dtype):
    grid = np.isin(np.arange(2**19), [0, 5, 300, 70_000]).reshape(GRIDS).astype(dtype, order="F")
    observed, _, _ = inflate(pack("id", blank(observed_occupancy=grid)))
    assert np.flatnonzero(observed == 255).tolist() == [0, 5, 300, 70_000]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (blank(observed_occupancy=np.broadcast_to(1.01, GRIDS)), "observed_occupancy .* outside 0..1.*--logits"),
        (blank(occluded_occupancy=np.broadcast_to(-0.01, GRIDS)), "occluded_occupancy .* outside 0..1"),
        (blank(observed_occupancy=np.broadcast_to(np.nan, GRIDS)), "observed_occupancy holds NaN"),
        (blank(flow=np.broadcast_to(np.inf, (*GRIDS, 2))), "flow holds NaN or infinity"),
        (blank(flow=np.zeros((2, *GRIDS))), r"flow has the shape \(2, 8, 256, 256\), not \(8, 256, 256, 2\)"),
        (blank(flow=np.zeros((*GRIDS, 2), complex)), "not real numbers"),
        ({"observed_occupancy": 0, "arr_0": 0}, "no array named occluded_occupancy or flow; found: .*arr_0"),
        (np.zeros((32, 256, 256)), r"the array has the shape \(32, 256, 256\), not \(256, 256, 32\)"),
    ],
)
def test_bad_output_is_refused(output, message):
    with pytest.raises(DataError, match=message):
        pack("id", output)
