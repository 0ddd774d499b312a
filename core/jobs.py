"""The settings of `stats`, `index` and `export`: which scenes, and what work. Making one imports no Beam."""

from typing import Literal

import msgspec

from .choosing import ChosenScenes
from .dgp.selection import Selection, Source
from .export.description import Format
from .export.job import RecordsWork
from .export.recipe import Recipe
from .export.records import LayoutName
from .model.changes import Changes
from .publish.job import DgpWork
from .stats.job import StatsWork
from .tables.job import TablesWork
from .work.spec import SHARD_BYTES


class SceneJob(msgspec.Struct, kw_only=True):
    """A job that reads DGP scenes."""

    source: Source
    selection: Selection = msgspec.field(default_factory=Selection)

    @property
    def inputs(self) -> ChosenScenes:
        return ChosenScenes(source=self.source, selection=self.selection)


class StatsJob(SceneJob, kw_only=True):
    """Pixel and point moments, class counts, coverage and histograms."""

    @property
    def work(self) -> StatsWork:
        return StatsWork()


class IndexJob(SceneJob, kw_only=True):
    """Labels and metadata as tables. Images and clouds are not opened, and need not exist."""

    shard_size: int = SHARD_BYTES

    @property
    def work(self) -> TablesWork:
        return TablesWork(payloads="none", shard_size=self.shard_size)


class TablesExportJob(SceneJob, kw_only=True):
    """What `index` writes, and the sensor data: as it is, or with `payloads="reference"` as URLs."""

    payloads: Literal["embed", "reference"] = "embed"
    shard_size: int = SHARD_BYTES

    @property
    def work(self) -> TablesWork:
        return TablesWork(payloads=self.payloads, shard_size=self.shard_size)


class DgpExportJob(SceneJob, kw_only=True):
    """A new DGP dataset."""

    changes: Changes = Changes()

    @property
    def work(self) -> DgpWork:
        return DgpWork(changes=self.changes)


class RecordsExportJob(SceneJob, kw_only=True):
    """A record for each synchronized sample, or for each datum."""

    layout: LayoutName = "samples"
    format: Format = "parquet"
    recipe: Recipe = msgspec.field(default_factory=Recipe)
    shard_size: int = SHARD_BYTES
    changes: Changes = Changes()

    def __post_init__(self) -> None:
        self.work.require_suited(self.selection)

    @property
    def work(self) -> RecordsWork:
        return RecordsWork(
            layout=self.layout, format=self.format, recipe=self.recipe, shard_size=self.shard_size, changes=self.changes
        )
