"""The job `audit`, up to its last step: each unit's findings, what the checks across scenes need to know of a unit, and
the findings among files with the same bytes.

It also finishes an audit that has no OUT, in a pipeline of the user's own.
"""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Literal, get_args

import msgspec

from ..dgp.inputs import SceneInput, SceneSource, SceneUnit, SceneWork, Span, open_scenes
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection, Source
from ..dgp.tracks import merge_tracks
from ..errors import UsageError
from ..merging import Mergeable, Tally, grouped, merge
from ..model.choice import Choice, SampleSplits, Splits
from ..problems import Guard
from ..stats import Summary, by_split, statistics
from ..storage import urls
from ..storage.files import Files
from ..work.manifest import File
from ..work.receipts import Done
from ..work.run import OutputSpec, Run
from ..work.workspace import SmallFile, Workspace, stage_rows
from . import history
from .findings import OCCURRENCES, WHOLE_DATASET, Acceptances, Finding, merge_findings, occurrence_rows
from .index import AuditedInputs, AuditedScene, locate
from .marks import sample_key
from .runner import BoxTracker, CheckRunner, FileRecorder, Inspector, ScenePartial, extremes_of
from .settings import Settings
from .summaries.frames import summarise_scene
from .views import Copy, DatasetView, SceneFacts, Timeline

FailOn = Literal["error", "warning", "info", "new", "new-error", "new-warning", "new-info", "never"]

_Home = tuple[str, tuple[str, ...]]

_NO_ROOT = os.devnull
"""For checks across scenes, whose paths already start at their dataset's root."""


class TableFiles(msgspec.Struct):
    """Files of the table `occurrences`, and the scenes that they may have rows of."""

    scenes: set[str]
    small_files: list[SmallFile]
    shards: list[File] = []


class Audited(Mergeable):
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
    rows: list[TableFiles] = []
    small_files: list[SmallFile] = []
    inputs: AuditedInputs = msgspec.field(default_factory=AuditedInputs)
    reread: int = 0
    tallies = ("total",)

    def view(self) -> DatasetView:
        """What the checks across scenes are shown, as far as the scenes themselves tell it."""
        scenes = sorted(self.scenes, key=lambda scene: scene.name)
        splits = {scene.name: scene.splits for scene in scenes}
        return DatasetView(scenes, [], statistics(self.total), self.total["all"], self.ontologies, splits, [])


class AuditOutcome(msgspec.Struct):
    """A unit's result. `files` has its images and clouds, each after its hash."""

    audited: Audited
    files: list[tuple[str, Copy]]


class AuditedScenes(SceneSource, kw_only=True):
    """Finds scenes even if their index is broken."""

    def find(self) -> list[SceneRef]:
        return self.refs_of(locate(self.source, self.selection).dataset)


class AuditWork(SceneWork[list[ScenePartial], AuditOutcome], kw_only=True):
    config: Settings
    baseline: str | None = None

    def spec(self) -> OutputSpec:
        return OutputSpec(
            job="audit",
            reads=(self.baseline,) if self.baseline else (),
            settings=self.config.fingerprint(),
            tables=(OCCURRENCES,),
            on_reported=history.mark_reported,
        )

    def do(self, unit: SceneUnit, space: Workspace) -> list[ScenePartial]:
        recorder = FileRecorder(CheckRunner(self.config, unit.inputs[0].root), unit.piece == 0)
        spans = open_scenes(unit, space, recorder.report, recorder.watch)
        return _inspect([item.ref for item in unit.inputs], spans, recorder, space)

    def join(self, unit: SceneUnit, parts: list[list[ScenePartial]], space: Workspace) -> AuditOutcome:
        return _join([item.ref for item in unit.inputs], parts, CheckRunner(self.config, unit.inputs[0].root), space)

    def audited_in(self, done: Done[SceneInput]) -> Iterator[Audited]:
        scenes = {item.name for item in done.unit.inputs}
        rows = TableFiles(scenes, done.receipt.small_files, done.receipt.shards)
        yield Audited(rows=[rows], inputs=AuditedInputs(dependencies=list(done.receipt.dependencies.items())))
        for outcome in self.results_of([done]):
            yield msgspec.structs.replace(outcome.audited, reread=0 if done.reused else len(scenes))

    def files_in(self, done: Done[SceneInput]) -> Iterator[tuple[str, Copy]]:
        for outcome in self.results_of([done]):
            yield from ((digest, msgspec.structs.replace(copy, unit=done.unit.id)) for digest, copy in outcome.files)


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
        return _join([ref], [_inspect([ref], spans, recorder, None)], runner, None)


def _record(runner: CheckRunner, space: Workspace | None) -> list[Finding]:
    """Writes the occurrences found so far to the table, if there is one, and gives their findings."""
    if (singles := runner.take()) and space:
        space.table(OCCURRENCES).add(occurrence_rows(singles))
    return merge_findings(singles)


def _inspect(
    refs: list[SceneRef], spans: Iterable[Span], recorder: FileRecorder, space: Workspace | None
) -> list[ScenePartial]:
    """A partial for each of the scenes, of which the first has all findings. `spans` are of the readable scenes."""
    partials = {ref.name: ScenePartial(SceneFacts(ref.name, ref.splits)) for ref in refs}
    for span in spans:
        if listed := span.scene.ref.sample_splits:
            Choice(listed.all_named).require_within(len(span.scene), span.scene.ref.name)
        partials[span.scene.ref.name] = Inspector(span, recorder, space.run.out if space else "").inspect()
    recorder.check_problems()
    partials[refs[0].name].findings = _record(recorder.runner, space)
    return list(partials.values())


