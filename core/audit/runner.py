"""Runs the checks on a range of one scene's samples, in the same pass that measures them.

It also records which inputs there were, so that a check which was off or saw too little is not reported as passed.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any

import msgspec

from ..arrays import Npz
from ..dgp.inputs import Span, list_folder
from ..dgp.reader import read_samples, selected_ontologies
from ..dgp.selection import Selection
from ..dgp.surroundings import read_agents, read_maps
from ..dgp.writer.messages import sha1
from ..errors import DataError, RunError, ScenebeamError
from ..merging import Tally, add, branch, grouped
from ..model.choice import sides_of
from ..model.images import ImageFile, read_image
from ..model.labels import BOXES_2D, BOXES_3D, Labels, is_autolabel
from ..model.objects import is_usable, own_ids
from ..model.sample import Frame, LoadedSample, SensorType, has_own_labels
from ..options import as_typed, given_options
from ..problems import Problem
from ..schema.records import load_json
from ..stats import SECTIONS, Channels, Json, Measurer, ScenePart
from ..storage import urls
from ..work.job import blame
from .check import INPUTS, Check, Hit, NotJudged, Severity
from .checks.labels import STEPS_PER_DOUBLING, ranges_of
from .findings import Finding, finding_of, printable, short_hash
from .settings import Settings, Tuning
from .summaries.frames import FrameDigest, Recording, Summariser, short_path
from .views import DatasetView, FileView, FrameView, Gap, LabelView, Moves, Observation, SceneFacts, SceneView


class CheckRunner:
    """`root` is where the paths of findings start."""

    def __init__(self, settings: Settings, root: str) -> None:
        self._root = root
        self._not_judged: Tally = {}
        self._found: list[Finding] = []
        self._on: dict[str, list[tuple[Check, Severity, partial[Any]]]] = {}
        for check in settings.enabled().values():
            tuning = settings.checks.get(check.id, Tuning())
            for scope, finder in check.finders.items():
                thresholds = {name: n for name, n in tuning.limits.items() if name in (finder.__kwdefaults__ or ())}
                entry = check, tuning.severity or check.severity, partial(finder, **thresholds)
                self._on.setdefault(scope, []).append(entry)

    def run(
        self,
        scope: str,
        view: Any,
        scene: str | None = None,
        sample: int | None = None,
        sensor: str | None = None,
        url: str | None = None,
    ) -> None:
        """A check that raises fails the run: its silence would otherwise pass for clean data."""
        for check, severity, find in self._on.get(scope, ()):
            try:
                for hit in find(view) or ():
                    if isinstance(hit, Hit):
                        self._found.append(finding_of(check, severity, hit, self._root, (scene, sample, sensor, url)))
                    elif not isinstance(hit, NotJudged):
                        raise TypeError(f"it gave a {type(hit).__name__}, not a Hit")
                    elif hit.scenes:
                        branch(self._not_judged, check.id)[printable(hit.reason)] = int(hit.scenes)
            except Exception as error:
                if isinstance(error, RunError):
                    raise
                reason = error if isinstance(error, ScenebeamError) else blame(error, find.func.__code__.co_filename)
                raise RunError(f"the check {check.id} failed on {url or scene or 'the dataset'}: {reason}") from error

    def take(self) -> list[Finding]:
        """A finding for each occurrence since the last call."""
        found, self._found = self._found, []
        return found

    def take_not_judged(self) -> Tally:
        """The scenes that were not judged since the last call, counted by check and by reason."""
        counts, self._not_judged = self._not_judged, {}
        return counts


def extremes_of(boxes: list[Observation]) -> list[Observation]:
    """The smallest and the largest of each class. Of equals it is the first."""
    found = []
    for _, alike in sorted(grouped((box.class_name, box) for box in boxes).items()):
        least, most = (pick(alike, key=lambda box: box.diagonal) for pick in (min, max))
        found += [least] if least is most else [least, most]
    return found


class BoxTracker:
    """Takes the box files of a range of samples, in order. `firsts` and `lasts` are the ends of each track.

    `unranged` are the 3D boxes of classes that have no fixed range of sizes.
    """

    def __init__(self) -> None:
        self.firsts: list[Observation] = []
        self.lasts: dict[tuple[str, str, int], Observation] = {}
        self.unranged: list[Observation] = []
        self.tally: Tally = {}

    def add(self, view: LabelView) -> Moves:
        boxes = _observations(view)
        if view.rectangles:
            for name, shapes in grouped((box.class_name, box.shape) for box in boxes).items():
                _, _, widths, heights = zip(*shapes, strict=True)
                add(branch(self.tally, "rectangles", name), {"n": len(shapes), "w": sum(widths), "h": sum(heights)})
        else:
            for box in (box for box in boxes if not ranges_of(box.class_name) and min(box.size) > 0):
                self.unranged.append(box)
                step = round(STEPS_PER_DOUBLING * math.log2(box.diagonal))
                add(branch(self.tally, "diagonals", box.class_name), {str(step): 1})
        return self.follow(boxes[position] for position in own_ids([box.instance_id for box in boxes]).values())

    def follow(self, boxes: Iterable[Observation]) -> Moves:
        """Adds each box to its track, and pairs it with the one before it."""
        moves = []
        for box in boxes:
            track = box.annotation, box.sensor.lower(), box.instance_id
            if (before := self.lasts.get(track)) is None:
                self.firsts.append(box)
            else:
                moves.append((before, box))
            self.lasts[track] = box
        return moves


def _observations(view: LabelView) -> list[Observation]:
    datum, labels, names = view.frame.datum, view.labels, view.class_names
    place = datum.sample, datum.sensor, labels.kind.key, short_path(view.frame.scene, labels.url), datum.timestamp
    if view.rectangles:
        return [Observation(*place, box.instance_id, names[box.class_id], box[:4], None) for box in view.rectangles]
    boxes = labels.boxes if labels.boxes.in_range.all() else labels.boxes.take(labels.boxes.in_range)
    centres = datum.pose.apply(boxes.centres).tolist() if datum.pose and is_usable(datum.pose) else [None] * len(boxes)
    rows = zip(boxes.instance_ids, boxes.class_ids, boxes.geometry.tolist(), centres, strict=True)
    return [Observation(*place, id_, names[raw], tuple(shape), centre) for id_, raw, shape, centre in rows]


class ScenePartial(msgspec.Struct):
    """What a range of a scene's samples gave. A track's first and last box are kept, to follow it across a cut."""

    facts: SceneFacts
    measured: ScenePart | None = None
    tally: Tally = {}
    stored: Json = {}
    ontologies: dict[str, dict[int, str]] = {}
    training_ids: dict[str, dict[str, int]] = {}
    frames: list[FrameDigest] = []
    firsts: list[Observation] = []
    lasts: list[Observation] = []
    findings: list[Finding] = []


class FileRecorder:
    """Keeps the files that a scene reads, and its problems, until they are checked. Scenes call `report` and `watch`.

    Every piece of a cut scene meets the files of the whole scene, and only the first audits them.
    """

    def __init__(self, runner: CheckRunner, is_first: bool) -> None:
        self.runner, self._is_first = runner, is_first
        self.problems: dict[Problem, None] = {}
        self.files: dict[str, FileView] = {}

    def report(self, problem: Problem) -> None:
        self.problems[problem] = None

    def watch(self, url: str, role: str, data: bytes, unknown: list[str]) -> None:
        self.files[url] = FileView(url, role, data, sha1(data), unknown)

    def check_problems(self, positions: range = range(0)) -> None:
        for problem in self.problems:
            if self._is_first if problem.sample is None else problem.sample in positions:
                self.runner.run("problem", problem, problem.scene, problem.sample, problem.sensor, problem.path)
        self.problems.clear()


class Inspector:
    """The span's scene must have been opened with the `recorder`. The folder `out` is no part of it."""

    def __init__(self, span: Span, recorder: FileRecorder, out: str) -> None:
        self.span, self.selection = span, span.selection
        self._scene, self._name, self._out = span.scene, span.scene.ref.name, out
        self._recorder, self._runner = recorder, recorder.runner
        self._partial = ScenePartial(SceneFacts(self._name, span.scene.ref.splits, readable=True))
        self._tracker = BoxTracker()
        self._summariser = Summariser(span.scene)
        self._measurer = Measurer(span, watch_pixels=self._summariser.add_pixels)
        if span.is_first:
            self._inspect_whole()

    def _add(self, loaded: LoadedSample) -> None:
        self._summariser.start(loaded)
        self._measurer.add(loaded)
        # This goes by the listed files: if a lidar's cannot be read, the cameras' copies must not start tracks.
        datums = (frame.datum for frame in loaded.frames)
        labelled: set[SensorType] = {d.type for d in datums for kind, _ in d.annotations if kind.key == BOXES_3D}
        for frame, values in zip(loaded.frames, self._measurer.measured, strict=True):
            self._inspect_frame(frame, values, has_own_labels(frame.datum.type, labelled))
        self._recorder.files.clear()

    def inspect(self) -> ScenePartial:
        for loaded in read_samples(self._scene, self.span.chosen, self.selection, missing_autolabels_are_bad=True):
            self._add(loaded)
        partial = self._partial
        self._summariser.finish()
        self._recorder.files.clear()
        own = (problem for problem in self._recorder.problems if problem.scene == self._name)
        partial.facts.gaps = [Gap(self._name, problem.role, problem.sample, problem.sensor) for problem in own]
        self._recorder.check_problems(self.span.positions)
        partial.measured = self._measurer.finish()
        partial.firsts, partial.lasts = self._tracker.firsts, list(self._tracker.lasts.values())
        partial.facts.extremes = extremes_of(self._tracker.unranged)
        add(partial.tally, self._tracker.tally | {"not_judged": self._runner.take_not_judged()})
        return partial

    def _inspect_whole(self) -> None:
        scene, chosen, partial = self._scene, self.selection, self._partial
        samples = [scene.sample(position) for position in range(len(scene))]
        whole = {sample.position for sample in samples if len(sample.datums) == len(set(sample.datum_keys))}
        for sample in samples:
            sample.datums[:] = (datum for datum in sample.datums if chosen.takes_sensor(datum.sensor))
            scene.calibration(sample.calibration_key)
        partial.facts.recording = Recording.of(scene.info, samples)
        agents = list(read_agents(scene))
        list(read_maps(scene))  # For the recorder.
        for model, kind, ontology in selected_ontologies(scene, chosen):
            if ontology.classes and not model:
                described = {
                    raw: f"{c.name} ({'thing' if c.is_thing else 'stuff'}, #{''.join(f'{n:02x}' for n in c.color)})"
                    for raw, c in ontology.classes.items()
                }
                partial.ontologies[digest := short_hash(described)] = described
                training_ids = {ontology.label(raw): number for raw, number in ontology.contiguous.items()}
                partial.training_ids[f"{kind.key} {digest}"] = training_ids
                partial.facts.ontologies[kind.key] = digest, urls.relative(ontology.url, scene.ref.root)
        if not chosen.sensors:  # A value that is not finite becomes `None`, as it would in a receipt.
            partial.stored = msgspec.json.decode(msgspec.json.encode(scene.info.statistics or {}))
        folder = scene.ref.folder
        listed = [f"{folder}/{entry.path}" for entry in list_folder(folder, without=self._out).files]
        bad = {problem.path: problem.role for problem in self._recorder.problems if problem.sample is None}
        view = SceneView(scene, samples, whole, agents, listed, set(self._recorder.files), bad)
        inputs = {
            "frame": any(sample.datums for sample in samples),
            "poses": any(datum.pose for sample in samples for datum in sample.datums),
            "sequence": any(len(datums) > 1 for datums in view.sensors.values()),
            "sensors": len(view.sensors) > 1,
            "agents": any(group.tracks or group.slices for group in agents),
            "statistics": bool(partial.stored),
        }
        add(partial.tally, {"inputs": {name: 1 for name, is_there in inputs.items() if is_there}})
        self._runner.run("scene", view, self._name, url=scene.ref.url)
        for url in list(self._recorder.files):
            self._inspect_file(url)

    def _inspect_file(self, url: str, sample: int | None = None, sensor: str | None = None) -> str:
        """Gives a short hash of its bytes, or nothing if it could not be read."""
        file = self._recorder.files.get(url)
        if file is None:
            return ""
        self._runner.run("file", file, self._name, sample, sensor, url)
        self._partial.facts.content += int(file.sha1[:12], 16)
        return file.sha1[:20]

    def _inspect_frame(self, frame: Frame, measured: Channels | None, has_the_boxes: bool) -> None:
        datum, run = frame.datum, self._runner.run
        place = self._name, datum.sample, datum.sensor
        payload, channels = (None, {}) if measured is None else (frame.payload, measured)
        view = FrameView(self._scene, datum, frame.url, payload, channels, frame.labels, has_the_boxes)
        digest = self._inspect_file(frame.url, datum.sample, datum.sensor)
        run("frame", view, *place, frame.url)
        if payload is None:
            add(self._partial.tally, {"unread": {datum.type: 1}})
        else:
            run(datum.type, view, *place, frame.url)
        keys = [kind.key for kind, _ in datum.annotations if self.selection.takes_labels(kind.key)]
        lacks_points = False
        for labels in frame.labels:
            self._inspect_file(labels.url, datum.sample, datum.sensor)
            if labels.dense is None and not labels.kind.read_objects:
                with self._scene.guard(labels.kind.key, datum.sample, datum.sensor):
                    _require_whole(labels)
            if labels.dense:
                add(self._partial.tally, {"inputs": {"dense": 1}})
            labelled = LabelView(view, labels)
            run("labels", labelled, *place, labels.url)
            if not labels.model:
                run(labels.kind.key, labelled, *place, labels.url)
                if labelled.rectangles or (labelled.boxes and has_the_boxes):
                    run("moves", self._tracker.add(labelled), self._name)
                lacks_points |= labelled.lacks_points()
        summary = self._summariser.summarise(frame, channels, lacks_points)
        # Frames that show nothing are alike without being copies.
        least = 1 if isinstance(payload, ImageFile) else 0
        hashes = ("", "")
        if any((moments.stddev or 0) > least for moments in channels.values()):
            # The exact moments stand for the rows that the checksum leaves out.
            hashes = digest, f"{hash((summary.checksum, *channels.values())):x}"
        path = short_path(self._scene, frame.url)
        self._partial.frames.append(FrameDigest(datum.sample, datum.sensor, path, *hashes, keys, summary))


