"""The tables of a scene's structure and labels. Those of its payloads, agents and maps are in modules of their own."""

from functools import cache

import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor

from ..columns import BYTES, FLAG, FLOAT64, INT32, INT64, PAIRS, TEXT, TIME, Column, pose_columns
from ..dgp.kinds import Kind
from ..dgp.parts import CLASS_COLUMNS, INSTANCE
from ..schema import POOL
from .table import Table

SCENE = Column("scene", TEXT, "The scene's folder from the dataset's root, or its file where one folder gives two.")
SAMPLE = Column("sample", INT32, "Position in `Scene.samples`, from 0.")
SENSOR = Column("sensor", TEXT, "As the scene spells it.")
TIMESTAMP = Column("timestamp", TIME, "Microseconds, UTC. In a datum's rows it is the datum's own.")
SENSOR_TYPE = Column("sensor_type", TEXT, "`image`, `point_cloud`, `radar_point_cloud` or `file_datum`.")
DATUM_KEYS = (SCENE, SAMPLE, SENSOR, SENSOR_TYPE, TIMESTAMP)
FILE = Column("file", TEXT, "Path from the dataset's root.")
URL = Column("url", TEXT, "Where the file is. Set only by `--payloads reference`.")
ENCODED = Column("encoded", BYTES, "The file's bytes. Null in `index`, and with `--payloads reference`.", bulk=True)
METADATA = Column("metadata", TEXT, "The message's metadata as JSON. Null if it has none.")
MODEL = Column("model", TEXT, "The autolabel model.")
ANNOTATION = Column("annotation", TEXT, "An annotation key, such as `bounding_box_3d`.")


def _flat_struct(message: str) -> pa.DataType:
    def type_of(field: FieldDescriptor) -> pa.DataType:
        by_type = {field.CPPTYPE_FLOAT: FLOAT64, field.CPPTYPE_UINT32: INT64, field.CPPTYPE_MESSAGE: PAIRS}
        return by_type.get(field.cpp_type, TEXT)

    return pa.struct([(field.name, type_of(field)) for field in POOL.FindMessageTypeByName(message).fields])


WEATHER_MESSAGE = "dgp.proto.ParallelDomainSceneMetadata"
WEATHER = _flat_struct(WEATHER_MESSAGE)
_INTRINSICS = POOL.FindMessageTypeByName("dgp.proto.CameraIntrinsics").fields
INTRINSICS = tuple(
    Column(field.name, INT32 if field.cpp_type == field.CPPTYPE_INT32 else FLOAT64, "Intrinsics. Null unless a camera.")
    for field in _INTRINSICS
)

SCENES = Table(
    "scenes",
    "A scene.",
    (
        SCENE,
        FILE,
        Column("name", TEXT, "Often empty: identify a scene by `scene`."),
        Column("description", TEXT, "As stored."),
        Column("log", TEXT, "The recording that it was cut from."),
        Column("samples", INT32, "How many it has."),
        Column("timestamp", TIME, "Of its first sample."),
        Column("end_timestamp", TIME, "Of its last sample."),
        Column("creation_date", TIME, "As stored."),
        METADATA,
        Column("parallel_domain", WEATHER, "Parallel Domain's weather and place, if the metadata has them."),
        Column("statistics", TEXT, "The `DatasetStatistics` stored in the scene, as JSON. It may be stale."),
    ),
)
SAMPLES = Table(
    "samples",
    "A sample.",
    (
        SCENE,
        SAMPLE,
        TIMESTAMP,
        Column("calibration_key", TEXT, "Joins to `calibrations`."),
        Column("sensors", pa.list_(TEXT), "The selected sensors that it has."),
        METADATA,
    ),
)
DATUMS = Table(
    "datums",
    "A sensor in a sample.",
    (
        *DATUM_KEYS,
        FILE,
        Column("position", INT32, "Position in `Scene.data`."),
        Column("key", TEXT, "The datum's key, unique within its scene."),
        Column("prev_key", TEXT, "As stored. Often wrong: go by `sample`."),
        Column("next_key", TEXT, "Likewise."),
        Column("calibration_key", TEXT, "Joins to `calibrations`."),
        Column("annotations", pa.list_(TEXT), "The keys that it is labelled for. One with no rows means zero objects."),
        Column("autolabels", pa.list_(TEXT), "Likewise, as `<model>/<key>`."),
        *pose_columns("pose_", "Sensor to world, null if not stored"),
        Column("width", INT32, "As declared, for an image."),
        Column("height", INT32, "As declared, for an image."),
        Column("channels", INT32, "As declared, for an image."),
        Column("point_format", pa.list_(TEXT), "The declared channels, for lidar and radar."),
        Column("metadata", TEXT, "The datum's metadata as JSON; a file datum's schema. Null if it has none."),
    ),
)
CALIBRATIONS = Table(
    "calibrations",
    "A sensor in a calibration that a sample uses.",
    (
        SCENE,
        Column("calibration_key", TEXT, "The file's stem."),
        SENSOR,
        *pose_columns("", "Sensor to vehicle"),
        *INTRINSICS,
    ),
)
ONTOLOGIES = Table(
    "ontologies",
    "A class of an annotation key in a scene.",
    (
        SCENE,
        Column("model", TEXT, "The autolabel model. Null for the scene's own labels."),
        ANNOTATION,
        *CLASS_COLUMNS,
        Column("isthing", FLAG, "Whether the class has instances."),
        Column("supercategory", TEXT, "As stored."),
        Column("color", pa.list_(INT64), "Red, green and blue."),
    ),
)
TRACKS = Table(
    "tracks",
    "An instance under an annotation key in a scene, over all selected sensors. Its class is the first that it had.",
    (
        SCENE,
        ANNOTATION,
        *INSTANCE.columns,
        *CLASS_COLUMNS,
        Column("first_sample", INT32, "Where it first appears."),
        Column("last_sample", INT32, "Where it last appears."),
        Column("count", INT32, "The samples that it appears in."),
    ),
)
REJECTED = Table(
    "rejected",
    "An item that `--on-error skip` left out. `sample` and `sensor` are null for a file of the whole scene.",
    (
        SCENE,
        SAMPLE,
        SENSOR,
        Column("role", TEXT, "What it was: `scene`, `calibration`, `image`, an annotation key and so on."),
        Column("path", TEXT, "The bad file, from the dataset's root."),
        Column("fault", TEXT, "`missing`, `empty`, `malformed`, `too-large`, `outside` or `structure`."),
        Column("reason", TEXT, "What is wrong, in words."),
    ),
)


@cache
def label_table(kind: Kind, autolabel: bool) -> Table:
    """An annotation kind's table: a row for each object, or for each file if the kind is dense or passed through."""
    own = (Column("object", INT32, "Position in its file."),) if kind.message else (FILE, URL, ENCODED)
    columns = (*DATUM_KEYS, *([MODEL] if autolabel else []), *own, *kind.columns)
    return Table(f"autolabel_{kind.key}" if autolabel else kind.key, f"{kind.doc}.", columns)
