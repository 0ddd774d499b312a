"""The lease, which says which run may change an OUT, the fence against late changes, and the run's status.

A run takes the lease by writing its id in OUT. The newest run always gets it, so one that was killed never blocks OUT.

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
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Self, TypeVar

import msgspec

from .. import storage
from ..errors import DataError, RunError, StorageError, UsageError
from ..storage import urls
from ..storage.backend import Precondition, PreconditionError
from ..storage.disk import locked
from .manifest import LEASE, RECEIPTS, STAGED, STATUS, WORK, File, is_inside, parse_note, pretty_json, read_note
from .run import JobFailed, Options, Origin, Run, digest, watchers

T = TypeVar("T")

_LOCK = f"{WORK}/commit.lock"
LOCK_WAIT_SECONDS = 60.0
_RUNS_REMEMBERED = 20
_MOST_WRITE_ATTEMPTS = 100
_ANNOUNCEMENTS = f"{WORK}/changing"
_POLL_SECONDS = 1.0
_MOST_RENEWALS = 20


class Rerun(msgspec.Struct):
    """A later run that has this `key` would commit the same result again, and would print this `summary`."""

    key: str
    summary: str


class Lease(msgspec.Struct):
    """`_work/run.json`: the run that may change OUT, and the `earlier` runs that it has taken over from.

    `settings` and `notes` are those of the run's `Origin`, which only its plan knows and its commit needs. `switched`
    is the SHA-256 of the run's manifest, from the moment that its commit starts to put the documents in place.
    `rerun` is set at that moment too, if the run is going to end with status 0.
    """

    run: str
    binding: dict[str, object]
    earlier: list[str] = []
    settings: dict[str, object] = {}
    notes: tuple[str, ...] = ()
    switched: str = ""
    rerun: Rerun | None = None

    @classmethod
    def of(cls, run: Run, configuration: Options, origin: Origin) -> Self:
        return cls(run.id, dict(configuration), [], dict(origin.settings), origin.notes)

    def key(self, run: Run, kept: Iterable[str]) -> str:
        """A hash of all that decides a result and its summary. `kept` are the paths that a run keeps in `_work/`."""
        receipts = sorted(path for path in kept if path.startswith(RECEIPTS))
        return digest([run.out, run.on_error, self.binding, self.settings, self.notes, receipts])

    def handed_to(self, run: Run) -> Self:
        return msgspec.structs.replace(self, run=run.id, earlier=[*self.earlier, self.run][-_RUNS_REMEMBERED:])


class Status(msgspec.Struct):
    """`_status.json`: how the newest run that reached its end went. `message` says why, if `status` is not 0.

    `status` is `None` after a step has failed that the runner may try again. `committed` says that this run got to the
    end of its commit. `finished` is the newest run that did, and stays when later runs fail.
    """

    run: str
    status: int | None
    message: str = ""
    summary: str = ""
    finished: str = ""
    committed: bool = False


def _commit_lock(run: Run, shared: bool) -> AbstractContextManager[None]:
    """On disk, a commit's workers share this lock while they change OUT, and a writer of the lease holds it alone."""
    refusal = RunError(f"another run is committing to {run.out}, so this one has given way")
    return locked(run.url(_LOCK), refusal, shared, LOCK_WAIT_SECONDS) if urls.is_local(run.out) else nullcontext()


def take_lease(run: Run, binding: Options, origin: Origin) -> None:
    """Makes this run the one that may change OUT. A second attempt never takes the lease back from a newer run.

    A run that its runner has restarted stops here if it had already failed on its data or its settings.
    """

    def taken(lease: Lease | None) -> Lease:
        mine = Lease.of(run, binding, origin)
        if lease and run.id in (lease.run, *lease.earlier):
            mine.earlier, mine.switched, mine.rerun = _held(run, lease).earlier, lease.switched, lease.rerun
        elif lease:
            mine.earlier = lease.handed_to(run).earlier
        return mine

    if not urls.is_local(run.out):
        _try_each_request(run)
    _update_lease(run, taken)
    status = read_status(run) if run.restarts else None
    if status and status.status and status.status in (DataError.status, UsageError.status):
        raise JobFailed.of(status.status, status.message)


