"""Every kind of annotation, declared once. Reading, statistics, tables and the table reference follow from here."""

import copyreg
from collections.abc import Sequence
from functools import cache, partial

from ..model.labels import ColumnGroup, Kind
from ..storage import urls
from . import dense
from . import label_columns as columns
from . import object_files as files
from .object_files import Pixel, Stored, StoredKeyLine, StoredPolygon, UncertainPoint, Vector


def _objects(number: int, key: str, doc: str, item: str, stored: type[Stored], groups: Sequence[ColumnGroup]) -> Kind:
    message = f"{item}Annotations"
    read = partial(files.read_objects, message, stored)
    return Kind(number, key, doc, groups, message, read, tracked=hasattr(stored, "instance_id"))


def _opaque(number: int, key: str, doc: str) -> Kind:
    return Kind(number, key, f"{doc}, passed through as bytes", numbering="none")


# The probabilistic messages are supersets of the plain ones, and have no annotation number of their own.
_STANDARD = (
    _objects(0, "bounding_box_2d", "A 2D box", "BoundingBox2D", files.StoredBox2D, columns.BOX_2D),
    _objects(1, "bounding_box_3d", "A 3D box", "BoundingBox3D", files.StoredBox3D, columns.BOX_3D),
    Kind(
        2,
        "semantic_segmentation_2d",
        "A mask of classes",
        columns.SEMANTIC_MASK,
        decode=dense.semantic_mask,
        numbering="semantic",
    ),
    Kind(
        3,
        "semantic_segmentation_3d",
        "A class for each point",
        columns.SEMANTIC_POINTS,
        decode=dense.semantic_points,
        numbering="semantic",
        unit="points",
    ),
    Kind(
        4,
        "instance_segmentation_2d",
        "A mask of instances",
        columns.INSTANCE_MASK,
        decode=dense.instance_mask,
        tracked=True,
    ),
    Kind(
        5,
        "instance_segmentation_3d",
        "An instance for each point",
        columns.INSTANCE_POINTS,
        decode=dense.instance_points,
        unit="points",
        tracked=True,
    ),
    Kind(6, "depth", "A depth map", columns.DEPTH, decode=dense.depth_map, numbering="none"),
    _opaque(7, "surface_normals_3d", "Normals of points"),
    _opaque(8, "motion_vectors_2d", "Optical flow"),
    _opaque(9, "motion_vectors_3d", "Scene flow"),
    _objects(10, "key_point_2d", "A point in an image", "KeyPoint2D", files.StoredKeyPoint2D, columns.KEY_POINT_2D),
    _objects(11, "key_line_2d", "A line in an image", "KeyLine2D", StoredKeyLine[Pixel], columns.KEY_LINE_2D),
    _objects(12, "polygon_2d", "A polygon in an image", "Polygon2D", StoredPolygon[Pixel], columns.POLYGON_2D),
    _opaque(13, "surface_normals_2d", "Normals of pixels"),
    _opaque(14, "agent_behavior", "Agent behaviour"),
    _objects(15, "classification", "A class for a whole datum", "Classification", Stored, columns.CLASSIFICATION),
    _objects(
        16,
        "key_point_3d",
        "A point in space",
        "ProbabilisticKeyPoint3D",
        files.StoredKeyPoint3D,
        columns.KEY_POINT_3D,
    ),
    _objects(
        17,
        "key_line_3d",
        "A line in space",
        "ProbabilisticKeyLine3D",
        StoredKeyLine[UncertainPoint],
        columns.KEY_LINE_3D,
    ),
    _objects(18, "polygon_3d", "A polygon in space", "Polygon3D", StoredPolygon[Vector], columns.POLYGON_3D),
)
_PARALLEL_DOMAIN = (
    _opaque(95, "material_3d", "Parallel Domain's materials of points"),
    _opaque(96, "backward_motion_vectors_2d", "Parallel Domain's backward optical flow"),
    _opaque(97, "backward_motion_vectors_3d", "Parallel Domain's backward scene flow"),
    _opaque(98, "albedo_2d", "Parallel Domain's base colour"),
    _opaque(99, "material_2d", "Parallel Domain's materials of pixels"),
)
KINDS = {kind.key: kind for kind in (*_STANDARD, *_PARALLEL_DOMAIN)}
_BY_NUMBER = {kind.number: kind for kind in _STANDARD}

# Parallel Domain marks neither of its dialects, so they are told by the number together with the file's extension.
_PARALLEL_DOMAIN_FILES = {
    (10, ".png"): "surface_normals_2d",
    (11, ".png"): "backward_motion_vectors_2d",
    (12, ".png"): "albedo_2d",
    (14, ".npz"): "backward_motion_vectors_3d",
    (15, ".npz"): "material_3d",
    **{(kind.number, ".png" if kind.key.endswith("2d") else ".npz"): kind.key for kind in _PARALLEL_DOMAIN},
}


@cache
def _unknown(number: int) -> Kind:
    return _opaque(
        number, f"annotation_{number}".replace("-", "minus_"), "An annotation number that DGP does not define"
    )


def kind_of(number: int, path: str = "", has_dialect: bool = False) -> Kind:
    """What an entry of a datum's annotation map means. `has_dialect`: its neighbours are Parallel Domain v0's."""
    if number >= 10:
        if key := _PARALLEL_DOMAIN_FILES.get((number, urls.suffix(path))):
            return KINDS[key]
        if number == 13 and (has_dialect or "roughness_metallic_specular" in path.lower()):
            return KINDS["material_2d"]
    return _BY_NUMBER.get(number) or _unknown(number)


def kinds_of(annotations: dict[int, str]) -> list[tuple[Kind, str]]:
    """The kinds and paths in a datum's annotation map, by number."""
    has_dialect = 13 in annotations and any(urls.suffix(annotations.get(n, "")) == ".png" for n in (10, 11, 12))
    return [(kind_of(number, path, has_dialect), path) for number, path in sorted(annotations.items()) if path]


def kind_named(key: str) -> Kind:
    """The kind with this key, which is either in `KINDS` or that of an unknown number."""
    return KINDS.get(key) or _unknown(int(key.removeprefix("annotation_").replace("minus_", "-")))


# A kind holds functions that cannot be pickled, so it travels as its key.
copyreg.pickle(Kind, lambda kind: (kind_named, (kind.key,)))
