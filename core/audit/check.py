"""What a check is: a function from a view of the data to hits, with an id, a severity and thresholds."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Literal, NamedTuple, TypeVar, get_args

from ..dgp.kinds import KINDS
from ..errors import UsageError
from ..model.sample import SENSOR_TYPES

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Shape = tuple[float, ...]
Name = TypeVar("Name", bound=str)

# Checks on these see no scene's files, so they are run afresh every time and are in no fingerprint.
ACROSS_SCENES = ("copies", "dataset", "drift", "unused_acceptance")
SCOPES = ("problem", "file", "scene", "frame", *SENSOR_TYPES, "labels", *KINDS, "moves", "timeline", *ACROSS_SCENES)

INPUTS = {
    **dict.fromkeys(("file", "scene", "timeline"), "readable scene"),
    "frame": "datums",
    **{name: f"readable {name} files" for name in SENSOR_TYPES},
    "labels": "labels",
    **{key: f"{key} labels" for key in KINDS},
    "autolabels": "autolabels",
    "classes": "labels with classes",
    "dense": "masks, depth maps or labels of points",
    "boxes": "2D or 3D boxes",
    "moves": "tracks of two or more boxes",
    "tracks_3d": "tracks of two or more 3D boxes",
    "poses": "poses",
    "sequence": "sensor in two or more samples",
    "sensors": "scene with two or more sensors",
    "agents": "agents",
    "statistics": "stored statistics",
    "index": "dataset JSON",
    "scenes": "second scene",
    "splits": "second split",
    "listed_splits": "second split, selected or not",
    "copies": "images or clouds to compare",
    "drift": "earlier run to compare with",
    "unused_acceptance": "acceptances",
}
"""What a check can need, with the words that complete "the audit saw no". Some are also scopes."""

Compared = Literal["sensors", "scenes"]
Evidence = Literal["place", "scene", "dataset"]


class Twin(NamedTuple):
    """A frame that another is a copy of."""

    scene: str
    sample: int
    sensor: str


@dataclass(frozen=True, slots=True)
class Hit:
    """One occurrence of a defect. The parts of its place that are left out are those of the view.

    Hits of one check with the same scene, sensor and `cause` make one finding. `boxes` are drawn on its thumbnail:
    each is (x, y, w, h) in pixels, or (x, y, z, qw, qx, qy, qz, length, width, height) in the sensor's frame.
    `twins` are the frames that it is a copy of, and the first is drawn beside it. `unit` is that of `value` and
    `limit`, if it is not the check's.
    """

    message: str
    value: float | str | None = None
    limit: float | str | None = None
    scene: str | None = None
    sample: int | None = None
    sensor: str | None = None
    path: str | None = None
    object: int | str | None = None
    cause: str = ""
    boxes: tuple[Shape, ...] = ()
    twins: tuple[Twin, ...] = ()
    unit: str = ""


@dataclass(frozen=True, slots=True)
class NotJudged:
    """What a check on `scene`, `timeline` or `dataset` yields where the data gives it too little to go by."""

    reason: str
    scenes: int = 1


Finder = Callable[..., Iterable[Hit | NotJudged] | None]


@dataclass(eq=False)
class Check:
    id: str
    severity: Severity
    finds: str
    advice: str
    per_sensor: bool
    pictured: bool
    unit: str
    needs: tuple[str, ...]
    compares: tuple[Compared, ...]
    rests_on: Evidence
    finders: dict[str, Finder]

    @property
    def thresholds(self) -> dict[str, object]:
        return {name: value for finder in self.finders.values() for name, value in thresholds_of(finder).items()}

    def also(self, *scopes: str) -> Callable[[Finder], Finder]:
        """Decorates a function that looks for the same defect in another view."""

        def attach(finder: Finder) -> Finder:
            for scope in scopes:
                _require_known(scope, SCOPES, f"the check {self.id} is on")
                self.finders[scope] = finder
            return finder

        return attach


def _require_known(name: str, known: Collection[str], statement: str) -> None:
    if name not in known:
        raise UsageError(f"{statement} {name!r}; choose from: {', '.join(known)}")


def _listed(names: Name | Iterable[Name]) -> tuple[Name, ...]:
    return (names,) if isinstance(names, str) else tuple(names)  # pyright: ignore[reportReturnType]


def thresholds_of(finder: Finder) -> dict[str, object]:
    return finder.__kwdefaults__ or {}


def check(
    id: str,
    severity: Severity,
    on: str | tuple[str, ...],
    per_sensor: bool = True,
    pictured: bool = False,
    unit: str = "",
    needs: str | tuple[str, ...] = (),
    compares: Compared | tuple[Compared, ...] = (),
    rests_on: Evidence = "place",
) -> Callable[[Finder], Check]:
    """Declares a check. Its function takes the view that `on` names, and yields a `Hit` for each occurrence.

    Keyword-only parameters are thresholds, which a settings file can change. The docstring's first paragraph says what
    is found, and the rest why it matters and how to fix it. `pictured` asks for a thumbnail even without boxes.
    `unit` follows its hits' numbers, as in "m/s"; a "share" is from 0 to 1.

    `needs` names the `INPUTS` that it requires besides its view. Without them it is reported as not run.
    `compares` says what it compares with each other, so that a selection of those is reported as a partial run.
    `rests_on` says which unreadable files can hide a hit: those at its place, any of its scene, or any of the dataset.
    """
    if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", id):
        raise UsageError(f"a check's id is lower-case words joined by hyphens, not {id!r}")
    _require_known(severity, SEVERITIES, f"the check {id} has the severity")
    _require_known(rests_on, get_args(Evidence), f"the check {id} rests on")
    for name in _listed(needs):
        _require_known(name, INPUTS, f"the check {id} needs")
    for name in _listed(compares):
        _require_known(name, get_args(Compared), f"the check {id} compares")

    def declare(finder: Finder) -> Check:
        finds, _, advice = (" ".join(text.split()) for text in (inspect.getdoc(finder) or id).partition("\n\n"))
        declared = Check(
            id, severity, finds, advice, per_sensor, pictured, unit, _listed(needs), _listed(compares), rests_on, {}
        )
        declared.also(*_listed(on))(finder)
        return declared

    return declare


def checks_in(module: ModuleType) -> list[Check]:
    return list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Check)))
