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


class Span(NamedTuple):
    """Where a scenario, or a frame's people, wait as serialized entries."""

    key: str
    url: str
    start: int
    size: int


def assemble(
    challenge: Challenge, metadata: bytes, spans: Sequence[Span], scenario_ids: Collection[str] | None, run: Run
) -> Ledger:
    """Stages the archive, or says why there can be none. `metadata` is a serialized submission without entries."""
    what = "scenario ids" if challenge == "occupancy" else "frames"
    keys = [span.key for span in spans]
    refusals = listing(f"{what} are repeated", repeated(keys))
    refusals += listing("scenario ids of the list are missing", set(scenario_ids or ()) - set(keys))
    if not spans and not refusals:
        refusals.append(f"the source gave no {'scenarios' if challenge == 'occupancy' else 'people with joints'}")
    shards = [
        Shard(len(metadata) + sum(span.size for span in group), _chunks(metadata, group))
        for group in (_cut(spans) if challenge == "occupancy" else [spans])
    ]
    if any(shard.size > MESSAGE_BYTES * 0.9 for shard in shards):
        refusals.append("the submission must be one message, and these people would bring it near protobuf's 2 GiB")
    if refusals:
        return refusal(refusals)

    with new_draft(run) as draft:
        write_archive(draft, challenge, shards)
        file = stage(run, draft, ARCHIVE)
    verdict = check_archive(run.url(file.staged), scenario_ids, name=ARCHIVE)
    if verdict.errors:
        return refusal([f"the archive failed its check: {error}" for error in verdict.errors])
    lines = [f"Checked {run.url(ARCHIVE)}: {verdict.contents}", *(f"Warning: {line}" for line in verdict.warnings)]
    return Ledger(files=[file], summary=["\n".join(lines)])


def _cut(spans: Sequence[Span]) -> list[Sequence[Span]]:
    count = 1 if len(spans) < _USUAL_SHARDS else max(_USUAL_SHARDS, math.ceil(len(spans) / _MOST_IN_A_SHARD))
    return [spans[start:end] for start, end in pairwise(len(spans) * index // count for index in range(count + 1))]


def _chunks(metadata: bytes, spans: Sequence[Span]) -> Iterator[bytes]:
    yield metadata
    for url, group in groupby(spans, lambda span: span.url):
        with storage.open_file(url) as file:
            for span in group:
                file.seek(span.start)
                if len(data := file.read(span.size)) < span.size:
                    raise RunError(f"{url} has been cut short; run the job again with --full")
                yield data
