"""Scores a model's boxes against the labels of scenes."""

import os

import apache_beam as beam

from ..core.dgp.selection import SceneRef
from ..core.evaluate.documents import write_evaluation
from ..core.evaluate.job import EvaluateWork
from ..core.model.changes import NO_CHANGES, Changes
from .work import Location, Out, Writer


@beam.typehints.with_input_types(SceneRef)
class WriteEvaluation(Writer):
    """`SceneRef` in, one `Status` out. Writes what `evaluate` does, for a `model` or a nuScenes `results` file."""

    def __init__(
        self, out: Out, *, model: str | None = None, results: Location | None = None, changes: Changes = NO_CHANGES
    ) -> None:
        work = EvaluateWork(model=model, results=os.fspath(results or "") or None, changes=changes)
        super().__init__(work, out, write_evaluation)
