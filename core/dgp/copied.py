"""What a new dataset takes from its source's dataset JSON, and what it has to leave behind."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from .. import limits, storage
from ..schema.records import load_json, parse
from ..storage.files import resolve
from .scene import Scene
from .selection import SceneRef
from .source import find_scenes, identify_value
from .surroundings import AgentGroup, SceneMap
from .writer.scene import DatasetInfo

_KEPT = ("name", "description", "creator", "creation_date", "origin", "frame_per_second", "metadata")
_PLACES = ("bucket_path", "raw_path")  # They say where the source is, and a copy is elsewhere.

_WRITTEN_AFRESH = ("scene", "calibration", "ontology", "agents", "map")


class SourceIndex(NamedTuple):
    """`ranks` has the place of each scene's URL in its lists. `uncopied` names the fields that `info` lacks."""

    info: DatasetInfo
    has_statistics: bool
    ranks: dict[str, int]
    uncopied: tuple[str, ...] = ()

    @classmethod
    def of(cls, ref: SceneRef) -> Self:
        """That which lists this scene. It says nothing if there is none."""
        url = ref.origin.source
        listed_from = ref.listed_from if storage.is_pattern(url) else None
        if listed_from and (whole := find_scenes(listed_from.source, report=lambda _: None)).parts:
            ranks = {scene.url: rank for rank, scene in enumerate(whole.in_listed_order(None))}
            return cls(DatasetInfo(), False, ranks, ("the `metadata` of the several dataset JSONs",))
        if url == ref.url or not storage.stat(url):
            return cls(DatasetInfo(), False, {})
        index = identify_value(load_json(storage.read(url, limits.JSON_BYTES), url), url)
        stored, splits = index.metadata, index.listed.values() if index.role == "dataset" else ()
        listed = dict.fromkeys(resolve(ref.root, path, None) for paths in splits for path in paths)
        return cls(
            DatasetInfo(**{field: stored[field] for field in _KEPT if field in stored}),
            bool(stored.get("statistics")),
            {scene: rank for rank, scene in enumerate(listed)},
            tuple(f"the dataset's `{field}`" for field in _PLACES if stored.get(field, {}).get("value")),
        )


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
