"""`scenebeam export`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.layouts.job import Outcome, RecordsExportJob, describe_records
from ..core.layouts.recipe import Recipe
from ..core.tables.job import TablesExportJob
from ..core.work.run import Run
from ..transforms.commit import CommitOutput
from ..transforms.merging import MergeAll
from ..transforms.steps import Step
from ..transforms.work import ProcessUnits, Results

__all__ = ["Recipe", "RecordsExportJob", "TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob | RecordsExportJob, run: Run) -> PValue:
    done = pipeline | "Export" >> ProcessUnits(job, run)
    if isinstance(job, TablesExportJob):
        return done | "Commit" >> CommitOutput(job, run)
    documents = (
        done
        | "Outcomes" >> Results(job)
        | "Merge" >> MergeAll(Outcome)
        | "Describe" >> Step(describe_records, run, job, run)
    )
    return (done, documents) | "Commit" >> CommitOutput(job, run)
