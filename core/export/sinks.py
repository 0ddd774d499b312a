"""The files of an export of records: shards in either format, the table that says where each record is, and
`features.json`, which says what the records hold.

Parquet is laid out for shuffled reading, which costs a whole row group for each record. A shard's footer describes all
of its row groups, so it is too slow to parse for each record, and too large to keep for every shard. Each row group is
therefore followed by a footer of its own. Other readers use the shard's footer, and never look between row groups.
"""

import io
from collections import defaultdict
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .. import tfrecord
from ..columns import INT64, SPLIT, TEXT, Row, Table, column
from ..limits import MB
from ..model.changes import Changes
from ..tables import catalog
from ..work.manifest import FORMAT_VERSION, pretty_json
from ..work.parquet import Drafts, stored_leaves
from ..work.run import Unit
from ..work.workspace import ShardName, Workspace
from .assembly import Recipe, require_record_fits
from .examples import Examples
from .records import MATRICES, REVISION, DatasetSchema, Fields, Layout, LayoutName, SensorSchema

ROW_GROUP_BYTES = MB
"""A record of over half this is a row group by itself. Each costs about 20 kB of footers, so smaller ones share."""

_LEAST_RECORD_BYTES = 512  # Keys and matrices, which the size that comes with a record leaves out.
_LONGEST_SKIP = 16 * MB
_LIST = ".list.element"

FEATURES = "features.json"
Format = Literal["parquet", "tfrecord"]


def _is_large_array(path: str, type_: pa.DataType) -> bool:
    """Numbers for each point or pixel, and not a matrix or a field of objects."""
    column = path.removesuffix(_LIST)
    if column == path or pa.types.is_string(type_) or column.rpartition(".")[2] in (*MATRICES, "distortion"):
        return False
    return _LIST not in column or "other_channels" in column


def _options(table: Table) -> dict[str, Any]:
    """Every row group pays for each of some hundred columns' codecs, dictionaries and statistics.

    So beside sensor data only the large arrays are compressed, with their floats split into byte planes. LZ4 leaves a
    record 6% larger than zstd would, and is a fifth faster to write and to read.
    """
    leaves = [leaf for field in table.schema for leaf in stored_leaves(field.name, field.type)]
    arrays = {path for path, type_ in leaves if _is_large_array(path, type_)}
    has_sensor_data = any(path.endswith(("image.encoded", "point_cloud.points")) for path, _ in leaves)
    compressed = arrays if has_sensor_data else {path for path, type_ in leaves if not pa.types.is_binary(type_)}
    return {
        "compression": dict.fromkeys(compressed, "lz4" if has_sensor_data else "zstd"),
        "use_byte_stream_split": [path for path, type_ in leaves if path in arrays and pa.types.is_floating(type_)],
        "use_dictionary": False,
        "write_statistics": [SPLIT.name, "scene", "sample", "sensor", "timestamp"],
        "write_batch_size": 8192,
    }


class RowGroupPlace(NamedTuple):
    """In its shard: a row group's first row, its first byte, and the byte range of its own footer."""

    first_row: int
    start: int
    footer: int
    end: int


class RecordShards:
    """Takes records in order, and writes them to one shard for each split that `drafts` gives.

    `places` has, for each split, the position of each record in its shard and, in Parquet, its row group.
    """

    def __init__(self, layout: Layout, format_: str, drafts: Drafts) -> None:
        self.rows = 0
        self.places: defaultdict[str, list[tuple[int, RowGroupPlace | None]]] = defaultdict(list)
        self.drafts, self._table, self._options = drafts, layout.table, _options(layout.table)
        self._examples = Examples(layout) if format_ == "tfrecord" else None
        self._footers: dict[str, pq.FileMetaData] = {}
        self._pending: list[tuple[object, ...]] = []
        self._pending_bytes = 0

    def append(self, record: Fields, size: int) -> None:
        self.rows += 1
        if self._examples:
            drafts = self.drafts()
            for (split, draft), payload in zip(drafts.items(), self._examples.serialize(record, drafts), strict=True):
                self.places[split].append((draft.size, None))
                draft.write(tfrecord.frame(payload))
            return
        size = max(size, _LEAST_RECORD_BYTES)
        is_large = size > ROW_GROUP_BYTES / 2
        if is_large or self._pending_bytes + size > ROW_GROUP_BYTES:
            self._write_pending()
        self._pending.append(tuple(record.get(column.name) for column in self._table.columns))
        self._pending_bytes += size
        if is_large:
            self._write_pending()

    def _write_pending(self) -> None:
        if self._pending:
            group = self._table.batch(self._pending)
            for split in self.drafts():
                place = self._write_row_group(split, group.add_column(0, SPLIT.name, pa.repeat(split, len(group))))
                self.places[split] += [(place.first_row + row, place) for row in range(len(group))]
            self._pending, self._pending_bytes = [], 0

    def _write_row_group(self, split: str, group: pa.Table) -> RowGroupPlace:
        """Arrow cannot append to a file. So it writes a new one, of which we discard as much as the shard has."""
        draft = self.drafts()[split]
        if split not in self._footers:
            pq.write_metadata(self._table.schema, empty := io.BytesIO())
            self._footers[split] = pq.read_metadata(empty)
            draft.write(b"PAR1")
        start, sink, kept = draft.size, SimpleNamespace(write=len, closed=False), io.BytesIO()
        stream = pa.PythonFile(sink, "w")
        with pq.ParquetWriter(stream, group.schema, store_schema=False, **self._options) as writer:
            while missing := start - stream.tell():
                stream.write(np.empty(min(missing, _LONGEST_SKIP), np.uint8))
            sink.write = kept.write
            writer.write_table(group, len(group))
            own_footer = stream.tell()
        draft.write(kept.getvalue())
        place = RowGroupPlace(self._footers[split].num_rows, start, own_footer, draft.size)
        self._footers[split].append_row_groups(writer.writer.metadata)
        return place

    def close(self) -> None:
        self._write_pending()
        for split in list(self._footers):
            self._footers.pop(split).write_metadata_file(footer := io.BytesIO())
            self.drafts()[split].write(footer.getvalue())


