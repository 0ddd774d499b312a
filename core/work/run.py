"""One run of a job: its options, its output, the work units that it reuses or redoes whole, and how it reports."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Generic, Literal, Protocol, TypeVar

import msgspec

from ..columns import Table
from ..errors import UsageError
from ..limits import MB
from ..storage import urls
from ..storage.files import Fingerprint
from .manifest import File

SHARD_BYTES = 256 * MB

Options = Mapping[str, object]
"""Values that msgspec can write as JSON."""

_MARK = "scenebeam failed: "
_LONGEST_MESSAGE = 4000  # `_status.json` has all of it.


class Run(msgspec.Struct, kw_only=True):
    """`workers` is the size of a pool of local processes. With 0, the Beam runner spreads the work itself.

    `unit_size` overrides the job's own size of a work unit, in bytes. `restarts` says that the runner may start
    this same run again from the top, as Flink does after any failure. `awaited` says that a driver waits for the job
    and tells its verdict, so that the driver calls `OutputSpec.on_reported`.
    """

    out: str
    on_error: Literal["fail", "skip"] = "fail"
    full: bool = False
    replace: bool = False
    workers: int = 0
    unit_size: int | None = None
    restarts: bool = False
    awaited: bool = False
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)

    def __post_init__(self) -> None:
        self.out = urls.given(self.out)
        if self.on_error not in ("fail", "skip"):
            raise UsageError(f"on_error is `fail` or `skip`, not {self.on_error!r}")

    def url(self, path: str) -> str:
        return urls.join(self.out, path)


def _no_table(name: str) -> Table:
    raise KeyError(name)


class OutputSpec(msgspec.Struct, frozen=True, kw_only=True):
    """What a job says about its output. Its functions must be importable from `core`.

    Attributes:
        job: Its name in manifests and messages.
        noun: What it calls an input.
        reads: What workers read besides the source.
        binding: The output's configuration: the settings that a later run must match, by the name of their option.
        settings: All that changes a unit's result apart from its inputs. It goes into fingerprints and the manifest.
        tables: Tables that units write. Each gets a shard even if it has no rows.
        table_named: Gives any other table that a unit opened, by its name.
        shard_size: The bytes that a table's shards aim at.
        unit_size: The cost that a unit aims at.
        describe: Takes the files of a result, and gives the documents that describe them, by path.
        on_reported: Called last of all, once a run is committed and its verdict has been told. It may be repeated.
    """

    job: str
    noun: str = "scene"
    reads: tuple[str, ...] = ()
    binding: Options = {}
    settings: Options = {}
    tables: tuple[Table, ...] = ()
    table_named: Callable[[str], Table] = _no_table
    shard_size: int = SHARD_BYTES
    unit_size: int = 128 * MB
    describe: Callable[[list[File]], Mapping[str, bytes]] | None = None
    on_reported: Callable[[Run], None] | None = None


class Origin(msgspec.Struct, frozen=True):
    """What a source adds to the `OutputSpec` fields of the same names. `notes` are lines for the run's summary."""

    source: str
    reads: tuple[str, ...] = ()
    binding: Options = {}
    settings: Options = {}
    notes: tuple[str, ...] = ()


def as_options(settings: object) -> dict[str, object]:
    """A struct's fields, or a mapping, as they read back from JSON."""
    return msgspec.json.decode(msgspec.json.encode(settings))


class JobFailed(RuntimeError):
    """Carries an exit status and a message through a runner, which passes on only the text of an exception."""

    @classmethod
    def of(cls, status: int, message: str) -> "JobFailed":
        return cls(_MARK + json.dumps({"status": status, "message": message[:_LONGEST_MESSAGE]}))


def find_failure(text: str) -> tuple[int, str] | None:
    """The status and message in a runner's account of a failed job, if it failed in a way of ours."""
    for candidate in text.split(_MARK)[1:]:
        try:
            failure, _ = json.JSONDecoder().raw_decode(candidate)
            return failure["status"], failure["message"]
        except (ValueError, KeyError, TypeError):
            continue
    return None


