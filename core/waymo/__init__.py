"""Waymo's occupancy-flow and pose-estimation challenges: rendering, packing, checking and scoring, without Beam."""

from ..tfrecord import read_records
from .dgp_people import CameraPeople, read_camera_keypoints
from .dgp_scene import DgpOptions
from .grids import scenario_grids

__all__ = ["CameraPeople", "DgpOptions", "read_camera_keypoints", "read_records", "scenario_grids"]
