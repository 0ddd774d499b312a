"""What an OUT remembers: a record of every run in `runs/`, and in `state/` what the next run compares itself with.

States are found by listing `state/`, so history needs no other file. Before its commit a run puts a marker there, which
goes once its verdict has been told. A run that still has its marker was killed, and nothing is compared with it.
"""

import gzip
import hashlib
import re
import zlib
from typing import NamedTuple

import msgspec

from .. import storage
from ..errors import DataError, UsageError
from ..stats.document import Json
from ..storage import urls
from ..work.manifest import FORMAT_VERSION, File, find_manifest
from ..work.run import Run
from ..work.staging import stage_bytes
from . import version_1
from .state import State

TREND_RUNS = 120
_RECORD, _STATE, _MARKER = ".json", ".json.gz", ".unreported"
_NAME = re.compile(r"(?P<number>\d+)-\w+-(?P<run>[0-9a-f]+)(?P<suffix>\..+)")
_ID_DIGITS = 12


class _Kept(NamedTuple):
    """A file in `runs/` or `state/`."""

    number: int
    run: str
    suffix: str
    path: str
    size: int


class _Header(msgspec.Struct):
    format_version: int


class History(NamedTuple):
    """The newest state that was reported, the newest of all, the files to keep, and the number of the newest run."""

    last: State | None
    newest: State | None
    files: list[File]
    number: int


def _list(out: str, folder: str) -> list[_Kept]:
    """The newest come first."""
    named = ((_NAME.fullmatch(entry.path), entry.size) for entry in storage.children(urls.join(out, folder)).files)
    kept = (_Kept(int(m["number"]), m["run"], m["suffix"], f"{folder}/{m[0]}", size) for m, size in named if m)
    return sorted(kept, reverse=True)


def read_state(out: str, path: str) -> State | None:
    """`None` if it is gone or damaged, which gzip's checksum tells."""
    url = urls.join(out, path)
    try:
        data = gzip.decompress(storage.read(url))
        if (version := msgspec.json.decode(data, type=_Header).format_version) > FORMAT_VERSION:
            raise UsageError(f"{url} has format version {version}; upgrade scenebeam to use it")
        state = msgspec.json.decode(data, type=State)
    except (DataError, msgspec.DecodeError, gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return version_1.upgrade(state, out) if version == 1 else state


def _as_file(out: str, kept: _Kept) -> File:
    data = storage.read(urls.join(out, kept.path))
    return File(kept.path, 0, len(data), hashlib.sha256(data).hexdigest())


def _files_to_keep(out: str, records: list[_Kept], states: list[_Kept], last: _Kept | None) -> list[File]:
    """Without a manifest all are taken up again, so that later commits know them as ours."""
    manifest = find_manifest(out)
    if manifest is None:
        return storage.concurrently(lambda kept: _as_file(out, kept), [*records, *states], out)
    sizes = {record.path: record.size for record in records}
    return [
        *(file for file in manifest.files if sizes.get(file.path) == file.bytes),
        *([_as_file(out, last)] if last else []),
    ]


def read_history(run: Run) -> History:
    """The runs before `run`, which may have been committed and then started again by its runner.

    That is one reason why the state before the newest is kept too. Records that their owner has deleted are let go.
    """
    earlier = [
        kept for folder in ("runs", "state") for kept in _list(run.out, folder) if not run.id.startswith(kept.run)
    ]
    records, states, markers = ([kept for kept in earlier if kept.suffix == end] for end in (_RECORD, _STATE, _MARKER))
    unreported, number = (
        {marker.run for marker in markers},
        max((kept.number for kept in (*records, *states)), default=0),
    )
    newest = None
    for kept in states:
        if state := read_state(run.out, kept.path):
            newest = newest or state
            if state.format_version == 1 and kept is states[0] and not version_1.was_reported(state, run.out):
                _put_marker(run, kept.path.removesuffix(_STATE))
            elif kept.run not in unreported:
                return History(state, newest, _files_to_keep(run.out, records, states, kept), number)
    return History(None, newest, _files_to_keep(run.out, records, states, None), number)


def read_baseline(out: str, run: Run | None = None) -> State:
    """The newest audit in a folder."""
    if run and run.out == out:
        state = read_history(run).last
    else:
        states = (read_state(out, kept.path) for kept in _list(out, "state") if kept.suffix == _STATE)
        state = next(filter(None, states), None)
    if state is None:
        raise UsageError(f"the baseline {out} holds no audit; give the OUT of an earlier `scenebeam audit`")
    return state


def _put_marker(run: Run, stem: str) -> None:
    storage.write(run.url(stem + _MARKER), b"")


def stage_history(state: State, document: Json, run: Run) -> list[File]:
    """The record is `audit.json` without examples, so a year of nights stays small."""
    name = f"{state.number:06d}-{re.sub('[-:]', '', state.time)}-{run.id[:_ID_DIGITS]}"
    brief = {
        key: [{name: value for name, value in found.items() if name != "examples"} for found in document[key]]
        for key in ("findings", "resolved", "held")
    }
    _put_marker(run, f"state/{name}")
    return [
        stage_bytes(run, f"runs/{name}{_RECORD}", msgspec.json.encode(document | brief)),
        stage_bytes(run, f"state/{name}{_STATE}", gzip.compress(msgspec.json.encode(state), 6, mtime=0)),
    ]


def mark_reported(run: Run) -> None:
    """Makes a committed run the one that the next is compared with. Its own marker goes last of all."""
    listed = _list(run.out, "state")
    markers = [kept for kept in listed if kept.suffix == _MARKER]
    if own := [marker for marker in markers if run.id.startswith(marker.run)]:
        stored = {kept.run for kept in listed if kept.suffix == _STATE}
        spent = [marker for marker in markers if marker.number < own[0].number and marker.run not in stored]
        for group in spent, own:
            storage.delete([run.url(marker.path) for marker in group])
