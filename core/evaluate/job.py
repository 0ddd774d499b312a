"""The work of `evaluate`. Each sample is matched by itself, and what it gives is joined by scene and then for all.

Before it scores any scene, it reads the classes and the tokens of all of them, and decides the `Rules`.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Annotated

import msgspec
import numpy as np

from ..dgp.changed import Changeable, require_changeable
from ..dgp.inputs import SceneInput, Span, open_scenes, readable_scene
from ..dgp.kinds import KINDS
from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection, require_known
from ..dgp.source import find_scenes
from ..dgp.tracks import BoxVelocities
from ..errors import DataError, RunError, UsageError
from ..limits import require_within
from ..matching import BoxSet, ClassNames, Ground, Matching, numbered
from ..merging import Tally, grouped, merge
from ..model.changes import NUSCENES_CLASS_MAP, NUSCENES_CLASSES, Changes, is_nuscenes_category, names_class, renamed
from ..model.labels import BOXES_2D, BOXES_3D, Kind, Labels, Ontology, label_name, named_class
from ..model.objects import Box3D, Boxes
from ..model.pose import Pose
from ..model.sample import Datum, Frame, LoadedSample, Provenance, Sample, SensorType, counted_boxes, has_own_labels
from ..options import Option, given_options, options_of
from ..problems import Problem, raise_problem
from ..storage import urls
from ..storage.files import version
from ..work.job import Work
from ..work.pending_commit import count, examples
from ..work.run import OutputSpec, Unit
from ..work.workspace import Workspace
from .matches import MATCHES, Example, Judged, worst_errors
from .metrics import Curves, Json, Metrics
from .results import Place, index_results, predicted_classes, read_detections
from .suspects import SUSPECTS, Evidence, Suspect, describe_tracks, find_tracks, gather_evidence

KEYS = (BOXES_3D, BOXES_2D)
TABLES = (MATCHES, SUSPECTS)
_BOXES_AT_ONCE = 20_000
MOST_IN_A_SAMPLE = 500  # The nuScenes devkit refuses more predictions.
_MOST_PAIRS = 4_000_000  # In one frame. All of them may be close enough to match.

# nuScenes scores a class up to this many metres from the vehicle, and no cycle that stands in a rack.
_RANGES = {"pedestrian": 40, "motorcycle": 40, "bicycle": 40, "traffic_cone": 30, "barrier": 30}
_USUAL_RANGE = 50
_CYCLES, _RACK = ("bicycle", "motorcycle"), "static_object.bicycle_rack"
_STATE = "attributes"  # Where a converted nuScenes keeps a box's state, such as `vehicle.parked`.


class Rules(msgspec.Struct, frozen=True):
    """The `classes` that are scored under each annotation key, and those of either side that have no partner.

    With `nuscenes`, that benchmark's class map, ranges and filters apply. It is `official` with the same classes.
    """

    classes: dict[str, tuple[str, ...]] = {}
    only_in_labels: dict[str, tuple[str, ...]] = {}
    only_in_model: dict[str, tuple[str, ...]] = {}
    nuscenes: bool = False
    official: bool = False


class Contents(msgspec.Struct):
    """What one scene has. The classes of its `labels` and of the `model` are by annotation key, after the class map."""

    labels: dict[str, list[str]] = {}
    model: dict[str, list[str]] = {}
    stored_classes: list[str] = []
    is_nuscenes: bool | None = None
    keeps_categories: bool = True
    tokens: dict[str, int] = {}
    problems: list[Problem] = []


class EvaluatedScene(SceneInput, frozen=True, kw_only=True):
    """`models` are all that the scene has. `places` are those of its samples in a results file of this `version`."""

    models: tuple[str, ...] = ()
    contents: Contents | None = None
    rules: Rules = Rules()
    places: dict[int, Place] = msgspec.field(default_factory=dict)
    version: str = ""

    def identity(self) -> object:
        return super().identity(), self.rules, self.version


def _detection_classes(names: Iterable[str]) -> list[str]:
    scored = (name for name in names if name in NUSCENES_CLASS_MAP or not is_nuscenes_category(name))
    return [NUSCENES_CLASS_MAP.get(name, name) for name in scored]


def _changes_for(scene: Scene, changes: Changes) -> Changes:
    """On nuScenes, a class map that renames `truck` also renames the labels that are scored as trucks."""
    if Provenance.of(scene.info).format != "nuscenes":
        return changes
    typed = {old.lower(): new for old, new in changes.class_map.items()}
    implied = {
        category: typed[name]
        for category, name in NUSCENES_CLASS_MAP.items()
        if name in typed and not any(names_class(old, category) for old in typed)
    }
    return Changes(class_map=changes.class_map | implied, classes=changes.classes)


def _read_contents(ref: SceneRef, changes: Changes, with_tokens: bool) -> Contents:
    found = Contents()
    if (scene := readable_scene(ref, found.problems.append)) is not None:
        for owner in [scene, *scene.autolabels.values()]:
            listed = {kind.key for at in range(len(owner.datum_keys)) for kind, _ in owner.annotations_at(at)}
            for key in (key for key in KEYS if key in listed and ref.selection.takes_labels(key)):
                ontology = owner.stored_ontology(KINDS[key])
                stored = [item.name for item in ontology.classes.values()]
                names = renamed(_changes_for(scene, changes), ontology).values()
                (found.labels if owner is scene else found.model)[key] = list(names)
                found.stored_classes += stored
                if owner is scene and key == BOXES_3D:
                    is_known = all(is_nuscenes_category(name) or name in NUSCENES_CLASSES for name in stored)
                    found.is_nuscenes = is_known and Provenance.of(scene.info).format == "nuscenes"
                    found.keeps_categories = set(_detection_classes(stored)) == set(_detection_classes(names))
        found.tokens = scene.tokens if with_tokens else {}
    return found


def _decide_rules(scenes: Sequence[Contents], changes: Changes, results: str | None) -> Rules:
    """A results file lists no classes, so it is taken to have those of the labels."""
    stored = {*(name for scene in scenes for name in scene.stored_classes), *(NUSCENES_CLASSES if results else ())}
    typed = {old: new for old, new in changes.class_map.items() if NUSCENES_CLASS_MAP.get(old) != new}
    if results and not all(any(names_class(old, name) for name in stored) for old in typed):
        stored |= predicted_classes(results)
    require_changeable(Changes(class_map=typed), [Changeable(set(stored))])
    nuscenes = {scene.is_nuscenes for scene in scenes} - {None} == {True}
    official = nuscenes and changes.classes in ((), NUSCENES_CLASSES) and all(s.keeps_categories for s in scenes)
    rules, every_name = Rules({}, {}, {}, nuscenes, official), set()

    def names_in(sides: Iterable[Mapping[str, list[str]]], key: str) -> dict[str, str]:
        names = list(dict.fromkeys(name for side in sides for name in side.get(key, ())))
        names = _detection_classes(names) if nuscenes else names
        every_name.update(names)
        wanted = {name.lower() for name in changes.classes or names}
        return {name.lower(): name for name in names if name.lower() in wanted}

    for key in [BOXES_3D] if results else KEYS:
        labelled = names_in((scene.labels for scene in scenes), key)
        if official and key == BOXES_3D:
            labelled = {name: name for name in NUSCENES_CLASSES}
        predicted = labelled if results else names_in((scene.model for scene in scenes), key)
        if labelled and predicted:
            scores_all = official and key == BOXES_3D
            rules.classes[key] = tuple(name for folded, name in labelled.items() if folded in predicted or scores_all)
            rules.only_in_labels[key] = tuple(name for folded, name in labelled.items() if folded not in predicted)
            rules.only_in_model[key] = tuple(name for folded, name in predicted.items() if folded not in labelled)
    if changes.classes != NUSCENES_CLASSES:
        require_known("class", changes.classes, every_name)
    _require_partners(rules, scenes)
    return rules


def _require_partners(rules: Rules, scenes: Sequence[Contents]) -> None:
    if not rules.classes:
        for problem in (problem for scene in scenes for problem in scene.problems):
            raise_problem(problem)  # Otherwise the work reports it, with all the others.
        labels = ", ".join(sorted({key for scene in scenes for key in scene.labels}))
        model = ", ".join(sorted({key for scene in scenes for key in scene.model}))
        found = f"the selected labels have {labels or 'no boxes'}" + (f", and the model has {model}" if model else "")
        raise UsageError(f"there are no boxes with classes to compare: {found}")
    for key, classes in rules.classes.items():
        model, labels = rules.only_in_model[key], rules.only_in_labels[key]
        if set(classes) <= set(labels):
            raise UsageError(
                f"the model and the labels have no class of {key} in common; pair them with --class-map OLD=NEW.\n"
                f"The model has: {', '.join(model)}\nThe labels have: {', '.join(labels)}"
            )


def _place_results(url: str, inputs: Sequence[EvaluatedScene]) -> Iterator[EvaluatedScene]:
    """Tells each scene where its samples' boxes are. The file may also cover scenes that are not selected."""
    tokens = [item.contents.tokens if item.contents else {} for item in inputs]
    if not any(tokens):
        raise UsageError("--results needs a dataset converted from nuScenes' format: no selected sample has a token")
    was, places = version(url), index_results(url)
    unknown = set(places).difference(*tokens)
    if unknown and (listed := inputs[0].ref.listed_from):
        selected = {item.name for item in inputs}
        for ref in find_scenes(listed.source, Selection(), lambda _: None).scenes:
            if unknown and ref.name not in selected and (scene := readable_scene(ref)):
                unknown = unknown.difference(scene.tokens)
    if unknown:
        raise DataError(f"has {count(len(unknown), 'token')} of no sample in the dataset: {examples(unknown)}", url)
    for item, own in zip(inputs, tokens, strict=True):
        found = {position: places[token] for token, position in own.items() if token in places}
        size = sum(place.end - place.start for place in found.values())
        yield msgspec.structs.replace(item, places=found, version=was, size=item.size + size, cost=item.cost + size)


