"""Seeded traffic, model output and crowds, in the forms that entrants have them. Nothing here is Waymo's data."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from scenebeam.core.tfrecord import frame
from scenebeam.core.waymo.messages import Example
from scenebeam.core.waymo.occupancy import STATE, Tracks, constant_velocity, render
from scenebeam.core.waymo.people import SLOTS, People

_PERIODS = {"past": slice(10), "current": slice(10, 11), "future": slice(11, None)}


def traffic(seed, agents=128):
    """Agents within 60 m of the ego car, on arcs, each valid for a stretch of the 91 steps. Half are parked."""
    rng = np.random.default_rng(seed)
    types = np.array([1, *rng.choice([1, 2, 3], agents - 1, p=[0.8, 0.15, 0.05])])
    speed = rng.uniform(0, 12, (agents, 1)) * rng.integers(2, size=(agents, 1))
    yaw = rng.uniform(-3, 3, (agents, 1)) + rng.normal(0, 0.005, (agents, 1)) * np.arange(91)
    velocity = speed * np.stack([np.cos(yaw), np.sin(yaw)])
    start = rng.uniform(-60, 60, (2, agents, 1)) * (np.arange(agents) > 0)[:, None]
    x, y = rng.uniform(-3000, 3000, (2, 1, 1)) + start + np.cumsum(velocity, axis=2) / 10
    length, width = np.where(types == 1, [[4.6], [2]], 0.9)[..., None] * rng.uniform(0.9, 1.3, (2, agents, 91))
    first, steps = rng.integers(-40, 50, (agents, 1)), np.arange(91)
    valid = (steps >= first) & (steps < first + rng.integers(45, 140, (agents, 1)))
    valid[0] = True
    state = [column.astype(np.float32) for column in (x, y, yaw, length, width, *velocity)]
    return Tracks(f"{seed:016x}", 0, types, valid, *state)


def example_features(tracks):
    """The arrays of a motion tf.Example, by feature name."""
    columns = {"bbox_yaw" if name == "yaw" else name: getattr(tracks, name) for name in STATE}
    columns |= {"z": np.zeros_like(tracks.x), "valid": tracks.valid.astype(np.int64)}
    features = {
        f"state/{p}/{name}": values[:, part] for name, values in columns.items() for p, part in _PERIODS.items()
    }
    is_ego = (np.arange(len(tracks.type)) == tracks.ego).astype(np.int64)
    return features | {"state/type": tracks.type.astype(np.float32), "state/is_sdc": is_ego}


def map_features(tracks, points=30_000):
    """As many straight lines of 100 points as a real tf.Example holds, within 150 m of the ego car, and 16 lights."""
    rng, ego = np.random.default_rng(0), np.array([tracks.x[0, 10], tracks.y[0, 10], 0])
    lines, lights = points // 100, ego + rng.uniform(-40, 40, (16, 3))
    xyz = ego + rng.uniform(-100, 100, (lines, 1, 3)) + rng.uniform(-0.5, 0.5, (lines, 1, 3)) * np.arange(100)[:, None]
    ids, types = np.arange(points) // 100, rng.choice([2, 3, 6, 7, 15], lines)
    roads = {"xyz": xyz, "dir": xyz, "id": ids, "type": types[ids], "valid": np.ones(points, int)}
    current = {"x": lights[:, 0], "y": lights[:, 1], "state": rng.integers(9, size=16), "valid": np.ones(16, int)}
    groups = {"roadgraph_samples": roads, "traffic_light_state/current": current}
    return {f"{group}/{name}": values for group, arrays in groups.items() for name, values in arrays.items()}


def example_record(tracks, more=None):
    """A framed tf.Example, with `more` features."""
    features = {
        name: {"float_list" if values.dtype.kind == "f" else "int64_list": {"value": values.ravel().tolist()}}
        for name, values in (example_features(tracks) | (more or {})).items()
    }
    features["scenario/id"] = {"bytes_list": {"value": [tracks.scenario_id.encode()]}}
    return frame(Example(features={"feature": features}).SerializeToString())


def write_motion(folder, training=2, validation=1, agents=16):
    """A file of tf.Examples for each split, named as Waymo names them."""
    folder.mkdir(parents=True)
    for split, seeds in (("training", range(training)), ("validation", range(training, training + validation))):
        records = (example_record(tracks, map_features(tracks, 2000)) for tracks in (traffic(s, agents) for s in seeds))
        (folder / f"{split}_tfexample.tfrecord-00000-of-00001").write_bytes(b"".join(records))
    return folder


def dense_output(tracks, seed=0):
    """What a network gives: a blurred forecast, with smooth noise in every cell. It packs to about 0.7 MB."""
    rng, forecast = np.random.default_rng(seed), render(constant_velocity(tracks))

    def blur(grid, cells):
        return gaussian_filter(grid.astype(np.float32), (0, cells, cells, 0))

    def noise(like):
        field = blur(rng.standard_normal(like.shape, np.float32), 3)
        return field / field.std()

    occupancy = blur(forecast.observed_occupancy, 1.5)
    return {
        "observed_occupancy": expit(10 * occupancy - 5 + noise(occupancy)),
        "occluded_occupancy": expit(noise(occupancy) - 6),
        "flow": blur(forecast.flow, 1) + 4 * noise(forecast.flow),
    }


def crowd(seed, people=8):
    """A frame's true people, a quarter of them unlabelled, and a noisy prediction with misses and repeats."""
    rng = np.random.default_rng(seed)
    centres, sizes = (
        rng.uniform([5, -3, 0.8], [11, 3, 1], (people, 3)),
        rng.uniform(0.9, 1.1, (people, 3)) * [1, 0.7, 1.8],
    )
    locations = centres[:, None] + rng.uniform(-0.35, 0.35, (people, 14, 3)) * sizes[:, None]
    visibility = rng.choice(3, (people, 14), p=[0.2, 0.2, 0.6]) * (rng.random((people, 1)) > 0.25)
    boxes = np.hstack([centres, sizes, rng.uniform(-3, 3, (people, 1))])
    found = rng.integers(people, size=people)
    guess = {"locations": locations[found] + rng.normal(0, 0.06, locations.shape), "boxes": boxes[found]}
    guess["visibility"] = rng.choice(3, (people, 14), p=[0.1, 0.1, 0.8])
    truth = {"locations": locations, "visibility": visibility, "boxes": boxes}
    return People.from_arrays(truth), People.from_arrays(guess)


