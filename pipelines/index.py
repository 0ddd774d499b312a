"""`scenebeam index`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.tables.job import IndexJob
from ..core.work.run import Run
from ..transforms.commit import CommitOutput
from ..transforms.work import ProcessUnits

__all__ = ["IndexJob", "build"]


def build(pipeline: beam.Pipeline, job: IndexJob, run: Run) -> PValue:
    return pipeline | "Index" >> ProcessUnits(job, run) | "Commit" >> CommitOutput(job, run)