class Watcher(Protocol):
    """Is told how a run is going, while it is among the `watchers` of the process that takes the run's steps."""

    def start(self, noun: str, inputs: int, total_bytes: int) -> None:
        """The work is about to start, on this number of inputs and bytes."""

    def advance(self, inputs: float, bytes_: int) -> None:
        """A unit is done. `inputs` is a fraction if the unit is a piece of an input."""

    def wait(self, reason: str) -> None:
        """The job will stand still for a while."""


watchers: list[Watcher] = []


JOINED = -1
"""The `piece` of the unit that joins the pieces of an input."""

InputKey = tuple[str, tuple[str, ...]]
"""A name and splits. A name alone may come twice, for a scene that is divided between splits."""


def digest(value: object) -> str:
    """A stable hash of anything that msgspec can encode."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


class Input(msgspec.Struct, frozen=True, kw_only=True):
    """What the planner knows of a reference. A subclass adds what the work needs.

    `size` is the bytes that the job expects to read, and `cost` adds to that for each file. Planning sets `origin`.
    """

    name: str
    splits: tuple[str, ...]
    root: str
    fingerprint: Fingerprint
    size: int
    cost: int
    most_pieces: int = 1
    origin: Origin = Origin("")

    @property
    def key(self) -> InputKey:
        return self.name, self.splits

    def identity(self) -> object:
        """The values that decide its result, for its unit's fingerprint. A subclass adds its own fields."""
        return self.name, self.splits, self.root, self.fingerprint.digest


In = TypeVar("In", bound=Input)
In_co = TypeVar("In_co", bound=Input, covariant=True)
T = TypeVar("T")


class Unit(msgspec.Struct, Generic[In_co], frozen=True):
    """Whole inputs of the same splits, in the order of their names, or one of the `pieces` of a single input."""

    inputs: tuple[In_co, ...]
    piece: int = 0
    pieces: int = 1

    @property
    def id(self) -> str:
        return digest([[item.name for item in self.inputs], self.splits, self.piece, self.pieces])[:8]

    @property
    def splits(self) -> tuple[str, ...]:
        return self.inputs[0].splits

    @property
    def place(self) -> InputKey:
        """A key that a unit shares only with the other pieces of its input."""
        return self.inputs[0].key

    @property
    def cost(self) -> int:
        return sum(item.cost for item in self.inputs) // self.pieces

    @property
    def size(self) -> int:
        return sum(item.size for item in self.inputs) // self.pieces

    def share(self, count: int) -> range:
        """This piece's part of `count` samples."""
        return range(count * self.piece // self.pieces, count * (self.piece + 1) // self.pieces)


def stable_groups(
    items: Iterable[T], target: int, weight_of: Callable[[T], int], name_of: Callable[[T], object]
) -> Iterator[list[T]]:
    """Divides the items, in order, into groups that weigh between half the target and one and a half times it.

    Once a group is half full, the hash of each item's name decides whether it ends the group, and a heavier item is
    more likely to. So when an item is added or removed, only the groups near it change.
    """
    group: list[T] = []
    total = 0
    for item in items:
        weight = weight_of(item)
        if group and total + weight > 1.5 * target:
            yield group
            group, total = [], 0
        group.append(item)
        total += weight
        if total >= target / 2 and int(digest(name_of(item))[:8], 16) / 2**32 < 2 * weight / target:
            yield group
            group, total = [], 0
    if group:
        yield group


def form_units(inputs: Iterable[In], target: int) -> Iterator[Unit[In]]:
    """Cuts large inputs into pieces and packs small ones together."""

    def pieces_of(item: In) -> int:
        return max(1, min(round(item.cost / target), item.most_pieces))

    ordered = sorted(inputs, key=lambda item: (item.splits, item.name))
    for (_, pieces), alike in groupby(ordered, lambda item: (item.splits, pieces_of(item))):
        if pieces > 1:
            yield from (Unit((item,), piece, pieces) for item in alike for piece in range(pieces))
        else:
            groups = stable_groups(alike, target, lambda item: item.cost, lambda item: item.name)
            yield from (Unit(tuple(group)) for group in groups)
