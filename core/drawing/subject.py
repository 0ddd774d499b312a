"""What there is to draw of one sample: its points and labels in the vehicle's frame, and its masks."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import compress, cycle, product
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..dgp.kinds import KINDS
from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import UsageError
from ..matching import BoxSet, ClassNames, Ground, Matching, Outcome, judge, numbered
from ..merging import grouped
from ..model.changes import NO_CHANGES, Changes, renamed
from ..model.labels import BOXES_2D, BOXES_3D, VOID, Labels
from ..model.objects import Box2D, Box3D, Figure, Object
from ..model.pose import Pose
from ..model.sample import XYZ, Cloud, Datum, Frame, SensorType, counted_boxes, own_labels
from ..work.pending_commit import examples
from .canvas import FALSE_POSITIVE, KEY_POINT, OF_MODELS, Colour, Lines, chain, class_colours, rectangle, wireframe

SEMANTIC_MASK, INSTANCE_MASK = "semantic_segmentation_2d", "instance_segmentation_2d"
_FIGURES = [key for key in KINDS if key.startswith(("key_point", "key_line", "polygon", "probabilistic_key_line"))]
DRAWN_KINDS = (SEMANTIC_MASK, INSTANCE_MASK, BOXES_2D, BOXES_3D, *_FIGURES)

_File = tuple[Frame, Labels]


class Outline(NamedTuple):
    """One labelled thing, in pixels or in the vehicle's frame. A key point is one line of no length.

    A model's box has a `caption`. `is_error` marks a false positive, or a label that no model found.
    """

    lines: Lines
    colour: Colour
    model: str
    is_point: bool = False
    caption: str = ""
    is_error: bool = False


class NoSuchSampleError(UsageError):
    pass


def best_sample(scene: Scene, selection: Selection) -> tuple[int, bool]:
    """The position nearest to the middle with labels and cameras, or else with one of them; and if it has both."""
    middle = len(scene) // 2
    best, has = middle, (False, False)
    for position in sorted(range(len(scene)), key=lambda position: abs(position - middle)):
        datums = [datum for datum in scene.peek(position).datums if selection.takes_sensor(datum.sensor)]
        keys = {kind.key for datum in datums for kind, _ in datum.annotations}.intersection(DRAWN_KINDS)
        found = any(map(selection.takes_labels, keys)), any(datum.type == "image" for datum in datums)
        if all(found):
            return position, True
        if found > has:
            best, has = position, found
    return best, False


class Subject:
    """One sample, read. What cannot be read or placed is left out, and said in `notes`. `models` have their colours."""

    def __init__(
        self,
        scene: Scene,
        position: int | None,
        selection: Selection,
        min_score: float = -math.inf,
        changes: Changes = NO_CHANGES,
    ) -> None:
        """Without a `position`, it is the `best_sample`. Raises `NoSuchSampleError` if there is none.

        The `changes` say how the classes of models meet those of the labels.
        """
        self.min_score, self._changes = min_score, changes
        self._notes: dict[str, dict[str, None]] = {}
        self.scene = scene.reporting_to(lambda problem: self.note_file(problem.reason, problem.path))
        position = best_sample(self.scene, selection)[0] if position is None else position
        if not 0 <= position < len(self.scene):
            samples = f"its samples are 0 to {len(scene) - 1}" if len(scene) else "it has no samples"
            raise NoSuchSampleError(f"{scene.ref.name} has no such sample: {samples}")
        keys = tuple(key for key in DRAWN_KINDS if selection.takes_labels(key))
        drawn = replace(selection, annotations=keys, autolabels=selection.autolabels or ())
        loaded = read_samples(self.scene, [position], drawn, lambda datum: datum.type != "file_datum")
        self.sample, self.frames = next(loaded)
        self.calibrations = self.scene.calibration(self.sample.calibration_key)
        models = sorted({labels.model for frame in self.frames for labels in frame.labels} - {""})
        self.models = dict(zip(models, cycle(OF_MODELS)))
        listed = {kind.key for frame in self.frames for kind, _ in frame.datum.annotations}
        self.undrawn_kinds = sorted(key for key in listed - set(keys) if selection.takes_labels(key))
        if selection.autolabels and not self.models:
            self.note(f"This sample has no autolabels of {', '.join(selection.autolabels)} to draw")

    def note(self, text: str, about: str | None = None) -> None:
        self._notes.setdefault(text, {}).update({about: None} if about else {})

    def note_file(self, text: str, url: str) -> None:
        self.note(text, self.scene.path_from_root(url))

    @property
    def notes(self) -> list[str]:
        """Each once, after the first few of the sensors or files that it is about."""
        return [f"{examples(about)}: {text}" if about else text for text, about in self._notes.items()]

    def frames_of(self, type_: SensorType) -> list[Frame]:
        return [frame for frame in self.frames if frame.datum.type == type_]

    def place(self, datum: Datum) -> Pose | None:
        """From a sensor's frame to the vehicle's."""
        if (pose := self.sample.upright_from_sensor(datum, self.calibrations)) is None:
            self.note("cannot be placed without a usable pose or extrinsics", datum.sensor)
        return pose

    @cached_property
    def lidar(self) -> np.ndarray:
        return self._points("point_cloud")

    @cached_property
    def radar(self) -> np.ndarray:
        return self._points("radar_point_cloud")

    def _points(self, type_: SensorType) -> np.ndarray:
        clouds = [np.empty((0, 3))]
        for frame in self.frames_of(type_):
            if not isinstance(cloud := frame.payload, Cloud):
                continue
            if not cloud.has(XYZ):
                self.note("has no X, Y and Z to draw", frame.datum.sensor)
            elif pose := self.place(frame.datum):
                clouds.append(pose.apply(cloud.stack()))
        points = np.concatenate(clouds)
        return points[np.isfinite(points).all(axis=1)]

    @cached_property
    def outlines_3d(self) -> list[Outline]:
        """The 3D boxes and figures, each once: the labels, and then each model's."""
        owners, keys = ("", *self.models), [key for key in _FIGURES if key.endswith("3d")]
        counted = [file for model in owners for file in counted_boxes(self.frames, model)]
        boxes = [(frame, self._drawn(labels, flags)) for frame, labels, flags in counted if self.place(frame.datum)]
        figures = [file for model, key in product(owners, keys) for file in own_labels(self.frames, key, model)]
        errors, found = self._errors(boxes, is_3d=True), []
        for frame, labels in boxes + figures:
            if labels.objects and (pose := self.place(frame.datum)):
                for outline in self._outlines(labels, errors):
                    if np.isfinite(outline.lines).all():
                        found.append(outline._replace(lines=pose.apply(outline.lines)))
                    else:
                        self.note_file("what is not finite is not drawn", labels.url)
        return found

    def outlines_2d(self, frame: Frame) -> list[Outline]:
        """A camera's 2D boxes and figures."""
        boxes = [self._drawn(labels) for labels in frame.labels if labels.kind.key == BOXES_2D]
        figures = [labels for labels in frame.labels if labels.kind.key in _FIGURES and labels.kind.key.endswith("2d")]
        errors = self._errors([(frame, labels) for labels in boxes], is_3d=False)
        return [outline for labels in boxes + figures for outline in self._outlines(labels, errors)]

    def _drawn(self, labels: Labels, counted: list[bool] | bool = True) -> Labels:
        """A file of boxes, without those that are not `counted`, or that a model scores too low."""
        is_weak = (labels.scores < self.min_score) & bool(labels.model)
        return replace(labels, objects=list(compress(labels.objects, np.array(counted, bool) & ~is_weak)))

    def _outlines(self, labels: Labels, errors: dict[str, Iterator[bool]]) -> Iterator[Outline]:
        """Of a file of boxes or figures, in its sensor's own pixels or metres."""
        model, key = labels.model, labels.kind.key
        for item in labels.objects:
            name, is_point = labels.ontology.label(item.class_id), _is_point(item)
            colour = self.models.get(model) or (KEY_POINT if is_point else self.colours[name])
            if isinstance(item, Box2D | Box3D):
                lines = wireframe(item) if isinstance(item, Box3D) else rectangle(*item.edges)
                is_error = model in errors and bool(next(errors[model]))
                score = "" if item.score is None else f" {item.score:.2f}"
                caption = name + score if model else f"missed {name}" * is_error
                yield Outline(lines, FALSE_POSITIVE if model and is_error else colour, model, False, caption, is_error)
            elif isinstance(item, Figure) and item.vertices:
                vertices = np.array(item.vertices, np.float64)[:, : 2 if key.endswith("2d") else 3]
                yield Outline(chain(vertices, closed=is_point or key.startswith("polygon")), colour, model, is_point)

    def _errors(self, files: list[_File], is_3d: bool) -> dict[str, Iterator[bool]]:
        """For the labels and for each model, whether each box is an error, as `evaluate` judges it."""
        sides = grouped((labels.model, (frame, labels)) for frame, labels in files)
        if "" not in sides or len(sides) == 1:
            return {}
        labelled_files, names, errors = sides.pop(""), ClassNames(), {}
        ground = Ground.of(self.sample, self.calibrations, labelled_files[0][0].datum) if is_3d else None
        labels, labelled_classes = self._box_set(labelled_files, names, ground)
        is_missed, is_found = np.zeros((2, len(labels)), bool)
        for model, own in sorted(sides.items()):
            predictions, classes = self._box_set(own, names, ground)
            paired = list(classes & labelled_classes)
            predictions.ignored, labels.ignored = (~np.isin(side.classes, paired) for side in (predictions, labels))
            for number in np.intersect1d(predictions.classes[predictions.ignored], list(classes)).tolist():
                self.note("not judged, since the labels lack such a class (see --class-map)", names.names[number])
            predicted, labelled = judge(Matching(predictions, labels))
            errors[model] = iter(predicted.outcomes == Outcome.FALSE_POSITIVE)
            is_missed |= labelled.outcomes == Outcome.MISS
            is_found |= labelled.outcomes == Outcome.MATCH
        return errors | {"": iter(is_missed & ~is_found)}

    def _box_set(self, files: list[_File], names: ClassNames, ground: Ground | None) -> tuple[BoxSet, set[int]]:
        """The boxes, and the classes that their ontologies keep."""
        parts, classes, wanted = [], set(), {name.lower() for name in self._changes.classes}
        for frame, labels in files:
            kept = renamed(self._changes, labels.ontology)
            classes.update(names.number(name) for name in kept.values() if name.lower() in wanted or not wanted)
            numbers = numbered([kept.get(raw, "") if raw is not None else "" for raw in labels.class_ids], names.number)
            parts.append(BoxSet.of(labels, frame.datum, numbers, ground))
        return BoxSet.joined(parts), classes

    @cached_property
    def colours(self) -> dict[str, Colour]:
        """Of the labels' classes, the commonest first."""
        files = (labels for frame in self.frames for labels in frame.labels if not labels.model)
        items = ((labels, item) for labels in files for item in labels.objects if not _is_point(item))
        counts = Counter(labels.ontology.label(item.class_id) for labels, item in items)
        return class_colours(name for name, _ in counts.most_common())


