"""The tables of a scene's agents and maps."""

from collections.abc import Iterator
from operator import attrgetter

import pyarrow as pa

from ..columns import FLOAT64, INT32, INT64, PAIRS, SAMPLE, SCENE, TEXT, Column, Table, pairs, pose_columns, struct_of
from ..dgp.kinds import CLASS_COLUMNS, EXTENT, INSTANCE_ID, RECTANGLE
from ..dgp.scene import Scene
from ..dgp.surroundings import read_agents, read_maps
from ..model.choice import EVERY_SAMPLE, Choice
from ..model.objects import Box3D
from ..model.pose import Pose
from ..model.surroundings import AgentGroup, AgentTrack, EarthPose, Lane, Snapshot
from .catalog import FILE, METADATA, TIMESTAMP, Rows, as_json

_GROUP = SCENE, Column("agent_group", TEXT, "The group's file, from the dataset's root.")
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
    SAMPLE,
    TIMESTAMP,
    Column("sensor", TEXT, "Whose frame the box is in. Null if not stored; then it is usually the lidar's."),
    INSTANCE_ID,
    *CLASS_COLUMNS,
    *pose_columns("", "The 3D box's centre"),
    *EXTENT,
    Column("box_2d", struct_of(RECTANGLE), "As in `bounding_box_2d`."),
    _FEATURE_TYPE,
    Column("features", PAIRS, "Values by the name of their feature."),
)
_FEATURE = (
    _FEATURE_TYPE,
    Column("feature_id", INT64, "Position in a snapshot's stored list."),
    Column("name", TEXT, "Its key in `agent_slices.features`."),
    Column("value_type", TEXT, "`numeric` or `file`."),
)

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
MAPS = Table(
    "maps", "A `map_*.json` in a scene's folder.", (SCENE, FILE, Column("map_data", TEXT, "As JSON, or null."))
)
MAP_LANES = Table("map_lanes", "A lane.", (SCENE, FILE, *_LANE))
MAP_ZONES = Table("map_zones", "A zone, such as a crossing.", (SCENE, FILE, *_ZONE))
MAP_TRANSFORMS = Table("map_transforms", "A sample's place on Earth.", (SCENE, FILE, *_EARTH_POSE))
TABLES = (AGENT_TRACKS, AGENT_SLICES, AGENT_FEATURES, MAPS, MAP_LANES, MAP_ZONES, MAP_TRANSFORMS)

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
    return *place, box.instance_id, *ids, *shape, snapshot.feature_type, pairs(snapshot.features)


def _in_chosen_samples(agents: AgentGroup, choice: Choice) -> AgentGroup:
    def chosen(snapshots: list[Snapshot]) -> list[Snapshot]:
        return [snapshot for snapshot in snapshots if choice.takes(snapshot.sample)]

    return agents._replace(
        tracks=[track._replace(snapshots=kept) for track in agents.tracks if (kept := chosen(track.snapshots))],
        slices=[found._replace(snapshots=chosen(found.snapshots)) for found in agents.slices],
    )


def agent_rows(scene: Scene) -> Iterator[Rows]:
    for stored in read_agents(scene):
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
    for found in read_maps(scene):
        file = scene.ref.name, scene.path_from_root(found.url)
        yield Rows(MAPS, [(*file, as_json(found.data))])
        yield Rows(MAP_LANES, [(*file, *lane) for lane in found.lanes])
        yield Rows(MAP_ZONES, [(*file, *zone) for zone in found.zones])
        poses = found.poses if scene.ref.choice == EVERY_SAMPLE else _of_chosen_samples(found.poses, scene)
        yield Rows(MAP_TRANSFORMS, [(*file, at.timestamp, at.stored_index, *at.pose) for at in poses])
