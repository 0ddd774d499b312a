"""The columns that all tables share, and the tables of a scene's structure, agents and maps, with their rows."""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple

import msgspec
import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor

from .. import columns
from ..columns import BYTES, FLAG, FLOAT64, INT32, INT64, PAIRS, TEXT, TIME, Column, Row, Table, column, pose_columns
from ..dgp import surroundings
from ..dgp.kinds import CLASS_COLUMNS, EXTENT, INSTANCE_ID, RECTANGLE, AnnotationKey
from ..dgp.reader import selected_ontologies
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..dgp.surroundings import WEATHER_MESSAGE, AgentGroup, AgentTrack, EarthPose, Lane, Snapshot
from ..dgp.tracks import Track
from ..model.camera import Camera
from ..model.choice import EVERY_SAMPLE, Choice
from ..model.labels import ClassIds
from ..model.objects import Box3D
from ..model.pose import Pose
from ..model.sample import CLOUD_TYPES, Datum, Frame, LoadedSample
from ..schema.records import as_text

TIMESTAMP = Column("timestamp", TIME, "Microseconds, UTC. In a datum's rows it is the datum's own.")
TOKEN = Column("token", TEXT, "The sample's id in the dataset that it was converted from. Null if it had none.")
SENSOR_TYPE = Column("sensor_type", TEXT, "`image`, `point_cloud`, `radar_point_cloud` or `file_datum`.")
FILE = Column("file", TEXT, "Path from the dataset's root.")
METADATA = Column("metadata", TEXT, "The message's metadata as JSON. Null if it has none.")
URL = Column("url", TEXT, "Where the file is. Set only by `--payloads reference`.")
ENCODED = Column("encoded", BYTES, "The file's bytes. Null in `index`, and with `--payloads reference`.", bulk=True)

DATUM_KEYS = (columns.SCENE, columns.SAMPLE, columns.SENSOR, SENSOR_TYPE, TIMESTAMP)

SceneName = Annotated[str, columns.SCENE]
SampleNumber = Annotated[int | None, columns.SAMPLE]
Sensor = Annotated[str | None, columns.SENSOR]
Timestamp = Annotated[int | None, TIMESTAMP]
FilePath = Annotated[str | None, FILE]
MetadataText = Annotated[str | None, METADATA]

Payloads = Literal["embed", "reference", "none"]

_WEATHER_TYPES = {
    FieldDescriptor.CPPTYPE_FLOAT: FLOAT64,
    FieldDescriptor.CPPTYPE_UINT32: INT64,
    FieldDescriptor.CPPTYPE_MESSAGE: PAIRS,
}
WEATHER = pa.struct([(field.name, _WEATHER_TYPES.get(field.cpp_type, TEXT)) for field in WEATHER_MESSAGE.fields])
INTRINSICS = tuple(
    Column(field.name, INT32 if field.type is int else FLOAT64, "Intrinsics. Null unless a camera.")
    for field in msgspec.structs.fields(Camera)
)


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

    keys: Annotated[tuple[object, ...], DATUM_KEYS]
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
    ids: Annotated[ClassIds, CLASS_COLUMNS]
    isthing: Annotated[bool, column(FLAG, "Whether the class has instances.")]
    supercategory: Annotated[str, column(TEXT, "As stored.")]
    color: Annotated[Sequence[int], column(pa.list_(INT64), "Red, green and blue.")]


SCENES = Table.of("scenes", SceneRow)
SAMPLES = Table.of("samples", SampleRow)
DATUMS = Table.of("datums", DatumRow)
CALIBRATIONS = Table.of("calibrations", CalibrationRow)
ONTOLOGIES = Table.of("ontologies", OntologyRow)
TRACKS = Table(
    "tracks",
    "An instance under an annotation key in a scene, over all selected sensors. Its class is the first that it had."
    " Objects whose `instance_id` is 0 make no track.",
    (columns.SCENE, *Track.columns()),
)
CORE_TABLES = (SCENES, SAMPLES, DATUMS, CALIBRATIONS, ONTOLOGIES, TRACKS)


class Rows(NamedTuple):
    """Some rows for a table. `size` is about the bytes that they hold, beyond a few values each."""

    table: Table
    rows: Sequence[Row] | Sequence[tuple[object, ...]]
    size: int = 0


def as_json(metadata: Mapping[str, object] | None) -> str | None:
    return as_text(dict(metadata)) if metadata else None


def datum_keys(scene: Scene, datum: Datum) -> tuple[str, int, str, str, int | None]:
    return scene.ref.name, datum.sample, datum.sensor, datum.type, datum.timestamp


def track_rows(scene: str, tracks: Sequence[Track]) -> Rows:
    return Rows(TRACKS, [(scene, *msgspec.structs.astuple(track)) for track in tracks])


