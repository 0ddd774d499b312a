"""A scene's `agents_<hash>.json`, and the files that it names."""

from collections.abc import Iterable, Mapping, Sequence

from ...model.agents import AgentGroup, Feature, Snapshot
from ...model.sample import SceneInfo
from ...schema import enum_numbers
from .labels import box_fields
from .messages import Encoded, Message, add_hashed, add_ontology, datum_id, header
from .sample import SampleEntry


def add_agents(files: Encoded, group: AgentGroup, info: SceneInfo, samples: Sequence[SampleEntry]) -> str:
    """Adds a group's files, with a slice for each of the samples, and gives the path of the one that names the rest."""
    snapshots = _Snapshots(group.features, samples)
    by_sample: dict[int, list[Snapshot]] = {}
    for snapshot in group.snapshots():
        by_sample.setdefault(snapshot.sample, []).append(snapshot)
    slices = [
        {"slice_id": _slice_id(sample, index), "agent_snapshots": snapshots.of(by_sample.get(sample.position, ()))}
        for index, sample in enumerate(samples)
    ]
    tracks = [
        {"class_id": track.class_id, "instance_id": track.instance_id, "agent_snapshots": kept}
        | _metadata(track.metadata)
        for track in group.tracks
        if (kept := snapshots.of(track.snapshots))
    ]
    slices_file: Message = {"agents_slices": slices, **_metadata(group.metadata.slices)}
    tracks_file: Message = {"agent_tracks": tracks, **_metadata(group.metadata.tracks)}
    slices_hash = add_hashed(files, "agent/agents_slices_", slices_file, indented=False)
    tracks_hash = add_hashed(files, "agent/agent_tracks_", tracks_file, indented=False)
    message = header(info) | {
        **_metadata(group.metadata.group),
        "description": group.description or info.description,
        "agents_slices_file": f"agent/agents_slices_{slices_hash}.json",
        "agent_tracks_file": f"agent/agent_tracks_{tracks_hash}.json",
        "feature_ontologies": _add_features(files, group.features),
        "agent_ontologies": {
            str(number): add_ontology(files, ontology)
            for number, ontology in enumerate(group.ontologies)
            if ontology.classes
        },
    }
    return f"agents_{add_hashed(files, 'agents_', message)}.json"


def _metadata(metadata: Mapping[str, object]) -> Message:
    return {"metadata": dict(metadata)} if metadata else {}


def _number(enum: str, name: str) -> int:
    """The model names a number that DGP does not define by its digits."""
    return int(name) if name.isdigit() else enum_numbers(f"dgp.proto.{enum}")[name.upper()]


def _add_features(files: Encoded, features: Sequence[Feature]) -> dict[str, str]:
    by_type: dict[int, list[Message]] = {}
    for feature in features:
        value_type = _number("FeatureValueType", feature.value_type)
        item: Message = {"id": feature.id, "name": feature.name, "feature_value_type": value_type}
        by_type.setdefault(_number("FeatureType", feature.feature_type), []).append(item)
    return {str(type_): add_hashed(files, "feature_ontology/", {"items": items}) for type_, items in by_type.items()}


def _slice_id(sample: SampleEntry, index: int) -> Message:
    return datum_id(sample.log, "", sample.timestamp, index)


class _Snapshots:
    """Makes the messages of snapshots, under the new numbers of their samples."""

    def __init__(self, features: Sequence[Feature], samples: Sequence[SampleEntry]) -> None:
        self._samples = {sample.position: (sample, index) for index, sample in enumerate(samples)}
        self._feature_ids = {(feature.feature_type, feature.name): feature.id for feature in features}

    def of(self, snapshots: Iterable[Snapshot]) -> list[Message]:
        """Those of other samples are left out."""
        return [self._message(s, *self._samples[s.sample]) for s in snapshots if s.sample in self._samples]

    def _message(self, snapshot: Snapshot, sample: SampleEntry, index: int) -> Message:
        feature_type = _number("FeatureType", snapshot.feature_type)
        state = box_fields(snapshot.box) | {"feature_type": feature_type, "features": self._features(snapshot)}
        message: Message = {f"agent_snapshot_{'3D' if snapshot.is_3d else '2D'}": state}
        if snapshot.sensor:
            times = (datum.timestamp for datum in sample.datums if datum.sensor == snapshot.sensor)
            message["raw_sensor_datum_id"] = datum_id(sample.log, snapshot.sensor, next(times, sample.timestamp), index)
        return message | {"slice_id": _slice_id(sample, index)}

    def _features(self, snapshot: Snapshot) -> list[str]:
        """Each value is at the id of its feature. One that has no name is known by its place."""
        values = {
            self._feature_ids.get((snapshot.feature_type, name), place): value
            for place, (name, value) in enumerate(snapshot.features.items())
        }
        return [values.get(place, "") for place in range(max(values, default=-1) + 1)]
