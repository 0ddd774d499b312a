"""Scores a model's boxes against the labels of scenes."""

import os

import apache_beam as beam

from ..core.dgp.selection import SceneRef
from ..core.evaluate.documents import write_evaluation
from ..core.evaluate.job import EvaluateWork
from ..core.model.changes import NO_CHANGES, Changes
from .steps import Gather, PCollection, Step
from .work import Location, Out, Writer


@beam.typehints.with_input_types(SceneRef)
class WriteEvaluation(Writer):
    """`SceneRef` in, one `Status` out. Writes what `evaluate` does, for a `model` or a nuScenes `results` file."""

    def __init__(
        self, out: Out, *, model: str | None = None, results: Location | None = None, changes: Changes = NO_CHANGES
    ) -> None:
        super().__init__(EvaluateWork(model=model, results=os.fspath(results or "") or None, changes=changes), out)

    def _documents(self, done: PCollection) -> PCollection:
        return done | Gather() | "Finalize" >> Step(write_evaluation, self._run, self._work, self._run)
