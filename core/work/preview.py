"""What a run would do, worked out without writing anything."""

from .job import Job
from .ledger import count, size
from .manifest import find_manifest
from .plan import draw_up, survey_batch, survey_batches
from .receipts import fingerprint_of, valid_receipt
from .run import Run


def preview(job: Job, run: Run) -> str:
    _, units = draw_up([survey_batch(batch, job, run) for batch in survey_batches(job)], job, run)
    receipts = [valid_receipt(unit, fingerprint_of(unit, job, run), run) for unit in units]
    inputs = {item.name: item for unit in units for item in unit.inputs}
    redone = {item.name for unit, receipt in zip(units, receipts, strict=True) if not receipt for item in unit.inputs}
    lines = [
        f"{'read ' if name in redone else 'reuse'} {size(item.size):>9}  {'+'.join(item.splits)}  {name}"
        for name, item in sorted(inputs.items())
    ]
    total = size(sum(item.size for item in inputs.values()))
    reused = f"{sum(map(bool, receipts)):,} of {count(len(units), 'unit')} would be reused"
    lines.append(f"{job.name}: {count(len(inputs), job.noun)}, {total}; {reused}")
    if manifest := find_manifest(run.out):
        dropped = sorted(set(manifest.inputs) - inputs.keys())
        lines += [f"drop   {name}" for name in dropped]
        kept = {shard.path for receipt in receipts if receipt for shard in receipt.shards}
        going = [file for file in manifest.files if file.path not in kept] if redone or dropped else []
        amount = f"{count(len(going), 'file')} ({size(sum(file.bytes for file in going))})"
        lines.append(f"Up to {amount} would be replaced or deleted" if going else "No shard would be deleted")
    return "\n".join(lines)
