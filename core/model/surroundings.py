"""What a scene has besides its samples: agents, which are road users that are followed through it, and maps."""

from collections.abc import Mapping
from typing import NamedTuple

from .labels import Ontology
from .objects import Box2D, Box3D
from .pose import Pose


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


class AgentMetadata(NamedTuple):
    """That of a group's own file, and of the files of its tracks and its slices."""

    group: Mapping[str, object] = {}
    tracks: Mapping[str, object] = {}
    slices: Mapping[str, object] = {}


class AgentGroup(NamedTuple):
    """Tracks and slices hold the same snapshots, in two orders."""

    url: str
    tracks: list[AgentTrack]
    slices: list[AgentSlice]
    features: list[Feature]
    ontologies: tuple[Ontology, ...]
    description: str = ""
    metadata: AgentMetadata = AgentMetadata()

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
