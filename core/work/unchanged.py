"""Ends a rerun that has nothing to do before its graph is built, since starting Beam would be most of its cost."""

from contextlib import suppress

from ..errors import DataError, UsageError
from ..storage import urls
from ..storage.fingerprints import changed_files
from .job import Job, Part, R, Result
from .lease import Lease, Rerun, Status, last_finished, record_status, take_over
from .manifest import INCOMPLETE, LEASE, MANIFEST, read_manifest, read_note
from .owned import sizes_in
from .plan import plan_here
from .receipts import Receipt, fingerprint_of, receipt_path
from .run import Run
from .staging import sha256_of
from .units import In


def finish_if_unchanged(job: Job[R, In, Part, Result], run: Run) -> Status | None:
    """Gives the run's status if OUT already holds its result, and `None` if the graph has to run.

    It plans as the graph does, and writes only the lease and the status.
    """
    is_local = run.workers and all(map(urls.is_local, [run.out, *job.inputs.locations()]))
    if run.full or not is_local:
        return None
    lease = read_note(run.url(LEASE), Lease)
    if not (lease and lease.rerun and lease.run == last_finished(run.out)):
        return None
    with suppress(DataError, UsageError):  # The graph reports these.
        receipts = _same_receipts(job, run, lease.rerun) if job.work.can_end_early(run) else []
        if receipts and _is_up_to_date(receipts, lease, run) and take_over(run, lease):
            return record_status(run, 0, summary=lease.rerun.summary, committed=True)
    return None


def _same_receipts(job: Job[R, In, Part, Result], run: Run, rerun: Rerun) -> list[str]:
    """The paths of this run's receipts, if they are those from which the result was made. Otherwise none."""
    plan, work = plan_here(job, run), job.work
    paths = [receipt_path(unit, fingerprint_of(unit, work)) for unit in plan.units]
    return paths if Lease.of(run, plan.configuration, plan.origin).key(run, paths) == rerun.key else []


def _is_up_to_date(receipts: list[str], lease: Lease, run: Run) -> bool:
    """Whether OUT has all that the holder of the lease committed, and no dependency of a receipt has changed."""
    files = set(read_manifest(run.out).files)
    for path in receipts:
        receipt = read_note(run.url(path), Receipt)
        if not receipt or not files.issuperset(receipt.shards) or changed_files(receipt.dependencies.items()):
            return False
    sizes = {file.path: file.bytes for file in files}
    return sha256_of(run.url(MANIFEST)) == lease.switched and sizes_in(run.out, [INCOMPLETE, *sizes]) == sizes
