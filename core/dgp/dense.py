"""Labels with a value for every pixel or point: masks, depth and 3D segmentation."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .. import limits
from ..arrays import read_array
from ..content import refuse_pointer
from ..errors import DataError, MissingFileError
from ..schema.records import Record, fold, load_json, parse
from ..schema.values import as_text
from ..storage import urls
from .images import read_image
from .ontology import VOID, Ontology

_ARRAY_FILES = (".npz", ".npy")
_COUNTED_AT_ONCE = 1 << 18


@dataclass(slots=True)
class LabelFile:
    """What a decoder is given. `read` fetches a companion file, and unknown JSON fields are added to `unknown`.

    A file that stands in for a label, or is too large to be parsed, is refused here, whatever its kind.
    """

    url: str
    data: bytes
    ontology: Ontology
    read: Callable[[str], bytes]
    unknown: list[str]

    def __post_init__(self) -> None:
        refuse_pointer(self.data, self.url)
        if urls.suffix(self.url) == ".json":
            _require_small_json(self.data, self.url)


def _require_small_json(data: bytes, url: str) -> None:
    """Parsed labels take room by the object, and some files spend only a few bytes on each."""
    limits.require_within(len(data), limits.LABEL_JSON_BYTES, "bytes of labels", url)
    if len(data) > limits.LABEL_JSON_OBJECTS:
        objects = data.count(b"{") + data.count(b"[")
        limits.require_within(objects, limits.LABEL_JSON_OBJECTS, "JSON objects and lists", url)


class Instance(NamedTuple):
    """One object in a mask. `size` counts its pixels or points.

    Id 0 means none: it marks the background, and is an object only where a mask's JSON file lists it as one.
    """

    instance_id: int
    class_id: int | None
    size: int
    attributes: Mapping[str, str]


@dataclass
class Dense:
    """`values` holds raw class ids, instance ids or depths: H x W, or one for each point.

    `point_index` says which points, where the file labels only some. `class_sizes` counts pixels or points by raw id.
    """

    values: np.ndarray
    class_sizes: dict[int, int] = field(default_factory=dict)
    instances: list[Instance] = field(default_factory=list)
    point_index: np.ndarray | None = None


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


def _unclassed(sizes: Mapping[int, int]) -> list[Instance]:
    return [Instance(index, None, size, {}) for index, size in sizes.items() if index]


def instance_mask(file: LabelFile) -> Dense:
    """A JSON file of the same stem gives the classes. Without one, every id but 0 is an instance of no known class."""
    mask = Dense(_instance_ids(file))
    sizes = count_values(mask.values, file.url)
    url = sidecar(file.url)
    try:
        text = file.read(url)
    except MissingFileError:
        mask.instances = _unclassed(sizes)
        return mask
    _require_small_json(text, url)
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
            index, attributes = _segment(segment, name, url)
            if isinstance(listed, list):
                mask.instances.append(Instance(index, class_id, sizes.get(index, 0), attributes))
            if class_id is not None:
                mask.class_sizes[class_id] = mask.class_sizes.get(class_id, 0) + sizes.get(index, 0)
    return mask


def sidecar(url: str) -> str:
    return urls.join(urls.parent(url), urls.name(url).rpartition(".")[0] + ".json")


def _segment(segment: object, name: str, url: str) -> tuple[int, dict[str, str]]:
    fields = {fold(key): value for key, value in segment.items()} if isinstance(segment, dict) else {}
    index, attributes = fields.get("index"), fields.get("attributes") or {}
    if type(index) is not int or not 0 <= index < 2**32 or not isinstance(attributes, dict):
        raise DataError(f"has a segment of {name} without a whole-number index, or with odd attributes", url)
    return index, {key: as_text(value) for key, value in attributes.items()}


def depth_map(file: LabelFile) -> Dense:
    depth = read_array(file.data, file.url, "data", "depth")
    depth = depth[..., 0] if depth.ndim == 3 and depth.shape[2] == 1 else depth
    if depth.ndim != 2 or depth.dtype.kind not in "iuf":
        raise DataError(f"holds {depth.dtype} of shape {depth.shape}, not a height x width map of numbers", file.url)
    limits.require_within(depth.size, limits.IMAGE_PIXELS, "pixels", file.url)
    return Dense(depth)


def _point_ids(file: LabelFile, key: str) -> np.ndarray:
    ids = read_array(file.data, file.url, "data", key)
    limits.require_within(ids.size, limits.CLOUD_POINTS, "points", file.url)
    is_column = ids.ndim and ids.size == len(ids) and ids.dtype.kind in "iuf"
    with np.errstate(invalid="ignore"):
        if not is_column or not np.array_equal(whole := ids.astype(np.uint32), ids):
            raise DataError("does not hold one whole number from 0 for each point", file.url)
    return whole.ravel()


def _listed_points(file: LabelFile, message: str, id_field: str) -> tuple[Dense, Sequence[Record]]:
    points = parse(f"dgp.proto.{message}", file.data, file.url, file.unknown).annotations
    values = np.array([getattr(point, id_field) for point in points], np.uint32)
    index = np.array([point.point_index for point in points], np.uint32)
    return Dense(values, dict(sorted(Counter(point.class_id for point in points).items())), point_index=index), points


def semantic_points(file: LabelFile) -> Dense:
    if urls.suffix(file.url) not in _ARRAY_FILES:
        return _listed_points(file, "SemanticSegmentation3DAnnotations", "class_id")[0]
    ids = _point_ids(file, "segmentation")
    return Dense(ids, count_values(ids, file.url))


def instance_points(file: LabelFile) -> Dense:
    """Points with id 0 belong to no instance. In an array file, classes are not known."""
    if urls.suffix(file.url) in _ARRAY_FILES:
        ids = _point_ids(file, "instance")
        return Dense(ids, instances=_unclassed(count_values(ids, file.url)))
    dense, points = _listed_points(file, "InstanceSegmentation3DAnnotations", "instance_id")
    first = {point.instance_id: point for point in reversed(points)}
    sizes = count_values(dense.values, file.url)
    dense.instances = [
        Instance(index, first[index].class_id, size, first[index].attributes) for index, size in sizes.items() if index
    ]
    return dense
