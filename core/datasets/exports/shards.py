"""Reads parts of the shards that one manifest lists, and of no others.

Parquet footers are kept, so that a shuffled read fetches each only once, and a row group is read in as few requests as
its columns allow.
"""

import io
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from ... import storage, tfrecord
from ...errors import DataError
from ...export.arrays import Fields, fields_at
from ...limits import MB
from ...storage import urls
from ...tables.listed import read_listed_range, require_listed_size
from ...work.manifest import File, Manifest, read_listed

_LARGEST_GAP = 1 << 17  # Unwanted bytes between two columns that cost less than another request would.

V = TypeVar("V")

_PARSED_BYTES = 16 * MB  # As stored. Parsed, they take ten times that.
_COMPRESSED_BYTES = 512 * MB
_FIRST_READ = 1 << 16
_TRAILER = 8  # The footer's length, and "PAR1".

compute: Any = pyarrow.compute  # Its functions are made when it is imported.

Columns = tuple[str, ...] | None
"""Names, or paths such as `lidar.pose`. `None` means all."""

_SMALL_BYTES = 8 * MB
_BOUNDED = ("scene", "sample")


class _ByteRange(NamedTuple):
    start: int
    end: int


def leaves_under(metadata: pq.FileMetaData, columns: Sequence[str]) -> list[int]:
    """The positions of the stored columns that make up these, each a name or a path such as `lidar.pose`."""
    prefixes, schema = tuple(f"{column}." for column in columns), metadata.schema
    return [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(prefixes)]


class RowGroups:
    """Those of one shard. Opening a reader costs a fifth of reading a record, so one that is idle is used again."""

    def __init__(self, out: str, file: File, metadata: pq.FileMetaData) -> None:
        self._out, self._file, self._metadata = out, file, metadata
        self._idle: list[tuple[pq.ParquetReader, _Fetched]] = []

    def read(self, number: int, leaves: list[int] | None) -> pa.Table:
        ranges = _ranges_of(self._metadata.row_group(number), leaves)
        parts = [self._fetch(ranges[0])] if len(ranges) == 1 else storage.concurrently(self._fetch, ranges, self._out)
        reader, source = self._reader()
        source.parts = dict(zip(ranges, parts, strict=True))
        group = reader.read_row_group(number, leaves, use_threads=False)
        source.parts = {}
        self._idle.append((reader, source))
        return group

    def _fetch(self, part: _ByteRange) -> pa.Buffer:
        return pa.py_buffer(read_listed_range(self._out, self._file, *part))

    def _reader(self) -> "tuple[pq.ParquetReader, _Fetched]":
        with suppress(IndexError):
            return self._idle.pop()
        reader, source = pq.ParquetReader(), _Fetched(self._file.bytes)
        reader.open(source, metadata=self._metadata, pre_buffer=False)
        return reader, source


def _range_of(group: pq.RowGroupMetaData, leaf: int) -> _ByteRange:
    chunk = group.column(leaf)
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    return _ByteRange(start, start + chunk.total_compressed_size)


def _ranges_of(group: pq.RowGroupMetaData, leaves: list[int] | None) -> list[_ByteRange]:
    if leaves is None:
        return [_ByteRange(_range_of(group, 0).start, _range_of(group, group.num_columns - 1).end)]
    ranges: list[_ByteRange] = []
    for leaf in leaves:
        part = _range_of(group, leaf)
        if ranges and part.start - ranges[-1].end <= _LARGEST_GAP:
            part = _ByteRange(ranges.pop().start, part.end)
        ranges.append(part)
    return ranges


class _Fetched(io.RawIOBase):
    """A file of which only some ranges are at hand. Arrow takes them through `read_buffer`, without a copy."""

    def __init__(self, size: int) -> None:
        self._size, self._position = size, 0
        self.parts: dict[_ByteRange, pa.Buffer] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer:
        start, self._position = self._position, self._position + size
        for part, data in self.parts.items():
            if part.start <= start and self._position <= part.end:
                return data.slice(start - part.start, size)
        raise OSError("a column lies outside its row group")


class Footer(NamedTuple):
    """`starts` has the first row of each row group, and `size` is the footer's bytes as stored."""

    metadata: pq.FileMetaData
    starts: list[int]
    groups: RowGroups
    size: int

    def locate(self, row: int) -> tuple[int, int]:
        """The row group that has a row, and the row's position in it."""
        number = bisect_right(self.starts, row) - 1
        return number, row - self.starts[number]


class _Compressed(NamedTuple):
    data: bytes
    size: int


def _recent(make: Callable[[File], V], room: int, size_of: Callable[[V], int]) -> Callable[[File], V]:
    """Keeps the values that were used last, up to a sum of sizes. A larger value is kept by itself."""
    return cached(LRUCache(room, lambda value: min(size_of(value), room)), lock=threading.Lock())(make)


class Footers:
    """With a row group for each record they are about 1% of an export, so most are kept compressed."""

    def __init__(self, out: str) -> None:
        self._out = out
        self.of = _recent(self._parse, _PARSED_BYTES, lambda footer: footer.size)
        self._compressed = _recent(self._fetch, _COMPRESSED_BYTES, lambda kept: len(kept.data))

    def _parse(self, file: File) -> Footer:
        data, size = self._compressed(file)
        metadata = pq.read_metadata(pa.BufferReader(pa.decompress(data, size, "zstd")))
        rows = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
        return Footer(metadata, [0, *accumulate(rows[:-1])], RowGroups(self._out, file, metadata), size)

    def _fetch(self, file: File) -> _Compressed:
        start = max(file.bytes - _FIRST_READ, 0)
        tail = read_listed_range(self._out, file, start, file.bytes)
        if not tail.endswith(b"PAR1"):
            raise pa.ArrowInvalid("it does not end as a Parquet file does")
        size = min(int.from_bytes(tail[-_TRAILER:-4], "little") + _TRAILER, file.bytes)
        stored = (read_listed_range(self._out, file, file.bytes - size, start) + tail)[-size:]
        return _Compressed(pa.compress(stored, "zstd", asbytes=True), size)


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