class Description(msgspec.Struct, kw_only=True):
    """`columns` gives the sensor and time step of each column of `samples`. Only TFRecord has `features`.

    `revision` says which columns the records have: see `REVISION`.
    """

    format_version: int = FORMAT_VERSION
    revision: int = 0
    layout: LayoutName
    format: Format
    recipe: Recipe
    changes: Changes = Changes()
    sensors: dict[str, SensorSchema]
    classes: dict[str, dict[int, str]]
    columns: dict[str, dict[str, object]]
    features: dict[str, dict[str, object]]


def features_json(name: LayoutName, format_: Format, schema: DatasetSchema, recipe: Recipe, changes: Changes) -> bytes:
    layout = Layout(name, schema, recipe)
    description = Description(
        revision=REVISION,
        layout=name,
        format=format_,
        recipe=recipe,
        changes=changes,
        sensors=msgspec.to_builtins(schema.sensors, order="sorted"),  # This sorts their sets.
        classes=schema.numbering,
        columns={column: slot._asdict() for column, slot in layout.slots.items()},
        features=Examples(layout).describe() if format_ == "tfrecord" else {},
    )
    return pretty_json(description)


_ROW_GROUP = pa.struct(dict.fromkeys(RowGroupPlace._fields, INT64))


class PlaceRow(Row):
    """A record of the `samples` or `frames` layout."""

    scene: catalog.SceneName
    sample: catalog.SampleNumber
    sensor: Annotated[str | None, column(TEXT, "As the scene spells it. Null in the `samples` layout.")]
    shard: Annotated[str, column(TEXT, "The file that holds it, from the output's folder.")]
    position: Annotated[int, column(INT64, "Its row in a Parquet shard, or its first byte in a TFRecord shard.")]
    row_group: Annotated[RowGroupPlace | None, column(_ROW_GROUP, "Where its Parquet row group and footer are.")]


RECORDS = Table.of("records", PlaceRow)


class RecordWriter:
    """A unit is planned by the bytes that it reads. It writes several shards where its records are much larger.

    Accumulation, and arrays that their files held compressed, make them so.
    """

    def __init__(self, layout: Layout, format_: str, shard_size: int, unit: Unit, space: Workspace) -> None:
        self._layout, self._format, self._shard_size = layout, format_, shard_size
        self._unit, self._space = unit, space
        self._sink: RecordShards | None = None
        self._listed: list[tuple[str, int, str | None]] = []
        self._earlier_bytes = 0

    def add(self, record: Fields, size: int, sensor: str | None = None) -> None:
        """`size` is roughly the record's bytes."""
        require_record_fits(size, record["scene"], record["sample"])
        if self._sink is None:
            make = partial(RecordShards, self._layout, self._format)
            self._sink = self._space.open(self._layout.table.name, self._format, make)
        self._sink.append(record, size)
        self._listed.append((record["scene"], record["sample"], sensor))
        if self._is_full(written := max(draft.size for draft in self._sink.drafts().values())):
            self._earlier_bytes += written
            self.finish_shard()

    def _is_full(self, written: int) -> bool:
        """A shard takes up to half as much again, rather than leave a small one after it."""
        to_come = (self._earlier_bytes + written) * (self._unit.size / max(self._space.files.size, 1) - 1)
        return written >= self._shard_size and written + max(to_come, 0) >= 1.5 * self._shard_size

    def finish_shard(self) -> None:
        """Lists the records of the open shard, whose name is known only now."""
        if self._sink is not None:
            self._sink.close()
            for split, draft in self._sink.drafts().items():
                path = ShardName(self._layout.table.name, split, self._unit.id, self._format).file(draft).path
                listed = zip(self._listed, self._sink.places[split], strict=True)
                self._space.table(RECORDS, split).add([PlaceRow(*keys, path, *place) for keys, place in listed])
            self._sink, self._listed = None, []
