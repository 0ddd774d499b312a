"""Checks an output against its manifest."""

import hashlib
import posixpath
from concurrent.futures import ThreadPoolExecutor

from .. import storage
from ..errors import DataError, MissingFileError, UsageError
from ..limits import MB
from ..storage import urls
from .ledger import count, size
from .manifest import INCOMPLETE, MANIFEST, WORK, File, read_manifest
from .staging import SHARD_NAME


def sha256_of(url: str) -> str:
    digest = hashlib.sha256()
    with storage.open_file(url) as stream:
        while block := stream.read(8 * MB):
            digest.update(block)
    return digest.hexdigest()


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
    manifest = read_manifest(out)
    with ThreadPoolExecutor(4) as pool:
        damaged = [fault for fault in pool.map(lambda file: _fault(out, file), manifest.files) if fault]
    listed = {file.path for file in manifest.files}
    tables = {posixpath.dirname(path) for path in listed if SHARD_NAME.fullmatch(posixpath.basename(path))}
    for table in sorted(tables):
        found = (f"{table}/{entry.path}" for entry in storage.children(urls.join(out, table)).files)
        faults += [f"{path}: is not in the manifest" for path in found if path not in listed and "/." not in path]
    if faults or damaged:
        remedy = "\nRun the job again with --full to rewrite damaged files." if damaged else ""
        raise DataError(
            f"{out} does not match its manifest:" + "".join(f"\n  {line}" for line in faults + damaged) + remedy
        )
    rows, total = sum(file.rows for file in manifest.files), sum(file.bytes for file in manifest.files)
    return f"{out} matches its manifest: {count(len(listed), 'file')}, {count(rows, 'row')}, {size(total)}"


def _fault(out: str, file: File) -> str:
    url = urls.join(out, file.path)
    entry = storage.stat(url)
    if entry and entry.size != file.bytes:
        return f"{file.path}: has {entry.size:,} bytes, not {file.bytes:,}"
    try:
        return "" if sha256_of(url) == file.sha256 else f"{file.path}: has other contents than were written"
    except MissingFileError:
        return f"{file.path}: is missing"
