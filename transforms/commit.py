"""The last steps of every job. Each is safe to retry."""

from collections.abc import Callable, Iterable

import apache_beam as beam

from ..core.tables.parquet import PARQUET
from ..core.work import packs
from ..core.work.claim import Status
from ..core.work.commit import Batch, Commit, begin_commit, commit_here, finish_commit, publish, sweep, switch
from ..core.work.failure import JobFailed
from ..core.work.job import Input
from ..core.work.ledger import Ledger
from ..core.work.receipts import Done
from ..core.work.run import Run
from ..core.work.spec import OutputSpec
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
            | FinishTables(spec, run)
            | Gather(Ledger)
            | "Begin" >> Step(begin_commit, run, spec, run)
            | "Publish" >> _InBatches(lambda commit: commit.to_publish, publish, run)
            | "Switch" >> Step(switch, run, run)
            | "Sweep" >> _InBatches(lambda commit: commit.to_sweep, sweep, run)
            | "Finish" >> Step(_finish, run, spec, run)
        )


class FinishTables(beam.PTransform):
    """`Ledger`s in, and out with merged shards in place of their fragments, and a shard for each empty table.

    Only the descriptions of fragments cross a shuffle. A retry finds the shards that are already staged.
    """

    def __init__(self, spec: OutputSpec, run: Run) -> None:
        super().__init__()
        self._spec, self._run = spec, run

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        spec, run = self._spec, self._run
        merged = (
            input_or_inputs
            | "Fragments" >> FlatMap(packs.by_table)
            | "By table" >> beam.GroupByKey()
            | "Pack" >> Step(lambda group: list(packs.form_packs(group[1], spec.shard_size)), run)
            | "Merge" >> Spread(packs.write_pack, run, spec, run, PARQUET)
        )
        empty = (
            input_or_inputs
            | Gather(packs.TablesSeen, of=lambda ledger: [packs.TablesSeen.of(ledger)])
            | "Write empty" >> Step(packs.write_empty_tables, run, spec, run, PARQUET)
        )
        return (input_or_inputs | "Rest" >> Step(packs.without_fragments, run), merged, empty) | beam.Flatten()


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


def _commit_here(ledger: Ledger, spec: OutputSpec, run: Run) -> Status:
    return _finish(commit_here(packs.finish_tables(ledger, spec, run, PARQUET), spec, run), spec, run)


def _finish(commit: Commit, spec: OutputSpec, run: Run) -> Status:
    status = finish_commit(commit, run)
    if status.committed and spec.on_reported and not run.awaited:
        spec.on_reported(run)
    if status.status:
        raise JobFailed.of(status.status, status.message)
    return status
