"""The tables of a scene's agents and maps."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ..columns import FLOAT64, INT32, PAIRS, TEXT, UINT32, Column, pairs, pose_columns
from ..dgp import parts
from ..dgp.agents import AgentGroup, Snapshot, read_agents
from ..dgp.scene import Scene
from ..geometry import Transform
from ..schema import enum_numbers
from ..schema.records import Record
from ..storage import urls
from .catalog import FILE, METADATA, SAMPLE, SCENE, TIMESTAMP
from .structure import Row, Rows, as_json
from .table import Table

_FEATURE_TYPES = {number: name.lower() for name, number in enum_numbers("dgp.proto.FeatureType").items()}
_VALUE_TYPES = {number: name.lower() for name, number in enum_numbers("dgp.proto.FeatureValueType").items()}
_GROUP = (SCENE, Column("agent_group", TEXT, "The group's file, from the dataset's root."))
_FEATURE_TYPE = Column("feature_type", TEXT, "`agent_3d`, `parked_car` and so on.")
_BOX_2D = pa.struct([(column.name, column.type) for column in parts.BOX_2D.columns])
_NO_BOX_3D = (None,) * (7 + len(parts.BOX_3D_SIZE.columns))

AGENT_TRACKS = Table(
    "agent_tracks",
    "An agent in a scene.",
    (
        *_GROUP,
        *parts.INSTANCE.columns,
        *parts.CLASS_COLUMNS,
        Column("first_sample", INT32, "Of its first snapshot."),
        Column("last_sample", INT32, "Of its last."),
        Column("count", INT32, "Its snapshots."),
        METADATA,
    ),
)
AGENT_SLICES = Table(
    "agent_slices",
    "An agent in a sample. It has either a 3D box or `box_2d`.",
    (
        *_GROUP,
        SAMPLE,
        TIMESTAMP,
        Column("sensor", TEXT, "Whose frame the box is in. Null if not stored; then it is usually the lidar's."),
        *parts.INSTANCE.columns,
        *parts.CLASS_COLUMNS,
        *pose_columns("", "The 3D box's centre"),
        *parts.BOX_3D_SIZE.columns,
        Column("box_2d", _BOX_2D, "As in `bounding_box_2d`."),
        _FEATURE_TYPE,
        Column("features", PAIRS, "Values by the name of their feature."),
    ),
)
AGENT_FEATURES = Table(
    "agent_features",
    "A feature that agents can have.",
    (
        *_GROUP,
        _FEATURE_TYPE,
        Column("feature_id", UINT32, "Position in a snapshot's stored list."),
        Column("name", TEXT, "Its key in `agent_slices.features`."),
        Column("value_type", TEXT, "`numeric` or `file`."),
    ),
)

_LINE = pa.struct([*((axis, pa.list_(FLOAT64)) for axis in "xyz"), ("type", TEXT), ("color", TEXT), ("material", TEXT)])
_LANE_LINES = ("center_line", "left_lane_boundary", "right_lane_boundary")
_ID = Column("id", TEXT, "As stored.")
MAPS = Table(
    "maps", "A `map_*.json` in a scene's folder.", (SCENE, FILE, Column("map_data", TEXT, "As JSON, or null."))
)
MAP_LANES = Table(
    "map_lanes", "A lane.", (SCENE, FILE, _ID, *(Column(name, _LINE, "A polyline, or null.") for name in _LANE_LINES))
)
MAP_ZONES = Table(
    "map_zones",
    "A zone, such as a crossing.",
    (
        *(SCENE, FILE, _ID),
        Column("type", TEXT, "As stored."),
        Column("boundaries", pa.list_(pa.list_(_LINE)), "Each is a ring of polylines."),
    ),
)
MAP_TRANSFORMS = Table(
    "map_transforms",
    "A sample's place on Earth.",
    (
        SCENE,
        FILE,
        TIMESTAMP,
        Column("index", pa.uint64(), "The stored index of the sample."),
        *pose_columns("", "Earth-centred"),
    ),
)
TABLES = (AGENT_TRACKS, AGENT_SLICES, AGENT_FEATURES, MAPS, MAP_LANES, MAP_ZONES, MAP_TRANSFORMS)


def agent_rows(scene: Scene) -> Iterator[Rows]:
    for group in read_agents(scene):
        head = scene.ref.name, urls.relative(group.url, scene.ref.root)
        tracks = sorted(group.tracks, key=lambda track: track.instance_id)
        yield AGENT_TRACKS, [head + _track_row(group, track) for track in tracks], 0
        yield AGENT_SLICES, [head + _snapshot_row(snapshot) for snapshot in group.snapshots()], 0
        features = [
            (*head, _named(_FEATURE_TYPES, number), item.id, item.name, _named(_VALUE_TYPES, item.feature_value_type))
            for number, items in group.features.items()
            for item in items
        ]
        yield AGENT_FEATURES, features, 0


def _named(names: dict[int, str], number: int) -> str:
    return names.get(number, str(number))


def _track_row(group: AgentGroup, track: Record) -> Row:
    snapshots = list(group.snapshots_of(track))
    samples = [snapshot.sample for snapshot in snapshots]
    described = (snapshots[0].ontology if snapshots else group.ontologies[1]).describe(track.class_id)
    span = min(samples, default=None), max(samples, default=None), len(samples)
    return track.instance_id, *described, *span, as_json(track.metadata)


def _snapshot_row(snapshot: Snapshot) -> Row:
    agent = snapshot.agent
    if snapshot.is_3d:
        boxes = (*Transform.of(agent.box.pose), *parts.BOX_3D_SIZE.values(agent, None), None)
    else:
        boxes = (*_NO_BOX_3D, parts.BOX_2D.values(agent, None))
    place = snapshot.sample, snapshot.timestamp, snapshot.sensor, agent.instance_id
    features = _named(_FEATURE_TYPES, agent.feature_type), pairs(snapshot.features)
    return *place, *snapshot.ontology.describe(agent.class_id), *boxes, *features


def _line(divider: Any) -> Row:
    coordinates = ([getattr(point, axis) for point in divider.way_points] for axis in "xyz")
    return *coordinates, divider.type, divider.color, divider.material


def map_rows(scene: Scene) -> Iterator[Rows]:
    for url in scene.ref.maps:
        with scene.guard("map"):
            record = scene.read_record("SceneMap", url, "map")
            head = scene.ref.name, urls.relative(url, scene.ref.root)
            yield MAPS, [(*head, as_json(record.map_data))], 0
            yield MAP_LANES, [(*head, lane.id, *_lane_lines(lane)) for lane in record.lanes], 0
            yield MAP_ZONES, [(*head, zone.id, zone.type, _rings(zone)) for zone in record.zones], 0
            places = [
                (*head, at.sample_id.timestamp, at.sample_id.index, *Transform.of(at.pose)) for at in record.transforms
            ]
            yield MAP_TRANSFORMS, places, 0


def _lane_lines(lane: Record) -> list[Row | None]:
    return [_line(getattr(lane, name)) if lane.has(name) else None for name in _LANE_LINES]


def _rings(zone: Record) -> list[list[Row]]:
    return [[_line(edge) for edge in boundary.edges] for boundary in zone.boundaries]
