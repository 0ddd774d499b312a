"""The files that belong to a whole scene (its JSON, agents and maps), and the JSON files at the root of a dataset."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import msgspec

from ...merging import grouped
from ...model.labels import Kind, Ontology
from ...model.sample import SceneInfo
from ...schema import enum_numbers
from ..selection import UNSPLIT
from ..source import SPLITS
from ..surroundings import AgentGroup, Feature, Lane, Polyline, SceneMap, Snapshot, Zone
from . import messages
from .messages import Encoded, Message, add_hashed, add_ontology, datum_id, header, json_bytes, metadata_field, number
from .sample import DatumEntry, SampleEntry, autolabel_folder, box_fields

DATASET_JSON = "scene_dataset_v1.0.json"
AGENTS_JSON = "agents_v1.0.json"

_SPLIT_NUMBERS = {name: number for number, name in SPLITS.items()}


class SceneEntry(msgspec.Struct, frozen=True):
    """What a dataset's JSON needs of a scene. Paths are from its folder."""

    path: str
    agent_groups: tuple[str, ...]
    annotation_types: tuple[int, ...]


def encode_scene(
    info: SceneInfo,
    samples: Sequence[SampleEntry],
    ontologies: Iterable[tuple[str, Kind, Ontology]] = (),
    agents: Iterable[AgentGroup] = (),
    maps: Iterable[SceneMap] = (),
) -> tuple[SceneEntry, Encoded]:
    """A scene's entry, and the files that its samples have not given. Each ontology comes with its model, or "".

    Samples are numbered from 0, and each sensor's datums are linked. Agents and maps keep only what is said of these.
    """
    files: Encoded = {}
    hashes: dict[str, dict[str, str]] = {"": {}}
    for model, kind, ontology in ontologies:
        if ontology.classes:
            hashes.setdefault(model, {})[str(kind.number)] = add_ontology(files, ontology, autolabel_folder(model))
    by_sample = list(_linked(info, samples))
    keys = [[fields["key"] for _, fields in datums] for datums in by_sample]
    linked = sorted(chain.from_iterable(by_sample), key=lambda pair: pair[0].position)
    sample_messages = [
        {"id": _sample_id(sample, index), "datum_keys": keys[index], "calibration_key": sample.calibration_key}
        | metadata_field(sample.metadata)
        for index, sample in enumerate(samples)
    ]
    scene = header(info) | metadata_field(info.metadata) | {"samples": sample_messages}
    if info.statistics is not None:
        scene["statistics"] = dict(info.statistics)

    def labelled_by(model: str) -> Message:
        data = []
        for datum, fields in linked:
            annotations = messages.annotations_field(datum.type, datum.annotations.get(model, {}))
            data.append(fields | {"datum": {datum.type: datum.value | annotations}})
        return scene | {"data": data, "ontologies": hashes.get(model, {})}

    for model in sorted({*hashes, *(model for datum, _ in linked for model in datum.annotations)} - {""}):
        files[f"{autolabel_folder(model)}scene.json"] = json_bytes(labelled_by(model))
    for scene_map in maps:
        _add_map(files, scene_map, samples)
    groups = sorted({_add_agents(files, group, info, samples) for group in agents})
    types = sorted({number for datum, _ in linked for number in datum.annotations.get("", ())})
    return SceneEntry(f"scene_{add_hashed(files, 'scene_', labelled_by(''))}.json", tuple(groups), tuple(types)), files


def _sample_id(sample: SampleEntry, index: int) -> Message:
    return datum_id(sample.log, "", sample.timestamp, index)


def _linked(info: SceneInfo, samples: Sequence[SampleEntry]) -> Iterator[list[tuple[DatumEntry, Message]]]:
    """Each sample's datums, with their ids, keys and links. A datum whose key is empty or taken gets a new one."""
    taken = {""}
    latest: dict[str, Message] = {}
    for index, sample in enumerate(samples):
        linked = []
        for datum in sample.datums:
            fresh = f"{datum.key}{info.log or info.name}/{datum.sensor}/{index}"
            taken.add(key := messages.sha1(fresh.encode()) if datum.key in taken else datum.key)
            identity = datum_id(datum.log, datum.sensor, datum.timestamp, index)
            fields: Message = {"id": identity, "key": key, "prev_key": "", "next_key": ""}
            if before := latest.get(datum.sensor.lower()):
                before["next_key"], fields["prev_key"] = key, before["key"]
            latest[datum.sensor.lower()] = fields
            linked.append((datum, fields))
        yield linked


