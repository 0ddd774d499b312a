"""A scene's agents: its lidar boxes again, grouped by sample and by instance."""

from collections.abc import Iterator

from ..schema import enum_numbers
from .files import File, Message, hashed
from .labels import cuboid
from .ontologies import ontology
from .scene import ANNOTATION_TYPES, Scene
from .sensors import LIDAR
from .world import PERIOD

_FEATURE_TYPE = enum_numbers("dgp.proto.FeatureType")["AGENT_3D"]
_FEATURES = {"items": [{"id": i, "name": name, "feature_value_type": 0} for i, name in enumerate(("Speed", "Parked"))]}


def agent_files(scene: Scene) -> Iterator[File]:
    """The slices, the tracks and the feature ontology, and last the AgentGroup."""
    slices, tracks = [], {}
    for index in range(scene.spec.samples):
        time = index * PERIOD
        to_lidar = LIDAR.pose(scene.world, time).inverse()
        ids = {"slice_id": scene.datum_id(index), "raw_sensor_datum_id": scene.datum_id(index, LIDAR)}
        snapshots = []
        for box in scene.world.boxes(time):
            actor = box.actor
            identity = {"class_id": actor.label.id, "instance_id": actor.instance_id}
            state: Message = {
                **identity,
                "box": cuboid(box, to_lidar),
                "feature_type": _FEATURE_TYPE,
                "features": [f"{abs(actor.speed):.2f}", "0" if actor.speed else "1"],
            }
            snapshots.append({**ids, "agent_snapshot_3D": state})
            tracks.setdefault(actor, {**identity, "agent_snapshots": []})["agent_snapshots"].append(snapshots[-1])
        slices.append({"slice_id": ids["slice_id"], "agent_snapshots": snapshots})
    _, slices_file = hashed("agent/agents_slices_", {"agents_slices": slices}, indent=None)
    _, tracks_file = hashed("agent/agent_tracks_", {"agent_tracks": list(tracks.values())}, indent=None)
    features, features_file = hashed("feature_ontology/", _FEATURES)
    classes, _ = hashed("ontology/", ontology("bounding_box_3d"))
    group = {
        **scene.header(),
        "agents_slices_file": slices_file[0],
        "agent_tracks_file": tracks_file[0],
        "feature_ontologies": {str(_FEATURE_TYPE): features},
        "agent_ontologies": {str(ANNOTATION_TYPES["bounding_box_3d"]): classes},
    }
    yield from (slices_file, tracks_file, features_file, hashed("agents_", group)[1])
