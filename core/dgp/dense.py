"""Labels with a value for every pixel or point: masks, depth and 3D segmentation."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Npz
from ..errors import DataError, MissingFileError
from ..schema.records import fold, load_json, parse
from ..schema.values import as_text
from ..storage import urls
from .images import read_image
from .ontology import VOID, Ontology


class LabelFile(NamedTuple):
    """What a decoder is given. `read` fetches a companion file, and unknown JSON fields are added to `unknown`."""

    url: str
    data: bytes
    ontology: Ontology
    read: Callable[[str], bytes]
    unknown: list[str]


class Instance(NamedTuple):
    """One object in a mask. `size` counts its pixels or points."""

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


def count_values(values: np.ndarray) -> dict[int, int]:
    if values.size and values.max() < 1 << 16:  # Counting is many times faster than sorting.
        counts = np.bincount(values.ravel().astype(np.intp))
        return {int(value): int(counts[value]) for value in np.flatnonzero(counts)}
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _mask(file: LabelFile) -> tuple[np.ndarray, np.ndarray | None]:
    """A mask's first channel and, if it is in colour, R + 256 G + 65536 B. A palette's indices are the ids."""
    pixels = np.asarray(read_image(file.data, file.url).decode())
    if pixels.dtype.kind not in "biu" or pixels.min(initial=0) < 0:
        raise DataError("is not a mask of whole numbers from 0", file.url)
    if pixels.ndim == 2:
        return pixels.astype(np.uint8) if pixels.dtype == bool else pixels, None
    if pixels.shape[2] < 3:
        return pixels[..., 0], None
    red, green, blue = (pixels[..., channel].astype(np.uint32) for channel in range(3))
    return pixels[..., 0], red | green << 8 | blue << 16


def semantic_mask(file: LabelFile) -> Dense:
    """Writers disagree on colour masks. All three channels count if that gives only known ids, and otherwise red."""
    red, packed = _mask(file)
    if packed is not None:
        sizes = count_values(packed)
        if all(class_id == VOID or class_id in file.ontology.classes for class_id in sizes):
            return Dense(packed, sizes)
    return Dense(red, count_values(red))


def instance_mask(file: LabelFile) -> Dense:
    """A JSON file of the same stem gives the classes. Without one, every id but 0 is an instance of no known class."""
    grey, packed = _mask(file)
    mask = Dense(grey if packed is None else packed)
    sizes = count_values(mask.values)
    url = sidecar(file.url)
    try:
        listing = load_json(file.read(url), url)
    except MissingFileError:
        mask.instances = [Instance(index, None, size, {}) for index, size in sizes.items() if index]
        return mask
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


def _segment(segment: Any, name: str, url: str) -> tuple[int, dict[str, str]]:
    fields = {fold(key): value for key, value in segment.items()} if isinstance(segment, dict) else {}
    index, attributes = fields.get("index"), fields.get("attributes") or {}
    if type(index) is not int or not 0 <= index < 2**32 or not isinstance(attributes, dict):
        raise DataError(f"has a segment of {name} without a whole-number index, or with odd attributes", url)
    return index, {key: as_text(value) for key, value in attributes.items()}


def depth_map(file: LabelFile) -> Dense:
    depth = Npz(file.data, file.url).first_of("data", "depth")
    depth = depth[..., 0] if depth.ndim == 3 and depth.shape[2] == 1 else depth
    if depth.ndim != 2 or depth.dtype.kind not in "iuf":
        raise DataError(f"holds {depth.dtype} of shape {depth.shape}, not a height x width map of numbers", file.url)
    return Dense(depth)


def _point_ids(file: LabelFile, key: str) -> np.ndarray:
    ids = Npz(file.data, file.url).first_of("data", key)
    is_column = ids.ndim and ids.size == len(ids) and ids.dtype.kind in "iuf"
    with np.errstate(invalid="ignore"):
        if not is_column or not np.array_equal(whole := ids.astype(np.uint32), ids):
            raise DataError("does not hold one whole number from 0 for each point", file.url)
    return whole.ravel()


def _listed_points(file: LabelFile, message: str, id_field: str) -> tuple[Dense, list[Any]]:
    points = parse(f"dgp.proto.{message}", file.data, file.url, file.unknown).annotations
    values = np.array([getattr(point, id_field) for point in points], np.uint32)
    index = np.array([point.point_index for point in points], np.uint32)
    return Dense(values, dict(sorted(Counter(point.class_id for point in points).items())), point_index=index), points


def semantic_points(file: LabelFile) -> Dense:
    if urls.suffix(file.url) != ".npz":
        return _listed_points(file, "SemanticSegmentation3DAnnotations", "class_id")[0]
    ids = _point_ids(file, "segmentation")
    return Dense(ids, count_values(ids))


def instance_points(file: LabelFile) -> Dense:
    """In an .npz file, id 0 is the background and classes are not known."""
    if urls.suffix(file.url) == ".npz":
        ids = _point_ids(file, "instance")
        return Dense(
            ids, instances=[Instance(index, None, size, {}) for index, size in count_values(ids).items() if index]
        )
    dense, points = _listed_points(file, "InstanceSegmentation3DAnnotations", "instance_id")
    first = {point.instance_id: point for point in reversed(points)}
    sizes = count_values(dense.values)
    dense.instances = [
        Instance(index, first[index].class_id, size, first[index].attributes) for index, size in sizes.items()
    ]
    return dense
