"""`scenebeam export`."""

import apache_beam as beam
from msgspec.structs import asdict

from ..core.export.assembly import Recipe
from ..core.jobs import DgpExportJob, RecordsExportJob, TablesExportJob
from ..core.model.changes import Changes
from ..core.work.run import Run
from ..transforms import ListScenes, WriteRecords, WriteTables
from ..transforms.datasets import WriteDgp
from ..transforms.steps import PCollection

__all__ = ["Changes", "DgpExportJob", "Recipe", "RecordsExportJob", "TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob | RecordsExportJob | DgpExportJob, run: Run) -> PCollection:
    scenes = pipeline | ListScenes(job.source, job.selection, run)
    if isinstance(job, DgpExportJob):
        return scenes | WriteDgp(run, job.work.changes)
    if isinstance(job, TablesExportJob):
        return scenes | WriteTables(run, **asdict(job.work))
    return scenes | WriteRecords(run, **asdict(job.work))
