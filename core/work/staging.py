"""Writes output files under `OUT/_work/`, where they wait for the commit."""

import re

from ..storage import Draft
from .manifest import STAGED, File
from .run import Run

SHARD_NAME = re.compile(r"\w+-[0-9a-f]{8}-[0-9a-f]{16}\.\w+")


def new_draft(run: Run) -> Draft:
    return Draft(run.url(STAGED))


def stage(run: Run, draft: Draft, path: str, rows: int = 0) -> File:
    """Finishes a draft that the commit will put at `path`."""
    file = File(path, rows, draft.size, draft.sha256)
    draft.publish(run.url(file.staged))
    return file


def shard_path(draft: Draft, folder: str, split: str, unit_id: str, extension: str) -> str:
    """A shard is named by its contents, so a name never gets other contents, and a retry changes nothing."""
    return f"{folder}/{split}-{unit_id}-{draft.sha256[:16]}.{extension}"


def stage_shard(run: Run, draft: Draft, folder: str, split: str, unit_id: str, extension: str, rows: int) -> File:
    return stage(run, draft, shard_path(draft, folder, split, unit_id, extension), rows)


def stage_bytes(run: Run, path: str, data: bytes) -> File:
    """Stages a whole document, such as `statistics.json`."""
    with new_draft(run) as draft:
        draft.write(data)
        return stage(run, draft, path)
