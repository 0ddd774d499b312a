"""Who an OUT belongs to. A run writes its id there, and the newest wins, so one that was killed never blocks it."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import TypeVar

import msgspec

from .. import storage
from ..errors import DataError, RunError, UsageError
from ..storage.disk import locked
from ..versions import same_dataset
from .failure import JobFailed
from .manifest import CLAIM, MANIFEST, STAGED, STATUS, WORK, Manifest, find_manifest, parse_note, pretty_json, read_note
from .owned import read_journal
from .run import Run
from .spec import Options, Origin, OutputSpec, as_options

T = TypeVar("T")

_LOCK = f"{WORK}/commit.lock"
LOCK_WAIT_SECONDS = 60.0
_RUNS_REMEMBERED = 20
_MOST_WRITE_ATTEMPTS = 100
_LITTER = {".DS_Store", "lost+found"}


class Claim(msgspec.Struct):
    """`_work/run.json`: the run that may change OUT, and the `earlier` runs that it has taken over from.

    `settings` and `notes` are those of the run's `Origin`, which only its plan knows and its commit needs. `switched`
    is the SHA-256 of the run's manifest, from the moment that its commit starts to put the documents in place.
    """

    run: str
    binding: dict[str, object]
    earlier: list[str] = []
    settings: dict[str, object] = {}
    notes: tuple[str, ...] = ()
    switched: str = ""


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


def check_out(spec: OutputSpec, run: Run, origin: Origin, names: list[str]) -> Options:
    """Refuses an OUT that this run must not write to, and gives the run's binding. It only reads."""
    binding = as_options({"job": spec.job, "source": origin.source, **origin.binding, **spec.binding})
    storage.require_writable(run.out)
    if storage.urls.is_local(run.out) and storage.stat(run.out):
        raise UsageError(f"{run.out} is a file; the output must be a folder")
    if manifest := find_manifest(run.out):
        _require_no_input([origin.source, *origin.reads, *spec.reads], run, manifest)
        objection = objection_to_binding(run, "a result", manifest.binding, binding)
        objection = objection or drops_most(spec, run, manifest, names)
    else:
        unfinished = _unfinished_binding(run)
        objection = objection_to_binding(run, "unfinished work", unfinished, binding) if unfinished else ""
    if objection:
        raise UsageError(objection)
    return binding


def _unfinished_binding(run: Run) -> Options:
    """What an OUT without a manifest is bound to, if anything. Refuses a folder that is not ours."""
    # Listed first: a run that starts meanwhile writes its claim before anything else.
    is_vacant = _is_vacant(run)
    claimed, journal = read_note(run.url(CLAIM), Claim), read_journal(run.out)
    status = read_note(run.url(STATUS), Status)
    has_committed = bool(journal or (status and status.finished))
    has_strange_manifest = status and not has_committed and storage.stat(run.url(MANIFEST))
    if has_strange_manifest or not (is_vacant or claimed or has_committed or _was_emptied(run)):
        raise UsageError(f"{run.out} is not empty and was not written by scenebeam; choose a new or empty folder")
    if journal and journal.binding:
        return journal.binding
    failed_on_data = claimed and status and (status.run, status.status) == (claimed.run, DataError.status)
    return claimed.binding if claimed and (has_committed or not failed_on_data) else {}


def has_lost_manifest(out: str) -> bool:
    """Of an OUT of ours that has no manifest that can be read: whether it once had."""
    return bool(storage.stat(storage.urls.join(out, MANIFEST)) or last_finished(out))


def drops_most(spec: OutputSpec, run: Run, earlier: Manifest, names: list[str]) -> str:
    """Why a result of only these inputs must not replace the earlier one; empty if it may."""
    dropped = len(set(earlier.inputs) - set(names))
    if run.replace or 2 * dropped <= len(earlier.inputs):
        return ""
    counts = f"{dropped} of the {len(earlier.inputs)} {spec.noun}s"
    return f"this run would drop {counts} in {run.out}; add --replace if you mean that"


