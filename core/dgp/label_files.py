"""Reads label files: those that list objects, and those with a value for every pixel or point.

A file of objects in DGP's usual spelling is decoded straight into typed structs. Any other goes through the schema's
parser first, which respells it or says what is wrong with it.
"""

import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any

import msgspec
import numpy as np
from google.protobuf.descriptor import Descriptor

from .. import limits
from ..arrays import read_array
from ..errors import DataError, MissingFileError
from ..model.dense import Dense, Instance, ListedPoint
from ..model.images import read_image
from ..model.labels import VOID, LabelFile, require_small_json
from ..model.objects import Boxes, Boxes2D, Figure, Object, Vertex, known_id
from ..schema import POOL
from ..schema.records import INTEGER_RANGES, as_text, fold, load_json, parse, plain
from ..storage import urls

COVARIANCE_FIELDS = ("var_x", "cov_xy", "cov_xz", "var_y", "cov_yz", "var_z")


@cache
def _struct(message: Descriptor) -> Any:
    """A struct with the fields of a message."""
    fields = [(field.name, *_type_and_default(field)) for field in message.fields]
    return msgspec.defstruct(message.name, fields, frozen=True, forbid_unknown_fields=True, gc=False)


def _type_and_default(field: Any) -> tuple[Any, object]:
    if field.name == "attributes":
        return dict[str, str], {}
    if field.name in COVARIANCE_FIELDS:  # A label is probabilistic if it has any of these, even as a zero.
        return float | None, None
    if field.message_type:
        item = _struct(field.message_type)
        return (list[item], []) if field.is_repeated else (item, item())
    if field.cpp_type in INTEGER_RANGES:
        low, high = INTEGER_RANGES[field.cpp_type]
        return Annotated[int, msgspec.Meta(ge=low, le=high)], 0
    return type(field.default_value), field.default_value


@cache
def _decoder(message: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_struct(POOL.FindMessageTypeByName(f"dgp.proto.{message}")))


def _boxes_2d(items: Sequence[Any]) -> Boxes2D:
    numbers = []
    for item in items:
        box = item.box
        numbers += box.x, box.y, box.w, box.h, item.area, item.iscrowd
    return Boxes2D(
        geometry=np.ndarray((len(items), 6), np.int64, struct.pack(f"{len(numbers)}q", *numbers)),
        class_ids=[item.class_id for item in items],
        instance_ids=[item.instance_id for item in items],
        attributes=[item.attributes for item in items],
    )


def _boxes_3d(items: Sequence[Any]) -> Boxes:
    cuboids, numbers = [item.box for item in items], []
    for box in cuboids:
        at, turn = box.pose.translation, box.pose.rotation
        numbers += at.x, at.y, at.z, turn.qw, turn.qx, turn.qy, turn.qz, box.length, box.width, box.height
    return Boxes(
        geometry=np.ndarray((len(items), 10), np.float64, struct.pack(f"{len(numbers)}d", *numbers)),
        class_ids=[item.class_id for item in items],
        instance_ids=[item.instance_id for item in items],
        attributes=[item.attributes for item in items],
        occlusions=[box.occlusion for box in cuboids],
        truncations=[box.truncation for box in cuboids],
        num_points=[item.num_points for item in items],
        pose_frames=[box.pose.reference_coordinate_system for box in cuboids],
    )


def _figure(item: Any) -> Figure:
    """A point's fields are its coordinates, and then any values of `Figure.covariance` in their order."""
    points = [msgspec.structs.astuple(point) for point in ([item.point] if hasattr(item, "point") else item.vertices)]
    covariance = [value for point in points for value in point[3:]]
    is_probabilistic = any(value is not None for value in covariance)
    return Figure(
        class_id=item.class_id,
        attributes=item.attributes,
        vertices=tuple(Vertex(*point[:3]) for point in points),
        key=getattr(item, "key", ""),
        covariance=tuple(value or 0.0 for value in covariance) if is_probabilistic else None,
    )


def _objects(message: str, items: Sequence[Any]) -> Sequence[Object]:
    match message:
        case "BoundingBox2DAnnotations":
            return _boxes_2d(items)
        case "BoundingBox3DAnnotations":
            return _boxes_3d(items)
        case "ClassificationAnnotations":
            return [Object(class_id=item.class_id, attributes=item.attributes) for item in items]
    return list(map(_figure, items))


