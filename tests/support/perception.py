"""A generated segment of Waymo Perception, in v1 and v2. The vehicle turns inside a round wall, far from the origin."""

import io
import zlib
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from scenebeam.core import tfrecord
from scenebeam.core.dgp.reader import read_samples
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.schema import message_class

NAME = "1234567890123456789_100_000_120_000"
START = 1_550_000_000_000_000
CENTRE, RADIUS = np.array([-25_000.0, 41_000.0, 30.0]), 40.0  # The floor is at the height of the centre.
SMALL = {1: (8, 60), 3: (6, 20)}
REAL = {1: (64, 2650), **dict.fromkeys((2, 3, 4, 5), (200, 600))}

Frame, Floats, Integers = (message_class(f"waymo.perception.{n}") for n in ("Frame", "MatrixFloat", "MatrixInt32"))
Laser = message_class("waymo.perception.RangeImage")


def matrices(states):
    """... x 4 x 4, from roll, pitch, yaw, x, y, z."""
    states = np.asarray(states, float)
    result = np.tile(np.eye(4), (*states.shape[:-1], 1, 1))
    for axis, (a, b) in enumerate([(1, 2), (2, 0), (0, 1)]):
        turn, angle = np.tile(np.eye(4), (*states.shape[:-1], 1, 1)), states[..., axis]
        turn[..., a, a], turn[..., b, b] = np.cos(angle), np.cos(angle)
        turn[..., b, a], turn[..., a, b] = np.sin(angle), -np.sin(angle)
        result = turn @ result
    result[..., :3, 3] = states[..., 3:]
    return result


def vehicle(seconds):
    t = np.asarray(seconds, float)
    turn = 0.6 * t
    place = CENTRE[0] + 20 * np.sin(turn), CENTRE[1] - 20 * np.cos(turn), CENTRE[2] + 0 * t
    return np.stack([0.03 * np.cos(3 * t), 0.02 * np.sin(5 * t + 1), turn, *place], axis=-1)


def _transform(state):
    return {"transform": matrices(state).ravel().tolist()}


def _mounting(laser):
    return [0.01, -0.02, 2.6 - laser, 1.4, 0.2 * laser, 2.2]


def _beams(laser, rows):
    """Lowest first. TOP's are uneven."""
    steps = (np.arange(rows) + 0.5) / rows
    return -0.3 + 0.34 * np.sqrt(steps) if laser == 1 else -1.2 + 1.6 * steps


def _ranges(laser, shape, states):
    """To the floor or the wall, along each pixel's ray."""
    up = _beams(laser, shape[0])[::-1, None]
    around = np.linspace(np.pi, -np.pi, 2 * shape[1] + 1)[1::2] - _mounting(laser)[2]
    rays = np.stack(np.broadcast_arrays(np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)), -1)
    sensor = matrices(states) @ matrices(_mounting(laser))
    rays, start = (sensor[..., :3, :3] @ rays[..., None])[..., 0], sensor[..., :3, 3] - CENTRE
    a, b = (rays[..., :2] ** 2).sum(-1), (rays[..., :2] * start[..., :2]).sum(-1)
    wall = (np.sqrt(b * b - a * ((start[..., :2] ** 2).sum(-1) - RADIUS**2)) - b) / a
    return np.minimum(wall, np.where(rays[..., 2] < 0, -start[..., 2] / rays[..., 2], np.inf))


