"""The work of `export --format dgp`, which turns each scene that is read into one or more scenes of a new dataset."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import msgspec

from .. import storage
from ..arrays import Npz
from ..dgp.changed import Changeable, change_agents, change_sample, describe_dropped, require_changeable
from ..dgp.copied import SourceIndex, uncopied_in_file, uncopied_in_sample, uncopied_in_scene
from ..dgp.inputs import SceneInput, Span, open_scenes, readable_scene
from ..dgp.reader import read_samples, selected_ontologies
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef
from ..dgp.surroundings import read_agents, read_maps
from ..dgp.writer.messages import text_metadata
from ..dgp.writer.sample import SampleEntry, encode_sample
from ..dgp.writer.scene import ListedScene, encode_scene
from ..export.assembly import is_whole
from ..merging import Mergeable, Tally, add, grouped, merge
from ..model.changes import Changes
from ..model.images import ImageFile
from ..model.labels import Kind, Labels, Ontology, label_name
from ..model.sample import SENSOR_TYPES, Frame, LoadedSample
from ..options import given_options
from ..stats import Measurer, dgp_statistics
from ..tables.training_ids import Numbering, common_numbering, differing_ontologies, numbering_of
from ..work.job import Work
from ..work.pending_commit import PendingCommit, count, examples
from ..work.receipts import Done
from ..work.run import OutputSpec, Run, Unit, as_options, digest
from ..work.workspace import Workspace
from .staging import scene_folder, stage_dataset

SOURCE_SAMPLE = "source_sample"


class CopiedSamples(msgspec.Struct):
    """The staged samples that a span gave to the new scene with this `suffix`, and their tally if it is needed."""

    suffix: str
    samples: list[SampleEntry]
    tally: Tally


class NewScene(msgspec.Struct):
    """`url` is the source scene's, and `start` the position there of its first sample."""

    url: str
    start: int
    listed: ListedScene


def _renamed(frame: Frame, stored: Frame, uncopied: set[str]) -> Frame:
    """A changed file loses its folder, so that it is named by its hash. Its old name may be one, or be shared."""
    before = {labels.url: labels.encoded for labels in stored.labels}

    def rename(labels: Labels) -> Labels:
        if (data := before.get(labels.url, b"")) == labels.encoded:
            return labels
        if data.startswith(b"PK") and len(Npz(data, labels.url)) > 1:
            uncopied.add("the other arrays in .npz labels that were changed")
        return replace(labels, url=posixpath.basename(labels.url))

    old, new = stored.payload, frame.payload
    is_changed = isinstance(old, ImageFile) and isinstance(new, ImageFile) and old.encoded != new.encoded
    url = posixpath.basename(frame.url) if is_changed else frame.url
    return replace(frame, url=url, labels=list(map(rename, frame.labels)))


def _copy_samples(span: Span, space: Workspace, uncopied: set[str], measures: bool) -> Iterator[CopiedSamples]:
    """Stages a span's samples, for one new scene after another. With `measures` it also tallies their sensor data."""
    scene, ref = span.scene, span.scene.ref
    suffixes = {position: suffix for suffix, positions in ref.choice.stretches(len(scene)) for position in positions}
    sources = {"": ref.folder, **dict(ref.autolabels)}
    samples = read_samples(scene, span.chosen, span.selection)
    for suffix, stretch in groupby(samples, lambda loaded: suffixes[loaded.sample.position]):
        entries, measurer = [], Measurer(replace(span, is_first=False)) if measures else None
        for stored in stretch:
            sample, frames = change_sample(scene, stored)
            uncopied.update(uncopied_in_sample(scene, sample.position))
            if span.selection.chooses:
                origin = text_metadata({"scene": ref.name, "sample": str(sample.position)})
                sample = msgspec.structs.replace(sample, metadata={**sample.metadata, SOURCE_SAMPLE: origin})
            # A datum whose own file is bad is left out whole, so that the new dataset names no file that it lacks.
            pairs = zip(frames, stored.frames, strict=True)
            frames = [_renamed(frame, before, uncopied) for frame, before in pairs if is_whole(scene, frame)]
            if measurer:
                measurer.add(LoadedSample(sample, [replace(frame, labels=[]) for frame in frames]))
                frames = [frame for frame, found in zip(frames, measurer.measured, strict=True) if found is not None]
            calibration = scene.calibration(sample.calibration_key)
            entry, files = encode_sample(LoadedSample(sample, frames), calibration, sources)
            space.put(scene_folder(ref.name) + suffix, files)
            entries.append(entry)
        yield CopiedSamples(suffix, entries, measurer.finish().tally if measurer else {})


