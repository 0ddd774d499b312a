"""Work units. A unit is what one worker does at a time, and what a rerun reuses or redoes as a whole."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Generic, TypeVar

import msgspec

from ..storage.fingerprints import Fingerprint

JOINED = -1
"""The `piece` of the unit that joins the pieces of an input."""

InputKey = tuple[str, tuple[str, ...]]
"""A name and splits. A name alone may come twice, for a scene that is divided between splits."""


def digest(value: object) -> str:
    """A stable hash of anything that msgspec can encode."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


class Input(msgspec.Struct, frozen=True, kw_only=True):
    """What the planner knows of a reference. A subclass adds what the work needs.

    `size` is the bytes that the job expects to read, and `cost` adds to that for each file.
    """

    name: str
    splits: tuple[str, ...]
    root: str
    fingerprint: Fingerprint
    size: int
    cost: int
    most_pieces: int = 1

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
