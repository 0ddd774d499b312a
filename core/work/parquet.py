"""Writes the rows of a table as Parquet, holding at most one row group in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

import pyarrow as pa
import pyarrow.parquet as pq

from ..columns import SPLIT, Row, Table
from ..errors import ScenebeamError
from ..limits import MB
from ..storage import Draft

ROW_GROUP_BYTES = 8 * MB
MERGED_ROW_GROUP_BYTES = 4 * MB  # A reader of one sample decodes a whole row group, and these span many scenes.
_BATCH_ROWS = 2048  # Python objects take ten times the room of Arrow's, so they are converted early.

Drafts = Callable[[], dict[str, Draft]]
"""Gives a draft for each split. The drafts are made at the first call."""


def stored_leaves(path: str, type_: pa.DataType) -> Iterator[tuple[str, pa.DataType]]:
    """Parquet's names for the columns that it really stores."""
    if pa.types.is_list(type_):
        yield from stored_leaves(f"{path}.list.element", type_.value_type)
    elif pa.types.is_struct(type_):
        for field in type_:
            yield from stored_leaves(f"{path}.{field.name}", field.type)
    else:
        yield path, type_


def _new_writer(table: Table, draft: Draft) -> pq.ParquetWriter:
    """Encoded files are not compressed again. Floats in bulk are split into byte planes, which compress far better."""
    leaves = [
        (path, type_, column.bulk)
        for column in (SPLIT, *table.columns)
        for path, type_ in stored_leaves(column.name, column.type)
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


def _abandon(writer: pq.ParquetWriter) -> None:
    """Lets go of an unfinished writer, which would otherwise try to finish when it is collected."""
    with suppress(ScenebeamError, OSError, pa.ArrowException):
        writer.close()
    writer.is_open = False


class TableWriter:
    """Takes a table's rows in order, and writes them to one file for each split that `drafts` gives.

    Once it is closed, `rows` counts the rows, and `weight` is about the bytes that they would add to a larger shard.
    """

    def __init__(self, table: Table, drafts: Drafts) -> None:
        self.rows = 0
        self.weight = 0
        self._memory = 0
        self._table = table
        self._has_bulk = any(column.bulk for column in table.columns)
        self._drafts = drafts
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._pending: list[object] = []
        self._pending_bytes = 0
        self._batches: list[pa.Table] = []
        self._batch_bytes = 0

    def add(self, rows: Sequence[object], size: int = 0) -> None:
        """The rows have the form that the table declares. `size` is about their bytes, beyond a few values each."""
        self._pending += rows
        self._pending_bytes += size
        # Sensor data takes no more room in Python than in Arrow, so it can wait until it fills the row group.
        room = ROW_GROUP_BYTES - self._batch_bytes if self._has_bulk else MB
        if len(self._pending) >= _BATCH_ROWS or self._pending_bytes >= room:
            self._convert()

    def add_batch(self, batch: pa.RecordBatch | pa.Table) -> None:
        """Takes rows that are already in Arrow's form, without `split`. Do not also `add` rows to the same table."""
        if len(batch):
            self._batches.append(pa.table(batch))
            self.rows += len(batch)
            self._batch_bytes += batch.get_total_buffer_size()
        if self._batch_bytes >= ROW_GROUP_BYTES:
            self._write_row_group()

    def _convert(self) -> None:
        if self._pending:
            self.add_batch(self._table.batch(cast(list[Row], self._pending)))
            self._pending, self._pending_bytes = [], 0

    def _write_row_group(self) -> None:
        if self._batches:
            self._writers = self._writers or {
                split: _new_writer(self._table, draft) for split, draft in self._drafts().items()
            }
            group = pa.concat_tables(self._batches)
            for split, writer in self._writers.items():
                writer.write_table(group.add_column(0, SPLIT.name, pa.repeat(split, len(group))), len(group))
            self._memory += self._batch_bytes
            # The footer is not written yet, and a few rows are mostly page headers. A larger shard shares both.
            self.weight = min(self._memory, max(draft.size for draft in self._drafts().values()))
            self._batches, self._batch_bytes = [], 0

    def close(self) -> None:
        self._convert()
        self._write_row_group()
        for writer in self._writers.values():
            writer.close()

    def abandon(self) -> None:
        for writer in self._writers.values():
            _abandon(writer)


def concatenate(table: Table, files: Iterable[bytes], draft: Draft) -> None:
    """Writes the rows of these Parquet files as one file. Given none, it writes a file without rows."""
    writer = _new_writer(table, draft)
    try:
        for group in _joined_row_groups(files):
            writer.write_table(group, len(group))
        writer.close()
    finally:
        _abandon(writer)


def _joined_row_groups(files: Iterable[bytes]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    size = 0
    for data in files:
        file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
        for number in range(file.num_row_groups):
            waiting.append(file.read_row_group(number, use_threads=False))
            size += waiting[-1].nbytes
            if size >= MERGED_ROW_GROUP_BYTES:
                yield pa.concat_tables(waiting)
                waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)
