"""Joins packed entries into `submission.tar.gz`, and checks it before it may be committed."""

import math
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ... import storage
from ...errors import RunError
from ...work.ledger import Ledger
from ...work.run import Run
from ...work.staging import new_draft, stage
from ..archive import ARCHIVE, MESSAGE_BYTES, Shard, write_archive
from ..check import check_archive
from ..metadata import Challenge
from .base import listing, refusal, repeated

_USUAL_SHARDS = 150  # The one count that Waymo's server is known to take.
_MOST_IN_A_SHARD = 256  # A scenario packs to 2.1 MB at worst, so a shard stays far below 2 GiB.


class StagedEntry(NamedTuple):
    """Where a scenario, or a frame's people, wait as serialized entries."""

    key: str
    url: str
    start: int
    size: int


def assemble(
    challenge: Challenge,
    metadata: bytes,
    entries: Sequence[StagedEntry],
    scenario_ids: Collection[str] | None,
    run: Run,
) -> Ledger:
    """Stages the archive, or says why there can be none. `metadata` is a serialized submission without entries."""
    what = "scenario ids" if challenge == "occupancy" else "frames"
    keys = [entry.key for entry in entries]
    refusals = listing(f"{what} are repeated", repeated(keys))
    refusals += listing("scenario ids of the list are missing", set(scenario_ids or ()) - set(keys))
    if not entries and not refusals:
        refusals.append(f"the source gave no {'scenarios' if challenge == 'occupancy' else 'people with joints'}")
    shards = [
        Shard(len(metadata) + sum(entry.size for entry in group), _chunks(metadata, group))
        for group in (_cut(entries) if challenge == "occupancy" else [entries])
    ]
    if any(shard.size > MESSAGE_BYTES * 0.9 for shard in shards):
        refusals.append("the submission must be one message, and these people would bring it near protobuf's 2 GiB")
    if refusals:
        return refusal(refusals)

    with new_draft(run) as draft:
        write_archive(draft, challenge, shards)
        file = stage(run, draft, ARCHIVE)
    report = check_archive(run.url(file.staged), scenario_ids, name=ARCHIVE)
    if report.errors:
        return refusal([f"the archive failed its check: {error}" for error in report.errors])
    lines = [f"Checked {run.url(ARCHIVE)}: {report.contents}", *(f"Warning: {line}" for line in report.warnings)]
    return Ledger(files=[file], summary=["\n".join(lines)])


def _cut(entries: Sequence[StagedEntry]) -> list[Sequence[StagedEntry]]:
    count = 1 if len(entries) < _USUAL_SHARDS else max(_USUAL_SHARDS, math.ceil(len(entries) / _MOST_IN_A_SHARD))
    return [entries[start:end] for start, end in pairwise(len(entries) * index // count for index in range(count + 1))]


def _chunks(metadata: bytes, entries: Sequence[StagedEntry]) -> Iterator[bytes]:
    yield metadata
    for url, group in groupby(entries, lambda entry: entry.url):
        with storage.open_file(url) as file:
            for entry in group:
                file.seek(entry.start)
                if len(data := file.read(entry.size)) < entry.size:
                    raise RunError(f"{url} has been cut short; run the job again with --full")
                yield data
