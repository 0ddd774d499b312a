"""The lanes and zones around a scene."""

from collections.abc import Mapping
from typing import NamedTuple

from .pose import Pose


class Polyline(NamedTuple):
    x: list[float]
    y: list[float]
    z: list[float]
    type: str
    color: str
    material: str


class Lane(NamedTuple):
    id: str
    center_line: Polyline | None
    left_lane_boundary: Polyline | None
    right_lane_boundary: Polyline | None


class Zone(NamedTuple):
    """Each boundary is a ring of polylines."""

    id: str
    type: str
    boundaries: list[list[Polyline]]


class EarthPose(NamedTuple):
    """Where the sample with this time and stored index is, from the Earth's centre."""

    timestamp: int | None
    stored_index: int
    pose: Pose


class SceneMap(NamedTuple):
    url: str
    lanes: list[Lane]
    zones: list[Zone]
    poses: list[EarthPose]
    data: Mapping[str, object] | None