def _ontologies(span: Span) -> list[tuple[str, Kind, Ontology]]:
    """Those of all the selected labels, even of kinds that are only passed through."""
    return selected_ontologies(span.scene, span.selection) + [
        (model, kind, ontology)
        for model in ("", *span.scene.autolabels)
        for kind, ontology in span.scene.of_model(model).opaque_ontologies().items()
        if span.selection.takes_labels(kind.key, model)
    ]


class CopyInput(SceneInput, frozen=True, kw_only=True):
    """Every scene `is_measured` if the source's dataset JSON stores statistics. `notes` name dropped classes.

    The other fields are needed only until the scenes have been compared. `ontologies` has a digest for each label.
    """

    is_measured: bool = False
    notes: tuple[str, ...] = ()
    changeable: Changeable | None = None
    numbering: Numbering = msgspec.field(default_factory=dict)
    ontologies: dict[str, str] = msgspec.field(default_factory=dict)

    def identity(self) -> object:
        return super().identity(), self.is_measured


def _digest(ontology: Ontology) -> str:
    return digest([each._replace(supercategory="") for each in ontology.classes.values()])


def _require_one_ontology(inputs: Sequence[CopyInput]) -> None:
    """The dataset classes would not load scenes that differ in any class of a label, or even in its colour."""
    numberings = {item.name: item.numbering for item in inputs}
    common_numbering(numberings)
    first: dict[str, CopyInput] = {}
    for item in inputs:
        for label, ontology in item.ontologies.items():
            if (other := first.setdefault(label, item)).ontologies[label] != ontology:
                conflict = f"{label} has other classes, raw ids or colours in {item.name} than in {other.name}"
                raise differing_ontologies(conflict, label, numberings)


class NewDataset(Mergeable):
    """The scenes that are staged, and their tally.

    `empty` names the source's scenes that gave none, and `uncopied` the fields that the new ones lack.
    """

    scenes: list[NewScene] = []
    empty: list[str] = []
    tally: Tally = {}
    uncopied: list[str] = []
    tallies = ("tally",)

    def lacks(self, fields: Iterable[str]) -> None:
        self.uncopied = sorted({*self.uncopied, *fields})

    def add(self, span: Span, copied: list[CopiedSamples], space: Workspace) -> None:
        """Stages the new scenes of a source scene, from what all its spans gave, in order."""
        scene, ref, stored = span.scene, span.scene.ref, span.scene.info
        groups, maps, ontologies = list(read_agents(scene)), list(read_maps(scene)), _ontologies(span)
        self.lacks(uncopied_in_scene(scene, groups, maps))
        agents = [change_agents(scene, group) for group in groups]
        for suffix, parts in grouped((part.suffix, part) for part in copied).items():
            samples = [sample for part in parts for sample in part.samples]
            if any(sample.datums for sample in samples):
                info = msgspec.structs.replace(
                    stored,
                    name=(stored.name or ref.name) + suffix if suffix else stored.name,
                    statistics=stored.statistics and dgp_statistics(merge(part.tally for part in parts)),
                )
                entry, files = encode_scene(info, samples, ontologies, agents, maps)
                space.put(folder := scene_folder(ref.name) + suffix, files)
                self.scenes.append(NewScene(ref.url, samples[0].position, ListedScene(folder, ref.splits, entry)))
        if not any(sample.datums for part in copied for sample in part.samples):
            self.empty.append(ref.name)
        for part in copied:
            add(self.tally, part.tally)


class CopyPart(msgspec.Struct):
    """A unit of whole scenes has `finished` them. A piece has only `copied` samples, or `None` for a bad scene."""

    finished: NewDataset = msgspec.field(default_factory=NewDataset)
    copied: list[CopiedSamples] | None = None


