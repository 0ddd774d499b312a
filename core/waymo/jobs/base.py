"""What the Waymo jobs have in common."""

from collections import Counter
from collections.abc import Iterable
from typing import ClassVar, Generic, Self

import msgspec

from ...dgp.selection import require_known
from ...errors import DataError
from ...work.job import InputSource, Ref, Work
from ...work.pending_commit import PendingCommit, Verdict
from ...work.receipts import Done
from ...work.run import OutputSpec, Run, as_options
from ...work.units import Input, Unit, digest
from ...work.workspace import Workspace
from ..check import some
from .feeds import F, Notes, Scenes, T

_SKIPPED_SHOWN = 20


class FedJob(Work[Ref, Input, T, T], Generic[F, T], kw_only=True):
    """A job that is its own work, and whose `feed` lists and reads the source.

    A scene is never cut, and one that two splits list is done once.
    """

    name: ClassVar[str]

    feed: F

    @property
    def inputs(self) -> InputSource[Ref]:
        return self.feed

    @property
    def work(self) -> Self:
        return self

    def spec(self) -> OutputSpec:
        fields = {name: value for name, value in as_options(self.feed).items() if name != "source"}
        return OutputSpec(job=self.name, noun=self.feed.noun, settings={"input": type(self.feed).__name__, **fields})

    def as_input(self, ref: Ref) -> Input:
        item = self.feed.as_input(ref)
        return msgspec.structs.replace(item, splits=item.splits[:1], most_pieces=1)

    def join(self, unit: Unit[Input], parts: list[T], space: Workspace) -> T:
        return parts[0]

    def finalize(self, done: list[Done[Input]], run: Run) -> PendingCommit:
        """Stages the documents, unless bad data will stop the commit."""
        if run.on_error == "fail" and any(each.receipt.problems for each in done):
            return PendingCommit()
        done = sorted(done, key=lambda each: (each.unit.splits, each.unit.inputs[0].name))
        return self.finish(done, [result for each in done for result in each.results(self)], run)

    def finish(self, done: list[Done[Input]], results: list[T], run: Run) -> PendingCommit:
        """Is given each unit and its result, in the order of the source."""
        raise NotImplementedError

    def merged_notes(self, notes: Iterable[Notes]) -> Notes:
        """Only now are all class names known, so this is where a misspelt one in a map is refused."""
        whole = Notes().merge(notes)
        if whole.classes and isinstance(self.feed, Scenes):
            require_known("class", [*self.feed.options.class_map, *self.feed.options.joint_map], whole.classes)
        return whole


def listing(what: str, names: Iterable[str]) -> list[str]:
    """One line about some names, or no line if there are none."""
    names = sorted(names)
    return [f"{what}: {some(names)}"] if names else []


def describe_ids(ids: frozenset[str] | None) -> str | None:
    """A list of scenario ids, as an output's configuration names it."""
    return f"a list of {len(ids):,} ({digest(ids)[:8]})" if ids else None


def repeated(keys: Iterable[str]) -> set[str]:
    return {key for key, times in Counter(keys).items() if times > 1}


def skipped(done: Iterable[Done[Input]]) -> list[str]:
    """The first of the items that were skipped, for when there is no table `rejected` to tell of them."""
    lines = sorted({f"Skipped {problem}" for each in done for problem in each.receipt.problems})
    return [*lines[:_SKIPPED_SHOWN], *[f"Skipped {len(lines) - _SKIPPED_SHOWN:,} more"] * (len(lines) > _SKIPPED_SHOWN)]


def refusal(lines: list[str], done: Iterable[Done[Input]] = ()) -> PendingCommit:
    """Stops the commit. What was skipped may be the cause."""
    return PendingCommit(verdicts=[Verdict.refusal(DataError("\n".join([*lines, *skipped(done)])))])
