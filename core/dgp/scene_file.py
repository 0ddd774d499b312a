"""Parses a scene file in little more room than its text takes, however long the scene is."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from ..errors import DataError
from ..model.sample import SENSOR_TYPES, SensorType
from ..schema.records import Record, fold, from_json, load_json, parse
from .dense import sidecar
from .kinds import kinds_of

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
        """Keys and their positions; `None` for a key that differing datums share."""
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
