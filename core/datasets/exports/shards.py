"""Reads parts of the shards that one manifest lists, and of no others."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq

from ... import storage, tfrecord
from ...errors import DataError
from ...export.arrays import Fields, fields_at
from ...limits import MB
from ...storage import urls
from ...tables.listed import read_listed_range, require_listed_size
from ...work.manifest import File, Manifest, read_listed
from .footers import Footer, Footers
from .row_groups import leaves_under

compute: Any = pyarrow.compute  # Its functions are made when it is imported.

Columns = tuple[str, ...] | None
"""Names, or paths such as `lidar.pose`. `None` means all."""

_SMALL_BYTES = 8 * MB
_BOUNDED = ("scene", "sample")


class _RowGroup(NamedTuple):
    """`bounds` has the least and the greatest scene and sample in it."""

    file: File
    number: int
    bounds: dict[str, tuple[Any, Any]]


class ShardReader:
    """Keeps the row group that it read last of each table, so that reading in order reads each once."""

    def __init__(self, out: str, manifest: Manifest) -> None:
        self.out, self.manifest = out, manifest
        self._footers = Footers(out)
        self._checked: set[File] = set()
        self._leaves: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        self._groups: dict[tuple[str, bool], tuple[object, pa.Table]] = {}
        self._bounds: dict[tuple[str, str], list[_RowGroup]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ShardReader, (self.out, self.manifest)

    @contextmanager
    def _reading(self, file: File) -> Iterator[None]:
        if file not in self._checked:
            require_listed_size(self.out, file)
            self._checked.add(file)
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"is damaged: {error}", urls.join(self.out, file.path)) from error

    def whole(self, file: File, columns: Sequence[str] | None = None) -> pa.Table:
        """A Parquet shard. A small one is checked against its hash; of a larger one only these columns are read."""
        if columns is not None and file.bytes > _SMALL_BYTES:
            with self._reading(file), storage.open_file(urls.join(self.out, file.path)) as stream:
                return pq.ParquetFile(stream, pre_buffer=False).read(columns, use_threads=False)
        return pq.ParquetFile(pa.BufferReader(read_listed(self.out, file))).read(columns, use_threads=False)

    def record(self, file: File, start: int, end: int) -> bytes:
        """A TFRecord shard's record, from the bytes that it takes."""
        with self._reading(file):
            framed = io.BytesIO(read_listed_range(self.out, file, start, end))
        return next(tfrecord.read_records(framed, urls.join(self.out, file.path)))

    def _footer(self, file: File) -> Footer:
        with self._reading(file):
            return self._footers.of(file)

    def _group(self, file: File, number: int, columns: Columns = None) -> pa.Table:
        table = file.path.partition("/")[0]
        slot = table, columns is None
        key, (held, group) = (file, number, columns), self._groups.get(slot, (None, None))
        if held != key:
            footer = self._footer(file)
            if columns is not None and (table, columns) not in self._leaves:  # A table's shards have one schema.
                self._leaves[table, columns] = leaves_under(footer.metadata, columns)
            leaves = None if columns is None else self._leaves[table, columns]
            with self._reading(file):
                group = footer.groups.read(number, leaves)
            self._groups[slot] = key, group
        return group

    def row(self, file: File, position: int, columns: Columns = None) -> Fields:
        """A Parquet shard's row, from the one row group that has it."""
        number, position = self._footer(file).locate(position)
        return fields_at(self._group(file, number, columns), position)

    def matching(self, table: str, split: str, **keys: str | int) -> pa.Table | None:
        """A table's rows with these values, if any. Only a row group that has one is read beyond its key columns."""
        if (table, split) not in self._bounds:
            found = storage.concurrently(self._bounds_of, self.manifest.shards(table, split), self.out)
            self._bounds[table, split] = [group for groups in found for group in groups]
        rows = []
        for file, number, bounds in self._bounds[table, split]:
            if all(low <= keys[name] <= high for name, (low, high) in bounds.items()):
                group = self._group(file, number, tuple(keys))
                mask = reduce(compute.and_, (compute.equal(group[name], value) for name, value in keys.items()))
                rows += [self._group(file, number)[at : at + 1] for at in compute.indices_nonzero(mask).to_pylist()]
        return pa.concat_tables(rows) if rows else None

    def _bounds_of(self, file: File) -> list[_RowGroup]:
        footer, groups = self._footer(file).metadata, []
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            columns = (group.column(position) for position in range(group.num_columns))
            known = {c.path_in_schema: c.statistics for c in columns if c.path_in_schema in _BOUNDED and c.is_stats_set}
            groups.append(_RowGroup(file, number, {name: (s.min, s.max) for name, s in known.items() if s.has_min_max}))
        return groups
