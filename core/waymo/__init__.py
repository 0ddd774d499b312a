"""Waymo's occupancy-flow and pose-estimation challenges: rendering, packing, checking and scoring, without Beam."""

from .dgp_options import DgpOptions
from .dgp_people import CameraPeople, read_camera_keypoints

__all__ = ["CameraPeople", "DgpOptions", "read_camera_keypoints"]
