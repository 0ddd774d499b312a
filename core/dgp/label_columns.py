"""The columns of each kind of label, in its table and in training records alike, and the tracks that labels form."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated

import msgspec
import numpy as np
import pyarrow as pa

from ..columns import (
    FLAG,
    FLOAT64,
    INT32,
    INT64,
    PAIRS,
    TEXT,
    Column,
    Row,
    Values,
    column,
    floats,
    pairs,
    pose_columns,
    struct_of,
)
from ..model.dense import Dense
from ..model.labels import ClassIds, ColumnGroup, LabelBatch, Ontology
from ..model.objects import NO_INSTANCE, Figure
from ..model.sample import LoadedSample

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

Class = Annotated[ClassIds, CLASS_COLUMNS]
AnnotationKey = Annotated[str, column(TEXT, "An annotation key, such as `bounding_box_3d`.")]

_CLASS_ID, _CONTIGUOUS_ID, _CLASS_NAME = CLASS_COLUMNS
_KEY = Column("key", TEXT, "Links labels that belong together, such as the joints of one person.")
_COVARIANCE = Column(
    "covariance",
    pa.list_(FLOAT64),
    "xx, xy, xz, yy, yz, zz for each point in turn. Null unless the label is probabilistic.",
)
_BOX_3D = (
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


_CLASSES = ColumnGroup(CLASS_COLUMNS, _class_values)
_INSTANCE_IDS = ColumnGroup([INSTANCE_ID], lambda batch: [pa.array(batch.instance_ids)])
_ATTRIBUTES = ColumnGroup([ATTRIBUTES], _attribute_values)
_KEYS = _of_figures(_KEY, lambda figure: figure.key)
_COVARIANCES = _of_figures(_COVARIANCE, lambda figure: figure.covariance and list(figure.covariance))


def _figure_columns(dimensions: str, *others: ColumnGroup, is_point: bool = False) -> tuple[ColumnGroup, ...]:
    return _CLASSES, *(_coordinate(axis, dimensions, is_point) for axis in dimensions), *others, _ATTRIBUTES


CLASSIFICATION = _CLASSES, _ATTRIBUTES
BOX_2D = _CLASSES, _INSTANCE_IDS, ColumnGroup(RECTANGLE, _box_2d_values), _ATTRIBUTES
BOX_3D = _CLASSES, _INSTANCE_IDS, ColumnGroup(_BOX_3D, _box_3d_values), _ATTRIBUTES
KEY_POINT_2D = _figure_columns("xy", _KEYS, is_point=True)
KEY_POINT_3D = _figure_columns("xyz", _COVARIANCES, _KEYS, is_point=True)
KEY_LINE_2D = _figure_columns("xy", _KEYS)
KEY_LINE_3D = _figure_columns("xyz", _COVARIANCES, _KEYS)
POLYGON_2D = _figure_columns("xy")
POLYGON_3D = _figure_columns("xyz")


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

SEMANTIC_MASK = _SIZE, _class_sizes("pixels")
INSTANCE_MASK = _SIZE, _class_sizes("pixels"), _instances("pixels")
SEMANTIC_POINTS = _class_sizes("points"), _point_ids("class_ids")
INSTANCE_POINTS = _instances("points"), _point_ids("instance_ids")
DEPTH = _SIZE, _of_dense(_DEPTH_RANGE, _depth_range)


class Track(Row, array_like=True):
    """An instance under one annotation key, over all sensors. Its class is the one that it first had."""

    annotation: AnnotationKey
    instance_id: Annotated[int, INSTANCE_ID]
    class_id: Annotated[int | None, _CLASS_ID]
    contiguous_id: Annotated[int | None, _CONTIGUOUS_ID]
    class_name: Annotated[str | None, _CLASS_NAME]
    first_sample: Annotated[int, column(INT32, "Where it first appears.")]
    last_sample: Annotated[int, column(INT32, "Where it last appears.")]
    count: Annotated[int, column(INT32, "The samples that it appears in.")]


class Tracker:
    """Follows the objects of one scene. Autolabels, and objects without an id, make no tracks."""

    def __init__(self) -> None:
        self._tracks: defaultdict[str, dict[int, Track]] = defaultdict(dict)

    def add(self, loaded: LoadedSample) -> None:
        """Takes the samples in order."""
        position = loaded.sample.position
        for labels in (labels for frame in loaded.frames for labels in frame.labels):
            if labels.kind.tracked and not labels.model:
                tracks = self._tracks[labels.kind.key]
                for instance_id, class_id in zip(labels.instance_ids, labels.class_ids, strict=True):
                    track = tracks.get(instance_id)
                    if track is None:
                        described = labels.ontology.describe(class_id)
                        tracks[instance_id] = Track(labels.kind.key, instance_id, *described, position, position, 1)
                    elif track.last_sample != position:
                        track.last_sample = position
                        track.count += 1

    @property
    def tracks(self) -> list[Track]:
        by_key = sorted(self._tracks.items())
        return [tracks[number] for _, tracks in by_key for number in sorted(tracks) if number != NO_INSTANCE]


def merge_tracks(ranges: Sequence[list[Track]]) -> list[Track]:
    """Joins the `Tracker.tracks` of ranges of one scene that do not overlap."""
    if len(ranges) == 1:
        return ranges[0]
    merged: dict[tuple[str, int], Track] = {}
    for part in sorted(chain(*ranges), key=lambda track: track.first_sample):
        key = part.annotation, part.instance_id
        if track := merged.get(key):
            part = msgspec.structs.replace(track, last_sample=part.last_sample, count=track.count + part.count)
        merged[key] = part
    return [track for _, track in sorted(merged.items())]
