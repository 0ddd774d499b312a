"""The demo's streets in nuScenes' format, for `convert` to read. It shares no code with the converter."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ..dgp.writer.sample import encode_image, png_bytes
from ..model.pose import Pose
from .sensors import CAMERAS, LIDAR, RADAR, Renderer, Sensor, Sweep, lidar_sweep, radar_sweep
from .world import CAR, CYCLIST, PEDESTRIAN, PERIOD, SIDEWALK, STUFF, TRUCK, ActorState, World

VERSION = "v1.0-mini"
LAST_FILE = f"{VERSION}/scene.json"

Row = dict[str, object]
File = tuple[str, bytes]

_SCENES = {"scene-0061": "train", "scene-0103": "val"}
_SWEEPS = 10  # From one key frame to the next.
_SWEEP_PERIOD = 0.05
_IMAGE_SIZE = (320, 180)

# As in nuScenes, the lidar's x points right, and the cameras fire before it.
_LIDAR = Sensor("LIDAR_TOP", LIDAR.mount, Pose.turned(-math.pi / 2) @ Pose(qx=0.005, qy=0.01))
_RADAR = Sensor("RADAR_FRONT", RADAR.mount, RADAR.axes)
_CAMERAS = (
    Sensor("CAM_FRONT", CAMERAS[0].mount, CAMERAS[0].axes, -0.035),
    Sensor("CAM_FRONT_LEFT", CAMERAS[1].mount, CAMERAS[1].axes, -0.043),
)
_CATEGORIES = (
    *("noise", "human.pedestrian.adult", "vehicle.bicycle", "vehicle.car", "vehicle.truck"),
    *("flat.driveable_surface", "flat.sidewalk", "static.manmade"),
)
_CATEGORY_OF = {PEDESTRIAN.id: 1, CYCLIST.id: 2, CAR.id: 3, TRUCK.id: 4, SIDEWALK.id: 6}
_CATEGORY_OF = {item.id: 5 if item.supercategory == "Ground" else 7 for item in STUFF} | _CATEGORY_OF
_ATTRIBUTES = {
    "driving": "vehicle.moving",
    "parked": "vehicle.parked",
    "walking": "pedestrian.moving",
    "riding": "cycle.with_rider",
}
_RADAR_FIELDS = np.dtype(
    [
        *((name, "<f4") for name in "xyz"),
        *(("dyn_prop", "i1"), ("id", "<i2")),
        *((name, "<f4") for name in ("rcs", "vx", "vy", "vx_comp", "vy_comp")),
        *((name, "i1") for name in ("is_quality_valid", "ambig_state", "x_rms", "y_rms", "invalid_state")),
        *((name, "i1") for name in ("pdh0", "vx_rms", "vy_rms")),
    ]
)


def generate_nuscenes(key_frames: int = 4) -> Iterator[File]:
    """Every file's path and bytes: two scenes, with lidar sweeps and lidarseg. `LAST_FILE` comes last."""
    tables: defaultdict[str, list[Row]] = defaultdict(list)
    tables["category"] = [{"token": _token(name), "name": name, "index": n} for n, name in enumerate(_CATEGORIES)]
    tables["attribute"] = [{"token": _token(name), "name": name} for name in _ATTRIBUTES.values()]
    levels = ("v0-40", "v40-60", "v60-80", "v80-100")
    tables["visibility"] = [{"token": str(n), "level": level} for n, level in enumerate(levels, 1)]
    for modality, sensors in (("lidar", [_LIDAR]), ("camera", _CAMERAS), ("radar", [_RADAR])):
        for sensor in sensors:
            tables["sensor"].append({"token": _token(sensor.name), "channel": sensor.name, "modality": modality})
    for index, name in enumerate(_SCENES):
        yield from _Drive(name, index, key_frames, tables).files()
    logs = [log["token"] for log in tables["log"]]
    tables["map"] = [{"token": _token("map"), "log_tokens": logs, "filename": "maps/street.png"}]
    yield "maps/street.png", png_bytes(np.zeros((8, 8), np.uint8))
    yield f"{VERSION}/splits.json", json.dumps({split: [name] for name, split in _SCENES.items()}).encode()
    for name in sorted(tables, key=lambda name: name == "scene"):
        yield f"{VERSION}/{name}.json", json.dumps(tables[name], indent=0).encode()


