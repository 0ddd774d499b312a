"""The columns of the `frames` and `samples` layouts, with their values as they are written and as readers give them.

The sensors and labels of the whole dataset decide the columns, so that all of its shards have the same ones.

Readers give Python values and NumPy arrays. A struct is a dict. A list of objects is a dict of arrays, one for each
field, in which a null is -1, NaN or empty.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from ..columns import FLOAT64, INT32, INT64, PAIRS, SAMPLE, SCENE, SENSOR, SPLIT, Column, Table, numpy_type
from ..dgp.kinds import kind_named
from ..dgp.reader import selected_labels
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import MissingFileError
from ..merging import Mergeable, grouped
from ..model.camera import DISTORTION, Calibration
from ..model.labels import VOID, Kind, LabelFile, Ontology, OntologyClass, is_autolabel, label_name
from ..model.pose import Pose
from ..model.sample import COVARIANCE, SENSOR_TYPES, VELOCITY, XYZ, Cloud
from ..storage import urls
from ..tables import catalog
from ..tables.files import PAYLOAD_TABLES, object_columns, payload_values
from ..tables.training_ids import Numbering, common_numbering, numbering_of
from .assembly import Recipe, View

LayoutName = Literal["samples", "frames"]

Fields = dict[str, Any]
"""Values by the name of their column or field. What they are follows from the export's schema."""

REVISION = 1
"""Of the columns. In 0 a record has no `token`, and its objects have only their kind's own columns."""

