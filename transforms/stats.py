"""Statistics of scenes: as a value in a pipeline, or as the documents of `stats`."""

from contextlib import suppress
from datetime import UTC, date, datetime

import apache_beam as beam

from ..core import storage
from ..core.dgp.inputs import Span
from ..core.dgp.scene import Scene
from ..core.dgp.selection import SceneRef
from ..core.errors import DataError
from ..core.report import stats_page
from ..core.stats import PAGE, StatsWork, Summary, measure, statistics, write_statistics
from ..core.storage.files import Files
from ..core.work.lease import require_lease
from ..core.work.pending_commit import PendingCommit
from ..core.work.run import Run
from .scenes import OverScenes
from .steps import Gather, PCollection, Step
from .work import Out, Writer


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
        return Summary.of([measure(Span.of(Scene(ref, files)))], ref.splits)


@beam.typehints.with_input_types(SceneRef)
class WriteStatistics(Writer):
    """`SceneRef` in, one `Status` out. Writes what `stats` does."""

    def __init__(self, out: Out) -> None:
        super().__init__(StatsWork(), out)

    def _documents(self, done: PCollection) -> PCollection:
        work, run = self._work, self._run
        gather = Gather(Summary, of=lambda each: [*work.results_of([each]), Summary.of_skipped(each.receipt.problems)])
        return done | gather | "Write" >> Step(_write, run, run, datetime.now(UTC).date())


def _write(summary: Summary, run: Run, day: date) -> PendingCommit:
    earlier = b""
    with suppress(DataError):  # There is none yet.
        earlier = storage.read(run.url(PAGE))
    return write_statistics(summary, stats_page(summary.total, require_lease(run).binding, day, earlier), run)
