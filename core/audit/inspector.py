"""Audits a range of one scene's samples, in the same pass that measures them."""

import msgspec

from ..arrays import Npz
from ..dgp.inputs import list_folder
from ..dgp.reader import selected_ontologies
from ..dgp.scan import Consumer, Span
from ..dgp.surroundings import read_agents, read_maps
from ..dgp.writer.messages import sha1
from ..errors import DataError
from ..model.images import ImageFile, read_image
from ..model.labels import BOXES_3D, Labels
from ..model.sample import Frame, LoadedSample, SensorType, has_own_labels
from ..problems import Problem
from ..schema.records import load_json
from ..stats.job import Json, Measurer, ScenePart
from ..stats.tally import Channels, Tally, add
from ..storage import urls
from .findings import Finding, short_hash
from .runner import CheckRunner
from .summaries.frames import Recording, Summariser, short_path
from .tracking import BoxTracker, extremes_of
from .views import FileView, FrameDigest, FrameView, Gap, LabelView, Observation, SceneFacts, SceneView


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


class Inspector(Consumer[ScenePartial]):
    """The span's scene must have been opened with the `recorder`. The folder `out` is no part of it."""

    needs_listed_autolabels = True

    def __init__(self, span: Span, recorder: FileRecorder, out: str) -> None:
        super().__init__(span)
        self._scene, self._name, self._out = span.scene, span.scene.ref.name, out
        self._recorder, self._runner = recorder, recorder.runner
        self._partial = ScenePartial(SceneFacts(self._name, span.scene.ref.splits, readable=True))
        self._tracker = BoxTracker()
        self._summariser = Summariser(span.scene)
        self._measurer = Measurer(span, watch_pixels=self._summariser.add_pixels)
        if span.is_first:
            self._inspect_whole()

    def add(self, loaded: LoadedSample) -> None:
        self._summariser.start(loaded)
        self._measurer.add(loaded)
        # This goes by the listed files: if a lidar's cannot be read, the cameras' copies must not start tracks.
        datums = (frame.datum for frame in loaded.frames)
        labelled: set[SensorType] = {d.type for d in datums for kind, _ in d.annotations if kind.key == BOXES_3D}
        for frame, values in zip(loaded.frames, self._measurer.measured, strict=True):
            self._inspect_frame(frame, values, has_own_labels(frame.datum.type, labelled))
        self._recorder.files.clear()

    def finish(self) -> ScenePartial:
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
