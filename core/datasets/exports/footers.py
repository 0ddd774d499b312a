"""The footers of Parquet shards, kept so that a shuffled read fetches each only once."""

import threading
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from ...limits import MB
from ...tables.listed import read_listed_range
from ...work.manifest import File
from .row_groups import RowGroups

V = TypeVar("V")

_PARSED_BYTES = 16 * MB  # As stored. Parsed, they take ten times that.
_COMPRESSED_BYTES = 512 * MB
_FIRST_READ = 1 << 16
_TRAILER = 8  # The footer's length, and "PAR1".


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
