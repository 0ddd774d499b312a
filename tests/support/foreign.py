"""Small folders in the formats that `convert` reads."""

import json
import tempfile
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import feather

from scenebeam.core.convert.job import open_source
from scenebeam.core.convert.nuscenes.source import NuScenesSource
from scenebeam.core.convert.outline import SourceFiles
from scenebeam.core.demo.nuscenes import VERSION, generate_nuscenes
from scenebeam.core.demo.sensors import CAMERAS, LIDAR, Renderer, lidar_sweep
from scenebeam.core.demo.world import World
from scenebeam.core.dgp.writer.sample import encode_image
from scenebeam.core.work.run import Run

AV2_LOG = "00000000-1111-2222-3333-444444444444"
AV2_START = 315_969_904_359_876_321  # Nanoseconds. It reads as January 1980, and no float64 holds it.
AV2_CAMERAS = {"ring_front_center": CAMERAS[0], "ring_front_left": CAMERAS[1]}
AV2_CAMERA_DELAY = 17_000_111

_AV2_CLASSES = {"Car": "REGULAR_VEHICLE", "Truck": "TRUCK_CAB", "Pedestrian": "PEDESTRIAN", "Cyclist": "BICYCLIST"}


def write_files(folder, files):
    for path, data in files:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


@cache
def nuscenes_files(key_frames=2):
    return tuple(generate_nuscenes(key_frames))


def write_nuscenes(folder, key_frames=2):
    return write_files(folder, nuscenes_files(key_frames))


def table(folder, name, version=VERSION):
    return json.loads((folder / version / f"{name}.json").read_text())


@contextmanager
def edited(folder, name, version=VERSION):
    """A nuScenes table's rows, which are saved when the block ends."""
    rows = table(folder, name, version)
    yield rows
    (folder / version / f"{name}.json").write_text(json.dumps(rows))


def feather_bytes(columns):
    feather.write_feather(
        pa.table(columns) if isinstance(columns, dict) else pa.Table.from_pylist(columns),
        sink := pa.BufferOutputStream(),
    )
    return sink.getvalue().to_pybytes()


def _pose(pose):
    return dict(
        zip(("qw", "qx", "qy", "qz", "tx_m", "ty_m", "tz_m"), (*pose.unit_quaternion, *pose.position), strict=True)
    )


@cache
def av2_files(sweeps=3, with_cameras=True):
    """One log's files: sweeps at 10 Hz, and images at 20 Hz that are out of step with them."""
    world = World(0, 0, sweeps)
    cameras = {name: Renderer(world, sensor, (96, 64)) for name, sensor in AV2_CAMERAS.items()}
    files, poses, boxes = {}, [], []
    for time_ns in range(0, sweeps * 10**8, 10**8):
        time, timestamp = time_ns / 1e9, AV2_START + time_ns
        poses.append({"timestamp_ns": timestamp, **_pose(world.vehicle(time))})
        placed = world.boxes(time)
        sweep = lidar_sweep(world, time, placed, 400)
        points = LIDAR.extrinsics.apply(sweep.cloud[:, :3]).astype(np.float16)
        columns = dict(zip("xyz", np.ascontiguousarray(points.T), strict=True))
        columns["intensity"] = (255 * sweep.cloud[:, 3]).astype(np.uint8)
        columns["laser_number"] = np.nonzero(sweep.returned)[0].astype(np.uint8)
        columns["offset_ns"] = np.linspace(0, 99_999_999, len(points)).astype(np.int32)
        files[f"sensors/lidar/{timestamp}.feather"] = feather_bytes(columns)
        for actor, pose in placed:
            pose = world.vehicle(time).inverse() @ pose
            inside = np.abs(pose.inverse().apply(points.astype(float))) <= np.divide(actor.size, 2)
            box = {"timestamp_ns": timestamp, "track_uuid": f"track-{actor.instance_id}"}
            box |= {"category": _AV2_CLASSES[actor.label.name]}
            box |= dict(zip(("length_m", "width_m", "height_m"), actor.size, strict=True))
            boxes.append(box | _pose(pose) | {"num_interior_pts": int(inside.all(axis=1).sum())})
        for fired in (time_ns + AV2_CAMERA_DELAY, time_ns + AV2_CAMERA_DELAY + 50_000_000) if with_cameras else ():
            poses.append({"timestamp_ns": AV2_START + fired, **_pose(world.vehicle(fired / 1e9))})
            for name, camera in cameras.items():
                pixels = camera.render(camera.rays.cast(fired / 1e9, placed))
                files[f"sensors/cameras/{name}/{AV2_START + fired}.jpg"] = encode_image(pixels, "jpeg").encoded
    mounts = {**AV2_CAMERAS, "up_lidar": LIDAR, "down_lidar": LIDAR}
    lenses = [
        {"sensor_name": name, **{f"{key}_px": getattr(camera.intrinsics, key) for key in ("fx", "fy", "cx", "cy")}}
        | {"k1": -0.24, "k2": -0.21, "k3": 0.33, "height_px": 64, "width_px": 96}
        for name, camera in cameras.items()
    ]
    return files | {
        "city_SE3_egovehicle.feather": feather_bytes(poses),
        "annotations.feather": feather_bytes(boxes),
        "calibration/egovehicle_SE3_sensor.feather": feather_bytes(
            [{"sensor_name": name, **_pose(sensor.extrinsics)} for name, sensor in mounts.items()]
        ),
        "calibration/intrinsics.feather": feather_bytes(lenses),
        f"map/log_map_archive_{AV2_LOG}____PIT_city_1.json": b"{}",
    }


def write_av2(folder, split="val", log=AV2_LOG, **settings):
    """Gives the log's own folder."""
    return write_files(folder / split / log, av2_files(**settings).items())


class Read(NamedTuple):
    """By scene: its outline, its moments, and each sample's frames by sensor."""

    outlines: dict
    moments: dict
    samples: dict
    problems: list


def read(folder, selection=None, **options):
    """What `convert` would hand to the DGP writer, without Beam and without an OUT."""
    source, found = open_source(str(folder), selection, **options), Read({}, {}, {}, [])
    with tempfile.TemporaryDirectory() as out:
        if isinstance(source, NuScenesSource):
            grouping = source.grouping()
            grouping.finish(grouping.make(Run(out=out)), Run(out=out))
        for scene in source.with_listings(source.find(), out):
            with SourceFiles(scene.root, source.allow_roots) as files:
                found.outlines[scene.name] = outline = source.outline(scene, files, out, found.problems.append)
                found.moments[scene.name] = outline.moments = list(outline.moments)
                samples = (loaded.frames for loaded, _ in outline.samples())
                found.samples[scene.name] = [{frame.datum.sensor: frame for frame in frames} for frames in samples]
    return found
