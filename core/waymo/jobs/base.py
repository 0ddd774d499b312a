"""What the Waymo jobs have in common."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, Self, TypeVar

import msgspec

from ...dgp.selection import require_known
from ...errors import DataError
from ...work.job import InputSource, Work
from ...work.pending_commit import PendingCommit, Verdict
from ...work.receipts import Done
from ...work.run import Input, Options, OutputSpec, Run, Unit, as_options, digest
from ...work.workspace import Workspace
from ..archive import some
from .feeds import FileFeed, Notes, Scenes

_SKIPPED_SHOWN = 20


class UnitResult(msgspec.Struct, kw_only=True):
    """Each job adds fields of its own."""

    notes: Notes = msgspec.field(default_factory=Notes)


F = TypeVar("F", bound=Scenes | FileFeed)
T = TypeVar("T", bound=UnitResult)


class WaymoJob(Work[Any, Input, T, T], Generic[F, T], kw_only=True):
    """A job that is its own work, and whose `feed` lists and reads the source. It takes only the `scenario_ids`.

    A scene is never cut, and one that two splits list is done once.
    """

    name: ClassVar[str]

    feed: F
    scenario_ids: frozenset[str] | None = None

    @property
    def inputs(self) -> InputSource[Any]:
        return self.feed

    @property
    def work(self) -> Self:
        return self

    @property
    def ids_option(self) -> Options:
        """The list of scenario ids, as an output's configuration names it."""
        ids = self.scenario_ids
        return {"--scenario-ids": f"a list of {len(ids):,} ({digest(ids)[:8]})" if ids else None}

    def spec_with(self, settings: Options, **fields: Any) -> OutputSpec:
        """From the settings and the fields of the `OutputSpec` that are particular to one job."""
        feed = {name: value for name, value in as_options(self.feed).items() if name != "source"}
        ids = self.scenario_ids and digest(self.scenario_ids)
        settings = {"input": type(self.feed).__name__, **feed, **settings, "scenario_ids": ids}
        return OutputSpec(job=self.name, noun=self.feed.noun, settings=settings, **fields)

    def as_input(self, ref: Any) -> Input:
        item = self.feed.as_input(ref)
        return msgspec.structs.replace(item, splits=item.splits[:1], most_pieces=1)

    def join(self, unit: Unit[Input], parts: list[T], space: Workspace) -> T:
        return parts[0]

    def finish(self, done: list[Done[Input]], results: list[T], notes: Notes, run: Run) -> PendingCommit:
        """Is given each unit and its result, in the order of the source, and the notes of them all."""
        raise NotImplementedError


def finalize(done: list[Done[Input]], job: WaymoJob[F, T], run: Run) -> PendingCommit:
    """Stages the documents, unless bad data will stop the commit."""
    if run.on_error == "fail" and any(each.receipt.problems for each in done):
        return PendingCommit()
    done = sorted(done, key=lambda each: (each.unit.splits, each.unit.inputs[0].name))
    results = [result for each in done for result in each.results(job)]
    notes = Notes().merge(result.notes for result in results)
    if notes.classes and isinstance(job.feed, Scenes):  # Only now can a misspelt class in a map be told.
        require_known("class", [*job.feed.options.class_map, *job.feed.options.joint_map], notes.classes)
    return job.finish(done, results, notes, run)


def listing(what: str, names: Iterable[str]) -> list[str]:
    """One line about some names, or no line if there are none."""
    names = sorted(names)
    return [f"{what}: {some(names)}"] if names else []


def missing_ids(wanted: frozenset[str] | None, present: Iterable[str]) -> list[str]:
    return listing("scenario ids of the list are missing", set(wanted or ()).difference(present))


def repeated(keys: Iterable[str]) -> set[str]:
    return {key for key, times in Counter(keys).items() if times > 1}


def skipped(done: Iterable[Done[Input]]) -> list[str]:
    """The first of the items that were skipped, for when there is no table `rejected` to tell of them."""
    lines = sorted({f"Skipped {problem}" for each in done for problem in each.receipt.problems})
    return [*lines[:_SKIPPED_SHOWN], *[f"Skipped {len(lines) - _SKIPPED_SHOWN:,} more"] * (len(lines) > _SKIPPED_SHOWN)]


def refusal(lines: list[str], done: Iterable[Done[Input]] = ()) -> PendingCommit:
    """Stops the commit. What was skipped may be the cause."""
    return PendingCommit(verdicts=[Verdict.refusal(DataError("\n".join([*lines, *skipped(done)])))])