class Batch(msgspec.Struct):
    """What some frames of a scene gave under one annotation key."""

    scene: str
    key: str
    curves: Curves
    evidence: Evidence
    errors: list[Example]
    counts: Tally


class SceneScore(msgspec.Struct):
    """The same for a whole scene. `name` tells apart the parts of a scene that a list divides between splits."""

    name: str
    splits: tuple[str, ...]
    key: str
    curves: Curves
    figures: Json
    suspects: list[Suspect]
    first_suspects: list[Example]
    errors: list[Example]
    counts: Tally


class EvaluateWork(Work[SceneRef, EvaluatedScene, list[Batch], list[SceneScore]], kw_only=True):
    """Scores the autolabels of a `model`, or a nuScenes `results` file. Of the `changes`, only the classes' apply."""

    model: Annotated[str | None, Option("--model")] = None
    results: Annotated[str | None, Option("--results")] = None
    changes: Changes = Changes()

    def __post_init__(self) -> None:
        if bool(self.model) == bool(self.results):
            raise UsageError("evaluate needs either --model NAME or --results FILE")
        self.model, self.results = self.model and self.model.lower(), self.results and urls.given(self.results)

    def spec(self) -> OutputSpec:
        return OutputSpec(
            job="evaluate",
            reads=(self.results,) if self.results else (),
            binding=options_of(self),
            settings=given_options(self, self.changes),
            tables=TABLES,
        )

    def as_input(self, ref: SceneRef) -> EvaluatedScene:
        selection = dataclasses.replace(ref.selection, autolabels=(self.model,) if self.model else ())
        item = EvaluatedScene.of(ref.selecting(selection), payloads=())
        return msgspec.structs.replace(item, models=tuple(dict(ref.listing.autolabels if ref.listing else ())))

    def infer_schema(self, inputs: list[EvaluatedScene]) -> list[EvaluatedScene]:
        found = (_read_contents(item.ref, self.changes, bool(self.results)) for item in inputs)
        return [msgspec.structs.replace(item, contents=contents) for item, contents in zip(inputs, found, strict=True)]

    def unify_schemas(self, inputs: list[EvaluatedScene]) -> list[EvaluatedScene]:
        if self.model:
            require_known("model", [self.model], {name for item in inputs for name in item.models})
        rules = _decide_rules([item.contents for item in inputs if item.contents], self.changes, self.results)
        placed = _place_results(self.results, inputs) if self.results else inputs
        return [msgspec.structs.replace(item, contents=None, rules=rules) for item in placed]

    def do(self, unit: Unit[EvaluatedScene], space: Workspace) -> list[Batch]:
        items, flawed = {item.name: item for item in unit.inputs}, set()

        def report(problem: Problem) -> None:
            flawed.add((problem.scene, problem.sample, problem.role))
            space.report(problem)

        spans = open_scenes(unit, space, report)
        batches = [batch for span in spans for batch in self._scan(span, items[span.scene.ref.name], flawed, space)]
        if self.results and version(self.results) != unit.inputs[0].version:
            raise RunError(f"{self.results} has changed during the run; run the job again")
        return batches

    def _scan(
        self, span: Span, item: EvaluatedScene, flawed: set[tuple[str, int | None, str]], space: Workspace
    ) -> Iterator[Batch]:
        """A sample with a bad file is left out. Scoring the rest of it would count that file's boxes as errors."""
        scene, keys = span.scene, item.rules.classes

        def is_wanted(sample: Sample, datum: Datum, kind: Kind, model: str) -> bool:
            """Cameras' copies of the lidar's 3D labels are most of a converted dataset's files."""
            if kind.key != BOXES_3D or model or datum.type == "point_cloud":
                return kind.key in keys
            chosen = (other for other in sample.datums if span.selection.takes_sensor(other.sensor))
            labelled: set[SensorType] = {other.type for other in chosen if kind in dict(other.annotations)}
            return kind.key in keys and has_own_labels(datum.type, labelled)

        collected = [_Frames(span, item, key, self.changes, self.results) for key in keys]
        for loaded in read_samples(scene, span.chosen, span.selection, lambda _: False, wants_labels=is_wanted):
            position = loaded.sample.position
            for frames in collected:
                roles = [label_name(model, frames.key) for model in ("", *scene.autolabels)]
                places = [(position, role) for role in roles] + [(None, "autolabels"), (None, "ontology")]
                if flawed.isdisjoint((item.name, *place) for place in places):
                    with scene.guard(frames.key, position):
                        frames.add(loaded)
                if frames.boxes >= _BOXES_AT_ONCE:
                    yield frames.score(space)
        yield from (frames.score(space) for frames in collected)

    def join(self, unit: Unit[EvaluatedScene], parts: list[list[Batch]], space: Workspace) -> list[SceneScore]:
        rules, divided = unit.inputs[0].rules, {item.name for item in unit.inputs if item.ref.choice.is_part}
        by_scene = grouped(((batch.scene, batch.key), batch) for part in parts for batch in part)
        every_track = find_tracks([Evidence().merge(batch.evidence for batch in own) for own in by_scene.values()])
        scores = []
        for ((scene, key), batches), tracks in zip(by_scene.items(), every_track, strict=True):
            curves = Curves.joined([batch.curves for batch in batches])
            suspects, first = describe_tracks(tracks, scene, key)
            counts = merge(batch.counts for batch in batches) | ({"suspects": len(tracks)} if tracks else {})
            name = f"{scene} ({', '.join(unit.splits)})" if scene in divided else scene
            figures = Metrics(curves, rules.classes[key], key == BOXES_3D, rules.nuscenes).brief()
            errors = worst_errors(each for batch in batches for each in batch.errors)
            scores.append(SceneScore(name, unit.splits, key, curves, figures, suspects, first, errors, counts))
        return scores


