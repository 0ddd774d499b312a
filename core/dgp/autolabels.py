"""Writes a model's predictions as autolabels: `<root>/<scene's folder name>/autolabels/<model>/`.

Label files are named by their contents, so any worker may write them, any number of times. The model's `scene.json`
then lists them, and is replaced in one step.
"""

import math
import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache

from .. import storage
from ..errors import DataError, UsageError
from ..limits import MB
from ..merging import grouped
from ..model.dense import Dense
from ..model.images import ImageFile
from ..model.labels import VOID, Kind, LabelFile, Labels, O, Ontology, OntologyClass
from ..model.objects import SCORE, Box2D, Box3D, Figure, Object
from ..model.sample import CLOUD_TYPES, Cloud, Datum
from ..schema.records import Record
from ..storage import urls
from ..storage.files import version
from .kinds import KINDS
from .reader import read_payload
from .scene import Scene
from .scene_file import datum_content, parse_scene
from .selection import SceneRef
from .writer.messages import Encoded, add_ontology, annotations_field, json_bytes, record_message
from .writer.sample import add_labels, autolabel_folder, dense_labels, object_labels

Classes = Sequence[str] | Mapping[int, str] | Ontology

_KEPT_BYTES = 16 * MB
_MODEL_NAME = re.compile(r"\w[\w.+-]*")
_OBJECT_TYPES = {"bounding_box_2d": Box2D, "bounding_box_3d": Box3D, "classification": Object}


@dataclass(frozen=True)
class Prediction:
    """What a model found in one datum, for one annotation key.

    `labels` are objects such as `Box2D` or `Box3D`; an array, for a mask or a depth map; or a `Dense` with its
    `instances`. `scores` has a number for each object or instance, which becomes its attribute `score`.
    """

    scene: SceneRef
    sample: int
    sensor: str
    key: str
    labels: Sequence[Object] | np.ndarray | Dense
    scores: Sequence[float] | np.ndarray | None = None


class StoredPrediction(NamedTuple):
    """A prediction whose file is written. `shape` is that of its values, if it has one for every pixel or point.

    If it lists only some points, `last_point` is the highest of their indices.
    """

    scene: SceneRef
    sample: int
    sensor: str
    key: str
    path: str
    shape: tuple[int, ...] | None = None
    last_point: int | None = None


def write_autolabels(
    predictions: Iterable[Prediction], root: str | os.PathLike[str], model: str, classes: Classes
) -> list[str]:
    """Writes predictions for any scenes, and gives the URL of each scene's `scene.json`.

    `classes` names the class ids: a list counts from 0. What the model already has for other datums or keys stays, so
    a scene may be written in several calls, even at the same time.
    """
    writer = AutolabelWriter(root, model, classes)
    by_folder = grouped((writer.folder(prediction.scene), writer.store(prediction)) for prediction in predictions)
    return [writer.publish(stored) for stored in by_folder.values()]


class AutolabelWriter:
    """`store` each prediction, and then `publish` those of each `folder`. Both are safe to repeat."""

    def __init__(self, root: str | os.PathLike[str], model: str, classes: Classes) -> None:
        if not _MODEL_NAME.fullmatch(model):
            raise UsageError(f"a model's name has only letters, digits and _ . + -, so it cannot be {model!r}")
        self._root, self._model, self._ontology = urls.given(root), model, _as_ontology(classes)
        storage.require_writable(self._root)

    def folder(self, scene: SceneRef) -> str:
        if scene.sharing > 1:
            raise UsageError(f"{scene.folder} holds several scenes, and DGP finds autolabels by a scene's folder")
        return urls.join(self._root, f"{urls.name(scene.folder)}/{autolabel_folder(self._model)}")

    def store(self, prediction: Prediction) -> StoredPrediction:
        scene, sample, sensor, key = prediction.scene, prediction.sample, prediction.sensor, prediction.key
        try:
            labels = encode_labels(key, prediction.labels, self._ontology, prediction.scores)
        except DataError as error:
            raise UsageError(f"the {key} of {scene.name}, sample {sample}, {sensor}: {error.reason}") from None
        files: Encoded = {}
        path = add_labels(files, labels, sensor)
        self._write(scene, files)
        stored, given = StoredPrediction(scene, int(sample), sensor, key, path), prediction.labels
        if isinstance(given, Dense) and given.point_index is not None:
            return stored._replace(last_point=max(given.point_index.tolist(), default=None))
        if dense := labels.dense:
            return stored._replace(shape=dense.values.shape if labels.kind.unit == "pixels" else (dense.values.size,))
        return stored

    def publish(self, predictions: Iterable[StoredPrediction]) -> str:
        """Adds them to the model's `scene.json`, and gives its URL. The labels of other datums or kinds stay."""
        stored = list(predictions)
        ref = stored[0].scene
        url = urls.join(self.folder(ref), "scene.json")
        if other := next((item.scene for item in stored if item.scene.url != ref.url), None):
            raise _shared_folder(url, ref.name, other.name)
        source_version = version(ref.url)
        with _last_lock:
            known = _last_written.get((url, ref.url, ref.roots, source_version))
        known = known or _ModelScene.empty(Scene(ref))
        paths, files = _by_datum(known.source, stored), {}
        classed = [KINDS[item.key].number for item in stored if KINDS[item.key].numbering != "none"]
        ontologies = dict.fromkeys(classed, add_ontology(files, self._ontology)) if classed else {}
        while True:  # Another round means that another writer has finished.
            found = storage.read_versioned(url)
            old_paths, old_ontologies = known.listed_in(found and found.data, url)
            changed = {number for number, stem in ontologies.items() if old_ontologies.get(number) != stem}
            kept = (number for key, own in old_paths.items() for number in own if number not in paths.get(key, ()))
            if changed and not changed.isdisjoint(kept):
                advice = "write them all again in one go, or use another name for the model"
                raise UsageError(f"{url} has labels of other classes for some datums; {advice}")
            merged = old_paths | {key: old_paths.get(key, {}) | own for key, own in paths.items()}
            updated = known.listing(merged, old_ontologies | ontologies)
            if updated.ontologies != old_ontologies:
                self._write(ref, files)
            if storage.write_if(url, updated.data, found.version if found else None):
                with _last_lock:
                    _last_written[url, ref.url, ref.roots, source_version] = updated
                return url

    def _write(self, scene: SceneRef, files: Encoded) -> None:
        for path, data in files.items():
            storage.write(urls.join(self.folder(scene), path), data)


