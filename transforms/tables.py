"""The step between the units' work and the commit that gives every table its shards."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from ..core.tables.parquet import PARQUET
from ..core.work import packs
from ..core.work.job import Job
from ..core.work.ledger import Ledger
from ..core.work.pool import map_in_threads
from ..core.work.run import Run
from .merging import MergeAll
from .steps import Step, reporting


class FinishTables(beam.PTransform):
    """`Ledger`s in, and out with merged shards in place of their fragments, and a shard for each empty table.

    Only the descriptions of fragments cross a shuffle. A retry finds the shards that are already staged.
    """

    def __init__(self, job: Job, run: Run) -> None:
        super().__init__()
        self._job, self._run = job, run

    def expand(self, input_or_inputs: PCollection) -> Any:
        job, run = self._job, self._run

        def in_threads(all_packs: list[packs.Pack]) -> Iterator[Ledger]:
            """Arrow does the work without the interpreter's lock, and processes would cost a rerun their start."""
            with reporting(run):
                yield from map_in_threads(packs.write_pack, all_packs, run.workers, job, run, PARQUET)

        formed = (
            input_or_inputs
            | "Fragments" >> beam.FlatMap(packs.by_table)
            | "By table" >> beam.GroupByKey()
            | "Pack" >> beam.FlatMap(lambda group: packs.form_packs(group[1], job.shard_target()))
        )
        if run.workers:
            merged = formed | "Gather" >> beam.combiners.ToList() | "Merge" >> beam.FlatMap(in_threads)
        else:
            merged = formed | "Spread" >> beam.Reshuffle() | "Merge" >> Step(packs.write_pack, run, job, run, PARQUET)
        empty = (
            input_or_inputs
            | "Tables seen" >> beam.Map(packs.TablesSeen.of)
            | "All tables" >> MergeAll(packs.TablesSeen)
            | "Write empty" >> Step(packs.write_empty_tables, run, job, run, PARQUET)
        )
        rest = input_or_inputs | "Rest" >> beam.Map(packs.without_fragments)
        return (rest, merged, empty) | "All" >> beam.Flatten()
