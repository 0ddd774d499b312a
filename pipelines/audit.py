"""`scenebeam audit`."""

import apache_beam as beam
from apache_beam.pvalue import PValue

from ..core.audit.job import AuditJob
from ..core.audit.settings import read_settings
from ..core.work.run import Run
from ..transforms.audit import ConcludeAudit
from ..transforms.commit import CommitOutput
from ..transforms.work import ProcessUnits

__all__ = ["AuditJob", "build", "read_settings"]


def build(pipeline: beam.Pipeline, job: AuditJob, run: Run) -> PValue:
    done = pipeline | "Inspect" >> ProcessUnits(job, run)
    return (done, done | "Conclude" >> ConcludeAudit(job, run)) | "Commit" >> CommitOutput(job, run)
