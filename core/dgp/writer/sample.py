"""A sample's files and their paths.

Samples are encoded one by one, on any worker, and the scene's JSON is made of their entries.
"""

import io
import posixpath
import re
import struct
from collections.abc import Mapping
from itertools import takewhile
from typing import Literal
from urllib.parse import quote

import deflate
import msgspec
import numpy as np
from PIL import Image

from ...model.images import ImageFile, read_image
from ...model.labels import Labels
from ...model.sample import Calibrations, Cloud, Frame, LoadedSample, SensorType
from ...schema import enum_numbers
from ...storage import urls
from ..label_files import sidecar
from ..scene_file import SENSOR_FOLDERS
from .messages import Encoded, Message, add_hashed, calibration_message, metadata_field, pose_message, sha1

_HASH = re.compile("[0-9a-f]{40}", re.IGNORECASE)
# What lies in these is found by its place alone.
_RESERVED = ("autolabels", "calibration", "ontology", "feature_ontology", "agent")

_IMAGE_SUFFIXES = {"jpeg": (".jpg", ".jpeg"), "tiff": (".tif", ".tiff")}

_CHANNEL_TYPES = {
    "point_cloud": enum_numbers("dgp.proto.PointCloud.ChannelType"),
    "radar_point_cloud": enum_numbers("dgp.proto.RadarPointCloud.ChannelType"),
}
_EXACT_IN_FLOAT64 = 2**53

# The parts of a ZIP archive. Those that both headers of a member have are its version, flags, method, time, date,
# checksum, stored and full sizes, and the lengths of its name and of its extras.
_ZIP_MEMBER = struct.Struct("<5H3L2H")
_ZIP_END = struct.Struct("<4s4x2H2L2x")
_ZIP_VERSION, _DEFLATED, _FIRST_OF_1980 = 20, 8, 33


def autolabel_folder(model: str) -> str:
    """With its slash. It is empty for a scene's own labels."""
    return f"autolabels/{model}/" if model else ""


def _file_path(url: str, data: bytes | None, source: str, usual: str, sensor: str, suffix: str = "") -> str:
    """A file keeps its path from the folder `source` if that is valid, and is otherwise named by its hash in `usual`.

    `data` is `None` for a file that is absent. `suffix` is for one that may no longer be what its name says.
    """
    stem, stored_suffix = posixpath.splitext(url.removeprefix(f"{source}/") if source else url)
    suffix = suffix or stored_suffix
    parts = stem.split("/")
    if len(parts) < 2 or parts[0].lower() in _RESERVED or not {"", ".", ".."}.isdisjoint(parts):
        folder = quote(sensor, safe=" ").replace(".", "%2E") or "_"
        return f"{usual}/{folder}/{sha1(url.encode() if data is None else data)}{suffix}"
    if data is not None and suffix.lower() == ".json" and _HASH.fullmatch(parts[-1]):
        return "/".join([*parts[:-1], sha1(data) + suffix])
    return stem + suffix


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
    loaded: LoadedSample, calibrations: Calibrations, sources: Mapping[str, str] | None = None, references: bool = False
) -> tuple[SampleEntry, Encoded]:
    """A sample's entry and its files, by their paths in the scene's folder. Samples may give the same file.

    Each frame becomes a datum with the frame's labels. One without a payload stays, and names a file that is absent.
    A file goes where its URL says, if that is a path in a sub-folder: from the scene, or from the folder in `sources`
    of its model ("" for the scene's own files). Any other is named by its hash. With `references`, a frame that
    has a URL and no payload points at that URL.
    """
    sample, files = loaded.sample, {}
    frames = sorted(loaded.frames, key=lambda frame: frame.datum.position)
    entry = SampleEntry(
        position=sample.position,
        timestamp=sample.timestamp,
        log=sample.log,
        calibration_key=add_hashed(files, "calibration/", calibration_message(calibrations)) if calibrations else "",
        metadata=dict(sample.metadata),
        datums=[_add_datum(files, frame, sources or {}, references) for frame in frames],
    )
    return entry, files