def _token(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _pose_fields(pose: Pose) -> Row:
    return {"translation": pose.position, "rotation": pose.unit_quaternion}


class _Drive:
    """One scene. It adds its rows to the `tables` as it yields its sensor files."""

    def __init__(self, name: str, index: int, key_frames: int, tables: defaultdict[str, list[Row]]) -> None:
        self._name, self._key_frames, self._tables = name, key_frames, tables
        self._world = World(0, index, round(key_frames * _SWEEPS * _SWEEP_PERIOD / PERIOD))
        self._log = f"demo-drive-{index}"
        self._cameras = [Renderer(self._world, sensor, _IMAGE_SIZE) for sensor in _CAMERAS]
        self._chains: defaultdict[object, list[Row]] = defaultdict(list)

    def files(self) -> Iterator[File]:
        matrices = {camera.sensor: camera.intrinsics.matrix.tolist() for camera in self._cameras}
        for sensor in (_LIDAR, _RADAR, *_CAMERAS):
            row: Row = {"token": _token(self._name, sensor.name), "sensor_token": _token(sensor.name)}
            row |= _pose_fields(sensor.extrinsics) | {"camera_intrinsic": matrices.get(sensor, [])}
            self._tables["calibrated_sensor"].append(row)
        for step in range((self._key_frames - 1) * _SWEEPS + 1):
            yield from self._step(step)
        for chain in self._chains.values():
            for before, after in pairwise(chain):
                before["next"], after["prev"] = after["token"], before["token"]
        log: Row = {"token": _token(self._log), "logfile": self._log, "vehicle": "demo", "date_captured": "2024-05-14"}
        self._tables["log"].append(log | {"location": f"street-of-{self._name}"})
        samples = self._chains["sample"]
        scene: Row = {"token": _token(self._name), "name": self._name, "log_token": log["token"]}
        scene |= {"first_sample_token": samples[0]["token"], "last_sample_token": samples[-1]["token"]}
        self._tables["scene"].append(scene | {"nbr_samples": len(samples), "description": "A generated drive"})

    def _add(self, table: str, chain: object, row: Row) -> None:
        """Adds a row that will be linked to the others of its chain."""
        row |= {"prev": "", "next": ""}
        self._tables[table].append(row)
        self._chains[chain].append(row)

    def _step(self, step: int) -> Iterator[File]:
        world, time = self._world, step * _SWEEP_PERIOD
        boxes = world.boxes(time)
        sweep = lidar_sweep(world, time, boxes, 1000)
        yield self._record(_LIDAR, step, "pcd.bin"), _lidar_file(sweep)
        if step % _SWEEPS:
            return
        sample = _token(self._name, step // _SWEEPS)
        row: Row = {"token": sample, "timestamp": world.timestamp(time), "scene_token": _token(self._name)}
        self._add("sample", "sample", row)
        yield self._lidarseg(sweep)
        yield self._record(_RADAR, step, "pcd"), _radar_file(radar_sweep(world, time, boxes), world.speed)
        for camera in self._cameras:
            fired = time + camera.sensor.delay
            pixels = camera.render(camera.rays.cast(fired, world.boxes(fired)))
            yield self._record(camera.sensor, step, "jpg"), encode_image(pixels, "jpeg").encoded
        for box, points in zip(boxes, sweep.counts, strict=True):
            self._annotate(sample, box, points)

    def _record(self, sensor: Sensor, step: int, extension: str) -> str:
        """Adds the rows of a sensor's file, and gives its path. A sweep names the sample that follows it."""
        time, is_key_frame = step * _SWEEP_PERIOD + sensor.delay, step % _SWEEPS == 0
        token, timestamp = _token(self._name, sensor.name, step), self._world.timestamp(time)
        folder = "samples" if is_key_frame else "sweeps"
        path = f"{folder}/{sensor.name}/{self._log}__{sensor.name}__{timestamp}.{extension}"
        width, height = _IMAGE_SIZE if extension == "jpg" else (0, 0)
        vehicle = _pose_fields(self._world.vehicle(time))
        self._tables["ego_pose"].append({"token": token, "timestamp": timestamp} | vehicle)
        row: Row = {
            "token": token,
            "sample_token": _token(self._name, math.ceil(step / _SWEEPS)),
            "ego_pose_token": token,
            "calibrated_sensor_token": _token(self._name, sensor.name),
            "timestamp": timestamp,
            "fileformat": extension.removesuffix(".bin"),
            "is_key_frame": is_key_frame,
            "height": height,
            "width": width,
            "filename": path,
        }
        self._add("sample_data", sensor, row)
        return path

    def _lidarseg(self, sweep: Sweep) -> File:
        token = self._chains[_LIDAR][-1]["token"]
        path = f"lidarseg/{VERSION}/{token}_lidarseg.bin"
        self._tables["lidarseg"].append({"token": token, "sample_data_token": token, "filename": path})
        return path, bytes(_CATEGORY_OF[class_id] for class_id in sweep.hits.classes()[sweep.returned].tolist())

    def _annotate(self, sample: str, box: ActorState, points: int) -> None:
        actor, instance = box.actor, _token(self._name, "instance", box.actor.instance_id)
        if instance not in self._chains:
            category = _token(_CATEGORIES[_CATEGORY_OF[actor.label.id]])
            self._tables["instance"].append({"token": instance, "category_token": category})
        length, width, height = actor.size
        row: Row = {
            "token": _token(sample, instance),
            "sample_token": sample,
            "instance_token": instance,
            "visibility_token": "4" if points else "1",
            "attribute_tokens": [_token(_ATTRIBUTES[actor.behavior])],
            "size": (width, length, height),
            "num_lidar_pts": points,
            "num_radar_pts": 0,
        }
        self._add("sample_annotation", instance, row | _pose_fields(box.pose))


def _lidar_file(sweep: Sweep) -> bytes:
    points, rings = _LIDAR.axes.inverse().apply(sweep.cloud[:, :3]), np.nonzero(sweep.returned)[0]
    return np.column_stack([points, np.round(255 * sweep.cloud[:, 3]), rings]).astype("<f4").tobytes()


def _radar_file(returns: np.ndarray, own_speed: float) -> bytes:
    rows = np.zeros(len(returns), _RADAR_FIELDS)
    rows["x"], rows["y"], rows["z"], rows["vx_comp"], rows["vy_comp"], _, rows["rcs"] = returns[:, :7].T
    rows["vx"], rows["vy"] = rows["vx_comp"] - own_speed, rows["vy_comp"]
    rows["id"], rows["is_quality_valid"], rows["ambig_state"] = np.arange(len(rows)), 1, 3
    names = _RADAR_FIELDS.names or ()
    header = [
        "# .PCD v0.7 - Point Cloud Data file format",
        "VERSION 0.7",
        f"FIELDS {' '.join(names)}",
        f"SIZE {' '.join(str(_RADAR_FIELDS[name].itemsize) for name in names)}",
        f"TYPE {' '.join(_RADAR_FIELDS[name].kind.upper() for name in names)}",
        f"COUNT {' '.join('1' for _ in names)}",
        *(f"WIDTH {len(rows)}", "HEIGHT 1", "VIEWPOINT 0 0 0 1 0 0 0", f"POINTS {len(rows)}", "DATA binary\n"),
    ]
    return "\n".join(header).encode() + rows.tobytes() + bytes(64)  # Real files have bytes after their points too.
