"""`scenebeam index`."""

import apache_beam as beam

from ..core.jobs import IndexJob
from ..transforms import ListScenes, Run, WriteTables
from ..transforms.steps import PCollection

__all__ = ["IndexJob", "build"]


def build(pipeline: beam.Pipeline, job: IndexJob, run: Run) -> PCollection:
    return pipeline | ListScenes(job.source, job.selection, run) | WriteTables(run, "none", job.work.shard_size)
