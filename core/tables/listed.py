"""Reads the shards that a manifest lists, and makes the card that tells Hugging Face the split of each."""

import io
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from .. import storage
from ..errors import DataError, MissingFileError, UsageError
from ..storage import urls
from ..work.manifest import MANIFEST, File, Manifest, listed_but_missing, read_listed, read_manifest
from ..work.owned import is_shard
from ..work.workspace import ShardName

CARD = "README.md"
_MAIN_TABLES = {"tables": "datums", "samples": "samples", "frames": "frames"}
_PLACES = "records"
_BOUNDED = ("scene", "sample")


def open_output(out: str | os.PathLike[str], expected: str) -> tuple[str, Manifest]:
    """The URL of an OUT that a user names, and its manifest. `expected` says what it should be, as in "an export"."""
    url = urls.given(out)
    storage.require_readable(url)
    try:
        return url, read_manifest(url)
    except MissingFileError:
        storage.require_bucket(url)
        raise UsageError(f"{url} has no {MANIFEST}: it is not {expected}, or no run has finished there") from None


def parquet_tables(files: list[File]) -> dict[str, list[File]]:
    """The shards of each table, by its name. A dataset's own Parquet files, which a DGP copy may hold, are none."""
    tables = defaultdict(list)
    for file in files:
        if file.path.endswith(".parquet") and file.path.count("/") == 1 and is_shard(file.path):
            tables[posixpath.dirname(file.path)].append(file)
    return dict(sorted(tables.items()))


def require_listed_size(out: str, file: File) -> None:
    url = urls.join(out, file.path)
    if (entry := storage.stat(url)) is None:
        raise listed_but_missing(url)
    if entry.size != file.bytes:
        raise _differs(url)


def read_listed_range(out: str, file: File, start: int, end: int) -> bytes:
    """One request. A shard's name never gets other contents, so what is found belongs to the manifest's result."""
    url, end = urls.join(out, file.path), min(end, file.bytes)
    try:
        data = storage.read_range(url, start, end) if start < end else b""
    except MissingFileError:
        raise listed_but_missing(url) from None
    if len(data) < end - start:
        raise _differs(url)
    return data


def _differs(url: str) -> DataError:
    return DataError("differs from the manifest; `scenebeam verify` checks an output", url)


class ShardFile:
    """A shard as a file for Arrow, which reads through `read_buffer` without a copy.

    What lies in one of the `fetched` ranges comes from memory, and anything else takes a request.
    """

    closed = False

    def __init__(self, out: str, file: File) -> None:
        self._out, self._file, self._position = out, file, 0
        self.fetched: dict[range, pa.Buffer] = {}

    def fetch(self, part: range) -> pa.Buffer:
        self.fetched[part] = pa.py_buffer(read_listed_range(self._out, self._file, part.start, part.stop))
        return self.fetched[part]

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._position = offset + (0, self._position, self._file.bytes)[whence]

    def read_buffer(self, size: int) -> pa.Buffer:
        start, self._position = self._position, self._position + size
        for part, data in self.fetched.items():
            if part.start <= start and self._position <= part.stop:
                return data.slice(start - part.start, size)
        return self.fetch(range(start, self._position))

    read = read_buffer


@contextmanager
def reporting_damage(out: str, file: File) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        reason = f"is damaged ({error}); `scenebeam verify` checks an output"
        raise DataError(reason, urls.join(out, file.path)) from error


def read_shard(out: str, file: File, columns: Sequence[str] | None) -> pa.Table:
    """All its rows, checked against its hash."""
    return pq.ParquetFile(pa.BufferReader(read_listed(out, file))).read(columns, use_threads=False)


class RowGroup(NamedTuple):
    """`bounds` has its least and its greatest `scene` and `sample`, as far as its shard says."""

    file: File
    number: int
    size: int
    bounds: dict[str, tuple[Any, Any]]


def row_groups(file: File, footer: pq.FileMetaData) -> list[RowGroup]:
    paths = [footer.schema.column(position).path for position in range(footer.num_columns)]
    groups = []
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        known = {name: group.column(paths.index(name)).statistics for name in _BOUNDED if name in paths}
        bounds = {name: (stated.min, stated.max) for name, stated in known.items() if stated and stated.has_min_max}
        groups.append(RowGroup(file, number, group.total_byte_size, bounds))
    return groups


def dataset_card(layout: str, files: list[File]) -> bytes:
    """Each Parquet table is a configuration, and the one with the layout's records is the default.

    `datasets` refuses a split without rows, so those are left out. Every name here is one of our own: the card holds
    no text from a dataset or a command line, which could be taken for markup.
    """
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for table, shards in parquet_tables(files).items():
        for shard in shards:
            if shard.rows:
                rows[table][ShardName.of(shard).split] += shard.rows
    main = _MAIN_TABLES[layout]
    is_tfrecord = main not in rows and _PLACES in rows
    default = _PLACES if is_tfrecord else main
    tables = sorted(rows, key=lambda table: (table != default, table))

    lines = ["---", "tags:", "- scenebeam", "configs:" if tables else "configs: []"]
    for table in tables:
        lines += [f"- config_name: {table}", *(["  default: true"] if table == default else []), "  data_files:"]
        for split in sorted(rows[table]):
            lines += [f"  - split: {split}", f"    path: {table}/{split}-*.parquet"]
    lines += ["---", "", f"# Driving data in scenebeam's `{layout}` layout", ""]
    if is_tfrecord:
        lines += [f"The records are TFRecord files in `{main}/`. `datasets` cannot read them; `{_PLACES}` lists them."]
    lines += [
        f'`datasets.load_dataset(FOLDER)` gives `{default}` by split, and `load_dataset(FOLDER, "scenes")` that table.',
        "`scenebeam.core.datasets.open_export(FOLDER)` gives decoded records.",
        "scenebeam writes this file anew in each run.",
        "",
        "| Table | Rows |",
        "|---|---|",
    ]
    for table in tables:
        counts = ", ".join(f"{count:,} in `{split}`" for split, count in sorted(rows[table].items()))
        lines.append(f"| `{table}` | {counts} |")
    return "\n".join([*lines, ""]).encode()
