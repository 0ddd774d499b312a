"""The base of all work on DGP scenes: how they are costed and opened."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Self

from ..errors import UsageError
from ..model.changes import NO_CHANGES, Changes
from ..model.sample import SENSOR_TYPES, SensorType
from ..problems import Guard, Problem, Report
from ..storage import urls
from ..storage.fingerprints import Fingerprint
from ..work.job import Part, Result, Work
from ..work.units import Input, Unit
from ..work.workspace import Workspace
from .ref import SceneRef
from .scan import Span
from .scene import Scene

_COST_OF_A_FILE = 4096
_FILES_IN_A_PIECE = 4


class SceneInput(Input, frozen=True, kw_only=True):
    ref: SceneRef

    @classmethod
    def of(cls, ref: SceneRef, payloads: Collection[SensorType]) -> Self:
        """For work that reads the sensor data of these types."""
        if ref.survey is None:
            raise UsageError(f"the scene {ref.name} has not been surveyed; take it from ListScenes")
        read = [amount for amount in ref.survey.amounts if amount.payload is None or amount.payload in payloads]
        files, size = sum(amount.files for amount in read), sum(amount.size for amount in read)
        return cls(
            name=ref.name,
            ref=ref.replace(survey=None, fingerprint=Fingerprint(ref.fingerprint.digest)),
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
