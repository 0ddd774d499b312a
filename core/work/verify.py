"""Checks an output against its manifest."""

import posixpath

from more_itertools import chunked

from .. import storage
from ..errors import DataError, MissingFileError, UsageError
from ..storage import urls
from .manifest import INCOMPLETE, MANIFEST, STATUS, WORK, File, read_manifest
from .owned import is_shard
from .pending_commit import count, size
from .workspace import sha256_of

_FILES_AT_ONCE = 1000


def verify(out: str) -> str:
    """A line that says all is well. Otherwise raises a `DataError` that names every fault."""
    out = urls.given(out)
    files, folders = storage.children(out)
    names = {file.path for file in files}
    faults = [f"{INCOMPLETE}: a commit is under way or was killed; run the job again"] if INCOMPLETE in names else []
    if MANIFEST not in names:
        if WORK not in folders and not faults:
            storage.require_bucket(out)
            why = f"it has no {MANIFEST}" if files or folders else "it does not exist, or is empty"
            why = "it is a file, and an output is a folder" if storage.stat(out) else why
            raise UsageError(f"{out} is not a scenebeam output: {why}")
        raise DataError("; ".join([f"{out} has no {MANIFEST}, as no run has finished there", *faults]))
    try:
        manifest = read_manifest(out)
    except DataError as error:
        if WORK not in folders and STATUS not in names:
            raise
        raise DataError(f"{error}\nRun the job again to rewrite it.") from error
    damaged: list[str] = []
    for batch in chunked(manifest.files, _FILES_AT_ONCE):
        damaged += filter(None, storage.in_threads(lambda file: _fault(out, file), batch, threads=4))
    listed = {file.path for file in manifest.files}
    faults += _strays(out, listed)
    if faults or damaged:
        remedy = "\nRun the job again with --full to rewrite damaged files." if damaged else ""
        raise DataError(
            f"{out} does not match its manifest:" + "".join(f"\n  {line}" for line in faults + damaged) + remedy
        )
    rows, total = sum(file.rows for file in manifest.files), sum(file.bytes for file in manifest.files)
    in_tables = f"{count(rows, 'row')}, " if rows else ""
    return f"{out} matches its manifest: {count(len(listed), 'file')}, {in_tables}{size(total)}"


def _strays(out: str, listed: set[str]) -> list[str]:
    """The unlisted files that a table's glob would read. Others, such as an index beside a shard, are the user's."""
    globs = {(posixpath.dirname(path), urls.suffix(path)) for path in listed if is_shard(path)}
    return sorted(
        f"{table}/{entry.path}: is not in the manifest, but matches {table}/*{extension}; move it"
        for table, extension in globs
        for entry in storage.list_files(urls.join(out, table))
        if entry.path.endswith(extension) and not entry.path.startswith(".") and f"{table}/{entry.path}" not in listed
    )


def _fault(out: str, file: File) -> str:
    url = urls.join(out, file.path)
    entry = storage.stat(url)
    if entry and entry.size != file.bytes:
        return f"{file.path}: has {entry.size:,} bytes, not {file.bytes:,}"
    try:
        return "" if sha256_of(url) == file.sha256 else f"{file.path}: has other contents than were written"
    except MissingFileError:
        return f"{file.path}: is missing"
