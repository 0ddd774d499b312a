"""The job `audit`, up to its last step: each unit's findings, what the checks across scenes need to know of a unit, and
the findings among files with the same bytes.

It also finishes an audit that has no OUT, in a pipeline of the user's own.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Literal, Self, get_args

import msgspec

from ..columns import Table
from ..dgp.inputs import SceneSource
from ..dgp.label_columns import merge_tracks
from ..dgp.scan import SceneInput, SceneUnit, SceneWork, Span, open_scenes, scan
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection, Source
from ..errors import UsageError
from ..model.choice import Choice, SampleSplits, Splits
from ..problems import Guard
from ..stats.job import Summary, by_split, statistics
from ..stats.tally import Tally, add, grouped, merge
from ..storage import urls
from ..storage.files import Files
from ..work.manifest import File
from ..work.receipts import Done
from ..work.run import OutputSpec, Run
from ..work.staging import SmallFile
from ..work.workspace import Workspace, stage_rows
from . import history
from .acceptance import Acceptances
from .findings import OCCURRENCES, Finding, merge_findings, occurrence_rows
from .index import AuditedInputs, AuditedScene, locate
from .inspector import FileRecorder, Inspector, ScenePartial
from .marks import SampleKey, join_keys
from .runner import CheckRunner
from .settings import Settings
from .summaries.frames import summarise_scene
from .tracking import TrackKey, extremes_of, track_of
from .views import Copy, DatasetView, Observation, SceneFacts, Timeline

FailOn = Literal["error", "warning", "info", "new", "new-error", "new-warning", "new-info", "never"]

Home = tuple[str, tuple[str, ...]]

NO_ROOT = os.devnull
"""For checks across scenes, whose paths already start at their dataset's root."""


class UnitRows(msgspec.Struct):
    """The files that a unit wrote for the table `occurrences`."""

    unit: str
    scenes: list[str]
    small_files: list[SmallFile]
    shards: list[File]


class Audited(msgspec.Struct):
    """Some whole scenes, as a value that merges. `total` is their tally by split, as in `stats`.

    `ontologies` are by their hash, and `training_ids` by an annotation key and that hash. `samples` has the keys
    of each scene's samples. `small_files` have the occurrences among copies, which no unit wrote.
    """

    scenes: list[SceneFacts] = []
    findings: list[Finding] = []
    total: Tally = {}
    ontologies: dict[str, dict[int, str]] = {}
    training_ids: dict[str, dict[str, int]] = {}
    samples: dict[str, bytes] = {}
    rows: list[UnitRows] = []
    small_files: list[SmallFile] = []
    inputs: AuditedInputs = msgspec.field(default_factory=AuditedInputs)
    reread: int = 0

    def merge(self, others: Iterable["Audited"]) -> Self:
        for other in others:
            self.scenes += other.scenes
            self.findings += other.findings
            add(self.total, other.total)
            self.ontologies |= other.ontologies
            self.training_ids |= other.training_ids
            self.samples |= other.samples
            self.rows += other.rows
            self.small_files += other.small_files
            self.inputs.scenes |= other.inputs.scenes
            self.inputs.dependencies += other.inputs.dependencies
            self.reread += other.reread
        return self


class _SensorFile(msgspec.Struct, array_like=True, gc=False):
    digest: str
    sample: int
    sensor: str
    path: str
    is_repeat: bool


class AuditOutcome(msgspec.Struct):
    """A unit's result. `files` has each scene's images and clouds."""

    audited: Audited
    files: dict[str, list[_SensorFile]]

    def copies(self, unit: str = "") -> Iterator[tuple[str, Copy]]:
        """Its files, by their hashes."""
        for scene in self.audited.scenes:
            splits = self.audited.inputs.scenes[scene.name].splits
            for file in self.files[scene.name]:
                place = scene.name, file.sample, file.sensor, file.path
                yield file.digest, Copy(*place, scene.splits, splits.of(file.sample), file.is_repeat, unit)


