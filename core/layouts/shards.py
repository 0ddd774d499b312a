"""Reads parts of the shards that one manifest lists, and of no others.

A shard's name never gets other contents, so whatever is found under it belongs to that manifest's result.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq

from .. import storage, tfrecord
from ..errors import DataError, MissingFileError
from ..limits import MB
from ..storage import urls
from ..work.manifest import File, Manifest, read_listed
from .arrays import Fields, fields_at

compute: Any = pyarrow.compute  # Its functions are made when it is imported.

_FOOTERS_KEPT = 64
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
        self._footers: dict[File, pq.FileMetaData] = {}
        self._groups: dict[tuple[str, bool], tuple[object, pa.Table]] = {}
        self._bounds: dict[tuple[str, str], list[_RowGroup]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ShardReader, (self.out, self.manifest)

    @contextmanager
    def _open(self, file: File) -> Iterator[BinaryIO]:
        url = urls.join(self.out, file.path)
        try:
            with storage.open_file(url) as stream:
                if stream.seek(0, 2) != file.bytes:
                    raise DataError("differs from the manifest; `scenebeam verify` checks an output", url)
                yield stream
        except MissingFileError:
            reason = "is in the manifest but not there; has a newer run replaced this output?"
            raise DataError(reason, url, "missing") from None
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"is damaged: {error}", url) from error

    def whole(self, file: File, columns: Sequence[str] | None = None) -> pa.Table:
        """A Parquet shard. A small one is checked against its hash; of a larger one only these columns are read."""
        if columns is not None and file.bytes > _SMALL_BYTES:
            with self._open(file) as stream:
                return pq.ParquetFile(stream, pre_buffer=False).read(columns, use_threads=False)
        return pq.ParquetFile(pa.BufferReader(read_listed(self.out, file))).read(columns, use_threads=False)

    def record(self, file: File, offset: int) -> bytes:
        with self._open(file) as stream:
            stream.seek(offset)
            return next(tfrecord.read_records(stream, urls.join(self.out, file.path)))

    def _footer(self, file: File) -> pq.FileMetaData:
        if (footer := self._footers.get(file)) is None:
            with self._open(file) as stream:
                footer = pq.read_metadata(stream)
            if len(self._footers) >= _FOOTERS_KEPT:
                self._footers.clear()
            self._footers[file] = footer
        return footer

    def _group(self, file: File, number: int, columns: tuple[str, ...] | None = None) -> pa.Table:
        slot = file.path.partition("/")[0], columns is None
        key, (held, group) = (file, number, columns), self._groups.get(slot, (None, None))
        if held != key:
            footer = self._footer(file)
            with self._open(file) as stream:
                reader = pq.ParquetFile(stream, metadata=footer, pre_buffer=False)
                group = reader.read_row_group(number, columns, use_threads=False)
            self._groups[slot] = key, group
        return group

    def row(self, file: File, position: int, columns: tuple[str, ...] | None = None) -> Fields:
        """A Parquet shard's row, from the one row group that has it."""
        footer, number = self._footer(file), 0
        while position >= (rows := footer.row_group(number).num_rows):
            position, number = position - rows, number + 1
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
        footer, groups = self._footer(file), []
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            columns = (group.column(position) for position in range(group.num_columns))
            known = {c.path_in_schema: c.statistics for c in columns if c.path_in_schema in _BOUNDED and c.is_stats_set}
            groups.append(_RowGroup(file, number, {name: (s.min, s.max) for name, s in known.items() if s.has_min_max}))
        return groups
