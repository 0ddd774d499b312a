"""The one graph that every job is made of: list the inputs, plan, work, compact and commit.

Each step is safe to retry.
"""

import os
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, Generic

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, PBegin

from ..core.errors import UsageError
from ..core.storage import urls
from ..core.work.commit import Commit, begin_commit, finish_commit, publish, sweep, switch
from ..core.work.job import InputSource, Job, Part, R, Result, Work, join_pieces, process_unit, reusable_on_disk
from ..core.work.lease import Status
from ..core.work.pending_commit import CompactionGroup, PendingCommit, compact, compaction_groups, finish_tables
from ..core.work.plan import checked, find_batches, make_plan, start_work, take_inventory
from ..core.work.pool import dismiss_workers, map_in_processes
from ..core.work.receipts import Done, Receipt
from ..core.work.run import In, Input, JobFailed, OutputSpec, Run, Unit, digest, watchers
from .steps import FlatMap, FlatStep, ForEach, Gather, ListStep, PCollection, Step

Location = str | os.PathLike[str]
Out = Location | Run
"""A folder to write, or a `Run`, which also says how."""


class CommitOutput(beam.PTransform):
    """One or several collections of `Done` or `PendingCommit` in, one `Status` out.

    Commits only if every unit succeeded. The last step records the status in OUT, and fails the job if it is not 0.
    """

    def __init__(self, spec: OutputSpec, run: Run) -> None:
        super().__init__()
        self._spec, self._run = spec, run

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        spec, run = self._spec, self._run

        def as_pending(item: Done[Input] | PendingCommit) -> list[PendingCommit]:
            return [item if isinstance(item, PendingCommit) else PendingCommit.of(item, run)]

        def groups(pending: PendingCommit) -> Iterable[CompactionGroup]:
            return compaction_groups(pending.small_files, spec.shard_size)

        return (
            input_or_inputs
            | Gather(PendingCommit, of=as_pending)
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


def _label(transform: beam.PTransform, run: Run) -> str:
    """Jobs on one pipeline write different folders, so their steps get different names."""
    return f"{type(transform).__name__}({urls.name(run.out)}-{digest(run.out)[:6]})"


class ListInputs(beam.PTransform, Generic[R]):
    """A pipeline in, a listed reference to each input of a source out.

    They are spread over the workers, unless they are for a `run`, whose writer would only gather them again.
    In place of the pipeline, a collection of one element makes it wait for that.
    """

    def __init__(self, source: InputSource[R], run: Run | None = None) -> None:
        super().__init__()
        self._source, self._run = source, run

    def default_label(self) -> str:
        return _label(self, self._run) if self._run else type(self).__name__

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        source, run = self._source, self._run
        start = input_or_inputs | beam.Impulse() if isinstance(input_or_inputs, PBegin) else input_or_inputs
        refs = (
            start
            | "List" >> ForEach(lambda _: find_batches(source), source.with_listings, run, run.out if run else "")
            | "Check" >> FlatStep(lambda listed: checked(listed.result, source), run)
        )
        return refs if run else refs | beam.Reshuffle()


def _require_some(_: object, counts: list[int], work: Work[R, In, Part, Result]) -> None:
    """Without references no other step runs, and the job would seem to have succeeded."""
    if not counts:
        raise UsageError(f"there are no {work.spec().noun}s to write: the collection is empty")


def _counted(unit: Unit[In], receipt: Receipt, run: Run) -> tuple[str, Done[In]]:
    """Counts a unit as done, and gives it a key that it shares only with other pieces of its input."""
    done = Done.of(unit, receipt, run)
    counts = {
        "scenes": len(unit.inputs) if unit.piece == 0 else 0,
        "samples": receipt.samples,
        "units": 1,
        "units_reused": int(done.reused),
        "files": 0 if done.reused else receipt.files_read,
        "bytes": 0 if done.reused else receipt.bytes_read,
        "rejects": len(receipt.problems),
    }
    for name, number in counts.items():
        Metrics.counter("scenebeam", name).inc(number)
    for watcher in watchers:
        watcher.advance(len(unit.inputs) / unit.pieces, unit.size)
    return digest(unit.place), done


class ProcessUnits(beam.PTransform):
    """Lists of units in, a keyed `Done` out for each. Unlike those of `ForEach`, its results are not gathered."""

    def __init__(self, work: Work[R, In, Part, Result], run: Run) -> None:
        super().__init__()
        self._work, self._run = work, run

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        work, run, keyed = self._work, self._run, tuple[str, Done]

        def in_pool(units: list[Unit[Any]]) -> Iterator[tuple[str, Done[Input]]]:
            """A process takes half a second to start, so the pool is started only once a unit cannot be reused."""
            for number, unit in enumerate(units):
                if (receipt := reusable_on_disk(unit, work, run)) is None:
                    for finished in map_in_processes(process_unit, units[number:], run.workers, work, run):
                        yield _counted(*finished, run)
                    break
                yield _counted(unit, receipt, run)
            dismiss_workers()

        if run.workers:
            return input_or_inputs | "In pool" >> FlatStep(in_pool, run).with_output_types(keyed)
        do = Step(lambda unit: _counted(unit, process_unit(unit, work, run), run), run).with_output_types(keyed)
        return input_or_inputs | "Deal" >> FlatMap(iter) | beam.Reshuffle() | "Do" >> do


@beam.typehints.with_output_types(Status)
class Writer(beam.PTransform):
    """References in, one `Status` out: does or reuses the units of some work, writes its documents, and commits.

    Only references, receipts and summaries cross a shuffle. Shards wait under `OUT/_work/` for `CommitOutput`.
    A status other than 0 fails the pipeline. A retry, or a later run, reuses whatever is done.
    """

    def __init__(self, work: Work[R, In, Part, Result], out: Out) -> None:
        super().__init__()
        self._work = work
        self._run = out if isinstance(out, Run) else Run(out=os.fspath(out))

    def default_label(self) -> str:
        return _label(self, self._run)

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        work, run = self._work, self._run
        refs = input_or_inputs | "Inputs" >> Gather()
        counts = AsList(refs | "Count" >> Step(len, None))
        _ = refs.pipeline | "Start" >> beam.Impulse() | "Require some" >> Step(_require_some, run, counts, work)
        batches = refs | "Cost" >> ListStep(take_inventory, run, work)
        if type(work).infer_schema is not Work.infer_schema:
            batches = (
                batches
                | "Infer schema" >> ForEach(iter, work.infer_schema, run)
                | "Inferred" >> ListStep(attrgetter("result"), run)
            )
        done = (
            batches
            | "Plan" >> ListStep(lambda found: start_work(make_plan(found, work, run), work, run), run)
            | "Work" >> ProcessUnits(work, run)
            | "By input" >> beam.GroupByKey()
            | "Join" >> FlatStep(lambda group: join_pieces(group[1], work, run), run).with_output_types(Done)
        )
        return (done, self._documents(done)) | CommitOutput(work.spec(), run)

    def _documents(self, done: PCollection) -> PCollection:
        """`Done` in, `PendingCommit`s out, with the job's documents and its verdict."""
        work, run = self._work, self._run
        gather = Gather(work.result_type, of=lambda each: work.results_of([each])) if work.merges_results else Gather()
        return done | gather | "Finalize" >> Step(work.finalize, run, run)


def build(pipeline: beam.Pipeline, job: Job[R, In, Part, Result], run: Run) -> PCollection:
    """Adds a whole job to a pipeline, if the job's work writes its own documents."""
    return pipeline | ListInputs(job.inputs, run) | Writer(job.work, run)