class AuditedScenes(SceneSource, kw_only=True):
    """Finds scenes even if their index is broken."""

    def find(self) -> list[SceneRef]:
        located = locate(self.source, self.selection)
        return self.refs_of(located.dataset, located.notes)


def _occurrences_table(_: str) -> Table:
    return OCCURRENCES


class AuditWork(SceneWork[list[ScenePartial], AuditOutcome], kw_only=True):
    part_type = list[ScenePartial]
    result_type = AuditOutcome

    config: Settings
    baseline: str | None = None

    def spec(self) -> OutputSpec:
        return OutputSpec(
            job="audit",
            reads=(self.baseline,) if self.baseline else (),
            settings=self.config.fingerprint(),
            tables=(OCCURRENCES.name,),
            table_named=_occurrences_table,
            on_reported=history.mark_reported,
        )

    def do(self, unit: SceneUnit, space: Workspace) -> list[ScenePartial]:
        recorder = FileRecorder(CheckRunner(self.config, unit.inputs[0].root), unit.piece == 0)
        spans = open_scenes(unit, space, recorder.report, recorder.watch)
        partials = _inspect([item.ref for item in unit.inputs], spans, recorder, space.run.out)
        for partial in partials if unit.pieces > 1 else ():
            partial.findings, partial.singles = _record(partial.singles, space), []
        return partials

    def join(self, unit: SceneUnit, parts: list[list[ScenePartial]], space: Workspace) -> AuditOutcome:
        runner = CheckRunner(self.config, unit.inputs[0].root)
        return _join([item.ref for item in unit.inputs], parts, runner, lambda singles: _record(singles, space))


class AuditJob(msgspec.Struct, kw_only=True):
    """Checks a dataset, and compares it with its last audit or with the one in the folder `baseline`.

    `accept_drift` makes this run's figures the baseline for drift. `config_path` is the file that `config` was read
    from, for the commands that the report offers.
    """

    source: Source
    selection: Selection = msgspec.field(default_factory=Selection)
    config: Settings = msgspec.field(default_factory=Settings)
    baseline: str | None = None
    fail_on: FailOn = "error"
    accept_drift: bool = False
    config_path: str | None = None

    def __post_init__(self) -> None:
        if self.fail_on not in get_args(FailOn):
            raise UsageError(f"fail_on is one of {', '.join(get_args(FailOn))}, not {self.fail_on!r}")
        if self.selection.exclude or self.selection.every > 1:
            raise UsageError("an audit reads whole scenes, so it takes neither `exclude` nor `every`")
        if self.baseline is not None and self.accept_drift:
            raise UsageError("--accept-drift does not go with --baseline, which is itself the baseline for drift")
        self.config_path = self.config_path and urls.given(self.config_path)
        if self.baseline is not None:
            self.baseline = urls.given(self.baseline).removesuffix("/audit.json")

    @property
    def inputs(self) -> AuditedScenes:
        return AuditedScenes(source=self.source, selection=self.selection)

    @property
    def work(self) -> AuditWork:
        return AuditWork(config=self.config, baseline=self.baseline)


def audit_scene(ref: SceneRef, config: Settings) -> AuditOutcome:
    """What a unit of this one scene would find. It writes nothing."""
    runner, spans = CheckRunner(config, ref.root), []
    recorder = FileRecorder(runner, is_first=True)
    with Files() as files:
        with Guard(recorder.report, ref.name, "scene"):
            spans.append(Span.of(Scene(ref, files, recorder.report, recorder.watch)))
        return _join([ref], [_inspect([ref], spans, recorder, "")], runner, merge_findings)


def _inspect(refs: list[SceneRef], spans: Iterable[Span], recorder: FileRecorder, out: str) -> list[ScenePartial]:
    """A partial for each of the scenes. `spans` are of those that could be opened."""
    partials = {ref.name: ScenePartial(SceneFacts(ref.name, ref.splits)) for ref in refs}
    for span in spans:
        if listed := span.scene.ref.sample_splits:
            Choice(listed.all_named).require_within(len(span.scene), span.scene.ref.name)
        partials[span.scene.ref.name] = scan(Inspector(span, recorder, out))
    recorder.check_problems()
    for found in recorder.runner.take():
        partials.get(found.scene or "", partials[refs[0].name]).singles.append(found)
    return list(partials.values())


