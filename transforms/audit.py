"""Audits of scenes: as findings in a pipeline, or as the documents and history of `audit`.

Files are grouped by their hashes, so no worker sees more than the copies of one. Only findings and a few KB for each
scene reach the last step.
"""

from datetime import UTC, datetime

import apache_beam as beam

from ..core.audit.finalize import finalize_audit
from ..core.audit.findings import Finding
from ..core.audit.job import Audited, AuditJob, CopyJudge, all_findings, audit_scene, record_copies
from ..core.audit.settings import Settings
from ..core.dgp.selection import SceneRef
from ..core.work.run import Run
from .steps import FlatMap, FlatStep, Gather, PCollection, Step
from .work import Writer


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(Finding)
class AuditScenes(beam.PTransform):
    """`SceneRef` in, `Finding` out, without history. Bad data is a finding. It only reads, so retries are harmless.

    `config` is what `read_settings` gives. What it accepts is left out.
    """

    def __init__(self, config: Settings | None = None) -> None:
        super().__init__()
        self._config = config or Settings()

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        config = self._config
        outcomes = input_or_inputs | "Inspect" >> Step(audit_scene, None, config)
        copies = (
            outcomes
            | "Files" >> FlatMap(lambda outcome: outcome.files)
            | "By content" >> beam.GroupByKey()
            | "Judge" >> FlatMap(CopyJudge(config))
            | "Copies" >> Step(lambda found: Audited(findings=[found[1]]), None)
        )
        scenes = outcomes | "Scenes" >> Step(lambda outcome: outcome.audited, None)
        return (scenes, copies) | Gather(Audited) | "Across scenes" >> FlatMap(all_findings, config)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@beam.typehints.with_input_types(SceneRef)
class WriteAudit(Writer):
    """All of a job's scenes in, one `Status` out. A retry, even after the commit, gives the same history."""

    def __init__(self, job: AuditJob, run: Run) -> None:
        super().__init__(job.work, run)
        self._job, self._time = job, _now()

    def _documents(self, done: PCollection) -> PCollection:
        job, work, run = self._job, self._job.work, self._run
        copies = (
            done
            | "Files" >> FlatMap(work.files_in)
            | "By content" >> beam.GroupByKey()
            | "Judge" >> FlatStep(CopyJudge(job.config), run)
            | "By unit" >> beam.GroupByKey()
            | "Record" >> Step(record_copies, run, run)
        )
        scenes = done | "Scenes" >> FlatMap(work.audited_in)
        return (scenes, copies) | Gather(Audited) | "Write" >> Step(finalize_audit, run, job, run, self._time)
