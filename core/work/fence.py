"""Keeps a change that comes late from spoiling a result.

A run checks its lease before each change to OUT, but it may stall for any time between the check and the change.
Meanwhile a newer run may have committed, or a second attempt at the same step may have let its own run go on.

On disk, the check and the change happen under a lock, and whoever writes the lease waits for that lock.

A bucket has no locks, so there each copy and deletion has a `Precondition`. A run announces its changes and their
preconditions in `_work/changing/`, and only then checks the lease. Whoever has written the lease calls `settle` before
relying on OUT. So a stalled run either fails its check, or has an announcement that `settle` finds. On GCS, `settle`
makes the preconditions fail at once. On S3 only time does that, so it waits, but only for a change that would do harm.
"""

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import msgspec

from .. import storage
from ..errors import StorageError
from ..storage.backend import Precondition, PreconditionError
from .lease import Lease, commit_lock, require_lease
from .manifest import WORK, is_inside, read_note
from .run import Run, Waiting, announce

_ANNOUNCEMENTS = f"{WORK}/changing"
_POLL_SECONDS = 1.0
_MOST_RENEWALS = 20

DELETE = ""
Changes = Mapping[str, str]
"""Paths in OUT, each with the path that it is copied to, or with `DELETE`."""

Preconditions = Mapping[str, Precondition]
"""By URL. There are none on disk."""


class _Change(msgspec.Struct, array_like=True):
    """An announcement has one of these for each path. Release 0.2.0 wrote only the first two fields."""

    version: str
    deadline: int
    target: str = DELETE


def fenced(
    run: Run, changes: Changes, make: Callable[[Preconditions], object], unless: Callable[[Lease], bool] | None = None
) -> None:
    """Calls `make` to make the changes, `unless` the lease shows that their time has passed.

    Raises `RunError` if a newer run has taken over. If a precondition fails while this run still holds the lease,
    `make` is called again with new ones.
    """

    def attempt() -> None:
        with commit_lock(run, shared=True), _announcing(run, changes) as preconditions:
            lease = require_lease(run)
            if not (unless and unless(lease)):
                make(preconditions)

    for _ in range(_MOST_RENEWALS):
        with suppress(PreconditionError):
            return attempt()
    return attempt()


@contextmanager
def _announcing(run: Run, changes: Changes) -> Iterator[Preconditions]:
    """After a storage fault or a missed deadline the announcement stays, since a request may still be on its way."""
    if storage.urls.is_local(run.out) or not changes:
        yield {}
        return
    files = [run.url(path) for path in changes]
    preconditions = storage.preconditions(files)
    announced = {path: _Change(*held, changes[path]) for path, held in zip(changes, preconditions, strict=True)}
    url = run.url(f"{_ANNOUNCEMENTS}/{uuid.uuid4().hex}.json")
    storage.write(url, msgspec.json.encode(announced))
    try:
        yield dict(zip(files, preconditions, strict=True))
    except Exception as error:
        if not isinstance(error, StorageError):
            storage.delete([url])
        raise
    storage.delete([url])


def settle(run: Run, is_harmful: Callable[[str, str], bool]) -> None:
    """Returns once no harmful change that was announced can still be made. `is_harmful` takes an item of `Changes`.

    An announcement of harmless changes stays until they are too late, since they may harm the next run's result.
    """
    if not storage.urls.is_local(run.out):
        for entry in list(storage.list_files(run.url(_ANNOUNCEMENTS))):
            _settle_one(run.url(f"{_ANNOUNCEMENTS}/{entry.path}"), run, is_harmful)


def _settle_one(url: str, run: Run, is_harmful: Callable[[str, str], bool]) -> None:
    polls = 0
    while announced := read_note(url, dict[str, _Change]):  # A run that is alive soon deletes its own.
        inside = {path: change for path, change in announced.items() if is_inside(path)}
        seconds = storage.revoke({run.url(path): Precondition(c.version, c.deadline) for path, c in inside.items()})
        if seconds <= 0:
            break
        if not any(is_harmful(path, change.target) for path, change in inside.items()):
            return
        require_lease(run)
        if (polls := polls + 1) == 3:
            message = (
                f"waiting up to {math.ceil(seconds / 60)} min: a commit was interrupted, and its last requests "
                f"could still change this result. If you know that its run has ended, delete {url} to go on at once"
            )
            logging.warning(message)  # For the log of a cluster's worker.
            announce(Waiting(message))
        time.sleep(min(seconds, _POLL_SECONDS))
    storage.delete([url])
