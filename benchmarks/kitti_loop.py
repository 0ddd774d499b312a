"""What a user might write in place of `convert`: KITTI's object frames into DGP, in one process.

    python benchmarks/kitti_loop.py ROOT OUT

It copies the images, and writes the compressed cloud, the calibration, the boxes and the scene. It does not check,
count points, copy boxes to the cameras, hash, sync or resume.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

CLASSES = ["Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", "DontCare"]


def pose(rotation: np.ndarray, position: np.ndarray) -> dict:
    quaternion = dict(zip(("qx", "qy", "qz", "qw"), Rotation.from_matrix(rotation).as_quat().tolist(), strict=True))
    return {"translation": dict(zip("xyz", position.tolist(), strict=True)), "rotation": quaternion}


def convert(source: Path, frame: str, out: Path) -> None:
    out.mkdir(parents=True)
    lines = (line.split() for line in (source / f"calib/{frame}.txt").read_text().splitlines() if line)
    matrices = {key[:-1]: np.array(values, float).reshape(3, -1) for key, *values in lines}
    to_lidar = np.linalg.inv(np.vstack([matrices["R0_rect"] @ matrices["Tr_velo_to_cam"], [0, 0, 0, 1]]))[:3]
    points = np.fromfile(source / f"velodyne/{frame}.bin", np.float32).reshape(-1, 4)
    np.savez_compressed(out / "lidar.npz", data=points)
    extrinsics, intrinsics, flat, solid = [], [], [], []
    for side in "23":
        shutil.copyfile(source / f"image_{side}/{frame}.png", out / f"camera_{side}.png")
        camera, shift = matrices[f"P{side}"][:, :3], matrices[f"P{side}"][:, 3]
        extrinsics.append(pose(to_lidar[:, :3], to_lidar @ [*-np.linalg.solve(camera, shift), 1]))
        intrinsics.append({"fx": camera[0, 0], "fy": camera[1, 1], "cx": camera[0, 2], "cy": camera[1, 2]})
    for name, *values in map(str.split, (source / f"label_2/{frame}.txt").read_text().splitlines()):
        left, top, right, bottom, height, width, length, x, y, z, angle = map(float, values[3:])
        label = {"class_id": CLASSES.index(name)}
        flat.append(label | {"box": {"x": int(left), "y": int(top), "w": int(right - left), "h": int(bottom - top)}})
        if name != "DontCare":
            turn = to_lidar[:, :3] @ Rotation.from_euler("xy", [np.pi / 2, angle]).as_matrix()
            size = {"length": length, "width": width, "height": height}
            solid.append(label | {"box": {"pose": pose(turn, to_lidar @ [x, y - height / 2, z, 1]), **size}})
    documents = {
        "calibration": {"extrinsics": extrinsics, "intrinsics": intrinsics},
        "bounding_box_2d": {"annotations": flat},
        "bounding_box_3d": {"annotations": solid},
        "scene": {"name": frame, "data": [{"filename": path.name} for path in out.iterdir()]},
    }
    for name, document in documents.items():
        (out / f"{name}.json").write_text(json.dumps(document))


if __name__ == "__main__":
    root, top = map(Path, sys.argv[1:])
    for path in sorted(root.glob("training/calib/*.txt")):
        convert(root / "training", path.stem, top / path.stem)
