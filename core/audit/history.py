"""What an audit's OUT remembers: each run's record in `runs/`, its state in `state/`, and the table of occurrences.

States are found by listing `state/`, so history needs no other file. Before its commit a run puts a marker there, and
it removes the marker once it has reported its verdict. A run that still has its marker was killed before anyone saw its
findings, so nothing is compared with it.
"""

import gzip
import hashlib
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from .. import storage
from ..errors import DataError, UsageError
from ..storage import urls
from ..work.lease import last_finished
from ..work.manifest import INCOMPLETE, STATUS, File, Manifest, find_manifest, read_listed, read_note
from ..work.run import Run
from ..work.staging import stage_bytes
from .findings import OCCURRENCES, Finding, Occurrence, read_occurrences
from .state import State, read_state

_RECORD, _STATE, _MARKER = ".json", ".json.gz", ".unreported"
_NAME = re.compile(r"(?P<number>\d+)-\w+-(?P<run>[0-9a-f]+)(?P<suffix>\..+)")
_ID_DIGITS = 12


class _HistoryFile(NamedTuple):
    """A file in `runs/` or `state/`."""

    number: int
    run: str
    suffix: str
    path: str
    size: int


class _Version1Status(msgspec.Struct):
    finished: str


class History(NamedTuple):
    """The newest state that was reported, the newest of all, the files to keep, and the number of the newest run."""

    last: State | None
    newest: State | None
    files: list[File]
    number: int


def _list(out: str, folder: str) -> list[_HistoryFile]:
    """The newest come first."""
    named = ((_NAME.fullmatch(entry.path), entry.size) for entry in storage.children(urls.join(out, folder)).files)
    files = (_HistoryFile(int(m["number"]), m["run"], m["suffix"], f"{folder}/{m[0]}", size) for m, size in named if m)
    return sorted(files, reverse=True)


def _as_file(out: str, file: _HistoryFile) -> File:
    data = storage.read(urls.join(out, file.path))
    return File(file.path, 0, len(data), hashlib.sha256(data).hexdigest())


def _version_1_was_reported(state: State, out: str) -> bool:
    """For the newest state of an OUT. Version 1 had no markers, and named the last run to finish in `_status.json`."""
    if status := read_note(urls.join(out, STATUS), _Version1Status):
        return status.finished == state.run
    return storage.stat(urls.join(out, INCOMPLETE)) is None


def read_history(run: Run) -> History:
    """The runs before `run`. Records that the user has deleted are dropped from the manifest.

    A runner may start `run` again after its commit. So its own files are ignored, and the state before it is kept.
    """
    out = run.out
    files = [file for folder in ("runs", "state") for file in _list(out, folder) if not run.id.startswith(file.run)]
    records, states, markers = ([file for file in files if file.suffix == end] for end in (_RECORD, _STATE, _MARKER))
    unreported, last, newest, kept = {marker.run for marker in markers}, None, None, []
    for file in states:
        if state := read_state(out, file.path):
            newest = newest or state
            if state.format_version == 1 and file is states[0] and not _version_1_was_reported(state, out):
                storage.write(run.url(file.path.removesuffix(_STATE) + _MARKER), b"")
            elif file.run not in unreported:
                last, kept = state, [_as_file(out, file)]
                break
    if manifest := find_manifest(out):
        sizes = {record.path: record.size for record in records}
        kept = [*(file for file in manifest.files if sizes.get(file.path) == file.bytes), *kept]
    else:  # Every file is listed again, so that later commits know that it is ours.
        kept = storage.concurrently(lambda file: _as_file(out, file), [*records, *states], out)
    return History(last, newest, kept, max((file.number for file in (*records, *states)), default=0))


def read_baseline(out: str, run: Run | None = None) -> State:
    """The newest audit in a folder."""
    if run and run.out == out:
        state = read_history(run).last
    else:
        states = (read_state(out, file.path) for file in _list(out, "state") if file.suffix == _STATE)
        state = next(filter(None, states), None)
    if state is None:
        raise UsageError(f"the baseline {out} holds no audit; give the OUT of an earlier `scenebeam audit`")
    return state


def stage_history(state: State, record: bytes, run: Run) -> list[File]:
    """Stages this run's record and state, and marks the run as not yet reported."""
    name = f"{state.number:06d}-{re.sub('[-:]', '', state.time)}-{run.id[:_ID_DIGITS]}"
    if last_finished(run.out) != run.id:  # A late second attempt must not mark a run that has been reported.
        storage.write(run.url(f"state/{name}{_MARKER}"), b"")
    return [
        stage_bytes(run, f"runs/{name}{_RECORD}", record),
        stage_bytes(run, f"state/{name}{_STATE}", gzip.compress(msgspec.json.encode(state), 6, mtime=0)),
    ]


def mark_reported(run: Run) -> None:
    """Makes a committed run the one that the next is compared with. Its own marker goes last of all."""
    listed = _list(run.out, "state")
    markers = [file for file in listed if file.suffix == _MARKER]
    if own := [marker for marker in markers if run.id.startswith(marker.run)]:
        stored = {file.run for file in listed if file.suffix == _STATE}
        spent = [marker for marker in markers if marker.number < own[0].number and marker.run not in stored]
        for group in spent, own:
            storage.delete([run.url(marker.path) for marker in group])


class CommittedAudit(NamedTuple):
    out: str
    manifest: Manifest
    state: State


def open_audit(out: str) -> CommittedAudit:
    manifest = find_manifest(out)
    if manifest is None or manifest.job != "audit":
        raise UsageError(f"{out} holds no audit; give the OUT of `scenebeam audit`")
    path = max(file.path for file in manifest.files if file.path.startswith("state/"))
    if (state := read_state(out, path)) is None:
        raise DataError("is missing or damaged; run the audit again", urls.join(out, path))
    if state.format_version == 1:
        raise UsageError(f"the audit in {out} is scenebeam 0.1's, which did not record what is accepted; run it again")
    return CommittedAudit(out, manifest, state)


def occurrences_of(audit: CommittedAudit) -> Iterator[tuple[Finding, Occurrence, str | None]]:
    """Each occurrence once, between its finding and the reason for which it is accepted, if it is.

    Only one shard is in memory at a time.
    """
    out, manifest, state = audit
    findings = {found.id: found for found in state.findings}
    coverage = lru_cache(maxsize=256)(lambda id_: state.acceptances.coverage(findings[id_]))
    shards = ((urls.join(out, shard.path), read_listed(out, shard)) for shard in manifest.shards(OCCURRENCES.name))
    for id_, occurrence in read_occurrences(shards):
        yield findings[id_], occurrence, coverage(id_).reason_for(occurrence)