def _as_ontology(classes: Classes) -> Ontology:
    if isinstance(classes, Ontology):
        return classes
    names = dict(classes if isinstance(classes, Mapping) else enumerate(classes))
    if isinstance(classes, str) or len(set(names.values())) < len(names):
        raise UsageError(f"classes are a list of different names, or a dict of ids and names, not {classes!r}")
    return Ontology(OntologyClass(raw, name, True, "", (0, 0, 0)) for raw, name in names.items())


def encode_labels(
    key: str,
    given: Sequence[Object] | np.ndarray | Dense,
    ontology: Ontology,
    scores: Sequence[float] | np.ndarray | None = None,
) -> Labels:
    """Labels that a user's code made. Raises `DataError` for any that DGP cannot hold, or whose class has no name."""
    kind = KINDS.get(key)
    if not kind or not (kind.decode or kind.read_objects):
        keys = (key for key, kind in KINDS.items() if kind.decode or kind.read_objects)
        raise DataError(f"no such key can be written; there are: {', '.join(keys)}")
    if not isinstance(given, np.ndarray | Dense):
        labels = _encode_objects(kind, _scored(given, scores), ontology)
    elif kind.decode:
        dense = given if isinstance(given, Dense) else Dense(given)
        if dense.point_index is not None and dense.point_index.shape != dense.values.shape:
            raise DataError(f"there are {dense.point_index.size} point indices for {dense.values.size} values")
        dense = replace(dense, instances=_scored(dense.instances, scores), points=[])
        labels = dense_labels(kind, dense, ontology)
    else:
        raise DataError("these labels are a list of objects, not an array")
    if not (labels.dense and labels.dense.sidecar):  # Reading back refuses what DGP cannot hold, like a negative width.
        kind.load(LabelFile(labels.url, labels.encoded, ontology, lambda _: b"{}", []), None)
    used = {item.class_id for item in labels.objects} | set(labels.dense.class_sizes if labels.dense else ())
    if unknown := used - {*ontology.classes, None, VOID if kind.numbering == "semantic" else None}:
        raise DataError(f"`classes` has no name for the class ids {', '.join(sorted(map(str, unknown)))}")
    return labels


def _encode_objects(kind: Kind, objects: Sequence[Object], ontology: Ontology) -> Labels:
    expected = _OBJECT_TYPES.get(kind.key, Figure)
    if not kind.read_objects or any(type(item) is not expected for item in objects):
        raise DataError(f"these labels are {f'a list of {expected.__name__}' if kind.read_objects else 'an array'}")
    for item in objects:
        if isinstance(item, Box2D | Box3D) and not str(item.instance_id).removesuffix(".0").isdigit():
            advice = "number the tracks from 1, and keep their own ids in `attributes`"
            raise DataError(f"an instance_id is a whole number from 0, and one is {item.instance_id!r}; {advice}")
    return object_labels(kind, list(map(_with_area, objects)), ontology)


def _with_area(item: Object) -> Object:
    """Unless it is given, a 2D box's area is that of its whole pixels. COCO's metrics sort boxes by it."""
    if isinstance(item, Box2D) and math.isfinite(item.width + item.height + item.area):
        return msgspec.structs.replace(item, area=round(item.area) or round(item.width) * round(item.height))
    return item


def _scored(objects: Sequence[O], scores: Sequence[float] | np.ndarray | None) -> list[O]:
    if scores is None:
        return list(objects)
    if len(scores) != len(objects):
        raise DataError(f"there are {len(scores)} scores for {len(objects)} objects")
    return [
        msgspec.structs.replace(item, attributes={**item.attributes, SCORE: repr(float(score))})
        for item, score in zip(objects, scores, strict=True)
    ]


