"""Subtle defects, as edits of a scene's folder that work on generated and on real data alike."""

import json
import shutil
from contextlib import contextmanager
from datetime import datetime

import numpy as np
from PIL import Image, ImageFilter
from scipy.spatial.transform import Rotation

from .datasets import editing
from .encode import npz

BOXES_2D, BOXES_3D = "0", "1"
DEPTH = "6"


def scene_json(folder):
    return next(folder.glob("scene_*.json"))


def _entries(message, sensor=None):
    """Each sample's position with each of its entries of `Scene.data`."""
    by_key = {entry["key"]: entry for entry in message["data"]}
    listed = ((n, by_key[key]) for n, sample in enumerate(message["samples"]) for key in sample["datum_keys"])
    return [(n, entry) for n, entry in listed if sensor in (None, entry["id"]["name"])]


def _value(entry):
    return next(iter(entry["datum"].values()))


def values(folder, sensor=None):
    return [_value(entry) for _, entry in _entries(json.loads(scene_json(folder).read_text()), sensor)]


def files(folder, sensor=None, kind=None):
    """A sensor's own files, or its label files of one kind, that exist."""
    names = (
        value.get("annotations", {}).get(kind) if kind else value.get("filename") for value in values(folder, sensor)
    )
    return [folder / name for name in names if name and (folder / name).exists()]


def each_object(folder, sensor, kind=BOXES_3D, only=slice(None)):
    for path in files(folder, sensor, kind)[only]:
        with editing(path) as message:
            yield from message.get("annotations", [])


def _rotation(pose):
    return Rotation.from_quat([pose["rotation"].get(f"q{axis}", 0) for axis in "xyzw"])


def _translation(pose):
    return np.array([pose["translation"].get(axis, 0) for axis in "xyz"])


def _turn(pose, turn):
    pose["rotation"] = dict(zip(("qx", "qy", "qz", "qw"), (_rotation(pose) * turn).as_quat().tolist(), strict=True))


@contextmanager
def _calibrations(folder, sensor, field):
    paths = sorted(folder.glob("calibration/*.json"))
    messages = [json.loads(path.read_text()) for path in paths]
    yield [message[field][message["names"].index(sensor)] for message in messages if sensor in message["names"]]
    for path, message in zip(paths, messages, strict=True):
        path.write_text(json.dumps(message))


def turn_camera(folder, camera, degrees=2, axis="y"):
    """Its poses and its extrinsics both, so that they agree."""
    turn = Rotation.from_euler(axis, degrees, degrees=True)
    with editing(scene_json(folder)) as message, _calibrations(folder, camera, "extrinsics") as extrinsics:
        for pose in [*extrinsics, *(_value(entry)["pose"] for _, entry in _entries(message, camera))]:
            _turn(pose, turn)


def scale_focal_length(folder, camera, factor=1.1):
    with _calibrations(folder, camera, "intrinsics") as lenses:
        for lens in lenses:
            lens["fx"] *= factor
            lens["fy"] *= factor


def swap_2d_classes(folder, camera, class_id):
    """In one file, every box gets this class."""
    for box in each_object(folder, camera, BOXES_2D, slice(1, 2)):
        box["class_id"] = class_id


def tighten_2d_boxes(folder, camera):
    """Each edge moves inwards by up to a tenth of the box, as where boxes are drawn and not derived."""
    chance = np.random.default_rng(0)
    for box in (item["box"] for item in each_object(folder, camera, BOXES_2D)):
        for start, side in ("x", "w"), ("y", "h"):
            first, second = (int(share * box[side]) for share in chance.uniform(0, 0.1, 2))
            box[start], box[side] = box.get(start, 0) + first, box[side] - first - second


def shift_labels(folder, lidar):
    """Each sweep gets the boxes of the next."""
    paths = files(folder, lidar, BOXES_3D)
    for path, data in zip(paths, [path.read_bytes() for path in paths[1:]], strict=False):
        path.write_bytes(data)


