"""Runs the checks that are on, collects what they find, and reports those that were off or did not see all the data."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import msgspec

from ..dgp.selection import Selection
from ..errors import RunError, ScenebeamError
from ..model.choice import sides_of
from ..model.labels import BOXES_2D, BOXES_3D, is_autolabel
from ..options import as_typed, given_options
from ..stats.collect import SECTIONS
from ..stats.tally import Tally, add
from ..work.job import blame
from .check import INPUTS, Check, Hit, NotJudged, Severity
from .findings import Finding, finding_of, printable
from .settings import Settings
from .views import DatasetView


class CheckRunner:
    """`root` is where the paths of findings start."""

    def __init__(self, settings: Settings, root: str) -> None:
        self._root = root
        self._not_judged: Tally = {}
        self._found: list[Finding] = []
        self._on: dict[str, list[tuple[Check, Severity, partial[Any]]]] = {}
        for check, tuning in settings.enabled():
            for scope, finder in check.finders.items():
                thresholds = {name: n for name, n in tuning.limits.items() if name in (finder.__kwdefaults__ or ())}
                entry = check, tuning.severity or check.severity, partial(finder, **thresholds)
                self._on.setdefault(scope, []).append(entry)

    def run(
        self,
        scope: str,
        view: Any,
        scene: str | None = None,
        sample: int | None = None,
        sensor: str | None = None,
        url: str | None = None,
    ) -> None:
        """A check that raises fails the run: its silence would otherwise pass for clean data."""
        for check, severity, find in self._on.get(scope, ()):
            reasons: dict[str, int] = {}
            try:
                for hit in find(view) or ():
                    if isinstance(hit, Hit):
                        self._found.append(finding_of(check, severity, hit, self._root, scene, (sample, sensor, url)))
                    elif not isinstance(hit, NotJudged):
                        raise TypeError(f"it gave a {type(hit).__name__}, not a Hit")
                    elif hit.scenes:
                        reasons[printable(hit.reason)] = int(hit.scenes)
            except Exception as error:
                if isinstance(error, RunError):
                    raise
                reason = error if isinstance(error, ScenebeamError) else blame(error, find.func.__code__.co_filename)
                raise RunError(f"the check {check.id} failed on {url or scene or 'the dataset'}: {reason}") from error
            if reasons:
                add(self._not_judged, {check.id: reasons})

    def take(self) -> list[Finding]:
        """A finding for each occurrence since the last call."""
        found, self._found = self._found, []
        return found

    def take_not_judged(self) -> Tally:
        """The scenes that were not judged since the last call, counted by check and by reason."""
        counts, self._not_judged = self._not_judged, {}
        return counts


class Coverage(msgspec.Struct):
    """`selection` in `audit.json`: the selection as its options, and the reasons of each check that fell short.

    `not_run` has the checks that are off or had no input, `partly_run` those that compare with data that the selection
    left out, and `not_judged` those that had too little to go by in some scenes.
    """

    options: str = ""
    not_run: dict[str, str] = {}
    partly_run: dict[str, str] = {}
    not_judged: dict[str, list[str]] = {}

    def shortfall(self, check_id: str) -> str:
        """Why a check that found nothing has not passed. It is empty if the check has passed."""
        return self.not_run.get(check_id) or "; ".join(self.not_judged.get(check_id, ()))


def inputs_of(dataset: DatasetView) -> Iterator[str]:
    """The `INPUTS` that the dataset has. Those that only a scene's file shows are in the tally."""
    whole = dataset.statistics["all"]
    yield from dataset.tally.get("inputs", ())
    yield from (type_ for type_, section in SECTIONS.items() if whole[section]["count"])
    for name in whole["coverage"]:
        if is_autolabel(name):
            yield from ("labels", "autolabels")
        elif name not in (BOXES_2D, BOXES_3D):
            yield from ("labels", name)
        elif any(whole["classes"].get(name, {}).values()):
            yield from ("labels", "boxes", name)
            if any(whole["histograms"].get(name, {}).get("track_length", {}).get("counts", ())[1:]):
                yield from ("moves", "tracks_3d") if name == BOXES_3D else ("moves",)
    readable = sum(scene.readable for scene in dataset.scenes)
    counts = (whole.get(section, {}) for section in ("classes", "class_pixels", "class_points", "autolabels"))
    listed = (split for index in dataset.indexes for split in index.all_splits)
    facts = {
        **dict.fromkeys(("file", "scene", "timeline"), readable > 0),
        "classes": any(any(classes.values()) for by_key in counts for classes in by_key.values()),
        "copies": whole["images"]["count"] + whole["point_clouds"]["count"] + whole["radar_point_clouds"]["count"] > 1,
        "index": bool(dataset.indexes),
        "statistics": any(index.stored for index in dataset.indexes),
        "scenes": readable > 1,
        "splits": len(sides_of(dataset.statistics["splits"])) > 1,
        "listed_splits": len(sides_of([*dataset.statistics["splits"], *listed])) > 1,
    }
    yield from (name for name, is_there in facts.items() if is_there)


def _lacking(check: Check, inputs: Collection[str]) -> str | None:
    """A check needs all that it declares, and one of its views."""
    absent = [name for name in (*check.finders, *check.needs) if name in INPUTS and name not in inputs]
    if not check.finders.keys() <= set(absent):
        absent = [name for name in absent if name in check.needs]
    return f"the audit saw no {INPUTS[absent[0]]}" if absent else None


def coverage_of(
    selection: Selection, config: Settings, inputs: Collection[str], found: Collection[str], not_judged: Tally
) -> Coverage:
    """`found` are the checks that have findings, and so did run. `not_judged` counts scenes by check and by reason."""
    coverage = Coverage(as_typed(given_options(selection)))
    narrowed = {"sensors": selection.sensors, "scenes": selection.splits or selection.limit or selection.only}
    enabled = {check.id for check, _ in config.enabled()}
    for check in config.catalogue().values():
        if check.id not in enabled:
            coverage.not_run[check.id] = "it is switched off in the settings"
        elif check.id not in found and (lacking := _lacking(check, inputs)):
            coverage.not_run[check.id] = lacking
        else:
            if selected := [name for name in check.compares if narrowed[name]]:
                coverage.partly_run[check.id] = f"only the selected {' and '.join(selected)} are compared"
            if counts := sorted(not_judged.get(check.id, {}).items()):
                coverage.not_judged[check.id] = [f"{n:,} scene{'s' * (n > 1)}: {reason}" for reason, n in counts]
    return coverage
