"""What a job works with while it does one unit: files to read, outputs to write, and a place to report bad data."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Annotated, NamedTuple, Protocol, Self, TypeVar

from .. import storage
from ..columns import SAMPLE, SCENE, SENSOR, TEXT, Row, Table, column
from ..limits import MB
from ..problems import Problem
from ..storage import Draft, urls
from ..storage.files import Files
from ..storage.fingerprints import Dependencies
from .manifest import STAGED, File
from .parquet import Drafts, TableWriter
from .run import Run
from .staging import ShardName, SmallFile, is_stored, new_draft, stage_shard
from .units import JOINED, Input, Unit

_SMALLEST_SHARD = 8 * MB
_BATCH_FILES = 100  # On disk they are all open at once, and macOS allows a process 256.
_BATCH_BYTES = 16 * MB


class RejectedRow(Row):
    """An item that `--on-error skip` left out. `sample` and `sensor` are null for a file of the whole scene."""

    scene: Annotated[str, SCENE]
    sample: Annotated[int | None, SAMPLE]
    sensor: Annotated[str | None, SENSOR]
    role: Annotated[str, column(TEXT, "What it was: `scene`, `calibration`, `image`, an annotation key and so on.")]
    path: Annotated[str, column(TEXT, "The bad file, from the dataset's root.")]
    fault: Annotated[str, column(TEXT, "`missing`, `empty`, `malformed`, `too-large`, `outside` or `structure`.")]
    reason: Annotated[str, column(TEXT, "What is wrong, in words.")]

    @classmethod
    def of(cls, problem: Problem, root: str) -> Self:
        path = urls.relative(problem.path, root)
        return cls(problem.scene, problem.sample, problem.sensor, problem.role, path, problem.fault, problem.reason)


REJECTED = Table.of("rejected", RejectedRow)


class Sink(Protocol):
    """Writes one file for each split of a unit. It asks for its drafts when it has a first row."""

    rows: int

    def close(self) -> None: ...

    def abandon(self) -> None: ...


S = TypeVar("S", bound=Sink)


class _Output(NamedTuple):
    """An open sink, whose files will be `<folder>/<split>-*.<extension>`."""

    folder: str
    extension: str
    sink: Sink
    drafts: Drafts


class Workspace:
    """A job reads through `files`, writes through `table`, `open` and `put`, and counts what it did in `samples`.

    After `finish`, `shards` are staged for the commit, and `empty_tables` are those that were opened but got no rows.
    An exception leaves no draft behind.
    """

    def __init__(self, run: Run, unit: Unit[Input], shard_size: int) -> None:
        self.run = run
        self.samples = 0
        self.dependencies = Dependencies(item.fingerprint for item in unit.inputs)
        self.files = Files(self.dependencies)
        self.shards: list[File] = []
        self.small_files: list[SmallFile] = []
        self.empty_tables: set[str] = set()
        self._unit, self._shard_size = unit, shard_size
        self._drafts = ExitStack()
        self._outputs: list[_Output] = []
        self._tables: dict[tuple[str, str | None], TableWriter] = {}
        self._whole_files: set[File] = set()
        self._waiting: dict[str, bytes] = {}
        self._problems: set[Problem] = set()

    def report(self, problem: Problem) -> None:
        """Rejects an item. All pieces of a scene meet the scene's own problems, so only the first reports them."""
        if problem.sample is not None or self._unit.piece <= 0:
            self._problems.add(problem)

    def table(self, table: Table, split: str | None = None) -> TableWriter:
        """Where the rows of a table go, in order: to each of the unit's splits, or only to `split`.

        They may be merged with other units' rows, so nothing may depend on the shard that they are in.
        """
        key = table.name, split
        if key not in self._tables:
            self._tables[key] = self.open(table.name, "parquet", partial(TableWriter, table), split)
        return self._tables[key]

    def open(self, folder: str, extension: str, make: Callable[[Drafts], S], split: str | None = None) -> S:
        """A sink of any format, whose shards will be `<folder>/<split>-*.<extension>` just as it wrote them."""

        @cache
        def drafts() -> dict[str, Draft]:
            splits = (split,) if split else self._unit.splits
            return {name: self._drafts.enter_context(new_draft(self.run)) for name in splits}

        sink = make(drafts)
        self._outputs.append(_Output(folder, extension, sink, drafts))
        return sink

    def put(self, path: str, data: bytes) -> None:
        """A whole file, which will be `OUT/<path>`. The same file may be put again, at the cost of its hash."""
        file = File(path, 0, len(data), hashlib.sha256(data).hexdigest())
        if file not in self._whole_files:
            self._whole_files.add(file)
            self._waiting[self.run.url(file.staged)] = data
        if len(self._waiting) >= _BATCH_FILES or sum(map(len, self._waiting.values())) >= _BATCH_BYTES:
            self._stage_waiting()

    def _stage_waiting(self) -> None:
        if self._waiting:
            storage.write_all(self._waiting, self.run.url(STAGED))
            self._waiting = {}

    def finish(self) -> list[Problem]:
        """Stores what was written, with a row in the table `rejected` for each problem, and gives the problems."""
        if problems := sorted(self._problems, key=_problem_order):
            self.table(REJECTED).add([RejectedRow.of(problem, self._unit.inputs[0].root) for problem in problems])
        for output in self._outputs:
            self._store(output)
        self._stage_waiting()
        self.shards += sorted(self._whole_files)
        return problems

    def _store(self, output: _Output) -> None:
        """A table's file that is too small for a shard is kept as a small file. Every other file is a shard."""
        unit, sink = self._unit, output.sink
        sink.close()
        if isinstance(sink, TableWriter) and not sink.rows:
            self.empty_tables.add(output.folder)
        for split, draft in output.drafts().items() if sink.rows else ():
            name = ShardName(output.folder, split, unit.id, output.extension)
            if isinstance(sink, TableWriter) and sink.weight < min(_SMALLEST_SHARD, self._shard_size // 3):
                self.small_files.append(_keep_small(self.run, draft, name, sink, (unit.inputs[0].name, unit.piece)))
            else:
                self.shards.append(stage_shard(self.run, draft, name, sink.rows))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.files, self._drafts:
            for output in self._outputs:
                output.sink.abandon()


def _keep_small(run: Run, draft: Draft, name: ShardName, writer: TableWriter, position: tuple[str, int]) -> SmallFile:
    small = SmallFile(name.file(draft, writer.rows), writer.weight, position)
    if not is_stored(run, small):
        draft.publish(run.url(small.path))
    return small


def _problem_order(problem: Problem) -> tuple[str, int, str, str, str, str]:
    sample = -1 if problem.sample is None else problem.sample
    return problem.scene, sample, problem.sensor or "", problem.role, problem.path, problem.reason


def stage_rows(table: Table, rows: Sequence[object], unit_id: str, splits: Sequence[str], run: Run) -> list[SmallFile]:
    """Stores rows that were found after the units' work, as small files for the commit. It can be repeated."""
    with ExitStack() as stack:
        drafts = {split: stack.enter_context(new_draft(run)) for split in splits if rows}
        writer = TableWriter(table, lambda: drafts)
        stack.callback(writer.abandon)
        writer.add(rows)
        writer.close()
        position = unit_id, JOINED
        return [
            _keep_small(run, draft, ShardName(table.name, split, unit_id), writer, position)
            for split, draft in drafts.items()
        ]
