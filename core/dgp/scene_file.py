"""Opens and parses a scene's JSON and its ontology files.

A scene is read within the boundary of its dataset, once for all the pieces that a process works on, and in little more
room than its text takes.
"""

import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from cachetools import LRUCache, cached

from ..errors import DataError
from ..limits import MB
from ..model.labels import OntologyClass
from ..model.sample import SENSOR_TYPES, SensorType
from ..schema.records import Record, fold, from_json, load_json, parse
from ..storage.files import Files, version
from ..storage.links import Boundary
from .kinds import kinds_of
from .label_files import sidecar
from .selection import SceneRef

T = TypeVar("T")
_SCENE, _DATUM = "dgp.proto.Scene", "dgp.proto.Datum"
KEPT_PARSED = 1000
SENSOR_FOLDERS = {"image": "rgb", "point_cloud": "point_cloud", "radar_point_cloud": "radar_point_cloud"}


class Datums(Sequence[Record]):
    """`Scene.data`. All are checked at once, but if over `KEPT_PARSED` they stay text, to be parsed again when used."""

    def __init__(self, texts: Sequence[msgspec.Raw], url: str, unknown: list[str]) -> None:
        self.keys: list[str] = []
        self._url = url
        self._items: list[Record | msgspec.Raw] = []
        for text in texts:
            record = self._parse(text, unknown)
            self.keys.append(record.key)
            self._items.append(record if len(texts) <= KEPT_PARSED else text)

    def _parse(self, text: msgspec.Raw, unknown: list[str] | None = None) -> Record:
        return from_json(_DATUM, msgspec.json.decode(text), self._url, unknown)

    @cached_property
    def positions(self) -> dict[str, int | None]:
        positions: dict[str, int | None] = {}
        for position, key in enumerate(self.keys):
            first = positions.setdefault(key, position)
            if first is not None and first != position and self[first] != self[position]:
                positions[key] = None
        return positions

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, position: Any) -> Any:
        item = self._items[position]
        return self._parse(item) if isinstance(item, msgspec.Raw) else item


def parse_scene(data: bytes, url: str, unknown: list[str]) -> Record:
    """The `Scene` record, whose `data`, if it has any, is `Datums`."""
    try:
        fields, texts = {}, None
        for name, text in load_json(data, url, dict[str, msgspec.Raw]).items():
            if fold(name) == "data" and (listed := msgspec.json.decode(text, type=list[msgspec.Raw] | None)):
                fields[name], texts = [], listed
            else:
                fields[name] = msgspec.json.decode(text)
        record = from_json(_SCENE, fields, url, unknown)
        if texts:
            vars(record)["data"] = Datums(texts, url, unknown)
        return record
    except (DataError, msgspec.DecodeError, RecursionError):
        parse(_SCENE, data, url)  # Only a parse of the whole can say where in the file the fault is.
        raise


class DatumContent(NamedTuple):
    """What an entry of `Scene.data` holds: its sensor's message, and the stored paths of its file and its labels."""

    type: SensorType
    message: Record
    path: str
    annotations: dict[int, str]


def datum_content(datum: Record) -> DatumContent | None:
    for type_ in SENSOR_TYPES:
        if datum.datum.has(type_):
            message = getattr(datum.datum, type_)
            if type_ != "file_datum":
                return DatumContent(type_, message, message.filename, message.annotations)
            annotations = {number: file.filename for number, file in message.annotations.items()}
            return DatumContent(type_, message, message.datum.filename, annotations)
    return None


def ontology_path(stem: str) -> str:
    """Some writers store the file's whole name."""
    return f"ontology/{stem.removesuffix('.json')}.json"


def calibration_path(key: str) -> str:
    return f"calibration/{key}.json"


