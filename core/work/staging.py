"""Writes output files under `OUT/_work/`, where they wait for the commit."""

import hashlib
import re
from collections.abc import Iterable

from .. import storage
from ..errors import MissingFileError
from ..limits import MB
from ..storage import Draft
from .drafts import ShardDraft
from .manifest import STAGED, File
from .run import Run

SHARD_NAME = re.compile(r"\w+-[0-9a-f]{8}-[0-9a-f]{16}\.\w+")


def new_draft(run: Run) -> Draft:
    return Draft(run.url(STAGED))


def new_shard_draft(run: Run, earlier: Iterable[File]) -> ShardDraft:
    """A draft that may turn out to be one of the `earlier` shards."""
    return ShardDraft(run.url(STAGED), [run.url(shard.path) for shard in earlier])


def sha256_of(url: str) -> str:
    digest = hashlib.sha256()
    with storage.open_file(url) as stream:
        while block := stream.read(8 * MB):
            digest.update(block)
    return digest.hexdigest()


def is_intact(url: str, file: File) -> bool:
    try:
        return sha256_of(url) == file.sha256
    except MissingFileError:
        return False


def locate(run: Run, shard: File) -> str | None:
    """The URL of a file that is named by its contents, staged or in place. A full run trusts only its hash.

    A staged copy is the one that the commit will publish, so no other counts while there is one.
    """
    for url in run.url(shard.staged), run.url(shard.path):
        if entry := storage.stat(url):
            return url if entry.size == shard.bytes and (not run.full or is_intact(url, shard)) else None
    return None


def stage(run: Run, draft: Draft, path: str, rows: int = 0) -> File:
    """Finishes a draft that the commit will put at `path`."""
    file = File(path, rows, draft.size, draft.sha256)
    draft.publish(run.url(file.staged))
    return file


def shard_path(draft: Draft, folder: str, split: str, unit_id: str, extension: str) -> str:
    """A shard is named by its contents, so a name never gets other contents, and a retry changes nothing."""
    return f"{folder}/{split}-{unit_id}-{draft.sha256[:16]}.{extension}"


def stage_shard(run: Run, draft: Draft, folder: str, split: str, unit_id: str, extension: str, rows: int) -> File:
    """Stages nothing if the shard is there already."""
    shard = File(shard_path(draft, folder, split, unit_id, extension), rows, draft.size, draft.sha256)
    return shard if locate(run, shard) else stage(run, draft, shard.path, rows)


def stage_bytes(run: Run, path: str, data: bytes, rows: int = 0) -> File:
    """Stages a whole document, such as `statistics.json`."""
    with new_draft(run) as draft:
        draft.write(data)
        return stage(run, draft, path, rows)
