"""Finds what earlier runs left in OUT, so that units neither write it again nor keep a second copy of it."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from .. import storage
from .fragments import Earlier, RowRange, ShardName
from .job import JOINED, In, Unit
from .manifest import FORMAT_VERSION, PACKS, File, find_manifest, read_note
from .run import Run
from .staging import locate


class Member(msgspec.Struct, array_like=True):
    """A fragment in a merged shard."""

    unit: str
    sha256: str
    rows: int


class PackReceipt(msgspec.Struct, kw_only=True):
    """A merged shard, and its fragments in order. `path` is the receipt's own."""

    format_version: int = FORMAT_VERSION
    path: str
    shard: File
    members: list[Member]


FoundPacks = Iterable[PackReceipt | None] | None
"""The results of `valid_pack_receipt`, or `None` if no workers have looked for them."""


def pack_receipt_paths(run: Run) -> list[str]:
    return [f"{PACKS}/{entry.path}" for entry in storage.children(run.url(PACKS)).files]


def valid_pack_receipt(path: str, run: Run) -> PackReceipt | None:
    """The receipt, if its shard is still there."""
    receipt = read_note(run.url(path), PackReceipt)
    return receipt if receipt and receipt.path == path and locate(run, receipt.shard) else None


def with_earlier(units: list[Unit[In]], run: Run, packs: FoundPacks = None) -> list[Unit[In]]:
    """Gives each unit its `earlier`."""
    if packs is None:
        packs = storage.concurrently(lambda path: valid_pack_receipt(path, run), pack_receipt_paths(run), run.out)
    merged: dict[str, dict[str, RowRange]] = defaultdict(dict)
    for pack in sorted(filter(None, packs), key=lambda pack: pack.path):
        first_row = 0
        for member in pack.members:
            merged[member.unit][member.sha256] = RowRange(pack.shard, first_row, pack.path)
            first_row += member.rows
    shards: dict[str, list[File]] = defaultdict(list)
    manifest = find_manifest(run.out) if storage.urls.is_local(run.out) else None  # Only drafts on disk need them.
    for file in manifest.files if manifest else ():
        shards[ShardName.of(file).unit].append(file)

    def earlier_of(unit: Unit[In]) -> Earlier:
        """The unit that joins pieces is made from the first."""
        ids = [unit.id]
        if unit.pieces > 1 and unit.piece == 0:
            ids.append(msgspec.structs.replace(unit, piece=JOINED).id)
        return Earlier(
            tuple(file for id_ in ids for file in shards.get(id_, ())),
            {sha256: rows for id_ in ids for sha256, rows in merged.get(id_, {}).items()},
        )

    return [msgspec.structs.replace(unit, earlier=earlier_of(unit)) for unit in units]