def _join(
    refs: list[SceneRef],
    parts: list[list[ScenePartial]],
    runner: CheckRunner,
    record: Callable[[list[Finding]], list[Finding]],
) -> AuditOutcome:
    """`record` makes findings of occurrences."""
    outcome = AuditOutcome(Audited(), {})
    for ref, partials in zip(refs, zip(*parts, strict=True), strict=True):
        audited, timeline = _whole_scene(ref, partials, runner)
        singles = [*(found for partial in partials for found in partial.singles), *runner.take()]
        recorded = (found for partial in partials for found in partial.findings)
        audited.findings = merge_findings([*recorded, *record(singles)])
        audited.samples = {ref.name: _sample_keys(timeline)}
        outcome.audited.merge([audited])
        outcome.files[ref.name] = list(_sensor_files(timeline))
    return outcome


def _record(singles: list[Finding], space: Workspace) -> list[Finding]:
    """Writes occurrences to the table, and gives their findings."""
    if singles:
        space.table(OCCURRENCES).add(occurrence_rows(singles))
    return merge_findings(singles)


def _whole_scene(ref: SceneRef, partials: tuple[ScenePartial, ...], runner: CheckRunner) -> tuple[Audited, Timeline]:
    """Runs the checks that need a whole scene, which may have been read in several pieces."""
    first, lasts = partials[0], dict[TrackKey, Observation]()
    sensors = grouped((frame.sensor, frame) for partial in partials for frame in partial.frames)
    for partial in partials:
        moves = [(lasts[track_of(box)], box) for box in partial.firsts if track_of(box) in lasts]
        runner.run("moves", moves, ref.name)
        lasts |= {track_of(box): box for box in partial.lasts}
    parts = [partial.measured for partial in partials if partial.measured]
    measured = Summary.of(parts, ()).total["all"]
    unread = {} if first.facts.readable else {"scenes": 1, "unread": {"scene": 1}}
    timeline = Timeline(sensors, first.stored, merge([measured, unread, *(partial.tally for partial in partials)]))
    if first.facts.readable:
        runner.run("timeline", timeline, ref.name, url=ref.url)
    not_judged = merge([timeline.tally.get("not_judged", {}), runner.take_not_judged()])
    timeline.tally["not_judged"] = {check: dict.fromkeys(reasons, 1) for check, reasons in not_judged.items()}
    facts = msgspec.structs.replace(
        first.facts,
        content=sum(partial.facts.content for partial in partials) % 2**48,
        annotations=sorted({key for frames in sensors.values() for frame in frames for key in frame.annotations}),
        extremes=extremes_of([box for partial in partials for box in partial.facts.extremes]),
        summary=summarise_scene(sensors, timeline.tally, merge_tracks([part.tracks for part in parts])),
        gaps=[gap for partial in partials for gap in partial.facts.gaps],
    )
    if listed := ref.sample_splits:
        facts.parts = [_listed_part(splits, listed, facts, timeline) for splits in listed.parts]
        facts.unlisted = None if listed.rest else _listed_part((), listed, facts, timeline)
    audited = Audited([facts], ontologies=first.ontologies, training_ids=first.training_ids)
    audited.total = by_split(timeline.tally, ref.splits)
    audited.inputs.scenes[ref.name] = AuditedScene.of(ref, facts.summary.samples)
    return audited, timeline


def _sample_keys(timeline: Timeline) -> bytes:
    """A sample's key comes from the first of its sensors by name."""
    frames = (frame for sensor in sorted(timeline.sensors, reverse=True) for frame in timeline.sensors[sensor])
    firsts = {frame.sample: frame for frame in frames}
    keys = {sample: SampleKey.of(frame.file, frame.path, frame.summary.timestamp) for sample, frame in firsts.items()}
    count = max(timeline.tally.get("samples", 0), max(keys, default=-1) + 1)
    return join_keys(keys.get(sample, SampleKey()) for sample in range(count))


