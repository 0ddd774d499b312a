"""Plans a run: lists the inputs, checks OUT, and forms the units.

A job's graph and `--dry-run` call the same steps, which only read. In order, they are `find_batches`, the source's
`with_listings`, `checked`, `take_inventory`, the work's `infer_schema` and `make_plan`. The graph then goes on with
`start_work`, a dry run with `preview`, and a rerun that has nothing to do with `finish_if_unchanged`.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from typing import Generic, NamedTuple

from more_itertools import chunked, flatten, map_reduce
from msgspec.structs import replace

from .. import storage
from ..errors import DataError, UsageError
from ..storage import urls
from ..storage.files import changed_files
from .job import InputSource, Job, Part, R, Result, Work, fingerprint_of
from .lease import Lease, Rerun, Status, find_lease, last_finished, record_status, take_lease, take_over
from .manifest import INCOMPLETE, MANIFEST, read_manifest, read_note
from .owned import check_out, find_owned, has_lost_manifest, is_shard, sizes_in
from .pending_commit import compacted_shard, compaction_groups, count, examples, size
from .receipts import Done, Receipt, joined_unit, receipt_path, valid_receipt
from .run import In, InputKey, Options, Origin, OutputSpec, Run, Unit, form_units, watchers
from .workspace import sha256_of

_BATCH = 256  # Inputs that are worth a worker's while.


def find_batches(source: InputSource[R]) -> list[list[R]]:
    return list(chunked(source.find(), _BATCH))


def checked(listed: Iterable[Sequence[R]], source: InputSource[R]) -> list[R]:
    """The references of all the listed batches, if they have what the selection names."""
    refs = [ref for batch in listed for ref in batch]
    source.check(refs)
    return refs


def preflight(job: Job[R, In, Part, Result], run: Run) -> None:
    """Raises what can be known about a source and an OUT before a pipeline is built. It only reads."""
    refs = job.inputs.find()
    check_out(job.work.spec(), run, refs[0].origin, [ref.name for ref in refs])


def take_inventory(refs: Sequence[R], work: Work[R, In, Part, Result]) -> list[list[In]]:
    """Turns references into batches of inputs. A reference that comes twice counts once."""
    origin = refs[0].origin
    if other := next((ref for ref in refs if ref.origin != origin), None):
        pair = f"{refs[0].name} of {origin.source} and {other.name} of {other.origin.source}"
        raise UsageError(f"an output has one source and one selection, but {pair} were listed with different ones")
    inputs = {item.key: replace(item, origin=origin) for item in map(work.as_input, refs)}
    return list(chunked(inputs.values(), _BATCH))


class Plan(NamedTuple, Generic[In]):
    """`configuration` is what a later run into the same OUT must match. The costliest `units` come first."""

    origin: Origin
    configuration: Options
    units: list[Unit[In]]


def make_plan(batches: Iterable[list[In]], work: Work[R, In, Part, Result], run: Run) -> Plan[In]:
    """Raises `UsageError` if the run must not write to OUT."""
    inputs = work.unify_schemas(sorted(flatten(batches), key=lambda item: item.name))
    spec, origin = work.spec(), inputs[0].origin
    configuration = check_out(spec, run, origin, [item.name for item in inputs])
    units = form_units(inputs, run.unit_size or spec.unit_size)
    return Plan(origin, configuration, sorted(units, key=lambda unit: -unit.cost))


def plan_here(job: Job[R, In, Part, Result], run: Run) -> Plan[In]:
    """All the steps of planning, one after another in this process."""
    source, work = job.inputs, job.work
    refs = checked((source.with_listings(batch, run.out) for batch in find_batches(source)), source)
    return make_plan(map(work.infer_schema, take_inventory(refs, work)), work, run)


def start_work(plan: Plan[In], work: Work[R, In, Part, Result], run: Run) -> list[Unit[In]]:
    """Takes the lease on OUT, which is the run's first write, and gives the units to do."""
    take_lease(run, plan.configuration, plan.origin)
    work.prepare(run)
    inputs = sum(len(unit.inputs) for unit in plan.units if unit.piece == 0)
    for watcher in watchers:
        watcher.start(work.spec().noun, inputs, sum(unit.size for unit in plan.units))
    return plan.units


