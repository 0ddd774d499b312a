"""Merges the small files of each table and split into shards of about the job's shard size.

The small files that make one shard are a compaction group. They stay under `_work/` after the commit, beside a receipt
that names their shard. So a later run merges only the groups that have changed, and needs no scene for that.
"""

from collections.abc import Iterator

import msgspec
from more_itertools import chunked, map_reduce

from .. import storage
from ..columns import Table
from ..errors import RunError
from .lease import require_lease
from .manifest import COMPACTION, FORMAT_VERSION, STAGED, File, read_note
from .parquet import concatenate
from .pending_commit import PendingCommit
from .run import OutputSpec, Run
from .staging import ShardName, SmallFile, is_stored, new_draft, read_output, stage_bytes, stage_shard
from .units import digest, stable_groups
from .workspace import REJECTED

_READ_AT_ONCE = 8
_NO_UNIT = "0" * 8

CompactionGroup = list[SmallFile]


class _GroupReceipt(msgspec.Struct, kw_only=True):
    """The shard that a group was merged into. `path` is the receipt's own."""

    format_version: int = FORMAT_VERSION
    path: str
    shard: File


def compaction_groups(small_files: list[SmallFile], shard_size: int) -> Iterator[CompactionGroup]:
    def table_and_split(small: SmallFile) -> tuple[str, str]:
        return ShardName.of(small.file)[:2]

    ordered = sorted(small_files, key=lambda small: (small.position, small.file))
    for files in map_reduce(ordered, table_and_split).values():
        yield from stable_groups(files, shard_size, lambda small: small.weight, lambda small: small.position)


def _receipt_path(group: CompactionGroup) -> str:
    return f"{COMPACTION}/{digest([small.file for small in group])[:32]}.json"


def compacted_shard(group: CompactionGroup, run: Run) -> File | None:
    """The group's shard, if OUT has it already. It only reads."""
    if len(group) == 1:
        shard = group[0].file
    else:
        receipt = read_note(run.url(_receipt_path(group)), _GroupReceipt)
        shard = receipt.shard if receipt and receipt.path == _receipt_path(group) else None
    return shard if shard and is_stored(run, shard) else None


def compact(group: CompactionGroup, spec: OutputSpec, run: Run) -> PendingCommit:
    """Stages the group's shard, unless OUT has it. It is safe to repeat."""
    try:
        shard = compacted_shard(group, run) or _write_shard(group, spec, run)
    except RunError:
        require_lease(run)  # A newer run's commit deletes the small files that only this run needs.
        raise
    return PendingCommit(files=[shard], receipts=[_receipt_path(group), *(small.path for small in group)])


def _write_shard(group: CompactionGroup, spec: OutputSpec, run: Run) -> File:
    require_lease(run)
    first = group[0].file
    if len(group) == 1:
        return stage_bytes(run, first.path, read_output(run, group[0]), first.rows)
    name = ShardName.of(first)
    with new_draft(run) as draft:
        concatenate(_table_named(name.folder, spec), _contents(group, run), draft)
        shard = stage_shard(run, draft, name, sum(small.file.rows for small in group))
    receipt = _GroupReceipt(path=_receipt_path(group), shard=shard)
    storage.write(run.url(receipt.path), msgspec.json.encode(receipt), run.url(STAGED))
    return shard


def _contents(group: CompactionGroup, run: Run) -> Iterator[bytes]:
    for some in chunked(group, _READ_AT_ONCE):
        yield from storage.concurrently(lambda small: read_output(run, small), some, run.out)


def _table_named(name: str, spec: OutputSpec) -> Table:
    return REJECTED if name == REJECTED.name else spec.table_named(name)


def finish_tables(pending: PendingCommit, compacted: list[PendingCommit], spec: OutputSpec, run: Run) -> PendingCommit:
    """Puts the compacted shards in place of the small files, and adds a shard for each table that got no rows.

    Without that shard, a query of the table's glob would fail.
    """
    pending = PendingCommit().merge([msgspec.structs.replace(pending, small_files=[]), *compacted])
    expected = {*spec.tables, *pending.empty_tables, *([REJECTED.name] if run.on_error == "skip" else [])}
    split = min((ShardName.of(file).split for file in pending.files if file.rows), default="all")
    for table in sorted(expected - {file.path.rpartition("/")[0] for file in pending.files}):
        with new_draft(run) as draft:
            concatenate(_table_named(table, spec), [], draft)
            pending.files.append(stage_shard(run, draft, ShardName(table, split, _NO_UNIT), 0))
    return pending
