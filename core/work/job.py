"""What a job must say for the common machinery to plan, resume and commit it."""

import hashlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec

from ..limits import MB
from .formats import Named
from .fragments import Earlier

if TYPE_CHECKING:
    from .run import Run
    from .workspace import Workspace

JOINED = -1
SHARD_BYTES = 256 * MB


def digest(value: Any) -> str:
    """A stable hash of anything that msgspec can encode."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


class Inventory(NamedTuple):
    """What a source holds. Each reference has a `name`, unique and stable between runs."""

    source: str
    refs: Sequence[Any]


class Input(msgspec.Struct, frozen=True, kw_only=True):
    """A surveyed scene, or whatever else a job takes one at a time.

    `stamp` changes when anything in the `covered` folders or files does. `size` is the bytes that the job
    expects to read, and `cost` adds to that for each file. `names` are what it offers for selection.
    `schema` is what the job found in it that all shards must agree on; `align` merges them.
    `settled` is the last change to its folders on disk that the survey saw. It is not in the fingerprint.
    """

    name: str
    ref: Any
    splits: tuple[str, ...]
    root: str
    stamp: str
    covered: tuple[str, ...]
    size: int
    cost: int
    most_pieces: int = 1
    names: dict[str, tuple[str, ...]] = {}
    schema: object = None
    settled: int = 0


class Unit(msgspec.Struct, frozen=True):
    """Whole inputs of the same splits, in the order of their names, or one of the `pieces` of a single input."""

    inputs: tuple[Input, ...]
    piece: int = 0
    pieces: int = 1
    earlier: Earlier = msgspec.field(default_factory=Earlier)

    @property
    def id(self) -> str:
        return digest([[item.name for item in self.inputs], self.piece, self.pieces])[:8]

    @property
    def splits(self) -> tuple[str, ...]:
        return self.inputs[0].splits

    @property
    def cost(self) -> int:
        return sum(item.cost for item in self.inputs) // self.pieces

    @property
    def size(self) -> int:
        return sum(item.size for item in self.inputs) // self.pieces

    def share(self, count: int) -> range:
        """This piece's part of `count` samples."""
        return range(count * self.piece // self.pieces, count * (self.piece + 1) // self.pieces)


class Job(msgspec.Struct, kw_only=True):
    """A job's settings, as fields, and its steps. It must be importable from `core`, where workers unpickle it.

    `work` gives a `Part` for each unit, and `join` makes a `Result` of the parts of whole inputs: at once for a unit
    that was not cut, and when all its pieces are done for one that was. Both are stored in receipts as JSON.
    """

    name: ClassVar[str]
    noun: ClassVar[str] = "scene"
    Part: ClassVar[Any] = None
    Result: ClassVar[Any] = None

    def inventory(self) -> Inventory:
        """Lists the source without reading its inputs. Raises `UsageError` if there is nothing to work on."""
        raise NotImplementedError

    def survey(self, refs: Sequence[Any], out: str) -> list[Input]:
        """Sizes and stamps a batch of inputs, on a worker, from listings."""
        raise NotImplementedError

    def work(self, unit: Unit, space: "Workspace") -> Any:
        raise NotImplementedError

    def join(self, unit: Unit, parts: list[Any], space: "Workspace") -> Any:
        """By default a job's inputs are never cut, or its parts say nothing."""
        return parts[0]

    def check_inputs(self, inputs: Sequence[Input]) -> None:
        """Raises `UsageError` if the settings ask for what no input has."""

    def align(self, inputs: list[Input]) -> list[Input]:
        """Gives each input what its work must know of all the others, such as the columns of a shared schema."""
        return inputs

    def prepare(self, run: "Run") -> None:
        """Stages what all units read. It runs once OUT is claimed, before any unit, and again on a retry."""

    def mark_reported(self, run: "Run") -> None:
        """Called last of all, once this run is committed and its verdict has been told. It may be repeated."""

    def unit_size(self) -> int:
        """The cost that a unit aims at."""
        return 128 * MB

    def shard_target(self) -> int:
        """The bytes that a table's shards aim at."""
        return SHARD_BYTES

    def locations(self) -> list[str]:
        """Everywhere that workers read, so that a remote runner can refuse local paths."""
        return []

    def settings(self) -> dict[str, Any]:
        """All that changes a unit's result apart from its inputs. It goes into fingerprints and the manifest."""
        settings = msgspec.json.decode(msgspec.json.encode(self))
        return {key: value for key, value in settings.items() if key != "source"}

    def binding(self) -> dict[str, Any]:
        """The settings that an OUT is bound to, besides the job's name and source, by the name of their option."""
        return {}

    def core_tables(self) -> list[str]:
        """The tables that get a shard even if they have no rows."""
        return []

    def table(self, name: str) -> Named:
        """The table of a name in `core_tables`, or of one that `work` opened."""
        raise KeyError(name)
