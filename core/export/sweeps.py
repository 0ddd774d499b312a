"""The geometry of lidar and radar sweeps: moving and stacking them."""

from collections.abc import Callable, Sequence

import numpy as np

from ..errors import DataError
from ..model.cloud import XYZ, Cloud
from ..model.objects import Box3D
from ..model.pose import Pose

VELOCITY = ("V_X", "V_Y", "V_Z")
COVARIANCE = tuple(f"COV_{row}{column}" for row in "XYZ" for column in "XYZ")
_GROUPS = {"point_cloud": (XYZ, (3,)), "velocity": (VELOCITY, (3,)), "covariance": (COVARIANCE, (3, 3))}


def has(cloud: Cloud, names: Sequence[str]) -> bool:
    return all(name in cloud.channels for name in names)


def cloud_arrays(cloud: Cloud, wants: Callable[[str], bool] = lambda _: True) -> dict[str, object]:
    """Each complete group of channels, and the rest as `extra_channels`, in float64. `channels` has all as stored."""
    arrays, used = {}, set()
    for key, (names, shape) in _GROUPS.items():
        if has(cloud, names):
            used.update(names)
            if wants(key):
                arrays[key] = cloud.stack(names).reshape(-1, *shape)
    if wants("extra_channels"):
        arrays["extra_channels"] = cloud.stack([name for name in cloud.channels if name not in used])
    return {**arrays, "channels": dict(cloud.channels)}


def unread_arrays(type_: str) -> dict[str, None]:
    """What stands for `cloud_arrays` where a sweep of this type was not read."""
    return dict.fromkeys(
        (*(_GROUPS if type_ == "radar_point_cloud" else ["point_cloud"]), "extra_channels", "channels")
    )


def _replaced(cloud: Cloud, names: Sequence[str], values: np.ndarray) -> Cloud:
    columns = np.ascontiguousarray(values.reshape(-1, len(names)).T)
    return Cloud(cloud.channels | dict(zip(names, columns, strict=True)))


def moved(cloud: Cloud, motion: Pose) -> Cloud:
    """The cloud in another frame. Velocities and covariances turn with it."""
    rotation = motion.rotation
    if has(cloud, XYZ):
        cloud = _replaced(cloud, XYZ, motion.apply(cloud.stack()))
    if has(cloud, VELOCITY):
        cloud = _replaced(cloud, VELOCITY, cloud.stack(VELOCITY) @ rotation.T)
    if has(cloud, COVARIANCE):
        cloud = _replaced(cloud, COVARIANCE, rotation @ cloud.stack(COVARIANCE).reshape(-1, 3, 3) @ rotation.T)
    return cloud


def following_boxes(cloud: Cloud, motion: Pose, then: Sequence[Box3D], now: Sequence[Box3D]) -> Cloud:
    """Carries the points in each box of `then` to the same place in the box of `now` that has its instance id.

    The cloud is already in the frame of `now`, and `motion` leads there from the frame of `then`. Points in a
    box without an id stay where they are.
    """
    if not has(cloud, XYZ) or has(cloud, VELOCITY):
        return cloud
    targets = {box.instance_id: box for box in reversed(now) if box.has_id}
    points = cloud.stack()
    x = points[:, 0].copy()
    for stored in then:
        if (target := targets.get(stored.instance_id)) is not None:
            box = stored.moved(motion)
            near = np.flatnonzero(np.abs(x - box.pose.x) <= sum(box.size) / 2)
            inside = near[box.contains(points[near])]
            points[inside] = (target.pose @ box.pose.inverse()).apply(points[inside])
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
