"""The groups of columns that annotation kinds are made of. Each reads one object, or one dense file, and its labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ..columns import FLAG, FLOAT64, INT32, INT64, PAIRS, TEXT, UINT32, Column, Part, fields, pairs, pose_columns
from ..geometry import Transform
from .dense import Dense

CLASS_COLUMNS = (
    Column("class_id", UINT32, "The raw id in the file."),
    Column("contiguous_id", INT32, "The id for training. Null if the ontology gives the class none."),
    Column("class_name", TEXT, "Null if the ontology lacks the class."),
)
CLASS = Part(CLASS_COLUMNS, lambda item, labels: labels.ontology.describe(item.class_id))
INSTANCE = fields(("instance_id", "instance_id", UINT32, "The same for one object throughout a scene."))
ATTRIBUTES = Part((Column("attributes", PAIRS, "Sorted by key."),), lambda item, _: (pairs(item.attributes),))
KEY = fields(("key", "key", TEXT, "Links labels that belong together, such as the joints of one person."))

BOX_2D = fields(
    ("x", "box.x", INT32, "Left edge, in pixels."),
    ("y", "box.y", INT32, "Top edge, in pixels."),
    ("width", "box.w", UINT32, "In pixels."),
    ("height", "box.h", UINT32, "In pixels."),
    ("area", "area", UINT32, "As the file gives it."),
    ("iscrowd", "iscrowd", FLAG, "Whether the box covers a crowd."),
)
BOX_3D_SIZE = fields(
    ("length", "box.length", FLOAT64, "Metres along the box's own x axis, its heading."),
    ("width", "box.width", FLOAT64, "Metres along its y axis."),
    ("height", "box.height", FLOAT64, "Metres along its z axis."),
    ("occlusion", "box.occlusion", UINT32, "0 visible, 1 partly hidden, 2 largely hidden, 3 unknown."),
    ("truncation", "box.truncation", FLOAT64, "How far the object leaves the image, from 0 to 1."),
)
NUM_POINTS = fields(("num_points", "num_points", UINT32, "Lidar points inside, as the file gives it."))
_NO_WORLD = (None,) * 8


def _box_poses(item: Any, labels: Any) -> tuple[Any, ...]:
    pose = Transform.of(item.box.pose)
    if labels.pose is None:
        return pose + _NO_WORLD
    world = labels.pose @ pose
    return (*pose, *world, world.yaw)


BOX_3D_POSE = Part(
    (
        *pose_columns("", "The box's centre in the sensor's frame"),
        *pose_columns("world_", "The same in the world frame, null if the datum has no pose"),
        Column("world_yaw", FLOAT64, "Heading in the world frame: radians, anticlockwise from x."),
    ),
    _box_poses,
)


def _coordinates(axes: str, wrap: Callable[[pa.DataType], pa.DataType], of: str) -> tuple[Column, ...]:
    unit, type_ = ("pixels", INT32) if axes == "xy" else ("metres in the sensor's frame", FLOAT64)
    return tuple(Column(axis, wrap(type_), f"Of {of}, in {unit}.") for axis in axes)


def point(axes: str) -> Part:
    columns = _coordinates(axes, lambda type_: type_, "the point")
    return Part(columns, lambda item, _: tuple(getattr(item.point, axis) for axis in axes))


def vertices(axes: str) -> Part:
    columns = _coordinates(axes, pa.list_, "each vertex")
    return Part(columns, lambda item, _: tuple([getattr(vertex, axis) for vertex in item.vertices] for axis in axes))


COVARIANCE_FIELDS = ("var_x", "cov_xy", "cov_xz", "var_y", "cov_yz", "var_z")


def covariance_of(points: list[Any]) -> list[float] | None:
    """Six numbers for each point; `None` unless the file is of the probabilistic kind."""
    if any(point.has(name) for point in points for name in COVARIANCE_FIELDS):
        return [getattr(point, name) for point in points for name in COVARIANCE_FIELDS]
    return None


def covariance(points: Callable[[Any], list[Any]]) -> Part:
    doc = "xx, xy, xz, yy, yz, zz for each point in turn. Null unless the label is probabilistic."
    return Part((Column("covariance", pa.list_(FLOAT64), doc),), lambda item, _: (covariance_of(points(item)),))


SHAPE = Part(
    (Column("height", INT32, "In pixels."), Column("width", INT32, "In pixels.")), lambda dense, _: dense.values.shape
)
_CLASS_FIELDS = [(column.name, column.type) for column in CLASS_COLUMNS]


def class_sizes(unit: str) -> Part:
    type_ = pa.list_(pa.struct([*_CLASS_FIELDS, (unit, INT64)]))
    return Part(
        (Column("classes", type_, f"The {unit} of each class in the file."),),
        lambda dense, labels: ([(*labels.ontology.describe(raw), n) for raw, n in sorted(dense.class_sizes.items())],),
    )


def instances(unit: str) -> Part:
    def values(dense: Dense, labels: Any) -> tuple[Any, ...]:
        describe = labels.ontology.describe
        return ([(i.instance_id, *describe(i.class_id), i.size, pairs(i.attributes)) for i in dense.instances],)

    type_ = pa.list_(pa.struct([("instance_id", UINT32), *_CLASS_FIELDS, (unit, INT64), ("attributes", PAIRS)]))
    return Part(
        (Column("instances", type_, "The objects in the file. Their class is null if it does not say."),), values
    )


def point_ids(name: str) -> Part:
    return Part(
        (
            Column(name, pa.list_(UINT32), "The raw id of each labelled point."),
            Column("point_index", pa.list_(UINT32), "Which points those are. Null if they are all, in order."),
        ),
        lambda dense, _: (dense.values, dense.point_index),
    )


def _depth_range(dense: Dense, _: Any) -> tuple[Any, ...]:
    returns = dense.values[np.isfinite(dense.values) & (dense.values > 0)]
    return (returns.size, float(returns.min()), float(returns.max())) if returns.size else (0, None, None)


DEPTH_RANGE = Part(
    (
        Column("valid_pixels", INT64, "Pixels with a finite depth above 0."),
        Column("min_depth", FLOAT64, "The least of those, in metres."),
        Column("max_depth", FLOAT64, "The greatest."),
    ),
    _depth_range,
)
