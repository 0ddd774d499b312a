"""The last steps of every job. Each is safe to retry."""

from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from ..core.work.claim import Status
from ..core.work.commit import Batch, Commit, begin_commit, finish_commit, publish, sweep, switch
from ..core.work.failure import JobFailed
from ..core.work.job import Job
from ..core.work.ledger import Ledger
from ..core.work.run import Run
from .merging import MergeAll
from .steps import Step
from .tables import FinishTables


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
            | "Tables" >> FinishTables(job, run)
            | "Merge" >> MergeAll(Ledger)
            | "Begin" >> Step(begin_commit, run, job, run)
        )
        published = begun | "Publish" >> _InBatches(lambda commit: commit.to_publish, publish, run)
        switched = published | "Switch" >> Step(switch, run, run)
        swept = switched | "Sweep" >> _InBatches(lambda commit: commit.to_sweep, sweep, run)
        return swept | "Finish" >> Step(_conclude, run, job, run)


class _InBatches(beam.PTransform):
    """A `Commit` in, and the same out once the workers have done `call` to each of its batches."""

    def __init__(
        self, batches: Callable[[Commit], Iterable[Batch]], call: Callable[[Batch, Run], None], run: Run
    ) -> None:
        super().__init__()
        self._batches, self._call, self._run = batches, call, run

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        nothing = (
            input_or_inputs
            | "Batches" >> beam.FlatMap(self._batches)
            | "Spread" >> beam.Reshuffle()
            | "Do" >> Step(self._call, self._run, self._run)
            | "Wait" >> beam.Filter(lambda _: False)
        )
        return (
            (input_or_inputs, nothing)
            | "Both" >> beam.Flatten()
            | "When done" >> beam.GroupBy(lambda _: 0)
            | "Go on" >> beam.MapTuple(lambda _, commits: next(iter(commits)))
        )


def _conclude(commit: Commit, job: Job, run: Run) -> Status:
    status = finish_commit(commit, run)
    if status.committed and not run.awaited:
        job.mark_reported(run)
    if status.status:
        raise JobFailed.of(status.status, status.message)
    return status
