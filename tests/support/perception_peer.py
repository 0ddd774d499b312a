"""Waymo's own routes from a Perception segment to points. `official` runs this file in that package's environment."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def official(record_file, components):
    """For `v1` and `v2`: each frame's points in the order of laser and return, and `<version>.seconds` of CPU."""
    from support.waymo_peer import PYTHON

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "found.npz")
        command = [PYTHON, "-I", "-Wignore", __file__, record_file, components, out]
        done = subprocess.run(command, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return dict(np.load(out))


def timed(clouds):
    """Each item, and the CPU time that it took over all threads."""
    start = time.process_time()
    for cloud in clouds:
        yield cloud, time.process_time() - start
        start = time.process_time()


def by_v1(path, found):
    import tensorflow as tf
    from waymo_open_dataset import dataset_pb2
    from waymo_open_dataset.utils import box_utils, frame_utils

    frame_utils.bytearray = bytes  # Recent versions of protobuf refuse a bytearray.
    frames = []
    for record in tf.data.TFRecordDataset(path):
        frames.append(frame := dataset_pb2.Frame.FromString(record.numpy()))
        images, projections, _, poses = frame_utils.parse_range_image_and_camera_projection(frame)
        convert = frame_utils.convert_range_image_to_point_cloud
        returns = [convert(frame, images, projections, poses, index)[0] for index in (0, 1)]
        yield np.concatenate([points for laser in zip(*returns, strict=True) for points in laser])
    for number, frame in enumerate(frames):
        boxes = [label.box for label in frame.laser_labels]
        rows = [[b.center_x, b.center_y, b.center_z, b.length, b.width, b.height, b.heading] for b in boxes]
        found[f"corners.{number}"] = box_utils.get_upright_3d_box_corners(np.array(rows)).numpy()


def by_v2(folder, _):
    import pandas as pd
    from waymo_open_dataset import v2

    def rows(component):
        (path,) = Path(folder, component).glob("*.parquet")
        return [row for _, row in pd.read_parquet(path).iterrows()]

    lasers = {c.key.laser_name: c for c in map(v2.LiDARCalibrationComponent.from_dict, rows("lidar_calibration"))}
    pixel_poses = {c.key.frame_timestamp_micros: c for c in map(v2.LiDARPoseComponent.from_dict, rows("lidar_pose"))}
    lidars = list(map(v2.LiDARComponent.from_dict, rows("lidar")))
    for pose in map(v2.VehiclePoseComponent.from_dict, rows("vehicle_pose")):
        parts, time = [], pose.key.frame_timestamp_micros
        for lidar in (lidar for lidar in lidars if lidar.key.frame_timestamp_micros == time):
            poses = (pixel_poses[time].range_image_return1, pose) if lidar.key.laser_name == 1 else ()
            for image in lidar.range_image_returns:
                parts.append(v2.convert_range_image_to_point_cloud(image, lasers[lidar.key.laser_name], *poses).numpy())
        yield np.concatenate(parts)


if __name__ == "__main__":
    import waymo_open_dataset.utils.frame_utils
    import waymo_open_dataset.v2  # noqa: F401  Imports are not timed.

    found = {}
    for version, route, source in ("v1", by_v1, sys.argv[1]), ("v2", by_v2, sys.argv[2]):
        next(route(source, {}))  # It warms TensorFlow up.
        clouds, seconds = zip(*timed(route(source, found)), strict=True)
        found |= {f"{version}.{number}": cloud for number, cloud in enumerate(clouds)}
        found[f"{version}.seconds"] = np.mean(seconds)
    np.savez(sys.argv[3], **found)