def lift_boxes(folder, lidar, heights):
    for item in each_object(folder, lidar):
        item["box"]["pose"]["translation"]["z"] += heights * item["box"]["height"]


def lift_nearest_vehicle(folder, lidar, metres):
    with editing(files(folder, lidar, BOXES_3D)[0]) as message:
        poses = [item["box"]["pose"] for item in message["annotations"] if item["box"]["length"] > 3]
        min(poses, key=lambda pose: np.linalg.norm(_translation(pose)))["translation"]["z"] += metres


def edit_clouds(folder, lidar, change, only=slice(None)):
    """`change` is given the points and the sweep's pose."""
    for value in values(folder, lidar)[only]:
        if (path := folder / value["filename"]).exists():
            points = np.load(path)["data"].astype(np.float64)
            change(points, value["pose"])
            path.write_bytes(npz(data=points))


def _move(points, pose):
    points[:, :3] = _rotation(pose).apply(points[:, :3]) + _translation(pose)


def cloud_in_world(folder, lidar, only=slice(None)):
    edit_clouds(folder, lidar, _move, only)


def cloud_in_vehicle(folder, lidar):
    with _calibrations(folder, lidar, "extrinsics") as extrinsics:
        edit_clouds(folder, lidar, lambda points, _: _move(points, extrinsics[0]))


def cloud_with_axes(folder, lidar, columns, signs, only=slice(None)):
    edit_clouds(folder, lidar, lambda points, _: np.copyto(points[:, :3], points[:, columns] * signs), only)


def scale_intensity(folder, lidar, factor):
    edit_clouds(folder, lidar, lambda points, _: np.copyto(points[:, 3], points[:, 3] * factor))


def scale_depth(folder, camera, factor):
    for path in files(folder, camera, DEPTH):
        path.write_bytes(npz(data=np.load(path)["data"] * factor))


def _longest_lasting(folder, lidar):
    """The id of the longest box that is in each of the first three files."""
    first, *rest = (json.loads(path.read_text())["annotations"] for path in files(folder, lidar, BOXES_3D)[:3])
    lasting = [
        box for box in first if all(any(b["instance_id"] == box["instance_id"] for b in boxes) for boxes in rest)
    ]
    return max(lasting, key=lambda box: box["box"]["length"])["instance_id"]


def flip_heading(folder, lidar):
    chosen = _longest_lasting(folder, lidar)
    for item in each_object(folder, lidar, only=slice(1, 2)):
        if item["instance_id"] == chosen:
            _turn(item["box"]["pose"], Rotation.from_euler("z", 180, degrees=True))
    return chosen


def jitter_sizes(folder, lidar):
    chance = np.random.default_rng(0)
    for item in each_object(folder, lidar):
        for side in "length", "width", "height":
            item["box"][side] *= chance.uniform(0.88, 1.12)


def renumber(folder, sensor, kind=BOXES_3D):
    for number, item in enumerate(each_object(folder, sensor, kind), 1):
        item["instance_id"] = number


def empty_labels(folder, sensor, kind=BOXES_3D, position=1):
    (path := files(folder, sensor, kind)[position]).write_text("{}")
    return path


def freeze_poses(folder, start=0, sensor=None):
    with editing(scene_json(folder)) as message:
        held = {}
        for position, entry in _entries(message, sensor):
            if position >= start and "pose" in (value := _value(entry)):
                value["pose"] = held.setdefault(entry["id"]["name"], value["pose"])


def drop_sensor(folder, sensor, is_dropped):
    """Takes its datums and their files out of the samples for which `is_dropped(position)`."""
    with editing(scene_json(folder)) as message:
        for position, entry in _entries(message, sensor):
            if is_dropped(position):
                message["samples"][position]["datum_keys"].remove(entry["key"])
                message["data"].remove(entry)
                for name in _value(entry)["filename"], *_value(entry).get("annotations", {}).values():
                    (folder / name).unlink(missing_ok=True)
        for entry in message["data"]:
            entry["next_key"] = entry["prev_key"] = ""


