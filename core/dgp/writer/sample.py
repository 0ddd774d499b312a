"""A sample's files. Samples are encoded one by one, on any worker, and the scene's JSON is made of their entries."""

from collections.abc import Mapping

import msgspec

from ...model.cloud import Cloud
from ...model.images import ImageFile
from ...model.labels import Labels
from ...model.sample import Calibrations, Frame, LoadedSample, SensorType
from ...storage import urls
from ..dense import sidecar
from ..scene_file import SENSOR_FOLDERS
from .messages import Encoded, Message, add_hashed, calibration_message, pose_message
from .paths import FileNamer, autolabel_folder
from .payloads import channel_fields, cloud_bytes

_IMAGE_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "tiff": (".tif", ".tiff")}


class DatumEntry(msgspec.Struct, kw_only=True):
    """`value` is its message without annotations. Those are by model ("" for its own) and annotation number."""

    sensor: str
    type: SensorType
    key: str
    position: int
    timestamp: int | None
    log: str
    value: Message
    annotations: dict[str, dict[int, str]]


class SampleEntry(msgspec.Struct, kw_only=True):
    """What a scene's JSON needs of a sample. `position` is the model's, by which agents refer to it."""

    position: int
    timestamp: int | None
    log: str
    calibration_key: str
    metadata: Message
    datums: list[DatumEntry]


def encode_sample(
    loaded: LoadedSample, calibrations: Calibrations, sources: Mapping[str, str] | None = None
) -> tuple[SampleEntry, Encoded]:
    """A sample's entry and its files, by their paths in the scene's folder. Samples may give the same file.

    Each frame becomes a datum with the frame's labels. One without a payload stays, and names a file that is absent.
    A file goes where its URL says, if that is a path in a sub-folder: from the scene, or from the folder in `sources`
    of its model ("" for the scene's own files). Any other is named by its hash.
    """
    sample, files = loaded.sample, {}
    frames = sorted(loaded.frames, key=lambda frame: frame.datum.position)
    entry = SampleEntry(
        position=sample.position,
        timestamp=sample.timestamp,
        log=sample.log,
        calibration_key=add_hashed(files, "calibration/", calibration_message(calibrations)) if calibrations else "",
        metadata=dict(sample.metadata),
        datums=[_add_datum(files, frame, sources or {}) for frame in frames],
    )
    return entry, files


def _add_datum(files: Encoded, frame: Frame, sources: Mapping[str, str]) -> DatumEntry:
    datum = frame.datum
    data, suffix = _payload_file(frame)
    namer = FileNamer(sources.get("", ""), SENSOR_FOLDERS.get(datum.type, "files"), datum.sensor)
    path = namer.path(frame.url or datum.path, data, suffix)
    if data is not None:
        files[path] = data
    annotations: dict[str, dict[int, str]] = {}
    for labels in frame.labels:
        namer = FileNamer(sources.get(labels.model, ""), labels.kind.key, datum.sensor)
        annotations.setdefault(labels.model, {})[labels.kind.number] = add_labels(files, labels, namer)
    return DatumEntry(
        sensor=datum.sensor,
        type=datum.type,
        key=datum.key,
        position=datum.position,
        timestamp=datum.timestamp,
        log=datum.log,
        value=_value(frame, path),
        annotations=annotations,
    )


def _payload_file(frame: Frame) -> tuple[bytes | None, str]:
    """Its bytes, and the extension that they need if its name has another."""
    payload = frame.payload
    if isinstance(payload, ImageFile):
        fitting = _IMAGE_SUFFIXES.get(payload.format, (f".{payload.format}",))
        return payload.encoded, "" if urls.suffix(frame.url or frame.datum.path) in fitting else fitting[0]
    if isinstance(payload, Cloud):
        return (payload.encoded, "") if payload.encoded else (cloud_bytes(payload), ".npz")
    return payload, ""


def add_labels(files: Encoded, labels: Labels, namer: FileNamer) -> str:
    """Adds their file, and any sidecar. Gives the path that their scene, or their model's, stores."""
    folder, listing = autolabel_folder(labels.model), labels.dense and labels.dense.sidecar
    path = namer.path(labels.url, labels.encoded + (listing or b""))
    files[folder + path] = labels.encoded
    if listing:
        files[folder + sidecar(path)] = listing
    return path


def _value(frame: Frame, path: str) -> Message:
    datum, payload = frame.datum, frame.payload
    if datum.type == "file_datum":
        return {"datum": {"filename": path, **({"schema": dict(datum.metadata)} if datum.metadata else {})}}
    value: Message = {"filename": path}
    if datum.metadata:
        value["metadata"] = dict(datum.metadata)
    if datum.pose:
        value["pose"] = pose_message(datum.pose, datum.pose_frame)
    if isinstance(payload, ImageFile) and not (datum.width or datum.height):
        return value | {"width": payload.width, "height": payload.height, "channels": payload.channels}
    if datum.type == "image":
        return value | {"width": datum.width, "height": datum.height, "channels": datum.depth}
    if isinstance(payload, Cloud) and not payload.encoded:
        return value | channel_fields(datum.type, list(payload.channels))
    return value | channel_fields(datum.type, datum.channels)
