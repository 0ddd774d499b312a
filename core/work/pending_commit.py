"""All that a commit needs to know about a run, as a value that merges, and the compaction of its small files.

The value is compressed between steps, because a runner keeps several copies of it.

Compaction merges the small files of each table and split into shards of about the job's shard size. The small files
that make one shard are a compaction group. They stay under `_work/` after the commit, beside a receipt that names their
shard. So a later run merges only the groups that have changed, and needs no scene for that.
"""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Self, TypeVar

import msgspec
from more_itertools import chunked

from .. import storage
from ..errors import DataError, RunError, ScenebeamError
from ..merging import Mergeable, grouped
from ..problems import Problem
from ..storage import urls
from ..storage.links import allow_root_advice
from .lease import require_lease
from .manifest import COMPACTION, FORMAT_VERSION, STAGED, File, Manifest, read_note
from .parquet import concatenate
from .receipts import Done
from .run import JOINED, Input, OutputSpec, Run, digest, stable_groups
from .workspace import REJECTED, ShardName, SmallFile, is_stored, new_draft, read_output, stage_bytes, stage_shard

T = TypeVar("T")

_MOST_NAMED = 10_000
_MOST_ALIKE = 10
_MOST_EXAMPLES = 3
_READ_AT_ONCE = 8
_NO_UNIT = "0" * 8