def _add_agents(files: Encoded, group: AgentGroup, info: SceneInfo, samples: Sequence[SampleEntry]) -> str:
    """Adds a group's files, with a slice for each of the samples, and gives the path of the one that names the rest."""
    numbered = {sample.position: (sample, index) for index, sample in enumerate(samples)}
    feature_ids = {(feature.feature_type, feature.name): feature.id for feature in group.features}

    def of_samples(snapshots: Iterable[Snapshot]) -> list[Message]:
        """Those of other samples are left out."""
        return [_snapshot(each, *numbered[each.sample], feature_ids) for each in snapshots if each.sample in numbered]

    by_sample = grouped((snapshot.sample, snapshot) for snapshot in group.snapshots())
    slices = [
        {"slice_id": _sample_id(sample, index), "agent_snapshots": of_samples(by_sample.get(sample.position, ()))}
        for index, sample in enumerate(samples)
    ]
    tracks = [
        {"class_id": track.class_id, "instance_id": track.instance_id, "agent_snapshots": kept}
        | metadata_field(track.metadata)
        for track in group.tracks
        if (kept := of_samples(track.snapshots))
    ]
    slices_file: Message = {"agents_slices": slices, **metadata_field(group.slices_metadata)}
    tracks_file: Message = {"agent_tracks": tracks, **metadata_field(group.tracks_metadata)}
    slices_hash = add_hashed(files, "agent/agents_slices_", slices_file, indented=False)
    tracks_hash = add_hashed(files, "agent/agent_tracks_", tracks_file, indented=False)
    message = header(info) | {
        **metadata_field(group.metadata),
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


def _snapshot(
    snapshot: Snapshot, sample: SampleEntry, index: int, feature_ids: Mapping[tuple[str, str], int]
) -> Message:
    """`index` is the new number of its sample."""
    # Each value is at the id of its feature. One that has no name is known by its place.
    values = {
        feature_ids.get((snapshot.feature_type, name), place): value
        for place, (name, value) in enumerate(snapshot.features.items())
    }
    features = [values.get(place, "") for place in range(max(values, default=-1) + 1)]
    feature_type = _number("FeatureType", snapshot.feature_type)
    state = box_fields(snapshot.box) | {"feature_type": feature_type, "features": features}
    message: Message = {f"agent_snapshot_{'3D' if snapshot.is_3d else '2D'}": state}
    if snapshot.sensor:
        times = (datum.timestamp for datum in sample.datums if datum.sensor == snapshot.sensor)
        message["raw_sensor_datum_id"] = datum_id(sample.log, snapshot.sensor, next(times, sample.timestamp), index)
    return message | {"slice_id": _sample_id(sample, index)}


def _add_map(files: Encoded, scene_map: SceneMap, samples: Sequence[SampleEntry]) -> None:
    """A pose on the Earth finds its sample by its time, or else by its index. Those of other samples are left out."""
    by_time = {sample.timestamp: index for index, sample in enumerate(samples)}
    by_position = {sample.position: index for index, sample in enumerate(samples)}
    transforms = []
    for at in scene_map.poses:
        index = by_position.get(at.stored_index) if at.timestamp is None else by_time.get(at.timestamp)
        if index is not None:
            sample_id = datum_id(samples[index].log, "", at.timestamp, index)
            transforms.append({"sample_id": sample_id, "pose": messages.pose_message(at.pose)})
    message: Message = {"lanes": list(map(_lane, scene_map.lanes)), "zones": list(map(_zone, scene_map.zones))}
    if transforms:
        message["transforms"] = transforms
    if scene_map.data is not None:
        message["map_data"] = dict(scene_map.data)
    add_hashed(files, "map_", message)


def _divider(line: Polyline) -> Message:
    points = [{"x": number(x), "y": number(y), "z": number(z)} for x, y, z in zip(line.x, line.y, line.z, strict=True)]
    style = {"type": line.type, "color": line.color, "material": line.material}
    return {"way_points": points, **{field: name for field, name in style.items() if not name.endswith("_UNKNOWN")}}


def _lane(lane: Lane) -> Message:
    lines = zip(Lane._fields[1:], lane[1:], strict=True)
    return {"id": lane.id, **{field: _divider(line) for field, line in lines if line}}


def _zone(zone: Zone) -> Message:
    boundaries = [{"edges": list(map(_divider, ring))} for ring in zone.boundaries]
    return {"id": zone.id, "type": zone.type, "boundaries": boundaries}


class DatasetInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a dataset says of itself, under DGP's names. `origin` is `PUBLIC` or `INTERNAL`."""

    name: str = ""
    description: str = ""
    creator: str = ""
    creation_date: str = ""
    origin: str = ""
    frame_per_second: float = 0.0
    metadata: Mapping[str, object] | None = None
    statistics: Mapping[str, object] | None = None


class ListedScene(msgspec.Struct, frozen=True):
    """`folder` is from the dataset's root. DGP has no `unsplit`, so such a scene goes to train."""

    folder: str
    splits: tuple[str, ...]
    entry: SceneEntry


def encode_dataset(info: DatasetInfo, scenes: Sequence[ListedScene]) -> Encoded:
    """`agents_v1.0.json` if any scene has agents, and last `scene_dataset_v1.0.json`. Scenes keep their order."""
    in_splits = [(split, scene) for scene in scenes for split in dict.fromkeys(map(_split_number, scene.splits))]
    scene_files = grouped((split, f"{scene.folder}/{scene.entry.path}") for split, scene in in_splits)
    agent_files = grouped((split, f"{s.folder}/{path}") for split, s in in_splits for path in s.entry.agent_groups)
    types = {number for scene in scenes for number in scene.entry.annotation_types}
    metadata = msgspec.to_builtins(info) | {"version": "1.0", "available_annotation_types": sorted(types)}

    def index(field: str, listed: dict[str, list[str]]) -> bytes:
        splits: Message = {split: {"filenames": paths} for split, paths in listed.items()}
        return json_bytes({"metadata": metadata, field: splits}, indented=True)

    files = {AGENTS_JSON: index("agents_splits", agent_files)} if agent_files else {}
    return files | {DATASET_JSON: index("scene_splits", scene_files)}


def _split_number(name: str) -> str:
    """The inverse of `split_name`."""
    known = _SPLIT_NUMBERS.get("train" if name == UNSPLIT else name)
    return name.removeprefix("split_").replace("minus_", "-") if known is None else str(known)