def objects_from_json(message: str, value: object) -> Sequence[Object]:
    """The objects in the JSON value of the message `dgp.proto.<message>`, which must have DGP's usual spelling."""
    return _objects(message, msgspec.convert(value, _decoder(message).type).annotations)


def read_objects(message: str, file: LabelFile) -> Sequence[Object]:
    """The objects in a file of that message."""
    try:
        return _objects(message, _decoder(message).decode(file.data).annotations)
    except (msgspec.DecodeError, UnicodeError):
        return objects_from_json(message, plain(parse(f"dgp.proto.{message}", file.data, file.url, file.unknown)))


_ARRAY_FILES = (".npz", ".npy")
_COUNTED_AT_ONCE = 1 << 18


def count_values(values: np.ndarray, url: str) -> dict[int, int]:
    """How often each id occurs, in order of id. It goes piece by piece, as NumPy widens what it counts to 8 bytes."""
    sizes: Counter[int] = Counter()
    flat = values.ravel()
    for start in range(0, flat.size, _COUNTED_AT_ONCE):
        piece = flat[start : start + _COUNTED_AT_ONCE]
        if piece.max() < 1 << 16:  # Counting is many times faster than sorting.
            counts = np.bincount(piece.astype(np.intp))
            ids, counts = np.flatnonzero(counts), counts[counts > 0]
        else:
            ids, counts = np.unique(piece, return_counts=True)
        sizes.update(dict(zip(ids.tolist(), counts.tolist(), strict=True)))
        if len(sizes) > limits.MASK_IDS:
            raise DataError(f"has more than the limit of {limits.MASK_IDS:,} different ids", url, "too-large")
    return dict(sorted(sizes.items()))


def _packed(colours: np.ndarray) -> np.ndarray:
    """R + 256 G + 65536 B."""
    ids = colours[..., 2].astype(np.uint32)
    for channel in (1, 0):
        ids <<= 8
        ids += colours[..., channel]
    return ids


def semantic_mask(file: LabelFile) -> Dense:
    """Writers disagree on colour masks. All three channels count if that gives only known ids, and otherwise red."""
    ids = read_image(file.data, file.url).stored_integers()
    if ids.ndim == 3:
        packed = _packed(ids)
        with suppress(DataError):  # Too many ids are not all known.
            sizes = count_values(packed, file.url)
            if all(class_id == VOID or class_id in file.ontology.classes for class_id in sizes):
                return Dense(packed, sizes)
        ids = ids[..., 0].copy()
    return Dense(ids, count_values(ids, file.url))


def _instance_ids(file: LabelFile) -> np.ndarray:
    """A colour mask packs each id into its three channels, unless they are equal throughout: then it is grey."""
    stored = read_image(file.data, file.url).stored_integers()
    if stored.ndim == 2:
        return stored
    red, green, blue = np.moveaxis(stored, 2, 0)
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return red.astype(np.uint32)
    if stored.itemsize > 1 and stored.max() > 255 and stored[..., 1:].any():
        raise DataError("is a 16-bit colour mask with values over 255, so its channels make no single id", file.url)
    return _packed(stored)


def unclassed(sizes: Mapping[int, int]) -> list[Instance]:
    return [Instance(instance_id=index, class_id=None, size=size) for index, size in sizes.items() if known_id(index)]


def instance_mask(file: LabelFile) -> Dense:
    """A JSON file of the same stem gives the classes. Without one, every id but 0 is an instance of no known class.

    An object that it lists at index 0 is kept, and has no id, as a box may.
    """
    mask = Dense(_instance_ids(file))
    sizes = count_values(mask.values, file.url)
    url = sidecar(file.url)
    try:
        text = file.read(url)
    except MissingFileError:
        mask.instances = unclassed(sizes)
        return mask
    require_small_json(text, url)
    mask.sidecar = text
    listing = load_json(text, url)
    if not isinstance(listing, dict):
        raise DataError("is not an object of class names and their segments", url)
    ids = {item.name.lower(): item.id for item in file.ontology.classes.values()}
    ids |= {item.name: item.id for item in file.ontology.classes.values()}
    for name, listed in listing.items():
        class_id = ids.get(name, ids.get(name.lower()))
        if class_id is None and ids:
            raise DataError(f"names the class {name}, which the ontology lacks", url, "structure")
        for segment in listed if isinstance(listed, list) else [listed]:
            found = _segment(segment, name, class_id, sizes, url)
            (mask.instances if isinstance(listed, list) else mask.stuff).append(found)
            if class_id is not None:
                mask.class_sizes[class_id] = mask.class_sizes.get(class_id, 0) + found.size
    return mask


