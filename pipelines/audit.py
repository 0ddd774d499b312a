"""`scenebeam audit`."""

import apache_beam as beam

from ..core.audit.job import AuditJob
from ..core.audit.settings import read_settings
from ..core.work.run import Run
from ..transforms.audit import WriteAudit
from ..transforms.steps import PCollection
from ..transforms.work import ListInputs

__all__ = ["AuditJob", "build", "read_settings"]


def build(pipeline: beam.Pipeline, job: AuditJob, run: Run) -> PCollection:
    return pipeline | ListInputs(job.inputs, run) | WriteAudit(job, run)
