"""Scenes as a new DGP dataset."""

import apache_beam as beam

from ..core.dgp.ref import SceneRef
from ..core.model.changes import Changes
from ..core.publish.job import CopyInput, CopyPart, DgpWork, NewDataset, finalize_dataset
from ..core.work.claim import Status
from .adapter import PCollection
from .steps import Gather, Step
from .work import Out, Writer


@beam.typehints.with_input_types(SceneRef)
@beam.typehints.with_output_types(Status)
class WriteDgp(Writer[SceneRef, CopyInput, CopyPart, NewDataset]):
    """`SceneRef` in, one `Status` out. Writes what `export --format dgp` does."""

    def __init__(self, out: Out, changes: Changes | None = None) -> None:
        super().__init__(DgpWork(changes=changes or Changes()), out)

    def finalize(self, done: PCollection) -> PCollection:
        return done | Gather() | "List scenes" >> Step(finalize_dataset, self._run, self._work, self._run)
