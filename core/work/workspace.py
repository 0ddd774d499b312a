"""What a job works with while it does one unit: files to read, shards to write, and a place to report bad data."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Protocol, Self, TypeVar

from ..problems import Problem
from ..storage import Draft, urls
from ..storage.files import Files
from ..tables.catalog import REJECTED
from ..tables.parquet import ParquetSink
from ..tables.table import Table
from .job import Unit
from .manifest import File
from .run import Run
from .staging import new_draft, stage_shard


class Sink(Protocol):
    """Writes one shard for each split of a unit. It asks for its drafts when it has a first row."""

    rows: int

    def close(self) -> None: ...

    def abandon(self) -> None: ...


S = TypeVar("S", bound=Sink)


class Shards:
    """The drafts behind a sink: one for each split, made when first needed."""

    def __init__(self, run: Run, splits: tuple[str, ...], stack: ExitStack) -> None:
        self._run, self._splits, self._stack = run, splits, stack
        self.made: dict[str, Draft] = {}

    def __call__(self) -> dict[str, Draft]:
        self.made = self.made or {split: self._stack.enter_context(new_draft(self._run)) for split in self._splits}
        return self.made


class Workspace:
    """Nothing is staged before `finish`, and an exception leaves no draft behind."""

    def __init__(self, run: Run, unit: Unit) -> None:
        self.run = run
        self.samples = 0
        self._unit = unit
        self._stack = ExitStack()
        self.files = self._stack.enter_context(Files(url for item in unit.inputs for url in item.covered))
        self._problems: set[Problem] = set()
        self._tables: dict[str, ParquetSink] = {}
        self._sinks: list[tuple[str, str, Sink, Shards]] = []

    def report(self, problem: Problem) -> None:
        """Rejects an item. All pieces of a scene meet the scene's own problems, so only the first reports them."""
        if problem.sample is not None or self._unit.piece <= 0:
            self._problems.add(problem)

    def table(self, table: Table) -> ParquetSink:
        """Where the rows of a table go, in order. They are written once for each of the unit's splits."""
        if table.name not in self._tables:
            self._tables[table.name] = self.open(table.name, "parquet", lambda drafts: ParquetSink(table, drafts))
        return self._tables[table.name]

    def open(self, folder: str, extension: str, make: Callable[[Shards], S]) -> S:
        """A sink of any format, whose shards will be `<folder>/<split>-*.<extension>`."""
        shards = Shards(self.run, self._unit.splits, self._stack.enter_context(ExitStack()))
        sink = make(shards)
        self._stack.callback(sink.abandon)
        self._sinks.append((folder, extension, sink, shards))
        return sink

    def finish(self) -> tuple[list[File], list[str], list[Problem]]:
        """Stages the shards. Gives them, the tables that were opened but got no rows, and the problems."""
        problems = sorted(self._problems, key=_place)
        if problems:
            root = self._unit.inputs[0].root
            rows = [
                (p.scene, p.sample, p.sensor, p.role, urls.relative(p.path, root), p.fault, p.reason) for p in problems
            ]
            self.table(REJECTED).add(rows)
        staged = []
        for folder, extension, sink, shards in self._sinks:
            sink.close()
            for split, draft in shards.made.items():
                staged.append(stage_shard(self.run, draft, folder, split, self._unit.id, extension, sink.rows))
        return staged, sorted(name for name, sink in self._tables.items() if not sink.rows), problems

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _place(problem: Problem) -> tuple[str, int, str, str, str, str]:
    sample = -1 if problem.sample is None else problem.sample
    return problem.scene, sample, problem.sensor or "", problem.role, problem.path, problem.reason