def _require_no_input(reads: list[str], run: Run, manifest: Manifest) -> None:
    """The commit deletes the earlier result, so not even `--replace` lets a job read from it."""

    def real(url: str) -> str:
        return os.path.realpath(url) if storage.urls.is_local(url) else url

    listed, out = {file.path for file in manifest.files}, real(run.out)
    for url in reads:
        path = storage.urls.relative(real(url), out)
        is_inside = storage.urls.is_within(real(url), out)
        if is_inside and (path == "." or any(_takes_in(path, file) for file in listed)):
            raise UsageError(f"writing to {run.out} would delete {url}, which this job reads; choose another folder")


def _takes_in(location: str, path: str) -> bool:
    """Whether a file, folder or glob takes in the file at this path."""
    return f"{path}/".startswith(f"{location}/") or fnmatchcase(path, location) or fnmatchcase(path, f"{location}/*")


def _is_vacant(run: Run) -> bool:
    """A run killed while it wrote its claim leaves only drafts and locks."""
    files, folders = storage.children(run.out)
    if {*(file.path for file in files), *folders} - _LITTER - {WORK}:
        return False
    return all(entry.path.endswith((".draft", ".lock")) for entry in storage.walk(run.url(WORK)))


def _was_emptied(run: Run) -> bool:
    """Release 0.1.0 did not sync its files, so a power cut could leave all of them without contents."""
    entry = storage.stat(run.url(CLAIM))
    return entry is not None and entry.size == 0


def differences(there: Options, here: Options) -> list[str]:
    """The keys in which two bindings differ.

    An option that an older release did not record was not set. Another version of a dataset is the same source.
    """
    keys = [key for key in sorted(there.keys() | here.keys()) if there.get(key) != here.get(key)]
    return [key for key in keys if key != "source" or not same_dataset(str(there.get(key)), str(here.get(key)))]


def objection_to_binding(run: Run, what: str, there: Options, here: Options) -> str:
    """Why a run with the binding `here` must not go on from `what` is in OUT; empty if it may."""
    keys = ["job"] if there.get("job") != here["job"] else differences(there, here)
    if run.replace or not keys:
        return ""
    changes = "; ".join(f"{key} is {_show(there.get(key))} there and {_show(here.get(key))} here" for key in keys)
    return f"{run.out} holds {what} of another kind: {changes}. Choose another folder, or add --replace"


def _show(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "none"
    return "not set" if value is None else str(value)


@contextmanager
def commit_lock(run: Run, shared: bool) -> Iterator[None]:
    """On disk, keeps a write of the lease apart from the changes of a commit's workers, who share the lock."""
    if not storage.urls.is_local(run.out):
        yield
        return
    with locked(run.url(_LOCK), shared, LOCK_WAIT_SECONDS) as held:
        if not held:
            raise RunError(f"another run is committing to {run.out}, so this one has given way")
        yield


def claim(run: Run, binding: Options, origin: Origin) -> None:
    """Takes the lease. A second attempt keeps it, and never takes it back from a newer run.

    A run that its runner has restarted stops here if it had reached a verdict.
    """

    def taken(lease: Claim | None) -> Claim:
        mine = Claim(run.id, dict(binding), [], dict(origin.settings), origin.notes)
        if lease and run.id in (lease.run, *lease.earlier):
            mine.earlier, mine.switched = _held(run, lease).earlier, lease.switched
        elif lease:
            mine.earlier = [*lease.earlier, lease.run][-_RUNS_REMEMBERED:]
        return mine

    if not storage.urls.is_local(run.out):
        _try_each_request(run)
    with commit_lock(run, shared=False):
        _update(run, CLAIM, Claim, taken)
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


def mark_switched(run: Run, manifest_sha256: str) -> None:
    with commit_lock(run, shared=False):
        _update(run, CLAIM, Claim, lambda lease: msgspec.structs.replace(_held(run, lease), switched=manifest_sha256))


def require_claim(run: Run) -> Claim:
    return _held(run, read_note(run.url(CLAIM), Claim))


def _held(run: Run, lease: Claim | None) -> Claim:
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
        claimed = read_note(run.url(CLAIM), Claim)
        if claimed and run.id in claimed.earlier:
            require_claim(run)
        raise


def record_status(
    run: Run, status: int | None, message: str = "", summary: str = "", committed: bool = False
) -> Status:
    """Never replaces a newer run's status. Nor does a worker's late failure replace that of its run's commit."""

    def recorded(earlier: Status | None) -> Status:
        require_claim(run)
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
