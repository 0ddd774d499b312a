"""DGP scenes as a feed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec

from ...dgp.job import SceneJob, open_scenes
from ...dgp.kinds import KINDS
from ...errors import DataError
from ...problems import Problem, raise_problem
from ...work.job import Unit
from ...work.workspace import Workspace
from ..dgp_options import DgpOptions
from ..dgp_people import scene_people
from ..dgp_scene import WaymoScene
from ..dgp_tracks import scene_tracks
from ..tracks import Tracks
from .base import Frames, Item, Notes, T


class Scenes(SceneJob, kw_only=True):
    """The scenes' own labels, or the autolabels of `model`. `agents` takes agent tracks even where there are boxes."""

    options: DgpOptions = msgspec.field(default_factory=DgpOptions)
    model: str = ""
    agents: bool = False

    def __post_init__(self) -> None:
        self.selection = msgspec.structs.replace(self.selection, autolabels=(self.model,) if self.model else ())

    def reads_payloads(self) -> bool:
        return False

    def scenarios(self, unit: Unit, space: Workspace, notes: Notes, future: bool) -> Iterator[Item[Tracks]]:
        return self._items(unit, space, notes, partial(scene_tracks, future=future, agents=self.agents))

    def frames(self, unit: Unit, space: Workspace, notes: Notes, as_truth: bool) -> Iterator[Item[Frames]]:
        def read(source: WaymoScene) -> Frames:
            return {(source.id, time): people for time, people in scene_people(source, as_truth=as_truth)}

        return self._items(unit, space, notes, read)

    def _items(self, unit: Unit, space: Workspace, notes: Notes, read: Callable[[WaymoScene], T]) -> Iterator[Item[T]]:
        for scene, _ in open_scenes(unit, space):
            source = WaymoScene(scene, self.options, self.model, self.selection.sensors)
            load = partial(_load, source, read, notes)
            yield Item(source.id, scene.ref.name, scene.ref.url or scene.ref.folder, load)


def _load(source: WaymoScene, read: Callable[[WaymoScene], Any], notes: Notes) -> Any:
    """Every bad file is reported, and any one of them rejects the scene: the rest would pass for the whole truth."""
    scene, problems = source.scene, list[Problem]()
    report, scene.report = scene.report, problems.append
    try:
        loaded = read(source)
        for owner in (
            (scene, *scene.autolabels.values()) if source.options.class_map or source.options.joint_map else ()
        ):
            for key in ("bounding_box_3d", "key_point_3d"):
                notes.note_classes({item.name: "" for item in owner.ontology(KINDS[key]).classes.values()})
    except DataError:
        if not problems:
            raise
        loaded = None
    if problems:
        for problem in problems[1:]:
            report(problem)
        raise_problem(problems[0])
    notes.note_classes(source.classes)
    return loaded
