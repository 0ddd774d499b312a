"""Statistics of scenes: as a value in a pipeline, or as the documents of `stats`."""

from contextlib import suppress
from datetime import UTC, date, datetime

import apache_beam as beam

from ..core import storage
from ..core.dgp.inputs import Span, scan
from ..core.dgp.scene import Scene
from ..core.dgp.selection import SceneRef
from ..core.errors import DataError
from ..core.report import stats_page
from ..core.stats.job import Measurer, StatsWork, Summary, statistics, write_statistics
from ..core.storage.files import Files
from ..core.work.lease import require_lease
from ..core.work.pending_commit import PendingCommit
from ..core.work.run import Run
from ..core.work.workspace import stage_bytes
from .scenes import OverScenes
from .steps import Gather, PCollection, Step
from .work import Out, Writer

_PAGE = "report.html"


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(dict[str, beam.typehints.Any])
class ComputeStatistics(OverScenes):
    """`SceneRef` in, one dict like `statistics.json` out. It only reads."""

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        measured = self._selected(input_or_inputs) | "Measure" >> Step(_summarize, None)
        nothing = input_or_inputs.pipeline | beam.Impulse() | "No scene" >> Step(lambda _: Summary(), None)
        return (measured, nothing) | Gather(Summary) | "Report" >> Step(lambda all_: statistics(all_.total), None)


def _summarize(ref: SceneRef) -> Summary:
    with Files() as files:
        return Summary.of([scan(Measurer(Span.of(Scene(ref, files))))], ref.splits)


@beam.typehints.with_input_types(SceneRef)
class WriteStatistics(Writer):
    """`SceneRef` in, one `Status` out. Writes what `stats` does."""

    def __init__(self, out: Out) -> None:
        super().__init__(StatsWork(), out, _write)

    def _documents(self, done: PCollection) -> PCollection:
        work, run = self._work, self._run
        summary = done | Gather(
            Summary, of=lambda each: [*each.results(work), Summary.of_skipped(each.receipt.problems)]
        )
        return summary | "Write" >> Step(self._finalize, run, run, datetime.now(UTC).date())


def _write(summary: Summary, run: Run, day: date) -> PendingCommit:
    earlier = b""
    with suppress(DataError):  # There is none yet.
        earlier = storage.read(run.url(_PAGE))
    page = stage_bytes(run, _PAGE, stats_page(summary.total, require_lease(run).binding, day, earlier))
    return write_statistics(summary, run).merge([PendingCommit(files=[page])])
