"""`convert`: scenes of another format, written as a DGP dataset."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import msgspec

from ..dgp.writer import DatasetInfo, ListedScene
from ..problems import Guard
from ..publish.staging import SceneStager, stage_dataset
from ..work.job import Work
from ..work.ledger import Ledger, count, examples
from ..work.run import Run
from ..work.spec import OutputSpec
from ..work.units import Input, Unit
from ..work.workspace import Workspace
from .folder import SourceFiles
from .outline import convert_samples
from .source import SPLITS, ForeignScene, ForeignSource


class Converted(msgspec.Struct):
    """The scenes that were written, and what was left out for having no sensor data. `notes` name the rest."""

    scenes: list[ListedScene] = []
    empty_scenes: list[str] = []
    empty_samples: int = 0
    notes: list[str] = []

    def absorb(self, others: Iterable["Converted"]) -> Self:
        for other in others:
            self.scenes += other.scenes
            self.empty_scenes += other.empty_scenes
            self.empty_samples += other.empty_samples
            self.notes += other.notes
        return self


class ConvertInput(Input, frozen=True, kw_only=True):
    scene: ForeignScene


class ConvertWork(Work[ForeignScene, ConvertInput, Converted, Converted], kw_only=True):
    """These formats' scenes last some twenty seconds. Each is a unit: none is cut, and each is redone alone."""

    part_type = result_type = Converted

    source: ForeignSource

    def spec(self) -> OutputSpec:
        return OutputSpec(job="convert", settings=self.source.settings(), unit_size=1)

    def as_input(self, ref: ForeignScene) -> ConvertInput:
        return ConvertInput(
            name=ref.name,
            splits=(ref.split,),
            root=ref.root,
            fingerprint=ref.fingerprint,
            size=ref.size,
            cost=ref.size + 1,
            scene=ref,
        )

    def do(self, unit: Unit[ConvertInput], space: Workspace) -> Converted:
        converted = Converted()
        for item in unit.inputs:
            with Guard(space.report, item.name, "scene"):
                converted.absorb([self._convert(item.scene, space)])
        return converted

    def _convert(self, scene: ForeignScene, space: Workspace) -> Converted:
        files = SourceFiles(scene.root, self.source.allow_roots, space.files)
        outline = self.source.outline(scene, files, space.run.out, space.report)
        if not outline.moments:
            return Converted(empty_scenes=[scene.name], notes=list(outline.notes))
        stager = SceneStager(space, scene.name)
        entries = [stager.add(*sample) for sample in convert_samples(outline, files, space.report)]
        space.samples += len(entries)
        listed = stager.finish(outline.info, (scene.split,), entries, outline.ontologies())
        return Converted([listed], empty_samples=outline.empty_samples, notes=list(outline.notes))

    def join(self, unit: Unit[ConvertInput], parts: list[Converted], space: Workspace) -> Converted:
        return parts[0]


class ConvertJob(msgspec.Struct):
    """`inputs` is what `open_source` gives."""

    inputs: ForeignSource

    @property
    def work(self) -> ConvertWork:
        return ConvertWork(source=self.inputs)


def finalize(converted: Converted, title: str, run: Run) -> Ledger:
    """Stages the dataset's JSON. `title` names the format that it came from."""
    info = DatasetInfo(name=title, description=f"Converted from the format of {title}", creator="scenebeam")
    ledger = stage_dataset(info, sorted(converted.scenes, key=lambda scene: scene.folder), run)
    if sizes := Counter(split for scene in converted.scenes for split in scene.splits):
        each = (f"{split} has {count(sizes[split], 'scene')}" for split in SPLITS if sizes[split])
        ledger.summary.append(f"Splits: {', '.join(each)}")
    ledger.summary += sorted(converted.notes)
    if scenes := converted.empty_scenes:
        ledger.summary.append(f"Left out {count(len(scenes), 'scene')} without sensor data: {examples(scenes)}")
    if converted.empty_samples:
        ledger.summary.append(f"Left out {count(converted.empty_samples, 'sample')} without sensor data")
    return ledger
