"""Every kind of annotation, declared once. Reading, statistics, tables and the table reference follow from here."""

import copyreg
from collections.abc import Callable, Sequence
from functools import cache, partial

from ..model.dense import Dense
from ..model.labels import ColumnGroup, Kind, LabelFile
from ..storage import urls
from . import dense
from . import label_columns as columns
from .object_files import read_objects


def _objects(number: int, key: str, doc: str, item: str, groups: Sequence[ColumnGroup]) -> Kind:
    message = f"{item}Annotations"
    return Kind(number, key, doc, groups, message, partial(read_objects, message), tracked="Box" in item)


def _masks(
    number: int, key: str, doc: str, decode: Callable[[LabelFile], Dense], groups: Sequence[ColumnGroup]
) -> Kind:
    """A segmentation, which is either semantic or of instances."""
    is_semantic = key.startswith("semantic")
    numbering, unit = "semantic" if is_semantic else "things", "points" if key.endswith("3d") else "pixels"
    return Kind(number, key, doc, groups, decode=decode, numbering=numbering, unit=unit, tracked=not is_semantic)


def _opaque(number: int, key: str, doc: str) -> Kind:
    return Kind(number, key, f"{doc}, passed through as bytes", numbering="none")


# The probabilistic messages are supersets of the plain ones, and have no annotation number of their own.
_STANDARD = (
    _objects(0, "bounding_box_2d", "A 2D box", "BoundingBox2D", columns.BOX_2D),
    _objects(1, "bounding_box_3d", "A 3D box", "BoundingBox3D", columns.BOX_3D),
    _masks(2, "semantic_segmentation_2d", "A mask of classes", dense.semantic_mask, columns.SEMANTIC_MASK),
    _masks(3, "semantic_segmentation_3d", "A class for each point", dense.semantic_points, columns.SEMANTIC_POINTS),
    _masks(4, "instance_segmentation_2d", "A mask of instances", dense.instance_mask, columns.INSTANCE_MASK),
    _masks(5, "instance_segmentation_3d", "An instance for each point", dense.instance_points, columns.INSTANCE_POINTS),
    Kind(6, "depth", "A depth map", columns.DEPTH, decode=dense.depth_map, numbering="none"),
    _opaque(7, "surface_normals_3d", "Normals of points"),
    _opaque(8, "motion_vectors_2d", "Optical flow"),
    _opaque(9, "motion_vectors_3d", "Scene flow"),
    _objects(10, "key_point_2d", "A point in an image", "KeyPoint2D", columns.KEY_POINT_2D),
    _objects(11, "key_line_2d", "A line in an image", "KeyLine2D", columns.KEY_LINE_2D),
    _objects(12, "polygon_2d", "A polygon in an image", "Polygon2D", columns.POLYGON_2D),
    _opaque(13, "surface_normals_2d", "Normals of pixels"),
    _opaque(14, "agent_behavior", "Agent behaviour"),
    _objects(15, "classification", "A class for a whole datum", "Classification", columns.CLASSIFICATION),
    _objects(16, "key_point_3d", "A point in space", "ProbabilisticKeyPoint3D", columns.KEY_POINT_3D),
    _objects(17, "key_line_3d", "A line in space", "ProbabilisticKeyLine3D", columns.KEY_LINE_3D),
    _objects(18, "polygon_3d", "A polygon in space", "Polygon3D", columns.POLYGON_3D),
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


# There is one object for each kind, so a kind is pickled as its key.
copyreg.pickle(Kind, lambda kind: (kind_named, (kind.key,)))
