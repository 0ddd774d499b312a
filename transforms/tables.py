"""The step between the units' work and the commit that gives every table its shards."""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from ..core.tables.parquet import PARQUET
from ..core.work import packs
from ..core.work.job import Job
from ..core.work.ledger import Ledger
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

        def locally(group: tuple[int, Iterable[Ledger]]) -> list[Ledger]:
            with reporting(run):
                return packs.finish_tables(list(group[1]), job, run, PARQUET)

        if run.workers:  # One process has every ledger, and each step of a graph costs it time on every rerun.
            return input_or_inputs | "Gather" >> beam.GroupBy(lambda _: 0) | "Finish" >> beam.FlatMap(locally)
        merged = (
            input_or_inputs
            | "Fragments" >> beam.FlatMap(packs.by_table)
            | "By table" >> beam.GroupByKey()
            | "Pack" >> beam.FlatMap(lambda group: packs.form_packs(group[1], job.shard_target()))
            | "Spread" >> beam.Reshuffle()
            | "Merge" >> Step(packs.write_pack, run, job, run, PARQUET)
        )
        empty = (
            input_or_inputs
            | "Tables seen" >> beam.Map(packs.TablesSeen.of)
            | "All tables" >> MergeAll(packs.TablesSeen)
            | "Write empty" >> Step(packs.write_empty_tables, run, job, run, PARQUET)
        )
        rest = input_or_inputs | "Rest" >> beam.Map(packs.without_fragments)
        return (rest, merged, empty) | "All" >> beam.Flatten()
