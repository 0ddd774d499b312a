"""DGP scenes in a pipeline of your own. These only read, so retries are harmless, and bad data raises `DataError`."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import apache_beam as beam
import msgspec
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint

from ..core.choosing import ChosenScenes
from ..core.dgp.inputs import offered_by, require_offered
from ..core.dgp.reader import read_samples
from ..core.dgp.scan import Span
from ..core.dgp.scene import Scene
from ..core.dgp.selection import SceneRef, Selection, Source
from ..core.model.sample import LoadedSample
from ..core.storage.files import Files
from ..core.tables.job import scene_table, table_named
from ..core.work.run import Run
from .steps import Gather, PCollection, Step
from .work import ListInputs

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

    def __init__(
        self, source: str | os.PathLike[str] | Source, selection: Selection | None = None, run: Run | None = None
    ) -> None:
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
