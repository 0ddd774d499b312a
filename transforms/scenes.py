"""DGP scenes in a pipeline of your own: reading them, which is harmless to retry, and writing them in each format."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import apache_beam as beam
import msgspec
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint

from ..core.choosing import ChosenScenes
from ..core.dgp.autolabels import AutolabelWriter, Classes
from ..core.dgp.inputs import Span, offered_by, require_offered
from ..core.dgp.reader import read_samples
from ..core.dgp.scene import Scene
from ..core.dgp.selection import SceneRef, Selection, Source
from ..core.export.assembly import Recipe
from ..core.export.job import RecordsWork
from ..core.export.records import LayoutName
from ..core.export.sinks import Format
from ..core.model.changes import Changes
from ..core.model.sample import LoadedSample
from ..core.publish.job import DgpWork
from ..core.storage.files import Files
from ..core.tables.catalog import Payloads
from ..core.tables.job import TablesWork, scene_table, table_named
from ..core.work.run import SHARD_BYTES, Run
from .steps import Gather, PCollection, Step
from .work import ListInputs, Location, Out, Writer

_ENCODER, _DECODER = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(SceneRef)
_ROW_TYPES = {
    pa.string(): str,
    pa.binary(): bytes,
    pa.bool_(): bool,
    pa.int32(): int,
    pa.int64(): int,
    pa.float64(): float,
}


class _SceneRefCoder(beam.coders.Coder):
    """Equal references give equal bytes, which pickle does not promise."""

    def encode(self, value: SceneRef) -> bytes:
        return _ENCODER.encode(value)

    def decode(self, encoded: bytes) -> SceneRef:
        return _DECODER.decode(encoded)

    def is_deterministic(self) -> bool:
        return True

    def to_type_hint(self) -> type[SceneRef]:
        return SceneRef


beam.coders.registry.register_coder(SceneRef, _SceneRefCoder)


@beam.typehints.with_output_types(SceneRef)
class ListScenes(ListInputs[SceneRef]):
    """A pipeline in, a `SceneRef` for each scene out. Each carries the `selection`, so later steps need not repeat it.

    `source` is as on the command line. A name in the selection that no scene has is an error. The scenes are spread
    over the workers, unless they go straight to a writer, whose `run` is given here too.
    """

    def __init__(self, source: Location | Source, selection: Selection | None = None, run: Run | None = None) -> None:
        source = source if isinstance(source, Source) else Source(os.fspath(source))
        super().__init__(ChosenScenes(source=source, selection=selection or Selection()), run)


class OverScenes(beam.PTransform):
    """Reads what its scenes were listed with, apart from any sensors, annotations or autolabels in `selection`."""

    def __init__(self, selection: Selection | None = None) -> None:
        super().__init__()
        self._selection = selection or Selection()

    def _selected(self, scenes: PCollection) -> PCollection:
        selection = self._selection
        given = {name: getattr(selection, name) for name in ("sensors", "annotations", "autolabels")}
        if not (names := {name: value for name, value in given.items() if value is not None}):
            return scenes
        scenes = scenes | "Select" >> Step(lambda ref: ref.selecting(replace(ref.selection, **names)), None)
        _ = (
            scenes
            | "Names" >> Step(offered_by, None)
            | "All names" >> Gather()
            | "Check" >> Step(require_offered, None, selection)
        )
        return scenes


@beam.typehints.with_input_types(SceneRef)
class ReadSamples(OverScenes):
    """`SceneRef` in, `(SceneRef, LoadedSample)` out. Samples hold sensor data: reduce them before a shuffle."""

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        read = beam.FlatMap(_read_samples).with_output_types(tuple[SceneRef, LoadedSample])
        return self._selected(input_or_inputs) | "Read" >> read


def _read_samples(ref: SceneRef) -> Iterator[tuple[SceneRef, LoadedSample]]:
    with Files() as files:
        span = Span.of(Scene(ref, files))
        for loaded in read_samples(span.scene, span.chosen, span.selection):
            yield ref, loaded


@beam.typehints.with_input_types(SceneRef)
class ReadTable(OverScenes):
    """`SceneRef` in, the rows of one table of `export` out. Only the files that it needs are read.

    They are dicts, or with `as_rows` Beam's own rows, which have a schema.
    """

    def __init__(self, table: str, selection: Selection | None = None, *, as_rows: bool = False) -> None:
        super().__init__(selection)
        self._table, self._as_rows = table_named(table), as_rows

    def default_label(self) -> str:
        return f"ReadTable({self._table.name})"

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        read = beam.FlatMap(_read_table, self._table.name).with_output_types(dict[str, beam.typehints.Any])
        rows = self._selected(input_or_inputs) | "Read" >> read
        if not self._as_rows:
            return rows
        fields = [(field.name, cast(type, _row_type(field.type))) for field in self._table.schema]
        row_type = RowTypeConstraint.from_fields(fields)
        return rows | "As rows" >> beam.Map(lambda row: beam.Row(**row)).with_output_types(row_type)


def _row_type(type_: pa.DataType) -> object:
    """Times, lists, structs and ids that may pass 2^63 stay the Python values that they are in a dict."""
    return _ROW_TYPES[type_] | None if type_ in _ROW_TYPES else beam.typehints.Any


def _read_table(ref: SceneRef, table: str) -> Iterator[dict[str, object]]:
    with Files() as files:
        yield from scene_table(Span.of(Scene(ref, files)), table_named(table))


@beam.typehints.with_input_types(SceneRef)
class WriteTables(Writer):
    """`SceneRef` in, one `Status` out. Writes what `export` does, or with `payloads="none"` what `index` does."""

    def __init__(self, out: Out, payloads: Payloads = "embed", shard_size: int = SHARD_BYTES) -> None:
        super().__init__(TablesWork(payloads=payloads, shard_size=shard_size), out)


@beam.typehints.with_input_types(SceneRef)
class WriteRecords(Writer):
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


@beam.typehints.with_input_types(SceneRef)
class WriteDgp(Writer):
    """`SceneRef` in, one `Status` out. Writes what `export --format dgp` does."""

    def __init__(self, out: Out, changes: Changes | None = None) -> None:
        super().__init__(DgpWork(changes=changes or Changes()), out)


class WriteAutolabels(beam.PTransform):
    """`Prediction` in, the URL of each scene's `scene.json` out. The arguments are those of `write_autolabels`.

    Labels are written where they are made, and only their paths cross a shuffle. A retry writes the same files again.
    """

    def __init__(self, root: Location, model: str, classes: Classes) -> None:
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
