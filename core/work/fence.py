"""Keeps a run that has been overtaken from spoiling the newer run's result.

A run checks its claim before each change to OUT, but it may stall for any time between the check and the change.

On disk the two happen under a lock that a new claim must wait for, and that dies with its process.

A bucket has no such lock, and cannot tell a stalled run from a killed one, so the newer run goes ahead:

- A late write fails. Every write is a copy of a staged file, and the newer commit deletes those.
- A late deletion cannot be made to fail, since S3's conditions compare contents, and a name that a newer run brings
  back has the same ones. Nor can a copy that the server has already begun. So a run leaves a note of the paths before
  it checks its claim. A newer commit keeps a spare of each noted file that it lists, and the older run, when it finds
  that it was overtaken, puts the spares back.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from .. import storage
from ..errors import MissingFileError
from .claim import commit_lock, holds_claim, require_claim
from .job import digest
from .manifest import INCOMPLETE, WORK, File, read_note
from .run import Run

_NOTES = f"{WORK}/changing"
_SPARES = f"{WORK}/spare"
_UNWANTED = f"{_SPARES}/unwanted.json"
_LONGEST_STALL_SECONDS = 7 * 24 * 3600


class _Note(msgspec.Struct):
    time: float
    paths: list[str]


class Contested(NamedTuple):
    """The `paths` that older runs may yet change, and the notes of runs that have been silent too long to be alive."""

    paths: set[str]
    expired: list[str]


@contextmanager
def changing(run: Run, paths: Collection[str]) -> Iterator[None]:
    """Surrounds every change to these paths of a result. Raises `RunError` if a newer run has taken over."""
    if storage.urls.is_local(run.out) or not paths:
        with commit_lock(run, shared=True):
            require_claim(run)
            yield
        return
    note = run.url(f"{_NOTES}/{run.id}-{digest(list(paths))[:16]}.json")
    storage.write(note, msgspec.json.encode(_Note(time.time(), list(paths))))
    try:
        require_claim(run)
        yield
    finally:
        if not holds_claim(run):
            _undo(run, paths)
        storage.delete([note])


def _undo(run: Run, paths: Collection[str]) -> None:
    """Makes these paths what the newest commit wants. One that has not said so yet will see to them itself."""
    unwanted = set(read_note(run.url(_UNWANTED), list[str]) or ())
    storage.delete([run.url(path) for path in paths if path in unwanted])
    storage.concurrently(lambda path: _restore(run, path), paths, run.out)


def _spare(path: str) -> str:
    return f"{_SPARES}/{digest(path)[:32]}"


def _restore(run: Run, path: str) -> None:
    with suppress(MissingFileError):
        storage.promote(run.url(_spare(path)), run.url(path))


def find_contested(run: Run) -> Contested:
    """A commit asks before it looks at OUT: a change whose note has gone by then is one that it will see."""
    names = [f"{_NOTES}/{entry.path}" for entry in storage.list_files(run.url(_NOTES))]
    notes = storage.concurrently(lambda name: read_note(run.url(name), _Note), names, run.out)
    contested = Contested(set(), [])
    for name, note in zip(names, notes, strict=True):
        if note and time.time() - note.time < _LONGEST_STALL_SECONDS:
            contested.paths.update(note.paths)
        else:
            contested.expired.append(name)
    return contested


def keep_spares(run: Run, contested: set[str], files: Iterable[File], staged: Collection[str]) -> None:
    """Copies those of a commit's files that are contested, lists the other contested paths, and drops older spares."""
    if storage.urls.is_local(run.out):
        return
    wanted = {
        file.path: file.staged if file.staged in staged else file.path for file in files if file.path in contested
    }
    needed = {*map(_spare, wanted), *([_UNWANTED] if contested else [])}
    found = [f"{_SPARES}/{entry.path}" for entry in storage.list_files(run.url(_SPARES))]
    if not found and not needed:
        return
    require_claim(run)
    storage.delete([run.url(path) for path in found if path not in needed])
    if contested:
        # The journal is wanted only for as long as it has a spare.
        storage.write(run.url(_UNWANTED), msgspec.json.encode(sorted(contested - (wanted.keys() - {INCOMPLETE}))))
    storage.concurrently(lambda path: storage.promote(run.url(wanted[path]), run.url(_spare(path))), wanted, run.out)
    if INCOMPLETE in wanted:
        _restore(run, INCOMPLETE)  # It is the one file that was put in place before it had a spare.


def remove_journal(run: Run) -> None:
    """The spare goes first, so that no older run can put the journal back."""
    with changing(run, [INCOMPLETE]):
        storage.delete([run.url(_spare(INCOMPLETE))])
        storage.delete([run.url(INCOMPLETE)])
