"""`scenebeam index`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.tables.job import IndexJob
from ..core.tables.training_ids import TrainingIds, keep_training_ids
from ..core.work.run import Run
from ..transforms.commit import CommitOutput
from ..transforms.merging import MergeAll
from ..transforms.steps import Step
from ..transforms.work import ProcessUnits, Results

__all__ = ["IndexJob", "build"]


def build(pipeline: beam.Pipeline, job: IndexJob, run: Run) -> PValue:
    done = pipeline | "Tables" >> ProcessUnits(job, run)
    verdict = (
        done
        | "Training ids" >> Results(job)
        | "Merge" >> MergeAll(TrainingIds)
        | "Compare" >> Step(keep_training_ids, run, run)
    )
    return (done, verdict) | "Commit" >> CommitOutput(job, run)
