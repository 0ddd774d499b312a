"""`scenebeam stats`."""

import apache_beam as beam

from ..core.jobs import StatsJob
from ..transforms import ListScenes, Run, WriteStatistics
from ..transforms.steps import PCollection

__all__ = ["StatsJob", "build"]


def build(pipeline: beam.Pipeline, job: StatsJob, run: Run) -> PCollection:
    return pipeline | ListScenes(job.source, job.selection, run) | WriteStatistics(run)
