"""Every kind of annotation with its columns, declared once. Reading, statistics and tables follow from here."""

import copyreg
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from typing import Annotated

import numpy as np
import pyarrow as pa

from ..columns import FLAG, FLOAT64, INT32, INT64, PAIRS, TEXT, Column, Values, floats, pairs, pose_columns, struct_of
from ..model.dense import Dense
from ..model.labels import ColumnGroup, Kind, LabelBatch, LabelFile, Ontology, split_label_name
from ..model.objects import Figure
from ..storage import urls
from .label_files import depth_map, instance_mask, instance_points, read_objects, semantic_mask, semantic_points

CLASS_COLUMNS = (
    Column("class_id", INT64, "The raw id in the file."),
    Column("contiguous_id", INT32, "The id for training. Null if the ontology gives the class none."),
    Column("class_name", TEXT, "Null if the ontology lacks the class."),
)
INSTANCE_ID = Column("instance_id", INT64, "The same for one object throughout a scene. 0 means that it has none.")
ATTRIBUTES = Column("attributes", PAIRS, "Sorted by key.")

# These have the names that their values have in `Box2D` and `Box3D`.
RECTANGLE = (
    Column("x", INT32, "Left edge, in pixels."),
    Column("y", INT32, "Top edge, in pixels."),
    Column("width", INT64, "In pixels."),
    Column("height", INT64, "In pixels."),
    Column("area", INT64, "As the file gives it."),
    Column("iscrowd", FLAG, "Whether the box covers a crowd."),
)
EXTENT = (
    Column("length", FLOAT64, "Metres along the box's own x axis, its heading."),
    Column("width", FLOAT64, "Metres along its y axis."),
    Column("height", FLOAT64, "Metres along its z axis."),
    Column("occlusion", INT64, "0 visible, 1 partly hidden, 2 largely hidden, 3 unknown."),
    Column("truncation", FLOAT64, "How far the object leaves the image, from 0 to 1."),
)

AnnotationKey = Annotated[str, Column("annotation", TEXT, "An annotation key, such as `bounding_box_3d`.")]

_KEY = Column("key", TEXT, "Links labels that belong together, such as the joints of one person.")
_COVARIANCE = Column(
    "covariance",
    pa.list_(FLOAT64),
    "xx, xy, xz, yy, yz, zz for each point in turn. Null unless the label is probabilistic.",
)
_CUBOID = (
    *pose_columns("", "The box's centre in the sensor's frame"),
    *pose_columns("world_", "The same in the world frame, null if the datum has no pose"),
    Column("world_yaw", FLOAT64, "Heading in the world frame: radians, anticlockwise from x."),
    *EXTENT,
    Column("num_points", INT64, "Lidar points inside, as the file gives it."),
)


def _class_values(batch: LabelBatch) -> Iterator[Values]:
    """Each class of each ontology is looked up once."""
    numbers: dict[Ontology, int] = {}
    of_files = np.array([numbers.setdefault(labels.ontology, len(numbers)) for labels in batch.files])
    class_ids = np.fromiter(chain.from_iterable([labels.class_ids for labels in batch.files]), np.int64)
    classes = pa.array(class_ids * len(numbers) + of_files[batch.places]).dictionary_encode()
    ontologies, distinct = list(numbers), (divmod(key, len(numbers)) for key in classes.dictionary.to_pylist())
    described = [ontologies[number].describe(class_id) for class_id, number in distinct]
    for place, declared in enumerate(CLASS_COLUMNS):
        yield pa.array([ids[place] for ids in described], declared.type).take(classes.indices)


def _attribute_values(batch: LabelBatch) -> Iterator[Values]:
    mappings = list(chain.from_iterable([labels.attributes for labels in batch.files]))
    offsets = np.fromiter(chain([0], map(len, mappings)), np.int32).cumsum(dtype=np.int32)
    items = list(chain.from_iterable(map(pairs, filter(None, mappings))))
    yield pa.ListArray.from_arrays(pa.array(offsets), pa.array(items, PAIRS.value_type), PAIRS)


def _box_2d_values(batch: LabelBatch) -> Iterator[Values]:
    geometry = np.concatenate([labels.boxes_2d.geometry for labels in batch.files])
    return (pa.array(values).cast(declared.type) for declared, values in zip(RECTANGLE, geometry.T, strict=True))


