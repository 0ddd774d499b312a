"""The jobs `index` and `export --layout tables`, which differ only in payloads."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import msgspec

from ..dgp.job import SceneJob, open_scenes
from ..dgp.kinds import KINDS, kind_named
from ..dgp.reader import read_samples
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..dgp.tracks import Track, Tracker
from ..errors import UsageError
from ..limits import MB
from ..model.sample import LoadedSample
from ..work.job import SHARD_BYTES, Unit
from ..work.workspace import Workspace
from . import catalog, surroundings
from .labels import label_table
from .payloads import PAYLOAD_TABLES, payload_rows
from .rows import Payloads, Rows
from .structure import sample_rows, scene_rows, track_rows
from .table import Table
from .training_ids import TrainingIds, numbering_of

CORE_TABLES = (
    catalog.SCENES,
    catalog.SAMPLES,
    catalog.DATUMS,
    catalog.CALIBRATIONS,
    catalog.ONTOLOGIES,
    catalog.TRACKS,
)
FIXED_TABLES = {
    table.name: table for table in (*CORE_TABLES, *PAYLOAD_TABLES.values(), *surroundings.TABLES, catalog.REJECTED)
}


def table_named(name: str) -> Table:
    """Any table of the `tables` layout."""
    key = name.removeprefix("autolabel_")
    if name not in FIXED_TABLES and key not in KINDS and not key.startswith("annotation_"):
        raise UsageError(f"no table named {name}; there are: {', '.join([*FIXED_TABLES, *KINDS])}")
    return FIXED_TABLES.get(name) or label_table(kind_named(key), key != name)


def whole_scene_rows(scene: Scene, selection: Selection) -> Iterator[Rows]:
    yield from scene_rows(scene, selection)
    yield from surroundings.agent_rows(scene)
    yield from surroundings.map_rows(scene)


def loaded_rows(scene: Scene, loaded: LoadedSample, payloads: Payloads) -> Iterator[Rows]:
    yield from sample_rows(scene, loaded, payloads)
    if payloads != "none":
        for frame in loaded.frames:
            yield from payload_rows(scene, frame, payloads)


class IndexPart(msgspec.Struct):
    """`tracks` are by scene."""

    tracks: dict[str, list[Track]] = {}
    training_ids: TrainingIds = msgspec.field(default_factory=TrainingIds)


class IndexJob(SceneJob, kw_only=True):
    """Labels and metadata as tables. Images and clouds are not opened, and need not exist."""

    name: ClassVar[str] = "index"
    Part: ClassVar[Any] = IndexPart
    Result: ClassVar[Any] = TrainingIds
    shard_size: int = SHARD_BYTES

    def payload_mode(self) -> Payloads:
        return "none"

    def reads_payloads(self) -> bool:
        return self.payload_mode() == "embed"

    def unit_size(self) -> int:
        return self.shard_size if self.reads_payloads() else min(self.shard_size, 32 * MB)

    def shard_target(self) -> int:
        return self.shard_size

    def core_tables(self) -> list[str]:
        return [*(table.name for table in CORE_TABLES), *(self.selection.annotations or ())]

    def table(self, name: str) -> Table:
        return table_named(name)

    def work(self, unit: Unit, space: Workspace) -> IndexPart:
        def write(found: Iterator[Rows]) -> None:
            for table, rows, size in found:
                space.table(table).add(rows, size)

        part = IndexPart()
        for scene, positions in open_scenes(unit, space):
            tracker = Tracker()
            if unit.piece == 0:
                write(whole_scene_rows(scene, self.selection))
                part.training_ids.add(scene.ref.name, numbering_of(scene, self.selection))
            for loaded in read_samples(scene, positions, self.selection, lambda _: self.reads_payloads()):
                tracker.add(loaded)
                write(loaded_rows(scene, loaded, self.payload_mode()))
            part.tracks[scene.ref.name] = tracker.tracks
        return part

    def join(self, unit: Unit, parts: list[IndexPart], space: Workspace) -> TrainingIds:
        for item in unit.inputs:
            space.table(catalog.TRACKS).add(
                track_rows(item.name, [t for part in parts for t in part.tracks.get(item.name, ())])
            )
        return TrainingIds().absorb(part.training_ids for part in parts)


class TablesExportJob(IndexJob, kw_only=True):
    """What `index` writes, and the sensor data: as it is, or with `payloads="reference"` as URLs."""

    name: ClassVar[str] = "export"
    payloads: Literal["embed", "reference"] = "embed"

    def payload_mode(self) -> Payloads:
        return self.payloads

    def binding(self) -> dict[str, object]:
        return {**super().binding(), "--format": "parquet", "--layout": "tables"}

    def core_tables(self) -> list[str]:
        return [*super().core_tables(), "images", "point_clouds"]
