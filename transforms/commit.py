"""The last steps of every job. Each is safe to retry."""

from collections.abc import Iterable

import apache_beam as beam

from ..core.work.claim import Status
from ..core.work.commit import Commit, begin_commit, finish_commit, publish, sweep, switch
from ..core.work.compaction import CompactionGroup, compact, compaction_groups, finish_tables
from ..core.work.failure import JobFailed
from ..core.work.ledger import Ledger
from ..core.work.receipts import Done
from ..core.work.run import Run
from ..core.work.spec import OutputSpec
from ..core.work.units import Input
from .adapter import PCollection
from .parallel import ForEach
from .steps import Gather, Step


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

        def groups(ledger: Ledger) -> Iterable[CompactionGroup]:
            return compaction_groups(ledger.fragments, spec.shard_size)

        return (
            input_or_inputs
            | Gather(Ledger, of=as_ledger)
            | "Compact" >> ForEach(groups, compact, run, spec, run, in_threads=True)
            | "Begin"
            >> Step(lambda done: begin_commit(finish_tables(done.given, done.result, spec, run), spec, run), run)
            | "Publish" >> ForEach(lambda commit: commit.to_publish, publish, run, run, in_threads=True)
            | "Switch" >> Step(lambda done: switch(done.given, run), run)
            | "Sweep" >> ForEach(lambda commit: commit.to_sweep, sweep, run, run, in_threads=True)
            | "Finish" >> Step(lambda done: _finish(done.given, spec, run), run)
        )


def _finish(commit: Commit, spec: OutputSpec, run: Run) -> Status:
    status = finish_commit(commit, run)
    if status.committed and spec.on_reported and not run.awaited:
        spec.on_reported(run)
    if status.status:
        raise JobFailed.of(status.status, status.message)
    return status
