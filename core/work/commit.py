"""Makes staged files the result, in steps that are each safe to repeat, even late (see `lease`).

1. `begin_commit` decides what moves and what goes, and writes that in `_INCOMPLETE`.
2. `publish`, on any number of workers, moves the files of folders into place.
3. `switch` moves the documents at the top of OUT, and the manifest last.
4. `sweep`, on any number of workers, deletes what the manifest no longer lists.
5. `finish_commit` removes `_INCOMPLETE` and records the status.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

import msgspec
from more_itertools import chunked, constrained_batches

from .. import limits, storage
from ..errors import MissingFileError, RunError, UsageError
from ..limits import MB
from .lease import DELETE, Preconditions, Rerun, Status, fenced, mark_switched, record_status, require_lease, settle
from .manifest import COMPACTION, INCOMPLETE, MANIFEST, RECEIPTS, STAGED, WORK, File, Manifest, pretty_json
from .owned import Journal, configuration_error, drops_most, find_owned, is_shard, sizes_in
from .pending_commit import PendingCommit, compress, count, decompress
from .run import OutputSpec, Run
from .workspace import is_intact, stage_bytes

_BATCH_FILES = 1000  # What S3 deletes in one request.
_BATCH_BYTES = 1000 * MB

Batch = bytes
"""A compressed list of files to publish, or of paths to sweep: one worker's share."""


class Commit(msgspec.Struct):
    """What is left to do of a commit. If its status is not `committed`, it was refused, and nothing is left.

    The files `to_publish` may move in any order. Those `in_turn` then move one by one, with the manifest last.
    """

    status: Status
    to_publish: list[Batch] = []
    in_turn: list[File] = []
    to_sweep: list[Batch] = []
    rerun: Rerun | None = None


def begin_commit(pending: PendingCommit, spec: OutputSpec, run: Run) -> Commit:
    """Decides whether the result may be committed, and if so writes `_INCOMPLETE` and lists what must change.

    The manifest is staged first, so that a full disk shows before the earlier result is touched.
    """
    pending = _completed(pending, spec, run)
    verdict = pending.verdict()
    if verdict.refuses:
        return Commit(Status(run.id, verdict.status, verdict.message))
    manifest = _stage_manifest(pending, spec, run)
    settle(run, partial(_harms_result, pending, manifest))
    owned = find_owned(run.out)
    if owned.manifest and (error := _replacement_error(owned.manifest, pending, spec, run)):
        return Commit(Status(run.id, UsageError.status, error))
    summary, ours = pending.describe(spec, run, owned.manifest), owned.hashes_for(pending.files, run)
    del owned  # Like `ours`, it may have millions of entries.

    staged = set(_work_files(run, STAGED))
    moving = _to_move(pending.files, ours, staged, run)
    replaced = {file.path for file in moving if ours.get(file.path, file.sha256) != file.sha256}
    keep = {*(file.path for file in pending.files), *pending.receipts}
    stale = sorted(ours.keys() - keep)
    del ours
    journal = _stage_list(INCOMPLETE, Journal.of(run, pending.files, replaced, stale), run)
    staged |= {manifest.staged, journal.staged}

    # Another attempt at this step may have let the commit switch to the manifest, which these changes would undo.
    _move([journal], run, until=manifest)
    # A receipt must not outlive the files that it names, and those with fixed names are about to be replaced.
    outdated = [path for folder in (RECEIPTS, COMPACTION) for path in _work_files(run, folder) if path not in keep]
    _delete(outdated, run)

    entry_points = [file for file in moving if file.path in pending.entry_points]
    others = [file for file in moving if file.path not in pending.entry_points]
    if entry_points and any(file.path in replaced for file in others):
        _delete([file.path for file in entry_points], run, until=manifest)
    in_folders = (file for file in others if "/" in file.path)
    batches = constrained_batches(in_folders, _BATCH_BYTES, _BATCH_FILES, lambda file: file.bytes, strict=False)
    return Commit(
        Status(run.id, verdict.status, verdict.message, summary, committed=True),
        to_publish=list(map(compress, batches)),
        in_turn=[*(file for file in others if "/" not in file.path), *entry_points, manifest],
        to_sweep=list(map(compress, chunked([*sorted(staged - keep), *stale], _BATCH_FILES))),
        rerun=None if verdict.status else _rerun(pending, spec, run),
    )


def _completed(pending: PendingCommit, spec: OutputSpec, run: Run) -> PendingCommit:
    """Adds the source's notes and the documents that describe the other files, and sorts the files by path."""
    summary = [*require_lease(run).notes, *pending.summary]
    documents = spec.describe(pending.files) if spec.describe and pending.files else {}
    files = {*pending.files, *(stage_bytes(run, path, data) for path, data in documents.items())}
    return msgspec.structs.replace(pending, files=sorted(files), summary=summary)


