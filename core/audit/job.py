"""The job `audit`: each unit's findings, and what the checks across scenes need to know of it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self, get_args

import msgspec

from ..dgp.job import SceneJob, open_scenes
from ..errors import UsageError
from ..stats.document import by_split
from ..stats.job import Summary
from ..stats.tally import Tally, add, merge
from ..storage import urls
from ..tables.table import Table
from ..work.fragments import Placed
from ..work.job import Input, Inventory, Unit
from ..work.receipts import Done
from ..work.run import Run
from ..work.workspace import Workspace
from . import history
from .findings import OCCURRENCES, Finding, merge_findings, occurrence_rows
from .index import locate
from .inspector import Inspector, Stretch, Track, extremes_of, track_of
from .panel import Panel
from .settings import Settings
from .views import Copy, SceneFacts, Shot, Sighting, Timeline

FailOn = Literal["error", "warning", "info", "new", "new-error", "new-warning", "new-info", "never"]


class Audited(msgspec.Struct):
    """Some whole scenes, as a value that merges. `total` is their tally by split, as in `stats`.

    `ontologies` are by their hash, and `training_ids` by an annotation key and that hash.
    """

    scenes: list[SceneFacts] = []
    findings: list[Finding] = []
    total: Tally = {}
    ontologies: dict[str, dict[int, str]] = {}
    training_ids: dict[str, dict[str, int]] = {}
    fragments: list[Placed] = []
    reread: int = 0

    def absorb(self, others: Iterable["Audited"]) -> Self:
        for other in others:
            self.scenes += other.scenes
            self.findings += other.findings
            add(self.total, other.total)
            self.ontologies |= other.ontologies
            self.training_ids |= other.training_ids
            self.fragments += other.fragments
            self.reread += other.reread
        return self


class Outcome(msgspec.Struct):
    """A unit's result. `files` has the hash, sample, sensor and path of each scene's images and clouds."""

    audited: Audited
    files: dict[str, list[tuple[str, int, str, str]]]


class AuditJob(SceneJob, kw_only=True):
    """Checks a dataset, and compares it with its last audit or with the one in the folder `baseline`.

    `accept_drift` makes this run's figures the ones that drift is held against.
    """

    name: ClassVar[str] = "audit"
    Part: ClassVar[Any] = list[Stretch]
    Result: ClassVar[Any] = Outcome

    config: Settings = msgspec.field(default_factory=Settings)
    baseline: str | None = None
    fail_on: FailOn = "error"
    accept_drift: bool = False

    def __post_init__(self) -> None:
        if self.fail_on not in get_args(FailOn):
            raise UsageError(f"fail_on is one of {', '.join(get_args(FailOn))}, not {self.fail_on!r}")
        if self.baseline is not None and self.accept_drift:
            raise UsageError("--accept-drift does not go with --baseline, whose figures drift is held against")
        if self.baseline is not None:
            self.baseline = urls.given(self.baseline).removesuffix("/audit.json")

    def inventory(self) -> Inventory:
        dataset = locate(self.source, self.selection).dataset
        return Inventory(dataset.location, dataset.scenes)

    def locations(self) -> list[str]:
        return [*super().locations(), *filter(None, [self.baseline])]

    def settings(self) -> dict[str, Any]:
        shared = {
            key: value
            for key, value in super().settings().items()
            if key not in ("config", "baseline", "fail_on", "accept_drift")
        }
        return shared | self.config.fingerprint()

    def mark_reported(self, run: Run) -> None:
        history.mark_reported(run)

    def core_tables(self) -> list[str]:
        return [OCCURRENCES.name]

    def table(self, name: str) -> Table:
        return OCCURRENCES

    def work(self, unit: Unit, space: Workspace) -> list[Stretch]:
        panel = Panel(self.config, unit.inputs[0].root)
        inspector = Inspector(panel, self.selection, unit.piece == 0, space.run.out)
        stretches = {item.name: Stretch(SceneFacts(item.name, item.splits)) for item in unit.inputs}
        for scene, positions in open_scenes(unit, space, inspector.report, inspector.watch):
            stretches[scene.ref.name] = inspector.inspect(scene, positions)
        inspector.show_problems()
        for found in panel.take():
            stretches.get(found.scene or "", stretches[unit.inputs[0].name]).singles.append(found)
        for stretch in stretches.values() if unit.pieces > 1 else ():
            stretch.findings, stretch.singles = _record(stretch.singles, space), []
        return list(stretches.values())

    def join(self, unit: Unit, parts: list[list[Stretch]], space: Workspace) -> Outcome:
        panel, outcome = Panel(self.config, unit.inputs[0].root), Outcome(Audited(), {})
        for item, stretches in zip(unit.inputs, zip(*parts, strict=True), strict=True):
            audited, timeline = _whole_scene(item, stretches, panel)
            singles = [*(found for stretch in stretches for found in stretch.singles), *panel.take()]
            audited.findings = merge_findings([*(f for s in stretches for f in s.findings), *_record(singles, space)])
            outcome.audited.absorb([audited])
            outcome.files[item.name] = list(_distinct_files(timeline))
        return outcome


def _record(singles: list[Finding], space: Workspace) -> list[Finding]:
    """Writes occurrences to the table, and gives their findings."""
    if singles:
        space.table(OCCURRENCES).add(occurrence_rows(singles))
    return merge_findings(singles)


def _whole_scene(item: Input, stretches: tuple[Stretch, ...], panel: Panel) -> tuple[Audited, Timeline]:
    """Runs the checks that look across the cuts of a scene."""
    first, lasts = stretches[0], dict[Track, Sighting]()
    sensors: dict[str, list[Shot]] = {}
    for stretch in stretches:
        moves = [(lasts[track_of(box)], box) for box in stretch.firsts if track_of(box) in lasts]
        panel.show("moves", moves, item.name)
        lasts |= {track_of(box): box for box in stretch.lasts}
        for shot in stretch.shots:
            sensors.setdefault(shot.sensor, []).append(shot)
    measured = Summary.of([stretch.measured for stretch in stretches if stretch.measured], ()).total["all"]
    unread = {} if first.facts.readable else {"scenes": 1, "unread": {"scene": 1}}
    timeline = Timeline(sensors, first.stored, merge([measured, unread, *(stretch.tally for stretch in stretches)]))
    if first.facts.readable:
        panel.show("timeline", timeline, item.name, url=item.ref.url)
    facts = msgspec.structs.replace(
        first.facts,
        content=sum(stretch.facts.content for stretch in stretches) % 2**48,
        annotations=sorted({key for shots in sensors.values() for shot in shots for key in shot.annotations}),
        extremes=extremes_of([box for stretch in stretches for box in stretch.facts.extremes]),
        gaps=[gap for stretch in stretches for gap in stretch.facts.gaps],
    )
    total = by_split(timeline.tally, item.splits)
    return Audited([facts], total=total, ontologies=first.ontologies, training_ids=first.training_ids), timeline


def _distinct_files(timeline: Timeline) -> Iterator[tuple[str, int, str, str]]:
    """A frozen frame is a finding of its own, and so not also a copy."""
    for shots in timeline.sensors.values():
        for before, shot in pairwise([None, *shots]):
            if shot and shot.file and (before is None or before.values != shot.values):
                yield shot.file, shot.sample, shot.sensor, shot.path


def split_outcome(done: Done, job: AuditJob) -> tuple[Audited, Iterator[tuple[str, Copy]]]:
    """A unit's summary, and its files by their hashes."""
    outcome: Outcome = done.result(job)
    outcome.audited.reread = 0 if done.reused else len(done.unit.inputs)
    splits, unit = done.unit.splits, done.unit.id
    copies = (
        (digest, Copy(scene, sample, sensor, path, splits, unit))
        for scene, files in outcome.files.items()
        for digest, sample, sensor, path in files
    )
    return outcome.audited, copies
