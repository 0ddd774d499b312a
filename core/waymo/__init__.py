"""Waymo's occupancy-flow and pose-estimation challenges: rendering, packing, checking and scoring, without Beam."""

from .dgp_people import CameraPeople, read_camera_keypoints
from .dgp_scene import DgpOptions

__all__ = ["CameraPeople", "DgpOptions", "read_camera_keypoints"]
