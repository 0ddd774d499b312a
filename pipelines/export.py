"""`scenebeam export`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.layouts.job import RecordsExportJob
from ..core.layouts.recipe import Recipe
from ..core.tables.job import TablesExportJob
from ..core.work.run import Run
from ..transforms.commit import CommitOutput
from ..transforms.steps import Step
from ..transforms.work import ProcessUnits
from . import index

__all__ = ["Recipe", "RecordsExportJob", "TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob | RecordsExportJob, run: Run) -> PValue:
    if isinstance(job, TablesExportJob):
        return index.build(pipeline, job, run)
    done = pipeline | "Export" >> ProcessUnits(job, run)
    documents = done | "Gather" >> beam.combiners.ToList() | "Conclude" >> Step(job.finish, run, run)
    return (done, documents) | "Commit" >> CommitOutput(job, run)