def edit_images(folder, camera, change, quality=90):
    """`change` takes pixels as floats. Without a camera, it is done to all."""
    for path in (path for path in files(folder, camera) if path.suffix == ".jpg"):
        pixels = change(np.asarray(Image.open(path), np.float32))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=quality)


def blurred(pixels, sigma=2.5):
    return np.asarray(Image.fromarray(pixels.astype(np.uint8)).filter(ImageFilter.GaussianBlur(sigma)))


def overexposed(pixels):
    return pixels * 2.5


def as_bgr(pixels):
    return pixels[..., ::-1]


def by_night(pixels):
    """Dark, smeared by the long exposure, and noisy."""
    return blurred(pixels, 3) * (0.2, 0.16, 0.1) + np.random.default_rng(0).normal(0, 1.5, (*pixels.shape[:2], 1))


def at_sunset(pixels):
    """Warm light, and a sky that is redder still."""
    height = np.linspace(1, 0, len(pixels))[:, None, None] ** 2
    return pixels * (0.85, 0.7, 0.55) * (1 + height * (0.4, 0, -0.4))


def at_dusk(pixels):
    return pixels * (0.45, 0.6, 0.85)


def in_a_tunnel(pixels):
    """Sodium lamps, and a bright exit."""
    lit, (height, width, _) = pixels * (0.95, 0.65, 0.2), pixels.shape
    lit[height // 3 : height * 2 // 3, width // 3 : width * 2 // 3] = 255
    return lit


def lose_class(folder, class_id, kind=BOXES_3D):
    for path in files(folder, None, kind):
        with editing(path) as message:
            message["annotations"] = [
                box for box in message.get("annotations", []) if box.get("class_id", 0) != class_id
            ]


def set_splits(root, **splits):
    with editing(next(root.glob("scene_dataset_*.json"))) as message:
        message["scene_splits"] = {
            str(number): {"filenames": [f"{name}/{scene_json(root / name).name}" for name in splits[split]]}
            for number, split in enumerate(splits)
        }


def _identifiers(message):
    return [item["id"] for item in (*message["samples"], *message["data"])]


def set_log(folder, log, start=None):
    """With `start`, the scene is moved in time so as to begin then."""
    with editing(scene_json(folder)) as message:
        message["log"] = log
        shift = start and start - datetime.fromisoformat(message["samples"][0]["id"]["timestamp"])
        for identifier in _identifiers(message):
            identifier["log"] = log
            if shift:
                moved = datetime.fromisoformat(identifier["timestamp"]) + shift
                identifier["timestamp"] = moved.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def times(folder):
    samples = json.loads(scene_json(folder).read_text())["samples"]
    return [datetime.fromisoformat(sample["id"]["timestamp"]) for sample in samples]


def set_location(folder, location):
    with editing(scene_json(folder)) as message:
        kind = "type.googleapis.com/dgp.proto.ParallelDomainSampleMetadata"
        message["metadata"] = {"source": {"@type": kind, "attributes": {"location": location}}}


def start_of(folder, lidar):
    return _translation(values(folder, lidar)[0]["pose"])


def move_to(folder, lidar, place):
    """Shifts every pose, so that the lidar starts there."""
    shift = place - start_of(folder, lidar)
    with editing(scene_json(folder)) as message:
        for pose in (_value(entry)["pose"] for entry in message["data"] if "pose" in _value(entry)):
            pose["translation"] = dict(zip("xyz", (_translation(pose) + shift).tolist(), strict=True))


def import_again(original, copy):
    """The same drive under another name and log, with its images encoded again, and no sweep's bytes the same."""
    shutil.copytree(original, copy)
    set_log(copy, "imported_again")
    set_location(copy, "")
    edit_images(copy, None, lambda pixels: pixels, quality=70)
    for path in copy.glob("point_cloud/*/*.npz"):
        path.write_bytes(npz(data=np.load(path)["data"][::-1]))
