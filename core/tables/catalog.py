"""The tables of a scene's structure, and the columns that all tables share.

Those of its labels, payloads, agents and maps are in modules of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, NamedTuple, Self

import msgspec
import pyarrow as pa
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from ..columns import (
    BYTES,
    FLAG,
    FLOAT64,
    INT32,
    INT64,
    PAIRS,
    SAMPLE,
    SCENE,
    SENSOR,
    TEXT,
    TIME,
    Column,
    Row,
    Table,
    column,
    pose_columns,
)
from ..dgp.kinds import AnnotationKey, Class
from ..dgp.label_columns import Track
from ..dgp.scene import Scene
from ..dgp.surroundings import WEATHER_MESSAGE
from ..model.camera import Camera
from ..model.pose import Pose
from ..model.sample import Datum
from ..schema.records import as_text

TIMESTAMP = Column("timestamp", TIME, "Microseconds, UTC. In a datum's rows it is the datum's own.")
TOKEN = Column("token", TEXT, "The sample's id in the dataset that it was converted from. Null if it had none.")
SENSOR_TYPE = Column("sensor_type", TEXT, "`image`, `point_cloud`, `radar_point_cloud` or `file_datum`.")
FILE = Column("file", TEXT, "Path from the dataset's root.")
METADATA = Column("metadata", TEXT, "The message's metadata as JSON. Null if it has none.")
URL = Column("url", TEXT, "Where the file is. Set only by `--payloads reference`.")
ENCODED = Column("encoded", BYTES, "The file's bytes. Null in `index`, and with `--payloads reference`.", bulk=True)

SceneName = Annotated[str, SCENE]
SampleNumber = Annotated[int | None, SAMPLE]
Sensor = Annotated[str | None, SENSOR]
Timestamp = Annotated[int | None, TIMESTAMP]
FilePath = Annotated[str | None, FILE]
MetadataText = Annotated[str | None, METADATA]

Payloads = Literal["embed", "reference", "none"]


def _flat_struct(message: Descriptor) -> pa.DataType:
    def type_of(field: FieldDescriptor) -> pa.DataType:
        by_type = {field.CPPTYPE_FLOAT: FLOAT64, field.CPPTYPE_UINT32: INT64, field.CPPTYPE_MESSAGE: PAIRS}
        return by_type.get(field.cpp_type, TEXT)

    return pa.struct([(field.name, type_of(field)) for field in message.fields])


WEATHER = _flat_struct(WEATHER_MESSAGE)
INTRINSICS = tuple(
    Column(field.name, INT32 if field.type is int else FLOAT64, "Intrinsics. Null unless a camera.")
    for field in msgspec.structs.fields(Camera)
)


class DatumKeys(Row):
    scene: SceneName
    sample: SampleNumber
    sensor: Sensor
    sensor_type: Annotated[str, SENSOR_TYPE]
    timestamp: Timestamp

    @classmethod
    def of(cls, scene: str, datum: Datum) -> Self:
        return cls(scene, datum.sample, datum.sensor, datum.type, datum.timestamp)


class SceneRow(Row):
    """A scene."""

    scene: SceneName
    file: FilePath
    name: Annotated[str, column(TEXT, "Often empty: identify a scene by `scene`.")]
    description: Annotated[str, column(TEXT, "As stored.")]
    log: Annotated[str, column(TEXT, "The recording that it was cut from.")]
    samples: Annotated[int, column(INT32, "How many it has.")]
    timestamp: Annotated[int | None, column(TIME, "Of its first sample.")]
    end_timestamp: Annotated[int | None, column(TIME, "Of its last sample.")]
    creation_date: Annotated[int | None, column(TIME, "As stored.")]
    metadata: MetadataText
    parallel_domain: Annotated[
        tuple[object, ...] | None, column(WEATHER, "Parallel Domain's weather and place, if the metadata has them.")
    ]
    statistics: Annotated[
        str | None, column(TEXT, "The `DatasetStatistics` stored in the scene, as JSON. It may be stale.")
    ]


class SampleRow(Row):
    """A sample."""

    scene: SceneName
    sample: SampleNumber
    timestamp: Timestamp
    token: Annotated[str | None, TOKEN]
    calibration_key: Annotated[str, column(TEXT, "Joins to `calibrations`.")]
    sensors: Annotated[list[str], column(pa.list_(TEXT), "The selected sensors that it has.")]
    metadata: MetadataText
    pose: Annotated[Pose | None, pose_columns("pose_", "Vehicle to world, by the first lidar or else the first sensor")]
    speed: Annotated[
        float | None,
        column(
            FLOAT64,
            "The vehicle's, in metres a second, between the samples on either side. Null in a scene that is dated"
            " before 2000 or after 2100, as its clock must be wrong, unless `--time-scale` corrects it: 0.1 for DDAD.",
        ),
    ]


class DatumRow(Row):
    """A sensor in a sample."""

    keys: DatumKeys
    file: FilePath
    position: Annotated[int, column(INT32, "Position in `Scene.data`.")]
    key: Annotated[str, column(TEXT, "The datum's key, unique within its scene.")]
    prev_key: Annotated[str, column(TEXT, "As stored. Often wrong: go by `sample`.")]
    next_key: Annotated[str, column(TEXT, "Likewise.")]
    calibration_key: Annotated[str, column(TEXT, "Joins to `calibrations`.")]
    annotations: Annotated[
        list[str], column(pa.list_(TEXT), "The keys that it is labelled for. One with no rows means zero objects.")
    ]
    autolabels: Annotated[list[str], column(pa.list_(TEXT), "Likewise, as `<model>/<key>`.")]
    pose: Annotated[Pose | None, pose_columns("pose_", "Sensor to world, null if not stored")]
    pose_frame: Annotated[
        str | None, column(TEXT, "The name of that world frame, such as `odom`, if the pose has one.")
    ]
    width: Annotated[int | None, column(INT32, "As declared, for an image.")]
    height: Annotated[int | None, column(INT32, "As declared, for an image.")]
    channels: Annotated[int | None, column(INT32, "As declared, for an image.")]
    point_format: Annotated[list[str] | None, column(pa.list_(TEXT), "The declared channels, for lidar and radar.")]
    metadata: Annotated[
        str | None, column(TEXT, "The datum's metadata as JSON; a file datum's schema. Null if it has none.")
    ]


class CalibrationRow(Row):
    """A sensor in a calibration that a sample uses."""

    scene: SceneName
    calibration_key: Annotated[str, column(TEXT, "The file's stem.")]
    sensor: Sensor
    extrinsics: Annotated[Pose | None, pose_columns("", "Sensor to vehicle")]
    intrinsics: Annotated[tuple[float, ...] | None, INTRINSICS]


class OntologyRow(Row):
    """A class of an annotation key in a scene."""

    scene: SceneName
    model: Annotated[str | None, column(TEXT, "The autolabel model. Null for the scene's own labels.")]
    annotation: AnnotationKey
    ids: Class
    isthing: Annotated[bool, column(FLAG, "Whether the class has instances.")]
    supercategory: Annotated[str, column(TEXT, "As stored.")]
    color: Annotated[Sequence[int], column(pa.list_(INT64), "Red, green and blue.")]


class TrackRow(Row):
    """An instance under an annotation key in a scene, over all selected sensors. Its class is the first that it had.

    Objects whose `instance_id` is 0 make no track.
    """

    scene: SceneName
    track: Track


SCENES = Table.of("scenes", SceneRow)
SAMPLES = Table.of("samples", SampleRow)
DATUMS = Table.of("datums", DatumRow)
CALIBRATIONS = Table.of("calibrations", CalibrationRow)
ONTOLOGIES = Table.of("ontologies", OntologyRow)
TRACKS = Table.of("tracks", TrackRow)


class Rows(NamedTuple):
    """Some rows for a table. `size` is about the bytes that they hold, beyond a few values each."""

    table: Table
    rows: Sequence[Row] | Sequence[tuple[object, ...]]
    size: int = 0


class Location(Row):
    file: FilePath
    url: Annotated[str | None, URL]

    @classmethod
    def of(cls, scene: Scene, url: str, payloads: Payloads) -> Self:
        return cls(scene.path_from_root(url), url if payloads == "reference" else None)


def as_json(metadata: Mapping[str, object] | None) -> str | None:
    return as_text(dict(metadata)) if metadata else None
