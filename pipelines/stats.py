"""`scenebeam stats`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.report import render
from ..core.stats.job import StatsJob, Summary, write_statistics
from ..core.work.ledger import Ledger
from ..core.work.run import Run
from ..core.work.staging import stage_bytes
from ..transforms.commit import CommitOutput
from ..transforms.merging import MergeAll
from ..transforms.steps import Step
from ..transforms.work import ProcessUnits, Results

__all__ = ["StatsJob", "build"]


def _write(summary: Summary, run: Run) -> Ledger:
    page = stage_bytes(run, "report.html", render(summary.total))
    return write_statistics(summary, run).absorb([Ledger(files=[page])])


def build(pipeline: beam.Pipeline, job: StatsJob, run: Run) -> PValue:
    done = pipeline | "Measure" >> ProcessUnits(job, run)
    skipped = done | "Skipped" >> beam.Map(lambda unit: Summary.of_skipped(unit.receipt.problems))
    documents = (
        (done | "Summaries" >> Results(job), skipped)
        | "All" >> beam.Flatten()
        | "Merge" >> MergeAll(Summary)
        | "Write" >> Step(_write, run, run)
    )
    return (done, documents) | "Commit" >> CommitOutput(job, run)
