"""`scenebeam export`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.tables.job import TablesExportJob
from ..core.work.run import Run
from ..transforms.work import CommitOutput, ProcessUnits

__all__ = ["TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob, run: Run) -> PValue:
    return pipeline | "Export" >> ProcessUnits(job, run) | "Commit" >> CommitOutput(job, run)