@np.errstate(all="ignore")
def _box_3d_values(batch: LabelBatch) -> list[Values]:
    boxes, world = batch.boxes, batch.poses @ batch.boxes.poses
    unplaced = batch.for_each_object([labels.pose is None for labels in batch.files])
    return [
        *map(floats, boxes.poses),
        *(floats(values, unplaced) for values in (*world, world.yaw)),
        *map(floats, boxes.sizes.T),
        boxes.occlusions,
        boxes.truncations,
        boxes.num_points,
    ]


def _of_figures(declared: Column, value: Callable[[Figure], object]) -> ColumnGroup:
    def values(batch: LabelBatch) -> Iterator[Values]:
        yield [value(figure) for labels in batch.files for figure in labels.of_type(Figure)]

    return ColumnGroup([declared], values)


def _coordinate(axis: str, dimensions: str, is_point: bool) -> ColumnGroup:
    unit, type_ = ("pixels", INT32) if dimensions == "xy" else ("metres in the sensor's frame", FLOAT64)
    if is_point:
        declared = Column(axis, type_, f"Of the point, in {unit}.")
        return _of_figures(declared, lambda figure: getattr(figure.point, axis) if figure.vertices else None)
    declared = Column(axis, pa.list_(type_), f"Of each vertex, in {unit}.")
    return _of_figures(declared, lambda figure: [getattr(vertex, axis) for vertex in figure.vertices])


_POINT_2D, _POINT_3D = ([_coordinate(axis, axes, is_point=True) for axis in axes] for axes in ("xy", "xyz"))
_VERTICES_2D, _VERTICES_3D = ([_coordinate(axis, axes, is_point=False) for axis in axes] for axes in ("xy", "xyz"))
_INSTANCE_IDS = ColumnGroup([INSTANCE_ID], lambda batch: [pa.array(batch.instance_ids)])
_KEYS = _of_figures(_KEY, lambda figure: figure.key)
_COVARIANCES = _of_figures(_COVARIANCE, lambda figure: figure.covariance and list(figure.covariance))


def _of_dense(columns: Sequence[Column], row: Callable[[Dense, Ontology], Sequence[object]]) -> ColumnGroup:
    """`row` gives a file's value for each of the columns."""

    def values(batch: LabelBatch) -> Iterable[Values]:
        return zip(*(row(labels.dense, labels.ontology) for labels in batch.files if labels.dense), strict=True)

    return ColumnGroup(columns, values)


def _class_sizes(unit: str) -> ColumnGroup:
    def row(dense: Dense, ontology: Ontology) -> Sequence[object]:
        return [[(*ontology.describe(raw), size) for raw, size in sorted(dense.class_sizes.items())]]

    type_ = pa.list_(struct_of([*CLASS_COLUMNS, Column(unit, INT64, "")]))
    return _of_dense([Column("classes", type_, f"The {unit} of each class in the file.")], row)


def _instances(unit: str) -> ColumnGroup:
    def row(dense: Dense, ontology: Ontology) -> Sequence[object]:
        describe = ontology.describe
        return [[(of.instance_id, *describe(of.class_id), of.size, pairs(of.attributes)) for of in dense.instances]]

    type_ = pa.list_(struct_of([INSTANCE_ID, *CLASS_COLUMNS, Column(unit, INT64, ""), ATTRIBUTES]))
    doc = "The objects in the file. Their class is null if it does not say."
    return _of_dense([Column("instances", type_, doc)], row)


def _point_ids(name: str) -> ColumnGroup:
    columns = (
        Column(name, pa.list_(INT64), "The raw id of each labelled point."),
        Column("point_index", pa.list_(INT64), "Which points those are. Null if they are all, in order."),
    )
    return _of_dense(columns, lambda dense, _: (dense.values, dense.point_index))


def _depth_range(dense: Dense, _: Ontology) -> Sequence[object]:
    returns = dense.values[np.isfinite(dense.values) & (dense.values > 0)]
    return (returns.size, float(returns.min()), float(returns.max())) if returns.size else (0, None, None)


_SIZE = _of_dense(
    [Column("height", INT32, "In pixels."), Column("width", INT32, "In pixels.")], lambda dense, _: dense.values.shape
)
_DEPTH_RANGE = (
    Column("valid_pixels", INT64, "Pixels with a finite depth above 0."),
    Column("min_depth", FLOAT64, "The least of those, in metres."),
    Column("max_depth", FLOAT64, "The greatest."),
)