# The path of each label file, by its datum's key and then its annotation number.
_Paths = dict[str, dict[int, str]]


def _by_datum(scene: Scene, stored: Iterable[StoredPrediction]) -> _Paths:
    paths: _Paths = {}
    for item in stored:
        where = f"{scene.ref.name}, sample {item.sample}"
        datums = scene.sample(item.sample).datums if 0 <= item.sample < len(scene) else []
        datum = next((datum for datum in datums if datum.sensor.lower() == item.sensor.lower()), None)
        if datum is None:
            there = f"it has: {', '.join(d.sensor for d in datums)}" if datums else f"there are {len(scene)} samples"
            raise UsageError(f"{where} has no datum of {item.sensor}; {there}")
        if KINDS[item.key].decode and (mismatch := _size_mismatch(item, scene, datum)):
            raise UsageError(f"the {item.key} of {where}, {item.sensor} {mismatch}")
        if paths.setdefault(datum.key, {}).setdefault(KINDS[item.key].number, item.path) != item.path:
            raise UsageError(f"{where}, {item.sensor} has two different predictions of {item.key}; give them as one")
    return paths


def _size_mismatch(item: StoredPrediction, scene: Scene, datum: Datum) -> str | None:
    """Says how labels of pixels or points fail to fit their datum. Only a cloud's own file tells its size."""
    unit = KINDS[item.key].unit
    if datum.type not in (CLOUD_TYPES if unit == "points" else ("image",)):
        return f"labels {unit}, which that sensor does not have"
    payload = datum if datum.width else read_payload(scene, datum)
    if isinstance(payload, Datum | ImageFile) and item.shape != (payload.height, payload.width):
        return f"has the shape {item.shape}, and the image {(payload.height, payload.width)}"
    if isinstance(payload, Cloud) and item.shape and item.shape != (payload.points,):
        return f"has {item.shape[0]:,} values, and the cloud {payload.points:,} points"
    if isinstance(payload, Cloud) and item.last_point is not None and item.last_point >= payload.points:
        return f"labels point {item.last_point:,}, and the cloud has {payload.points:,} points"
    return None


def _shared_folder(url: str, one: str, other: str) -> UsageError:
    return UsageError(f"{url} would serve both {one} and {other}, whose folders have one name; give each its own root")


class _ModelScene(NamedTuple):
    """A model's `scene.json`, in parts, so that adding a few labels encodes only their datums.

    dgp pairs datums by their position, so `datums` has all of the source's, even those that no sample lists. `head` has
    the other fields, `ontologies` are hashes by annotation number, and `data` is the whole file, if there is one.
    """

    source: Scene
    head: dict[str, msgspec.Raw]
    datums: list[msgspec.Raw]
    paths: _Paths
    ontologies: dict[int, str]
    data: bytes = b""

    @classmethod
    def empty(cls, source: Scene) -> "_ModelScene":
        fields = {name: value for name, value in vars(source.record).items() if name != "data"}
        head = {name: msgspec.Raw(json_bytes(record_message(value, name))) for name, value in fields.items()}
        return cls(source, head, [_datum_json(datum, {}) for datum in source.record.data], {}, {})

    def listed_in(self, data: bytes | None, url: str) -> tuple[_Paths, dict[int, str]]:
        """The paths and ontologies that the file has now. It is parsed only if another writer has changed it."""
        if data is None:
            return {}, {}
        if data and data == self.data:
            return self.paths, self.ontologies
        scene, earlier, paths = self.source, parse_scene(data, url, []), {}
        has_other_datums = earlier.data and scene.positions.keys().isdisjoint(earlier.data.keys)
        if not scene.is_copied_by(earlier) or has_other_datums:
            raise _shared_folder(url, scene.ref.name, f"the scene that it is for now ({earlier.name or 'unnamed'})")
        for datum in earlier.data:
            if (content := datum_content(datum)) and content.annotations and datum.key in scene.positions:
                paths.setdefault(datum.key, {}).update(content.annotations)
        return paths, dict(earlier.ontologies)

    def listing(self, paths: _Paths, ontologies: dict[int, str]) -> "_ModelScene":
        """The file that lists exactly these."""
        datums = list(self.datums)
        for position, key in enumerate(self.source.datum_keys):
            if paths.get(key) != self.paths.get(key):
                datums[position] = _datum_json(self.source.record.data[position], paths.get(key, {}))
        stems = {str(number): stem for number, stem in ontologies.items()}
        data = json_bytes(self.head | {"data": datums, "ontologies": stems})
        return self._replace(datums=datums, paths=paths, ontologies=ontologies, data=data)


def _datum_json(datum: Record, paths: Mapping[int, str]) -> msgspec.Raw:
    message = record_message(datum)
    for type_, value in message.get("datum", {}).items():
        value |= annotations_field(type_, paths)
    return msgspec.Raw(json_bytes(message))


# The files that this process wrote last, by their URL and their source's. A larger one is kept by itself.
_last_written: LRUCache[object, _ModelScene] = LRUCache(_KEPT_BYTES, lambda kept: min(len(kept.data), _KEPT_BYTES))
_last_lock = threading.Lock()