def scene_rows(scene: Scene, selection: Selection) -> Iterator[Rows]:
    """What belongs to the scene as a whole."""
    name = scene.ref.name
    yield Rows(SCENES, [_scene_row(scene)])
    calibrations = [
        CalibrationRow(name, key, sensor, extrinsics, camera and msgspec.structs.astuple(camera))
        for key in scene.calibration_keys
        for sensor, extrinsics, camera in sorted(scene.calibration(key).values(), key=lambda entry: entry.sensor)
        if selection.takes_sensor(sensor)
    ]
    yield Rows(CALIBRATIONS, calibrations)
    ontologies = sorted(selected_ontologies(scene, selection), key=lambda found: (found[0], found[1].key))
    classes = [
        OntologyRow(
            name, model or None, kind.key, ontology.describe(item.id), item.is_thing, item.supercategory, item.color
        )
        for model, kind, ontology in ontologies
        for item in ontology.classes.values()
    ]
    yield Rows(ONTOLOGIES, classes)


def _scene_row(scene: Scene) -> SceneRow:
    info, times = scene.info, scene.times or [None]
    return SceneRow(
        scene=scene.ref.name,
        file=scene.path_from_root(scene.ref.url),
        name=info.name,
        description=info.description,
        log=info.log,
        samples=len(scene),
        timestamp=times[0],
        end_timestamp=times[-1],
        creation_date=info.creation_date,
        metadata=as_json(info.metadata),
        parallel_domain=surroundings.read_weather(scene),
        statistics=None if info.statistics is None else as_text(info.statistics),
    )


def sample_rows(scene: Scene, loaded: LoadedSample) -> Iterator[Rows]:
    """A sample and its datums."""
    sample = loaded.sample
    row = SampleRow(
        scene=scene.ref.name,
        sample=sample.position,
        timestamp=sample.timestamp,
        token=sample.token,
        calibration_key=sample.calibration_key,
        sensors=[frame.datum.sensor for frame in loaded.frames],
        metadata=as_json(sample.metadata),
        pose=scene.world_from_vehicle(sample.position),
        speed=scene.speed(sample.position),
    )
    yield Rows(SAMPLES, [row])
    yield Rows(DATUMS, [_datum_row(scene, frame) for frame in loaded.frames])


def _datum_row(scene: Scene, frame: Frame) -> DatumRow:
    datum = frame.datum
    is_image = datum.type == "image"
    return DatumRow(
        keys=datum_keys(scene, datum),
        file=scene.path_from_root(frame.url),
        position=datum.position,
        key=datum.key,
        prev_key=datum.prev_key,
        next_key=datum.next_key,
        calibration_key=datum.calibration_key,
        annotations=[labels.name for labels in frame.labels if not labels.model],
        autolabels=[labels.name for labels in frame.labels if labels.model],
        pose=datum.pose,
        pose_frame=datum.pose_frame or None,
        width=datum.width if is_image else None,
        height=datum.height if is_image else None,
        channels=datum.depth if is_image else None,
        point_format=list(datum.channels) if datum.type in CLOUD_TYPES else None,
        metadata=as_json(datum.metadata),
    )


_GROUP = columns.SCENE, Column("agent_group", TEXT, "The group's file, from the dataset's root.")
_FEATURE_TYPE = Column("feature_type", TEXT, "`agent_3d`, `parked_car` and so on.")
_TRACK = (
    INSTANCE_ID,
    *CLASS_COLUMNS,
    Column("first_sample", INT32, "Of its first snapshot."),
    Column("last_sample", INT32, "Of its last."),
    Column("count", INT32, "Its snapshots."),
    METADATA,
)
_SNAPSHOT = (
    columns.SAMPLE,
    TIMESTAMP,
    Column("sensor", TEXT, "Whose frame the box is in. Null if not stored; then it is usually the lidar's."),
    INSTANCE_ID,
    *CLASS_COLUMNS,
    *pose_columns("", "The 3D box's centre"),
    *EXTENT,
    Column("box_2d", columns.struct_of(RECTANGLE), "As in `bounding_box_2d`."),
    _FEATURE_TYPE,
    Column("features", PAIRS, "Values by the name of their feature."),
)
_FEATURE = (
    _FEATURE_TYPE,
    Column("feature_id", INT64, "Position in a snapshot's stored list."),
    Column("name", TEXT, "Its key in `agent_slices.features`."),
    Column("value_type", TEXT, "`numeric` or `file`."),
)

