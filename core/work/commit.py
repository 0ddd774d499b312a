"""Makes staged files the result, in steps that are each safe to repeat.

1. `begin_commit` decides what moves and what goes, and writes that in `_INCOMPLETE`.
2. `publish`, on any number of workers, moves the files of folders into place.
3. `switch` moves the documents at the top of OUT, and the manifest last.
4. `sweep`, on any number of workers, deletes what the manifest no longer lists.
5. `finish_commit` removes `_INCOMPLETE` and records the status.
"""

from collections.abc import Iterator
from itertools import chain

import msgspec

from .. import storage
from ..errors import MissingFileError, RunError, UsageError
from ..limits import MB
from .claim import Status, drops_most, has_lost_manifest, objection_to_binding, record_status, require_claim
from .fence import changing, find_contested, keep_spares, remove_journal
from .job import Job
from .ledger import Ledger, Verdict, count
from .manifest import INCOMPLETE, MANIFEST, PACKS, RECEIPTS, STAGED, WORK, File, Manifest, pretty_json
from .owned import UNKNOWN, Journal, Owned, find_owned, is_shard, recover_shards, sizes_in
from .run import Run
from .staging import is_intact, stage_bytes

_BATCH_FILES = 1000  # What S3 deletes in one request.
_BATCH_BYTES = 1000 * MB