def compress(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def decompress(data: bytes, type_: type[T]) -> T:
    return msgspec.msgpack.decode(zlib.decompress(data), type=type_)


class Verdict(msgspec.Struct, frozen=True, order=True):
    """The `status` that a run ends with, and why if it is not 0. Unless it `refuses`, the result is committed."""

    refuses: bool
    status: int
    message: str

    @classmethod
    def refusal(cls, error: ScenebeamError) -> Self:
        """Nothing is committed, and the run ends with the error's status and message."""
        return cls(True, error.status, str(error))

    @classmethod
    def failure(cls, message: str) -> Self:
        """The result is committed, and then the run ends with status 1, as an audit does that has found errors."""
        return cls(False, DataError.status, message)


class Outside(msgspec.Struct, frozen=True, order=True):
    """Files that a `dataset` names outside itself, which may be read once their `root` is allowed."""

    example: str
    files: int
    root: str
    dataset: str

    @classmethod
    def among(cls, problems: Iterable[Problem], dataset: str) -> list[Self]:
        by_root = grouped(sorted({(problem.root, str(problem)) for problem in problems if problem.root}))
        return [cls(min(lines), len(lines), root, dataset) for root, lines in by_root.items()]


class PendingCommit(Mergeable, kw_only=True):
    """Units add their receipts. A job's last step adds its documents, lines for the summary, and perhaps a verdict.

    Each of the `files` is staged or already in place. `receipts` are the paths under `_work/` to keep.
    `entry_points` are the staged documents through which other programs find files under fixed names: they are put in
    place after those, and are taken away while any of those is being replaced.
    """

    files: list[File] = []
    receipts: list[str] = []
    small_files: list[SmallFile] = []
    entry_points: list[str] = []
    empty_tables: list[str] = []
    inputs: list[str] = []
    in_several_splits: list[str] = []
    unreadable: list[str] = []
    problems: list[Problem] = []
    outside: list[Outside] = []
    verdicts: list[Verdict] = []
    summary: list[str] = []
    rejected: int = 0
    samples: int = 0
    units: int = 0
    reused_units: int = 0
    files_read: int = 0
    bytes_read: int = 0

    @classmethod
    def of(cls, done: Done[Input], run: Run) -> Self:
        receipt, is_work = done.receipt, done.unit.piece != JOINED
        whole = () if done.is_piece else done.unit.inputs
        return cls(
            files=receipt.shards,
            receipts=[done.path],
            small_files=receipt.small_files,
            empty_tables=receipt.empty_tables,
            inputs=[item.name for item in whole],
            in_several_splits=[f"{item.name} ({', '.join(item.splits)})" for item in whole if len(item.splits) > 1],
            unreadable=[problem.scene for problem in receipt.problems if problem.role == "scene"],
            problems=receipt.problems if run.on_error == "fail" else [],
            outside=Outside.among(receipt.problems, done.unit.inputs[0].root),
            rejected=len(receipt.problems),
            samples=receipt.samples,
            units=int(is_work),
            reused_units=int(is_work and done.reused),
            files_read=0 if done.reused else receipt.files_read,
            bytes_read=0 if done.reused else receipt.bytes_read,
        )

    @classmethod
    def staging(cls, documents: Mapping[str, bytes], summary: list[str], run: Run) -> Self:
        """Stages documents, which are given by their paths."""
        return cls(files=[stage_bytes(run, path, data) for path, data in documents.items()], summary=summary)

    @classmethod
    def refusal(cls, error: ScenebeamError) -> Self:
        return cls(verdicts=[Verdict.refusal(error)])

    def __reduce__(self) -> tuple[Callable[[bytes, type[Self]], Self], tuple[bytes, type[Self]]]:
        """Pickling each file by itself would take several times the memory that the files do."""
        return decompress, (compress(self), type(self))

    @property
    def kept(self) -> list[str]:
        """The inputs that are in the result, which those skipped whole are not."""
        return sorted(set(self.inputs) - set(self.unreadable))

    def verdict(self) -> Verdict:
        """The most severe verdict, with the messages of all that are as severe. A refusal comes before any other.

        Bad data that is not being skipped refuses alone, since what a last step made of the rest may be untrue.
        """
        if self.problems:
            return Verdict.refusal(DataError(self._list_problems()))
        verdicts = set(self.verdicts)
        worst = max(verdicts, default=Verdict(refuses=False, status=0, message=""))
        alike = (v.message for v in sorted(verdicts) if (v.refuses, v.status) == (worst.refuses, worst.status))
        return Verdict(worst.refuses, worst.status, "\n".join(alike))

    def _list_problems(self) -> str:
        by_reason = grouped({(problem.reason, problem.path) for problem in self.problems if not problem.root})
        lines = sorted(line for reason, paths in by_reason.items() for line in _describe_alike(paths, reason))
        items = count(sum(map(len, by_reason.values())) + sum(group.files for group in self.outside), "bad item")
        more = [f"and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
        listed = "".join(f"\n  {line}" for line in self._describe_outside() + lines[:_MOST_NAMED] + more)
        remedy = "Fix them and rerun, or add --on-error skip to leave them out and list them in the table `rejected`."
        return f"{items}, so no result was saved:{listed}\n{remedy}"

    def _describe_outside(self) -> list[str]:
        """One line for any number of files, or none."""
        if not self.outside:
            return []
        first, files = min(self.outside), count(sum(group.files for group in self.outside), "file")
        advice = allow_root_advice((group.root for group in self.outside), first.dataset)
        return [f"{files} outside the dataset, such as {first.example}; {advice}"]

    def describe(self, spec: OutputSpec, run: Run, earlier: Manifest | None) -> str:
        """The summary of a committed run, which replaces the result `earlier`."""
        what = count(len(self.kept), spec.noun) + (f", {count(self.samples, 'sample')}" if self.samples else "")
        if self.files_read:
            what += f"; {count(self.files_read, 'file')} read ({size(self.bytes_read)})"
        if self.reused_units:
            what += f"; {self.reused_units:,} of {count(self.units, 'work unit')} reused from earlier runs"
        lines = [f"{spec.job}: {what}", *self.summary]
        if several := self.in_several_splits:
            lines.append(f"In more than one split: {count(len(several), spec.noun)}: {examples(several)}")
        if earlier and earlier.job == spec.job and (dropped := set(earlier.inputs) - set(self.kept)):
            lines.append(f"Dropped {count(len(dropped), spec.noun)} that the earlier result had: {examples(dropped)}")
        if self.rejected:
            lines.append(f"Skipped {count(self.rejected, 'bad item')}: see the table `rejected`")
        lines += self._describe_outside()
        written = f"{count(len(self.files), 'file')} ({size(sum(file.bytes for file in self.files))})"
        lines.append(f"{run.out} holds {written}")
        return "\n".join(sorted(lines, key=lambda line: line.startswith("Warning: ")))  # Warnings come last.


def _describe_alike(paths: Collection[str], reason: str) -> list[str]:
    """A line for each file. Many with one fault, as in a partial download, get a line for each extension instead."""
    if len(paths) <= _MOST_ALIKE:
        return [f"{path}: {reason}" for path in paths]
    lines = []
    for suffix in set(map(urls.suffix, paths)):
        first, *others = sorted(path for path in paths if urls.suffix(path) == suffix)
        lines.append(f"{first}: {reason}" + (f" (and {count(len(others), 'other file')} like it)" if others else ""))
    return lines


def examples(names: Collection[str]) -> str:
    more = f" and {len(names) - _MOST_EXAMPLES:,} more" if len(names) > _MOST_EXAMPLES else ""
    return ", ".join(sorted(names)[:_MOST_EXAMPLES]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith(('x', 'ss')) else 's'}"


def size(bytes_: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if bytes_ < 1000:
            return f"{bytes_:.{0 if unit == 'B' else 1}f} {unit}"
        bytes_ /= 1000
    return f"{bytes_:.1f} TB"


CompactionGroup = list[SmallFile]


class _GroupReceipt(msgspec.Struct, kw_only=True):
    """The shard that a group was merged into. `path` is the receipt's own."""

    format_version: int = FORMAT_VERSION
    path: str
    shard: File


def compaction_groups(small_files: list[SmallFile], shard_size: int) -> Iterator[CompactionGroup]:
    ordered = sorted(small_files, key=lambda small: (small.position, small.file))
    by_table_and_split = grouped((ShardName.of(small.file)[:2], small) for small in ordered)
    for files in by_table_and_split.values():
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
    shard = _stage_merged(ShardName.of(first), group, spec, run)
    receipt = _GroupReceipt(path=_receipt_path(group), shard=shard)
    storage.write(run.url(receipt.path), msgspec.json.encode(receipt), run.url(STAGED))
    return shard


def _contents(group: CompactionGroup, run: Run) -> Iterator[bytes]:
    for some in chunked(group, _READ_AT_ONCE):
        yield from storage.concurrently(lambda small: read_output(run, small), some, run.out)


def _stage_merged(name: ShardName, group: CompactionGroup, spec: OutputSpec, run: Run) -> File:
    declared = {table.name: table for table in (REJECTED, *spec.tables)}
    table = declared.get(name.folder) or spec.table_named(name.folder)
    with new_draft(run) as draft:
        concatenate(table, _contents(group, run), draft)
        return stage_shard(run, draft, name, sum(small.file.rows for small in group))


def finish_tables(pending: PendingCommit, compacted: list[PendingCommit], spec: OutputSpec, run: Run) -> PendingCommit:
    """Puts the compacted shards in place of the small files, and adds a shard for each table that got no rows.

    Without that shard, a query of the table's glob would fail.
    """
    pending = PendingCommit().merge([msgspec.structs.replace(pending, small_files=[]), *compacted])
    declared = (*spec.tables, REJECTED) if run.on_error == "skip" else spec.tables
    expected = {*(table.name for table in declared), *pending.empty_tables}
    split = min((ShardName.of(file).split for file in pending.files if file.rows), default="all")
    for table in sorted(expected - {file.path.rpartition("/")[0] for file in pending.files}):
        pending.files.append(_stage_merged(ShardName(table, split, _NO_UNIT), [], spec, run))
    return pending
