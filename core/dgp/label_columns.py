"""The columns of each kind of label, in its table and in training records alike."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Self, cast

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
    Pairs,
    Row,
    Values,
    column,
    floats,
    pairs,
    pose_columns,
    struct_of,
)
from ..model.dense import Dense
from ..model.labels import LabelColumns, Labels
from ..model.objects import Box2D, Box3D, Figure
from ..model.ontology import ClassIds
from ..model.pose import Pose, Poses

CLASS_COLUMNS = (
    Column("class_id", INT64, "The raw id in the file."),
    Column("contiguous_id", INT32, "The id for training. Null if the ontology gives the class none."),
    Column("class_name", TEXT, "Null if the ontology lacks the class."),
)
INSTANCE_ID = Column("instance_id", INT64, "The same for one object throughout a scene. 0 means that it has none.")
ATTRIBUTES = Column("attributes", PAIRS, "Sorted by key.")

Class = Annotated[ClassIds, CLASS_COLUMNS]
InstanceId = Annotated[int, INSTANCE_ID]
Attributes = Annotated[Pairs, ATTRIBUTES]
Key = Annotated[str, column(TEXT, "Links labels that belong together, such as the joints of one person.")]
Covariance = Annotated[
    Sequence[float] | None,
    column(pa.list_(FLOAT64), "xx, xy, xz, yy, yz, zz for each point in turn. Null unless the label is probabilistic."),
]


class Rectangle(Row):
    x: Annotated[int, column(INT32, "Left edge, in pixels.")]
    y: Annotated[int, column(INT32, "Top edge, in pixels.")]
    width: Annotated[int, column(INT64, "In pixels.")]
    height: Annotated[int, column(INT64, "In pixels.")]
    area: Annotated[int, column(INT64, "As the file gives it.")]
    iscrowd: Annotated[bool, column(FLAG, "Whether the box covers a crowd.")]

    @classmethod
    def of(cls, box: Box2D) -> Self:
        return cls(box.x, box.y, box.width, box.height, box.area, box.iscrowd)


class Extent(Row):
    length: Annotated[float, column(FLOAT64, "Metres along the box's own x axis, its heading.")]
    width: Annotated[float, column(FLOAT64, "Metres along its y axis.")]
    height: Annotated[float, column(FLOAT64, "Metres along its z axis.")]
    occlusion: Annotated[int, column(INT64, "0 visible, 1 partly hidden, 2 largely hidden, 3 unknown.")]
    truncation: Annotated[float, column(FLOAT64, "How far the object leaves the image, from 0 to 1.")]

    @classmethod
    def of(cls, box: Box3D) -> Self:
        return cls(box.length, box.width, box.height, box.occlusion, box.truncation)


class ClassificationColumns(LabelColumns):
    ids: Class
    attributes: Attributes

    @classmethod
    def of(cls, labels: Labels) -> list[Self]:
        return [cls(labels.ontology.describe(item.class_id), pairs(item.attributes)) for item in labels.objects]


class Box2DColumns(LabelColumns):
    ids: Class
    instance_id: InstanceId
    rectangle: Rectangle
    attributes: Attributes

    @classmethod
    def of(cls, labels: Labels) -> list[Self]:
        describe = labels.ontology.describe
        return [
            cls(describe(box.class_id), box.instance_id, Rectangle.of(box), pairs(box.attributes))
            for box in labels.of_type(Box2D)
        ]


class Placement(Row):
    """A box's pose and its sensor's. The columns are worked out from them a batch at a time, which is far faster."""

    box: Pose
    sensor: Pose | None

    @classmethod
    def columns(cls) -> tuple[Column, ...]:
        return (
            *pose_columns("", "The box's centre in the sensor's frame"),
            *pose_columns("world_", "The same in the world frame, null if the datum has no pose"),
            Column("world_yaw", FLOAT64, "Heading in the world frame: radians, anticlockwise from x."),
        )

    @classmethod
    def transposed(cls, rows: Sequence[Row | None]) -> Iterator[Values]:
        placed = cast(Sequence[Self], rows)
        boxes, sensors = Poses.of([row.box for row in placed]), [row.sensor for row in placed]
        nulls = np.array([sensor is None for sensor in sensors], bool)
        with np.errstate(all="ignore"):
            world = Poses.of(sensors) @ boxes
            return iter([*map(floats, boxes), *(floats(values, nulls) for values in (*world, world.yaw))])


class Box3DColumns(LabelColumns):
    ids: Class
    instance_id: InstanceId
    placement: Placement
    extent: Extent
    num_points: Annotated[int, column(INT64, "Lidar points inside, as the file gives it.")]
    attributes: Attributes

    @classmethod
    def of(cls, labels: Labels) -> list[Self]:
        describe, sensor = labels.ontology.describe, labels.pose
        return [
            cls(
                describe(box.class_id),
                box.instance_id,
                Placement(box.pose, sensor),
                Extent.of(box),
                box.num_points,
                pairs(box.attributes),
            )
            for box in labels.of_type(Box3D)
        ]


def _axes(axes: str, of: str, is_list: bool = False) -> tuple[Column, ...]:
    unit, type_ = ("pixels", INT32) if axes == "xy" else ("metres in the sensor's frame", FLOAT64)
    return tuple(Column(axis, pa.list_(type_) if is_list else type_, f"Of {of}, in {unit}.") for axis in axes)


Point2D = Annotated[tuple[float, ...], _axes("xy", "the point")]
Point3D = Annotated[tuple[float, ...], _axes("xyz", "the point")]
Vertices2D = Annotated[tuple[list[float], ...], _axes("xy", "each vertex", is_list=True)]
Vertices3D = Annotated[tuple[list[float], ...], _axes("xyz", "each vertex", is_list=True)]


class _FigureColumns(LabelColumns):
    """A subclass takes the fields that its kind has, by name."""

    @classmethod
    def of(cls, labels: Labels) -> list[Self]:
        axes = range(2 if labels.kind.key.endswith("2d") else 3)
        rows = []
        for figure in labels.of_type(Figure):
            fields = {
                "ids": labels.ontology.describe(figure.class_id),
                "point": figure.point[: len(axes)] if figure.vertices else None,
                "vertices": tuple([vertex[axis] for vertex in figure.vertices] for axis in axes),
                "covariance": figure.covariance and list(figure.covariance),
                "key": figure.key,
                "attributes": pairs(figure.attributes),
            }
            rows.append(cls(*(fields[name] for name in cls.__struct_fields__)))
        return rows


class KeyPoint2DColumns(_FigureColumns):
    ids: Class
    point: Point2D
    key: Key
    attributes: Attributes


class KeyPoint3DColumns(_FigureColumns):
    ids: Class
    point: Point3D
    covariance: Covariance
    key: Key
    attributes: Attributes


class KeyLine2DColumns(_FigureColumns):
    ids: Class
    vertices: Vertices2D
    key: Key
    attributes: Attributes


class KeyLine3DColumns(_FigureColumns):
    ids: Class
    vertices: Vertices3D
    covariance: Covariance
    key: Key
    attributes: Attributes


class Polygon2DColumns(_FigureColumns):
    ids: Class
    vertices: Vertices2D
    attributes: Attributes


class Polygon3DColumns(_FigureColumns):
    ids: Class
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


class _DenseColumns(LabelColumns):
    @classmethod
    def of(cls, labels: Labels) -> list[Self]:
        assert labels.dense
        describe = labels.ontology.describe
        classes: Structs = [(*describe(raw), size) for raw, size in sorted(labels.dense.class_sizes.items())]
        instances: Structs = [
            (item.instance_id, *describe(item.class_id), item.size, pairs(item.attributes))
            for item in labels.dense.instances
        ]
        return [cls._of(labels.dense, classes, instances)]

    @classmethod
    def _of(cls, dense: Dense, classes: Structs, instances: Structs) -> Self:
        raise NotImplementedError


class SemanticMaskColumns(_DenseColumns):
    size: Size
    classes: Annotated[Structs, _classes_column("pixels")]

    @classmethod
    def _of(cls, dense: Dense, classes: Structs, instances: Structs) -> Self:
        return cls(dense.values.shape, classes)


class InstanceMaskColumns(_DenseColumns):
    size: Size
    classes: Annotated[Structs, _classes_column("pixels")]
    instances: Annotated[Structs, _instances_column("pixels")]

    @classmethod
    def _of(cls, dense: Dense, classes: Structs, instances: Structs) -> Self:
        return cls(dense.values.shape, classes, instances)


class SemanticPointsColumns(_DenseColumns):
    classes: Annotated[Structs, _classes_column("points")]
    class_ids: PointIds
    point_index: PointIndex

    @classmethod
    def _of(cls, dense: Dense, classes: Structs, instances: Structs) -> Self:
        return cls(classes, dense.values, dense.point_index)


class InstancePointsColumns(_DenseColumns):
    instances: Annotated[Structs, _instances_column("points")]
    instance_ids: PointIds
    point_index: PointIndex

    @classmethod
    def _of(cls, dense: Dense, classes: Structs, instances: Structs) -> Self:
        return cls(instances, dense.values, dense.point_index)


class DepthColumns(_DenseColumns):
    size: Size
    valid_pixels: Annotated[int, column(INT64, "Pixels with a finite depth above 0.")]
    min_depth: Annotated[float | None, column(FLOAT64, "The least of those, in metres.")]
    max_depth: Annotated[float | None, column(FLOAT64, "The greatest.")]

    @classmethod
    def _of(cls, dense: Dense, classes: Structs, instances: Structs) -> Self:
        returns = dense.values[np.isfinite(dense.values) & (dense.values > 0)]
        least, most = (float(returns.min()), float(returns.max())) if returns.size else (None, None)
        return cls(dense.values.shape, returns.size, least, most)
