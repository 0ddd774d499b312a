"""A sample's files and their paths. Any worker may encode a sample, and the scene's JSON is made of their entries.

Labels are made here too, with the bytes of their file, from objects or arrays. Their `url` is that of the labels that
they were made from, or the path that they should have in their scene, or nothing.
"""

import dataclasses
import io
import math
import posixpath
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, takewhile
from typing import Literal
from urllib.parse import quote

import deflate
import msgspec
import numpy as np
from PIL import Image

from ...errors import DataError
from ...merging import grouped
from ...model.dense import Dense, Instance, ListedPoint
from ...model.images import ImageFile, read_image
from ...model.labels import Kind, Labels, Ontology
from ...model.objects import Box2D, Box3D, Figure, Object
from ...model.pose import Pose
from ...model.sample import Calibrations, Cloud, Frame, LoadedSample, SensorType
from ...schema import enum_numbers
from ...schema.records import fold, load_json
from ...storage import urls
from ..label_files import COVARIANCE_FIELDS, class_sizes_of, count_values, sidecar, unclassed
from ..scene_file import SENSOR_FOLDERS
from .messages import Encoded, Message, add_calibration, json_bytes, metadata_field, number, pose_message, sha1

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
_MOST_IN_PNG = 2**24 - 1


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
        calibration_key=add_calibration(files, calibrations) if calibrations else "",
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


def object_labels(
    kind: Kind, objects: Sequence[Object], ontology: Ontology, pose: Pose | None = None, model: str = "", url: str = ""
) -> Labels:
    """Boxes, key points, lines, polygons or classes. `pose` is the datum's."""
    data = json_bytes({"annotations": [_object_message(kind, item) for item in objects]})
    return Labels(kind, model, _with_suffix(url, ".json"), data, ontology, pose, objects, None)


def dense_labels(
    kind: Kind, dense: Dense, ontology: Ontology, pose: Pose | None = None, model: str = "", url: str = ""
) -> Labels:
    """A mask, a depth map or the ids of points. The sizes of its classes and instances are counted anew."""
    if kind.key == "depth":
        suffix, data, dense = ".npz", npz_bytes(dense.values), Dense(dense.values)
    elif kind.unit == "points":
        suffix, data, dense = (_semantic_points if kind.numbering == "semantic" else _instance_points)(dense, url)
    elif kind.numbering == "semantic":
        suffix, data = ".png", _mask_bytes(dense.values, np.uint8, url)
        dense = Dense(dense.values, count_values(dense.values, url))
    else:
        suffix, data, dense = _instance_mask(dense, ontology, url)
    return Labels(kind, model, _with_suffix(url, suffix), data, ontology, pose, dense.instances, dense)


def opaque_labels(kind: Kind, data: bytes, url: str, model: str = "") -> Labels:
    """A kind that is passed through as bytes. `url` has at least its extension, as in `flow.png`."""
    return Labels(kind, model, url, data, Ontology(), None, (), None)


def with_unknown_fields(changed: Labels, stored: Labels, kept: Iterable[bool]) -> Labels:
    """Gives a rewritten JSON file the fields that DGP does not define. `kept` flags the stored items that stay."""
    if not stored.unknown_fields:
        return changed
    before = load_json(stored.encoded, stored.url)
    for key, items in before.items():
        if fold(key) == "annotations" and items:
            before[key] = list(compress(items, kept))
    return dataclasses.replace(changed, encoded=json_bytes(_overlaid(msgspec.json.decode(changed.encoded), before)))


def _overlaid(new: object, old: object) -> object:
    """`new`, with the fields of `old` that it does not have in any spelling, at every depth."""
    if isinstance(new, list) and isinstance(old, list):
        return list(map(_overlaid, new, old))
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new
    written, stored = set(map(fold, new)), {fold(key): value for key, value in old.items() if value is not None}
    unknown = {key: value for key, value in old.items() if fold(key) not in written}
    return unknown | {key: _overlaid(value, stored.get(fold(key))) for key, value in new.items()}


def _with_suffix(url: str, suffix: str) -> str:
    return (posixpath.splitext(url)[0] or "labels") + suffix


def _pixels(value: float) -> float | str:
    return round(value) if math.isfinite(value) else number(value)


def box_fields(box: Box2D | Box3D) -> Message:
    """What a box has both as a label and as an agent."""
    message: Message = {"class_id": box.class_id, "instance_id": box.instance_id}
    if isinstance(box, Box2D):
        shape = {"x": _pixels(box.x), "y": _pixels(box.y), "w": _pixels(box.width), "h": _pixels(box.height)}
        return message | {"box": shape, "area": box.area, "iscrowd": box.iscrowd}
    cuboid = {name: number(getattr(box, name)) for name in ("length", "width", "height", "truncation")}
    return message | {"box": {"pose": pose_message(box.pose, box.pose_frame), "occlusion": box.occlusion, **cuboid}}


def _object_message(kind: Kind, item: Object) -> Message:
    message: Message = {"class_id": item.class_id, "attributes": dict(item.attributes)}
    if isinstance(item, Box2D | Box3D):
        message |= box_fields(item)
    if isinstance(item, Box3D):
        message["num_points"] = item.num_points
    if isinstance(item, Figure):
        points = _points(item, in_image=kind.key.endswith("2d"))
        message |= {"point": points[0]} if kind.key.startswith("key_point") else {"vertices": points}
        if not kind.key.startswith("polygon"):
            message["key"] = item.key
    return message


