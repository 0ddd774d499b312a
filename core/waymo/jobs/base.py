"""What the feeds and the jobs have in common."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from ...dgp.selection import require_known
from ...errors import DataError
from ...problems import Guard
from ...work.job import Input, Inventory, Job
from ...work.ledger import Ledger, count
from ...work.receipts import Done
from ...work.run import Run
from ...work.workspace import Workspace
from ..check import some
from ..people import FrameKey, People

_SKIPPED_SHOWN = 20

T = TypeVar("T")
Frames = dict[FrameKey, People | None]
"""`None` marks a frame that has no key point labels, which differs from one with no people."""


class Item(NamedTuple, Generic[T]):
    """A scenario or some frames, loaded only if wanted. `input` names the scene or file, and `path` is to blame."""

    key: str
    input: str
    path: str
    load: Callable[[], T]


@contextmanager
def rejecting(space: Workspace, name: str, path: str, role: str) -> Iterator[None]:
    """A `DataError` in the block rejects this item, and the unit goes on to the next."""
    with Guard(space.report, name, role):
        try:
            yield
        except DataError as error:
            raise DataError(error.reason, error.path or path, error.fault) from None


class Notes(msgspec.Struct):
    """What became of the input. `classes` gives each DGP class its use, or "" if it was not met."""

    classes: dict[str, str] = {}
    unwanted: int = 0

    @classmethod
    def merged(cls, notes: Iterable["Notes"]) -> "Notes":
        whole = cls()
        for part in notes:
            whole.note_classes(part.classes)
            whole.unwanted += part.unwanted
        return whole

    def note_classes(self, classes: dict[str, str]) -> None:
        for name, use in classes.items():
            self.classes[name] = max(use, self.classes.get(name, ""))

    def lines(self, why_unwanted: str) -> list[str]:
        titles = {"vehicle": "Drawn as vehicles", "joint": "Taken as joints", "ignored": "Classes left out"}
        by_use = {use: sorted(name for name in self.classes if self.classes[name] == use) for use in titles}
        lines = [f"{titles[use]}: {', '.join(names)}" for use, names in by_use.items() if names]
        return lines + [f"Left out {count(self.unwanted, 'scenario')} {why_unwanted}"] * bool(self.unwanted)


class FedJob(Job, kw_only=True):
    """A job whose `feed`, itself a `Job` that is never run, lists and reads the source.

    A scene is never cut, and one that two splits list is done once.
    """

    feed: Any

    @property
    def noun(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.feed.noun

    def inventory(self) -> Inventory:
        return self.feed.inventory()

    def survey(self, refs: Sequence[Any], out: str) -> list[Input]:
        inputs = self.feed.survey(refs, out)
        return [msgspec.structs.replace(item, splits=item.splits[:1], most_pieces=1) for item in inputs]

    def check_inputs(self, inputs: Sequence[Input]) -> None:
        self.feed.check_inputs(inputs)

    def locations(self) -> list[str]:
        return self.feed.locations()

    def binding(self) -> dict[str, Any]:
        return self.feed.binding()

    def settings(self) -> dict[str, Any]:
        return {"input": type(self.feed).__name__, **self.feed.settings()}

    def results(self, done: Iterable[Done], run: Run) -> list[tuple[Done, Any]] | None:
        """Each unit with its result, in the order of the source; `None` if bad data will stop the commit."""
        ordered = sorted(done, key=lambda each: (each.unit.splits, each.unit.inputs[0].name))
        if run.on_error == "fail" and any(each.receipt.problems for each in ordered):
            return None
        return [(each, each.result(self)) for each in ordered]

    def merged_notes(self, notes: Iterable[Notes]) -> Notes:
        """Only now are all class names known, so this is where a misspelt one in a map is refused."""
        whole = Notes.merged(notes)
        if whole.classes:
            require_known("class", [*self.feed.options.class_map, *self.feed.options.joint_map], whole.classes)
        return whole


def listing(what: str, names: Iterable[str]) -> list[str]:
    """One line about some names, or no line if there are none."""
    names = sorted(names)
    return [f"{what}: {some(names)}"] if names else []


def repeated(keys: Iterable[str]) -> set[str]:
    return {key for key, times in Counter(keys).items() if times > 1}


def skipped(done: Iterable[Done]) -> list[str]:
    """The first of the items that were skipped, for when there is no table `rejected` to tell of them."""
    lines = sorted({f"Skipped {problem}" for each in done for problem in each.receipt.problems})
    return [*lines[:_SKIPPED_SHOWN], *[f"Skipped {len(lines) - _SKIPPED_SHOWN:,} more"] * (len(lines) > _SKIPPED_SHOWN)]


def refusal(lines: list[str], done: Iterable[Done]) -> Ledger:
    """Stops the commit. What was skipped may be the cause."""
    return Ledger(refusals=["\n".join([*lines, *skipped(done)])])
