"""Scores a model's boxes against the labels of scenes, and compares two versions of the labels."""

import os

import apache_beam as beam

from ..core.dgp.selection import SceneRef
from ..core.diff.job import ComparedScene, DiffJob
from ..core.evaluate.documents import write_evaluation
from ..core.evaluate.inputs import EvaluatedScene
from ..core.evaluate.job import Batch, EvaluateWork, SceneScore
from ..core.model.changes import NO_CHANGES, Changes
from ..core.stats.tally import Tally
from ..core.work.lease import Status
from ..core.work.run import Run
from .steps import Collected, Gather, PCollection, Step
from .work import Out, Writer


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(Status)
class WriteEvaluation(Writer[SceneRef, EvaluatedScene, list[Batch], list[SceneScore]]):
    """`SceneRef` in, one `Status` out. Writes what `evaluate` does, for a `model` or a nuScenes `results` file."""

    def __init__(
        self,
        out: Out,
        *,
        model: str | None = None,
        results: str | os.PathLike[str] | None = None,
        changes: Changes = NO_CHANGES,
    ) -> None:
        super().__init__(EvaluateWork(model=model, results=os.fspath(results or "") or None, changes=changes), out)

    def finalize(self, done: PCollection) -> PCollection:
        return done | Gather() | "Write" >> Step(write_evaluation, self._run, self._work, self._run)


class WriteChanges(Writer[ComparedScene, ComparedScene, Tally, Tally]):
    """The scenes of a job's two indices in, one `Status` out. Writes what `diff` does."""

    def __init__(self, job: DiffJob, run: Run) -> None:
        super().__init__(job, run)
        self._job = job

    def finalize(self, done: PCollection) -> PCollection:
        job, run = self._job, self._run
        return done | Gather(of=lambda each: [Collected(each.results(job))]) | "Write" >> Step(job.finalize, run, run)
