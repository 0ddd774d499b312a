"""The work of `evaluate`. Each sample is matched by itself, and what it gives is joined by scene and then for all."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np

from ..dgp.inputs import Span, open_scenes
from ..dgp.reader import read_samples
from ..dgp.selection import SceneRef, require_known
from ..errors import RunError, UsageError
from ..merging import Tally, grouped, merge
from ..model.changes import NO_CHANGES, Changes
from ..model.labels import BOXES_3D, Kind, label_name
from ..model.sample import Datum, Sample, SensorType, has_own_labels
from ..options import Option, given_options, options_of
from ..problems import Problem
from ..storage import urls
from ..storage.files import version
from ..work.job import Work
from ..work.run import OutputSpec, Unit
from ..work.workspace import Workspace
from .frames import Frames
from .inputs import EvaluatedScene, decide_rules, place_results, read_contents
from .matches import MATCHES, Example, Judged, worst_errors
from .metrics import Curves, Json, Metrics
from .suspects import SUSPECTS, Evidence, Suspect, describe_tracks, find_tracks, gather_evidence

TABLES = {table.name: table for table in (MATCHES, SUSPECTS)}
_BOXES_AT_ONCE = 20_000


class Batch(msgspec.Struct):
    """What some frames of a scene gave under one annotation key."""

    scene: str
    key: str
    curves: Curves
    evidence: Evidence
    errors: list[Example]
    counts: Tally


class SceneScore(msgspec.Struct):
    """The same for a whole scene. `name` tells apart the parts of a scene that a list divides between splits."""

    name: str
    splits: tuple[str, ...]
    key: str
    curves: Curves
    figures: Json
    suspects: list[Suspect]
    first_suspects: list[Example]
    errors: list[Example]
    counts: Tally


class EvaluateWork(Work[SceneRef, EvaluatedScene, list[Batch], list[SceneScore]], kw_only=True):
    """Scores the autolabels of a `model`, or a nuScenes `results` file. Of the `changes`, only the classes' apply."""

    model: Annotated[str | None, Option("--model")] = None
    results: Annotated[str | None, Option("--results")] = None
    changes: Changes = NO_CHANGES

    part_type = list[Batch]
    result_type = list[SceneScore]
    infers_schema = True

    def __post_init__(self) -> None:
        if bool(self.model) == bool(self.results):
            raise UsageError("evaluate needs either --model NAME or --results FILE")
        self.model, self.results = self.model and self.model.lower(), self.results and urls.given(self.results)

    def spec(self) -> OutputSpec:
        return OutputSpec(
            job="evaluate",
            reads=(self.results,) if self.results else (),
            binding=options_of(self),
            settings=given_options(self, self.changes),
            tables=tuple(TABLES),
            table_named=TABLES.__getitem__,
        )

    def as_input(self, ref: SceneRef) -> EvaluatedScene:
        selection = dataclasses.replace(ref.selection, autolabels=(self.model,) if self.model else ())
        item = EvaluatedScene.of(ref.selecting(selection), payloads=())
        return msgspec.structs.replace(item, models=tuple(dict(ref.listing.autolabels if ref.listing else ())))

    def infer_schema(self, inputs: list[EvaluatedScene]) -> list[EvaluatedScene]:
        found = (read_contents(item.ref, self.changes, bool(self.results)) for item in inputs)
        return [msgspec.structs.replace(item, contents=contents) for item, contents in zip(inputs, found, strict=True)]

    def unify_schemas(self, inputs: list[EvaluatedScene]) -> list[EvaluatedScene]:
        if self.model:
            require_known("model", [self.model], {name for item in inputs for name in item.models})
        rules = decide_rules([item.contents for item in inputs if item.contents], self.changes, self.results)
        placed = place_results(self.results, inputs) if self.results else inputs
        return [msgspec.structs.replace(item, contents=None, rules=rules) for item in placed]

    def do(self, unit: Unit[EvaluatedScene], space: Workspace) -> list[Batch]:
        items, flawed = {item.name: item for item in unit.inputs}, set()

        def report(problem: Problem) -> None:
            flawed.add((problem.scene, problem.sample, problem.role))
            space.report(problem)

        spans = open_scenes(unit, space, report)
        batches = [batch for span in spans for batch in self._scan(span, items[span.scene.ref.name], flawed, space)]
        if self.results and version(self.results) != unit.inputs[0].version:
            raise RunError(f"{self.results} has changed during the run; run the job again")
        return batches

    def _scan(
        self, span: Span, item: EvaluatedScene, flawed: set[tuple[str, int | None, str]], space: Workspace
    ) -> Iterator[Batch]:
        """A sample with a bad file is left out. Scoring the rest of it would count that file's boxes as errors."""
        scene, keys = span.scene, item.rules.classes

        def is_wanted(sample: Sample, datum: Datum, kind: Kind, model: str) -> bool:
            """Cameras' copies of the lidar's 3D labels are most of a converted dataset's files."""
            if kind.key != BOXES_3D or model or datum.type == "point_cloud":
                return kind.key in keys
            chosen = (other for other in sample.datums if span.selection.takes_sensor(other.sensor))
            labelled: set[SensorType] = {other.type for other in chosen if kind in dict(other.annotations)}
            return kind.key in keys and has_own_labels(datum.type, labelled)

        collected = [Frames(span, item, key, self.changes, self.results) for key in keys]
        for loaded in read_samples(scene, span.chosen, span.selection, lambda _: False, wants_labels=is_wanted):
            position = loaded.sample.position
            for frames in collected:
                roles = [label_name(model, frames.key) for model in ("", *scene.autolabels)]
                places = [(position, role) for role in roles] + [(None, "autolabels"), (None, "ontology")]
                if flawed.isdisjoint((item.name, *place) for place in places):
                    with scene.guard(frames.key, position):
                        frames.add(loaded)
                if frames.boxes >= _BOXES_AT_ONCE:
                    yield _scored(frames.judge(), item, space)
        yield from (_scored(frames.judge(), item, space) for frames in collected)

    def join(self, unit: Unit[EvaluatedScene], parts: list[list[Batch]], space: Workspace) -> list[SceneScore]:
        rules, divided = unit.inputs[0].rules, {item.name for item in unit.inputs if item.ref.choice.is_part}
        by_scene = grouped(((batch.scene, batch.key), batch) for part in parts for batch in part)
        scores, every_track = [], find_tracks([[batch.evidence for batch in own] for own in by_scene.values()])
        for ((scene, key), batches), tracks in zip(by_scene.items(), every_track, strict=True):
            curves = Curves.joined([batch.curves for batch in batches])
            suspects, first = describe_tracks(tracks, scene, key)
            counts = merge(batch.counts for batch in batches) | ({"suspects": len(tracks)} if tracks else {})
            name = f"{scene} ({', '.join(unit.splits)})" if scene in divided else scene
            figures = Metrics(curves, rules.classes[key], key == BOXES_3D, rules.nuscenes).brief()
            errors = worst_errors(each for batch in batches for each in batch.errors)
            scores.append(SceneScore(name, unit.splits, key, curves, figures, suspects, first, errors, counts))
        return scores


def _scored(judged: Judged, item: EvaluatedScene, space: Workspace) -> Batch:
    """Also writes the rows of `matches`."""
    space.table(MATCHES).add_batch(judged.rows())
    classes = item.rules.classes[judged.key]
    if judged.key == BOXES_3D:
        order = np.array([place.order if (place := item.places.get(at)) else 0 for at in judged.samples.tolist()], int)
        curves = Curves.of_3d(judged.matching, order, classes, item.rules.nuscenes)
    else:
        curves = Curves.of_2d(judged.matching, classes)
    return Batch(item.name, judged.key, curves, gather_evidence(judged), worst_errors(judged.errors()), judged.counts())
