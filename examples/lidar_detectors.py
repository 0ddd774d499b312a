"""A custom dataset, in the vehicle's frame. Usage: lidar_detectors.py EXPORT LIDAR FOLDER openpcdet|mmdetection3d"""

import sys
from pathlib import Path

import numpy as np

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import ScenebeamError

FIELDS = ("point_cloud", "channels", "extrinsics", "bounding_box_3d")


def main(out: str, sensor: str, target: str, toolkit: str) -> None:
    export = open_export(out, fields=[f"{sensor}.{field}" for field in FIELDS])
    sensor, folder, is_bin, splits = sensor.lower(), Path(target), toolkit == "mmdetection3d", {}
    for part in ("points", "labels", "ImageSets"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number, record in enumerate(export):
        if (lidar := record[sensor]) and (boxes := lidar["bounding_box_3d"]):  # Sweeps without labels are left out.
            name, mount = f"{number:06d}", lidar["extrinsics"]
            points = lidar["point_cloud"] @ mount[:3, :3].T + mount[:3, 3]
            points = np.column_stack([points, lidar["channels"]["INTENSITY"]]).astype(np.float32)
            points.tofile(folder / f"points/{name}.bin") if is_bin else np.save(folder / f"points/{name}.npy", points)
            x, y = mount[:2, :2] @ [np.cos(boxes["yaw"]), np.sin(boxes["yaw"])]
            z = boxes["vehicle_z"] - is_bin * boxes["height"] / 2  # MMDetection3D places a box by its floor.
            place = boxes["vehicle_x"], boxes["vehicle_y"], z
            size = boxes["length"], boxes["width"], boxes["height"]
            rows = zip(np.column_stack([*place, *size, np.arctan2(y, x)]).round(4), boxes["class_name"], strict=True)
            lines = [f"{' '.join(map(str, row))} {label.replace(' ', '_')}\n" for row, label in rows if label]
            (folder / f"labels/{name}.txt").write_text("".join(lines))
            splits.setdefault(record["split"], []).append(f"{name}\n")
    for split, names in splits.items():
        (folder / f"ImageSets/{split}.txt").write_text("".join(names))


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[4] not in ("openpcdet", "mmdetection3d"):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except ScenebeamError as error:
        sys.exit(str(error))
