"""Makes `Labels`, with the bytes of their file, from objects or arrays: the inverse of reading them.

`url` is that of the labels that they were made from, or the path that they should have in their scene, or nothing.
"""

import dataclasses
import math
import posixpath
from collections.abc import Iterable, Sequence
from itertools import compress

import msgspec
import numpy as np

from ...errors import DataError
from ...merging import grouped
from ...model.dense import Dense, Instance, ListedPoint
from ...model.labels import Kind, Labels, Ontology
from ...model.objects import Box2D, Box3D, Figure, Object
from ...model.pose import Pose
from ...schema.records import fold, load_json
from ..label_files import COVARIANCE_FIELDS, class_sizes_of, count_values, unclassed
from .messages import Message, json_bytes, number, pose_message
from .sample import npz_bytes, png_bytes

_MOST_IN_PNG = 2**24 - 1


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