_INSTANCE_MASK = _SIZE, _class_sizes("pixels"), _instances("pixels")
_SEMANTIC_POINTS = _class_sizes("points"), _point_ids("class_ids")
_INSTANCE_POINTS = _instances("points"), _point_ids("instance_ids")


def _objects(number: int, key: str, doc: str, item: str, *own: ColumnGroup) -> Kind:
    """Every object has a class before its `own` columns, and attributes after them."""
    groups = ColumnGroup(CLASS_COLUMNS, _class_values), *own, ColumnGroup([ATTRIBUTES], _attribute_values)
    message = f"{item}Annotations"
    return Kind(number, key, doc, groups, message, partial(read_objects, message), tracked="Box" in item)


def _masks(number: int, key: str, doc: str, decode: Callable[[LabelFile], Dense], *groups: ColumnGroup) -> Kind:
    """A segmentation, which is either semantic or of instances."""
    is_semantic = key.startswith("semantic")
    numbering, unit = "semantic" if is_semantic else "things", "points" if key.endswith("3d") else "pixels"
    return Kind(number, key, doc, groups, decode=decode, numbering=numbering, unit=unit, tracked=not is_semantic)


def _opaque(number: int, key: str, doc: str) -> Kind:
    return Kind(number, key, f"{doc}, passed through as bytes", numbering="none")


# The probabilistic messages are supersets of the plain ones, and have no annotation number of their own.
_STANDARD = (
    _objects(0, "bounding_box_2d", "A 2D box", "BoundingBox2D", _INSTANCE_IDS, ColumnGroup(RECTANGLE, _box_2d_values)),
    _objects(1, "bounding_box_3d", "A 3D box", "BoundingBox3D", _INSTANCE_IDS, ColumnGroup(_CUBOID, _box_3d_values)),
    _masks(2, "semantic_segmentation_2d", "A mask of classes", semantic_mask, _SIZE, _class_sizes("pixels")),
    _masks(3, "semantic_segmentation_3d", "A class for each point", semantic_points, *_SEMANTIC_POINTS),
    _masks(4, "instance_segmentation_2d", "A mask of instances", instance_mask, *_INSTANCE_MASK),
    _masks(5, "instance_segmentation_3d", "An instance for each point", instance_points, *_INSTANCE_POINTS),
    Kind(6, "depth", "A depth map", (_SIZE, _of_dense(_DEPTH_RANGE, _depth_range)), decode=depth_map, numbering="none"),
    _opaque(7, "surface_normals_3d", "Normals of points"),
    _opaque(8, "motion_vectors_2d", "Optical flow"),
    _opaque(9, "motion_vectors_3d", "Scene flow"),
    _objects(10, "key_point_2d", "A point in an image", "KeyPoint2D", *_POINT_2D, _KEYS),
    _objects(11, "key_line_2d", "A line in an image", "KeyLine2D", *_VERTICES_2D, _KEYS),
    _objects(12, "polygon_2d", "A polygon in an image", "Polygon2D", *_VERTICES_2D),
    _opaque(13, "surface_normals_2d", "Normals of pixels"),
    _opaque(14, "agent_behavior", "Agent behaviour"),
    _objects(15, "classification", "A class for a whole datum", "Classification"),
    _objects(16, "key_point_3d", "A point in space", "ProbabilisticKeyPoint3D", *_POINT_3D, _COVARIANCES, _KEYS),
    _objects(17, "key_line_3d", "A line in space", "ProbabilisticKeyLine3D", *_VERTICES_3D, _COVARIANCES, _KEYS),
    _objects(18, "polygon_3d", "A polygon in space", "Polygon3D", *_VERTICES_3D),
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
    key = f"annotation_{number}".replace("-", "minus_")
    return _opaque(number, key, "An annotation number that DGP does not define")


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


def kind_named(label: str) -> Kind:
    """The kind of `<key>` or `<model>/<key>`, where the key is either in `KINDS` or that of an unknown number."""
    _, key = split_label_name(label)
    return KINDS.get(key) or _unknown(int(key.removeprefix("annotation_").replace("minus_", "-")))


# There is one object for each kind, so a kind is pickled as its key.
copyreg.pickle(Kind, lambda kind: (kind_named, (kind.key,)))