class Commit(msgspec.Struct):
    """A commit that has begun; or, if its status is not `committed`, one that was refused and has nothing to do.

    `in_folders` may move in any order. `in_turn` then move one by one, and end with the manifest.
    """

    status: Status
    in_folders: list[File] = []
    in_turn: list[File] = []
    to_delete: list[str] = []

    def batches_to_publish(self) -> Iterator[list[File]]:
        batch: list[File] = []
        size = 0
        for file in self.in_folders:
            if batch and (len(batch) == _BATCH_FILES or size + file.bytes > _BATCH_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(file)
            size += file.bytes
        if batch:
            yield batch

    def batches_to_sweep(self) -> Iterator[list[str]]:
        return _batches(self.to_delete)


def _batches(paths: list[str]) -> Iterator[list[str]]:
    return (paths[start : start + _BATCH_FILES] for start in range(0, len(paths), _BATCH_FILES))


def begin_commit(ledger: Ledger, job: Job, run: Run) -> Commit:
    """Stages the manifest too, so that a full disk is met before the earlier result is touched."""
    binding = require_claim(run).binding
    contested = find_contested(run)
    owned = find_owned(run.out)
    verdict = ledger.verdict()
    if not (verdict and verdict.refuses):
        verdict = _refuse_to_replace(owned.manifest, ledger, job, run) or verdict
    if verdict and verdict.refuses:
        return Commit(Status(run.id, verdict.status, verdict.message))

    files = sorted(set(ledger.files))
    summary = msgspec.structs.replace(ledger, files=files).describe(job, run, owned.manifest)
    status = Status(
        run.id, verdict.status if verdict else 0, verdict.message if verdict else "", summary, committed=True
    )
    ours = _ours(owned, files, run)
    del owned  # The earlier manifest may list millions of files.

    keep = {*(file.path for file in files), *ledger.receipts}
    staged = set(_work_files(run, STAGED))
    moving = _to_move(files, ours, staged, run)
    stale = sorted(ours.keys() - keep)
    changes = {path: ours[path] for path in stale}
    changes |= {
        file.path: file.sha256 if ours.get(file.path, file.sha256) == file.sha256 else UNKNOWN for file in moving
    }
    manifest = _stage_manifest(ledger, files, job, run)
    journal = stage_bytes(run, INCOMPLETE, pretty_json(Journal.of(run.id, binding, changes)))
    staged |= {manifest.staged, journal.staged}

    publish([journal], run)
    try:
        keep_spares(run, contested.paths, chain(files, [manifest, journal]), staged)
    except MissingFileError as error:
        raise _vanished(run, error.path) from None
    # No receipt may outlive the contents that it names, and under a fixed name they are about to be replaced.
    outdated = [path for folder in (RECEIPTS, PACKS) for path in _work_files(run, folder) if path not in keep]
    for batch in _batches([*outdated, *contested.expired]):
        sweep(batch, run)

    last = [file for file in moving if file.path in ledger.entry_points]
    others = [file for file in moving if file.path not in ledger.entry_points]
    in_folders = [file for file in others if "/" in file.path]
    if last and any(changes[file.path] == UNKNOWN for file in in_folders):
        sweep([file.path for file in last], run)
    return Commit(
        status,
        in_folders=in_folders,
        in_turn=[*(file for file in others if "/" not in file.path), *last, manifest],
        to_delete=[*sorted(staged - keep), *stale],
    )


def _refuse_to_replace(earlier: Manifest | None, ledger: Ledger, job: Job, run: Run) -> Verdict | None:
    """What planning checked, again: inputs may have proved unreadable, and another run may have committed since."""
    if earlier is None:
        return None
    objection = objection_to_binding(run, "a result", earlier.binding, require_claim(run).binding)
    if not objection and (objection := drops_most(job, run, earlier, ledger.kept)) and ledger.unreadable:
        cause = f"{count(len(ledger.unreadable), job.noun)} cannot be read, such as {min(ledger.unreadable)}"
        objection = f"{cause}, so {objection}"
    return Verdict.refusal(UsageError(objection)) if objection else None


def _stage_manifest(ledger: Ledger, files: list[File], job: Job, run: Run) -> File:
    binding = require_claim(run).binding
    manifest = Manifest(
        generator="scenebeam",
        job=job.name,
        source=binding["source"],
        settings={**job.settings(), "on_error": run.on_error},
        binding=binding,
        inputs=ledger.kept,
        files=files,
    )
    return stage_bytes(run, MANIFEST, pretty_json(manifest))


def _ours(owned: Owned, files: list[File], run: Run) -> dict[str, str]:
    """If the manifest is lost, a job that goes on as before takes the files that it writes to be its own."""
    if owned.manifest or not has_lost_manifest(run.out):
        return owned.hashes
    wanted = dict.fromkeys((file.path for file in files), UNKNOWN)
    return recover_shards(run.out, wanted) | ({} if run.replace else wanted) | owned.hashes


def _work_files(run: Run, folder: str) -> Iterator[str]:
    return (f"{folder}/{entry.path}" for entry in storage.list_files(run.url(folder)))


def _to_move(files: list[File], ours: dict[str, str], staged: set[str], run: Run) -> list[File]:
    """The files that are staged, and those in place whose contents nothing vouches for: `publish` checks them."""
    present = sizes_in(run.out, (file.path for file in files))
    moving = []
    for file in files:
        is_staged = file.staged in staged
        if not is_staged and present.get(file.path) != file.bytes:
            raise _vanished(run, run.url(file.path))
        is_known = ours.get(file.path) == file.sha256
        is_strange = file.path in present and file.path not in ours
        if is_strange and not is_intact(run.url(file.path), file):
            raise UsageError(
                f"{run.url(file.path)} is not in the manifest, so it will not be overwritten; move it and rerun"
            )
        if is_staged or is_strange or not (is_known or is_shard(file.path)):
            moving.append(file)
    return moving


def _vanished(run: Run, url: str) -> RunError:
    require_claim(run)
    return RunError(f"{url} vanished or changed before it was committed; run the job again, with --full if this recurs")


def publish(files: list[File], run: Run) -> None:
    """Moves staged files into place. One that is no longer staged must be there already."""

    def promote(file: File) -> None:
        try:
            storage.promote(run.url(file.staged), run.url(file.path))
        except MissingFileError:
            if not is_intact(run.url(file.path), file):
                raise _vanished(run, run.url(file.path)) from None

    with changing(run, [file.path for file in files]):
        storage.concurrently(promote, files, run.out)


def switch(commit: Commit, run: Run) -> Commit:
    """Once every batch is published, makes the new result the one that readers find. Gives what is left to do."""
    for file in commit.in_turn:
        publish([file], run)
    return Commit(commit.status, to_delete=commit.to_delete)


def sweep(paths: list[str], run: Run) -> None:
    """A late deletion under `_work/` is not guarded against: at worst a newer run has work to redo."""
    with changing(run, [path for path in paths if not path.startswith(f"{WORK}/")]):
        storage.delete([run.url(path) for path in paths], root=run.out)


def finish_commit(commit: Commit, run: Run) -> Status:
    """Follows the last batch that is swept."""
    if commit.status.committed:
        remove_journal(run)
    return record_status(
        run, commit.status.status, commit.status.message, commit.status.summary, commit.status.committed
    )