def _is_point(item: Object) -> bool:
    return isinstance(item, Figure) and len(item.vertices) == 1


_OPACITY = {SEMANTIC_MASK: 52, INSTANCE_MASK: 44}


def semantic_colours(labels: Labels) -> dict[int, Colour]:
    """Of the raw ids in a mask: their ontology's colours, unless those do not tell its classes apart."""
    ontology = labels.ontology
    ids = labels.dense.class_sizes if labels.dense else ()
    present = [raw for raw in ids if raw != VOID or ontology.has_real_class_255]
    own = {raw: item.color for raw, item in ontology.classes.items()}
    if len(set(own.values())) > 1 and own.keys() >= set(present):
        return {raw: own[raw] for raw in present}
    chosen = class_colours(map(ontology.label, present))
    return {raw: chosen[ontology.label(raw)] for raw in present}


def tinted(photograph: Image.Image, subject: Subject, frame: Frame) -> Image.Image:
    for key, opacity in _OPACITY.items():
        if not (labels := frame.find(key)) or not labels.dense:
            continue
        values = labels.dense.values
        if values.shape != photograph.size[::-1]:
            subject.note_file("is not of its image's size, and is not drawn", labels.url)
            continue
        instances = {item.instance_id: subject.colours[labels.ontology.label(item.class_id)] for item in labels.objects}
        if colours := semantic_colours(labels) if key == SEMANTIC_MASK else instances:
            ids = np.array(sorted(colours))
            table = np.array([*((*colours[id_], opacity) for id_ in ids.tolist()), (0, 0, 0, 0)]).clip(0, 255)
            rows = np.searchsorted(ids, values).clip(max=len(ids) - 1)
            tint = Image.fromarray(table.astype(np.uint8)[np.where(ids[rows] == values, rows, -1)])
            photograph.paste(tint, mask=tint)
    return photograph