def write_perception(folder, segment, frames):
    """True people, by the time of their frame, as a segment's `lidar_hkp` and `lidar_box` files."""
    tables = {"lidar_hkp": [], "lidar_box": []}
    box_names = [*(f"{part}.{axis}" for part in ("center", "size") for axis in "xyz"), "heading"]
    for time, people in frames.items():
        for row, (locations, states, box) in enumerate(zip(*vars(people).values(), strict=True)):
            key = {"key.segment_context_name": segment, "key.frame_timestamp_micros": time}
            key["key.laser_object_id"] = f"person{row}"
            columns = {"type": 2} | {f"box.{name}": value for name, value in zip(box_names, box, strict=True)}
            tables["lidar_box"].append(key | {f"[LiDARBoxComponent].{n}": value for n, value in columns.items()})
            if (present := states > 0).any():
                lists = {f"keypoint_3d.location_m.{axis}": locations[present, i] for i, axis in enumerate("xyz")}
                lists |= {
                    "type": np.array([*SLOTS])[present],
                    "keypoint_3d.visibility.is_occluded": states[present] == 1,
                }
                prefix = "[LiDARHumanKeypointsComponent].lidar_keypoints[*]."
                tables["lidar_hkp"].append(key | {prefix + name: values for name, values in lists.items()})
    for component, rows in tables.items():
        (folder / component).mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.Table.from_pylist(rows), folder / component / f"{segment}.parquet")