def _listed_part(splits: Splits, listed: SampleSplits, whole: SceneFacts, timeline: Timeline) -> SceneFacts:
    """What the checks of leakage know of the samples that a list puts in `splits`.

    Those that it puts in none may be context in any split of their scene.
    """
    frames = (frame for own in timeline.sensors.values() for frame in own if listed.of(frame.sample) == splits)
    summary = summarise_scene(grouped((frame.sensor, frame) for frame in frames), {}, ())
    return SceneFacts(whole.name, splits or whole.splits, whole.readable, recording=whole.recording, summary=summary)


def _sensor_files(timeline: Timeline) -> Iterator[_SensorFile]:
    """A frozen frame leaks whenever the frame that it repeats does, so it also comes under that one's hash."""
    for frames in timeline.sensors.values():
        for _, alike in groupby(frames, lambda frame: frame.values):
            first, *repeats = alike
            for frame in (first, *repeats) if first.file else ():
                for digest in dict.fromkeys([first.file, frame.file]):
                    yield _SensorFile(digest, frame.sample, frame.sensor, frame.path, frame is not first)


def audited_in(done: Done[SceneInput], work: AuditWork) -> Iterator[Audited]:
    scenes = [item.name for item in done.unit.inputs]
    rows = UnitRows(done.unit.id, scenes, done.receipt.small_files, done.receipt.shards)
    yield Audited(rows=[rows], inputs=AuditedInputs(dependencies=list(done.receipt.dependencies.items())))
    for outcome in done.results(work):
        yield msgspec.structs.replace(outcome.audited, reread=0 if done.reused else len(scenes))


def files_in(done: Done[SceneInput], work: AuditWork) -> Iterator[tuple[str, Copy]]:
    for outcome in done.results(work):
        yield from outcome.copies(done.unit.id)


def judge_copies(group: Iterable[Copy], runner: CheckRunner) -> list[tuple[Home, Finding]]:
    """The occurrences among the files of one hash, each under the id and the splits of its scene's unit."""
    copies = sorted(group, key=msgspec.structs.astuple)
    if len(copies) < 2:
        return []
    runner.run("copies", copies, copies[0].scene)
    homes = {copy.scene: (copy.unit, copy.splits) for copy in copies}
    return [(homes.get(found.scene or "", homes[copies[0].scene]), found) for found in runner.take()]


def stage_occurrences(singles: list[Finding], home: Home, run: Run) -> list[SmallFile]:
    """For occurrences that no unit's work found. It can be repeated."""
    return stage_rows(OCCURRENCES, occurrence_rows(singles), *home, run) if singles else []


def record_copies(group: tuple[Home, Iterable[Finding]], run: Run) -> Audited:
    home, singles = group[0], list(group[1])
    return Audited(findings=merge_findings(singles), small_files=stage_occurrences(singles, home, run))


def all_findings(audited: Audited, config: Settings) -> list[Finding]:
    """Adds the checks across the scenes, and leaves out what `config` accepts.

    The scenes may be any part of a dataset, so they are not compared with its JSON.
    """
    scenes, runner = sorted(audited.scenes, key=lambda scene: scene.name), CheckRunner(config, NO_ROOT)
    view = DatasetView(
        scenes=scenes,
        indexes=[],
        statistics=statistics(audited.total),
        tally=audited.total["all"],
        ontologies=audited.ontologies,
        splits={scene.name: scene.splits for scene in scenes},
        newer=[],
    )
    runner.run("dataset", view)
    found = merge_findings([*audited.findings, *runner.take()])
    acceptances = Acceptances.pinned(config.accept, {}, {item.id: item for item in found})
    return [item for item in found if acceptances.coverage(item).reason() is None]
