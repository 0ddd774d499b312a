"""What the Waymo jobs have in common."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Generic

import msgspec

from ...dgp.selection import require_known
from ...errors import DataError
from ...work.job import Input, Inventory, Job
from ...work.ledger import Ledger, Verdict
from ...work.receipts import Done
from ...work.run import Run
from ..check import some
from .feeds import F, Notes
from .scenes import Scenes

_SKIPPED_SHOWN = 20


class FedJob(Job, Generic[F], kw_only=True):
    """A job whose `feed` lists and reads the source.

    A scene is never cut, and one that two splits list is done once.
    """

    feed: F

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

    def binding(self) -> dict[str, object]:
        return self.feed.binding()

    def settings(self) -> dict[str, object]:
        fields = msgspec.json.decode(msgspec.json.encode(self.feed))
        return {"input": type(self.feed).__name__, **{name: fields[name] for name in fields if name != "source"}}

    def results(self, done: Iterable[Done], run: Run) -> list[tuple[Done, Any]] | None:
        """Each unit with its result, in the order of the source; `None` if bad data will stop the commit."""
        ordered = sorted(done, key=lambda each: (each.unit.splits, each.unit.inputs[0].name))
        if run.on_error == "fail" and any(each.receipt.problems for each in ordered):
            return None
        return [(each, each.result(self)) for each in ordered]

    def merged_notes(self, notes: Iterable[Notes]) -> Notes:
        """Only now are all class names known, so this is where a misspelt one in a map is refused."""
        whole = Notes.merged(notes)
        if whole.classes and isinstance(self.feed, Scenes):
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


def refusal(lines: list[str], done: Iterable[Done] = ()) -> Ledger:
    """Stops the commit. What was skipped may be the cause."""
    return Ledger(verdicts=[Verdict.refusal(DataError("\n".join([*lines, *skipped(done)])))])
