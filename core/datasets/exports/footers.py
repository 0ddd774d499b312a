"""The footers of Parquet shards, kept so that a shuffled read fetches each only once."""

import threading
from bisect import bisect_right
from collections import OrderedDict
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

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
    """`starts` has the first row of each row group."""

    metadata: pq.FileMetaData
    starts: list[int]
    groups: RowGroups

    def locate(self, row: int) -> tuple[int, int]:
        """The row group that has a row, and the row's position in it."""
        number = bisect_right(self.starts, row) - 1
        return number, row - self.starts[number]


class _Compressed(NamedTuple):
    data: bytes
    size: int


class _Recent(Generic[V]):
    """The values that were used last, up to a sum of sizes."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._held: OrderedDict[File, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, file: File) -> V | None:
        with self._lock:
            if file not in self._held:
                return None
            self._held.move_to_end(file)
            return self._held[file][0]

    def put(self, file: File, value: V, size: int) -> None:
        with self._lock:
            if file not in self._held:
                self._held[file] = value, size
                self._room -= size
            while self._room < 0 and len(self._held) > 1:
                self._room += self._held.popitem(last=False)[1][1]


class Footers:
    """With a row group for each record they are about 1% of an export, so most are kept compressed."""

    def __init__(self, out: str) -> None:
        self._out = out
        self._parsed = _Recent[Footer](_PARSED_BYTES)
        self._compressed = _Recent[_Compressed](_COMPRESSED_BYTES)

    def of(self, file: File) -> Footer:
        if (footer := self._parsed.get(file)) is None:
            stored = self._stored(file)
            metadata = pq.read_metadata(pa.BufferReader(stored))
            rows = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
            footer = Footer(metadata, [0, *accumulate(rows[:-1])], RowGroups(self._out, file, metadata))
            self._parsed.put(file, footer, len(stored))
        return footer

    def _stored(self, file: File) -> bytes:
        if kept := self._compressed.get(file):
            return pa.decompress(kept.data, kept.size, "zstd", asbytes=True)
        start = max(file.bytes - _FIRST_READ, 0)
        tail = read_listed_range(self._out, file, start, file.bytes)
        if not tail.endswith(b"PAR1"):
            raise pa.ArrowInvalid("it does not end as a Parquet file does")
        size = min(int.from_bytes(tail[-_TRAILER:-4], "little") + _TRAILER, file.bytes)
        stored = (read_listed_range(self._out, file, file.bytes - size, start) + tail)[-size:]
        compressed = pa.compress(stored, "zstd", asbytes=True)
        self._compressed.put(file, _Compressed(compressed, size), len(compressed))
        return stored
