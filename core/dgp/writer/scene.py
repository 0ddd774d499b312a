"""A scene's JSON, and the other files that belong to the whole of it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec

from ...model.agents import AgentGroup
from ...model.labels import Kind
from ...model.maps import SceneMap
from ...model.ontology import Ontology
from ...model.sample import SceneInfo
from ..hashing import sha1
from .agents import add_agents
from .maps import add_map
from .messages import Encoded, Message, add_hashed, add_ontology, datum_id, header, json_bytes
from .paths import autolabel_folder
from .sample import DatumEntry, SampleEntry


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
    keys = list(_keys(info, samples))
    linked = _linked(samples, keys)
    scene = header(info) | {"samples": [_sample_message(*numbered, keys) for numbered in enumerate(samples)]}
    if info.metadata:
        scene["metadata"] = dict(info.metadata)
    if info.statistics is not None:
        scene["statistics"] = dict(info.statistics)

    def labelled_by(model: str) -> Message:
        return scene | {"data": [item.message(model) for item in linked], "ontologies": hashes.get(model, {})}

    for model in sorted({*hashes, *(model for item in linked for model in item.datum.annotations)} - {""}):
        files[f"{autolabel_folder(model)}scene.json"] = json_bytes(labelled_by(model))
    for scene_map in maps:
        add_map(files, scene_map, samples)
    groups = sorted({add_agents(files, group, info, samples) for group in agents})
    types = sorted({number for item in linked for number in item.datum.annotations.get("", ())})
    return SceneEntry(f"scene_{add_hashed(files, 'scene_', labelled_by(''))}.json", tuple(groups), tuple(types)), files


def _keys(info: SceneInfo, samples: Sequence[SampleEntry]) -> Iterator[list[str]]:
    """Each sample's datum keys. A datum keeps its key, unless it has none or an earlier one has the same."""
    taken = {""}
    for index, sample in enumerate(samples):
        keys = []
        for datum in sample.datums:
            fresh = f"{info.log or info.name}/{datum.sensor}/{index}"
            keys.append(sha1(f"{datum.key}{fresh}".encode()) if datum.key in taken else datum.key)
            taken.add(keys[-1])
        yield keys


def _sample_message(index: int, sample: SampleEntry, keys: Sequence[list[str]]) -> Message:
    message: Message = {
        "id": datum_id(sample.log, "", sample.timestamp, index),
        "datum_keys": keys[index],
        "calibration_key": sample.calibration_key,
    }
    return message | {"metadata": sample.metadata} if sample.metadata else message


class _LinkedDatum(NamedTuple):
    """`fields` are all of `dgp.proto.Datum` but its value."""

    datum: DatumEntry
    fields: Message

    def message(self, model: str) -> Message:
        datum = self.datum
        annotations: Message = {str(number): path for number, path in datum.annotations.get(model, {}).items()}
        if datum.type == "file_datum":
            annotations = {number: {"filename": path} for number, path in annotations.items()}
        return self.fields | {"datum": {datum.type: datum.value | {"annotations": annotations}}}


def _linked(samples: Sequence[SampleEntry], keys: Sequence[list[str]]) -> list[_LinkedDatum]:
    """In the order of their `position`, or else as they come."""
    linked: list[_LinkedDatum] = []
    by_sensor: dict[str, list[Message]] = {}
    for index, sample in enumerate(samples):
        for datum, key in zip(sample.datums, keys[index], strict=True):
            identity = datum_id(datum.log, datum.sensor, datum.timestamp, index)
            linked.append(_LinkedDatum(datum, {"id": identity, "key": key, "prev_key": "", "next_key": ""}))
            by_sensor.setdefault(datum.sensor.lower(), []).append(linked[-1].fields)
    for before, after in (pair for fields in by_sensor.values() for pair in pairwise(fields)):
        before["next_key"], after["prev_key"] = after["key"], before["key"]
    return sorted(linked, key=lambda item: item.datum.position)
