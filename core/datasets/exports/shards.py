"""Reads parts of the shards that one manifest lists, and of no others.

A record's Parquet row group is read through its own footer (see `sinks`). Tables, and records of formats 1 and 2, have
only their shard's footer, so the latest of those are kept. A row group is read in as few requests as its columns allow.
"""

import io
import threading
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq
from cachetools import LRUCache, cached

from ... import storage, tfrecord
from ...export.records import Fields, fields_at
from ...export.sinks import RowGroupPlace
from ...limits import MB
from ...storage import urls
from ...tables import listed
from ...tables.listed import RowGroup, ShardFile
from ...work.manifest import File, Manifest

_LARGEST_GAP = 1 << 17  # Unwanted bytes between two columns that cost less than another request would.

_PARSED_BYTES = 16 * MB  # As stored. Parsed, they take ten times that.

compute: Any = pyarrow.compute  # Its functions are made when it is imported.

Columns = tuple[str, ...] | None
"""Names, or paths such as `lidar.pose`. `None` means all."""

_SMALL_BYTES = 8 * MB


def _joined(parts: Iterable[range], largest_gap: int) -> list[range]:
    joined: list[range] = []
    for part in parts:
        is_near = joined and part.start - joined[-1].stop <= largest_gap
        joined.append(range(joined.pop().start, part.stop) if is_near else part)
    return joined


def _leaves_under(metadata: pq.FileMetaData, columns: Sequence[str]) -> list[range]:
    """The runs of stored columns that make up these, each a name or a path such as `lidar.pose`."""
    prefixes, schema = tuple(f"{column}." for column in columns), metadata.schema
    leaves = (leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(prefixes))
    return _joined((range(leaf, leaf + 1) for leaf in leaves), 0)


def _bytes_of(group: pq.RowGroupMetaData, run: range) -> range:
    ends = group.column(run[0]), group.column(run[-1])
    starts = [chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset for chunk in ends]
    return range(starts[0], starts[1] + ends[1].total_compressed_size)


def _decode(metadata: pq.FileMetaData, number: int, source: ShardFile, leaves: list[int] | None = None) -> pa.Table:
    reader = pq.ParquetReader()
    reader.open(source, metadata=metadata, pre_buffer=False)
    return reader.read_row_group(number, leaves, use_threads=False)


def _size_in_cache(footer: pq.FileMetaData) -> int:
    """One that is larger than the cache is kept by itself."""
    return min(footer.serialized_size, _PARSED_BYTES)


class ShardReader:
    """Keeps the row group that it read last of each table, so that reading in order reads each once."""

    def __init__(self, out: str, manifest: Manifest) -> None:
        self.out, self.manifest = out, manifest
        footers = LRUCache(_PARSED_BYTES, _size_in_cache)
        self._footers = cached(footers, lock=threading.Lock())(lambda file: pq.read_metadata(ShardFile(out, file)))
        self._first_rows: dict[File, list[int]] = {}
        self._checked: set[File] = set()
        self._leaves: dict[tuple[str, Columns], list[range]] = {}
        self._groups: dict[tuple[str, bool], tuple[object, pa.Table]] = {}
        self._bounds: dict[tuple[str, str], list[RowGroup]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ShardReader, (self.out, self.manifest)

    def _reading(self, file: File) -> AbstractContextManager[None]:
        if file not in self._checked:
            listed.require_listed_size(self.out, file)
            self._checked.add(file)
        return listed.reporting_damage(self.out, file)

    def whole(self, file: File, columns: Sequence[str] | None = None) -> pa.Table:
        """A Parquet shard. A small one is checked against its hash; of a larger one only these columns are read."""
        if columns is not None and file.bytes > _SMALL_BYTES:
            with self._reading(file), storage.open_file(urls.join(self.out, file.path)) as stream:
                return pq.ParquetFile(stream, pre_buffer=False).read(columns, use_threads=False)
        return listed.read_shard(self.out, file, columns)

    def record(self, file: File, start: int, end: int) -> bytes:
        """A TFRecord shard's record, from the bytes that it takes."""
        with self._reading(file):
            framed = io.BytesIO(listed.read_listed_range(self.out, file, start, end))
        return next(tfrecord.read_records(framed, urls.join(self.out, file.path)))

    def footer(self, file: File) -> pq.FileMetaData:
        with self._reading(file):
            return self._footers(file)

    def _group(self, file: File, at: int | RowGroupPlace, columns: Columns = None) -> pa.Table:
        """`at` is the row group's number, or its place if it has a footer of its own."""
        slot = file.path.partition("/")[0], columns is None
        key, (held, group) = (file, at, columns), self._groups.get(slot, (None, None))
        if held != key:
            with self._reading(file):
                group = self._read_group(file, at, columns)
            self._groups[slot] = key, group
        return group

    def _read_group(self, file: File, at: int | RowGroupPlace, columns: Columns) -> pa.Table:
        source = ShardFile(self.out, file)
        if isinstance(at, int):
            metadata, number = self._footers(file), at
        else:
            data = source.fetch(range(at.start if columns is None else at.footer, at.end))
            metadata, number = pq.read_metadata(pa.BufferReader(data)), 0
            if columns is None:
                return _decode(metadata, number, source)
        if (key := (file.path.partition("/")[0], columns)) not in self._leaves:  # A table's shards have one schema.
            self._leaves[key] = [range(metadata.num_columns)] if columns is None else _leaves_under(metadata, columns)
        parts = map(partial(_bytes_of, metadata.row_group(number)), self._leaves[key])
        storage.concurrently(source.fetch, _joined(parts, _LARGEST_GAP), self.out)
        return _decode(metadata, number, source, [leaf for run in self._leaves[key] for leaf in run])

    def row(self, file: File, place: Fields, columns: Columns = None) -> Fields:
        """A Parquet shard's row. `place` has its `position`, and may have its `row_group`."""
        if own := place.get("row_group"):
            at = RowGroupPlace(**own)
            return fields_at(self._group(file, at, columns), place["position"] - at.first_row)
        if not (starts := self._first_rows.get(file)):
            footer = self.footer(file)
            rows = [footer.row_group(number).num_rows for number in range(footer.num_row_groups)]
            starts = self._first_rows[file] = [0, *accumulate(rows[:-1])]
        number = bisect_right(starts, place["position"]) - 1
        return fields_at(self._group(file, number, columns), place["position"] - starts[number])

    def matching(self, table: str, split: str, **keys: str | int) -> pa.Table | None:
        """A table's rows with these values, if any. Only a row group that has one is read beyond its key columns."""
        if (table, split) not in self._bounds:
            files = self.manifest.shards(table, split)
            found = storage.concurrently(lambda file: listed.row_groups(file, self.footer(file)), files, self.out)
            self._bounds[table, split] = [group for groups in found for group in groups]
        rows = []
        for file, number, _, bounds in self._bounds[table, split]:
            if all(low <= keys[name] <= high for name, (low, high) in bounds.items()):
                group = self._group(file, number, tuple(keys))
                mask = reduce(compute.and_, (compute.equal(group[name], value) for name, value in keys.items()))
                rows += [self._group(file, number)[at : at + 1] for at in compute.indices_nonzero(mask).to_pylist()]
        return pa.concat_tables(rows) if rows else None
