"""Files with the same bytes, once Beam has brought them together."""

from collections.abc import Iterable
from contextlib import ExitStack

import msgspec

from ..tables.parquet import ParquetSink
from ..work.manifest import File
from ..work.run import Run
from ..work.staging import new_draft, stage_shard
from .findings import OCCURRENCES, Finding, merge_findings, occurrence_rows
from .job import Audited
from .panel import Panel
from .views import Copy

Home = tuple[str, tuple[str, ...]]


def judge_copies(group: Iterable[Copy], panel: Panel) -> list[tuple[Home, Finding]]:
    """The occurrences among the files of one hash, each under the id and the splits of its scene's unit."""
    copies = sorted(group, key=msgspec.structs.astuple)
    if len(copies) < 2:
        return []
    panel.show("copies", copies, copies[0].scene)
    homes = {copy.scene: (copy.unit, copy.splits) for copy in copies}
    return [(homes.get(found.scene or "", homes[copies[0].scene]), found) for found in panel.take()]


def stage_occurrences(singles: list[Finding], home: Home, run: Run) -> list[File]:
    """Shards of occurrences that no unit's work found. They are named by their contents, so this can be repeated."""
    if not singles:
        return []
    unit, splits = home
    with ExitStack() as stack:
        drafts = {split: stack.enter_context(new_draft(run)) for split in splits}
        sink = ParquetSink(OCCURRENCES, lambda: drafts)
        stack.callback(sink.abandon)
        sink.add(occurrence_rows(singles))
        sink.close()
        return [stage_shard(run, d, OCCURRENCES.name, split, unit, "parquet", sink.rows) for split, d in drafts.items()]


def record_copies(group: tuple[Home, Iterable[Finding]], run: Run) -> Audited:
    home, singles = group[0], list(group[1])
    return Audited(findings=merge_findings(singles), shards=stage_occurrences(singles, home, run))
