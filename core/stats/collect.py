"""Gathers the tally of a range of one scene's samples."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ..dgp.label_columns import Track
from ..dgp.reader import selected_ontologies
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..model.boxes import Boxes
from ..model.images import ImageFile
from ..model.labels import BOXES_3D, VOID, Kind, Labels, Ontology, label_name
from ..model.sample import Cloud, Datum, Frame, LoadedSample, Payload, Sample, counted_boxes
from .tally import SIZES, Channels, Moments, Tally, add, binned, birds_eye, branch, measure_pixels, measures, merge

SECTIONS = {
    "image": "images",
    "point_cloud": "point_clouds",
    "radar_point_cloud": "radar_point_clouds",
    "file_datum": "files",
}

_Place = tuple[str, ...]
_WHOLE: _Place = ("whole",)


PixelWatcher = Callable[[Datum, np.ndarray], None]


def _measure(datum: Datum, payload: Payload, watch_pixels: PixelWatcher | None) -> Channels:
    """The moments of each channel: R, G and B on the 0..255 scale for an image, and none for a file datum."""
    if isinstance(payload, Cloud):
        return {name: Moments.of(values) for name, values in payload.channels.items()}
    if not isinstance(payload, ImageFile):
        return {}
    channels = measure_pixels(pixels := payload.rgb())
    if watch_pixels:
        watch_pixels(datum, np.ascontiguousarray(pixels))
    return channels


def _class_section(kind: Kind, model: str) -> str:
    if model:
        return "autolabels"
    return f"class_{kind.unit}" if kind.numbering == "semantic" else "classes"


class Collector:
    """The tally has `scenes`, `samples`, a branch for each sensor under `sensors`, and `whole` for labels over all."""

    def __init__(
        self, scene: Scene, selection: Selection, first: bool, watch_pixels: PixelWatcher | None = None
    ) -> None:
        self._scene, self._watch_pixels = scene, watch_pixels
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
            add(branch(self._tally, *place), {"datums": 1, "labelled": {found.name: 1 for found in frame.labels}})
            for labels in frame.labels:
                titles.add(labels.name)
                if labels.kind.key == BOXES_3D:
                    models.add(labels.model)
                for where in [place] if labels.kind.key == BOXES_3D else [place, _WHOLE]:
                    self._add_labels(where, labels)
        add(branch(self._tally, *_WHOLE, "labelled"), dict.fromkeys(titles, 1))
        for model in models:
            self._add_boxes(loaded, model)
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
                channels = _measure(datum, payload, self._watch_pixels)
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
        title = label_name(model, kind.key)
        counts = branch(self._tally, *place, _class_section(kind, model), title)
        if (place, title) not in self._listed:
            self._listed.add((place, title))
            add(counts, {ontology.label(raw): 0 for raw in ontology.classes})
        return counts

    def _add_labels(self, place: _Place, labels: Labels) -> None:
        kind, label = labels.kind, labels.ontology.label
        if kind.numbering == "none":
            return
        counts = self._classes(place, kind, labels.model, labels.ontology)
        is_semantic = labels.dense and kind.numbering == "semantic"
        sizes = labels.dense.class_sizes if labels.dense and is_semantic else Counter(labels.class_ids)
        for raw, number in sizes.items():
            name = "void" if is_semantic and raw == VOID and raw not in labels.ontology.classes else label(raw)
            counts[name] = counts.get(name, 0) + number
        if not is_semantic:
            for name, values in measures(labels).items():
                self._values[place, labels.name, name].extend(values)

    def _add_boxes(self, loaded: LoadedSample, model: str) -> None:
        frames = loaded.frames
        labels = next(found for frame in frames if (found := frame.find(BOXES_3D, model)))
        distinct = [(frame, file.boxes.take(flags)) for frame, file, flags in counted_boxes(frames, model)]
        boxes = Boxes.joined([part for _, part in distinct])
        self._add_labels(_WHOLE, replace(labels, objects=boxes))
        if not model:
            for frame, part in distinct:
                if part:
                    self._add_centres(loaded.sample, frame.datum, part.centres)
            by_class = defaultdict(list)
            for position, class_id in enumerate(boxes.class_ids):
                by_class[labels.ontology.label(class_id)].append(position)
            for name, positions in by_class.items():
                sides = zip(SIZES, boxes.sizes[positions].T, strict=True)
                moments = {axis: Moments.of(values)._asdict() for axis, values in sides}
                add(branch(self._tally, *_WHOLE, "box_sizes", name), moments)

    @np.errstate(all="ignore")
    def _add_centres(self, sample: Sample, datum: Datum, centres: np.ndarray) -> None:
        """Counts boxes in the view from above. `centres` are N x 3, in the datum's frame."""
        if pose := sample.upright_from_sensor(datum, self._scene.calibration(sample.calibration_key)):
            add(branch(self._tally, *_WHOLE, "birds_eye"), birds_eye(pose.apply(centres)[:, :2].tolist()))


def track_lengths(tracks: Iterable[Track]) -> Tally:
    """The number of samples of each instance, by annotation key."""
    lengths: Tally = {}
    for track in tracks:
        branch(lengths, track.annotation)[str(track.instance_id)] = track.count
    return lengths


def tally_tracks(lengths: Tally) -> Tally:
    """What the `track_lengths` of a whole scene add to its tally."""
    histograms = {key: {"track_length": binned("track_length", [*counts.values()])} for key, counts in lengths.items()}
    return {"whole": {"tracks": {key: len(counts) for key, counts in lengths.items()}, "histograms": histograms}}


def with_parts_joined(tally: Tally) -> Tally:
    """Counts each divided scene, and each of its tracks, once, however many of its parts a tally holds."""
    divided = tally.get("divided", {})
    return merge([tally, {"scenes": len(divided)}, *map(tally_tracks, divided.values())])
