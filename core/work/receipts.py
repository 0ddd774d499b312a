"""Does a unit, or finds from its receipt that it is already done.

Receipts are all there is to resuming and to incremental runs. A receipt serves any release in which its job's result
has the same version. `result_versions.json` has each version beside a digest of the job's results on fixed data, and a
test fails when the results change, until `make result-versions` has recorded them under the next version.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Generic

import msgspec

from .. import storage
from ..memory import collecting_seldom
from ..problems import Problem
from ..storage.files import changed_files
from .lease import require_lease
from .manifest import FORMAT_VERSION, RECEIPTS, STAGED, File, read_note
from .run import JOINED, In, In_co, Input, OutputSpec, Run, Unit, digest
from .workspace import SmallFile, Workspace, is_stored

RECORD = Path(__file__).with_name("result_versions.json")


class ResultVersion(msgspec.Struct, frozen=True):
    version: int
    digest: str


@cache
def recorded_versions() -> dict[str, ResultVersion]:
    """By the name of the class of the job's `Work`."""
    return msgspec.json.decode(RECORD.read_bytes(), type=dict[str, ResultVersion])


def result_version(work: str) -> str:
    """No test watches the results of a job that is not recorded, so its receipts serve only one release."""
    recorded = recorded_versions().get(work)
    return str(recorded.version) if recorded else f"release {metadata.version('scenebeam')}"


class Receipt(msgspec.Struct, kw_only=True):
    """The record of a unit that is done.

    `dependencies` has the version of each file that it read or found absent, unless its inputs' fingerprints have it.
    `result` is the job's `Part` for a piece, and otherwise its `Result`, as JSON.
    """

    format_version: int = FORMAT_VERSION
    fingerprint: str
    run: str
    dependencies: dict[str, str] = msgspec.field(name="elsewhere")
    shards: list[File]
    small_files: list[SmallFile] = msgspec.field(name="fragments", default_factory=list)
    empty_tables: list[str]
    problems: list[Problem]
    samples: int
    files_read: int
    bytes_read: int
    result: msgspec.Raw


class Done(msgspec.Struct, Generic[In_co]):
    """A unit with its receipt. Nothing else of a unit's work crosses a shuffle."""

    unit: Unit[In_co]
    receipt: Receipt
    reused: bool

    @staticmethod
    def of(unit: Unit[In], receipt: Receipt, run: Run) -> "Done[In]":
        return Done(unit, receipt, reused=receipt.run != run.id)

    @property
    def is_piece(self) -> bool:
        return self.unit.pieces > 1 and self.unit.piece != JOINED

    @property
    def path(self) -> str:
        return receipt_path(self.unit, self.receipt.fingerprint)


def receipt_path(unit: Unit[Input], fingerprint: str) -> str:
    return f"{RECEIPTS}/{unit.id}-{fingerprint[:16]}.json"


def valid_receipt(unit: Unit[Input], fingerprint: str, run: Run) -> Receipt | None:
    """The unit's receipt, if all that it read is unchanged and all that it wrote is still there."""
    receipt = read_note(run.url(receipt_path(unit, fingerprint)), Receipt)
    if receipt is None or receipt.fingerprint != fingerprint or (run.full and receipt.run != run.id):
        return None
    if changed_files(receipt.dependencies.items()):
        return None
    outputs = [*receipt.shards, *receipt.small_files]
    return receipt if all(storage.concurrently(partial(is_stored, run), outputs, run.out)) else None


def do_once(unit: Unit[In], fingerprint: str, spec: OutputSpec, run: Run, step: Callable[[Workspace], Any]) -> Receipt:
    """Gives the unit's valid receipt, or else takes the `step` and writes a receipt with its result."""
    if receipt := valid_receipt(unit, fingerprint, run):
        return receipt
    require_lease(run)
    with collecting_seldom(), Workspace(run, unit, spec.shard_size) as space:
        result = step(space)
        problems = space.finish()
    receipt = Receipt(
        fingerprint=fingerprint,
        run=run.id,
        dependencies=dict(sorted(space.dependencies.versions.items())),
        shards=space.shards,
        small_files=space.small_files,
        empty_tables=space.empty_tables,
        problems=problems,
        samples=space.samples,
        files_read=space.files.count,
        bytes_read=space.files.size,
        result=msgspec.Raw(msgspec.json.encode(result)),
    )
    storage.write(run.url(receipt_path(unit, fingerprint)), msgspec.json.encode(receipt), run.url(STAGED))
    return receipt


def joined_unit(pieces: Sequence[Done[In]]) -> tuple[Unit[In], str]:
    """The unit that joins these pieces, which are in order, and its fingerprint."""
    seen = [(done.receipt.fingerprint, done.receipt.dependencies, done.receipt.result) for done in pieces]
    return msgspec.structs.replace(pieces[0].unit, piece=JOINED), digest(seen)
