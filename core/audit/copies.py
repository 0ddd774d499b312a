"""Files with the same bytes, once Beam has brought them together."""

from collections.abc import Iterable

import msgspec

from ..work.run import Run
from ..work.staging import SmallFile
from ..work.workspace import stage_rows
from .findings import OCCURRENCES, Finding, merge_findings, occurrence_rows
from .job import Audited
from .runner import CheckRunner
from .views import Copy

Home = tuple[str, tuple[str, ...]]


def judge_copies(group: Iterable[Copy], runner: CheckRunner) -> list[tuple[Home, Finding]]:
    """The occurrences among the files of one hash, each under the id and the splits of its scene's unit."""
    copies = sorted(group, key=msgspec.structs.astuple)
    if len(copies) < 2:
        return []
    runner.run("copies", copies, copies[0].scene)
    homes = {copy.scene: (copy.unit, copy.splits) for copy in copies}
    return [(homes.get(found.scene or "", homes[copies[0].scene]), found) for found in runner.take()]


def stage_occurrences(singles: list[Finding], home: Home, run: Run) -> list[SmallFile]:
    """For occurrences that no unit's work found. It can be repeated."""
    return stage_rows(OCCURRENCES, occurrence_rows(singles), *home, run) if singles else []


def record_copies(group: tuple[Home, Iterable[Finding]], run: Run) -> Audited:
    home, singles = group[0], list(group[1])
    return Audited(findings=merge_findings(singles), small_files=stage_occurrences(singles, home, run))
