"""What a scene has besides its samples: its agents, its maps, and the weather that Parallel Domain stores."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ..columns import pairs
from ..errors import DataError
from ..model.labels import Ontology
from ..model.objects import Box2D, Box3D
from ..model.pose import Pose
from ..schema import POOL, enum_numbers
from ..schema.records import Record, as_text, from_json, plain, record_of
from .label_files import objects_from_json
from .scene import Scene, pose_of


class Snapshot(NamedTuple):
    """An agent in one sample, in the frame of `sensor`, or else of the lidar. `features` are by name."""

    sample: int
    timestamp: int | None
    sensor: str | None
    box: Box2D | Box3D
    ontology: Ontology
    feature_type: str
    features: dict[str, str]

    @property
    def is_3d(self) -> bool:
        return isinstance(self.box, Box3D)


class AgentTrack(NamedTuple):
    instance_id: int
    class_id: int
    ontology: Ontology
    snapshots: list[Snapshot]
    metadata: Mapping[str, object]


class AgentSlice(NamedTuple):
    """The agents of one sample."""

    timestamp: int | None
    snapshots: list[Snapshot]


class Feature(NamedTuple):
    """Something that agents of one `feature_type` have a value of. `id` is its position in their stored lists."""

    feature_type: str
    id: int
    name: str
    value_type: str


class AgentGroup(NamedTuple):
    """Tracks and slices hold the same snapshots, in two orders. Their files, and the group's, each have metadata."""

    url: str
    tracks: list[AgentTrack]
    slices: list[AgentSlice]
    features: list[Feature]
    ontologies: tuple[Ontology, ...]
    description: str = ""
    metadata: Mapping[str, object] = {}
    tracks_metadata: Mapping[str, object] = {}
    slices_metadata: Mapping[str, object] = {}

    def snapshots(self) -> list[Snapshot]:
        """Every snapshot once, by sample."""
        found = [snapshot for holder in self.slices or self.tracks for snapshot in holder.snapshots]
        return sorted(found, key=lambda snapshot: snapshot.sample)


class Polyline(NamedTuple):
    x: list[float]
    y: list[float]
    z: list[float]
    type: str
    color: str
    material: str


class Lane(NamedTuple):
    id: str
    center_line: Polyline | None
    left_lane_boundary: Polyline | None
    right_lane_boundary: Polyline | None


class Zone(NamedTuple):
    """Each boundary is a ring of polylines."""

    id: str
    type: str
    boundaries: list[list[Polyline]]


class EarthPose(NamedTuple):
    """Where the sample with this time and stored index is, from the Earth's centre."""

    timestamp: int | None
    stored_index: int
    pose: Pose


class SceneMap(NamedTuple):
    url: str
    lanes: list[Lane]
    zones: list[Zone]
    poses: list[EarthPose]
    data: Mapping[str, object] | None


_FEATURE_TYPES = {number: name.lower() for name, number in enum_numbers("dgp.proto.FeatureType").items()}
_VALUE_TYPES = {number: name.lower() for name, number in enum_numbers("dgp.proto.FeatureValueType").items()}

WEATHER_MESSAGE = POOL.FindMessageTypeByName("dgp.proto.ParallelDomainSceneMetadata")


def read_agents(scene: Scene) -> Iterator[AgentGroup]:
    """Files that are bad are reported and left out."""
    for url in scene.ref.agent_groups or ():
        with scene.guard("agents"):
            yield _GroupReader(scene, url).read()


def agent_ontologies(scene: Scene) -> Iterator[Ontology]:
    """The ontologies of the scene's agents. No track is read."""
    for url in scene.ref.agent_groups or ():
        with scene.guard("agents"):
            group = scene.read_record("AgentGroup", url, "agents")
            yield from map(scene.ontology_file, group.agent_ontologies.values())


