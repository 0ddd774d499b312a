"""A unit's output to a table is a fragment if it is too small to be a shard. `packs.py` merges fragments.

Until the commit a fragment waits under `_work/staged/`: by itself, or if it is tiny in its unit's one bundle. After the
commit its only copy is in a shard, as the whole of it or as a range of its rows.
"""

import posixpath

import msgspec

from .formats import RowGroup
from .manifest import File


class Fragment(msgspec.Struct, frozen=True, omit_defaults=True):
    """`file` is the shard that it would be by itself. With a `bundle`, its bytes were put there from `offset` on."""

    file: File
    weight: int
    groups: tuple[RowGroup, ...]
    bundle: File | None = None
    offset: int = 0


class RowRange(msgspec.Struct, frozen=True):
    """Where a fragment's rows start in a merged shard, and the path of that shard's receipt."""

    shard: File
    first_row: int
    receipt: str


class Earlier(msgspec.Struct, frozen=True):
    """What OUT has from earlier work on a unit: `shards` with its id, and its `merged` fragments by their hashes."""

    shards: tuple[File, ...] = ()
    merged: dict[str, RowRange] = {}

    def shards_of(self, folder: str, split: str) -> tuple[File, ...]:
        return tuple(shard for shard in self.shards if shard.path.startswith(f"{folder}/{split}-"))


class Placed(msgspec.Struct, frozen=True):
    """A fragment on its way to a pack. `place` orders it in its table: by its first input, and then its piece."""

    fragment: Fragment
    place: tuple[str, int]
    merged: RowRange | None = None
    earlier_shards: tuple[File, ...] = ()

    @classmethod
    def of(cls, fragment: Fragment, place: tuple[str, int], earlier: Earlier) -> "Placed":
        name = ShardName.of(fragment.file)
        return cls(
            fragment, place, earlier.merged.get(fragment.file.sha256), earlier.shards_of(name.folder, name.split)
        )


class ShardName(msgspec.Struct, frozen=True):
    """The parts of `<folder>/<split>-<unit>-<hash>.<extension>` that do not depend on the contents."""

    folder: str
    split: str
    unit: str

    @classmethod
    def of(cls, shard: File) -> "ShardName":
        folder, name = posixpath.split(shard.path)
        split, _, rest = name.partition("-")
        return cls(folder, split, rest.partition("-")[0])
