"""`scenebeam waymo grids`, `occupancy`, `keypoints` and `score`."""

import apache_beam as beam

from ..core.waymo.jobs.base import F, T, WaymoJob, finalize
from ..core.waymo.jobs.score import KeypointScoreJob, OccupancyScoreJob
from ..core.waymo.jobs.write import GridsJob, KeypointsJob, OccupancyJob
from ..core.work.run import Run
from ..transforms.steps import PCollection
from ..transforms.work import ListInputs, Writer

__all__ = ["GridsJob", "KeypointScoreJob", "KeypointsJob", "OccupancyJob", "OccupancyScoreJob", "build"]


def build(pipeline: beam.Pipeline, job: WaymoJob[F, T], run: Run) -> PCollection:
    return pipeline | ListInputs(job.inputs, run) | Writer(job, run, finalize)
