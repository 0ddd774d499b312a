"""The steps that every job is made of. Each is safe to retry."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, PBegin, PCollection

from ..core.tables.parquet import PARQUET
from ..core.work import progress
from ..core.work.earlier import FoundPacks, pack_receipt_paths, valid_pack_receipt
from ..core.work.job import Inventory, Job, Unit
from ..core.work.plan import plan_units, survey_batch, survey_batches
from ..core.work.pool import map_in_processes
from ..core.work.receipts import Done, join_pieces, process_unit
from ..core.work.run import Run
from .steps import Step, reporting


class _Spread(beam.PTransform):
    """`call(element, *args)` on every worker there is: the run's pool of local processes, or else the runner's."""

    def __init__(self, call: Callable[..., Any], run: Run, *args: Any) -> None:
        super().__init__()
        self._call, self._run, self._args = call, run, args

    def expand(self, input_or_inputs: PCollection) -> Any:
        call, run, args = self._call, self._run, self._args

        def in_pool(elements: list[Any]) -> Iterator[Any]:
            with reporting(run):
                yield from map_in_processes(call, elements, run.workers, *args)

        if run.workers:
            return input_or_inputs | "Hand to pool" >> beam.FlatMap(in_pool)
        return (
            input_or_inputs | "Unpack" >> beam.FlatMap() | "Spread" >> beam.Reshuffle() | "Do" >> Step(call, run, *args)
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
        start = input_or_inputs | "Start" >> beam.Impulse()
        side_inputs = []
        if run.full:  # It checks the hash of every merged shard, which is too much for the one worker that plans.
            paths: Any = start | "List packs" >> Step(lambda _: pack_receipt_paths(run), run)
            side_inputs.append(AsList(paths | "Check packs" >> _Spread(valid_pack_receipt, run, run)))

        def plan(surveyed: tuple[int, Iterable[Inventory]], packs: FoundPacks = None) -> list[Unit]:
            with reporting(run):
                return plan_units(list(surveyed[1]), job, run, packs)

        done = (
            start
            | "List" >> Step(lambda _: survey_batches(job), run)
            | "Survey" >> _Spread(survey_batch, run, job, run)
            | "Gather" >> beam.GroupBy(lambda _: 0)
            | "Plan" >> beam.Map(plan, *side_inputs)
            | "Work" >> _Spread(process_unit, run, job, run, PARQUET)
            | "Count" >> beam.Map(_count)
        )
        joined = (
            done
            | "Pieces" >> beam.Filter(lambda unit: unit.is_piece)
            | "By input" >> beam.GroupBy(lambda piece: piece.unit.inputs[0].name)
            | "Join" >> Step(lambda group: list(join_pieces(group[1], job, run, PARQUET)), run)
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
