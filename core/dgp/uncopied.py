"""What a scene stores that the model has no place for, so that a job which writes it afresh can say so."""

from collections.abc import Iterable, Iterator

from ..model.agents import AgentGroup
from ..model.maps import SceneMap
from ..schema.records import parse
from .scene import Scene

_WRITTEN_AFRESH = ("scene", "calibration", "ontology", "agents", "map")


def uncopied_in_file(url: str, role: str, data: bytes, unknown: list[str]) -> Iterator[str]:
    """Takes what a scene's `watch` is shown."""
    if unknown and role in _WRITTEN_AFRESH:
        yield "fields that DGP does not define"
    if role == "calibration":
        extrinsics = parse("dgp.proto.SampleCalibration", data, url).extrinsics
        if any(pose.reference_coordinate_system for pose in extrinsics):
            yield "the `reference_coordinate_system` of extrinsics"


def uncopied_in_sample(scene: Scene, position: int) -> Iterator[str]:
    record = scene.record
    if record.samples[position].id.name:
        yield "the `name` in samples' ids"
    for datum in scene.peek(position).datums:
        if datum.type == "file_datum" and scene.ref.selection.takes_sensor(datum.sensor):
            annotations = record.data[datum.position].datum.file_datum.annotations
            if any(file.schema for file in annotations.values()):
                yield "the `schema` of file datums' annotations"


def uncopied_in_scene(scene: Scene, agents: Iterable[AgentGroup], maps: Iterable[SceneMap]) -> Iterator[str]:
    """`agents` are as stored."""
    count, times = len(scene), set(scene.times)
    if any(snapshot.sample >= count for group in agents for snapshot in group.snapshots()):
        yield "agents' snapshots that are of no sample"
    poses = (at for found in maps for at in found.poses)
    if any(at.stored_index >= count if at.timestamp is None else at.timestamp not in times for at in poses):
        yield "maps' transforms that are of no sample"
    own = scene.info.metadata
    if any(model.info.metadata not in ({}, own) for model in scene.autolabels.values()):
        yield "the `metadata` of autolabels' scenes"
