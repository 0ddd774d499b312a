"""The jobs that write training records and checked submissions.

Each unit of a submission packs its entries into a part without metadata, so new metadata costs only a new archive.
"""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any, ClassVar, NamedTuple

import msgspec
from google.protobuf.message import Message

from ... import storage
from ...errors import DataError, RunError, UsageError
from ...export.sinks import RECORDS, Format, RecordWriter
from ...storage import urls
from ...work.lease import take_lease
from ...work.manifest import find_manifest
from ...work.owned import check_out
from ...work.parquet import Drafts
from ...work.pending_commit import PendingCommit, count
from ...work.receipts import Done
from ...work.run import SHARD_BYTES, Input, Origin, OutputSpec, Run
from ...work.workspace import Workspace, new_draft, stage, stage_bytes
from ..archive import ARCHIVE, MESSAGE_BYTES, Shard, as_entry, check_archive, write_archive
from ..grids import ARRAYS, GridLayout, draw_grids
from ..messages import SUBMISSIONS, Challenge, intended_id, is_waymo_id, require_valid_id, text
from ..occupancy import ModelOutput, constant_velocity, pack, render
from .base import F, UnitResult, WaymoJob, listing, missing_ids, refusal, repeated
from .feeds import FeedUnit, MotionRecords, Notes, OccupancyArrays, PeopleFeed, ScenarioFeed, Scenes, scenario_id_of

_SPLITS = {"training": "train", "validation": "val", "testing": "test"}


class GridsWritten(UnitResult):
    """`hidden` counts the scenarios that have no future, and so no targets, and `unmapped` those without roads."""

    scenario_ids: list[str] = msgspec.field(default_factory=list)
    hidden: int = 0
    unmapped: int = 0


class GridsJob(WaymoJob[MotionRecords, GridsWritten], kw_only=True):
    """The table `records` lists a scenario as sample 0 of a scene that is named by its id."""

    name: ClassVar[str] = "waymo grids"
    part_type = result_type = GridsWritten

    format: Format = "parquet"
    shard_size: int = SHARD_BYTES

    def spec(self) -> OutputSpec:
        return self.spec_with(
            {"format": self.format, "shard_size": self.shard_size},
            binding={"--format": self.format, **self.ids_option},
            table_named={RECORDS.name: RECORDS}.__getitem__,
            shard_size=self.shard_size,
        )

    def as_input(self, ref: Any) -> Input:
        """Waymo's file names begin with their split, as in `validation_tfexample.tfrecord-00000-of-00150`."""
        item = super().as_input(ref)
        split = _SPLITS.get(re.split(r"[^a-z]", urls.name(item.name).lower())[0])
        return msgspec.structs.replace(item, splits=(split,)) if split else item

    def do(self, unit: FeedUnit, space: Workspace) -> GridsWritten:
        written, writer = GridsWritten(), RecordWriter(GridLayout(), self.format, self.shard_size, unit, space)
        for item in written.notes.only(self.scenario_ids, self.feed.records(unit, space, draw_grids)):
            with item.guard:
                grids = item.load()
                record = {name: ARRAYS[name].encode(grid) for name, grid in grids.items()}
                keys = {"scene": item.key, "sample": 0, "scenario_id": item.key}
                writer.add(keys | record, sum(grid.nbytes for grid in grids.values()))
                written.scenario_ids.append(item.key)
                written.hidden += "flow" not in grids
                written.unmapped += not grids["road_graph"].any()
        writer.finish_shard()
        return written

    def finish(self, done: list[Done[Input]], results: list[GridsWritten], notes: Notes, run: Run) -> PendingCommit:
        ids = [key for result in results for key in result.scenario_ids]
        faults = missing_ids(self.scenario_ids, ids)
        if faults or not ids:
            return refusal(faults or ["the source gave no scenarios"], done)
        lines = [f"{count(len(ids), 'record')} in grids/"]
        if hidden := sum(result.hidden for result in results):
            lines.append(f"Only inputs for {count(hidden, 'scenario')} whose future is hidden")
        if unmapped := sum(result.unmapped for result in results):
            lines.append(f"No road graph on the grid of {count(unmapped, 'scenario')}")
        lines += notes.lines()
        lines += listing("Warning: scenario ids are repeated, and each copy is a record", repeated(ids))
        return PendingCommit(summary=["\n".join(lines)])