def sidecar(url: str) -> str:
    return urls.join(urls.parent(url), urls.name(url).rpartition(".")[0] + ".json")


def _segment(segment: object, name: str, class_id: int | None, sizes: Mapping[int, int], url: str) -> Instance:
    stored = segment if isinstance(segment, dict) else {}
    fields = {fold(key): value for key, value in stored.items()}
    index, attributes = fields.get("index"), fields.get("attributes") or {}
    if type(index) is not int or not 0 <= index < 2**32 or not isinstance(attributes, dict):
        raise DataError(f"has a segment of {name} without a whole-number index, or with odd attributes", url)
    return Instance(
        instance_id=index,
        class_id=class_id,
        size=sizes.get(index, 0),
        attributes={key: as_text(value) for key, value in attributes.items()},
        unknown={key: value for key, value in stored.items() if fold(key) not in ("index", "attributes")},
    )


def depth_map(file: LabelFile) -> Dense:
    depth = read_array(file.data, file.url, "data", "depth")
    depth = depth[..., 0] if depth.ndim == 3 and depth.shape[2] == 1 else depth
    if depth.ndim != 2 or depth.dtype.kind not in "iuf":
        raise DataError(f"holds {depth.dtype} of shape {depth.shape}, not a height x width map of numbers", file.url)
    limits.require_within(depth.size, limits.DEPTH_PIXELS, "pixels", file.url)
    return Dense(depth)


def _point_ids(file: LabelFile, key: str) -> np.ndarray:
    ids = read_array(file.data, file.url, "data", key)
    limits.require_within(ids.size, limits.CLOUD_POINTS, "points", file.url)
    is_column = ids.ndim and ids.size == len(ids) and ids.dtype.kind in "iuf"
    with np.errstate(invalid="ignore"):
        if not is_column or not np.array_equal(whole := ids.astype(np.uint32), ids):
            raise DataError("does not hold one whole number from 0 for each point", file.url)
    return whole.ravel()


def _listed_points(file: LabelFile, message: str, id_field: str) -> Dense:
    listed = parse(f"dgp.proto.{message}", file.data, file.url, file.unknown).annotations
    values = np.array([getattr(point, id_field) for point in listed], np.uint32)
    index = np.array([point.point_index for point in listed], np.uint32)
    points = [
        ListedPoint(
            class_id=item.class_id,
            attributes=item.attributes,
            place=(item.point.x, item.point.y, item.point.z) if item.has("point") else None,
        )
        for item in listed
    ]
    return Dense(values, class_sizes_of(points), point_index=index, points=points)


def class_sizes_of(points: Sequence[ListedPoint]) -> dict[int, int]:
    return dict(sorted(Counter(point.class_id or 0 for point in points).items()))


def semantic_points(file: LabelFile) -> Dense:
    if urls.suffix(file.url) not in _ARRAY_FILES:
        return _listed_points(file, "SemanticSegmentation3DAnnotations", "class_id")
    ids = _point_ids(file, "segmentation")
    return Dense(ids, count_values(ids, file.url))


def instance_points(file: LabelFile) -> Dense:
    """Points with id 0 belong to no instance. In an array file, classes are not known."""
    if urls.suffix(file.url) in _ARRAY_FILES:
        ids = _point_ids(file, "instance")
        return Dense(ids, instances=unclassed(count_values(ids, file.url)))
    dense = _listed_points(file, "InstanceSegmentation3DAnnotations", "instance_id")
    first = dict(zip(dense.values[::-1].tolist(), reversed(dense.points), strict=True))
    sizes = count_values(dense.values, file.url)
    dense.instances = [
        Instance(instance_id=index, class_id=first[index].class_id, size=size, attributes=first[index].attributes)
        for index, size in sizes.items()
        if known_id(index)
    ]
    return dense
