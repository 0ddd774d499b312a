"""Runs among the official devkits, without scenebeam: writes, as JSON, what they make of two generated folders."""

import json
import sys
from pathlib import Path

import numpy as np
from av2.datasets.sensor.av2_sensor_dataloader import AV2SensorDataLoader
from av2.structures.sweep import Sweep
from nuscenes.nuscenes import NuScenes
from nuscenes.utils.data_classes import LidarPointCloud, RadarPointCloud


def nuscenes(root):
    """By the time of the sample."""
    kit, found = NuScenes("v1.0-mini", root, verbose=False), {}
    for sample in kit.sample:
        lidar, sensors = sample["data"]["LIDAR_TOP"], {}
        for name, token in sample["data"].items():
            path, boxes, matrix = kit.get_sample_data(token)
            sensors[name] = {
                "corners": {box.token: box.corners().T for box in boxes},
                "classes": [b.name for b in boxes],
            }
            if name.startswith("CAM"):
                pixels, depths, _ = kit.explorer.map_pointcloud_to_image(lidar, token)
                sensors[name] |= {"path": path, "matrix": matrix, "pixels": pixels[:2].T, "depths": depths}
            if name.startswith("RADAR"):
                every_state = [range(18), range(8), range(5)]  # `convert` keeps them all, and accumulation does not.
                sensors[name]["returns"] = RadarPointCloud.from_file(path, *every_state).points.T
                sensors[name]["one_sweep"] = RadarPointCloud.from_file_multisweep(kit, sample, name, name, 1)[
                    0
                ].points.T
        merged, _ = LidarPointCloud.from_file_multisweep(kit, sample, "LIDAR_TOP", "LIDAR_TOP", 10)
        ids = np.fromfile(Path(root, kit.get("lidarseg", lidar)["filename"]), np.uint8)
        names = [kit.lidarseg_idx2name_mapping[number] for number in ids]
        found[sample["timestamp"]] = {"sensors": sensors, "ten_sweeps": merged.points.T, "point_classes": names}
    return found


def argoverse(split):
    """For each sweep in turn."""
    kit, found = AV2SensorDataLoader(Path(split), Path(split)), []
    (log,) = kit.get_log_ids()
    for time in kit.get_ordered_log_lidar_timestamps(log):
        sweep, cameras = Sweep.from_feather(kit.get_lidar_fpath(log, time)), {}
        points = sweep.xyz.astype(float)
        for name in ("ring_front_center", "ring_front_left"):
            path = kit.get_closest_img_fpath(log, name, time)
            pixels, _, seen = kit.project_ego_to_img_motion_compensated(points, name, int(path.stem), time, log)
            cameras[name] = {"path": str(path), "seen": seen, "pixels": pixels[seen]}
        boxes = kit.get_labels_at_lidar_timestamp(log, time)
        found.append(
            {
                "city": kit.get_city_name(log),
                "pose": kit.get_city_SE3_ego(log, time).transform_matrix,
                "points": np.column_stack([points, sweep.intensity, sweep.laser_number, sweep.offset_ns]),
                "corners": boxes.vertices_m,
                "classes": [box.category for box in boxes],
                "counts": [box.compute_interior_points(points)[1].sum() for box in boxes],
                "cameras": cameras,
            }
        )
    return found


if __name__ == "__main__":
    found = {"nuscenes": nuscenes(sys.argv[1]), "av2": argoverse(sys.argv[2])}
    Path(sys.argv[3]).write_text(json.dumps(found, default=lambda array: array.tolist()))
