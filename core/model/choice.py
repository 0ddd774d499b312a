"""Which samples of a scene are taken, in which splits, and which may not even be drawn on."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import and_, or_
from typing import NamedTuple, Self

import numpy as np

from ..errors import UsageError

Splits = tuple[str, ...]


def sides_of(splits: Iterable[str]) -> set[str]:
    """The splits that must not share data. `train_overfit` is by design a part of `train`, so they are one side."""
    return {"train" if split == "train_overfit" else split for split in splits}


def side_rank(side: str) -> tuple[bool, bool, str]:
    """Orders sides as a model meets them: train, then val, then the others."""
    return side != "train", side != "val", side


def last_side(splits: Iterable[str]) -> str:
    """The side that keeps data which has leaked between these splits."""
    return max(sides_of(splits), key=side_rank)


@dataclass(frozen=True, slots=True)
class Positions:
    """A set of sample positions. `packed` has the start and the stop of each run of consecutive ones, as int32."""

    packed: bytes = b""

    @classmethod
    def of(cls, positions: Iterable[int]) -> Self:
        members = np.sort(np.fromiter(positions, np.int32))
        is_apart = np.ones(len(members) + 1, bool)
        is_apart[1:-1] = members[1:] - members[:-1] > 1
        return cls(np.column_stack([members[is_apart[:-1]], members[is_apart[1:]] + 1]).tobytes())

    @classmethod
    def below(cls, stop: int) -> Self:
        return cls(array("i", [0, stop] if stop else []).tobytes())

    @classmethod
    def union(cls, sets: Iterable["Positions"]) -> "Positions":
        joined = cls()
        for positions in sets:
            joined = joined._combined(positions, or_) if joined else positions
        return joined

    @property
    def edges(self) -> Sequence[int]:
        return memoryview(self.packed).cast("i")

    @property
    def jumps(self) -> list[int]:
        """The distance from each member to the next, wherever that is more than 1."""
        edges = np.frombuffer(self.packed, np.int32)
        return (edges[2::2] - edges[1:-1:2] + 1).tolist()

    def after_jumps(self, longer_than: int) -> "Positions":
        """The members that are more than this far from the member before them."""
        starts = np.frombuffer(self.packed, np.int32)[2::2]
        return Positions.of(starts[np.array(self.jumps, int) > longer_than])

    @property
    def stop(self) -> int:
        """One more than the highest."""
        return self.edges[-1] if self else 0

    def count_multiples(self, step: int) -> int:
        below = -(-np.frombuffer(self.packed, np.int32).astype(np.int64) // min(step, 2**31))
        return int((below[1::2] - below[::2]).sum())

    def __bool__(self) -> bool:
        return bool(self.packed)

    def __contains__(self, position: int) -> bool:
        return bool(self.packed) and bisect_right(self.edges, position) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(map(range, self.edges[::2], self.edges[1::2]))

    def __len__(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])

    def __and__(self, other: "Positions") -> Self:
        return self if self == other else self._combined(other, and_)

    def __sub__(self, other: "Positions") -> Self:
        if not other or self == other:
            return type(self)() if other else self
        return self._combined(other, lambda is_mine, is_theirs: is_mine and not is_theirs)

    def _combined(self, other: "Positions", keeps: Callable[[bool, bool], bool]) -> Self:
        mine, theirs = set(self.edges), set(other.edges)
        edges = array("i")
        is_mine = is_theirs = False
        for edge in sorted(mine | theirs):
            is_mine ^= edge in mine
            is_theirs ^= edge in theirs
            if keeps(is_mine, is_theirs) != len(edges) % 2:
                edges.append(edge)
        return type(self)(edges.tobytes())


@dataclass(frozen=True, slots=True)
class SampleSplits:
    """The splits of each sample of a scene: those that a list has `named` it under, or else `rest`.

    `rest` is empty if the list takes only the samples that it names.
    """

    rest: Splits = ()
    named: tuple[tuple[Splits, Positions], ...] = ()

    @property
    def parts(self) -> list[Splits]:
        """The different sets of splits that its samples have."""
        return sorted({self.rest, *(splits for splits, _ in self.named)} - {()})

    @property
    def all_named(self) -> Positions:
        return Positions.union(samples for _, samples in self.named)

    def of(self, position: int) -> Splits:
        return next((splits for splits, samples in self.named if position in samples), self.rest)

    def is_within(self, other: "SampleSplits") -> bool:
        """Whether `other` has each of these samples on all the sides that it has here."""
        if self == other:
            return True
        starts_of_runs = {0}.union(*(samples.edges for _, samples in (*self.named, *other.named)))
        return all(sides_of(self.of(position)) <= sides_of(other.of(position)) for position in starts_of_runs)


class Stretch(NamedTuple):
    """Samples that may be one scene of a new dataset. Its name is the source scene's, with `suffix` added."""

    suffix: str
    positions: list[int]


@dataclass(frozen=True, slots=True)
class Choice:
    """By default, every sample. Otherwise those `listed`, if any are, but for the `excluded`, and one in `every`.

    A list may divide a scene between splits. Each part then has a choice of its own, in which `elsewhere` has the
    samples that the list names for other parts, and `has_rest_elsewhere` says that all unnamed ones are another's too.
    `after_holes` has the listed samples that follow a hole in the list.
    """

    listed: Positions | None = None
    excluded: Positions = Positions()
    every: int = 1
    elsewhere: Positions = Positions()
    has_rest_elsewhere: bool = False
    after_holes: Positions = Positions()

    @property
    def is_part(self) -> bool:
        """Whether other samples of the scene go to other splits."""
        return bool(self.elsewhere) or self.has_rest_elsewhere

    def takes(self, position: int) -> bool:
        is_listed = self.listed is None or position in self.listed
        return is_listed and position % self.every == 0 and not self.bars(position)

    def bars(self, position: int) -> bool:
        """Whether not even context or accumulation may draw on it. Another split's sample would leak."""
        is_elsewhere = position in self.elsewhere or (self.has_rest_elsewhere and position not in (self.listed or ()))
        return is_elsewhere or position in self.excluded

    def taken(self, positions: Iterable[int]) -> list[int]:
        return [position for position in positions if self.takes(position)]

    def count(self, samples: int) -> int:
        """How many it takes of a scene of this many."""
        candidates = Positions.below(samples) if self.listed is None else self.listed
        return (candidates - self.excluded - self.elsewhere).count_multiples(self.every)

    def require_within(self, samples: int, scene: str) -> None:
        """Refuses a listed sample that a scene of this many lacks."""
        if self.listed and self.listed.stop > samples:
            has = f"its samples are 0 to {samples - 1}" if samples else "it has none"
            raise UsageError(f"--only lists sample {self.listed.stop - 1} of {scene}, but {has}")

    def stretches(self, samples: int) -> list[Stretch]:
        """The taken samples of a scene of this many, cut wherever a barred one or a hole lies between two.

        Only the first stretch of all the scene's parts has no suffix. The others are told by their first sample.
        """
        found: list[Stretch] = []
        is_first = is_cut = True
        for position in range(samples):
            is_cut = is_cut or position in self.after_holes
            if self.takes(position):
                if is_cut:
                    found.append(Stretch("" if is_first else f"_from_{position}", []))
                found[-1].positions.append(position)
                is_first = is_cut = False
            elif self.bars(position):
                is_cut = True
                is_first = is_first and (position in self.excluded or position % self.every != 0)
        return found


EVERY_SAMPLE = Choice()