def _points(figure: Figure, in_image: bool) -> list[Message]:
    if in_image:
        return [{"x": _pixels(vertex.x), "y": _pixels(vertex.y)} for vertex in figure.vertices]
    points: list[Message] = [{"x": number(x), "y": number(y), "z": number(z)} for x, y, z in figure.vertices]
    for position, value in enumerate(figure.covariance or ()):
        point, field = divmod(position, len(COVARIANCE_FIELDS))
        points[point][COVARIANCE_FIELDS[field]] = number(value)
    return points


# A file's extension and bytes, and the labels as they will be read from it.
_DenseFile = tuple[str, bytes, Dense]


def _mask_bytes(ids: np.ndarray, least: type[np.unsignedinteger], url: str) -> bytes:
    """Grey if the ids fit in 16 bits, and otherwise R + 256 G + 65536 B."""
    if ids.ndim != 2 or ids.dtype.kind not in "biu" or not ids.size:
        raise DataError(f"a mask is height x width whole numbers, not {ids.dtype} of shape {ids.shape}", url)
    smallest, largest = int(ids.min()), int(ids.max())
    if smallest < 0 or largest > _MOST_IN_PNG:
        raise DataError(f"has ids from {smallest} to {largest}, and a PNG holds 0 to {_MOST_IN_PNG}", url)
    if largest < 2**16:
        return png_bytes(ids.astype(np.promote_types(least, np.min_scalar_type(largest)), copy=False))
    return png_bytes(np.stack([ids >> shift for shift in (0, 8, 16)], axis=-1).astype(np.uint8))


def _instance_mask(dense: Dense, ontology: Ontology, url: str) -> _DenseFile:
    """Instances with a class go into the sidecar. It has one index for each class of stuff, so the others join it."""
    ids, stuff = dense.values, {}
    for segment in dense.stuff:
        if (first := stuff.setdefault(segment.class_id, segment)).instance_id != segment.instance_id:
            ids = np.where(ids == segment.instance_id, first.instance_id, ids).astype(ids.dtype)
    data, sizes = _mask_bytes(ids, np.uint16, url), count_values(ids, url)
    classed = [item for item in dense.instances if item.class_id is not None]
    if not (classed or stuff or dense.sidecar):
        return ".png", data, Dense(ids, instances=unclassed(sizes))
    # A class is listed as either things or stuff.
    classed += [stuff.pop(class_id) for class_id in {item.class_id: None for item in classed} if class_id in stuff]
    mask = Dense(ids, instances=_resized(classed, sizes), stuff=_resized(list(stuff.values()), sizes))
    things = grouped((ontology.label(item.class_id), _segment(item)) for item in mask.instances)
    mask.sidecar = json_bytes(things | {ontology.label(item.class_id): _segment(item) for item in mask.stuff})
    for item in (*mask.instances, *mask.stuff):
        if item.class_id is not None:
            mask.class_sizes[item.class_id] = mask.class_sizes.get(item.class_id, 0) + item.size
    return ".png", data, mask


def _segment(item: Instance) -> Message:
    return {**item.unknown, "index": item.instance_id, "attributes": dict(item.attributes)}


def _resized(instances: Sequence[Instance], sizes: dict[int, int]) -> list[Instance]:
    return [msgspec.structs.replace(item, size=sizes.get(item.instance_id, 0)) for item in instances]


def _points_file(points: list[ListedPoint], positions: np.ndarray, id_field: str, ids: np.ndarray) -> bytes:
    def message(point: ListedPoint, position: int, id_: int) -> Message:
        place = {"point": dict(zip("xyz", map(number, point.place), strict=True))} if point.place else {}
        stored = {"class_id": point.class_id, "attributes": dict(point.attributes), "point_index": position}
        return {**stored, **place, id_field: id_}

    return json_bytes({"annotations": list(map(message, points, positions.tolist(), ids.tolist()))})


def _semantic_points(dense: Dense, url: str) -> _DenseFile:
    counted = Dense(dense.values, count_values(dense.values, url), point_index=dense.point_index, points=dense.points)
    if dense.point_index is None:
        return ".npz", npz_bytes(dense.values), counted
    points = dense.points or [ListedPoint()] * len(dense.values)
    return ".json", _points_file(points, dense.point_index, "class_id", dense.values), counted


def _instance_points(dense: Dense, url: str) -> _DenseFile:
    """An array has no place for classes, so points that have any are listed in JSON."""
    sizes = count_values(dense.values, url)
    classed = {item.instance_id: item for item in dense.instances if item.class_id is not None}
    if dense.point_index is None and not classed:
        return ".npz", npz_bytes(dense.values), Dense(dense.values, instances=unclassed(sizes))
    positions = np.arange(len(dense.values), dtype=np.uint32) if dense.point_index is None else dense.point_index
    owners = {index: classed.get(index) or Instance(instance_id=index, size=0) for index in sizes}
    like = {index: ListedPoint(class_id=item.class_id, attributes=item.attributes) for index, item in owners.items()}
    points = dense.points or [like[index] for index in dense.values.tolist()]
    instances = _resized([item for item in owners.values() if item.has_id], sizes)
    counted = Dense(dense.values, class_sizes_of(points), instances, positions, points=points)
    return ".json", _points_file(points, positions, "instance_id", dense.values), counted