class _GroupReader:
    def __init__(self, scene: Scene, url: str) -> None:
        self._scene, self._url = scene, url
        self._record = scene.read_record("AgentGroup", url, "agents")
        self._ontology_2d = scene.ontology_file(self._record.agent_ontologies.get(0))
        self._ontology_3d = scene.ontology_file(self._record.agent_ontologies.get(1))
        self._features = [
            Feature(_named(_FEATURE_TYPES, number), item.id, item.name, _named(_VALUE_TYPES, item.feature_value_type))
            for number, stem in sorted(self._record.feature_ontologies.items())
            for item in self._named_file(f"feature_ontology/{stem}.json", "v2.FeatureOntology").items
        ]
        self._feature_names = {(feature.feature_type, feature.id): feature.name for feature in self._features}
        positions = {time: position for position, time in enumerate(scene.times)}
        self._samples = positions if len(positions) == len(scene) and None not in positions else {}

    def read(self) -> AgentGroup:
        tracks = self._named_file(self._record.agent_tracks_file, "AgentTracks")
        slices = self._named_file(self._record.agents_slices_file, "AgentsSlices")
        return AgentGroup(
            self._url,
            [self._track(track) for track in tracks.agent_tracks],
            [AgentSlice(one.slice_id.timestamp, self._snapshots(one, one.slice_id)) for one in slices.agents_slices],
            self._features,
            (self._ontology_2d, self._ontology_3d),
            self._record.description,
            *(dict(record.metadata) for record in (self._record, tracks, slices)),
        )

    def _named_file(self, path: str, message: str) -> Record:
        """The record in a file that the group names. It is empty if there is no file, or the file is bad."""
        if path:
            with self._scene.guard("agents"):
                return self._scene.read_record(message, self._scene.url(path), "agents")
        return record_of(f"dgp.proto.{message}", {})

    def _track(self, track: Record) -> AgentTrack:
        snapshots = self._snapshots(track)
        ontology = snapshots[0].ontology if snapshots else self._ontology_3d
        return AgentTrack(track.instance_id, track.class_id, ontology, snapshots, track.metadata or {})

    def _snapshots(self, holder: Record, slice_id: Record | None = None) -> list[Snapshot]:
        """The snapshots of a track or a slice."""
        stored = (s for s in holder.agent_snapshots if s.has("agent_snapshot_3D") or s.has("agent_snapshot_2D"))
        return [self._snapshot(s, s.slice_id if s.has("slice_id") or slice_id is None else slice_id) for s in stored]

    def _snapshot(self, snapshot: Record, when: Record) -> Snapshot:
        is_3d = snapshot.has("agent_snapshot_3D")
        fields = plain(snapshot.agent_snapshot_3D if is_3d else snapshot.agent_snapshot_2D)
        feature_type, values = _named(_FEATURE_TYPES, fields.pop("feature_type", 0)), fields.pop("features", ())
        (box,) = objects_from_json(f"BoundingBox{3 if is_3d else 2}DAnnotations", {"annotations": [fields]})
        assert isinstance(box, Box2D | Box3D)
        return Snapshot(
            # A writer that copies the sample's id may copy an index that is always 0, so the time comes first.
            sample=self._samples.get(when.timestamp, min(int(when.index), 2**31 - 1)),
            timestamp=when.timestamp,
            sensor=snapshot.raw_sensor_datum_id.name or None,
            box=box,
            ontology=self._ontology_3d if is_3d else self._ontology_2d,
            feature_type=feature_type,
            features={self._feature_names.get((feature_type, n), str(n)): value for n, value in enumerate(values)},
        )


def _named(names: dict[int, str], number: int) -> str:
    return names.get(number, str(number))


def read_maps(scene: Scene) -> Iterator[SceneMap]:
    """Maps that are bad are reported and left out."""
    for url in scene.ref.maps:
        with scene.guard("map"):
            record = scene.read_record("SceneMap", url, "map")
            poses = [
                EarthPose(at.sample_id.timestamp, at.sample_id.index, pose_of(at.pose)) for at in record.transforms
            ]
            yield SceneMap(url, list(map(_lane, record.lanes)), list(map(_zone, record.zones)), poses, record.map_data)


def _polyline(divider: Record) -> Polyline:
    x, y, z = ([getattr(point, axis) for point in divider.way_points] for axis in "xyz")
    return Polyline(x, y, z, divider.type, divider.color, divider.material)


def _lane(lane: Record) -> Lane:
    return Lane(lane.id, *(_polyline(getattr(lane, name)) if lane.has(name) else None for name in Lane._fields[1:]))


def _zone(zone: Record) -> Zone:
    return Zone(zone.id, zone.type, [list(map(_polyline, boundary.edges)) for boundary in zone.boundaries])


def read_weather(scene: Scene) -> tuple[object, ...] | None:
    """The value of each field, with maps as pairs. The message is found by its type, as writers differ on the key."""
    for _, value in sorted(scene.info.metadata.items()):
        if str(value.get("@type")).endswith(f"/{WEATHER_MESSAGE.full_name}"):
            with suppress(DataError):  # Metadata never fails a read.
                record = from_json(WEATHER_MESSAGE.full_name, msgspec.json.decode(as_text(value)), scene.ref.url)
                values = (getattr(record, field.name) for field in WEATHER_MESSAGE.fields)
                return tuple(pairs(item) if isinstance(item, Mapping) else item for item in values)
    return None
