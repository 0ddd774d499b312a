"""nuScenes tables with trainval's shape, for any number of scenes. There are no sensor files."""

import hashlib
import json
import math
import random
import re

VERSION = "v1.0-trainval"
TRAINVAL_SCENES = 850

_SAMPLES, _BOXES, _INSTANCES = 40, 35, 70
_SAMPLE_PERIOD = 500_000
_START = 1_533_172_910_000_000  # A scene ends before its first eight digits change.
_TOKEN = re.compile("([0-9a-f]{32})")
_SPEED = 5e-6  # Metres in a microsecond.
# Each sensor's modality, its direction, and its datums for each sample.
_SENSORS = {
    "LIDAR_TOP": ("lidar", -math.pi / 2, 10),
    **{f"CAM_{n}": ("camera", n * math.pi / 3, 6) for n in range(6)},
    **{f"RADAR_{n}": ("radar", n * math.pi / 2.5, 7 if n < 2 else 6) for n in range(5)},
}


def _token(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def _turned(yaw):
    return [math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)]


def _names():
    for name, (modality, _, _) in _SENSORS.items():
        yield "sensor", {"token": _token(name), "channel": name, "modality": modality}
    yield "category", {"token": _token("car"), "name": "vehicle.car"}
    yield "attribute", {"token": _token("parked"), "name": "vehicle.parked"}
    yield "visibility", {"token": "4", "level": "v80-100"}
    yield "log", {"token": _token("log"), "logfile": "n000-2018-08-01-15-16-36-0400", "location": "nowhere"}
    yield "map", {"token": _token("map"), "log_tokens": [_token("log")], "filename": "v1.0-trainval/map.json"}


def _scene():
    yield "scene", {"token": _token("scene"), "name": "scene-0001", "log_token": _token("log")}
    for number in range(_INSTANCES):
        yield "instance", {"token": _token("instance", number), "category_token": _token("car")}
    for sample in range(_SAMPLES):
        token = _token(sample)
        yield "sample", {"token": token, "timestamp": _START + sample * _SAMPLE_PERIOD, "scene_token": _token("scene")}
        for number in range(sample * _BOXES // _SAMPLES, sample * _BOXES // _SAMPLES + _BOXES):
            place = [round(3 * number - 50, 3), round(30 * math.sin(number), 3), 0.8]
            box = {"token": _token(token, number), "sample_token": token, "visibility_token": "4"}
            box |= {"instance_token": _token("instance", number), "attribute_tokens": [_token("parked")]}
            box |= {"translation": place, "size": [1.9, 4.6, 1.7], "rotation": _turned(number)}
            yield "sample_annotation", box | {"prev": token, "next": token, "num_lidar_pts": 9, "num_radar_pts": 1}
    for name in _SENSORS:
        yield from _sensor(name)


def _sensor(name):
    modality, yaw, rate = _SENSORS[name]
    w, _, _, z = rotation = _turned(yaw)
    mount = {"token": _token("mount", name), "sensor_token": _token(name), "translation": [1.0, 0.0, 1.5]}
    if modality == "camera":
        rotation = [(w + z) / 2, -(w + z) / 2, (w - z) / 2, (z - w) / 2]
    matrix = [[1266.4, 0, 816.3], [0, 1266.4, 491.5], [0, 0, 1]] if modality == "camera" else []
    yield "calibrated_sensor", mount | {"rotation": rotation, "camera_intrinsic": matrix}
    extension = {"lidar": "pcd.bin", "camera": "jpg", "radar": "pcd"}[modality]
    for step in range(1 - rate, (_SAMPLES - 1) * rate + 1):
        token, elapsed, is_key = _token(name, step), step * _SAMPLE_PERIOD // rate, step % rate == 0
        drift = int(token[:8], 16) / 2**40
        pose = {"translation": [_SPEED * elapsed + drift, drift / 3, 0.0], "rotation": _turned(drift)}
        yield "ego_pose", {"token": token, "timestamp": _START + elapsed} | pose
        file = f"{name}/n000-2018-08-01-15-16-36-0400__{name}__{_START + elapsed}.{extension}"
        row = {"token": token, "sample_token": _token(math.ceil(step / rate)), "ego_pose_token": token}
        row |= {"calibrated_sensor_token": mount["token"], "timestamp": _START + elapsed, "fileformat": extension[:3]}
        row |= {"is_key_frame": is_key, "height": 900 * bool(matrix), "width": 1600 * bool(matrix)}
        yield (
            "sample_data",
            row | {"filename": f"{'samples' if is_key else 'sweeps'}/{file}", "prev": token, "next": token},
        )


def _texts(rows):
    by_table = {}
    for table, row in rows:
        by_table.setdefault(table, []).append(json.dumps(row))
    return {table: ",\n".join(texts) for table, texts in by_table.items()}


def write_tables(root, scenes):
    """Each scene is a copy of the first with its own name, tokens and times, since that is quick to make."""
    (root / VERSION).mkdir(parents=True)
    names = _texts(_names())
    for table, text in names.items():
        (root / VERSION / f"{table}.json").write_text(f"[{text}]")
    shared = {token: token for text in names.values() for token in _TOKEN.findall(text)}
    pieces = {table: _TOKEN.split(text) for table, text in _texts(_scene()).items()}
    own = sorted({token for split in pieces.values() for token in split[1::2]} - shared.keys())
    rng = random.Random(0)
    for scene in range(scenes):
        tokens = shared | {token: rng.randbytes(16).hex() for token in own}
        for table, split in pieces.items():
            copy = split.copy()
            copy[1::2] = map(tokens.get, split[1::2])
            text = "".join(copy).replace("scene-0001", f"scene-{scene + 1:04d}")
            text = text.replace(str(_START // 10**8), str(_START // 10**8 + scene))
            with (root / VERSION / f"{table}.json").open("a") as file:
                file.write(("[" if scene == 0 else ",") + text + ("]" if scene == scenes - 1 else ""))
    return root
