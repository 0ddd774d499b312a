"""The jobs `stats`, `index`, `export` and `evaluate`: which scenes, and what work. Making one imports no Beam."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from .choosing import ChosenScenes
from .dgp.selection import Selection, Source
from .evaluate.job import EvaluateWork
from .export.job import RecordsWork
from .publish.job import DgpWork
from .stats import StatsWork
from .tables.job import TablesWork

W = TypeVar("W")


class SceneJob(Generic[W]):
    """A job that reads DGP scenes. Its other settings are the fields of its `work`, and are given as keywords."""

    make_work: Callable[..., W]

    def __init__(self, *, source: Source, selection: Selection | None = None, **settings: object) -> None:
        self.source, self.selection = source, selection or Selection()
        self.inputs = ChosenScenes(source=self.source, selection=self.selection)
        self.work = self.make_work(**settings)


class StatsJob(SceneJob[StatsWork]):
    """Pixel and point moments, class counts, coverage and histograms."""

    make_work = StatsWork


class EvaluateJob(SceneJob[EvaluateWork]):
    """Scores the boxes of a `model`, or of a nuScenes `results` file, and ranks the labels that are probably wrong."""

    make_work = EvaluateWork


class IndexJob(SceneJob[TablesWork]):
    """Labels and metadata as tables. Images and clouds are not opened, and need not exist."""

    make_work = staticmethod(partial(TablesWork, payloads="none"))


class TablesExportJob(SceneJob[TablesWork]):
    """What `index` writes, and the sensor data: as it is, or with `payloads="reference"` as URLs."""

    make_work = staticmethod(partial(TablesWork, payloads="embed"))


class DgpExportJob(SceneJob[DgpWork]):
    """A new DGP dataset, with any `changes`."""

    make_work = DgpWork


class RecordsExportJob(SceneJob[RecordsWork]):
    """A record for each synchronized sample, or for each datum. The settings are those of `WriteRecords`."""

    make_work = RecordsWork

    def __init__(self, *, source: Source, selection: Selection | None = None, **settings: object) -> None:
        super().__init__(source=source, selection=selection, **settings)
        self.work.require_suited(self.selection)
