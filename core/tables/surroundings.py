"""The tables of a scene's agents and maps."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Annotated, Self

import pyarrow as pa

from ..columns import (
    FLOAT64,
    INT32,
    INT64,
    PAIRS,
    TEXT,
    Column,
    Pairs,
    Row,
    Table,
    column,
    pairs,
    pose_columns,
    struct_of,
)
from ..dgp.label_columns import EXTENT, RECTANGLE, Class, InstanceId
from ..dgp.scene import Scene
from ..dgp.surroundings import read_agents, read_maps
from ..model.choice import EVERY_SAMPLE, Choice
from ..model.objects import Box2D, Box3D
from ..model.pose import Pose
from ..model.surroundings import AgentGroup, AgentTrack, EarthPose, Lane, Polyline, Snapshot
from .catalog import FilePath, MetadataText, Rows, SampleNumber, SceneName, Timestamp, as_json

_LINE = pa.struct([*((axis, pa.list_(FLOAT64)) for axis in "xyz"), ("type", TEXT), ("color", TEXT), ("material", TEXT)])
_LANE_LINES = tuple(Column(name, _LINE, "A polyline, or null.") for name in Lane._fields[1:])
_rectangle_of = attrgetter(*(column.name for column in RECTANGLE))
_extent_of = attrgetter(*(column.name for column in EXTENT))

FeatureType = Annotated[str, column(TEXT, "`agent_3d`, `parked_car` and so on.")]
AsStored = Annotated[str, column(TEXT, "As stored.")]


class _Group(Row):
    scene: SceneName
    agent_group: Annotated[str | None, column(TEXT, "The group's file, from the dataset's root.")]


class AgentTrackRow(Row):
    """An agent in a scene."""

    group: _Group
    instance_id: InstanceId
    ids: Class
    first_sample: Annotated[int | None, column(INT32, "Of its first snapshot.")]
    last_sample: Annotated[int | None, column(INT32, "Of its last.")]
    count: Annotated[int, column(INT32, "Its snapshots.")]
    metadata: MetadataText

    @classmethod
    def of(cls, group: _Group, track: AgentTrack) -> Self:
        samples = [snapshot.sample for snapshot in track.snapshots]
        first, last = min(samples, default=None), max(samples, default=None)
        ids = track.ontology.describe(track.class_id)
        return cls(group, track.instance_id, ids, first, last, len(samples), as_json(track.metadata))


class AgentSliceRow(Row):
    """An agent in a sample. It has either a 3D box or `box_2d`."""

    group: _Group
    sample: SampleNumber
    timestamp: Timestamp
    sensor: Annotated[
        str | None, column(TEXT, "Whose frame the box is in. Null if not stored; then it is usually the lidar's.")
    ]
    instance_id: InstanceId
    ids: Class
    pose: Annotated[Pose | None, pose_columns("", "The 3D box's centre")]
    extent: Annotated[tuple[float, ...] | None, EXTENT]
    box_2d: Annotated[tuple[int, ...] | None, column(struct_of(RECTANGLE), "As in `bounding_box_2d`.")]
    feature_type: FeatureType
    features: Annotated[Pairs, column(PAIRS, "Values by the name of their feature.")]

    @classmethod
    def of(cls, group: _Group, snapshot: Snapshot) -> Self:
        box = snapshot.box
        return cls(
            group=group,
            sample=snapshot.sample,
            timestamp=snapshot.timestamp,
            sensor=snapshot.sensor,
            instance_id=box.instance_id,
            ids=snapshot.ontology.describe(box.class_id),
            pose=box.pose if isinstance(box, Box3D) else None,
            extent=_extent_of(box) if isinstance(box, Box3D) else None,
            box_2d=_rectangle_of(box) if isinstance(box, Box2D) else None,
            feature_type=snapshot.feature_type,
            features=pairs(snapshot.features),
        )


class AgentFeatureRow(Row):
    """A feature that agents can have."""

    group: _Group
    feature_type: FeatureType
    feature_id: Annotated[int, column(INT64, "Position in a snapshot's stored list.")]
    name: Annotated[str, column(TEXT, "Its key in `agent_slices.features`.")]
    value_type: Annotated[str, column(TEXT, "`numeric` or `file`.")]


class _MapFile(Row):
    scene: SceneName
    file: FilePath


class MapRow(Row):
    """A `map_*.json` in a scene's folder."""

    map: _MapFile
    map_data: Annotated[str | None, column(TEXT, "As JSON, or null.")]


class LaneRow(Row):
    """A lane."""

    map: _MapFile
    id: AsStored
    lines: Annotated[tuple[Polyline | None, ...], _LANE_LINES]


class ZoneRow(Row):
    """A zone, such as a crossing."""

    map: _MapFile
    id: AsStored
    type: AsStored
    boundaries: Annotated[list[list[Polyline]], column(pa.list_(pa.list_(_LINE)), "Each is a ring of polylines.")]


class EarthPoseRow(Row):
    """A sample's place on Earth."""

    map: _MapFile
    timestamp: Timestamp
    index: Annotated[int, column(pa.uint64(), "The stored index of the sample.")]
    pose: Annotated[Pose, pose_columns("", "Earth-centred")]


AGENT_TRACKS = Table.of("agent_tracks", AgentTrackRow)
AGENT_SLICES = Table.of("agent_slices", AgentSliceRow)
AGENT_FEATURES = Table.of("agent_features", AgentFeatureRow)
MAPS = Table.of("maps", MapRow)
MAP_LANES = Table.of("map_lanes", LaneRow)
MAP_ZONES = Table.of("map_zones", ZoneRow)
MAP_TRANSFORMS = Table.of("map_transforms", EarthPoseRow)
TABLES = (AGENT_TRACKS, AGENT_SLICES, AGENT_FEATURES, MAPS, MAP_LANES, MAP_ZONES, MAP_TRANSFORMS)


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
        group = _Group(scene.ref.name, scene.path_from_root(agents.url))
        tracks = sorted(agents.tracks, key=lambda track: track.instance_id)
        yield Rows(AGENT_TRACKS, [AgentTrackRow.of(group, track) for track in tracks])
        yield Rows(AGENT_SLICES, [AgentSliceRow.of(group, snapshot) for snapshot in agents.snapshots()])
        yield Rows(AGENT_FEATURES, [AgentFeatureRow(group, *feature) for feature in agents.features])


def _of_chosen_samples(poses: list[EarthPose], scene: Scene) -> list[EarthPose]:
    """A pose finds its sample by its time, or else by its index."""
    chosen, times = set(scene.ref.choice.taken(range(len(scene)))), scene.times
    chosen_times = {times[position] for position in chosen}
    return [at for at in poses if (at.stored_index in chosen if at.timestamp is None else at.timestamp in chosen_times)]


def map_rows(scene: Scene) -> Iterator[Rows]:
    for found in read_maps(scene):
        file = _MapFile(scene.ref.name, scene.path_from_root(found.url))
        yield Rows(MAPS, [MapRow(file, as_json(found.data))])
        yield Rows(MAP_LANES, [LaneRow(file, lane.id, lane[1:]) for lane in found.lanes])
        yield Rows(MAP_ZONES, [ZoneRow(file, *zone) for zone in found.zones])
        poses = found.poses if scene.ref.choice == EVERY_SAMPLE else _of_chosen_samples(found.poses, scene)
        yield Rows(MAP_TRANSFORMS, [EarthPoseRow(file, *pose) for pose in poses])