def _rerun(pending: PendingCommit, spec: OutputSpec, run: Run) -> Rerun:
    all_reused = msgspec.structs.replace(pending, reused_units=pending.units, files_read=0, bytes_read=0)
    return Rerun(require_lease(run).key(run, pending.receipts), all_reused.describe(spec, run, None))


def _harms_result(pending: PendingCommit, manifest: File, path: str, target: str) -> bool:
    """Whether a late change would harm this commit. It may delete what the result lacks, and copy what it has."""
    changed = target or path
    if changed in (INCOMPLETE, *pending.entry_points):  # The commit needs these to be absent at times.
        return True
    place = bisect_left(pending.files, changed, key=lambda file: file.path)
    wanted = [file.staged for file in (manifest, *pending.files[place : place + 1]) if file.path == changed]
    return bool(wanted) if target == DELETE else wanted != [path]


def _replacement_error(earlier: Manifest, pending: PendingCommit, spec: OutputSpec, run: Run) -> str:
    """Repeats the checks of planning, since inputs may have proved unreadable, or another run may have committed."""
    error = configuration_error(run, "a result", earlier.binding, require_lease(run).binding)
    if not error and (error := drops_most(spec, run, earlier, pending.kept)) and pending.unreadable:
        cause = f"{count(len(pending.unreadable), spec.noun)} cannot be read, such as {min(pending.unreadable)}"
        error = f"{cause}, so {error}"
    return error


def _stage_manifest(pending: PendingCommit, spec: OutputSpec, run: Run) -> File:
    lease = require_lease(run)
    manifest = Manifest(
        generator="scenebeam",
        job=spec.job,
        source=str(lease.binding["source"]),
        settings={**lease.settings, **spec.settings, "on_error": run.on_error},
        binding=lease.binding,
        inputs=pending.kept,
        files=pending.files,
    )
    return _stage_list(MANIFEST, manifest, run)


def _stage_list(path: str, listed: Manifest | Journal, run: Run) -> File:
    """Refuses to write what could not be read back."""
    data = pretty_json(listed)
    if len(data) > limits.FILE_BYTES:
        too_long = f"{run.url(path)} would be over the limit of {limits.FILE_BYTES // MB:,} MB for a file"
        raise UsageError(f"{too_long}, as the result has too many files; write each part of it to a folder of its own")
    return stage_bytes(run, path, data)


def _work_files(run: Run, folder: str) -> Iterator[str]:
    return (f"{folder}/{entry.path}" for entry in storage.list_files(run.url(folder)))


def _to_move(files: list[File], ours: dict[str, str], staged: set[str], run: Run) -> list[File]:
    """The files that are staged, and those in place whose contents are not on record, which `publish` will check."""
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
    require_lease(run)
    return RunError(f"{url} vanished or changed before it was committed; run the job again, with --full if this recurs")


def _move(files: list[File], run: Run, until: File | None = None) -> None:
    """Moves staged files into place. One that is no longer staged must be there already."""
    waiting = {run.url(file.staged): file for file in files}

    def promote(preconditions: Preconditions, source: str) -> None:
        file = waiting[source]
        try:
            storage.promote(source, run.url(file.path), preconditions.get(source))
        except MissingFileError:
            if not is_intact(run.url(file.path), file):
                raise _vanished(run, run.url(file.path)) from None
        del waiting[source]

    def promote_all(preconditions: Preconditions) -> None:
        storage.concurrently(partial(promote, preconditions), list(waiting), run.out)

    fenced(run, {file.staged: file.path for file in files}, promote_all, until)


def _delete(paths: list[str], run: Run, until: File | None = None) -> None:
    """A late deletion under `_work/` is not guarded against: at worst a newer run has work to redo."""
    if paths:
        guarded = {path: DELETE for path in paths if not path.startswith(f"{WORK}/")}
        fenced(run, guarded, partial(storage.delete, [run.url(path) for path in paths], run.out), until)


def publish(batch: Batch, run: Run) -> None:
    _move(decompress(batch, list[File]), run)


def switch(commit: Commit, run: Run) -> Commit:
    """Once every batch is published, makes the new result the one that readers find. Gives what is left to do."""
    if commit.in_turn:
        # From here on, a second attempt at `begin_commit` must not write `_INCOMPLETE` or delete an entry point.
        mark_switched(run, commit.in_turn[-1].sha256, commit.rerun)
        documents = {file.path for file in commit.in_turn}
        settle(run, lambda path, target: target == INCOMPLETE or (target == DELETE and path in documents))
    for file in commit.in_turn:
        _move([file], run)
    return Commit(commit.status, to_sweep=commit.to_sweep)


def sweep(batch: Batch, run: Run) -> None:
    _delete(decompress(batch, list[str]), run)


def finish_commit(commit: Commit, run: Run) -> Status:
    """Removes `_INCOMPLETE` and records the status. It must wait until every batch is swept."""
    ended = commit.status
    if ended.committed:
        _delete([INCOMPLETE], run)
    return record_status(run, ended.status, ended.message, ended.summary, ended.committed)
