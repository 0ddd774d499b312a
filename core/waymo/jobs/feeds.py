"""What a Waymo job asks of its source. `files` and `scenes` have the feeds, and `choice` picks one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import msgspec

from ...errors import DataError
from ...problems import Guard
from ...work.job import InputSource
from ...work.ledger import count
from ...work.units import Input, Unit
from ...work.workspace import Workspace
from ..people import FrameKey, People
from ..tracks import Tracks

T = TypeVar("T")
PeopleByFrame = dict[FrameKey, People | None]
"""`None` marks a frame that has no key point labels, which differs from one with no people."""


class Pending(NamedTuple, Generic[T]):
    """A scenario or some frames, loaded only if wanted. `input` names the scene or file, and `path` is to blame."""

    key: str
    input: str
    path: str
    load: Callable[[], T]


class Notes(msgspec.Struct):
    """What became of the input. `classes` gives each DGP class its use, or "" if it was not met."""

    classes: dict[str, str] = {}
    unwanted: int = 0

    def absorb(self, others: Iterable["Notes"]) -> Self:
        for other in others:
            self.note_classes(other.classes)
            self.unwanted += other.unwanted
        return self

    def note_classes(self, classes: dict[str, str]) -> None:
        for name, use in classes.items():
            self.classes[name] = max(use, self.classes.get(name, ""))

    def lines(self, why_unwanted: str) -> list[str]:
        titles = {"vehicle": "Drawn as vehicles", "joint": "Taken as joints", "ignored": "Classes left out"}
        by_use = {use: sorted(name for name in self.classes if self.classes[name] == use) for use in titles}
        lines = [f"{titles[use]}: {', '.join(names)}" for use, names in by_use.items() if names]
        return lines + [f"Left out {count(self.unwanted, 'scenario')} {why_unwanted}"] * bool(self.unwanted)


FeedUnit = Unit[Any]
"""Of the inputs that the same feed made."""


class Feed(InputSource[Any], Protocol):
    """A source that also costs its references, which are of a type of its own."""

    noun: ClassVar[str]

    def as_input(self, ref: Any) -> Input: ...


F = TypeVar("F", bound=Feed)


class ScenarioFeed(Feed, Protocol):
    def scenarios(self, unit: FeedUnit, space: Workspace, notes: Notes, future: bool) -> Iterator[Pending[Tracks]]:
        """A unit's scenarios. Without `future`, only their history need exist."""
        ...


class PeopleFeed(Feed, Protocol):
    def frames(
        self, unit: FeedUnit, space: Workspace, notes: Notes, as_truth: bool
    ) -> Iterator[Pending[PeopleByFrame]]:
        """A unit's frames. Truth also has the people without joints, and a box for everyone."""
        ...


@contextmanager
def rejecting(space: Workspace, name: str, path: str, role: str) -> Iterator[None]:
    """A `DataError` in the block rejects this item, and the unit goes on to the next."""
    with Guard(space.report, name, role):
        try:
            yield
        except DataError as error:
            raise DataError(error.reason, error.path or path, error.fault) from None
