"""The columns of the `frames` and `samples` layouts, and their values.

The sensors and labels of the whole dataset decide the columns, so that all of its shards have the same ones.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from .. import limits
from ..columns import FLOAT64, INT32, INT64, SPLIT, Column, Table, by_row
from ..dgp.kinds import kind_named
from ..dgp.reader import selected_labels
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import UsageError
from ..model.camera import DISTORTION, Calibration
from ..model.images import ImageFile
from ..model.labels import BOXES_3D, Kind, Labels, is_autolabel, label_name, split_label_name
from ..model.pose import Pose
from ..model.sample import SENSOR_TYPES, Cloud, Frame
from ..storage import urls
from ..tables import catalog
from ..tables.labels import object_columns, object_values
from ..tables.payloads import LIDAR, PAYLOAD_TABLES, RADAR
from ..tables.training_ids import common_numbering, numbering_of
from .arrays import Fields
from .assembly import Recipe, View

LayoutName = Literal["samples", "frames"]

REVISION = 1
"""Of the columns. In 0 a record has no `token`, and its objects have only their kind's own columns."""

CLOUDS = {"point_cloud": LIDAR, "radar_point_cloud": RADAR}
MATRICES = {"pose": (4, 4), "extrinsics": (4, 4), "intrinsics": (3, 3)}
_FLOATS = pa.list_(FLOAT64)
_KEYS = (catalog.SCENE, catalog.SAMPLE)
_DATUM = (
    catalog.SENSOR,
    catalog.SENSOR_TYPE,
    catalog.TIMESTAMP,
    catalog.FILE,
    Column("pose", _FLOATS, "Sensor to world: a 4 x 4 matrix, row by row."),
    Column("extrinsics", _FLOATS, "Sensor to vehicle: a 4 x 4 matrix, row by row."),
)
_CAMERA = (
    Column("intrinsics", _FLOATS, "The 3 x 3 camera matrix, row by row."),
    Column("distortion", _FLOATS, f"In this order: {', '.join(DISTORTION)}."),
)
_AGES = Column("accumulation_offset_t", pa.list_(INT64), "Each point's age in microseconds, if accumulated.", True)
_DEPTH = (
    Column("height", INT32, "In pixels."),
    Column("width", INT32, "In pixels."),
    Column("pixels", pa.list_(INT64), "The pixels that have a return, each as row * width + column."),
    Column("values", pa.list_(pa.float32()), "The z of the nearest point in each of those, in metres."),
)
_ENCODED = catalog.ENCODED._replace(doc="The file's bytes.")


class SensorSchema(msgspec.Struct):
    """The types of datum that a sensor has, and its labels, each `<key>` or `<model>/<key>`."""

    types: set[str] = set()
    labels: set[str] = set()

    def merge(self, others: Iterable["SensorSchema"]) -> Self:
        for other in others:
            self.types |= other.types
            self.labels |= other.labels
        return self


class DatasetSchema(msgspec.Struct):
    """`sensors` are by lower-case name. `classes` has, for each label, the name of each training id in order."""

    sensors: dict[str, SensorSchema] = {}
    classes: dict[str, list[tuple[int, str]]] = {}

    @classmethod
    def of(cls, scene: Scene, selection: Selection) -> Self:
        schema = cls()
        for datum in (datum for position in range(len(scene)) for datum in scene.sample(position).datums):
            if selection.takes_sensor(datum.sensor):
                sensor = schema.sensors.setdefault(datum.sensor.lower(), SensorSchema())
                sensor.types.add(datum.type)
                sensor.labels |= {
                    label_name(model, kind.key) for model, kind, _ in selected_labels(scene, datum, selection)
                }
        used, numbering = schema.any_sensor.labels, numbering_of(scene, selection)
        schema.classes = {label: sorted(names.items()) for label, names in numbering.items() if label in used}
        return schema

    @classmethod
    def common(cls, schemas: Mapping[str, "DatasetSchema"]) -> Self:
        """Of scenes, by their names."""
        sensors: dict[str, SensorSchema] = {}
        for schema in schemas.values():
            for name, sensor in schema.sensors.items():
                sensors.setdefault(name, SensorSchema()).merge([sensor])
        numbering = common_numbering(
            {
                scene: {label: dict(names) for label, names in schema.classes.items()}
                for scene, schema in schemas.items()
            }
        )
        classes = {label: sorted(names.items()) for label, names in sorted(numbering.items())}
        return cls(dict(sorted(sensors.items())), classes)

    @property
    def any_sensor(self) -> SensorSchema:
        """All that any of the sensors has."""
        return SensorSchema().merge(self.sensors.values())


def struct(columns: Collection[Column]) -> pa.DataType:
    """Each field carries its description."""
    return pa.struct([pa.field(column.name, column.type, metadata={"doc": column.doc}) for column in columns])


def kind_of_label(label: str) -> Kind:
    return kind_named(split_label_name(label)[1])


def _free_name(wanted: str, taken: set[str]) -> str:
    """A plain column name, which it adds to `taken`."""
    name = re.sub(r"\W", "_", wanted.lower())
    while name in taken or not name:
        name += "_"
    taken.add(name)
    return name


def _payload_column(type_: str) -> Column:
    table = PAYLOAD_TABLES[type_]
    own = table.columns[table.columns.index(catalog.URL) + 1 :]
    return Column(type_, struct([_ENCODED if column == catalog.ENCODED else column for column in own]), table.doc, True)


