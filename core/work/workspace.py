"""What a job works with while it does one unit: files to read, outputs to write, and a place to report bad data."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated, NamedTuple, Protocol, Self, TypeVar

from .. import storage
from ..columns import SAMPLE, SCENE, SENSOR, TEXT, Row, Table, column
from ..limits import MB
from ..problems import Problem
from ..storage import Draft, urls
from ..storage.files import Files
from ..storage.fingerprints import Dependencies
from .manifest import File
from .parquet import Drafts, TableWriter
from .run import Run
from .staging import ShardName, SmallFile, is_stored, new_draft, stage_shard
from .units import JOINED, Input, Unit

_SMALLEST_SHARD = 8 * MB
_BATCH_FILES = 256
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


class Written(NamedTuple):
    """What a unit wrote. `shards` are staged for the commit. `empty_tables` were opened but got no rows."""

    shards: list[File]
    small_files: list[SmallFile]
    empty_tables: list[str]


class _Sinks:
    """The open sinks of one unit. Nothing is stored before `finish`, and an exception leaves no draft behind."""

    def __init__(self, run: Run, unit_id: str, stack: ExitStack) -> None:
        self._run, self._unit_id, self._stack = run, unit_id, stack
        self._open: list[tuple[str, str, Sink, dict[str, Draft]]] = []

    def open(self, folder: str, extension: str, splits: Sequence[str], make: Callable[[Drafts], S]) -> S:
        drafts: dict[str, Draft] = {}
        discarding = self._stack.enter_context(ExitStack())

        def get_drafts() -> dict[str, Draft]:
            if not drafts:
                drafts.update((split, discarding.enter_context(new_draft(self._run))) for split in splits)
            return drafts

        sink = make(get_drafts)
        self._stack.callback(sink.abandon)
        self._open.append((folder, extension, sink, drafts))
        return sink

    def finish(self, smallest_shard: int, position: tuple[str, int]) -> Written:
        """A table's file of under `smallest_shard` bytes is kept as a small file. Every other file is a shard."""
        shards, small_files, empty_tables = [], [], set()
        for folder, extension, sink, drafts in self._open:
            sink.close()
            if isinstance(sink, TableWriter) and not sink.rows:
                empty_tables.add(folder)
            for split, draft in drafts.items():
                name = ShardName(folder, split, self._unit_id, extension)
                if isinstance(sink, TableWriter) and sink.weight < smallest_shard:
                    small_files.append(small := SmallFile(name.file(draft, sink.rows), sink.weight, position))
                    if not is_stored(self._run, small):
                        draft.publish(self._run.url(small.path))
                else:
                    shards.append(stage_shard(self._run, draft, name, sink.rows))
        return Written(shards, small_files, sorted(empty_tables))


class _NamedFiles:
    """Stages whole files in batches: at the same time in a bucket, and with one sync of the folder on disk."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._files: set[File] = set()
        self._waiting: dict[File, bytes] = {}
        self._waiting_bytes = 0

    def put(self, path: str, data: bytes) -> None:
        """The same file may be put again, at the cost of its hash."""
        file = File(path, 0, len(data), hashlib.sha256(data).hexdigest())
        if file not in self._files:
            self._files.add(file)
            self._waiting[file] = data
            self._waiting_bytes += len(data)
        if len(self._waiting) >= _BATCH_FILES or self._waiting_bytes >= _BATCH_BYTES:
            self._flush()

    def finish(self) -> list[File]:
        self._flush()
        return sorted(self._files)

    def _flush(self) -> None:
        run, waiting = self._run, self._waiting
        if waiting:
            storage.concurrently(lambda file: storage.write(run.url(file.staged), waiting[file]), waiting, run.out)
        self._waiting, self._waiting_bytes = {}, 0


class Workspace:
    """A job reads through `files`, writes through `table`, `open` and `put`, and counts what it did in `samples`."""

    def __init__(self, run: Run, unit: Unit[Input], shard_size: int) -> None:
        self.run = run
        self.samples = 0
        self._unit, self._shard_size = unit, shard_size
        self._stack = ExitStack()
        self.dependencies = Dependencies(item.fingerprint for item in unit.inputs)
        self.files = self._stack.enter_context(Files(self.dependencies))
        self._sinks = _Sinks(run, unit.id, self._stack)
        self._tables: dict[tuple[str, str | None], TableWriter] = {}
        self._named = _NamedFiles(run)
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
            splits = (split,) if split else self._unit.splits
            self._tables[key] = self._sinks.open(table.name, "parquet", splits, partial(TableWriter, table))
        return self._tables[key]

    def open(self, folder: str, extension: str, make: Callable[[Drafts], S]) -> S:
        """A sink of any format, whose shards will be `<folder>/<split>-*.<extension>` just as it wrote them."""
        return self._sinks.open(folder, extension, self._unit.splits, make)

    def put(self, path: str, data: bytes) -> None:
        """A whole file, which will be `OUT/<path>`."""
        self._named.put(path, data)

    def finish(self) -> tuple[Written, list[Problem]]:
        """Stores what was written, with a row in the table `rejected` for each problem."""
        first = self._unit.inputs[0]
        if problems := sorted(self._problems, key=_problem_order):
            self.table(REJECTED).add([RejectedRow.of(problem, first.root) for problem in problems])
        written = self._sinks.finish(min(_SMALLEST_SHARD, self._shard_size // 3), (first.name, self._unit.piece))
        written.shards.extend(self._named.finish())
        return written, problems

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _problem_order(problem: Problem) -> tuple[str, int, str, str, str, str]:
    sample = -1 if problem.sample is None else problem.sample
    return problem.scene, sample, problem.sensor or "", problem.role, problem.path, problem.reason


def stage_rows(table: Table, rows: Sequence[object], unit_id: str, splits: Sequence[str], run: Run) -> list[SmallFile]:
    """Stores rows that were found after the units' work, as small files for the commit. It can be repeated."""
    with ExitStack() as stack:
        sinks = _Sinks(run, unit_id, stack)
        sinks.open(table.name, "parquet", splits, partial(TableWriter, table)).add(rows)
        return sinks.finish(sys.maxsize, (unit_id, JOINED)).small_files
