"""The jobs `waymo occupancy` and `waymo keypoints`.

Each unit packs its entries into a part. Parts hold no metadata, so new metadata costs only a new archive.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import msgspec
from google.protobuf.message import Message

from ... import storage
from ...errors import DataError, UsageError
from ...work.ledger import Ledger
from ...work.parquet import Drafts
from ...work.receipts import Done
from ...work.run import Run
from ...work.spec import OutputSpec
from ...work.units import Input, digest
from ...work.workspace import Workspace
from ..archive import as_entry
from ..ids import intended_id
from ..metadata import SUBMISSIONS, Challenge
from ..packing import ModelOutput, pack
from ..render import render
from ..tracks import Tracks, constant_velocity
from .assembly import StagedEntry, assemble
from .base import FedJob, listing, refusal
from .feeds import F, FeedUnit, Notes, Pending, PeopleFeed, ScenarioFeed, rejecting
from .files import OccupancyArrays, scenario_id_of
from .scenes import Scenes

PARTS = "parts"
GROUND_TRUTH = "This is ground truth, made from labels. It is not a prediction."


class Packed(msgspec.Struct):
    """The key and size of each entry in a unit's part, in order."""

    entries: list[tuple[str, int]] = []
    notes: Notes = msgspec.field(default_factory=Notes)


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


class SubmissionJob(FedJob[F, Packed], kw_only=True):
    """`origin` is the value of `--from`, and `metadata` a serialized submission without entries."""

    challenge: ClassVar[Challenge]
    part_type = result_type = Packed

    origin: str
    metadata: bytes
    scenario_ids: frozenset[str] | None = None

    @property
    def is_truth(self) -> bool:
        return self.origin in ("labels", "agents")

    def spec(self) -> OutputSpec:
        ids = self.scenario_ids and digest(self.scenario_ids)
        listed = self.scenario_ids and f"a list of {len(self.scenario_ids):,} ({digest(self.scenario_ids)[:8]})"
        spec = super().spec()
        return msgspec.structs.replace(
            spec,
            binding={"--from": self.origin, "--scenario-ids": listed},
            settings={**spec.settings, "from": self.origin, "ground_truth": self.is_truth, "scenario_ids": ids},
        )

    def do(self, unit: FeedUnit, space: Workspace) -> Packed:
        packed = Packed()
        self.fill(unit, space, space.open(PARTS, "entries", partial(_PartSink, packed)), packed.notes)
        return packed

    def fill(self, unit: FeedUnit, space: Workspace, part: _PartSink, notes: Notes) -> None:
        raise NotImplementedError

    def finish(self, done: list[Done[Input]], results: list[Packed], run: Run) -> Ledger:
        """Stages the archive."""
        notes = self.merged_notes(packed.notes for packed in results).lines("outside the list")
        metadata = SUBMISSIONS[self.challenge].FromString(self.metadata)
        if self.is_truth:
            metadata.description = f"{metadata.description} {GROUND_TRUTH}".strip()
        entries = [entry for each, packed in zip(done, results, strict=True) for entry in _entries(each, packed, run)]
        ledger = assemble(self.challenge, metadata.SerializeToString(), entries, self.scenario_ids, run)
        if ledger.verdicts:
            return refusal([*(verdict.message for verdict in ledger.verdicts), *notes], done)
        return Ledger(files=ledger.files, summary=["\n".join([*ledger.summary, *notes, *self._caveats()])])

    def _caveats(self) -> Iterator[str]:
        if self.is_truth:
            yield GROUND_TRUTH
        if self.origin == "lidar_hkp":
            yield "If these files are Waymo's labels, this is ground truth and not a prediction."
        if isinstance(self.feed, Scenes):
            yield "It is in Waymo's format, but the leaderboard knows only Waymo's own scenes."


def _entries(done: Done[Input], packed: Packed, run: Run) -> Iterator[StagedEntry]:
    for part in (shard for shard in done.receipt.shards if shard.path.startswith(f"{PARTS}/")):
        url, start = run.url(part.staged if storage.stat(run.url(part.staged)) else part.path), 0
        for key, size in packed.entries:
            yield StagedEntry(key, url, start, size)
            start += size


class OccupancyJob(SubmissionJob[OccupancyArrays | ScenarioFeed], kw_only=True):
    name: ClassVar[str] = "waymo occupancy"
    challenge: ClassVar[Challenge] = "occupancy"

    logits: bool = False

    def __post_init__(self) -> None:
        if self.logits and self.origin != "arrays":
            raise UsageError("--logits is for --from arrays")

    def spec(self) -> OutputSpec:
        spec = super().spec()
        return msgspec.structs.replace(spec, settings={**spec.settings, "logits": self.logits})

    def align(self, inputs: list[Input]) -> list[Input]:
        """Files are named by their ids, so one that is missing can be told before any is packed."""
        if self.scenario_ids and isinstance(self.feed, OccupancyArrays):
            present = {scenario_id_of(item.name) for item in inputs}
            if missing := self.scenario_ids - present:
                slips = (f"{name} should be {intended_id(name)}" for name in present if intended_id(name) in missing)
                lines = listing("scenario ids of the list are missing", missing) + listing("files are misnamed", slips)
                raise DataError("; ".join(lines), self.feed.source, "missing")
        return inputs

    def fill(self, unit: FeedUnit, space: Workspace, part: _PartSink, notes: Notes) -> None:
        for item in self._outputs(unit, space, notes):
            if self.scenario_ids is not None and item.key not in self.scenario_ids:
                notes.unwanted += 1
                continue
            with rejecting(space, item.input, item.path, "scenario"):
                part.add(item.key, [pack(item.key, item.load(), logits=self.logits)])

    def _outputs(self, unit: FeedUnit, space: Workspace, notes: Notes) -> Iterator[Pending[ModelOutput]]:
        if isinstance(self.feed, OccupancyArrays):
            return self.feed.outputs(unit, space, self.scenario_ids)
        forecast = self.origin == "constant-velocity"

        def draw(item: Pending[Tracks]) -> ModelOutput:
            return render(constant_velocity(item.load()) if forecast else item.load())

        scenarios = self.feed.scenarios(unit, space, notes, future=not forecast)
        return (Pending(item.key, item.input, item.path, partial(draw, item)) for item in scenarios)


class KeypointsJob(SubmissionJob[PeopleFeed], kw_only=True):
    name: ClassVar[str] = "waymo keypoints"
    challenge: ClassVar[Challenge] = "keypoints"

    def fill(self, unit: FeedUnit, space: Workspace, part: _PartSink, notes: Notes) -> None:
        for item in self.feed.frames(unit, space, notes, as_truth=False):
            with rejecting(space, item.input, item.path, "people"):
                for (segment, time), people in item.load().items():
                    part.add(f"{segment}/{time}", people.estimations(segment, time) if people else [])