def _label_column(name: str, label: str, revision: int) -> Column:
    if (kind := kind_of_label(label)).read_objects:
        columns = object_columns(kind, is_autolabel(label)) if revision else kind.columns
        return Column(name, pa.list_(struct(columns)), f"{kind.doc} for each object. Null if not labelled.")
    return Column(name, struct((catalog.FILE, _ENCODED, *kind.columns)), f"{kind.doc}. Null if not labelled.", True)


def placement(pose: Pose | None, calibration: Calibration) -> Fields:
    """The values of the columns that say where a sensor is and how it projects."""
    camera = calibration.intrinsics
    return {
        "pose": pose and pose.matrix.ravel(),
        "extrinsics": calibration.extrinsics and calibration.extrinsics.matrix.ravel(),
        "intrinsics": camera and camera.matrix.ravel(),
        "distortion": camera and np.array(list(camera.distortion.values()), np.float64),
    }


class DatumColumns:
    """The columns of a datum of any type and with any label that a `SensorSchema` has. `labels` names their columns."""

    def __init__(self, sensor_schema: SensorSchema, recipe: Recipe, sensor: str = "", revision: int = REVISION) -> None:
        raw = [type_ for type_ in SENSOR_TYPES if type_ in sensor_schema.types and type_ not in recipe.ignore_raw]
        has_camera, taken = "image" in sensor_schema.types, set()
        self.labels = {
            label: _free_name(f"autolabel_{label}" if is_autolabel(label) else label, taken)
            for label in sorted(sensor_schema.labels, key=lambda label: (is_autolabel(label), label))
        }
        depth = Column("generated_depth", struct(_DEPTH), "SparseDepth projected from a sweep.", True)
        self.columns = (
            *_DATUM,
            *(_CAMERA if has_camera else ()),
            *map(_payload_column, raw),
            *([_AGES] if raw and sensor in recipe.accumulate else ()),
            *([depth] if recipe.depth_from and has_camera else ()),
            *(_label_column(name, label, revision) for label, name in self.labels.items()),
        )

    def row(self, scene: Scene, view: View) -> Fields:
        datum, payload, root = view.frame.datum, view.payload, scene.ref.root
        if isinstance(payload, ImageFile):
            content = payload.format, payload.width, payload.height, payload.encoded
        else:
            content = CLOUDS[datum.type].values(payload) if isinstance(payload, Cloud) else (payload,)
        row = {
            "sensor": datum.sensor,
            "sensor_type": datum.type,
            "timestamp": datum.timestamp,
            "file": urls.relative(view.frame.url, root),
            **placement(datum.pose, scene.calibration_of(datum)),
            datum.type: content,
            "accumulation_offset_t": view.offsets,
            "generated_depth": view.depth and tuple(view.depth),
        }
        for labels in view.frame.labels:
            row[self.labels[labels.name]] = _label_value(labels, view, root)
        return row


def _label_value(labels: Labels, view: View, root: str) -> object:
    if not labels.kind.read_objects:
        return urls.relative(labels.url, root), labels.encoded, *labels.rows()[0]
    viewpoints = [view.viewpoints[id(labels)]] if labels.kind.key == BOXES_3D else []
    return by_row(object_values([labels], viewpoints)) if labels.objects else []


def frame_bytes(frame: Frame) -> int:
    """Roughly the bytes that a frame takes in a record."""
    payload = frame.payload
    if isinstance(payload, Cloud):
        size = 8 * payload.points * len(payload.channels)
    else:
        size = len(payload.encoded if isinstance(payload, ImageFile) else payload or b"")
    return size + sum(len(labels.encoded) for labels in frame.labels)


def require_record_fits(size: int, scene: str, sample: int) -> None:
    if size > limits.FILE_BYTES:
        limit = f"over the limit of {limits.FILE_BYTES // limits.MB:,} MB"
        raise UsageError(f"the record for sample {sample} of {scene} is {limit}; take fewer sensors or less context")


class Slot(NamedTuple):
    """A column of the `samples` layout: a sensor, `step` samples after the record's own."""

    sensor: str
    step: int


class Layout:
    """A layout's table for one dataset. `datums` are the columns of each sensor, or under "" those of every frame."""

    def __init__(self, name: LayoutName, schema: DatasetSchema, recipe: Recipe, revision: int = REVISION) -> None:
        self.slots: dict[str, Slot] = {}
        keys = (*_KEYS, catalog.TOKEN) if revision else _KEYS
        if name == "frames":
            self.datums = {"": DatumColumns(schema.any_sensor, recipe, "", revision)}
            self.table = Table(name, "A datum.", (*keys, *self.datums[""].columns))
            return
        self.datums = {
            sensor: DatumColumns(sensor_schema, recipe, sensor, revision)
            for sensor, sensor_schema in sorted(schema.sensors.items())
        }
        columns = [*keys, catalog.TIMESTAMP]
        taken = {column.name for column in (SPLIT, *columns)}
        for step in sorted(recipe.steps(0), key=lambda step: (step != 0, step)):
            for sensor, datum in self.datums.items():
                suffix = f"_{'prev' if step < 0 else 'next'}_{abs(step)}" if step else ""
                self.slots[column := _free_name(sensor + suffix, taken)] = Slot(sensor, step)
                columns.append(Column(column, struct(datum.columns), "Null if the sample lacks the sensor.", True))
        self.table = Table(name, "A sample, with its context.", tuple(columns))

    def places(self) -> Iterator[tuple[str, DatumColumns]]:
        """The column of each datum in a record, which is empty where the record is one, and that datum's columns."""
        if "" in self.datums and not self.slots:
            yield "", self.datums[""]
        for column, slot in self.slots.items():
            yield column, self.datums[slot.sensor]