MATRICES = {"pose": (4, 4), "extrinsics": (4, 4), "intrinsics": (3, 3)}
_FLOATS = pa.list_(FLOAT64)
_DATUM = (
    SENSOR,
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

_GROUPS = {"point_cloud": (XYZ, (3,)), "velocity": (VELOCITY, (3,)), "covariance": (COVARIANCE, (3, 3))}
_EMPTY = {pa.string(): "", pa.binary(): b""}
_LARGEST_TABLE = 1 << 16


class SensorSchema(Mergeable):
    """The types of datum that a sensor has, and its labels, each `<key>` or `<model>/<key>`."""

    types: set[str] = set()
    labels: set[str] = set()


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
                for model, kind, _ in selected_labels(scene, datum, selection):
                    sensor.labels.add(label_name(model, kind.key))
        used, numbering = schema.any_sensor.labels, numbering_of(scene, selection)
        schema.classes = {label: sorted(names.items()) for label, names in numbering.items() if label in used}
        return schema

    @classmethod
    def common(cls, schemas: Mapping[str, "DatasetSchema"]) -> Self:
        """Of scenes, by their names."""
        found = grouped(sensor for schema in schemas.values() for sensor in schema.sensors.items())
        sensors = {name: SensorSchema().merge(found[name]) for name in sorted(found)}
        numbering = common_numbering({scene: schema.numbering for scene, schema in schemas.items()})
        return cls(sensors, {label: sorted(names.items()) for label, names in sorted(numbering.items())})

    @property
    def numbering(self) -> Numbering:
        return {label: dict(names) for label, names in self.classes.items()}

    @property
    def any_sensor(self) -> SensorSchema:
        """All that any of the sensors has."""
        return SensorSchema().merge(self.sensors.values())


def struct(columns: Collection[Column]) -> pa.DataType:
    """Each field carries its description."""
    return pa.struct([pa.field(column.name, column.type, metadata={"doc": column.doc}) for column in columns])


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
    if (kind := kind_named(label)).read_objects:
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
        datum, root = view.frame.datum, scene.ref.root
        row = {
            "sensor": datum.sensor,
            "sensor_type": datum.type,
            "timestamp": datum.timestamp,
            "file": urls.relative(view.frame.url, root),
            **placement(datum.pose, scene.calibration_of(datum)),
            datum.type: payload_values(datum.type, view.payload),
            "accumulation_offset_t": view.offsets,
            "generated_depth": view.depth and tuple(view.depth),
        }
        for labels in view.frame.labels:
            if labels.kind.read_objects:
                row[self.labels[labels.name]] = view.objects[id(labels)] if labels.objects else []
            else:
                row[self.labels[labels.name]] = urls.relative(labels.url, root), labels.encoded, *labels.rows()[0]
        return row


class Slot(NamedTuple):
    """A column of the `samples` layout: a sensor, `step` samples after the record's own."""

    sensor: str
    step: int


class Layout:
    """A layout's table for one dataset. `datums` are the columns of each sensor, or under "" those of every frame."""

    def __init__(self, name: LayoutName, schema: DatasetSchema, recipe: Recipe, revision: int = REVISION) -> None:
        self.slots: dict[str, Slot] = {}
        keys = (SCENE, SAMPLE, catalog.TOKEN) if revision else (SCENE, SAMPLE)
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


@cache
def array_type(type_: pa.DataType) -> tuple[np.dtype, object]:
    """The NumPy type for a plain Arrow type, and its null. Times, and integers other than uint64, are int64."""
    is_whole = pa.types.is_timestamp(type_) or (pa.types.is_integer(type_) and type_ != pa.uint64())
    dtype = np.dtype(np.int64 if is_whole else object if type_ in _EMPTY else numpy_type(type_))
    return dtype, _EMPTY.get(type_, {"i": -1, "f": np.nan, "b": False}.get(dtype.kind, 0))


def cloud_arrays(type_: str, cloud: Cloud | None, wants: Callable[[str], bool] = lambda _: True) -> Fields:
    """Each complete group of channels, and the rest as `extra_channels`, in float64. `channels` has all as stored."""
    if cloud is None:  # It was not read.
        groups = _GROUPS if type_ == "radar_point_cloud" else ["point_cloud"]
        return dict.fromkeys([*groups, "extra_channels", "channels"])
    arrays, used = {}, set()
    for key, (names, shape) in _GROUPS.items():
        if cloud.has(names):
            used.update(names)
            if wants(key):
                arrays[key] = cloud.stack(names).reshape(-1, *shape)
    if wants("extra_channels"):
        arrays["extra_channels"] = cloud.stack([name for name in cloud.channels if name not in used])
    return {**arrays, "channels": dict(cloud.channels)}


def fields_at(table: pa.Table, position: int) -> Fields:
    """One row."""
    return {name: _value(column[position]) for name, column in zip(table.column_names, table.columns, strict=True)}


def objects_in(table: pa.Table, names: Iterable[str]) -> Fields:
    """All the rows, as a list of objects with these fields. An older export may lack some."""
    return {name: _items(table[name].combine_chunks()) for name in names if name in table.column_names}


def cut(items: Fields | np.ndarray | list[object], counts: Iterable[int], type_: pa.DataType) -> list[object]:
    """Lists of a type, from their items laid end to end. A count of -1 is a null, and pairs become a dict."""
    lists, end = [], 0
    pairs = list(zip(items["key"], items["value"], strict=True)) if isinstance(items, dict) and type_ == PAIRS else None
    for count in counts:
        if count < 0:
            lists.append(None)
            continue
        part = slice(end, end := end + count)
        if pairs is not None:
            lists.append(dict(pairs[part]))
        else:
            lists.append({name: items[name][part] for name in items} if isinstance(items, dict) else items[part])
    return lists


def _value(scalar: pa.Scalar) -> object:
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        fields = {name: _value(scalar[position]) for position, name in enumerate(scalar.type.names)}
        return fields if any(value is not None for value in fields.values()) else None
    if isinstance(scalar, pa.ListScalar):
        return _items(scalar.values)
    return scalar.value if isinstance(scalar, pa.TimestampScalar) else scalar.as_py()


def _items(array: pa.Array) -> Fields | np.ndarray | list[object]:
    """Arrow's kernels cost more to call than a record's few values do, so they are used only on nulls."""
    if isinstance(array, pa.StructArray):
        return dict(zip(array.type.names, map(_items, array.flatten()), strict=True))
    if isinstance(array, pa.ListArray):
        if array.null_count:
            return cut(_items(array.flatten()), array.value_lengths().fill_null(-1).to_pylist(), array.type)
        offsets = array.offsets.to_numpy()
        return cut(_items(array.values[offsets[0] : offsets[-1]]), np.diff(offsets).tolist(), array.type)
    if isinstance(array, pa.FloatingPointArray):  # Its nulls become NaN.
        return array.to_numpy(zero_copy_only=False, writable=True)
    dtype, null = array_type(array.type)
    if array.null_count == len(array):
        return np.full(len(array), null, dtype)
    if array.null_count:
        array = (array.cast(INT64) if dtype == np.int64 else array).fill_null(null)
    return np.array(array.to_numpy(zero_copy_only=False), dtype)


def renumber(raw: np.ndarray, contiguous: Mapping[int, int]) -> np.ndarray:
    """An id that has no contiguous one becomes void. The result is uint8 unless the ids need more."""
    dtype = np.min_scalar_type(max([VOID, *contiguous.values()]))
    is_small = (largest := int(raw.max(initial=0))) < _LARGEST_TABLE
    ids, places = (np.arange(largest + 1), raw) if is_small else np.unique(raw, return_inverse=True)
    return np.array([contiguous.get(number, VOID) for number in ids.tolist()], dtype)[places].reshape(raw.shape)


def no_companion(url: str) -> bytes:
    """For a label file that is given as bytes, and so has no other file beside it."""
    raise MissingFileError(path=url)


def dense_values(kind: Kind, path: str, encoded: bytes, classes: Fields | None = None) -> np.ndarray:
    """A dense file's array. A semantic one needs its `classes` column, and gets contiguous ids."""
    assert kind.decode
    contiguous = {}
    if classes and kind.numbering == "semantic":
        pairs = zip(classes["class_id"].tolist(), classes["contiguous_id"].tolist(), strict=True)
        contiguous = {raw: number for raw, number in pairs if number >= 0}
    ontology = Ontology(OntologyClass(raw, "", False, "", (0, 0, 0)) for raw in contiguous)
    values = kind.decode(LabelFile(path, encoded, ontology, no_companion, [])).values
    return renumber(values, contiguous) if kind.numbering == "semantic" else np.require(values, requirements="W")
