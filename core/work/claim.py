"""Who an OUT belongs to. There is no lock: a run writes its id there, and the newest wins."""

import os
from typing import Any

import msgspec

from .. import storage
from ..errors import DataError, RunError, UsageError
from .failure import JobFailed
from .job import Job
from .manifest import CLAIM, STAGED, STATUS, WORK, Manifest, find_manifest, pretty_json, read_note
from .run import Run

_RUNS_REMEMBERED = 20
_LITTER = {".DS_Store", "lost+found"}


class Claim(msgspec.Struct):
    run: str
    binding: dict[str, Any]
    earlier: list[str] = []


class Status(msgspec.Struct):
    """`_status.json`: how the newest run that reached its end went. `message` says why, if `status` is not 0.

    `finished` is the newest run that got to the end of its commit. It stays when later runs fail.
    """

    run: str
    status: int
    message: str = ""
    summary: str = ""
    finished: str = ""
    committed: bool = False


def check_out(job: Job, run: Run, source: str, names: list[str]) -> dict[str, Any]:
    """Refuses an OUT that this run must not write to, and gives the run's binding. It only reads."""
    binding = msgspec.json.decode(msgspec.json.encode({"job": job.name, "source": source, **job.binding()}))
    if storage.stat(run.out):
        raise UsageError(f"{run.out} is a file; the output must be a folder")
    manifest, claimed = find_manifest(run.out), read_note(run.url(CLAIM), Claim)
    if not manifest and not claimed and not _is_vacant(run):
        raise UsageError(f"{run.out} is not empty and was not written by scenebeam; choose a new or empty folder")
    if manifest:
        _require_no_input(job, run, manifest)
    if run.replace:
        return binding
    if manifest:
        _require_same(run, "a result", manifest.binding, binding)
        if objection := drops_most(job, run, manifest, names):
            raise UsageError(objection)
    elif claimed and not _failed_on_data(run, claimed):
        _require_same(run, "unfinished work", claimed.binding, binding)
    return binding


def drops_most(job: Job, run: Run, earlier: Manifest, names: list[str]) -> str:
    """Why a result of only these inputs must not replace the earlier one; empty if it may."""
    dropped = len(set(earlier.inputs) - set(names))
    if run.replace or 2 * dropped <= len(earlier.inputs):
        return ""
    counts = f"{dropped} of the {len(earlier.inputs)} {job.noun}s"
    return f"this run would drop {counts} in {run.out}; add --replace if you mean that"


def _require_no_input(job: Job, run: Run, manifest: Manifest) -> None:
    """The commit deletes the earlier result, so not even `--replace` lets a job read from it."""

    def real(url: str) -> str:
        return os.path.realpath(url) if storage.urls.is_local(url) else url

    listed, out = {file.path for file in manifest.files}, real(run.out)
    for url in job.locations():
        if storage.urls.relative(real(url), out) in listed:
            raise UsageError(f"writing to {run.out} would delete {url}, which this job reads; choose another folder")


def _is_vacant(run: Run) -> bool:
    """A run killed while it wrote its claim leaves only a draft."""
    files, folders = storage.children(run.out)
    if {*(file.path for file in files), *folders} - _LITTER - {WORK}:
        return False
    return all(entry.path.endswith(".draft") for entry in storage.walk(run.url(WORK)))


def _failed_on_data(run: Run, claimed: Claim) -> bool:
    status = read_note(run.url(STATUS), Status)
    return status is not None and (status.run, status.status) == (claimed.run, 1)


def differences(there: dict[str, Any], here: dict[str, Any]) -> list[str]:
    """The keys in which two bindings differ. An option that an older release did not record was not set."""
    return [key for key in sorted(there.keys() | here.keys()) if there.get(key) != here.get(key)]


def _require_same(run: Run, what: str, there: dict[str, Any], here: dict[str, Any]) -> None:
    keys = ["job"] if there.get("job") != here["job"] else differences(there, here)
    changes = [f"{key} is {_show(there.get(key))} there and {_show(here.get(key))} here" for key in keys]
    if changes:
        raise UsageError(
            f"{run.out} holds {what} of another kind: {'; '.join(changes)}. Choose another folder, or add --replace"
        )


def _show(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "none"
    return "not set" if value is None else str(value)


def claim(run: Run, binding: dict[str, Any]) -> None:
    """A run that its runner has restarted stops here if it had reached a verdict, or if a newer run has taken over."""
    claimed = read_note(run.url(CLAIM), Claim)
    earlier = [*claimed.earlier, claimed.run][-_RUNS_REMEMBERED:] if claimed else []
    if run.restarts and run.id in earlier:
        require_claim(run)
        if (status := read_status(run)) and status.status in (DataError.status, UsageError.status):
            raise JobFailed.of(status.status, status.message)
    storage.write(run.url(CLAIM), pretty_json(Claim(run.id, binding, earlier)), run.url(STAGED))


def require_claim(run: Run) -> Claim:
    claimed = read_note(run.url(CLAIM), Claim)
    if claimed is None or claimed.run != run.id:
        raise RunError(f"a newer run has taken over {run.out}, so this one has stopped")
    return claimed


def record_status(run: Run, status: int, message: str = "", summary: str = "", committed: bool = False) -> Status:
    require_claim(run)
    record = Status(run.id, status, message, summary, run.id if committed else last_finished(run.out), committed)
    storage.write(run.url(STATUS), pretty_json(record), run.url(STAGED))
    return record


def last_finished(out: str) -> str:
    status = read_note(storage.urls.join(out, STATUS), Status)
    return status.finished if status else ""


def read_status(run: Run) -> Status | None:
    """This run's status, if it got as far as recording one."""
    status = read_note(run.url(STATUS), Status)
    return status if status and status.run == run.id else None
