"""The part of an audit that looks across scenes."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput

from ..core.audit.conclude import conclude
from ..core.audit.copies import judge_copies, record_copies
from ..core.audit.job import Audited, AuditJob, split_outcome
from ..core.audit.panel import Panel
from ..core.audit.views import Copy
from ..core.work.receipts import Done
from ..core.work.run import Run
from .merging import MergeAll
from .steps import Step, reporting


class _JudgeCopies(beam.DoFn):
    def __init__(self, job: AuditJob, run: Run) -> None:
        self._job, self._run = job, run

    def setup(self) -> None:
        self._panel = Panel(self._job.config, self._job.source.location)

    def process(self, element: tuple[str, Iterable[Copy]], *_: Any, **__: Any) -> list[tuple[Any, Any]]:
        with reporting(self._run):
            return judge_copies(element[1], self._panel)


def _unpack(done: Done, job: AuditJob) -> Iterator[Any]:
    if not done.is_piece:
        audited, copies = split_outcome(done, job)
        yield audited
        yield from (TaggedOutput("files", copy) for copy in copies)


class ConcludeAudit(beam.PTransform):
    """The `Done` units of an `AuditJob` in, one `Ledger` out, for `CommitOutput`.

    Files are grouped by their hashes, so no worker sees more than the copies of one. Only findings and a few KB for
    each scene reach the last step. A retry, even after the commit, gives the same history.
    """

    def __init__(self, job: AuditJob, run: Run) -> None:
        super().__init__()
        self._job, self._run = job, run
        self._time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def expand(self, input_or_inputs: PCollection) -> Any:
        job, run = self._job, self._run
        units: Any = input_or_inputs | "Unpack" >> beam.FlatMap(_unpack, job).with_outputs("files", main="scenes")
        copies = (
            units.files
            | "By content" >> beam.GroupByKey()
            | "Judge" >> beam.ParDo(_JudgeCopies(job, run))
            | "By unit" >> beam.GroupByKey()
            | "Record" >> Step(record_copies, run, run)
        )
        return (
            (units.scenes, copies)
            | "All" >> beam.Flatten()
            | "Merge" >> MergeAll(Audited)
            | "Write" >> Step(conclude, run, job, run, self._time)
        )
