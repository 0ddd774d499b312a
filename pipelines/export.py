"""`scenebeam export`."""

import apache_beam as beam

from ..core.export.recipe import Recipe
from ..core.jobs import DgpExportJob, RecordsExportJob, TablesExportJob
from ..core.model.changes import Changes
from ..core.work.run import Run
from ..transforms import ListScenes, WriteRecords, WriteTables
from ..transforms.adapter import PCollection
from ..transforms.dgp import WriteDgp

__all__ = ["Changes", "DgpExportJob", "Recipe", "RecordsExportJob", "TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob | RecordsExportJob | DgpExportJob, run: Run) -> PCollection:
    scenes = pipeline | ListScenes(job.source, job.selection, run)
    if isinstance(job, DgpExportJob):
        return scenes | WriteDgp(run, job.changes)
    if isinstance(job, TablesExportJob):
        return scenes | WriteTables(run, job.payloads, job.shard_size)
    return scenes | WriteRecords(run, job.layout, job.format, job.recipe, job.shard_size, job.changes)
