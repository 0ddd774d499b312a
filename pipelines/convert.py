"""`scenebeam convert`."""

import apache_beam as beam

from ..core.convert.job import Converted, ConvertJob, finalize, open_source
from ..core.convert.nuscenes.source import NuScenesSource
from ..core.work.run import Run
from ..transforms.convert import GroupTables
from ..transforms.steps import PCollection
from ..transforms.work import ListInputs, Writer

__all__ = ["ConvertJob", "build", "open_source"]


def build(pipeline: beam.Pipeline, job: ConvertJob, run: Run) -> PCollection:
    source = job.inputs
    start = pipeline | GroupTables(source, run) if isinstance(source, NuScenesSource) else pipeline
    return start | ListInputs(source, run) | Writer(job.work, run, finalize, Converted)
