"""The jobs `stats`, `index`, `export` and `evaluate`: which scenes, and what work. Making one imports no Beam."""

from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from .choosing import ChosenScenes
from .dgp.selection import Selection, Source
from .evaluate.job import EvaluateWork
from .export.job import RecordsWork
from .publish.job import DgpWork
from .stats.job import StatsWork
from .tables.job import TablesWork

W = TypeVar("W")


class SceneJob(Generic[W]):
    """A job that reads DGP scenes. Its other settings are the fields of its `work`, and are given as keywords."""

    def __init__(
        self, work: Callable[..., W], *, source: Source, selection: Selection | None = None, **settings: object
    ) -> None:
        self.source, self.selection = source, selection or Selection()
        self.inputs = ChosenScenes(source=self.source, selection=self.selection)
        self.work = work(**settings)
        if isinstance(self.work, RecordsWork):
            self.work.require_suited(self.selection)


StatsJob = partial(SceneJob, StatsWork)
"""Pixel and point moments, class counts, coverage and histograms."""

EvaluateJob = partial(SceneJob, EvaluateWork)
"""Scores the boxes of a `model`, or of a nuScenes `results` file, and ranks the labels that are probably wrong."""

IndexJob = partial(SceneJob, TablesWork, payloads="none")
"""Labels and metadata as tables. Images and clouds are not opened, and need not exist."""

TablesExportJob = partial(SceneJob, TablesWork, payloads="embed")
"""What `index` writes, and the sensor data: as it is, or with `payloads="reference"` as URLs."""

DgpExportJob = partial(SceneJob, DgpWork)
"""A new DGP dataset, with any `changes`."""

RecordsExportJob = partial(SceneJob, RecordsWork)
"""A record for each synchronized sample, or for each datum. The settings are those of `WriteRecords`."""
