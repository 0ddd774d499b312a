"""The last steps of every job. Each is safe to retry."""

from collections.abc import Callable, Iterable

import apache_beam as beam

from ..core.work.claim import Status
from ..core.work.commit import Batch, Commit, begin_commit, commit_here, finish_commit, publish, sweep, switch
from ..core.work.compaction import compact, compaction_groups, finish_tables
from ..core.work.failure import JobFailed
from ..core.work.ledger import Ledger
from ..core.work.receipts import Done
from ..core.work.run import Run
from ..core.work.spec import OutputSpec
from ..core.work.units import Input
from .adapter import FlatMap, PCollection
from .steps import Gather, Spread, Step


class CommitOutput(beam.PTransform):
    """One or several collections of `Done` or `Ledger` in, one `Status` out.

    Commits only if every unit succeeded. The last step records the status in OUT, and fails the job if it is not 0.
    """

    def __init__(self, spec: OutputSpec, run: Run) -> None:
        super().__init__()
        self._spec, self._run = spec, run

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        spec, run = self._spec, self._run

        def as_ledger(item: Done[Input] | Ledger) -> list[Ledger]:
            return [item if isinstance(item, Ledger) else Ledger.of(item, run)]

        if run.workers:  # One process has every ledger, and each stage of a graph costs it time on every rerun.
            return input_or_inputs | Gather(Ledger, of=as_ledger) | "Commit" >> Step(_commit_here, run, spec, run)
        collections = input_or_inputs if isinstance(input_or_inputs, tuple) else (input_or_inputs,)
        return (
            tuple(items | f"Ledgers {number}" >> FlatMap(as_ledger) for number, items in enumerate(collections))
            | beam.Flatten()
            | Gather(Ledger)
            | "Compact" >> Step(_compact, run, spec, run)
            | "Begin" >> Step(begin_commit, run, spec, run)
            | "Publish" >> _InBatches(lambda commit: commit.to_publish, publish, run)
            | "Switch" >> Step(switch, run, run)
            | "Sweep" >> _InBatches(lambda commit: commit.to_sweep, sweep, run)
            | "Finish" >> Step(_finish, run, spec, run)
        )


class _InBatches(beam.PTransform):
    """A `Commit` in, and the same out once the workers have done `call` to each of its batches."""

    def __init__(
        self, batches: Callable[[Commit], Iterable[Batch]], call: Callable[[Batch, Run], None], run: Run
    ) -> None:
        super().__init__()
        self._batches, self._call, self._run = batches, call, run

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        run = self._run
        done = input_or_inputs | "Batches" >> Step(self._batches, run) | Spread(self._call, run, run)
        return (input_or_inputs, done) | Gather() | "Go on" >> FlatMap(lambda found: filter(None, found))


def _compact(ledger: Ledger, spec: OutputSpec, run: Run) -> Ledger:
    groups = compaction_groups(ledger.fragments, spec.shard_size)
    return finish_tables(ledger, [compact(group, spec, run) for group in groups], spec, run)


def _commit_here(ledger: Ledger, spec: OutputSpec, run: Run) -> Status:
    return _finish(commit_here(_compact(ledger, spec, run), spec, run), spec, run)


def _finish(commit: Commit, spec: OutputSpec, run: Run) -> Status:
    status = finish_commit(commit, run)
    if status.committed and spec.on_reported and not run.awaited:
        spec.on_reported(run)
    if status.status:
        raise JobFailed.of(status.status, status.message)
    return status
