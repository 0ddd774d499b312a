"""The steps that every job is made of. Each is safe to retry."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import PBegin, PCollection

from ..core.errors import ScenebeamError
from ..core.work import progress
from ..core.work.claim import Status, record_status
from ..core.work.commit import Commit, begin_commit, finish_commit, publish
from ..core.work.failure import JobFailed
from ..core.work.job import Job
from ..core.work.ledger import Ledger
from ..core.work.plan import plan_units, survey_batch, survey_batches
from ..core.work.pool import map_in_processes
from ..core.work.receipts import Done, join_pieces, process_unit
from ..core.work.run import Run
from .merging import MergeAll


@contextmanager
def reporting(run: Run) -> Iterator[None]:
    """Lets one of our errors out of a pipeline with its status. A remote job, which may have no driver, records it."""
    try:
        yield
    except ScenebeamError as error:
        if not run.workers:
            with suppress(ScenebeamError):
                record_status(run, error.status, str(error))
        raise JobFailed.because(error) from error


def Step(call: Callable[..., Any], run: Run, *args: Any) -> beam.PTransform:
    """`beam.Map(call, *args)` for a step of a job, whose errors keep their exit status."""

    def step(element: Any) -> Any:
        with reporting(run):
            return call(element, *args)

    return beam.Map(step)


class _Spread(beam.PTransform):
    """`call(element, job, run)` on every worker there is: the run's pool of local processes, or else the runner's."""

    def __init__(self, call: Callable[[Any, Job, Run], Any], job: Job, run: Run) -> None:
        super().__init__()
        self._call, self._job, self._run = call, job, run

    def expand(self, input_or_inputs: PCollection) -> Any:
        call, job, run = self._call, self._job, self._run

        def in_pool(elements: list[Any]) -> Iterator[Any]:
            with reporting(run):
                yield from map_in_processes(call, elements, run.workers, job, run)

        if run.workers:
            return input_or_inputs | "Hand to pool" >> beam.FlatMap(in_pool)
        return (
            input_or_inputs
            | "Unpack" >> beam.FlatMap()
            | "Spread" >> beam.Reshuffle()
            | "Do" >> Step(call, run, job, run)
        )


class _JobStep(beam.PTransform):
    def __init__(self, job: Job, run: Run) -> None:
        super().__init__()
        self._job, self._run = job, run


class ProcessUnits(_JobStep):
    """A pipeline in, a `Done` for each unit out. Surveys the source, claims OUT, and does or reuses the units.

    Only references, receipts and summaries cross a shuffle. Shards wait under `OUT/_work/` for `CommitOutput`.
    """

    def expand(self, input_or_inputs: PBegin) -> Any:
        job, run = self._job, self._run
        done = (
            input_or_inputs
            | "Start" >> beam.Impulse()
            | "List" >> Step(lambda _: survey_batches(job), run)
            | "Survey" >> _Spread(survey_batch, job, run)
            | "Gather" >> beam.combiners.ToList()
            | "Plan" >> Step(plan_units, run, job, run)
            | "Work" >> _Spread(process_unit, job, run)
            | "Count" >> beam.Map(_count)
        )
        joined = (
            done
            | "Pieces" >> beam.Filter(lambda unit: unit.is_piece)
            | "By input" >> beam.GroupBy(lambda piece: piece.unit.inputs[0].name)
            | "Join" >> Step(lambda group: list(join_pieces(group[1], job, run)), run)
            | "Unpack" >> beam.FlatMap()
        )
        return (done | "Whole" >> beam.Filter(lambda unit: not unit.is_piece), joined) | "All" >> beam.Flatten()


def _count(done: Done) -> Done:
    unit, receipt = done.unit, done.receipt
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
    progress.announce(progress.Advanced(len(unit.inputs) / unit.pieces, unit.size))
    return done


class Results(beam.PTransform):
    """`Done` in, the job's `Result` for each unit of whole inputs out."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def expand(self, input_or_inputs: PCollection) -> Any:
        job = self._job
        return input_or_inputs | "Decode" >> beam.FlatMap(lambda done: [] if done.is_piece else [done.result(job)])


class CommitOutput(_JobStep):
    """`Done` in, one `Status` out. A tuple adds collections of `Ledger`s after it, such as those of a job's documents.

    Commits only if every unit succeeded. The last step records the status in OUT, and fails the job if it is not 0.
    """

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
