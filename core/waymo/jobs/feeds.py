"""What a Waymo job asks of its source, which is called a feed, and the feed of DGP scenes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import msgspec

from ...dgp.inputs import SceneSource
from ...dgp.kinds import KINDS
from ...dgp.scan import SceneInput, SceneUnit, open_scenes
from ...dgp.scene import Scene
from ...dgp.selection import SceneRef
from ...errors import DataError
from ...model.labels import BOXES_3D
from ...problems import Guard, Problem, Report, raise_problem
from ...work.job import InputSource
from ...work.pending_commit import count
from ...work.units import Input, Unit
from ...work.workspace import Workspace
from ..dgp_people import scene_people
from ..dgp_scene import DgpOptions, WaymoScene
from ..dgp_tracks import scene_tracks
from ..people import FrameKey, People
from ..tracks import Tracks

T = TypeVar("T")
PeopleByFrame = dict[FrameKey, People | None]
"""`None` marks a frame that has no key point labels, which differs from one with no people."""


class Pending(NamedTuple, Generic[T]):
    """A scenario or some frames, loaded only if wanted. `input` names the scene or file, and `path` is to blame."""

    key: str
    input: str
    path: str
    load: Callable[[], T]


class Notes(msgspec.Struct):
    """What became of the input. `classes` gives each DGP class its use, or "" if it was not met."""

    classes: dict[str, str] = {}
    unwanted: int = 0

    def merge(self, others: Iterable["Notes"]) -> Self:
        for other in others:
            self.note_classes(other.classes)
            self.unwanted += other.unwanted
        return self

    def note_classes(self, classes: dict[str, str]) -> None:
        for name, use in classes.items():
            self.classes[name] = max(use, self.classes.get(name, ""))

    def lines(self, why_unwanted: str) -> list[str]:
        titles = {"vehicle": "Drawn as vehicles", "joint": "Taken as joints", "ignored": "Classes left out"}
        by_use = {use: sorted(name for name in self.classes if self.classes[name] == use) for use in titles}
        lines = [f"{titles[use]}: {', '.join(names)}" for use, names in by_use.items() if names]
        return lines + [f"Left out {count(self.unwanted, 'scenario')} {why_unwanted}"] * bool(self.unwanted)


FeedUnit = Unit[Any]
"""Of the inputs that the same feed made."""


class Feed(InputSource[Any], Protocol):
    """A source that also costs its references, which are of a type of its own."""

    noun: ClassVar[str]

    def as_input(self, ref: Any) -> Input: ...


F = TypeVar("F", bound=Feed)


class ScenarioFeed(Feed, Protocol):
    def scenarios(self, unit: FeedUnit, space: Workspace, notes: Notes, future: bool) -> Iterator[Pending[Tracks]]:
        """A unit's scenarios. Without `future`, only their history need exist."""
        ...


class PeopleFeed(Feed, Protocol):
    def frames(
        self, unit: FeedUnit, space: Workspace, notes: Notes, as_truth: bool
    ) -> Iterator[Pending[PeopleByFrame]]:
        """A unit's frames. Truth also has the people without joints, and a box for everyone."""
        ...


@contextmanager
def rejecting(space: Workspace, name: str, path: str, role: str) -> Iterator[None]:
    """A `DataError` in the block rejects this item, and the unit goes on to the next."""
    with Guard(space.report, name, role):
        try:
            yield
        except DataError as error:
            raise DataError(error.reason, error.path or path, error.fault) from None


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
