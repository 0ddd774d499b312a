"""DGP's small messages as JSON, and the files that are named by their hash."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import msgspec
import numpy as np

from ...model.camera import Camera
from ...model.labels import Ontology
from ...model.pose import Pose
from ...model.sample import Calibrations, SceneInfo
from ...schema.records import EPOCH, Record

Message = dict[str, object]
# The bytes of files, by their paths.
Encoded = dict[str, bytes]

# Of the types that dgp's loader accepts as metadata, only this one holds free text and nothing else.
_TEXT_TYPE = "type.googleapis.com/dgp.proto.ParallelDomainSampleMetadata"
_PINHOLE = ("fx", "fy", "cx", "cy")
_ENCODER = msgspec.json.Encoder(order="sorted", enc_hook=np.generic.item)


def sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def text_metadata(values: Mapping[str, str]) -> Message:
    """A value for the `metadata` of a scene, a sample or a datum, which has these as its `attributes`."""
    return {"@type": _TEXT_TYPE, "attributes": dict(values)}


def json_bytes(message: object, indented: bool = False) -> bytes:
    """Indenting doubles the size, so it is kept for the few files that people open."""
    data = _ENCODER.encode(message)
    return msgspec.json.format(data, indent=2) if indented else data


def add_hashed(files: Encoded, prefix: str, message: Message, indented: bool = True) -> str:
    """Adds the file `<prefix><hash>.json`, and gives the hash."""
    data = json_bytes(message, indented)
    digest = sha1(data)
    files[f"{prefix}{digest}.json"] = data
    return digest


def number(value: float) -> float | str:
    """JSON has no numbers that are not finite, so protobuf spells them as text."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def rfc3339(microseconds: int) -> str:
    return (EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds").replace("+00:00", "Z")


def record_message(value: object, field: str = "") -> Any:
    """The JSON of a parsed record, or of one of its fields."""
    if isinstance(value, Record):
        return {name: record_message(item, name) for name, item in vars(value).items()}
    if isinstance(value, Mapping):
        return {str(key): record_message(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [record_message(item) for item in value]
    if isinstance(value, int) and field in ("timestamp", "creation_date"):
        return rfc3339(value)
    return number(value) if isinstance(value, float) else value


def datum_id(log: str, name: str, timestamp: int | None, index: int) -> Message:
    message: Message = {"log": log, "name": name, "index": str(index)}
    return message if timestamp is None else message | {"timestamp": rfc3339(timestamp)}


def metadata_field(metadata: Mapping[str, object]) -> Message:
    """It is left out if it is empty."""
    return {"metadata": dict(metadata)} if metadata else {}


def annotations_field(type_: str, paths: Mapping[int, str]) -> Message:
    """The label files of a datum of this type, by annotation number."""
    is_file = type_ == "file_datum"
    return {"annotations": {str(number): {"filename": path} if is_file else path for number, path in paths.items()}}


def header(info: SceneInfo) -> Message:
    """The fields that a `Scene` and an `AgentGroup` share."""
    message: Message = {"name": info.name, "description": info.description, "log": info.log}
    return message if info.creation_date is None else message | {"creation_date": rfc3339(info.creation_date)}


def pose_message(pose: Pose, frame: str = "") -> Message:
    x, y, z, qw, qx, qy, qz = map(number, pose)
    message: Message = {"translation": {"x": x, "y": y, "z": z}, "rotation": {"qw": qw, "qx": qx, "qy": qy, "qz": qz}}
    return message | {"reference_coordinate_system": frame} if frame else message


def add_calibration(files: Encoded, calibrations: Calibrations) -> str:
    """Its lists are parallel, so a sensor without extrinsics has a place only if no sensor has any."""
    placed = [sensor for sensor in calibrations.values() if sensor.extrinsics] or list(calibrations.values())
    message: Message = {
        "names": [sensor.sensor for sensor in placed],
        "extrinsics": [pose_message(sensor.extrinsics) for sensor in placed if sensor.extrinsics],
        "intrinsics": [_intrinsics(sensor.intrinsics or Camera()) for sensor in placed],
    }
    return add_hashed(files, "calibration/", message)


def _intrinsics(camera: Camera) -> Message:
    """Older releases of dgp refuse fields that they lack, so a camera has only those that it uses."""
    fields = msgspec.structs.asdict(camera)
    return {name: number(value) for name, value in fields.items() if value or name in _PINHOLE}


def add_ontology(files: Encoded, ontology: Ontology, folder: str = "") -> str:
    """Adds its file under a scene's or a model's folder, and gives its hash."""
    return add_hashed(files, f"{folder}ontology/", ontology_message(ontology))


def ontology_message(ontology: Ontology) -> Message:
    items = [
        {
            "id": item.id,
            "name": item.name,
            "isthing": item.is_thing,
            "supercategory": item.supercategory,
            "color": dict(zip("rgb", item.color, strict=True)),
        }
        for item in ontology.classes.values()
    ]
    return {"items": items}
