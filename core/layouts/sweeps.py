"""The geometry of lidar and radar sweeps: moving them, stacking them, and projecting them into a camera."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dgp.clouds import XYZ, Cloud
from ..errors import DataError
from ..geometry import Transform, inside_box

VELOCITY = ("V_X", "V_Y", "V_Z")
COVARIANCE = tuple(f"COV_{row}{column}" for row in "XYZ" for column in "XYZ")
_GROUPS = {"point_cloud": (XYZ, (3,)), "velocity": (VELOCITY, (3,)), "covariance": (COVARIANCE, (3, 3))}


def has(cloud: Cloud, names: Sequence[str]) -> bool:
    return all(name in cloud.channels for name in names)


def cloud_arrays(cloud: Cloud) -> dict[str, Any]:
    """Each complete group of channels, and the rest as `extra_channels`, in float64. `channels` has all as stored."""
    arrays, used = {}, set()
    for key, (names, shape) in _GROUPS.items():
        if has(cloud, names):
            arrays[key] = cloud.stack(names).reshape(-1, *shape)
            used.update(names)
    extra = cloud.stack([name for name in cloud.channels if name not in used])
    return {**arrays, "extra_channels": extra, "channels": dict(cloud.channels)}


def unread_arrays(type_: str) -> dict[str, None]:
    """What stands for `cloud_arrays` where a sweep of this type was not read."""
    return dict.fromkeys(
        (*(_GROUPS if type_ == "radar_point_cloud" else ["point_cloud"]), "extra_channels", "channels")
    )


def _replaced(cloud: Cloud, names: Sequence[str], values: np.ndarray) -> Cloud:
    columns = np.ascontiguousarray(values.reshape(-1, len(names)).T)
    return Cloud(cloud.channels | dict(zip(names, columns, strict=True)))


def moved(cloud: Cloud, motion: Transform) -> Cloud:
    """The cloud in another frame. Velocities and covariances turn with it."""
    rotation = motion.rotation
    if has(cloud, XYZ):
        cloud = _replaced(cloud, XYZ, motion.apply(cloud.stack()))
    if has(cloud, VELOCITY):
        cloud = _replaced(cloud, VELOCITY, cloud.stack(VELOCITY) @ rotation.T)
    if has(cloud, COVARIANCE):
        cloud = _replaced(cloud, COVARIANCE, rotation @ cloud.stack(COVARIANCE).reshape(-1, 3, 3) @ rotation.T)
    return cloud


def following_boxes(cloud: Cloud, motion: Transform, then: Sequence[Any], now: Sequence[Any]) -> Cloud:
    """Carries the points in each box of `then` to the same place in the box of `now` that has its instance id.

    The cloud is already in the frame of `now`, and `motion` leads there from the frame of `then`.
    """
    if not has(cloud, XYZ) or has(cloud, VELOCITY):
        return cloud
    targets = {item.instance_id: item.box for item in reversed(now)}
    points = cloud.stack()
    x = points[:, 0].copy()
    for item in then:
        if (target := targets.get(item.instance_id)) is not None:
            pose, size = motion @ Transform.of(item.box.pose), (item.box.length, item.box.width, item.box.height)
            near = np.flatnonzero(np.abs(x - pose.x) <= sum(size) / 2)
            inside = near[inside_box(points[near], pose, size)]
            points[inside] = (Transform.of(target.pose) @ pose.inverse()).apply(points[inside])
            x[inside] = points[inside, 0]
    return _replaced(cloud, XYZ, points)


def stacked(clouds: Sequence[Cloud], url: str) -> Cloud:
    """The points of several clouds, in order. Channels are matched by name."""
    names = clouds[0].channels.keys()
    for cloud in clouds:
        if odd := names ^ cloud.channels.keys():
            reason = f"cannot be joined with other sweeps, since only some have {', '.join(sorted(odd))}"
            raise DataError(reason, url, "structure")
    return Cloud({name: np.concatenate([cloud.channels[name] for cloud in clouds]) for name in names})


class Depth(NamedTuple):
    """A depth map as its pixels with a return. `pixels` are row * width + column, and `values` are z in metres."""

    height: int
    width: int
    pixels: np.ndarray
    values: np.ndarray

    def dense(self) -> np.ndarray:
        depth = np.zeros(self.height * self.width, np.float32)
        depth[self.pixels] = self.values
        return depth.reshape(self.height, self.width)


def project_depth(points: np.ndarray, camera: Any, height: int, width: int) -> Depth:
    """The nearest of the points, which are in the camera's frame, in each pixel of an undistorted pinhole image."""
    x, y, z = points[(points[:, 2] > 0) & np.isfinite(points).all(axis=1)].T
    with np.errstate(over="ignore"):
        u, v = camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy
    seen = np.flatnonzero((u >= 0) & (u < width) & (v >= 0) & (v < height))
    seen = seen[np.argsort(z[seen], kind="stable")]
    pixels, nearest = np.unique(v[seen].astype(np.int64) * width + u[seen].astype(np.int64), return_index=True)
    return Depth(height, width, pixels, z[seen[nearest]].astype(np.float32))