class DgpWork(Work[SceneRef, CopyInput, CopyPart, NewDataset], kw_only=True):
    changes: Changes = Changes()

    def spec(self) -> OutputSpec:
        binding, settings = {"--format": "dgp", **given_options(self.changes)}, {"format": "dgp", **as_options(self)}
        return OutputSpec(job="export", binding=binding, settings=settings)

    def as_input(self, ref: SceneRef) -> CopyInput:
        return CopyInput.of(ref, SENSOR_TYPES)

    def infer_schema(self, inputs: list[CopyInput]) -> list[CopyInput]:
        def with_classes(item: CopyInput) -> CopyInput:
            if (scene := readable_scene(item.ref, changes=self.changes)) is None:
                return item
            changeable, numbering = Changeable.of(scene, with_agents=True), numbering_of(scene, item.ref.selection)
            found = selected_ontologies(scene, item.ref.selection)
            ontologies = {label_name(model, kind.key): _digest(each) for model, kind, each in found if each.classes}
            return msgspec.structs.replace(item, changeable=changeable, numbering=numbering, ontologies=ontologies)

        return storage.concurrently(with_classes, inputs, inputs[0].ref.folder)

    def unify_schemas(self, inputs: list[CopyInput]) -> list[CopyInput]:
        if changeable := [item.changeable for item in inputs if item.changeable]:
            require_changeable(self.changes, changeable)
        _require_one_ontology(inputs)
        is_measured, notes = SourceIndex.of(inputs[0].ref).has_statistics, describe_dropped(self.changes, changeable)
        return [
            msgspec.structs.replace(
                item, is_measured=is_measured, notes=notes, changeable=None, numbering={}, ontologies={}
            )
            for item in inputs
        ]

    def do(self, unit: Unit[CopyInput], space: Workspace) -> CopyPart:
        part, uncopied = CopyPart(), set[str]()

        def watch(url: str, role: str, data: bytes, unknown: list[str]) -> None:
            uncopied.update(uncopied_in_file(url, role, data, unknown))

        for span in open_scenes(unit, space, watch=watch, changes=self.changes):
            measures = unit.inputs[0].is_measured or bool(span.scene.info.statistics)
            copied = list(_copy_samples(span, space, uncopied, measures))
            if unit.pieces == 1:
                part.finished.add(span, copied, space)
                continue
            part.copied = copied
            if span.is_first:  # It reports the problems of the whole scene. Without samples, nothing is staged.
                NewDataset().add(span, [], space)
        part.finished.lacks(uncopied)
        return part

    def join(self, unit: Unit[CopyInput], parts: list[CopyPart], space: Workspace) -> NewDataset:
        dataset = parts[0].finished
        dataset.lacks(field for part in parts for field in part.finished.uncopied)
        if parts[0].copied is not None:
            span = Span.of(Scene(unit.inputs[0].ref, space.files, report=lambda _: None, changes=self.changes))
            dataset.add(span, [copied for part in parts for copied in part.copied or ()], space)
        return dataset

    def finalize(self, done: list[Done[CopyInput]], run: Run) -> PendingCommit:
        """Stages the dataset's JSON, with its scenes in the source's order."""
        dataset, first = NewDataset().merge(self.results_of(done)), done[0].unit.inputs[0]
        index = SourceIndex.of(first.ref)
        info = msgspec.structs.replace(
            index.info,
            frame_per_second=index.info.frame_per_second / first.ref.choice.every,
            statistics=dgp_statistics(dataset.tally) if index.has_statistics else None,
        )
        dataset.scenes.sort(key=lambda scene: (index.ranks.get(scene.url, 0), scene.url, scene.start))
        pending = stage_dataset(info, [scene.listed for scene in dataset.scenes], run)
        pending.summary += first.notes
        if empty := set(dataset.empty):
            scenes = count(len(empty), "scene")
            pending.summary.append(f"Left out {scenes} without samples, with any agents: {examples(empty)}")
        if uncopied := sorted({*index.uncopied, *dataset.uncopied}):
            pending.summary.append(f"Not copied: {'; '.join(uncopied)}")
        return pending