def _require_whole(labels: Labels) -> None:
    """Labels that are passed through as bytes are not decoded, but a file that was cut short can still be told."""
    if not labels.encoded:
        raise DataError("is empty", labels.url, "empty")
    if urls.suffix(labels.url) == ".png":
        read_image(labels.encoded, labels.url).require_whole()
    elif urls.suffix(labels.url) == ".npz":
        Npz(labels.encoded, labels.url)
    elif urls.suffix(labels.url) == ".json":
        load_json(labels.encoded, labels.url)


class Coverage(msgspec.Struct):
    """`selection` in `audit.json`: the selection as its options, and the reasons of each check that fell short.

    `not_run` has the checks that are off or had no input, `partly_run` those that compare with data that the selection
    left out, and `not_judged` those that had too little to go by in some scenes.
    """

    options: str = ""
    not_run: dict[str, str] = {}
    partly_run: dict[str, str] = {}
    not_judged: dict[str, list[str]] = {}


def inputs_of(dataset: DatasetView) -> Iterator[str]:
    """The `INPUTS` that the dataset has. Those that only a scene's file shows are in the tally."""
    whole = dataset.statistics["all"]
    yield from dataset.tally.get("inputs", ())
    yield from (type_ for type_, section in SECTIONS.items() if whole[section]["count"])
    for name in whole["coverage"]:
        if is_autolabel(name):
            yield from ("labels", "autolabels")
        elif name not in (BOXES_2D, BOXES_3D):
            yield from ("labels", name)
        elif any(whole["classes"].get(name, {}).values()):
            yield from ("labels", "boxes", name)
            if any(whole["histograms"].get(name, {}).get("track_length", {}).get("counts", ())[1:]):
                yield from ("moves", "tracks_3d") if name == BOXES_3D else ("moves",)
    readable = sum(scene.readable for scene in dataset.scenes)
    counts = (whole.get(section, {}) for section in ("classes", "class_pixels", "class_points", "autolabels"))
    listed = (split for index in dataset.indexes for split in index.all_splits)
    facts = {
        **dict.fromkeys(("file", "scene", "timeline"), readable > 0),
        "classes": any(any(classes.values()) for by_key in counts for classes in by_key.values()),
        "copies": whole["images"]["count"] + whole["point_clouds"]["count"] + whole["radar_point_clouds"]["count"] > 1,
        "index": bool(dataset.indexes),
        "statistics": any(index.stored for index in dataset.indexes),
        "scenes": readable > 1,
        "splits": len(sides_of(dataset.statistics["splits"])) > 1,
        "listed_splits": len(sides_of([*dataset.statistics["splits"], *listed])) > 1,
    }
    yield from (name for name, is_there in facts.items() if is_there)


