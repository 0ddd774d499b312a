"""Reads columns of a Parquet row group in as few requests as their places allow: for all of them, in one."""

import io
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...tables.listed import read_listed_range
from ...work.manifest import File

_LARGEST_GAP = 1 << 17  # Unwanted bytes between two columns that cost less than another request would.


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
