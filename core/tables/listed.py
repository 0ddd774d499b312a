"""The tables that a manifest lists, and byte ranges of their shards."""

import os
import posixpath
from collections import defaultdict

from .. import storage
from ..errors import DataError, MissingFileError, UsageError
from ..storage import urls
from ..work.manifest import MANIFEST, File, Manifest, listed_but_missing, read_manifest
from ..work.owned import is_shard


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