def _lacking(check: Check, inputs: Collection[str]) -> str | None:
    """A check needs all that it declares, and one of its views."""
    absent = [name for name in (*check.finders, *check.needs) if name in INPUTS and name not in inputs]
    if not check.finders.keys() <= set(absent):
        absent = [name for name in absent if name in check.needs]
    return f"the audit saw no {INPUTS[absent[0]]}" if absent else None


def coverage_of(
    selection: Selection, config: Settings, inputs: Collection[str], found: Collection[str], not_judged: Tally
) -> Coverage:
    """`found` are the checks that have findings, and so did run. `not_judged` counts scenes by check and by reason."""
    coverage = Coverage(as_typed(given_options(selection)))
    narrowed = {"sensors": selection.sensors, "scenes": selection.splits or selection.limit or selection.only}
    enabled = config.enabled()
    for check in config.catalogue().values():
        if check.id not in enabled:
            coverage.not_run[check.id] = "it is switched off in the settings"
        elif check.id not in found and (lacking := _lacking(check, inputs)):
            coverage.not_run[check.id] = lacking
        else:
            if selected := [name for name in check.compares if narrowed[name]]:
                coverage.partly_run[check.id] = f"only the selected {' and '.join(selected)} are compared"
            if counts := sorted(not_judged.get(check.id, {}).items()):
                coverage.not_judged[check.id] = [f"{n:,} scene{'s' * (n > 1)}: {reason}" for reason, n in counts]
    return coverage
