"""Values that merge, so that a result does not depend on how work was cut or in what order it came back."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

import msgspec

K = TypeVar("K")
V = TypeVar("V")

Tally = dict[str, Any]
"""A tree of whole numbers. It merges by adding, which has no rounding."""


def branch(tally: Tally, *path: str) -> Tally:
    for key in path:
        tally = tally.setdefault(key, {})
    return tally


def add(tally: Tally, other: Tally) -> Tally:
    """Adds `other` into `tally`, which never comes to share a branch with it."""
    for key, value in other.items():
        if type(value) is dict:
            add(tally.setdefault(key, {}), value)
        else:
            tally[key] = tally.get(key, 0) + value
    return tally


def merge(tallies: Iterable[Tally]) -> Tally:
    total: Tally = {}
    for tally in tallies:
        add(total, tally)
    return total


def grouped(pairs: Iterable[tuple[K, V]]) -> dict[K, list[V]]:
    """The values of each key, in the order in which they come."""
    groups: dict[K, list[V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


class Mergeable(msgspec.Struct):
    """Merges field by field: numbers and the fields named in `tallies` add, lists join, and sets and dicts unite.

    A `Mergeable` field merges in turn. Of two flags, texts or values in bytes, the greater stays.
    """

    tallies: ClassVar[tuple[str, ...]] = ()

    def merge(self, others: Iterable[Self]) -> Self:
        """Adds the others to this value, and leaves them as they were."""
        for other in others:
            for name in self.__struct_fields__:
                mine, theirs = getattr(self, name), getattr(other, name)
                if name in self.tallies:
                    add(mine, theirs)
                elif isinstance(mine, Mergeable):
                    mine.merge([theirs])
                elif isinstance(mine, set | dict):
                    mine.update(theirs)
                elif isinstance(mine, bool | str | bytes):
                    setattr(self, name, max(mine, theirs))
                else:
                    mine += theirs
                    setattr(self, name, mine)
        return self
