"""Reads columns of a Parquet row group in as few requests as their places allow: for all of them, in one."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ... import storage
from ...tables.listed import read_listed_range
from ...work.manifest import File

_LARGEST_GAP = 1 << 17  # Unwanted bytes between two columns that cost less than another request would.


class _Span(NamedTuple):
    start: int
    end: int


def leaves_under(metadata: pq.FileMetaData, columns: Sequence[str]) -> list[int]:
    """The positions of the stored columns that make up these, each a name or a path such as `lidar.pose`."""
    prefixes, schema = tuple(f"{column}." for column in columns), metadata.schema
    return [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(prefixes)]


def read_row_group(out: str, file: File, metadata: pq.FileMetaData, number: int, leaves: list[int] | None) -> pa.Table:
    spans = _spans(metadata.row_group(number), leaves)
    if len(spans) == 1:
        parts = [read_listed_range(out, file, *spans[0])]
    else:
        parts = storage.concurrently(lambda span: read_listed_range(out, file, *span), spans, out)
    reader = pq.ParquetReader()  # `ParquetFile` would work out the path of every column again for each record.
    reader.open(_Fetched(file.bytes, dict(zip(spans, parts, strict=True))), metadata=metadata, pre_buffer=False)
    return reader.read_row_group(number, leaves, use_threads=False)


def _span(group: pq.RowGroupMetaData, leaf: int) -> _Span:
    chunk = group.column(leaf)
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    return _Span(start, start + chunk.total_compressed_size)


def _spans(group: pq.RowGroupMetaData, leaves: list[int] | None) -> list[_Span]:
    if leaves is None:
        return [_Span(_span(group, 0).start, _span(group, group.num_columns - 1).end)]
    spans: list[_Span] = []
    for leaf in leaves:
        span = _span(group, leaf)
        if spans and span.start - spans[-1].end <= _LARGEST_GAP:
            span = _Span(spans.pop().start, span.end)
        spans.append(span)
    return spans


class _Fetched(io.RawIOBase):
    """A file of which only some spans are at hand. Arrow takes them through `read_buffer`, without a copy."""

    def __init__(self, size: int, parts: dict[_Span, bytes]) -> None:
        self._size, self._position = size, 0
        self._parts = {span: pa.py_buffer(data) for span, data in parts.items()}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read_buffer(self, size: int) -> pa.Buffer:
        start, self._position = self._position, self._position + size
        for span, data in self._parts.items():
            if span.start <= start and self._position <= span.end:
                return data.slice(start - span.start, size)
        raise OSError("a column lies outside its row group")
