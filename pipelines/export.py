"""`scenebeam export`."""

import apache_beam as beam

from ..core.jobs import RecordsExportJob, TablesExportJob
from ..core.layouts.recipe import Recipe
from ..core.model.changes import Changes
from ..core.work.run import Run
from ..transforms import ListScenes, WriteRecords, WriteTables
from ..transforms.adapter import PCollection

__all__ = ["Changes", "Recipe", "RecordsExportJob", "TablesExportJob", "build"]


def build(pipeline: beam.Pipeline, job: TablesExportJob | RecordsExportJob, run: Run) -> PCollection:
    scenes = pipeline | ListScenes(job.source, job.selection, run)
    if isinstance(job, TablesExportJob):
        return scenes | WriteTables(run, job.payloads, job.shard_size)
    return scenes | WriteRecords(run, job.layout, job.format, job.recipe, job.shard_size, job.changes)
