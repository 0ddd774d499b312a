"""Writes records as Parquet for shuffled reading, which costs a whole row group for each record."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import SPLIT, Table
from ..errors import ScenebeamError
from ..limits import MB
from ..storage import Draft
from ..work.parquet import Drafts, stored_leaves
from .arrays import Fields
from .records import MATRICES, Layout

ROW_GROUP_BYTES = MB
"""A record of over half this is a row group by itself. Each costs 8 kB or more of footer, so smaller ones share."""

_LEAST_RECORD_BYTES = 512  # Keys and matrices, which the size that comes with a record leaves out.
_BUFFER_BYTES = 1 << 16
_LIST = ".list.element"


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
    codec = "lz4" if has_sensor_data else "zstd"
    return {
        "compression": {path: codec if path in compressed else "none" for path, _ in leaves},
        "use_byte_stream_split": [path for path, type_ in leaves if path in arrays and pa.types.is_floating(type_)],
        "use_dictionary": False,
        "write_statistics": [SPLIT.name, "scene", "sample", "sensor", "timestamp"],
        "write_batch_size": 8192,
    }


class _Shard:
    """Arrow writes a few bytes at a time for each column, and a buffer spares the draft those calls."""

    def __init__(self, table: Table, draft: Draft) -> None:
        self._stream = pa.BufferedOutputStream(pa.PythonFile(draft, "w"), _BUFFER_BYTES)
        self._writer = pq.ParquetWriter(self._stream, table.schema, **_options(table))

    def write(self, group: pa.RecordBatch) -> None:
        self._writer.write_batch(group, len(group))

    def close(self) -> None:
        if self._writer.is_open:
            try:
                self._writer.close()
            finally:
                self._writer.is_open = False
                self._stream.detach()


class ParquetRecords:
    """Takes records in order, and writes them to one shard for each split that `drafts` gives."""

    def __init__(self, layout: Layout, drafts: Drafts) -> None:
        self.rows = 0
        self.drafts, self._layout = drafts, layout
        self._shards: dict[str, _Shard] = {}
        self._pending: list[tuple[object, ...]] = []
        self._pending_bytes = 0

    def append(self, record: Fields, size: int) -> dict[str, int]:
        """Gives the record's position in the shard of each split."""
        size = max(size, _LEAST_RECORD_BYTES)
        is_large = size > ROW_GROUP_BYTES / 2
        if is_large or self._pending_bytes + size > ROW_GROUP_BYTES:
            self._write_row_group()
        self._pending.append(self._layout.values(record))
        self._pending_bytes += size
        self.rows += 1
        if is_large:
            self._write_row_group()
        return dict.fromkeys(self.drafts(), self.rows - 1)

    def _write_row_group(self) -> None:
        if self._pending:
            table = self._layout.table
            self._shards = self._shards or {split: _Shard(table, draft) for split, draft in self.drafts().items()}
            group = table.batch(self._pending)
            for split, shard in self._shards.items():
                shard.write(group.add_column(0, SPLIT.name, pa.repeat(split, len(group))))
            self._pending, self._pending_bytes = [], 0

    def close(self) -> None:
        self._write_row_group()
        for shard in self._shards.values():
            shard.close()

    def abandon(self) -> None:
        """Lets go of unfinished writers, which would otherwise try to finish when they are collected."""
        for shard in self._shards.values():
            with suppress(ScenebeamError, OSError, pa.ArrowException):
                shard.close()