_USUAL_SHARDS = 150  # The one count that Waymo's server is known to take.
_MOST_IN_A_SHARD = 256  # A scenario packs to 2.1 MB at worst, so a shard stays far below 2 GiB.

PARTS = "parts"
GROUND_TRUTH = "This is ground truth, made from labels. It is not a prediction."

_ORIGIN = Origin("a Beam pipeline")


class StagedEntry(NamedTuple):
    """Where a scenario, or a frame's people, wait as serialized entries."""

    key: str
    url: str
    start: int
    size: int


def _assemble(
    challenge: Challenge, metadata: bytes, entries: Sequence[StagedEntry], ids: frozenset[str] | None, run: Run
) -> PendingCommit:
    """Stages the archive, or says why there can be none. `metadata` is a serialized submission without entries."""
    what = "scenario ids" if challenge == "occupancy" else "frames"
    keys = [entry.key for entry in entries]
    refusals = listing(f"{what} are repeated", repeated(keys)) + missing_ids(ids, keys)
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
    report = check_archive(run.url(file.staged), ids, name=ARCHIVE)
    if report.errors:
        return refusal([f"the archive failed its check: {error}" for error in report.errors])
    lines = [f"Checked {run.url(ARCHIVE)}: {report.contents}", *(f"Warning: {line}" for line in report.warnings)]
    return PendingCommit(files=[file], summary=["\n".join(lines)])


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


class Packed(UnitResult):
    """The key and size of each entry in a unit's part, in order."""

    entries: list[tuple[str, int]] = msgspec.field(default_factory=list)


class _PartSink:
    def __init__(self, packed: Packed, shards: Drafts) -> None:
        self.rows = 0
        self._packed, self._shards = packed, shards

    def add(self, key: str, messages: Sequence[Message]) -> None:
        if data := b"".join(map(as_entry, messages)):
            for draft in self._shards().values():
                draft.write(data)
            self._packed.entries.append((key, len(data)))
            self.rows += len(messages)

    def close(self) -> None:
        """Nothing is held back."""

    abandon = close


class SubmissionJob(WaymoJob[F, Packed], kw_only=True):
    """`origin` is the value of `--from`, and `metadata` a serialized submission without entries."""

    challenge: ClassVar[Challenge]
    part_type = result_type = Packed

    origin: str
    metadata: bytes
    logits: bool = False

    def __post_init__(self) -> None:
        if self.logits and self.origin != "arrays":
            raise UsageError("--logits is for --from arrays")

    @property
    def is_truth(self) -> bool:
        return self.origin in ("labels", "agents")

    def spec(self) -> OutputSpec:
        settings = {"from": self.origin, "ground_truth": self.is_truth, "logits": self.logits}
        return self.spec_with(settings, binding={"--from": self.origin, **self.ids_option})

    def finish(self, done: list[Done[Input]], results: list[Packed], notes: Notes, run: Run) -> PendingCommit:
        """Stages the archive."""
        metadata, lines = SUBMISSIONS[self.challenge].FromString(self.metadata), notes.lines()
        entries = [entry for each, packed in zip(done, results, strict=True) for entry in _entries(each, packed, run)]
        if self.is_truth:
            metadata.description = f"{metadata.description} {GROUND_TRUTH}".strip()
            lines.append(GROUND_TRUTH)
        if self.origin == "lidar_hkp":
            lines.append("If these files are Waymo's labels, this is ground truth and not a prediction.")
        if isinstance(self.feed, Scenes) and not all(is_waymo_id(entry.key.partition("/")[0]) for entry in entries):
            lines.append("You can score this archive here, but the leaderboard knows only Waymo's own scenes.")
        pending = _assemble(self.challenge, metadata.SerializeToString(), entries, self.scenario_ids, run)
        if pending.verdicts:
            return refusal([*(verdict.message for verdict in pending.verdicts), *notes.lines()], done)
        return PendingCommit(files=pending.files, summary=["\n".join([*pending.summary, *lines])])


