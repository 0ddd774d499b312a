"""Saves the start of each demo scene as a plain folder, to stand in for your own logs in docs/bring-your-own-logs.md.

python examples/make_logs.py scenebeam-demo/export logs
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from scenebeam.core.convert import Pose
from scenebeam.core.datasets import open_export
from scenebeam.core.errors import ScenebeamError

SAMPLES = 10
POSE_COLUMNS = ("x", "y", "z", "qw", "qx", "qy", "qz")


def write_pcd(path: Path, points: np.ndarray) -> None:
    header = (
        "VERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA binary\n"
    )
    path.write_bytes(header.encode() + points.astype("<f4").tobytes())


def labels_of(lidar: dict) -> list[dict]:
    """The boxes in the vehicle's frame."""
    boxes, mount_yaw = lidar["bounding_box_3d"], Pose.from_matrix(lidar["extrinsics"]).yaw
    return [
        {
            "class": name,
            "track": int(boxes["instance_id"][row]),
            "centre": [boxes[f"vehicle_{axis}"][row] for axis in "xyz"],
            "size": [boxes[side][row] for side in ("length", "width", "height")],
            "yaw": boxes["yaw"][row] + mount_yaw,
        }
        for row, name in enumerate(boxes["class_name"])
    ]


def write_log(folder: Path, frames: list[tuple[dict, dict]]) -> None:
    for part in ("camera", "lidar", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)

    poses = [",".join(["time", *POSE_COLUMNS])]
    for camera, lidar in frames:
        time = lidar["timestamp"]
        vehicle = Pose.from_matrix(lidar["pose"] @ np.linalg.inv(lidar["extrinsics"]))
        poses.append(",".join([str(time), *(str(getattr(vehicle, name)) for name in POSE_COLUMNS)]))
        Image.fromarray(camera["rgb"]).save(folder / f"camera/{time}.jpg", quality=90)
        write_pcd(folder / f"lidar/{time}.pcd", np.column_stack([lidar["point_cloud"], lidar["channels"]["INTENSITY"]]))
        (folder / f"labels/{time}.json").write_text(json.dumps(labels_of(lidar), indent=1))
    (folder / "poses.csv").write_text("\n".join(poses) + "\n")

    camera, lidar = frames[0]
    matrices = {
        "K": camera["intrinsics"].tolist(),
        "vehicle_from_camera": camera["extrinsics"].tolist(),
        "vehicle_from_lidar": lidar["extrinsics"].tolist(),
    }
    (folder / "calibration.json").write_text(json.dumps(matrices))


def main(out: str, target: str) -> None:
    export = open_export(out)
    for number, scene in enumerate(export.table("scenes", ["scene"])["scene"].sort().to_pylist(), 1):
        frames = [(export.frame(scene, n, "camera_front"), export.frame(scene, n, "lidar")) for n in range(SAMPLES)]
        write_log(Path(target, f"drive-{number}"), frames)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except ScenebeamError as error:
        sys.exit(str(error))
