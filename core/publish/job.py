"""The work of `export --format dgp`."""

from collections.abc import Iterable, Sequence

import msgspec

from .. import storage
from ..dgp.changed import Changeable, require_changeable
from ..dgp.job import SceneInput, open_scenes
from ..dgp.ref import SceneRef
from ..dgp.scan import Span, scan
from ..dgp.scene import Scene
from ..dgp.source_index import SourceIndex
from ..errors import DataError
from ..model.changes import Changes
from ..model.sample import SENSOR_TYPES
from ..options import given_options
from ..stats.document import dgp_statistics
from ..stats.tally import Tally, add, merge
from ..tables.job import table_named
from ..work.job import Work
from ..work.ledger import Ledger, count, examples
from ..work.receipts import Done
from ..work.run import Run
from ..work.spec import OutputSpec, as_options
from ..work.units import Unit
from ..work.workspace import Workspace
from .copying import CopiedSamples, NewScene, SampleCopier, SourceRecorder, finish_scenes, read_scene_extras
from .staging import stage_dataset


class CopyInput(SceneInput, frozen=True, kw_only=True):
    """Every scene `is_measured` if the source's dataset JSON stores statistics."""

    is_measured: bool = False
    changeable: Changeable | None = None

    def identity(self) -> object:
        return super().identity(), self.is_measured


class NewDataset(msgspec.Struct):
    """The scenes that are staged, and their tally.

    `empty` names the source's scenes that gave none, and `uncopied` the fields that the new ones lack.
    """

    scenes: list[NewScene] = []
    empty: list[str] = []
    tally: Tally = {}
    uncopied: list[str] = []

    def lacks(self, fields: Iterable[str]) -> None:
        self.uncopied = sorted({*self.uncopied, *fields})

    def add(self, span: Span, copied: list[CopiedSamples], space: Workspace) -> None:
        """Finishes the new scenes of one of the source's."""
        extras = read_scene_extras(span)
        scenes = list(finish_scenes(span, extras, copied, space))
        self.lacks(extras.uncopied)
        self.scenes += scenes
        self.empty += [] if scenes else [span.scene.ref.name]
        for part in copied:
            add(self.tally, part.tally)


class CopyPart(msgspec.Struct):
    """A unit of whole scenes has `finished` them. A piece has only `copied` samples, or `None` for a bad scene."""

    finished: NewDataset = msgspec.field(default_factory=NewDataset)
    copied: list[CopiedSamples] | None = None


class DgpWork(Work[SceneRef, CopyInput, CopyPart, NewDataset], kw_only=True):
    part_type = CopyPart
    result_type = NewDataset

    changes: Changes = Changes()

    @property
    def examines(self) -> bool:  # pyright: ignore[reportIncompatibleVariableOverride]
        return bool(self.changes)

    def spec(self) -> OutputSpec:
        binding, settings = {"--format": "dgp", **given_options(self.changes)}, {"format": "dgp", **as_options(self)}
        return OutputSpec(job="export", binding=binding, settings=settings, table_named=table_named)

    def as_input(self, ref: SceneRef) -> CopyInput:
        return CopyInput.of(ref, SENSOR_TYPES)

    def examine(self, inputs: list[CopyInput]) -> list[CopyInput]:
        def examined(item: CopyInput) -> CopyInput:
            try:
                scene = Scene(item.ref, report=lambda _: None, changes=self.changes)
            except DataError:  # The work will report it.
                return item
            changeable = Changeable.of(scene, with_agents=True)
            return msgspec.structs.replace(item, changeable=changeable)

        return storage.concurrently(examined, inputs, inputs[0].ref.folder)

    def align(self, inputs: list[CopyInput]) -> list[CopyInput]:
        if changeable := [item.changeable for item in inputs if item.changeable]:
            require_changeable(self.changes, changeable)
        is_measured = SourceIndex.of(inputs[0].ref).has_statistics
        return [msgspec.structs.replace(item, is_measured=is_measured, changeable=None) for item in inputs]

    def do(self, unit: Unit[CopyInput], space: Workspace) -> CopyPart:
        part, recorder = CopyPart(), SourceRecorder()
        for span in open_scenes(unit, space, watch=recorder.watch, changes=self.changes):
            copied = scan(SampleCopier(span, space, recorder, unit.inputs[0].is_measured))
            if unit.pieces == 1:
                part.finished.add(span, copied, space)
                continue
            part.copied = copied
            if span.is_first:
                read_scene_extras(span)  # For its problems, which are the first piece's to report.
        part.finished.lacks(recorder.uncopied)
        return part

    def join(self, unit: Unit[CopyInput], parts: list[CopyPart], space: Workspace) -> NewDataset:
        dataset = parts[0].finished
        dataset.lacks(field for part in parts for field in part.finished.uncopied)
        if parts[0].copied is not None:
            span = Span.of(Scene(unit.inputs[0].ref, space.files, report=lambda _: None, changes=self.changes))
            dataset.add(span, [copied for part in parts for copied in part.copied or ()], space)
        return dataset


def finalize_dataset(done: Sequence[Done[CopyInput]], work: DgpWork, run: Run) -> Ledger:
    """Stages the dataset's JSON, with its scenes in the source's order."""
    results = [result for each in done for result in each.results(work)]
    ref = done[0].unit.inputs[0].ref
    index = SourceIndex.of(ref)
    info = msgspec.structs.replace(
        index.info,
        frame_per_second=index.info.frame_per_second / ref.choice.every,
        statistics=dgp_statistics(merge(result.tally for result in results)) if index.has_statistics else None,
    )
    scenes = [scene for result in results for scene in result.scenes]
    scenes.sort(key=lambda scene: (index.ranks.get(scene.url, 0), scene.url, scene.start))
    ledger = stage_dataset(info, [scene.listed for scene in scenes], run)
    if empty := {name for result in results for name in result.empty}:
        ledger.summary.append(
            f"Left out {count(len(empty), 'scene')} without samples, with any agents: {examples(empty)}"
        )
    if uncopied := sorted({*index.uncopied, *(field for result in results for field in result.uncopied)}):
        ledger.summary.append(f"Not copied: {'; '.join(uncopied)}")
    return ledger
