"""The lease, which says which run may change an OUT, and the status that the run leaves there.

A run takes the lease by writing its id in OUT. The newest run always gets it, so one that was killed never blocks OUT.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

import msgspec

from .. import storage
from ..errors import DataError, RunError, UsageError
from ..storage.disk import locked
from .manifest import LEASE, RECEIPTS, STAGED, STATUS, WORK, parse_note, pretty_json, read_note
from .run import JobFailed, Options, Origin, Run
from .units import digest

T = TypeVar("T")

_LOCK = f"{WORK}/commit.lock"
LOCK_WAIT_SECONDS = 60.0
_RUNS_REMEMBERED = 20
_MOST_WRITE_ATTEMPTS = 100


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


@contextmanager
def commit_lock(run: Run, shared: bool) -> Iterator[None]:
    """On disk, a commit's workers share this lock while they change OUT, and a writer of the lease holds it alone."""
    if not storage.urls.is_local(run.out):
        yield
        return
    with locked(run.url(_LOCK), shared, LOCK_WAIT_SECONDS) as held:
        if not held:
            raise RunError(f"another run is committing to {run.out}, so this one has given way")
        yield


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

    if not storage.urls.is_local(run.out):
        _try_each_request(run)
    with commit_lock(run, shared=False):
        _update(run, LEASE, Lease, taken)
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
    with commit_lock(run, shared=False):
        return _update(run, LEASE, Lease, lambda lease: mine if lease in (finished, None) else lease) == mine


def mark_switched(run: Run, manifest_sha256: str, rerun: Rerun | None) -> None:
    def marked(lease: Lease | None) -> Lease:
        return msgspec.structs.replace(_held(run, lease), switched=manifest_sha256, rerun=rerun)

    with commit_lock(run, shared=False):
        _update(run, LEASE, Lease, marked)


def require_lease(run: Run) -> Lease:
    return _held(run, read_note(run.url(LEASE), Lease))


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
        lease = read_note(run.url(LEASE), Lease)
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


def last_finished(out: str) -> str:
    status = read_note(storage.urls.join(out, STATUS), Status)
    return status.finished if status else ""


def read_status(run: Run) -> Status | None:
    """This run's status, if it got as far as recording one."""
    status = read_note(run.url(STATUS), Status)
    return status if status and status.run == run.id else None
