"""How a job works on DGP scenes: each is costed and opened, and its chosen samples are given to a consumer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self, TypeVar

from ..errors import UsageError
from ..model.changes import NO_CHANGES, Changes
from ..model.sample import SENSOR_TYPES, LoadedSample, SensorType
from ..problems import Guard, Problem, Report
from ..storage import urls
from ..storage.fingerprints import Fingerprint
from ..work.job import Part, Result, Work
from ..work.units import Input, Unit
from ..work.workspace import Workspace
from .reader import read_samples
from .scene import Scene
from .selection import SceneRef, Selection

T_co = TypeVar("T_co", covariant=True)

_COST_OF_A_FILE = 4096
_FILES_IN_A_PIECE = 4


@dataclass(frozen=True)
class Span:
    """The `positions` of a scene that are one piece's to do. What belongs to the whole scene is the first's."""

    scene: Scene
    positions: range
    is_first: bool = True

    @classmethod
    def of(cls, scene: Scene, positions: range | None = None, is_first: bool = True) -> Self:
        """Without `positions`, the span is the whole scene."""
        scene.ref.choice.require_within(len(scene), scene.ref.name)
        return cls(scene, range(len(scene)) if positions is None else positions, is_first)

    @property
    def selection(self) -> Selection:
        return self.scene.ref.selection

    @property
    def chosen(self) -> list[int]:
        return self.scene.ref.choice.taken(self.positions)


class Consumer(ABC, Generic[T_co]):
    """Is started on a span, takes its chosen samples in order, and finishes with a value that merges with others."""

    needs_listed_autolabels = False
    """Whether an autolabel that is listed but has no file is bad data."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.selection = span.selection

    @abstractmethod
    def add(self, loaded: LoadedSample) -> None: ...

    @abstractmethod
    def finish(self) -> T_co: ...


def scan(consumer: Consumer[T_co]) -> T_co:
    span, is_strict = consumer.span, consumer.needs_listed_autolabels
    for loaded in read_samples(span.scene, span.chosen, span.selection, missing_autolabels_are_bad=is_strict):
        consumer.add(loaded)
    return consumer.finish()


class SceneInput(Input, frozen=True, kw_only=True):
    ref: SceneRef

    @classmethod
    def of(cls, ref: SceneRef, payloads: Collection[SensorType]) -> Self:
        """The scene as an input of work that reads the sensor data of these types."""
        if ref.listing is None:
            raise UsageError(f"the files of the scene {ref.name} have not been listed; take it from ListScenes")
        read = [amount for amount in ref.listing.amounts if amount.payload is None or amount.payload in payloads]
        files, size = sum(amount.files for amount in read), sum(amount.size for amount in read)
        return cls(
            name=ref.name,
            ref=ref.replace(listing=None, fingerprint=Fingerprint(ref.fingerprint.digest)),
            splits=ref.splits,
            root=ref.root,
            fingerprint=ref.fingerprint,
            size=size,
            cost=size + files * _COST_OF_A_FILE + 1,
            most_pieces=max(1, files // _FILES_IN_A_PIECE),
        )

    def identity(self) -> object:
        """A scene that another version of the dataset JSON lists is the same scene."""
        return self.splits, self.ref.replace(listed_from=None)


SceneUnit = Unit[SceneInput]


class SceneWork(Work[SceneRef, SceneInput, Part, Result], kw_only=True):
    """Work that reads scenes with all their sensor data."""

    def as_input(self, ref: SceneRef) -> SceneInput:
        return SceneInput.of(ref, SENSOR_TYPES)


def open_scenes(
    unit: SceneUnit,
    space: Workspace,
    report: Report | None = None,
    watch: Callable[[str, str, bytes, list[str]], None] | None = None,
    changes: Changes = NO_CHANGES,
) -> Iterator[Span]:
    """The unit's span of each of its readable scenes. By default, bad data goes to the workspace."""
    for position, item in enumerate(unit.inputs):
        # A few at a time: the scenes' own files are announced later but read sooner, and need room in the budget.
        if unit.pieces == 1 and not urls.is_local(item.ref.folder):
            space.files.expect(later.ref.url for later in unit.inputs[position : position + 16] if later.ref.url)
        scene = None
        with Guard(report or space.report, item.name, "scene"):
            scene = Scene(item.ref, space.files, space.report, watch, changes)
        if scene is not None:
            positions = unit.share(len(scene))
            scene = scene.reporting_to(report or partial(_report_within, positions, space))
            span = Span.of(scene, positions, unit.piece == 0)
            space.samples += len(span.chosen)
            yield span


def _report_within(positions: range, space: Workspace, problem: Problem) -> None:
    """A sample that is read as context is reported by the piece that it belongs to."""
    if problem.sample is None or problem.sample in positions:
        space.report(problem)
