"""`scenebeam diff`."""

import apache_beam as beam

from ..core.diff.job import DiffJob, write_summary
from ..core.work.run import Run
from ..transforms.steps import PCollection
from ..transforms.work import ListInputs, Writer

__all__ = ["DiffJob", "build"]


def build(pipeline: beam.Pipeline, job: DiffJob, run: Run) -> PCollection:
    return pipeline | ListInputs(job, run) | Writer(job, run, write_summary)
