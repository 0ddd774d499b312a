"""A scene's agents: its lidar boxes again, grouped by sample and by instance."""

from ..model.agents import AgentGroup, AgentSlice, AgentTrack, Feature, Snapshot
from ..model.labels import BOXES_3D
from ..model.ontology import Ontology
from .ontologies import ONTOLOGIES
from .sensors import LIDAR
from .world import PERIOD, Actor, World

_FEATURE_TYPE = "agent_3d"
_FEATURES = [Feature(_FEATURE_TYPE, i, name, "numeric") for i, name in enumerate(("Speed", "Parked"))]


def agents(world: World, samples: int) -> AgentGroup:
    ontology = ONTOLOGIES[BOXES_3D]
    slices: list[AgentSlice] = []
    tracks: dict[Actor, AgentTrack] = {}
    for index in range(samples):
        time = index * PERIOD
        to_lidar, timestamp = LIDAR.pose(world, time).inverse(), world.timestamp(time)
        slices.append(AgentSlice(timestamp, []))
        for placed in world.boxes(time):
            actor = placed.actor
            features = {"Speed": f"{abs(actor.speed):.2f}", "Parked": "0" if actor.speed else "1"}
            snapshot = Snapshot(index, timestamp, LIDAR.name, placed.box(to_lidar), ontology, _FEATURE_TYPE, features)
            slices[-1].snapshots.append(snapshot)
            track = tracks.setdefault(actor, AgentTrack(actor.instance_id, actor.label.id, ontology, [], {}))
            track.snapshots.append(snapshot)
    return AgentGroup("", list(tracks.values()), slices, _FEATURES, (Ontology(), ontology))
