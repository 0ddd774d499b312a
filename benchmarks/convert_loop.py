"""What a user might write in place of `convert`: nuScenes' key frames into DGP, in one process, with tables in memory.

    python benchmarks/convert_loop.py ROOT VERSION OUT

It writes the same scenes, calibrations and box files. It does not check, sync, resume or copy sensor files.
"""

import json
import sys
from collections import defaultdict
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
DATUM_TYPES = {"camera": "image", "lidar": "point_cloud", "radar": "radar_point_cloud"}


class Motion(NamedTuple):
    """One rigid motion, or several."""

    turn: Rotation
    shift: np.ndarray

    @classmethod
    def of(cls, rows: list[dict]) -> "Motion":
        quaternions = np.roll([row["rotation"] for row in rows], -1, axis=1)
        return cls(Rotation.from_quat(quaternions), np.array([row["translation"] for row in rows]))

    def __matmul__(self, other: "Motion") -> "Motion":
        return Motion(self.turn * other.turn, self.turn.apply(other.shift) + self.shift)

    def inverse(self) -> "Motion":
        return Motion(self.turn.inv(), -self.turn.inv().apply(self.shift))

    def messages(self) -> list[dict]:
        return [
            {"translation": {"x": x, "y": y, "z": z}, "rotation": {"qx": qx, "qy": qy, "qz": qz, "qw": qw}}
            for (x, y, z), (qx, qy, qz, qw) in zip(self.shift.tolist(), self.turn.as_quat().tolist(), strict=True)
        ]


def save(path: Path, message: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(message))


def identity(name: str, timestamp: int) -> dict:
    return {"name": name, "timestamp": datetime.fromtimestamp(timestamp / 1e6, UTC).isoformat()}


class Converter:
    def __init__(self, folder: Path) -> None:
        self.tables = {p.stem: {row["token"]: row for row in json.loads(p.read_bytes())} for p in folder.glob("*.json")}
        self.classes = {token: number for number, token in enumerate(self.tables["category"])}
        self.instances = {token: number for number, token in enumerate(self.tables["instance"], 1)}
        self.samples, self.data, self.boxes = defaultdict(list), defaultdict(list), defaultdict(list)
        for row in self.tables["sample"].values():
            self.samples[row["scene_token"]].append(row)
        for row in self.tables["sample_data"].values():
            if row["is_key_frame"]:
                self.data[row["sample_token"]].append(row)
        for row in self.tables["sample_annotation"].values():
            self.boxes[row["sample_token"]].append(row)

    def scene(self, scene: dict, out: Path) -> None:
        samples, data, mounts = [], [], {}
        for sample in sorted(self.samples[scene["token"]], key=lambda row: row["timestamp"]):
            for row in self.data[sample["token"]]:
                mount = self.tables["calibrated_sensor"][row["calibrated_sensor_token"]]
                sensor = self.tables["sensor"][mount["sensor_token"]]
                mounts[sensor["channel"]] = mount
                data.append(self.datum(row, mount, sensor, out))
            keys = [row["token"] for row in self.data[sample["token"]]]
            samples.append({"id": identity("", sample["timestamp"]), "datum_keys": keys, "calibration_key": "rig"})
        matrices = [mount["camera_intrinsic"] for mount in mounts.values()]
        lenses = [{"fx": k[0][0], "fy": k[1][1], "cx": k[0][2], "cy": k[1][2]} if k else {} for k in matrices]
        extrinsics = Motion.of(list(mounts.values())).messages()
        save(out / "calibration/rig.json", {"names": list(mounts), "extrinsics": extrinsics, "intrinsics": lenses})
        items = [
            {"id": n, "name": self.tables["category"][t]["name"], "isthing": True} for t, n in self.classes.items()
        ]
        save(out / "ontology/classes.json", {"items": items})
        save(
            out / "scene.json", {"name": scene["name"], "samples": samples, "data": data, "ontologies": {1: "classes"}}
        )

    def datum(self, row: dict, mount: dict, sensor: dict, out: Path) -> dict:
        pose = Motion.of([self.tables["ego_pose"][row["ego_pose_token"]]]) @ Motion.of([mount])
        value = {"filename": row["filename"], "pose": pose.messages()[0]}
        if sensor["modality"] != "radar":
            path = f"bounding_box_3d/{sensor['channel']}/{row['timestamp']}.json"
            save(out / path, {"annotations": self.labels(row, pose, mount["camera_intrinsic"])})
            value["annotations"] = {1: path}
        datum = {DATUM_TYPES[sensor["modality"]]: value}
        return {"id": identity(sensor["channel"], row["timestamp"]), "key": row["token"], "datum": datum}

    def labels(self, row: dict, pose: Motion, matrix: list) -> list[dict]:
        if not (boxes := self.boxes[row["sample_token"]]):
            return []
        placed, seen = pose.inverse() @ Motion.of(boxes), np.arange(len(boxes))
        if matrix:
            sizes = np.array([box["size"] for box in boxes])[:, None, [1, 0, 2]]
            corners = (CORNERS * sizes) @ placed.turn.as_matrix().transpose(0, 2, 1) + placed.shift[:, None]
            depths, pixels = corners[..., 2], (corners @ np.transpose(matrix))[..., :2] / corners[..., 2:]
            inside = ((pixels > 0) & (pixels < (row["width"], row["height"]))).all(axis=2) & (depths > 1)
            seen = np.flatnonzero(inside.any(axis=1) & (depths > 0.1).all(axis=1))
        poses = Motion(placed.turn[seen], placed.shift[seen]).messages() if len(seen) else []
        return [self.label(boxes[number], message) for number, message in zip(seen, poses, strict=True)]

    def label(self, box: dict, pose: dict) -> dict:
        attributes = {
            "token": box["token"],
            "instance_token": box["instance_token"],
            "attributes": ",".join(self.tables["attribute"][token]["name"] for token in box["attribute_tokens"]),
            "visibility": self.tables["visibility"][box["visibility_token"]]["level"],
        }
        return {
            "class_id": self.classes[self.tables["instance"][box["instance_token"]]["category_token"]],
            "instance_id": self.instances[box["instance_token"]],
            "box": {"pose": pose, **dict(zip(("width", "length", "height"), box["size"], strict=True))},
            "num_points": box["num_lidar_pts"],
            "attributes": attributes,
        }


def main(root: str, version: str, out: str) -> None:
    converter = Converter(Path(root, version))
    scenes = converter.tables["scene"].values()
    for scene in scenes:
        converter.scene(scene, Path(out, scene["name"]))
    listed = {"filenames": [f"{scene['name']}/scene.json" for scene in scenes]}
    save(
        Path(out, "scene_dataset_v1.0.json"),
        {"metadata": {"available_annotation_types": [1]}, "scene_splits": {0: listed}},
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