def _range_images(laser, shape, number, random):
    """Arrays by component and return. The shares of pixels with a point are about those of real frames."""
    seconds = 0.1 * number + (np.linspace(0, 0.1, np.prod(shape)).reshape(shape, order="F") if laser == 1 else 0.05)
    states = vehicle(seconds).astype("f4") if laser == 1 else vehicle(seconds)
    ranges, arrays = _ranges(laser, shape, states), {}
    shares = (0.88, 0.07) if laser == 1 else (0.035, 0.001) if shape[0] == 200 else (0.5, 0.1)
    for return_, share in enumerate(shares, 1):
        features = random.integers(0, 256, (2, *shape)) / 256
        pixels = np.stack([ranges, *features, random.choice([-1, 1], shape, p=[0.99, 0.01])], axis=-1)
        arrays["lidar", return_] = np.where(random.random((*shape, 1)) < share, pixels, -1).astype("f4")
        if laser == 1 and number % 5 == 1:
            ids = [random.integers(-1, 9, shape), random.integers(0, 23, shape)]
            arrays["lidar_segmentation", return_] = np.stack(ids, axis=-1).astype("i4")
    if laser == 1:
        arrays["lidar_pose", 1] = np.ascontiguousarray(states)
    return arrays


def _compressed(array):
    shape = {"dims": array.shape}
    matrix = Floats(data=array.tobytes()) if array.dtype == "f4" else Integers(data=array.ravel().tolist())
    matrix.MergeFrom(type(matrix)(shape=shape))
    return zlib.compress(matrix.SerializeToString())


def _range_image(arrays, return_):
    pixels = arrays["lidar", return_]
    image = Laser(range_image_compressed=_compressed(np.zeros((*pixels.shape[:2], 6), "i4")))
    projections = b"\x1a" + image.SerializeToString()[1:]  # Field 3, which only Waymo's package reads.
    image = Laser.FromString(projections)
    for component, field in (
        ("lidar", "range_image"),
        ("lidar_pose", "range_image_pose"),
        ("lidar_segmentation", "segmentation_label"),
    ):
        if (component, return_) in arrays:
            setattr(image, f"{field}_compressed", _compressed(arrays[component, return_]))
    return image


def _jpeg(random, size):
    small = Image.fromarray(random.integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8))
    small.resize(size).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def _context(name, lidars, cameras, size):
    intrinsic = [size[0], size[0] + 1, size[0] / 2, size[1] / 2, 0.04, -0.3, 0.001, -0.002, 0.01]
    return {
        "name": name,
        "stats": {"time_of_day": "Day", "location": "location_sf", "weather": "sunny"},
        "camera_calibrations": [
            {
                "name": camera,
                "intrinsic": intrinsic,
                "extrinsic": _transform([0, 0.01, 0.7 * (camera - 1), 1.5, 0, 2.1]),
            }
            | {"width": size[0], "height": size[1], "rolling_shutter_direction": 2}
            for camera in cameras
        ],
        "laser_calibrations": [
            {"name": laser, "extrinsic": _transform(_mounting(laser))}
            | {"beam_inclination_min": -1.2, "beam_inclination_max": 0.4}
            | {"beam_inclinations": _beams(laser, rows).tolist() if laser == 1 else []}
            for laser, (rows, _) in lidars.items()
        ],
    }


def _add_labels(frame, number, cameras, random):
    """A car and a pedestrian, whose 2D box is associated only from the second frame on."""
    for id_, type_, y, (length, width) in ("walker_1", 2, 1, (0.9, 0.7)), ("car", 1, -3, (4.5, 1.9)):
        box = {"center_x": 12 - number, "center_y": y, "center_z": 0.9, "heading": 0.4}
        label = frame.laser_labels.add(id=id_, type=type_, num_lidar_points_in_box=5 + number)
        label.MergeFrom(type(label)(box=box | {"length": length, "width": width, "height": 1.8}))
        label.metadata.speed_x, label.metadata.speed_y, label.metadata.speed_z = 1.0, 2.0 * type_, 0.0
    seen, *_ = [frame.camera_labels.add(name=camera) for camera in cameras]
    seen = seen.labels.add(id="seen", type=2, box={"center_x": 20.3, "center_y": 17.6, "length": 6.2, "width": 12.5})
    if number:
        seen.association.laser_object_id = "walker_1"
    for joint in (1, 5, 13, 8, 16) if number % 2 == 0 else ():
        hidden, (x, y, z) = {"visibility": {"is_occluded": joint == 5}}, random.uniform(-0.3, 0.3, 3)
        point = {"location_m": {"x": 12 - number + x, "y": 1 + y, "z": 1 + z}} | hidden
        frame.laser_labels[0].laser_keypoints.keypoint.add(type=joint, keypoint_3d=point)
        point = {"location_px": {"x": 20 + 9 * y, "y": 17 + 9 * z}} | hidden
        seen.camera_keypoints.keypoint.add(type=joint, keypoint_2d=point)