def _try_each_request(run: Run) -> None:
    """Makes each kind of request that a commit makes, so that a missing permission shows before any work."""
    first, copy = (run.url(f"{WORK}/trial/{uuid.uuid4().hex}.draft") for _ in range(2))
    storage.write_if(first, b"new", None)
    found = storage.read_versioned(first)
    storage.write_if(first, b"replaced", found.version if found else None)
    storage.promote(first, copy)
    storage.delete([first, copy])


def take_over(run: Run, finished: Lease) -> bool:
    """Takes the lease of a run that has finished, and its result with it, unless another run has started since."""
    mine = finished.handed_to(run)
    return _update_lease(run, lambda lease: mine if lease in (finished, None) else lease) == mine


def mark_switched(run: Run, manifest_sha256: str, rerun: Rerun | None) -> None:
    _update_lease(run, lambda lease: msgspec.structs.replace(_held(run, lease), switched=manifest_sha256, rerun=rerun))


def _update_lease(run: Run, change: Callable[[Lease | None], Lease]) -> Lease:
    with _commit_lock(run, shared=False):
        return _update(run, LEASE, Lease, change)


def find_lease(run: Run) -> Lease | None:
    return read_note(run.url(LEASE), Lease)


def was_emptied(run: Run) -> bool:
    """Release 0.1.0 did not sync its files, so a power cut could leave the lease and all others without contents."""
    return storage.size(run.url(LEASE)) == 0


def require_lease(run: Run) -> Lease:
    return _held(run, find_lease(run))


def _held(run: Run, lease: Lease | None) -> Lease:
    if lease is None or lease.run != run.id:
        raise RunError(f"a newer run has taken over {run.out}, so this one has stopped")
    return lease


def _update(run: Run, path: str, type_: type[T], change: Callable[[T | None], T]) -> T:
    """Reads, changes and writes a small file, and starts again if another writer came in between."""
    url = run.url(path)
    for _ in range(_MOST_WRITE_ATTEMPTS):
        found = storage.read_versioned(url)
        earlier = parse_note(found.data, type_) if found else None
        value, version = change(earlier), found.version if found else None
        if value == earlier or storage.write_if(url, pretty_json(value), version, run.url(STAGED)):
            return value
    raise RunError(f"cannot write {url}: it keeps changing, or the server refuses every conditional write")


@contextmanager
def blaming_newer_run(run: Run) -> Iterator[None]:
    """A file that an overtaken run misses is no fault of the data: the newer commit may have deleted it."""
    try:
        yield
    except DataError:
        lease = find_lease(run)
        if lease and run.id in lease.earlier:
            require_lease(run)
        raise


def record_status(
    run: Run, status: int | None, message: str = "", summary: str = "", committed: bool = False
) -> Status:
    """Never replaces a newer run's status. Nor does a worker's late failure replace that of its run's commit."""

    def recorded(earlier: Status | None) -> Status:
        require_lease(run)
        if earlier and earlier.run == run.id and earlier.committed and not committed:
            return earlier
        finished = run.id if committed else earlier.finished if earlier else ""
        return Status(run.id, status, message, summary, finished, committed)

    return _update(run, STATUS, Status, recorded)


def find_status(out: str) -> Status | None:
    return read_note(urls.join(out, STATUS), Status)


def last_finished(out: str) -> str:
    return status.finished if (status := find_status(out)) else ""


def read_status(run: Run) -> Status | None:
    """This run's status, if it got as far as recording one."""
    status = find_status(run.out)
    return status if status and status.run == run.id else None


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


def fenced(run: Run, changes: Changes, make: Callable[[Preconditions], object], until: File | None = None) -> None:
    """Calls `make` to make the changes, unless the commit has already switched to the manifest `until`.

    Raises `RunError` if a newer run has taken over. If a precondition fails while this run still holds the lease,
    `make` is called again with new ones.
    """

    def attempt() -> None:
        with _commit_lock(run, shared=True), _announcing(run, changes) as preconditions:
            lease = require_lease(run)
            if until is None or lease.switched != until.sha256:
                make(preconditions)

    for _ in range(_MOST_RENEWALS):
        with suppress(PreconditionError):
            return attempt()
    return attempt()


@contextmanager
def _announcing(run: Run, changes: Changes) -> Iterator[Preconditions]:
    """After a storage fault or a missed deadline the announcement stays, since a request may still be on its way."""
    if urls.is_local(run.out) or not changes:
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
    if not urls.is_local(run.out):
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
            for watcher in watchers:
                watcher.wait(message)
        time.sleep(min(seconds, _POLL_SECONDS))
    storage.delete([url])
