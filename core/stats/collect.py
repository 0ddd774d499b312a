"""Gathers the tally of a range of one scene's samples."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..dgp.clouds import Cloud
from ..dgp.kinds import Kind, Labels
from ..dgp.ontology import Ontology
from ..dgp.reader import Frame, LoadedSample, selected_ontologies
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..dgp.tracks import Track
from ..geometry import Transform
from .histograms import MEASURES, SIZES, binned, birds_eye
from .measures import Channels, measure
from .tally import Moments, Tally, add, branch

SECTIONS = {
    "image": "images",
    "point_cloud": "point_clouds",
    "radar_point_cloud": "radar_point_clouds",
    "file_datum": "files",
}
BOXES = "bounding_box_3d"
_BOX_SOURCES = ("point_cloud", "image", "radar_point_cloud", "file_datum")

_Place = tuple[str, ...]
_WHOLE: _Place = ("whole",)


class Counted(NamedTuple):
    """An object that counts outside `sensors`, and the labels that list it."""

    item: Any
    labels: Labels


def distinct_boxes(frames: Iterable[Frame], model: str = "") -> list[Counted] | None:
    """A sample's 3D boxes, each once: from its labelled lidars, or else its cameras. `None` if it has no such labels.

    Sensors list the same object under the same instance id. Where a file has no usable ids, its place tells.
    """
    by_type: dict[str, list[Labels]] = defaultdict(list)
    for frame in frames:
        by_type[frame.datum.type] += (
            found for found in frame.labels if (found.kind.key, found.model) == (BOXES, model)
        )
    files = next((by_type[type_] for type_ in _BOX_SOURCES if by_type[type_]), None)
    if files is None:
        return None
    by_id = all(_has_ids(labels) for labels in files)
    counted: list[Counted] = []
    seen: Counter[Hashable] = Counter()
    for labels in files:
        listed: Counter[Hashable] = Counter()
        for item in labels.objects:
            identity = item.instance_id if by_id or len(files) == 1 else _place_of(item, labels)
            listed[identity] += 1
            if listed[identity] > seen[identity]:
                counted.append(Counted(item, labels))
        seen |= listed
    return counted


def _has_ids(labels: Labels) -> bool:
    ids = {item.instance_id for item in labels.objects}
    return len(ids) == len(labels.objects) and (ids != {0} or labels.pose is None)


def _place_of(item: Any, labels: Labels) -> Hashable:
    centre = ((labels.pose or Transform()) @ Transform.of(item.box.pose))[:3]
    return item.instance_id or (item.class_id, *(round(value, 1) for value in centre))


def _title(kind: Kind, model: str) -> str:
    return f"{model}/{kind.key}" if model else kind.key


def _class_section(kind: Kind, model: str) -> str:
    if model:
        return "autolabels"
    return f"class_{kind.unit}" if kind.numbering == "semantic" else "classes"


class Collector:
    """The tally has `scenes`, `samples`, a branch for each sensor under `sensors`, and `whole` for labels over all."""

    def __init__(self, scene: Scene, selection: Selection, first: bool) -> None:
        self._scene = scene
        self._tally: Tally = {"scenes": int(first), "samples": 0}
        self._values: dict[tuple[_Place, str, str], array[float]] = defaultdict(lambda: array("d"))
        self._listed: set[tuple[_Place, str]] = set()
        for model, kind, ontology in selected_ontologies(scene, selection):
            self._classes(_WHOLE, kind, model, ontology)

    def add(self, loaded: LoadedSample) -> list[Channels | None]:
        """Gives each frame's moments, or `None` for a frame without a readable payload."""
        self._tally["samples"] += 1
        measured = [self._add_payload(frame) for frame in loaded.frames]
        titles, models = set(), set()
        for frame in loaded.frames:
            place = ("sensors", frame.datum.sensor)
            add(
                branch(self._tally, *place),
                {"datums": 1, "labelled": {_title(found.kind, found.model): 1 for found in frame.labels}},
            )
            for labels in frame.labels:
                titles.add(_title(labels.kind, labels.model))
                if labels.kind.key == BOXES:
                    models.add(labels.model)
                for where in [place] if labels.kind.key == BOXES else [place, _WHOLE]:
                    self._add_labels(where, labels, labels.objects)
        add(branch(self._tally, *_WHOLE, "labelled"), dict.fromkeys(titles, 1))
        for model in models:
            self._add_boxes(loaded.frames, model)
        return measured

    def finish(self) -> Tally:
        for (place, title, name), values in self._values.items():
            add(branch(self._tally, *place, "histograms", title, name), binned(name, values))
        self._values.clear()
        return self._tally

    def _add_payload(self, frame: Frame) -> Channels | None:
        datum, payload = frame.datum, frame.payload
        if payload is not None:
            with self._scene.guard(datum.type, datum.sample, datum.sensor):
                channels = measure(payload)
                size = payload.points if isinstance(payload, Cloud) else channels["R"].n if channels else 0
                moments = {name: found._asdict() for name, found in channels.items()}
                section = branch(self._tally, "sensors", datum.sensor, SECTIONS[datum.type])
                add(section, {"count": 1, "size": size, "channels": moments})
                if isinstance(payload, Cloud):
                    add(section, {"non_finite": sum(size - found.n for found in channels.values())})
                return channels
        return None

    def _classes(self, place: _Place, kind: Kind, model: str, ontology: Ontology) -> Tally:
        """Where a kind's classes are counted. Every class of the ontology is there, if only with a zero."""
        title = _title(kind, model)
        counts = branch(self._tally, *place, _class_section(kind, model), title)
        if (place, title) not in self._listed:
            self._listed.add((place, title))
            add(counts, {ontology.label(raw): 0 for raw in ontology.classes})
        return counts

    def _add_labels(self, place: _Place, labels: Labels, objects: Any) -> None:
        kind, label = labels.kind, labels.ontology.label
        if kind.numbering == "none":
            return
        counts = self._classes(place, kind, labels.model, labels.ontology)
        is_semantic = labels.dense and kind.numbering == "semantic"
        sizes = (
            labels.dense.class_sizes if labels.dense and is_semantic else Counter([item.class_id for item in objects])
        )
        for raw, number in sizes.items():
            name = "void" if is_semantic and raw == 255 and raw not in labels.ontology.classes else label(raw)
            counts[name] = counts.get(name, 0) + number
        if not is_semantic:
            title = _title(kind, labels.model)
            self._values[place, title, "objects_per_frame"].append(len(objects))
            for name, value_of in MEASURES.get(kind.key, {}).items():
                self._values[place, title, name].extend(map(value_of, objects))

    def _add_boxes(self, frames: list[Frame], model: str) -> None:
        labels = next(
            found for frame in frames for found in frame.labels if (found.kind.key, found.model) == (BOXES, model)
        )
        distinct = distinct_boxes(frames, model) or []
        boxes = [counted.item for counted in distinct]
        self._add_labels(_WHOLE, labels, boxes)
        if not model:
            cameras = {id(found) for frame in frames if frame.datum.type == "image" for found in frame.labels}
            centres = ((item.box.pose.translation, id(owner) in cameras) for item, owner in distinct)
            places = ((at.z, -at.x) if in_camera else (at.x, at.y) for at, in_camera in centres)
            add(branch(self._tally, *_WHOLE, "birds_eye"), birds_eye(places))
            by_class = defaultdict(list)
            for item in boxes:
                by_class[labels.ontology.label(item.class_id)].append(
                    (item.box.length, item.box.width, item.box.height)
                )
            for name, sizes in by_class.items():
                moments = {
                    axis: Moments.of(values)._asdict() for axis, values in zip(SIZES, np.array(sizes).T, strict=True)
                }
                add(branch(self._tally, *_WHOLE, "box_sizes", name), moments)


def tally_tracks(tracks: Iterable[Track]) -> Tally:
    """What a whole scene's tracks add to its tally."""
    lengths = defaultdict(list)
    for track in tracks:
        lengths[track.annotation].append(track.count)
    histograms = {key: {"track_length": binned("track_length", counts)} for key, counts in lengths.items()}
    return {"whole": {"tracks": {key: len(counts) for key, counts in lengths.items()}, "histograms": histograms}}
