"""Runs the checks that are on, and collects what they find."""

from functools import partial
from typing import Any

from ..errors import RunError, ScenebeamError
from ..stats.tally import Tally, add
from .check import Check, Hit, NotJudged, Severity, thresholds_of
from .findings import Finding, finding_of, printable
from .settings import Settings, blame


class CheckRunner:
    """`root` is where the paths of findings start."""

    def __init__(self, settings: Settings, root: str) -> None:
        self._root = root
        self._not_judged: Tally = {}
        self._found: list[Finding] = []
        self._on: dict[str, list[tuple[Check, Severity, partial[Any]]]] = {}
        for check, tuning in settings.enabled():
            for scope, finder in check.finders.items():
                thresholds = {name: tuning.limits[name] for name in thresholds_of(finder) if name in tuning.limits}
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