def named_paths(scene: Record) -> dict[str, str]:
    """The stored path of each file that a scene names, with the path that it would have in the usual layout."""
    small = [ontology_path(stem) for stem in scene.ontologies.values() if stem]
    small += [calibration_path(key) for key in sorted({sample.calibration_key for sample in scene.samples}) if key]
    named = {path: path for path in small}
    for datum in scene.data:
        if not (content := datum_content(datum)):
            continue
        labels = [(kind.key, path) for kind, path in kinds_of(content.annotations)]
        for folder, path in [(SENSOR_FOLDERS.get(content.type, "files"), content.path), *labels]:
            named[path] = f"{folder}/{datum.id.name}/{path.rpartition('/')[2]}"
            if folder == "instance_segmentation_2d":
                named[sidecar(path)] = sidecar(named[path])
    return named


class ParsedFile(NamedTuple, Generic[T]):
    """`unknown` names the JSON fields that DGP does not have."""

    data: bytes
    value: T
    unknown: list[str]


# The long scene that was opened last, and its autolabels, by their fingerprint and URL. A file that was not as the
# fingerprint has it comes with the version that was read.
_kept: dict[tuple[str, str], tuple[ParsedFile[Record], str | None]] = {}


def open_scene(ref: SceneRef, files: Files, boundary: Boundary | None) -> ParsedFile[Record]:
    """Links may lead into the real folder of a scene JSON, so one that lies outside must first prove to be a scene."""
    if not boundary or not (refusal := boundary.refusal(ref.url)):
        return read_scene(ref, files, boundary)
    try:
        found = read_scene(ref, files, None)
    except DataError as error:
        raise (error if error.fault == "missing" else refusal) from None  # A parser's complaint quotes the file.
    if not (found.value.has("samples") or found.value.has("data")):
        raise refusal
    boundary.admit_folder_of(ref.url)
    return found


def read_scene(ref: SceneRef, files: Files, boundary: Boundary | None) -> ParsedFile[Record]:
    """One that was kept still counts as read, so that the work is the same whichever process does it."""
    fingerprint, dependencies = ref.fingerprint.digest, files.dependencies
    found, version_read = _kept.get((fingerprint, ref.url), (None, None))
    if found and (version_read is None or version_read == version(ref.url)):
        files.require_inside(ref.url, boundary)
        files.depend_on(ref.url)
        files.count_as_read(len(found.data))
        return found
    for key in [key for key in list(_kept) if key[0] != fingerprint]:
        _kept.pop(key, None)
    data, unknown = files.read(ref.url, boundary), []
    found = ParsedFile(data, parse_scene(data, ref.url, unknown), unknown)
    if not any(map(found.value.has, ("samples", "data", "name"))):
        raise DataError("is not a DGP scene: it has no samples, data or name", ref.url, "structure")
    if fingerprint and len(found.value.data) > KEPT_PARSED:
        _kept[fingerprint, ref.url] = found, dependencies.versions.get(ref.url) if dependencies else None
    return found


@cached(LRUCache(4 * MB, lambda parsed: len(parsed.data)), key=lambda data, _: data, lock=threading.Lock())
def parse_ontology(data: bytes, url: str) -> ParsedFile[tuple[OntologyClass, ...]]:
    """Each scene has a copy of the same few files, so they are cached."""
    unknown: list[str] = []
    classes = tuple(_classes(load_json(data, url), url, unknown))
    named: dict[int, str] = {}
    for item in classes:
        if named.setdefault(item.id, item.name) != item.name:
            raise DataError(f"gives the id {item.id} to both {named[item.id]} and {item.name}", url, "structure")
    return ParsedFile(data, classes, unknown)


def _classes(value: object, url: str, unknown: list[str]) -> Iterator[OntologyClass]:
    rgb = attrgetter("r", "g", "b")
    if isinstance(value, dict) and {"nametoid", "idtoname"} & set(map(fold, value)):
        old = from_json("dgp.proto.Ontology", value, url, unknown)
        names = {number: name for name, number in old.name_to_id.items()} | dict(old.id_to_name)
        for raw, name in names.items():
            color = rgb(old.colormap[raw]) if raw in old.colormap else (0, 0, 0)
            yield OntologyClass(raw, name, old.isthing.get(raw, False), old.supercategory.get(raw, ""), color)
    else:
        for item in from_json("dgp.proto.v2.Ontology", value, url, unknown).items:
            yield OntologyClass(item.id, item.name, item.isthing, item.supercategory, rgb(item.color))
