"""Writes scenes as Parquet tables, as training records or as a DGP dataset, and predictions as autolabels."""

import os

import apache_beam as beam

from ..core.dgp.autolabels import AutolabelWriter, Classes
from ..core.dgp.scan import SceneInput
from ..core.dgp.selection import SceneRef
from ..core.export.assembly import Recipe
from ..core.export.job import RecordsInput, RecordsOutcome, RecordsWork, describe_records
from ..core.export.records import LayoutName
from ..core.export.sinks import Format
from ..core.model.changes import Changes
from ..core.publish.job import CopyInput, CopyPart, DgpWork, NewDataset, finalize_dataset
from ..core.tables.catalog import Payloads
from ..core.tables.job import TablesOutcome, TablesPart, TablesWork, conclude_tables
from ..core.work.lease import Status
from ..core.work.run import SHARD_BYTES
from .steps import Gather, PCollection, Step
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


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(Status)
class WriteDgp(Writer[SceneRef, CopyInput, CopyPart, NewDataset]):
    """`SceneRef` in, one `Status` out. Writes what `export --format dgp` does."""

    def __init__(self, out: Out, changes: Changes | None = None) -> None:
        super().__init__(DgpWork(changes=changes or Changes()), out)

    def finalize(self, done: PCollection) -> PCollection:
        return done | Gather() | "List scenes" >> Step(finalize_dataset, self._run, self._work, self._run)


class WriteAutolabels(beam.PTransform):
    """`Prediction` in, the URL of each scene's `scene.json` out. The arguments are those of `write_autolabels`.

    Labels are written where they are made, and only their paths cross a shuffle. A retry writes the same files again.
    """

    def __init__(self, root: str | os.PathLike[str], model: str, classes: Classes) -> None:
        super().__init__()
        self._writer = AutolabelWriter(root, model, classes)

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        writer = self._writer
        return (
            input_or_inputs
            | "Store" >> beam.Map(lambda prediction: (writer.folder(prediction.scene), writer.store(prediction)))
            | "By scene" >> beam.GroupByKey()
            | "Publish" >> beam.MapTuple(lambda _, stored: writer.publish(stored))
        )
