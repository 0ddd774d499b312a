"""A reader for logs that are folders: `scenebeam convert 'logs/*' -o OUT --reader read_folders.py`.

A log has calibration.json, poses.csv, and camera/<time>.jpg and lidar/<time>.pcd for each row of poses.csv. It may have
labels/<time>.json, with boxes in the vehicle's frame. Times are in microseconds.
"""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

from scenebeam.core.convert import Box3D, Image, Lidar, Pose, Sample

CLASSES = ["Car", "Pedestrian", "Cyclist"]


def box(label: dict) -> Box3D:
    length, width, height = label["size"]
    pose = Pose.turned(label["yaw"], *label["centre"])
    class_id, instance_id = CLASSES.index(label["class"]), label["track"] + 1  # An instance id of 0 means none.
    return Box3D(class_id=class_id, instance_id=instance_id, pose=pose, length=length, width=width, height=height)


def read(log: Path) -> Iterator[Sample]:
    calibration = json.loads((log / "calibration.json").read_bytes())
    for row in csv.DictReader((log / "poses.csv").read_text("utf-8-sig").splitlines()):
        time = row["time"]
        labels = log / f"labels/{time}.json"
        yield Sample(
            timestamp=int(time),
            pose=Pose(**{name: float(row[name]) for name in ("x", "y", "z", "qw", "qx", "qy", "qz")}),
            sensors={
                "CAMERA": Image(f"camera/{time}.jpg", calibration["K"], extrinsics=calibration["vehicle_from_camera"]),
                "LIDAR": Lidar(f"lidar/{time}.pcd", extrinsics=calibration["vehicle_from_lidar"]),
            },
            boxes=[box(label) for label in json.loads(labels.read_bytes())] if labels.exists() else None,
        )
