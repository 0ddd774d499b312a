"""`scenebeam waymo grids`, `occupancy`, `keypoints` and `score`."""

import apache_beam as beam

from ..core.waymo.jobs import F, GridsJob, KeypointsJob, OccupancyJob, T, WaymoJob, finalize
from ..core.waymo.score import KeypointScoreJob, OccupancyScoreJob
from ..core.work.run import Run
from ..transforms.steps import PCollection
from ..transforms.work import ListInputs, Writer

__all__ = ["GridsJob", "KeypointScoreJob", "KeypointsJob", "OccupancyJob", "OccupancyScoreJob", "build"]


def build(pipeline: beam.Pipeline, job: WaymoJob[F, T], run: Run) -> PCollection:
    return pipeline | ListInputs(job.inputs, run) | Writer(job, run, finalize)
