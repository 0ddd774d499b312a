"""`scenebeam waymo grids`, `occupancy`, `keypoints` and `score`."""

from ..core.waymo.jobs import GridsJob, KeypointsJob, OccupancyJob
from ..core.waymo.score import KeypointScoreJob, OccupancyScoreJob
from ..transforms.work import build

__all__ = ["GridsJob", "KeypointScoreJob", "KeypointsJob", "OccupancyJob", "OccupancyScoreJob", "build"]
