"""`scenebeam diff`."""

import apache_beam as beam

from ..core.diff.job import DiffJob
from ..core.work.run import Run
from ..transforms.evaluate import WriteChanges
from ..transforms.steps import PCollection
from ..transforms.work import ListInputs

__all__ = ["DiffJob", "build"]


def build(pipeline: beam.Pipeline, job: DiffJob, run: Run) -> PCollection:
    return pipeline | ListInputs(job, run) | WriteChanges(job, run)
