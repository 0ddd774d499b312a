"""`scenebeam export`."""

import apache_beam as beam
from msgspec.structs import asdict

from ..core.jobs import DgpExportJob, RecordsExportJob, TablesExportJob
from ..transforms import Changes, ListScenes, Recipe, Run, WriteDgp, WriteRecords, WriteTables
from ..transforms.steps import PCollection

__all__ = ["Changes", "DgpExportJob", "Recipe", "RecordsExportJob", "TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob | RecordsExportJob | DgpExportJob, run: Run) -> PCollection:
    scenes = pipeline | ListScenes(job.source, job.selection, run)
    if isinstance(job, DgpExportJob):
        return scenes | WriteDgp(run, job.work.changes)
    if isinstance(job, TablesExportJob):
        return scenes | WriteTables(run, **asdict(job.work))
    return scenes | WriteRecords(run, **asdict(job.work))
