"""Makes staged files the result, in three steps that are each safe to repeat: begin, publish, finish.

`_INCOMPLETE` exists from the first to the last. It lists every file outside `_work` that may be ours, so that a commit
which is killed leaves nothing that the next one does not know about.
"""

import posixpath
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from .. import storage
from ..errors import MissingFileError, RunError, UsageError
from ..tables.catalog import REJECTED
from ..tables.parquet import write_empty
from .claim import Status, drops_most, record_status, require_claim
from .job import Job
from .ledger import Ledger, Verdict, count
from .manifest import (
    INCOMPLETE,
    MANIFEST,
    PACKS,
    RECEIPTS,
    STAGED,
    File,
    Manifest,
    find_manifest,
    pretty_json,
    read_note,
)
from .run import Run
from .staging import SHARD_NAME, new_draft, stage_bytes, stage_shard
from .verify import sha256_of

_PUBLISH_BATCH = 32


class Commit(msgspec.Struct):
    """A commit that has begun; or, with no `last`, one that was refused. `last` ends with the manifest."""

    status: Status
    shards: list[File] = []
    last: list[File] = []
    keep: list[str] = []

    def batches(self) -> list[list[File]]:
        return [self.shards[start : start + _PUBLISH_BATCH] for start in range(0, len(self.shards), _PUBLISH_BATCH)]


class _Journal(msgspec.Struct):
    note: str
    paths: list[str]


def begin_commit(ledger: Ledger, job: Job, run: Run) -> Commit:
    """Stages the manifest too, so that a full disk is met before the earlier result is touched."""
    binding = require_claim(run).binding
    verdict = ledger.verdict() or Verdict(False, 0, "")
    if verdict.refuses:
        return Commit(Status(run.id, verdict.status, verdict.message))
    replaced = find_manifest(run.out) if ledger.unreadable else None
    if replaced and (objection := drops_most(job, run, replaced, ledger.kept)):
        cause = f"{count(len(ledger.unreadable), job.noun)} cannot be read, such as {min(ledger.unreadable)}"
        return Commit(Status(run.id, UsageError.status, f"{cause}, so {objection}"))
    files = sorted({*ledger.files, *_empty_shards(ledger, job, run)})
    settings = {**job.settings(), "on_error": run.on_error}
    manifest = Manifest(
        generator="scenebeam",
        job=job.name,
        source=binding["source"],
        settings=settings,
        binding=binding,
        inputs=ledger.kept,
        files=files,
    )
    staged_manifest = stage_bytes(run, MANIFEST, pretty_json(manifest))
    earlier = _our_paths(run)
    moving = _to_move(files, earlier, run)
    note = "A commit is under way or was killed. Run the job again to finish it."
    storage.write(
        run.url(INCOMPLETE), pretty_json(_Journal(note, sorted(earlier | {f.path for f in files}))), run.url(STAGED)
    )
    return Commit(
        Status(
            run.id, verdict.status, verdict.message, msgspec.structs.replace(ledger, files=files).describe(job, run)
        ),
        shards=[file for file in moving if "/" in file.path],
        last=[*(file for file in moving if "/" not in file.path), staged_manifest],
        keep=[*(file.path for file in files), *ledger.receipts],
    )


def _empty_shards(ledger: Ledger, job: Job, run: Run) -> Iterable[File]:
    """One shard for each expected table that got no rows, so that its glob still works."""
    split = min((posixpath.basename(f.path).partition("-")[0] for f in ledger.files if f.rows), default="all")
    expected = {*job.core_tables(), *ledger.empty_tables, *([REJECTED.name] if run.on_error == "skip" else [])}
    for name in sorted(expected - {posixpath.dirname(file.path) for file in ledger.files}):
        with new_draft(run) as draft:
            write_empty(REJECTED if name == REJECTED.name else job.table(name), draft)
            yield stage_shard(run, draft, name, split, "0" * 8, "parquet", 0)


def _our_paths(run: Run) -> set[str]:
    manifest, journal = find_manifest(run.out), read_note(run.url(INCOMPLETE), _Journal)
    listed = {*(file.path for file in (manifest.files if manifest else ())), *(journal.paths if journal else ())}
    return {path for path in listed if storage.urls.is_within(run.url(path), run.out)}


def _present(run: Run, folders: Iterable[str]) -> dict[str, int]:
    """The paths and sizes of the files directly in these folders of OUT."""
    folders = sorted(set(folders))
    listings = storage.concurrently(lambda folder: storage.children(run.url(folder or ".")).files, folders, run.out)
    return {
        posixpath.join(folder, e.path): e.size for folder, found in zip(folders, listings, strict=True) for e in found
    }


def _to_move(files: list[File], ours: set[str], run: Run) -> list[File]:
    """The files that are staged. The others must be in place already."""
    present = _present(run, [STAGED, *(posixpath.dirname(file.path) for file in files)])
    for file in files:
        if file.staged not in present and present.get(file.path) != file.bytes:
            raise _vanished(run, file)
        is_strange = (
            file.path in present and file.path not in ours and not SHARD_NAME.fullmatch(posixpath.basename(file.path))
        )
        if is_strange and not _is_in_place(run, file):
            raise UsageError(
                f"{run.url(file.path)} is not in the manifest, so it will not be overwritten; move it and rerun"
            )
    return [file for file in files if file.staged in present]


def _is_in_place(run: Run, file: File) -> bool:
    with suppress(MissingFileError):
        return sha256_of(run.url(file.path)) == file.sha256
    return False


def _vanished(run: Run, file: File) -> RunError:
    require_claim(run)
    return RunError(f"{run.url(file.path)} vanished before it was committed; run the job again")


def publish(files: list[File], run: Run) -> int:
    """Moves staged files into place."""

    def promote(file: File) -> None:
        try:
            storage.promote(run.url(file.staged), run.url(file.path))
        except MissingFileError:
            if not _is_in_place(run, file):
                raise _vanished(run, file) from None

    require_claim(run)
    storage.concurrently(promote, files, run.out)
    return len(files)


def finish_commit(commit: Commit, run: Run) -> Status:
    """Puts the documents and then the manifest in place, deletes what it no longer lists, and records the status."""
    if commit.last:
        publish(commit.last[:-1], run)
        publish(commit.last[-1:], run)
        ours, keep = _our_paths(run), set(commit.keep)
        present = _present(run, map(posixpath.dirname, ours))
        stale = [p for p in present if p not in keep and (p in ours or SHARD_NAME.fullmatch(posixpath.basename(p)))]
        require_claim(run)
        storage.delete([run.url(path) for path in stale])
        storage.delete([run.url(INCOMPLETE)])
        leftovers = [path for path in _present(run, [STAGED, RECEIPTS, PACKS]) if path not in keep]
        require_claim(run)
        storage.delete([run.url(path) for path in leftovers])
    return record_status(run, commit.status.status, commit.status.message, commit.status.summary, bool(commit.last))
