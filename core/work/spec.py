"""What an OUT is, as plain values: all that claiming and committing it need to know of a job."""

from collections.abc import Callable, Mapping

import msgspec

from ..columns import Table
from ..limits import MB
from .manifest import File
from .run import Run

SHARD_BYTES = 256 * MB

Options = Mapping[str, object]
"""Values that msgspec can write as JSON."""


def _no_table(name: str) -> Table:
    raise KeyError(name)


class OutputSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The job's side of an OUT. Its functions must be importable from `core`.

    Attributes:
        job: Its name in manifests and messages.
        noun: What it calls an input.
        reads: What workers read besides the source.
        binding: The output's configuration: the settings that a later run must match, by the name of their option.
        settings: All that changes a unit's result apart from its inputs. It goes into fingerprints and the manifest.
        tables: Those that get a shard even if they have no rows.
        table_named: Gives one of those, or one that a unit opened.
        shard_size: The bytes that a table's shards aim at.
        unit_size: The cost that a unit aims at.
        describe: Gives documents, by their paths, that tell of all the other files of a result.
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
    """The source's side of an OUT, which adds to that of the `OutputSpec`. `notes` are lines for the run's summary."""

    source: str
    reads: tuple[str, ...] = ()
    binding: Options = {}
    settings: Options = {}
    notes: tuple[str, ...] = ()


def as_options(settings: object) -> dict[str, object]:
    """A struct's fields, or a mapping, as they read back from JSON."""
    return msgspec.json.decode(msgspec.json.encode(settings))
