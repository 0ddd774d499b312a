"""What a run would do, worked out without writing anything."""

from collections import defaultdict
from collections.abc import Iterator, Set

from .. import storage
from .compaction import compacted_shard, compaction_groups
from .job import Job, Part, R, Result
from .ledger import count, examples, size
from .owned import find_owned, has_lost_manifest, is_shard, sizes_in
from .plan import plan_here
from .receipts import Done, fingerprint_of, joined_unit, valid_receipt
from .run import Run
from .spec import OutputSpec
from .units import In, InputKey


def preview(job: Job[R, In, Part, Result], run: Run) -> str:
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
    reused = f"{sum(map(bool, receipts)):,} of {count(len(units), 'unit')} would be reused"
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
    pieces: defaultdict[InputKey, list[Done[In]]] = defaultdict(list)
    for piece in done:
        if piece.is_piece and piece.unit.place not in redone:
            pieces[piece.unit.place].append(piece)
    for of_one_input in pieces.values():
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
