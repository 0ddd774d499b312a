"""Small DGP scenes whose Waymo output follows from arithmetic. Poses are 4 x 4 matrices, worked with SciPy."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
from scipy.spatial.transform import Rotation

START = 1_600_000_000_000_000
BOX_CLASSES = {3: "Car", 5: "Person", 8: "Traffic cone", 9: "Lorry"}
JOINT_CLASSES = {1: "Nose", 2: "leftWrist", 3: "left_eye", 4: "Kopf"}


def pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("z", yaw).as_matrix(), (x, y, z)
    return matrix


LIDAR = pose(1.5, -0.25, 1.75, yaw=np.pi / 2)
# The ego car's pose at the present, 1 s into the scene. At this distance float32 has steps of half a metre.
HERE = pose(512_345.678, 5_412_345.321, 30, yaw=2.1)


def turning_ego(seconds):
    """A left turn on a circle of 20 m, at 2.5 m/s."""
    angle = (seconds - 1) / 8
    return HERE @ pose(20 * np.sin(angle), 20 * (1 - np.cos(angle)), yaw=angle)


def passing_car(seconds):
    """At the present it is 10 m ahead and 15 m to the right. It drives on at 5 m/s."""
    return [(7, 3, HERE @ pose(10 + 5 * (seconds - 1), -15), (5, 2.5, 1.5))]


def write_scene(folder, seconds=None, boxes=passing_car, points=None, clock=1, name="", agents=False):
    """Writes a scene and returns its JSON's path.

    At each time, `boxes` gives (instance, class, world pose, size), or None for no labels, and `points` gives
    (key, class, place in the vehicle frame, attributes). `agents` stores the boxes as agent tracks instead.
    """
    samples, data, tracks = [], [], {}
    for index, time in enumerate(np.arange(91) / 10 if seconds is None else seconds):
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=(START + round(time * 1e6)) * clock)
        when, lidar, annotations = {"timestamp": moment.isoformat()}, turning_ego(time) @ LIDAR, {}
        if (listed := boxes(time)) is not None:
            labels = [_box(instance, kind, np.linalg.solve(lidar, at), size) for instance, kind, at, size in listed]
            if agents:
                for label in labels:
                    tracks.setdefault(label["instance_id"], []).append({"agent_snapshot_3D": label, "slice_id": when})
            else:
                annotations[1] = _write(folder, f"boxes/{index}.json", {"annotations": labels})
        if points and (listed := points(time)) is not None:
            annotations[16] = _write(folder, f"points/{index}.json", {"annotations": [_point(*p) for p in listed]})
        cloud = {"filename": "absent.npz", "pose": _message(lidar), "annotations": annotations}
        data.append({"id": {"name": "LIDAR", **when}, "key": str(index), "datum": {"point_cloud": cloud}})
        samples.append({"id": when, "datum_keys": [str(index)], "calibration_key": "rig"})
    _write(folder, "calibration/rig.json", {"names": ["LIDAR"], "extrinsics": [_message(LIDAR)]})
    for stem, classes in (("boxes", BOX_CLASSES), ("joints", JOINT_CLASSES)):
        items = [{"id": number, "name": label, "isthing": True} for number, label in classes.items()]
        _write(folder, f"ontology/{stem}.json", {"items": items})
    if agents:
        _write(folder, "agent/tracks.json", {"agent_tracks": [{"agent_snapshots": each} for each in tracks.values()]})
        _write(folder, "agents_0.json", {"agent_tracks_file": "agent/tracks.json", "agent_ontologies": {1: "boxes"}})
    scene = {"name": name, "samples": samples, "data": data, "ontologies": {1: "boxes", 16: "joints"}}
    return folder / _write(folder, "scene.json", scene)


def _message(matrix):
    quaternion = dict(zip(("qx", "qy", "qz", "qw"), Rotation.from_matrix(matrix[:3, :3]).as_quat(), strict=True))
    return {"translation": dict(zip("xyz", matrix[:3, 3], strict=True)), "rotation": quaternion}


def _box(instance, kind, matrix, size):
    shape = {"pose": _message(matrix), **dict(zip(("length", "width", "height"), size, strict=True))}
    return {"instance_id": instance, "class_id": kind, "box": shape}


def _point(key, kind, place, attributes):
    point = dict(zip("xyz", np.linalg.solve(LIDAR, [*place, 1]), strict=False))
    return {"key": key, "class_id": kind, "point": point, "attributes": attributes}


def _write(folder, path, value):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    (folder / path).write_text(json.dumps(value))
    return path
