"""A reader for ROS 2 bags, in MCAP or SQLite: `scenebeam convert 'bags/*' -o OUT --reader read_rosbag.py`.

It needs `pip install rosbags`, and no ROS. Each lidar sweep becomes a sample, with the image that is nearest in time.
The vehicle's poses are interpolated from its odometry, and the sensors' places come from /tf_static.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from scenebeam.core.convert import Image, Lidar, Pose, Sample

POINTS, IMAGES, CAMERA_INFO, ODOMETRY = "/points", "/camera/compressed", "/camera/camera_info", "/odom"
FURTHEST_IMAGE = 50_000  # Microseconds from its sweep.
FIELD_TYPES = (None, "i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8")  # By PointField's `datatype`.


def messages(bag: AnyReader, topic: str) -> Iterator[Any]:
    connections = [connection for connection in bag.connections if connection.topic == topic]
    if not connections:
        raise ValueError(f"the bag has no topic {topic}")
    return (bag.deserialize(data, connection.msgtype) for connection, _, data in bag.messages(connections))


def time_of(message: Any) -> int:
    return message.header.stamp.sec * 1_000_000 + message.header.stamp.nanosec // 1000


def pose_of(position: Any, rotation: Any) -> Pose:
    return Pose([rotation.w, rotation.x, rotation.y, rotation.z], [position.x, position.y, position.z])


def points_of(cloud: Any) -> np.ndarray:
    layout = {
        "names": [field.name for field in cloud.fields],
        "formats": [(">" if cloud.is_bigendian else "<") + FIELD_TYPES[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    points = np.ndarray((cloud.height, cloud.width), layout, cloud.data, 0, (cloud.row_step, cloud.point_step)).ravel()
    return points[np.isfinite(points["x"])]


class Vehicle:
    """Where it was, and where its sensors are on it."""

    def __init__(self, bag: AnyReader) -> None:
        odometry = {time_of(message): message for message in messages(bag, ODOMETRY)}
        times = sorted(odometry)
        poses = [pose_of(odometry[time].pose.pose.position, odometry[time].pose.pose.orientation) for time in times]
        self.start, self.end, self.frame = times[0], times[-1], odometry[times[0]].child_frame_id
        self.positions = make_interp_spline(times, [pose.translation for pose in poses], k=1)
        self.rotations = Slerp(times, Rotation.from_matrix([pose.rotation_matrix for pose in poses]))
        self.links = {link.child_frame_id: link for tree in messages(bag, "/tf_static") for link in tree.transforms}

    def has_pose(self, message: Any) -> bool:
        return self.start <= time_of(message) <= self.end

    def pose(self, time: int) -> Pose:
        return Pose.from_rotation_translation(self.rotations(time).as_matrix(), self.positions(time))

    def extrinsics(self, frame: str) -> Pose:
        if frame == self.frame:
            return Pose()
        link = self.links[frame]
        return self.extrinsics(link.header.frame_id) * pose_of(link.transform.translation, link.transform.rotation)


def read(log: Path) -> Iterator[Sample]:
    with AnyReader([log], default_typestore=get_typestore(Stores.LATEST)) as bag:
        vehicle, info = Vehicle(bag), next(messages(bag, CAMERA_INFO))
        if info.distortion_model not in ("", "plumb_bob", "rational_polynomial"):
            raise ValueError(f"the distortion model {info.distortion_model} is not OpenCV's standard one")
        images = filter(vehicle.has_pose, messages(bag, IMAGES))
        image, later = next(images, None), next(images, None)
        for cloud in messages(bag, POINTS):
            time = time_of(cloud)
            while later and abs(time_of(later) - time) <= abs(time_of(image) - time):
                image, later = later, next(images, None)
            sensors = {"LIDAR": Lidar(points_of(cloud), extrinsics=vehicle.extrinsics(cloud.header.frame_id))}
            if image and abs(time_of(image) - time) <= FURTHEST_IMAGE:
                sensors["CAMERA"] = Image(
                    image.data,
                    info.k,
                    distortion=info.d,
                    extrinsics=vehicle.extrinsics(image.header.frame_id),
                    timestamp=time_of(image),
                    pose=vehicle.pose(time_of(image)),
                )
            yield Sample(timestamp=time, sensors=sensors, pose=vehicle.pose(time) if vehicle.has_pose(cloud) else None)
