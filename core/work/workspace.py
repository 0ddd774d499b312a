"""What a job writes under `OUT/_work/` to wait for the commit, and the workspace in which a unit reads and writes."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cache, partial
from typing import Annotated, NamedTuple, Protocol, Self, TypeVar

import msgspec

from .. import storage
from ..columns import SAMPLE, SCENE, SENSOR, TEXT, Row, Table, column
from ..errors import MissingFileError, RunError
from ..limits import MB
from ..problems import Problem
from ..storage import Draft, urls
from ..storage.files import Dependencies, Files
from .manifest import COMPACTION, STAGED, File
from .parquet import Drafts, TableWriter
from .run import JOINED, Input, Run, Unit

SHARD_NAME = re.compile(r"\w+-[0-9a-f]{8}-[0-9a-f]{16}\.\w+")


class ShardName(NamedTuple):
    """The parts of `<folder>/<split>-<unit>-<hash>.<extension>` that do not depend on the contents."""

    folder: str
    split: str
    unit: str
    extension: str = "parquet"

    @classmethod
    def of(cls, shard: File) -> Self:
        folder, name = posixpath.split(shard.path)
        split, _, rest = name.partition("-")
        return cls(folder, split, rest.partition("-")[0], rest.partition(".")[2])

    def file(self, draft: Draft, rows: int = 0) -> File:
        """A shard is named by its contents, so a name never gets other contents, and a retry changes nothing."""
        path = f"{self.folder}/{self.split}-{self.unit}-{draft.sha256[:16]}.{self.extension}"
        return File(path, rows, draft.size, draft.sha256)


class SmallFile(msgspec.Struct, frozen=True):
    """A unit's Parquet file that is too small to be a shard. Compaction merges it with others of its table and split.

    `file` is the shard that it would be by itself. `weight` is about the bytes that it adds to a larger shard.
    `position` orders it in its table: it is the name of the unit's first input, and the number of the unit's piece.
    """

    file: File
    weight: int
    position: tuple[str, int] = ("", 0)

    @property
    def path(self) -> str:
        """Where it is kept, also after the commit, so that a later run can merge it again."""
        return f"{COMPACTION}/{self.file.sha256[:32]}.parquet"


def new_draft(run: Run) -> Draft:
    return Draft(run.url(STAGED))


def sha256_of(url: str) -> str:
    digest = hashlib.sha256()
    with storage.open_file(url) as stream:
        while block := stream.read(8 * MB):
            digest.update(block)
    return digest.hexdigest()


def is_intact(url: str, file: File) -> bool:
    try:
        return sha256_of(url) == file.sha256
    except MissingFileError:
        return False


def _places(run: Run, output: File | SmallFile) -> tuple[File, list[str]]:
    """A staged copy comes first, because it is the one that the commit will publish."""
    if isinstance(output, SmallFile):
        return output.file, [run.url(output.path)]
    return output, [run.url(output.staged), run.url(output.path)]


def is_stored(run: Run, output: File | SmallFile) -> bool:
    """Whether OUT has a file that is named by its contents. A full run checks its hash, and others only its size."""
    file, urls = _places(run, output)
    for url in urls:
        if (size := storage.size(url)) is not None:
            return size == file.bytes and (not run.full or is_intact(url, file))
    return False


def read_output(run: Run, output: File | SmallFile) -> bytes:
    """The bytes of a file that a unit wrote. They are checked, or damage would pass into a result that verifies."""
    file, urls = _places(run, output)
    for url in urls:
        try:
            data = storage.read(url)
        except MissingFileError:
            continue
        if hashlib.sha256(data).hexdigest() == file.sha256:
            return data
    raise RunError(f"{urls[-1]} is damaged or gone, and has rows that this run needs; run the job again with --full")


def stage(run: Run, draft: Draft, path: str, rows: int = 0) -> File:
    """Finishes a draft that the commit will put at `path`."""
    file = File(path, rows, draft.size, draft.sha256)
    draft.publish(run.url(file.staged))
    return file


def stage_bytes(run: Run, path: str, data: bytes, rows: int = 0) -> File:
    """Stages a whole document, such as `statistics.json`."""
    with new_draft(run) as draft:
        draft.write(data)
        return stage(run, draft, path, rows)


def stage_shard(run: Run, draft: Draft, name: ShardName, rows: int) -> File:
    """Stages nothing if the shard is there already."""
    shard = name.file(draft, rows)
    return shard if is_stored(run, shard) else stage(run, draft, shard.path, rows)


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
    """Writes one file for each split of a unit. It asks for its drafts at its first row. Its opener closes it."""

    rows: int


S = TypeVar("S", bound=Sink)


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
        self.empty_tables: list[str] = []
        self._unit, self._shard_size = unit, shard_size
        self._drafts = ExitStack()
        self._stores: list[Callable[[], None]] = []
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
        self._stores.append(partial(self._store, folder, extension, sink, drafts))
        return sink

    def put(self, folder: str, files: Mapping[str, bytes]) -> None:
        """Whole files, by their paths in `OUT/<folder>`. The same file may be put again, at the cost of its hash."""
        for path, data in files.items():
            file = File(f"{folder}/{path}", 0, len(data), hashlib.sha256(data).hexdigest())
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
        for writer in self._tables.values():
            writer.close()
        self.empty_tables = sorted({name for (name, _), writer in self._tables.items() if not writer.rows})
        for store in self._stores:
            store()
        self._stage_waiting()
        self.shards += sorted(self._whole_files)
        return problems

    def _store(self, folder: str, extension: str, sink: Sink, drafts: Drafts) -> None:
        """A table's file that is too small for a shard is kept as a small file. Every other file is a shard."""
        unit = self._unit
        for split, draft in drafts().items() if sink.rows else ():
            name = ShardName(folder, split, unit.id, extension)
            if isinstance(sink, TableWriter) and sink.weight < min(_SMALLEST_SHARD, self._shard_size // 3):
                self.small_files.append(_keep_small(self.run, draft, name, sink, (unit.inputs[0].name, unit.piece)))
            else:
                self.shards.append(stage_shard(self.run, draft, name, sink.rows))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.files, self._drafts:
            for writer in self._tables.values():
                writer.abandon()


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
