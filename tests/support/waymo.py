"""The official package's results in ../shared, in the shapes that the Waymo code takes and gives."""

import json

import numpy as np

from scenebeam.core.waymo.occupancy import STATE, Grids, Tracks
from scenebeam.core.waymo.people import People

from .shared import shared

METADATA = {
    "account_name": "entrant@example.com",
    "unique_method_name": "trial",
    "uses_lidar_data": False,
    "uses_camera_data": False,
    "uses_public_model_pretraining": False,
    "num_model_parameters": "2M",
}


def expected(name):
    return shared(f"waymo/expected/{name}")


def expected_json(name):
    return json.loads(expected(name).read_text())


def occupancy_case(name):
    """A case's record in cases.json and its tracks."""
    case = expected_json("occupancy/cases.json")[name]
    arrays = np.load(expected(f"occupancy/{case['tracks']}"))
    state = {key: arrays["bbox_yaw" if key == "yaw" else key] for key in STATE}
    tracks = Tracks(case["scenario_id"], int(arrays["sdc_index"]), arrays["type"], arrays["valid"], **state)
    return case, tracks


def stored_prediction(case, kind):
    if kind != "perfect":
        return Grids(**np.load(expected(f"occupancy/{case}.pred_{kind}.npz")))
    truth = np.load(expected(f"occupancy/{case}.truth.npz"))
    return Grids(*(truth[f"vehicles_{name}"] for name in ("observed_occupancy", "occluded_occupancy", "flow")))


def people_arrays(listed):
    """One side of a frame in laser_frames.json."""
    return {
        "locations": [person["location"] for person in listed],
        "visibility": [person["visibility"] for person in listed],
        "boxes": [[*person["center"], *person["size"], person["heading"]] for person in listed],
    }


def laser_frames():
    """Each frame's record, with its true and its predicted people."""
    return [
        (frame, *(People.from_arrays(people_arrays(frame[side])) for side in ("truth", "predictions")))
        for frame in expected_json("keypoints/laser_frames.json")["frames"]
    ]


def official_names(metrics):
    """KeypointMetrics as proto JSON, flattened under the names that Waymo's library gives its results."""
    patterns = {"oks": "OKS/{group_name} P @ {threshold:.2f}", "pck": "PCK/{group_name} @ {threshold:.2f}"}
    patterns["oks_ap"] = "OKS/{group_name} AP"
    return {
        patterns.get(name, name.upper() + "/{group_name}").format(**entry): entry["value"]
        for name, entries in metrics.items()
        for entry in entries
    }
