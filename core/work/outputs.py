"""The sinks of one unit, and how what they wrote is staged: as shards, or as fragments."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple, Self, TypeVar

import msgspec

from ..limits import MB
from ..storage import Draft
from .drafts import ShardDraft
from .formats import Named, Rows, Sink, TableFormat, TableSink
from .fragments import Earlier, Fragment, Placed
from .job import JOINED
from .manifest import File
from .run import Run
from .staging import locate, new_shard_draft, shard_path, stage, stage_bytes, stage_shard

S = TypeVar("S", bound=Sink)


def large_enough(target: int) -> int:
    """The size from which a shard is left as it is. Merging those of clouds would encode them again, to little gain."""
    return min(target // 3, 32 * MB)


class Shards:
    """The drafts behind a sink: one for each split, made when first needed."""

    def __init__(self, run: Run, folder: str, splits: tuple[str, ...], earlier: Earlier, stack: ExitStack) -> None:
        self._run, self._splits, self._earlier, self._stack = run, splits, earlier, stack
        self.folder = folder
        self.made: dict[str, ShardDraft] = {}

    def __call__(self) -> dict[str, Draft]:
        for split in () if self.made else self._splits:
            draft = new_shard_draft(self._run, self._earlier.shards_of(self.folder, split))
            self.made[split] = self._stack.enter_context(draft)
        return {**self.made}


class Staged(NamedTuple):
    """`empty_tables` were opened but got no rows."""

    shards: list[File]
    fragments: list[Fragment]
    empty_tables: list[str]


class Outputs:
    """Nothing is staged before `finish`, and an exception leaves no draft behind.

    A table's output of under `least` bytes is a fragment.
    """

    def __init__(
        self, run: Run, format_: TableFormat, unit_id: str, splits: tuple[str, ...], least: int, earlier: Earlier
    ) -> None:
        self._run, self._format, self._unit_id, self._splits = run, format_, unit_id, splits
        self._least, self._earlier = least, earlier
        self._stack = ExitStack()
        self._tables: dict[tuple[str, str | None], tuple[TableSink, Shards]] = {}
        self._others: list[tuple[str, Sink, Shards]] = []

    def table(self, table: Named, split: str | None = None) -> TableSink:
        key = table.name, split
        if key not in self._tables:
            splits = (split,) if split else self._splits
            self._tables[key] = self._open(table.name, splits, lambda drafts: self._format.sink(table, drafts))
        return self._tables[key][0]

    def open(self, folder: str, extension: str, make: Callable[[Shards], S]) -> S:
        sink, shards = self._open(folder, self._splits, make)
        self._others.append((extension, sink, shards))
        return sink

    def _open(self, folder: str, splits: tuple[str, ...], make: Callable[[Shards], S]) -> tuple[S, Shards]:
        shards = Shards(self._run, folder, splits, self._earlier, self._stack.enter_context(ExitStack()))
        sink = make(shards)
        self._stack.callback(sink.abandon)
        return sink, shards

    def finish(self) -> Staged:
        shards: list[File] = []
        small: list[tuple[Fragment, ShardDraft]] = []
        for extension, sink, drafts in self._others:
            sink.close()
            for split, draft in drafts.made.items():
                shards.append(stage_shard(self._run, draft, drafts.folder, split, self._unit_id, extension, sink.rows))
        for sink, drafts in self._tables.values():
            sink.close()
            for split, draft in drafts.made.items():
                name = drafts.folder, split, self._unit_id, self._format.extension
                if sink.weight >= self._least:
                    shards.append(stage_shard(self._run, draft, *name, sink.rows))
                else:
                    file = File(shard_path(draft, *name), sink.rows, draft.size, draft.sha256)
                    small.append((Fragment(file, sink.weight, tuple(sink.groups)), draft))
        empty = sorted({drafts.folder for sink, drafts in self._tables.values() if not sink.rows})
        return Staged(shards, self._stage_fragments(small), empty)

    def _stage_fragments(self, small: list[tuple[Fragment, ShardDraft]]) -> list[Fragment]:
        """Stages those whose rows are not in OUT yet."""
        tiny: dict[File, bytes] = {}
        for fragment, draft in small:
            file = fragment.file
            if file.sha256 in self._earlier.merged or locate(self._run, file):
                continue
            if (contents := draft.tiny_contents) is None:
                stage(self._run, draft, file.path, file.rows)
            else:
                tiny[file] = contents
        fragments = {fragment.file: fragment for fragment, _ in small}
        if tiny:
            bundle, offset = stage_bytes(self._run, "_bundle", b"".join(tiny.values())), 0
            for file in tiny:
                fragments[file] = msgspec.structs.replace(fragments[file], bundle=bundle, offset=offset)
                offset += file.bytes
        return list(fragments.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def stage_rows(
    table: Named, rows: Rows, unit_id: str, splits: tuple[str, ...], run: Run, format_: TableFormat
) -> list[Placed]:
    """Fragments, for a `Ledger`, of rows that were found after the units' work. It can be repeated."""
    with Outputs(run, format_, unit_id, splits, sys.maxsize, Earlier()) as outputs:
        outputs.table(table).add(rows)
        return [Placed(fragment, (unit_id, JOINED)) for fragment in outputs.finish().fragments]
