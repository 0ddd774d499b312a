"""The last steps of every job. Each is safe to retry."""

from typing import Any

import apache_beam as beam

from ..core.work.claim import Status
from ..core.work.commit import Commit, begin_commit, finish_commit, publish
from ..core.work.failure import JobFailed
from ..core.work.job import Job
from ..core.work.ledger import Ledger
from ..core.work.run import Run
from .merging import MergeAll
from .steps import Step


class CommitOutput(beam.PTransform):
    """`Done` in, one `Status` out. A tuple adds collections of `Ledger`s after it, such as those of a job's documents.

    Commits only if every unit succeeded. The last step records the status in OUT, and fails the job if it is not 0.
    """

    def __init__(self, job: Job, run: Run) -> None:
        super().__init__()
        self._job, self._run = job, run

    def expand(self, input_or_inputs: Any) -> Any:
        job, run = self._job, self._run
        done, *ledgers = input_or_inputs if isinstance(input_or_inputs, tuple) else (input_or_inputs,)
        begun = (
            (done | "To ledger" >> beam.Map(lambda unit: Ledger.of(unit, run)), *ledgers)
            | "All" >> beam.Flatten()
            | "Merge" >> MergeAll(Ledger)
            | "Begin" >> Step(begin_commit, run, job, run)
        )
        published = (
            begun
            | "Batches" >> beam.FlatMap(Commit.batches)
            | "Spread" >> beam.Reshuffle()
            | "Publish" >> Step(publish, run, run)
        )
        return (
            (begun, published | "Wait" >> beam.Filter(lambda _: False))
            | "Both" >> beam.Flatten()
            | "When published" >> beam.GroupBy(lambda _: 0)
            | "Finish" >> Step(lambda group: _conclude(finish_commit(next(iter(group[1])), run)), run)
        )


def _conclude(status: Status) -> Status:
    if status.status:
        raise JobFailed.of(status.status, status.message)
    return status
