"""What a check is: a function from a view of the data to hits, with an id, a severity and thresholds."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Literal, NamedTuple, get_args

from ..dgp.kinds import KINDS
from ..errors import UsageError
from ..model.sample import SENSOR_TYPES

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Shape = tuple[float, ...]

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


Hits = Iterator[Hit | NotJudged]
Finder = Callable[..., Iterable[Hit | NotJudged] | None]


@dataclass(eq=False)
class Check:
    """Declares a check, as `@check(...)`. Its function takes the view that `on` names, and yields hits.

    Keyword-only parameters are thresholds, which a settings file can change. The docstring's first paragraph says what
    is found, and the rest why it matters and how to fix it. `pictured` asks for a thumbnail even without boxes.
    `unit` follows its hits' numbers, as in "m/s"; a "share" is from 0 to 1.

    `needs` names the `INPUTS` that it requires besides its view. Without them it is reported as not run.
    `compares` says what it compares with each other, so that a selection of those is reported as a partial run.
    `rests_on` says which unreadable files can hide a hit: those at its place, any of its scene, or any of the dataset.
    """

    id: str
    severity: Severity
    on: Collection[str]
    per_sensor: bool = True
    pictured: bool = False
    unit: str = ""
    needs: Collection[str] = ()
    compares: Collection[str] = ()
    rests_on: Literal["place", "scene", "dataset"] = "place"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", self.id):
            raise UsageError(f"a check's id is lower-case words joined by hyphens, not {self.id!r}")
        self._known([self.severity], SEVERITIES, "has the severity")
        self._known([self.rests_on], ("place", "scene", "dataset"), "rests on")
        self.needs = self._known(self.needs, INPUTS, "needs")
        self.compares = self._known(self.compares, ("sensors", "scenes"), "compares")
        self.finds, self.advice, self.finders = "", "", dict[str, Finder]()

    def __call__(self, finder: Finder) -> "Check":
        declared, paragraphs = replace(self), (inspect.getdoc(finder) or self.id).partition("\n\n")
        declared.finds, _, declared.advice = (" ".join(text.split()) for text in paragraphs)
        declared.also(*self._known(self.on, SCOPES, "is on"))(finder)
        return declared

    @property
    def thresholds(self) -> dict[str, object]:
        return {key: value for finder in self.finders.values() for key, value in (finder.__kwdefaults__ or {}).items()}

    def is_on(self, *scopes: str) -> bool:
        return any(scope in self.finders for scope in scopes)

    def also(self, *scopes: str) -> Callable[[Finder], Finder]:
        """Decorates a function that looks for the same defect in another view."""

        def attach(finder: Finder) -> Finder:
            self.finders |= dict.fromkeys(self._known(scopes, SCOPES, "is on"), finder)
            return finder

        return attach

    def _known(self, given: Collection[str], known: Collection[str], verb: str) -> tuple[str, ...]:
        """One name or several, as a tuple. A name that is not among the `known` ones is refused."""
        names = (given,) if isinstance(given, str) else tuple(given)
        for name in names:
            if name not in known:
                raise UsageError(f"the check {self.id} {verb} {name!r}; choose from: {', '.join(known)}")
        return names


check = Check


def checks_in(module: ModuleType) -> list[Check]:
    return list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Check) and value.finders))
