"""Writes rows as Parquet, holding at most one row group."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import ScenebeamError
from ..limits import MB
from ..storage import Draft
from .table import SPLIT, Table

ROW_GROUP_BYTES = 16 * MB
_BATCH_ROWS = 2048  # Python objects take ten times the room of Arrow's, so they are converted early.


def _leaves(path: str, type_: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Parquet's names for the columns that it really stores."""
    if pa.types.is_list(type_):
        yield from _leaves(f"{path}.list.element", type_.value_type)
    elif pa.types.is_struct(type_):
        for field in type_:
            yield from _leaves(f"{path}.{field.name}", field.type)
    else:
        yield path, type_


def _writer(table: Table, draft: Draft) -> pq.ParquetWriter:
    """Encoded files are not compressed again. Floats in bulk are split into byte planes, which compress far better."""
    leaves = [
        (path, type_, column.bulk)
        for column in (SPLIT, *table.columns)
        for path, type_ in _leaves(column.name, column.type)
    ]
    plain = [path for path, type_, bulk in leaves if not bulk and not pa.types.is_binary(type_)]
    planes = [path for path, type_, bulk in leaves if bulk and pa.types.is_floating(type_)]
    options: dict[str, Any] = {
        "compression": {path: "none" if pa.types.is_binary(type_) else "zstd" for path, type_, _ in leaves},
        "use_dictionary": [path for path, type_, _ in leaves if path in plain and not pa.types.is_floating(type_)],
        "write_statistics": plain,
        "use_byte_stream_split": planes,
        "write_batch_size": 8192,
    }
    return pq.ParquetWriter(draft, table.schema, **options)


def write_empty(table: Table, draft: Draft) -> None:
    _writer(table, draft).close()


class ParquetSink:
    """Takes a table's rows in order, and writes them to one shard for each split that `drafts` gives."""

    def __init__(self, table: Table, drafts: Callable[[], dict[str, Draft]]) -> None:
        self.rows = 0
        self._table = table
        self._drafts = drafts
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._pending: list[tuple[Any, ...]] = []
        self._batches: list[pa.RecordBatch] = []
        self._held = 0
        self._hinted = 0

    def add(self, rows: Sequence[tuple[Any, ...]], size: int = 0) -> None:
        """`size` is the bytes of any payload in the rows."""
        self.rows += len(rows)
        self._pending += rows
        self._hinted += size
        if len(self._pending) >= _BATCH_ROWS or self._hinted >= MB:
            self._convert()
            if self._held >= ROW_GROUP_BYTES:
                self._write_row_group()

    def _convert(self) -> None:
        if self._pending:
            self._batches.append(self._table.batch(self._pending))
            self._held += self._batches[-1].get_total_buffer_size()
            self._pending, self._hinted = [], 0

    def _write_row_group(self) -> None:
        if self._batches:
            self._writers = self._writers or {
                split: _writer(self._table, draft) for split, draft in self._drafts().items()
            }
            group = pa.Table.from_batches(self._batches)
            for split, writer in self._writers.items():
                writer.write_table(group.add_column(0, SPLIT.name, pa.repeat(split, len(group))), len(group))
            self._batches, self._held = [], 0

    def close(self) -> None:
        self._convert()
        self._write_row_group()
        for writer in self._writers.values():
            writer.close()

    def abandon(self) -> None:
        """Lets go of unfinished writers, which would otherwise try to finish when they are collected."""
        for writer in self._writers.values():
            with suppress(ScenebeamError, OSError, pa.ArrowException):
                writer.close()
            writer.is_open = False
