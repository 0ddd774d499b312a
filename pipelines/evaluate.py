"""`scenebeam evaluate`."""

import apache_beam as beam

from ..core.jobs import EvaluateJob
from ..transforms import ListScenes, Run, WriteEvaluation
from ..transforms.steps import PCollection

__all__ = ["EvaluateJob", "build"]


def build(pipeline: beam.Pipeline, job: EvaluateJob, run: Run) -> PCollection:
    write = WriteEvaluation(run, model=job.work.model, results=job.work.results, changes=job.work.changes)
    return pipeline | ListScenes(job.source, job.selection, run) | write
