"""DGP scenes as a feed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar

import msgspec

from ...dgp.inputs import SceneSource
from ...dgp.job import SceneInput, SceneUnit, open_scenes
from ...dgp.kinds import KINDS
from ...dgp.ref import SceneRef
from ...dgp.scene import Scene
from ...errors import DataError
from ...model.labels import BOXES_3D
from ...problems import Problem, Report, raise_problem
from ...work.workspace import Workspace
from ..dgp_options import DgpOptions
from ..dgp_people import scene_people
from ..dgp_scene import WaymoScene
from ..dgp_tracks import scene_tracks
from ..tracks import Tracks
from .feeds import Notes, Pending, PeopleByFrame, T


class Scenes(SceneSource, kw_only=True):
    """The scenes' own labels, or the autolabels of `model`. `agents` takes agent tracks even where there are boxes."""

    noun: ClassVar[str] = "scene"

    options: DgpOptions = msgspec.field(default_factory=DgpOptions)
    model: str = ""
    agents: bool = False

    def __post_init__(self) -> None:
        self.selection = replace(self.selection, autolabels=(self.model,) if self.model else ())

    def as_input(self, ref: SceneRef) -> SceneInput:
        return SceneInput.of(ref, payloads=())

    def scenarios(self, unit: SceneUnit, space: Workspace, notes: Notes, future: bool) -> Iterator[Pending[Tracks]]:
        return self._items(unit, space, notes, partial(scene_tracks, future=future, agents=self.agents))

    def frames(
        self, unit: SceneUnit, space: Workspace, notes: Notes, as_truth: bool
    ) -> Iterator[Pending[PeopleByFrame]]:
        def read(source: WaymoScene) -> PeopleByFrame:
            return {(source.id, time): people for time, people in scene_people(source, as_truth=as_truth)}

        return self._items(unit, space, notes, read)

    def _items(
        self, unit: SceneUnit, space: Workspace, notes: Notes, read: Callable[[WaymoScene], T]
    ) -> Iterator[Pending[T]]:
        for span in open_scenes(unit, space):
            problems: list[Problem] = []
            scene = span.scene.reporting_to(problems.append)
            source = WaymoScene(scene, self.options, self.model, self.selection.sensors)
            load = partial(_load, source, read, notes, problems, space.report)
            yield Pending(source.id, scene.ref.name, scene.ref.url or scene.ref.folder, load)


def _load(
    source: WaymoScene, read: Callable[[WaymoScene], T], notes: Notes, problems: list[Problem], report: Report
) -> T:
    """Every bad file is reported, and any one of them rejects the scene: the rest would pass for the whole truth."""
    try:
        loaded = read(source)
        if source.options.class_map or source.options.joint_map:
            notes.note_classes(dict.fromkeys(_class_names(source.scene), ""))
    except DataError:
        _reject(problems, report)
        raise
    _reject(problems, report)
    notes.note_classes(source.classes)
    return loaded


def _class_names(scene: Scene) -> Iterator[str]:
    for owner in (scene, *scene.autolabels.values()):
        for key in (BOXES_3D, "key_point_3d"):
            yield from (item.name for item in owner.ontology(KINDS[key]).classes.values())


def _reject(problems: list[Problem], report: Report) -> None:
    """Raises the first of any problems, and reports the others."""
    for problem in problems[1:]:
        report(problem)
    if problems:
        raise_problem(problems[0])
