"""The columns of each kind of label, in its table and in training records alike, and the tracks that labels form."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Annotated, Self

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
    by_column,
    column,
    field_of,
    floats,
    pairs,
    pose_columns,
    struct_of,
)
from ..model.boxes import Boxes
from ..model.labels import ClassIds, FileColumns, Labels, ObjectColumns
from ..model.objects import NO_INSTANCE, Box2D, Figure, Object
from ..model.pose import Poses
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
rectangle_of = attrgetter(*(column.name for column in RECTANGLE))
extent_of = attrgetter(*(column.name for column in EXTENT))

Class = Annotated[ClassIds, CLASS_COLUMNS]
InstanceId = Annotated[int, INSTANCE_ID]
AnnotationKey = Annotated[str, column(TEXT, "An annotation key, such as `bounding_box_3d`.")]

Spread = Sequence[Values]
Classes = Annotated[Spread, CLASS_COLUMNS]
InstanceIds = Annotated[Values, INSTANCE_ID]
Attributes = Annotated[Values, ATTRIBUTES]
Keys = Annotated[Values, column(TEXT, "Links labels that belong together, such as the joints of one person.")]
Covariances = Annotated[
    Values,
    column(pa.list_(FLOAT64), "xx, xy, xz, yy, yz, zz for each point in turn. Null unless the label is probabilistic."),
]

_CLASS_ID, _CONTIGUOUS_ID, _CLASS_NAME = CLASS_COLUMNS


def _classes(files: Sequence[Labels]) -> Spread:
    described = [ids for labels in files for ids in map(labels.ontology.describe, labels.class_ids)]
    return by_column(described, len(CLASS_COLUMNS))


def _attributes(objects: Sequence[Object]) -> Values:
    return [pairs(item.attributes) for item in objects]


class ClassificationColumns(ObjectColumns):
    ids: Classes
    attributes: Attributes

    @classmethod
    def of(cls, files: Sequence[Labels]) -> Self:
        return cls(_classes(files), _attributes([item for labels in files for item in labels.objects]))


class Box2DColumns(ObjectColumns):
    ids: Classes
    instance_id: InstanceIds
    rectangle: Annotated[Spread, RECTANGLE]
    attributes: Attributes

    @classmethod
    def of(cls, files: Sequence[Labels]) -> Self:
        boxes = [box for labels in files for box in labels.of_type(Box2D)]
        return cls(
            ids=_classes(files),
            instance_id=[box.instance_id for box in boxes],
            rectangle=[field_of(boxes, column.name) for column in RECTANGLE],
            attributes=_attributes(boxes),
        )


def file_of_each(files: Sequence[Labels]) -> np.ndarray:
    """For each object of these files, the position of its file among them."""
    return np.repeat(np.arange(len(files)), [len(labels.objects) for labels in files])


class Box3DColumns(ObjectColumns):
    ids: Classes
    instance_id: InstanceIds
    pose: Annotated[Spread, pose_columns("", "The box's centre in the sensor's frame")]
    world_pose: Annotated[Spread, pose_columns("world_", "The same in the world frame, null if the datum has no pose")]
    world_yaw: Annotated[Values, column(FLOAT64, "Heading in the world frame: radians, anticlockwise from x.")]
    extent: Annotated[Spread, EXTENT]
    num_points: Annotated[Values, column(INT64, "Lidar points inside, as the file gives it.")]
    attributes: Attributes

    @classmethod
    def of(cls, files: Sequence[Labels]) -> Self:
        return cls.of_boxes(Boxes.joined([labels.boxes for labels in files]), files)

    @classmethod
    @np.errstate(all="ignore")
    def of_boxes(cls, boxes: Boxes, files: Sequence[Labels]) -> Self:
        """`boxes` are those of all the files."""
        places = file_of_each(files)
        unplaced = np.array([labels.pose is None for labels in files], bool)[places]
        world = Poses.of([labels.pose for labels in files]).take(places) @ boxes.poses
        return cls(
            ids=_classes(files),
            instance_id=boxes.instance_ids,
            pose=[floats(values) for values in boxes.poses],
            world_pose=[floats(values, unplaced) for values in world],
            world_yaw=floats(world.yaw, unplaced),
            extent=[*map(floats, boxes.sizes.T), boxes.occlusions, boxes.truncations],
            num_points=boxes.num_points,
            attributes=list(map(pairs, boxes.attributes)),
        )


def _axes(axes: str, of: str, is_list: bool = False) -> tuple[Column, ...]:
    unit, type_ = ("pixels", INT32) if axes == "xy" else ("metres in the sensor's frame", FLOAT64)
    return tuple(Column(axis, pa.list_(type_) if is_list else type_, f"Of {of}, in {unit}.") for axis in axes)


Points2D = Annotated[Spread, _axes("xy", "the point")]
Points3D = Annotated[Spread, _axes("xyz", "the point")]
Vertices2D = Annotated[Spread, _axes("xy", "each vertex", is_list=True)]
Vertices3D = Annotated[Spread, _axes("xyz", "each vertex", is_list=True)]


class _FigureColumns(ObjectColumns):
    """A subclass takes the fields that its kind has, by name."""

    @classmethod
    def of(cls, files: Sequence[Labels]) -> Self:
        axes = range(2 if files[0].kind.key.endswith("2d") else 3)
        figures = [figure for labels in files for figure in labels.of_type(Figure)]
        fields = {
            "ids": _classes(files),
            "point": [[figure.point[axis] if figure.vertices else None for figure in figures] for axis in axes],
            "vertices": [[[vertex[axis] for vertex in figure.vertices] for figure in figures] for axis in axes],
            "covariance": [figure.covariance and list(figure.covariance) for figure in figures],
            "key": [figure.key for figure in figures],
            "attributes": _attributes(figures),
        }
        return cls(*(fields[name] for name in cls.__struct_fields__))


class KeyPoint2DColumns(_FigureColumns):
    ids: Classes
    point: Points2D
    key: Keys
    attributes: Attributes


class KeyPoint3DColumns(_FigureColumns):
    ids: Classes
    point: Points3D
    covariance: Covariances
    key: Keys
    attributes: Attributes


class KeyLine2DColumns(_FigureColumns):
    ids: Classes
    vertices: Vertices2D
    key: Keys
    attributes: Attributes


class KeyLine3DColumns(_FigureColumns):
    ids: Classes
    vertices: Vertices3D
    covariance: Covariances
    key: Keys
    attributes: Attributes


class Polygon2DColumns(_FigureColumns):
    ids: Classes
    vertices: Vertices2D
    attributes: Attributes


class Polygon3DColumns(_FigureColumns):
    ids: Classes
    vertices: Vertices3D
    attributes: Attributes


def _classes_column(unit: str) -> Column:
    type_ = pa.list_(struct_of([*CLASS_COLUMNS, Column(unit, INT64, "")]))
    return Column("classes", type_, f"The {unit} of each class in the file.")


def _instances_column(unit: str) -> Column:
    type_ = pa.list_(struct_of([INSTANCE_ID, *CLASS_COLUMNS, Column(unit, INT64, ""), ATTRIBUTES]))
    return Column("instances", type_, "The objects in the file. Their class is null if it does not say.")


Structs = list[tuple[object, ...]]
Size = Annotated[tuple[int, ...], (Column("height", INT32, "In pixels."), Column("width", INT32, "In pixels."))]
PointIds = Annotated[np.ndarray, column(pa.list_(INT64), "The raw id of each labelled point.")]
PointIndex = Annotated[
    np.ndarray | None, column(pa.list_(INT64), "Which points those are. Null if they are all, in order.")
]


class _DenseColumns(FileColumns):
    """A subclass takes the fields that its kind has, by name."""

    @classmethod
    def of(cls, labels: Labels) -> Self:
        assert labels.dense
        dense, describe = labels.dense, labels.ontology.describe
        fields = {
            "size": dense.values.shape,
            "classes": [(*describe(raw), size) for raw, size in sorted(dense.class_sizes.items())],
            "instances": [
                (item.instance_id, *describe(item.class_id), item.size, pairs(item.attributes))
                for item in dense.instances
            ],
            "class_ids": dense.values,
            "instance_ids": dense.values,
            "point_index": dense.point_index,
        }
        return cls(*(fields[name] for name in cls.__struct_fields__))


class SemanticMaskColumns(_DenseColumns):
    size: Size
    classes: Annotated[Structs, _classes_column("pixels")]


class InstanceMaskColumns(_DenseColumns):
    size: Size
    classes: Annotated[Structs, _classes_column("pixels")]
    instances: Annotated[Structs, _instances_column("pixels")]


class SemanticPointsColumns(_DenseColumns):
    classes: Annotated[Structs, _classes_column("points")]
    class_ids: PointIds
    point_index: PointIndex


class InstancePointsColumns(_DenseColumns):
    instances: Annotated[Structs, _instances_column("points")]
    instance_ids: PointIds
    point_index: PointIndex


class DepthColumns(FileColumns):
    size: Size
    valid_pixels: Annotated[int, column(INT64, "Pixels with a finite depth above 0.")]
    min_depth: Annotated[float | None, column(FLOAT64, "The least of those, in metres.")]
    max_depth: Annotated[float | None, column(FLOAT64, "The greatest.")]

    @classmethod
    def of(cls, labels: Labels) -> Self:
        assert labels.dense
        depth = labels.dense.values
        returns = depth[np.isfinite(depth) & (depth > 0)]
        least, most = (float(returns.min()), float(returns.max())) if returns.size else (None, None)
        return cls(depth.shape, returns.size, least, most)


class Track(Row, array_like=True):
    """An instance under one annotation key, over all sensors. Its class is the one that it first had."""

    annotation: AnnotationKey
    instance_id: InstanceId
    class_id: Annotated[int | None, _CLASS_ID]
    contiguous_id: Annotated[int | None, _CONTIGUOUS_ID]
    class_name: Annotated[str | None, _CLASS_NAME]
    first_sample: Annotated[int, column(INT32, "Where it first appears.")]
    last_sample: Annotated[int, column(INT32, "Where it last appears.")]
    count: Annotated[int, column(INT32, "The samples that it appears in.")]


class Tracker:
    def __init__(self) -> None:
        self._tracks: dict[str, dict[int, Track]] = {}

    def add(self, loaded: LoadedSample) -> None:
        """Takes the samples of one scene, in order. Autolabels, and objects without an id, make no tracks."""
        position = loaded.sample.position
        for labels in (labels for frame in loaded.frames for labels in frame.labels):
            if labels.kind.tracked and not labels.model:
                tracks = self._tracks.setdefault(labels.kind.key, {})
                for instance_id, class_id in zip(labels.instance_ids, labels.class_ids, strict=True):
                    if instance_id == NO_INSTANCE:
                        continue
                    track = tracks.get(instance_id)
                    if track is None:
                        described = labels.ontology.describe(class_id)
                        tracks[instance_id] = Track(labels.kind.key, instance_id, *described, position, position, 1)
                    elif track.last_sample != position:
                        track.last_sample = position
                        track.count += 1

    @property
    def tracks(self) -> list[Track]:
        return [tracks[id_] for _, tracks in sorted(self._tracks.items()) for id_ in sorted(tracks)]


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
