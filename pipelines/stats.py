"""`scenebeam stats`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.stats.job import StatsJob, Summary, write_statistics
from ..core.work.run import Run
from ..transforms.merging import MergeAll
from ..transforms.work import CommitOutput, ProcessUnits, Results, Step

__all__ = ["StatsJob", "build"]


def build(pipeline: beam.Pipeline, job: StatsJob, run: Run) -> PValue:
    done = pipeline | "Measure" >> ProcessUnits(job, run)
    documents = (
        done | "Summaries" >> Results(job) | "Merge" >> MergeAll(Summary) | "Write" >> Step(write_statistics, run, run)
    )
    return (done, documents) | "Commit" >> CommitOutput(job, run)
