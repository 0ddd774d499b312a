"""One run of a job: its options, what its output is, and how it reports its progress and its failure."""

import json
import uuid
from collections.abc import Callable, Mapping
from typing import Literal, Protocol

import msgspec

from ..columns import Table
from ..errors import UsageError
from ..limits import MB
from ..storage import urls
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
        tables: The tables that get a shard even if they have no rows.
        table_named: Gives one of those tables by its name, or any that a unit opened.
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
    tables: tuple[str, ...] = ()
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
