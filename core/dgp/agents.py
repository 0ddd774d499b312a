"""A scene's agents: tracks, and the snapshots of each sample."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..schema.records import Record
from .ontology import Ontology
from .scene import Scene


class Snapshot(NamedTuple):
    """An agent in one sample. `agent` is an AgentSnapshot2D or an AgentSnapshot3D, and `features` are by name."""

    sample: int
    timestamp: int | None
    sensor: str | None
    is_3d: bool
    agent: Record
    ontology: Ontology
    features: dict[str, str]


class AgentGroup:
    """One `agents_<hash>.json` and the files that it names. Those that are bad are reported and left out."""

    def __init__(self, scene: Scene, url: str) -> None:
        self.url = url
        self.record = scene.read_record("AgentGroup", url, "agents")
        self.ontologies = [scene.ontology_file(self.record.agent_ontologies.get(number)) for number in (0, 1)]
        self.features: dict[int, list[Record]] = {}
        for number, stem in sorted(self.record.feature_ontologies.items()):
            self.features[number] = _read_list(scene, f"feature_ontology/{stem}.json", "v2.FeatureOntology", "items")
        self.tracks = _read_list(scene, self.record.agent_tracks_file, "AgentTracks", "agent_tracks")
        self.slices = _read_list(scene, self.record.agents_slices_file, "AgentsSlices", "agents_slices")
        self._samples = _samples_by_time(scene)

    def snapshots(self) -> Iterator[Snapshot]:
        """Every snapshot once, by sample. Tracks hold the same ones as slices, so they serve if there are none."""
        if self.slices:
            found = [s for slice_ in self.slices for s in self.snapshots_of(slice_, slice_.slice_id)]
        else:
            found = [s for track in self.tracks for s in self.snapshots_of(track)]
        return iter(sorted(found, key=lambda snapshot: snapshot.sample))

    def snapshots_of(self, holder: Record, slice_id: Any = None) -> Iterator[Snapshot]:
        """The snapshots of a track or a slice."""
        for snapshot in holder.agent_snapshots:
            is_3d = snapshot.has("agent_snapshot_3D")
            if not is_3d and not snapshot.has("agent_snapshot_2D"):
                continue
            agent = snapshot.agent_snapshot_3D if is_3d else snapshot.agent_snapshot_2D
            names = {item.id: item.name for item in self.features.get(agent.feature_type, ())}
            features = {names.get(number, str(number)): value for number, value in enumerate(agent.features)}
            when = snapshot.slice_id if snapshot.has("slice_id") or slice_id is None else slice_id
            # A writer that copies the sample's id may copy an index that is always 0, so the time comes first.
            sample: int = self._samples.get(when.timestamp, min(int(when.index), 2**31 - 1))
            sensor = snapshot.raw_sensor_datum_id.name or None
            yield Snapshot(sample, when.timestamp, sensor, is_3d, agent, self.ontologies[is_3d], features)


def _samples_by_time(scene: Scene) -> dict[int | None, int]:
    positions = {sample.id.timestamp: position for position, sample in enumerate(scene.record.samples)}
    return positions if len(positions) == len(scene) and None not in positions else {}


def _read_list(scene: Scene, path: str, message: str, field: str) -> list[Record]:
    if path:
        with scene.guard("agents"):
            return getattr(scene.read_record(message, scene.url(path), "agents"), field)
    return []


def read_agents(scene: Scene) -> Iterator[AgentGroup]:
    for url in scene.ref.agent_groups or ():
        group = None
        with scene.guard("agents"):
            group = AgentGroup(scene, url)
        if group:
            yield group