def _join(
    refs: list[SceneRef], parts: list[list[ScenePartial]], runner: CheckRunner, space: Workspace | None
) -> AuditOutcome:
    scenes = [_whole_scene(ref, own, runner) for ref, own in zip(refs, zip(*parts, strict=True), strict=True)]
    audited = Audited().merge(scene.audited for scene in scenes)
    recorded = (found for part in parts for partial in part for found in partial.findings)
    audited.findings = merge_findings([*recorded, *_record(runner, space)])
    return AuditOutcome(audited, [file for scene in scenes for file in scene.files])


def _whole_scene(ref: SceneRef, partials: tuple[ScenePartial, ...], runner: CheckRunner) -> AuditOutcome:
    """Runs the checks that need a whole scene, which may have been read in several pieces."""
    first, tracker = partials[0], BoxTracker()
    sensors = grouped((frame.sensor, frame) for partial in partials for frame in partial.frames)
    for partial in partials:
        runner.run("moves", tracker.follow(partial.firsts), ref.name)
        tracker.follow(partial.lasts)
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
    audited.samples[ref.name] = _sample_keys(timeline)
    splits, digest = listed or SampleSplits(ref.splits), ref.fingerprint.digest
    audited.inputs.scenes[ref.name] = AuditedScene(ref.url, digest, facts.summary.samples, splits, ref.all_splits)
    return AuditOutcome(audited, list(_sensor_files(timeline, ref, splits)))


def _sample_keys(timeline: Timeline) -> bytes:
    """A sample's key comes from the first of its sensors by name."""
    frames = (frame for sensor in sorted(timeline.sensors, reverse=True) for frame in timeline.sensors[sensor])
    firsts = {frame.sample: frame for frame in frames}
    keys = {sample: sample_key(frame.file, frame.path, frame.summary.timestamp) for sample, frame in firsts.items()}
    count = max(timeline.tally.get("samples", 0), max(keys, default=-1) + 1)
    return b"".join(keys.get(sample, sample_key()) for sample in range(count))


def _listed_part(splits: Splits, listed: SampleSplits, whole: SceneFacts, timeline: Timeline) -> SceneFacts:
    """What the checks of leakage know of the samples that a list puts in `splits`.

    Those that it puts in none may be context in any split of their scene.
    """
    frames = (frame for own in timeline.sensors.values() for frame in own if listed.of(frame.sample) == splits)
    summary = summarise_scene(grouped((frame.sensor, frame) for frame in frames), {}, ())
    return SceneFacts(whole.name, splits or whole.splits, whole.readable, recording=whole.recording, summary=summary)


def _sensor_files(timeline: Timeline, ref: SceneRef, splits: SampleSplits) -> Iterator[tuple[str, Copy]]:
    """A frozen frame leaks whenever the frame that it repeats does, so it also comes under that one's hash."""
    for frames in timeline.sensors.values():
        for _, alike in groupby(frames, lambda frame: frame.values):
            first, *repeats = alike
            for frame in (first, *repeats) if first.file else ():
                place = ref.name, frame.sample, frame.sensor, frame.path
                copy = Copy(*place, ref.splits, splits.of(frame.sample), frame is not first)
                yield from dict.fromkeys([first.file, frame.file], copy).items()


class CopyJudge:
    """Checks the files that have one hash. It sets the checks up once on each worker, and not for each hash."""

    def __init__(self, config: Settings) -> None:
        self._config = config

    @cached_property
    def _runner(self) -> CheckRunner:
        return CheckRunner(self._config, _NO_ROOT)

    def __call__(self, group: tuple[str, Iterable[Copy]]) -> list[tuple[_Home, Finding]]:
        """Gives each occurrence under the id and the splits of its scene's unit."""
        copies = sorted(group[1], key=msgspec.structs.astuple)
        if len(copies) < 2:
            return []
        self._runner.run("copies", copies, copies[0].scene)
        homes = {copy.scene: (copy.unit, copy.splits) for copy in copies}
        return [(homes.get(found.scene or "", homes[copies[0].scene]), found) for found in self._runner.take()]


def stage_occurrences(singles: list[Finding], run: Run, home: _Home = ("0" * 8, (WHOLE_DATASET,))) -> list[SmallFile]:
    """For occurrences that no unit's work found. It can be repeated."""
    return stage_rows(OCCURRENCES, occurrence_rows(singles), *home, run) if singles else []


def record_copies(group: tuple[_Home, Iterable[Finding]], run: Run) -> Audited:
    home, singles = group[0], list(group[1])
    rows = TableFiles({found.scene or "" for found in singles}, stage_occurrences(singles, run, home))
    return Audited(findings=merge_findings(singles), rows=[rows], small_files=rows.small_files)


def all_findings(audited: Audited, config: Settings) -> list[Finding]:
    """Adds the checks across the scenes, and leaves out what `config` accepts.

    The scenes may be any part of a dataset, so they are not compared with its JSON.
    """
    runner = CheckRunner(config, _NO_ROOT)
    runner.run("dataset", audited.view())
    found = merge_findings([*audited.findings, *runner.take()])
    acceptances = Acceptances.pinned(config.accept, {}, found)
    return [item for item in found if acceptances.coverage(item).reason() is None]
