"""Reads parts of the shards that one manifest lists, and of no others.

A shard's name never gets other contents, so whatever is found under it belongs to that manifest's result.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet as pq

from .. import storage, tfrecord
from ..errors import DataError, MissingFileError
from ..storage import urls
from ..work.manifest import File, Manifest, read_listed
from .flat import from_arrow

compute: Any = pyarrow.compute  # Its functions are made when it is imported.

_FOOTERS_KEPT = 64
_BOUNDED = ("scene", "sample")


class Shards:
    """Keeps the row group that it read last of each table, so that reading in order reads each once."""

    def __init__(self, out: str, manifest: Manifest) -> None:
        self.out, self.manifest = out, manifest
        self._footers: dict[File, pq.FileMetaData] = {}
        self._groups: dict[tuple[str, bool], tuple[Any, Any]] = {}
        self._bounds: dict[tuple[str, str], list[tuple[File, int, dict[str, tuple[Any, Any]]]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Shards, (self.out, self.manifest)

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
        """A small Parquet shard, checked against its hash."""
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

    def row(self, file: File, position: int, columns: tuple[str, ...] | None = None) -> dict[str, Any]:
        """A Parquet shard's row, from the one row group that has it."""
        footer, number = self._footer(file), 0
        while position >= (rows := footer.row_group(number).num_rows):
            position, number = position - rows, number + 1
        return _row(self._group(file, number, columns), position)

    def matching(self, table: str, split: str, **keys: Any) -> list[dict[str, Any]]:
        """A table's rows with these values. Only a row group that has one is read beyond its key columns."""
        if (table, split) not in self._bounds:
            found = storage.concurrently(self._bounds_of, self.manifest.shards(table, split), self.out)
            self._bounds[table, split] = [group for groups in found for group in groups]
        rows = []
        for file, number, bounds in self._bounds[table, split]:
            if all(low <= keys[name] <= high for name, (low, high) in bounds.items()):
                group = self._group(file, number, tuple(keys))
                mask = reduce(compute.and_, (compute.equal(group[name], value) for name, value in keys.items()))
                rows += [_row(self._group(file, number), at) for at in compute.indices_nonzero(mask).to_pylist()]
        return rows

    def _bounds_of(self, file: File) -> list[tuple[File, int, dict[str, tuple[Any, Any]]]]:
        footer, groups = self._footer(file), []
        for number in range(footer.num_row_groups):
            group = footer.row_group(number)
            columns = (group.column(position) for position in range(group.num_columns))
            known = {c.path_in_schema: c.statistics for c in columns if c.path_in_schema in _BOUNDED and c.is_stats_set}
            groups.append((file, number, {name: (s.min, s.max) for name, s in known.items() if s.has_min_max}))
        return groups


def _row(group: pa.Table, position: int) -> dict[str, Any]:
    return {name: from_arrow(column[position]) for name, column in zip(group.column_names, group.columns, strict=True)}