_MAP = columns.SCENE, FILE
_LINE = pa.struct([*((axis, pa.list_(FLOAT64)) for axis in "xyz"), ("type", TEXT), ("color", TEXT), ("material", TEXT)])
_LANE = Column("id", TEXT, "As stored."), *(Column(name, _LINE, "A polyline, or null.") for name in Lane._fields[1:])
_ZONE = (
    Column("id", TEXT, "As stored."),
    Column("type", TEXT, "As stored."),
    Column("boundaries", pa.list_(pa.list_(_LINE)), "Each is a ring of polylines."),
)
_EARTH_POSE = (
    TIMESTAMP,
    Column("index", pa.uint64(), "The stored index of the sample."),
    *pose_columns("", "Earth-centred"),
)

AGENT_TRACKS = Table("agent_tracks", "An agent in a scene.", (*_GROUP, *_TRACK))
AGENT_SLICES = Table("agent_slices", "An agent in a sample. It has either a 3D box or `box_2d`.", (*_GROUP, *_SNAPSHOT))
AGENT_FEATURES = Table("agent_features", "A feature that agents can have.", (*_GROUP, *_FEATURE))
MAPS = Table("maps", "A `map_*.json` in a scene's folder.", (*_MAP, Column("map_data", TEXT, "As JSON, or null.")))
MAP_LANES = Table("map_lanes", "A lane.", (*_MAP, *_LANE))
MAP_ZONES = Table("map_zones", "A zone, such as a crossing.", (*_MAP, *_ZONE))
MAP_TRANSFORMS = Table("map_transforms", "A sample's place on Earth.", (*_MAP, *_EARTH_POSE))
SURROUNDINGS = (AGENT_TRACKS, AGENT_SLICES, AGENT_FEATURES, MAPS, MAP_LANES, MAP_ZONES, MAP_TRANSFORMS)

_rectangle_of = attrgetter(*(column.name for column in RECTANGLE))
_extent_of = attrgetter(*(column.name for column in EXTENT))


def _track_values(track: AgentTrack) -> tuple[object, ...]:
    samples = [snapshot.sample for snapshot in track.snapshots]
    first, last = min(samples, default=None), max(samples, default=None)
    ids = track.ontology.describe(track.class_id)
    return track.instance_id, *ids, first, last, len(samples), as_json(track.metadata)


def _snapshot_values(snapshot: Snapshot) -> tuple[object, ...]:
    box, place = snapshot.box, (snapshot.sample, snapshot.timestamp, snapshot.sensor)
    if isinstance(box, Box3D):
        shape = *box.pose, *_extent_of(box), None
    else:
        shape = *[None] * (len(Pose._fields) + len(EXTENT)), _rectangle_of(box)
    ids = snapshot.ontology.describe(box.class_id)
    return *place, box.instance_id, *ids, *shape, snapshot.feature_type, columns.pairs(snapshot.features)


def _in_chosen_samples(agents: AgentGroup, choice: Choice) -> AgentGroup:
    def chosen(snapshots: list[Snapshot]) -> list[Snapshot]:
        return [snapshot for snapshot in snapshots if choice.takes(snapshot.sample)]

    return agents._replace(
        tracks=[track._replace(snapshots=kept) for track in agents.tracks if (kept := chosen(track.snapshots))],
        slices=[found._replace(snapshots=chosen(found.snapshots)) for found in agents.slices],
    )


def agent_rows(scene: Scene) -> Iterator[Rows]:
    for stored in surroundings.read_agents(scene):
        agents = stored if scene.ref.choice == EVERY_SAMPLE else _in_chosen_samples(stored, scene.ref.choice)
        group = scene.ref.name, scene.path_from_root(agents.url)
        tracks = sorted(agents.tracks, key=lambda track: track.instance_id)
        yield Rows(AGENT_TRACKS, [(*group, *_track_values(track)) for track in tracks])
        yield Rows(AGENT_SLICES, [(*group, *_snapshot_values(snapshot)) for snapshot in agents.snapshots()])
        yield Rows(AGENT_FEATURES, [(*group, *feature) for feature in agents.features])


def _of_chosen_samples(poses: list[EarthPose], scene: Scene) -> list[EarthPose]:
    """A pose finds its sample by its time, or else by its index."""
    chosen, times = set(scene.ref.choice.taken(range(len(scene)))), scene.times
    chosen_times = {times[position] for position in chosen}
    return [at for at in poses if (at.stored_index in chosen if at.timestamp is None else at.timestamp in chosen_times)]


def map_rows(scene: Scene) -> Iterator[Rows]:
    for found in surroundings.read_maps(scene):
        file = scene.ref.name, scene.path_from_root(found.url)
        yield Rows(MAPS, [(*file, as_json(found.data))])
        yield Rows(MAP_LANES, [(*file, *lane) for lane in found.lanes])
        yield Rows(MAP_ZONES, [(*file, *zone) for zone in found.zones])
        poses = found.poses if scene.ref.choice == EVERY_SAMPLE else _of_chosen_samples(found.poses, scene)
        yield Rows(MAP_TRANSFORMS, [(*file, at.timestamp, at.stored_index, *at.pose) for at in poses])