def preview(job: Job[R, In, Part, Result], run: Run) -> str:
    """The text of `--dry-run`: what the run would read, reuse and delete."""
    work, spec = job.work, job.work.spec()
    origin, _, units = plan_here(job, run)
    receipts = [valid_receipt(unit, fingerprint_of(unit, work), run) for unit in units]
    inputs = {item.key: item for unit in units for item in unit.inputs}
    redone = {item.key for unit, receipt in zip(units, receipts, strict=True) if not receipt for item in unit.inputs}
    names = {item.name for item in inputs.values()}
    lines = [
        f"{'read ' if key in redone else 'reuse'} {size(item.size):>9}  {'+'.join(item.splits)}  {item.name}"
        for key, item in sorted(inputs.items())
    ]
    lines += origin.notes
    total = size(sum(item.size for item in inputs.values()))
    reused = f"{sum(map(bool, receipts)):,} of {count(len(units), 'work unit')} would be reused"
    lines.append(f"{spec.job}: {count(len(names), spec.noun)}, {total}; {reused}")
    done = [Done(unit, receipt, reused=True) for unit, receipt in zip(units, receipts, strict=True) if receipt]
    joined = list(_joined(done, redone, run))
    done += filter(None, joined)
    kept = {shard.path for unit in done for shard in unit.receipt.shards}
    if is_all_reused := not redone and all(joined):  # Otherwise new rows may join any merged shard.
        kept |= set(_merged_shards(done, spec, run))
    return "\n".join([*lines, *_losses(run, names, kept, is_all_reused)])


def _joined(done: list[Done[In]], redone: set[InputKey], run: Run) -> Iterator[Done[In] | None]:
    """For each input whose pieces are all reused, the unit that joins them, if that is reused too."""
    pieces = (piece for piece in done if piece.is_piece and piece.unit.place not in redone)
    for of_one_input in map_reduce(pieces, lambda piece: piece.unit.place).values():
        unit, fingerprint = joined_unit(sorted(of_one_input, key=lambda piece: piece.unit.piece))
        receipt = valid_receipt(unit, fingerprint, run)
        yield receipt and Done(unit, receipt, reused=True)


def _merged_shards(done: list[Done[In]], spec: OutputSpec, run: Run) -> Iterator[str]:
    """The shards that already hold just the small files that the run would merge into one."""
    groups = compaction_groups([small for unit in done for small in unit.receipt.small_files], spec.shard_size)
    shards = storage.concurrently(lambda group: compacted_shard(group, run), list(groups), run.out)
    return (shard.path for shard in shards if shard)


def _losses(run: Run, names: Set[str], kept: set[str], is_all_reused: bool) -> Iterator[str]:
    """All that the commit could take from OUT: whatever is ours, apart from what the reused units keep."""
    manifest, is_unfinished, ours = find_owned(run.out)
    if manifest is None and has_lost_manifest(run.out):
        yield "The manifest is lost, so any shard of the earlier result may be replaced or deleted"
        return
    if not ours:
        return
    dropped = sorted(set(manifest.inputs) - names) if manifest else []
    yield from (f"drop   {name}" for name in dropped)
    if manifest and is_all_reused and not (dropped or is_unfinished) and kept <= ours.keys():
        # The same rows leave the same tables empty.
        kept = kept | {file.path for file in manifest.files if is_shard(file.path) and not file.rows}
    going = sizes_in(run.out, ours.keys() - kept)
    shards = [bytes_ for path, bytes_ in going.items() if is_shard(path)]
    if shards:
        yield f"Up to {count(len(shards), 'shard')} ({size(sum(shards))}) would be replaced or deleted"
    else:
        yield "No shard would be deleted"
    if others := [path for path in going if not is_shard(path)]:
        yield f"Up to {count(len(others), 'other file')} would be rewritten or deleted: {examples(others)}"


def finish_if_unchanged(job: Job[R, In, Part, Result], run: Run) -> Status | None:
    """Gives the run's status if OUT already holds its result, and `None` if the graph has to run.

    Starting Beam would be most of such a rerun's cost. This plans as the graph does, and writes only lease and status.
    """
    is_local = run.workers and all(map(urls.is_local, [run.out, *job.inputs.locations()]))
    if run.full or not is_local:
        return None
    lease = find_lease(run)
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