def _entries(done: Done[Input], packed: Packed, run: Run) -> Iterator[StagedEntry]:
    for part in (shard for shard in done.receipt.shards if shard.path.startswith(f"{PARTS}/")):
        url, start = run.url(part.staged if storage.stat(run.url(part.staged)) else part.path), 0
        for key, size in packed.entries:
            yield StagedEntry(key, url, start, size)
            start += size


class OccupancyJob(SubmissionJob[OccupancyArrays | ScenarioFeed], kw_only=True):
    name: ClassVar[str] = "waymo occupancy"
    challenge: ClassVar[Challenge] = "occupancy"

    def unify_schemas(self, inputs: list[Input]) -> list[Input]:
        """Files are named by their ids, so one that is missing can be told before any is packed."""
        if self.scenario_ids and isinstance(self.feed, OccupancyArrays):
            present = {scenario_id_of(item.name) for item in inputs}
            if missing := self.scenario_ids - present:
                slips = (f"{name} should be {intended_id(name)}" for name in present if intended_id(name) in missing)
                lines = missing_ids(self.scenario_ids, present) + listing("files are misnamed", slips)
                raise DataError("; ".join(lines), self.feed.source, "missing")
        return inputs

    def do(self, unit: FeedUnit, space: Workspace) -> Packed:
        packed, forecast = Packed(), self.origin == "constant-velocity"
        part = space.open(PARTS, "entries", partial(_PartSink, packed))
        if isinstance(self.feed, OccupancyArrays):
            for item in packed.notes.only(self.scenario_ids, self.feed.outputs(unit, space, self.scenario_ids)):
                with item.guard:
                    part.add(item.key, [pack(item.key, item.load(), logits=self.logits)])
            return packed
        for item in packed.notes.only(self.scenario_ids, self.feed.scenarios(unit, space, packed.notes, not forecast)):
            with item.guard:
                tracks = constant_velocity(item.load()) if forecast else item.load()
                part.add(item.key, [pack(item.key, render(tracks))])
        return packed


class KeypointsJob(SubmissionJob[PeopleFeed], kw_only=True):
    name: ClassVar[str] = "waymo keypoints"
    challenge: ClassVar[Challenge] = "keypoints"

    def do(self, unit: FeedUnit, space: Workspace) -> Packed:
        packed = Packed()
        part = space.open(PARTS, "entries", partial(_PartSink, packed))
        for item in self.feed.frames(unit, space, packed.notes, as_truth=False):
            with item.guard:
                for (segment, time), people in item.load().items():
                    part.add(f"{segment}/{time}", people.estimations(segment, time) if people else [])
        return packed


class StreamedJob(msgspec.Struct, kw_only=True):
    """`metadata` is a serialized submission without entries."""

    metadata: bytes
    logits: bool
    scenario_ids: frozenset[str] | None

    def spec(self) -> OutputSpec:
        return OutputSpec(job="waymo occupancy", noun="scenario", settings={"logits": self.logits})

    def begin(self, run: Run) -> None:
        """Claims OUT. Whether the run would drop too much of an earlier result is known only at the end."""
        earlier = find_manifest(run.out)
        take_lease(run, check_out(self.spec(), run, _ORIGIN, earlier.inputs if earlier else []), _ORIGIN)

    def stage_scenario(self, given_id: str | bytes, output: ModelOutput, run: Run) -> StagedEntry | None:
        """`None` for a scenario outside the list. An id may be bytes, as a `tf.Example` has it."""
        require_valid_id(scenario_id := text(given_id))
        if self.scenario_ids is not None and scenario_id not in self.scenario_ids:
            return None
        try:
            entry = as_entry(pack(scenario_id, output, logits=self.logits))
        except DataError as error:
            raise DataError(f"scenario {scenario_id}: {error.reason}") from None
        return StagedEntry(scenario_id, run.url(stage_bytes(run, "entry", entry).staged), 0, len(entry))

    def finish(self, entries: list[StagedEntry], run: Run) -> PendingCommit:
        ids = [entry.key for entry in entries]
        check_out(self.spec(), run, _ORIGIN, ids)
        pending = _assemble("occupancy", self.metadata, sorted(entries), self.scenario_ids, run)
        return msgspec.structs.replace(pending, inputs=ids)
