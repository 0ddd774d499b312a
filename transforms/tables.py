"""Scenes as Parquet tables, or as records to train on."""

import apache_beam as beam

from ..core.dgp.job import SceneInput
from ..core.dgp.ref import SceneRef
from ..core.export.description import Format
from ..core.export.job import RecordsInput, RecordsWork, describe_records
from ..core.export.outcome import RecordsOutcome
from ..core.export.recipe import Recipe
from ..core.export.records import LayoutName
from ..core.model.changes import Changes
from ..core.tables.job import TablesOutcome, TablesPart, TablesWork, conclude_tables
from ..core.tables.rows import Payloads
from ..core.work.claim import Status
from ..core.work.spec import SHARD_BYTES
from .adapter import PCollection
from .steps import Gather, Step
from .work import Out, Writer


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(Status)
class WriteTables(Writer[SceneRef, SceneInput, TablesPart, TablesOutcome]):
    """`SceneRef` in, one `Status` out. Writes what `export` does, or with `payloads="none"` what `index` does."""

    def __init__(self, out: Out, payloads: Payloads = "embed", shard_size: int = SHARD_BYTES) -> None:
        super().__init__(TablesWork(payloads=payloads, shard_size=shard_size), out)

    def finalize(self, done: PCollection) -> PCollection:
        work, run = self._work, self._run
        outcome = done | Gather(TablesOutcome, of=lambda each: each.results(work))
        return outcome | "Finalize" >> Step(conclude_tables, run, run)


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(Status)
class WriteRecords(Writer[SceneRef, RecordsInput, RecordsOutcome, RecordsOutcome]):
    """`SceneRef` in, one `Status` out. Writes what `export` does with this `layout` and `format`."""

    def __init__(
        self,
        out: Out,
        layout: LayoutName = "samples",
        format: Format = "parquet",
        recipe: Recipe | None = None,
        shard_size: int = SHARD_BYTES,
        changes: Changes | None = None,
    ) -> None:
        recipe, changes = recipe or Recipe(), changes or Changes()
        work = RecordsWork(layout=layout, format=format, recipe=recipe, shard_size=shard_size, changes=changes)
        super().__init__(work, out)

    def finalize(self, done: PCollection) -> PCollection:
        return done | Gather() | "Describe" >> Step(describe_records, self._run, self._work, self._run)