def frames(count=3, name=NAME, lidars=SMALL, cameras=(1, 2), size=(48, 32), seed=0):
    """v1's messages, each with its range images as arrays by laser."""
    random = np.random.default_rng(seed)
    for number in range(count):
        time, context = START + 100_000 * number, _context(name, lidars, cameras, size)
        frame = Frame(context=context, timestamp_micros=time, pose=_transform(vehicle(0.1 * number + 0.05)))
        arrays = {laser: _range_images(laser, shape, number, random) for laser, shape in lidars.items()}
        for laser, each in arrays.items():
            frame.lasers.add(name=laser, ri_return1=_range_image(each, 1), ri_return2=_range_image(each, 2))
        for camera in cameras:
            seconds = 0.1 * number + 0.06 - 0.01 * camera
            pose = {"pose": _transform(vehicle(seconds)), "pose_timestamp": START / 1e6 + seconds}
            frame.images.add(name=camera, image=_jpeg(random, size), **pose)
        _add_labels(frame, number, cameras, random)
        yield frame, arrays


def write_v1(folder, segment):
    folder.mkdir(parents=True, exist_ok=True)
    segment = list(segment)
    path = folder / f"segment-{segment[0][0].context.name}_with_camera_labels.tfrecord"
    path.write_bytes(b"".join(tfrecord.frame(frame.SerializeToString()) for frame, _ in segment))
    return path


_TITLES = {
    "camera_calibration": "CameraCalibration",
    "lidar_calibration": "LiDARCalibration",
    "vehicle_pose": "VehiclePose",
    "stats": "Stats",
    "camera_image": "CameraImage",
    "lidar": "LiDAR",
    "lidar_pose": "LiDARPose",
    "lidar_segmentation": "LiDARSegmentationLabel",
    "lidar_box": "LiDARBox",
    "lidar_hkp": "LiDARHumanKeypoints",
    "camera_box": "CameraBox",
    "camera_hkp": "CameraHumanKeypoints",
}
_NO_DIFFICULTY = {"difficulty_level.detection": None, "difficulty_level.tracking": None}


def _calibration_rows(context):
    for camera in context.camera_calibrations:
        names = (f"intrinsic.{name}" for name in ("f_u", "f_v", "c_u", "c_v", "k1", "k2", "p1", "p2", "k3"))
        row = dict(zip(names, camera.intrinsic, strict=True)) | {"extrinsic.transform": camera.extrinsic.transform[:]}
        row |= {name: getattr(camera, name) for name in ("width", "height", "rolling_shutter_direction")}
        yield "camera_calibration", {"camera_name": camera.name}, row
    for laser in context.laser_calibrations:
        row = {f"beam_inclination.{end}": getattr(laser, f"beam_inclination_{end}") for end in ("min", "max")}
        row |= {"beam_inclination.values": laser.beam_inclinations[:] or None}
        yield (
            "lidar_calibration",
            {"laser_name": laser.name},
            row | {"extrinsic.transform": laser.extrinsic.transform[:]},
        )


def _joint_columns(joints, name, point, place, axes):
    points = [getattr(joint, point) for joint in joints]
    row = {f"{point}.{place}.{axis}": [getattr(getattr(each, place), axis) for each in points] for axis in axes}
    row |= {"type": [joint.type for joint in joints]}
    row |= {f"{point}.visibility.is_occluded": [each.visibility.is_occluded for each in points]}
    return {f"{name}_keypoints[*].{column}": values for column, values in row.items()}