_Compared = tuple[BoxSet | None, BoxSet | None]
"""A frame's labels and predictions. Either is `None` if the frame has no such file or list."""


class _Frames:
    """Collects a scene's frames of one annotation key, so that many are matched at once. `boxes` counts their boxes."""

    def __init__(self, span: Span, item: EvaluatedScene, key: str, changes: Changes, results: str | None) -> None:
        self.key, self._scene, self._item, self._results = key, span.scene, item, results
        self._model = next(iter(span.scene.autolabels), None)
        self._names = ClassNames(item.rules.classes[key])  # The classes that are scored have the first numbers.
        self._renamed = cache(partial(renamed, _changes_for(span.scene, changes)))
        self._by_id = cache(self._class_of)
        self._by_name = cache(lambda name: self._class_of(Ontology([named_class(0, name)]), 0))
        self._velocities = BoxVelocities(span.scene, span.positions.stop) if key == BOXES_3D else None
        self._start()

    def _start(self) -> None:
        nothing = BoxSet.plain(np.empty((0, 10 if self.key == BOXES_3D else 4)), np.empty(0, int))
        self._labels, self._predictions = [nothing], [nothing]
        self._samples: list[int] = []
        self._counts: Counter[str] = Counter()
        self.boxes = 0

    def add(self, loaded: LoadedSample) -> None:
        """Adds the sample itself for 3D boxes, and each of its images for 2D. After an error it has added none."""
        frames = [self._sample(loaded)] if self.key == BOXES_3D else list(self._images(loaded))
        pairs = max((len(labels or ()) * len(predictions or ()) for labels, predictions in frames), default=0)
        unit = f"pairs of a label and a prediction in sample {loaded.sample.position}"
        require_within(pairs, _MOST_PAIRS, unit, self._scene.ref.url)
        for labels, predictions in frames:
            self._counts["unlabelled_frames" if labels is None else "frames"] += 1
            if labels is None:
                continue
            self._counts["frames_without_predictions"] += not predictions
            self._counts["crowded_frames"] += self._item.rules.official and len(predictions or ()) > MOST_IN_A_SAMPLE
            for boxes, side in (labels, self._labels), (predictions, self._predictions):
                if boxes is not None:
                    boxes.frames = np.array([len(self._samples)])
                    side.append(boxes)
                    self.boxes += len(boxes)
            self._samples.append(loaded.sample.position)

    def score(self, space: Workspace) -> Batch:
        """Matches the frames that have been added, writes their rows of `matches`, and starts afresh."""
        item, classes = self._item, self._item.rules.classes[self.key]
        matching = Matching(self._joined(self._predictions), self._joined(self._labels))
        judged = Judged(matching, item.name, self.key, np.array(self._samples, int), self._names.names)
        order = np.array([place.order if (place := item.places.get(at)) else 0 for at in self._samples], int)
        counts = dict(+self._counts) | judged.counts()
        self._start()
        space.table(MATCHES).add_batch(judged.rows())
        if self.key == BOXES_3D:
            curves = Curves.of_3d(matching, order, classes, item.rules.nuscenes)
        else:
            curves = Curves.of_2d(matching, classes)
        return Batch(item.name, self.key, curves, gather_evidence(judged), worst_errors(judged.errors()), counts)

    def _joined(self, parts: list[BoxSet]) -> BoxSet:
        """Ignores the boxes whose numbers `_class_of` has inverted, and on nuScenes those that are out of range."""
        boxes = BoxSet.joined(parts)
        boxes.ignored |= boxes.classes < 0
        boxes.classes = np.maximum(boxes.classes, ~boxes.classes)
        if self._item.rules.nuscenes:
            ranges = np.array([_RANGES.get(name, _USUAL_RANGE) for name in self._names.names])
            boxes.ignored |= boxes.distances >= ranges[boxes.classes]
        return boxes

    def _images(self, loaded: LoadedSample) -> Iterator[_Compared]:
        for frame in loaded.frames:
            labels, guesses = frame.find(BOXES_2D), frame.find(BOXES_2D, self._model) if self._model else None
            if labels:
                yield self._boxes(labels, frame.datum), guesses and self._boxes(guesses, frame.datum)
            elif guesses:
                yield None, None

    def _sample(self, loaded: LoadedSample) -> _Compared:
        sample, files = loaded.sample, counted_boxes(loaded.frames)
        if not files:
            return None, None
        datum = files[0][0].datum
        ground = Ground.of(sample, self._scene.stored_calibration(sample.calibration_key), datum)
        labels, predictions = self._each_once(files, ground), None
        if self._model:
            predictions = self._each_once(counted_boxes(loaded.frames, self._model), ground)
        if self._results and sample.position in self._item.places:
            predictions = self._from_results(self._results, datum, ground)
        for rack in _racks(files, ground) if self._item.rules.nuscenes else ():
            cycles = [number for number, name in enumerate(self._names.names) if name in _CYCLES]
            for boxes in filter(None, (labels, predictions)):
                boxes.ignored = boxes.ignored | np.isin(boxes.classes, cycles) & rack.contains(boxes.geometry[:, :3])
        return labels, predictions

    def _each_once(self, files: list[tuple[Frame, Labels, list[bool]]], ground: Ground) -> BoxSet | None:
        parts = [self._boxes(labels, frame.datum, ground) for frame, labels, _ in files]
        if len(parts) < 2:
            return next(iter(parts), None)
        return BoxSet.joined(parts).take(np.array([is_first for *_, flags in files for is_first in flags], bool))

    def _class_of(self, ontology: Ontology, raw: int | None) -> int:
        """Its number, inverted if it is not scored. A class that is dropped keeps its stored name."""
        kept = self._renamed(ontology)
        name = kept[raw] if raw in kept else ontology.label(raw)
        number = self._names.number(NUSCENES_CLASS_MAP.get(name, name) if self._item.rules.nuscenes else name)
        return number if raw in kept and number < len(self._item.rules.classes[self.key]) else ~number

    def _boxes(self, labels: Labels, datum: Datum, ground: Ground | None = None) -> BoxSet:
        if ground:
            _require_numbers(labels.boxes, labels.url)
        boxes = BoxSet.of(labels, datum, numbered(labels.class_ids, partial(self._by_id, labels.ontology)), ground)
        if labels.model:
            _require(np.isfinite(boxes.scores), "has no attribute `score` that is a finite number", labels.url)
        if ground and self._velocities and (motion := ground.from_sensor(datum)):
            boxes.velocities = (self._velocities.of(datum, labels) @ motion.rotation.T)[:, :2]
            boxes.states = np.fromiter([attributes.get(_STATE, "") for attributes in labels.attributes], object)
        if ground and self._item.rules.nuscenes and not labels.model:
            no_radar = np.array([attributes.get("num_radar_pts", "0") == "0" for attributes in labels.attributes], bool)
            boxes.ignored = no_radar & (np.array(labels.boxes.num_points) == 0)
        return boxes

    def _from_results(self, url: str, datum: Datum, ground: Ground) -> BoxSet:
        token = ground.sample.token or ""
        if not (ground.is_world and (motion := ground.from_sensor(datum))):
            raise DataError(f"the sample {token} has no pose to place these boxes by", url, "structure")
        boxes = read_detections(url, token, self._item.places[datum.sample], self._by_name, datum.sensor)
        in_world, where = Boxes(boxes.stored), f" of the sample {token}"
        _require_numbers(in_world, url, where)
        _require(np.isfinite(boxes.scores), "has a detection_score that is NaN or infinite", url, where)
        boxes.place(in_world.geometry, ground)
        boxes.stored = in_world.moved(motion.inverse()).geometry
        return boxes


def _racks(files: list[tuple[Frame, Labels, list[bool]]], ground: Ground) -> Iterator[Box3D]:
    for frame, labels, _ in files:
        ids = [raw for raw, item in labels.ontology.classes.items() if item.name == _RACK]
        for position in (position for position, raw in enumerate(labels.class_ids) if raw in ids):
            yield labels.boxes[position].moved(ground.from_sensor(frame.datum) or Pose())


def _require_numbers(boxes: Boxes, url: str, where: str = "") -> None:
    _require(boxes.in_range, "has a position, size or rotation that is NaN or infinite", url, where)
    _require(boxes.sizes >= 0, "has a negative size", url, where)


def _require(is_valid: np.ndarray, fault: str, url: str, where: str = "") -> None:
    """`is_valid` has a flag, or a row of flags, for each box."""
    if not is_valid.all():
        raise DataError(f"box {np.argwhere(~is_valid)[0, 0]}{where} {fault}", url)
