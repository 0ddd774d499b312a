"""A nuScenes results file, from records of `--class-map nuscenes`. Usage: nuscenes_results.py EXPORT SPLIT FILE"""

import json
import sys
from pathlib import Path

import numpy as np

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import ScenebeamError


def main(out: str, split: str, target: str) -> None:
    results = {}
    for record in open_export(out, split, fields=["token", "lidar_top.pose", "lidar_top.bounding_box_3d"]):
        boxes = record["lidar_top"]["bounding_box_3d"]  # Put your model's boxes here, in the lidar's frame.
        pose, found = record["lidar_top"]["pose"], results.setdefault(record["token"], [])
        for box in (dict(zip(boxes, values, strict=True)) for values in zip(*boxes.values(), strict=True)):
            ahead = pose[:2, :2] @ [np.cos(box["yaw"]), np.sin(box["yaw"])]
            yaw = np.arctan2(ahead[1], ahead[0])
            result = {"sample_token": record["token"], "detection_name": box["class_name"], "attribute_name": ""}
            result["detection_score"] = float(box.get("score", 1))
            result["translation"] = list(pose[:3] @ [box["x"], box["y"], box["z"], 1])
            result["size"] = [float(box[side]) for side in ("width", "length", "height")]
            result["rotation"] = [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
            result["velocity"] = list(pose[:2, :3] @ np.nan_to_num([box[f"velocity_{axis}"] for axis in "xyz"]))
            found.append(result)
    meta = {"use_lidar": True} | dict.fromkeys(["use_camera", "use_radar", "use_map", "use_external"], False)
    Path(target).write_text(json.dumps({"meta": meta, "results": results}))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except ScenebeamError as error:
        sys.exit(str(error))
