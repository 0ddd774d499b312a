"""Reads every occurrence back from an audit's OUT, with whether it is accepted."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from ..errors import DataError, UsageError
from ..storage import urls
from ..work.manifest import Manifest, find_manifest, read_listed
from .acceptance import RuleCoverage
from .check import Severity
from .findings import OCCURRENCES, Occurrence, read_shard, without_repeats
from .state import State, read_state


class JudgedOccurrence(NamedTuple):
    """`reason` is that of the rule which accepts this occurrence, even where others of its finding are not accepted."""

    finding: str
    check: str
    severity: Severity
    scene: str | None
    occurrence: Occurrence
    reason: str | None


class CommittedAudit(NamedTuple):
    out: str
    manifest: Manifest
    state: State


def open_audit(out: str) -> CommittedAudit:
    manifest = find_manifest(out)
    if manifest is None or manifest.job != "audit":
        raise UsageError(f"{out} holds no audit; give the OUT of `scenebeam audit`")
    path = max(file.path for file in manifest.files if file.path.startswith("state/"))
    if (state := read_state(out, path)) is None:
        raise DataError("is missing or damaged; run the audit again", urls.join(out, path))
    if state.format_version == 1:
        raise UsageError(f"the audit in {out} is scenebeam 0.1's, which did not record what is accepted; run it again")
    return CommittedAudit(out, manifest, state)


def occurrences_of(audit: CommittedAudit) -> Iterator[JudgedOccurrence]:
    """Each occurrence once, with one shard in memory at a time."""
    out, manifest, state = audit
    findings = {found.id: found for found in state.findings}

    @lru_cache(maxsize=256)
    def coverage(finding: str) -> RuleCoverage:
        return state.acceptances.coverage(findings[finding])

    shards = manifest.shards(OCCURRENCES.name)
    rows = (row for shard in shards for row in read_shard(read_listed(out, shard), urls.join(out, shard.path)))
    for row in without_repeats(rows):
        found, reason = findings[row.finding], coverage(row.finding).reason_for(row.occurrence)
        yield JudgedOccurrence(found.id, found.check, found.severity, found.scene, row.occurrence, reason)