def _add_datum(files: Encoded, frame: Frame, sources: Mapping[str, str], references: bool) -> DatumEntry:
    datum = frame.datum
    data, suffix = _payload_file(frame)
    usual = SENSOR_FOLDERS.get(datum.type, "files")
    if references and frame.url and data is None:
        path = frame.url
    else:
        path = _file_path(frame.url or datum.path, data, sources.get("", ""), usual, datum.sensor, suffix)
    if data is not None:
        files[path] = data
    annotations: dict[str, dict[int, str]] = {}
    for labels in frame.labels:
        stored = add_labels(files, labels, datum.sensor, sources.get(labels.model, ""))
        annotations.setdefault(labels.model, {})[labels.kind.number] = stored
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


def add_labels(files: Encoded, labels: Labels, sensor: str, source: str = "") -> str:
    """Adds their file, and any sidecar. Gives the path that their scene, or their model's, stores."""
    folder, listing = autolabel_folder(labels.model), labels.dense and labels.dense.sidecar
    path = _file_path(labels.url, labels.encoded + (listing or b""), source, labels.kind.key, sensor)
    files[folder + path] = labels.encoded
    if listing:
        files[folder + sidecar(path)] = listing
    return path


def _value(frame: Frame, path: str) -> Message:
    datum, payload = frame.datum, frame.payload
    if datum.type == "file_datum":
        return {"datum": {"filename": path, **({"schema": dict(datum.metadata)} if datum.metadata else {})}}
    value: Message = {"filename": path, **metadata_field(datum.metadata)}
    if datum.pose:
        value["pose"] = pose_message(datum.pose, datum.pose_frame)
    if isinstance(payload, ImageFile) and not (datum.width or datum.height):
        return value | {"width": payload.width, "height": payload.height, "channels": payload.channels}
    if datum.type == "image":
        return value | {"width": datum.width, "height": datum.height, "channels": datum.depth}
    channels = list(payload.channels if isinstance(payload, Cloud) and not payload.encoded else datum.channels)
    # `point_format` has the channels up to the first that DGP has no name for. Then `point_fields` has them all.
    value["point_format"] = known = list(takewhile(lambda name: name in _CHANNEL_TYPES[datum.type], channels))
    return value if known == channels else value | {"point_fields": channels}


def npz_bytes(array: np.ndarray, key: str = "data") -> bytes:
    """zipfile can only use zlib, which takes three times as long as libdeflate: most of the time of `convert`."""
    np.save(member := io.BytesIO(), array)
    name, content = f"{key}.npy".encode("ascii"), member.getbuffer()
    stored = deflate.deflate_compress(content, 1)
    sizes = len(stored), len(content), len(name), 0
    fields = _ZIP_MEMBER.pack(_ZIP_VERSION, 0, _DEFLATED, 0, _FIRST_OF_1980, deflate.crc32(content), *sizes)
    header = b"PK\3\4" + fields + name
    directory = b"PK\1\2" + _ZIP_VERSION.to_bytes(2, "little") + fields + bytes(14) + name  # Its offset is 0.
    end = _ZIP_END.pack(b"PK\5\6", 1, 1, len(directory), len(header) + len(stored))
    return b"".join([header, stored, directory, end])


def png_bytes(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def encode_image(pixels: np.ndarray, format_: Literal["jpeg", "png"], url: str = "") -> ImageFile:
    """A camera's payload, from H x W x 3 bytes."""
    if format_ == "png":
        return read_image(png_bytes(pixels), url)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return read_image(file.getvalue(), url)


def cloud_bytes(cloud: Cloud) -> bytes:
    """An .npz file of N x channels, in a type that holds them all: dgp's loader drops a structured array's extras.

    It is structured only if there is no such type, as for times in nanoseconds since 1970.
    """
    columns = list(cloud.channels.values())
    if all(map(_fits_float64, columns)):
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN warns, and gives NaN.
            return npz_bytes(np.stack(columns, axis=1))
    return npz_bytes(np.rec.fromarrays(columns, [(name, column.dtype) for name, column in cloud.channels.items()]))


def _fits_float64(column: np.ndarray) -> bool:
    if column.dtype.kind not in "iu" or column.itemsize < 8:
        return True
    return max(int(column.max(initial=0)), -int(column.min(initial=0))) <= _EXACT_IN_FLOAT64