def _frame_rows(frame, arrays):
    yield "vehicle_pose", {}, {"world_from_vehicle.transform": frame.pose.transform[:]}
    yield "stats", {}, {field.name: value for field, value in frame.context.stats.ListFields()}
    for image in frame.images:
        row = {"image": image.image, "pose.transform": image.pose.transform[:], "pose_timestamp": image.pose_timestamp}
        yield "camera_image", {"camera_name": image.name}, row
    for laser, each in arrays.items():
        rows = defaultdict(dict)
        for (component, return_), array in each.items():
            rows[component][f"range_image_return{return_}.values"] = array.ravel()
            rows[component][f"range_image_return{return_}.shape"] = array.shape
        yield from ((component, {"laser_name": laser}, row) for component, row in rows.items())
    for label in frame.laser_labels:
        key, box = {"laser_object_id": label.id}, label.box
        row = {f"box.center.{axis}": getattr(box, f"center_{axis}") for axis in "xyz"}
        row |= {"box.size.x": box.length, "box.size.y": box.width, "box.size.z": box.height, "box.heading": box.heading}
        row |= {f"speed.{axis}": getattr(label.metadata, f"speed_{axis}") for axis in "xyz"}
        row |= {"num_lidar_points_in_box": label.num_lidar_points_in_box, "num_top_lidar_points_in_box": None}
        yield "lidar_box", key, row | {"type": label.type} | _NO_DIFFICULTY
        if joints := label.laser_keypoints.keypoint:
            yield "lidar_hkp", key, _joint_columns(joints, "lidar", "keypoint_3d", "location_m", "xyz")
    for camera in frame.camera_labels:
        for label in camera.labels:
            key, box = {"camera_name": camera.name, "camera_object_id": label.id}, label.box
            row = {"box.center.x": box.center_x, "box.center.y": box.center_y, "type": label.type}
            yield "camera_box", key, row | {"box.size.x": box.length, "box.size.y": box.width} | _NO_DIFFICULTY
            if partner := label.association.laser_object_id:
                yield "camera_to_lidar_box_association", key | {"laser_object_id": partner}, {}
            if joints := label.camera_keypoints.keypoint:
                yield "camera_hkp", key, _joint_columns(joints, "camera", "keypoint_2d", "location_px", "xy")


def write_v2(folder, segment, shuffle=None, row_group_size=255):
    """In Brotli and in large row groups, as real files are reported to be. `shuffle` reorders each component's rows."""
    segment, tables = list(segment), defaultdict(list)
    context = segment[0][0].context
    listed = list(_calibration_rows(context))
    for frame, arrays in segment:
        time = {"frame_timestamp_micros": frame.timestamp_micros}
        listed += [(component, time | key, row) for component, key, row in _frame_rows(frame, arrays)]
    for component, key, row in listed:
        keys = {f"key.{name}": value for name, value in ({"segment_context_name": context.name} | key).items()}
        tables[component].append(keys | {f"[{_TITLES[component]}Component].{name}": row[name] for name in row})
    for component, rows in tables.items():
        if shuffle:
            shuffle(rows)
        (folder / component).mkdir(parents=True, exist_ok=True)
        table = pa.table({name: [row[name] for row in rows] for name in rows[0]})
        path = folder / component / f"{context.name}.parquet"
        pq.write_table(table, path, row_group_size, compression="brotli", compression_level=4)
    return folder


def write_download(folder):
    """A segment of each version."""
    write_v1(folder / "training", frames(2, NAME.replace("100", "300"), seed=1))
    write_v2(folder / "validation", frames(2))
    return folder


def converted(out, name=NAME):
    """A converted scene, and each sample's frames by sensor. An absent file gives a frame without a payload."""
    (ref,) = (ref for ref in find_scenes(Source(str(out))).scenes if ref.name == name)
    scene = Scene(ref, report=lambda _: None)
    samples = read_samples(scene, range(len(scene)), Selection())
    return scene, [{frame.datum.sensor: frame for frame in frames} for _, frames in samples]
