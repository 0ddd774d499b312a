"""What the Waymo jobs have in common, and those that write training records and checked submissions.

Each unit of a submission packs its entries into a part without metadata, so new metadata costs only a new archive.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from google.protobuf.message import Message
from more_itertools import duplicates_everseen

from .. import storage
from ..dgp.inputs import SceneInput
from ..dgp.selection import require_known
from ..errors import DataError, UsageError
from ..export.sinks import RECORDS, Format, RecordWriter
from ..merging import Mergeable
from ..storage import urls
from ..work.job import InputSource, Work
from ..work.lease import take_lease
from ..work.manifest import find_manifest
from ..work.owned import check_out
from ..work.parquet import Drafts
from ..work.pending_commit import PendingCommit, count
from ..work.receipts import Done
from ..work.run import SHARD_BYTES, Input, Options, Origin, OutputSpec, Run, as_options, digest
from ..work.workspace import Workspace, new_draft, stage, stage_bytes
from . import feeds
from .archive import ARCHIVE, MESSAGE_BYTES, StagedEntry, as_entry, check_archive, some, write_archive
from .feeds import FeedUnit, FileFeed, FileGroup, MotionRecords, Notes, OccupancyArrays, Scenes
from .grids import ARRAYS, GridLayout, draw_grids
from .messages import SUBMISSIONS, Challenge, intended_id, is_waymo_id, require_valid_id, text
from .occupancy import ModelOutput, Tracks, constant_velocity, pack, render

PARTS = "parts"
GROUND_TRUTH = "This is ground truth, made from labels. It is not a prediction."

_SPLITS = {"training": "train", "validation": "val", "testing": "test"}
_ORIGIN = Origin("a Beam pipeline")
_SKIPPED_SHOWN = 20


class UnitResult(Mergeable, kw_only=True):
    """Each job adds fields of its own."""

    notes: Notes = msgspec.field(default_factory=Notes)


F = TypeVar("F", bound=Scenes | FileFeed)
T = TypeVar("T", bound=UnitResult)


class WaymoJob(Work[Any, Input, T, T], Generic[F, T], kw_only=True):
    """A job that is its own work, and whose `feed` lists and reads the source. It takes only the `scenario_ids`.

    A scene is never cut, and one that two splits list is done once.
    """

    feed: F
    scenario_ids: frozenset[str] | None = None

    @property
    def inputs(self) -> InputSource[Any]:
        return self.feed

    @property
    def ids_option(self) -> Options:
        """The list of scenario ids, as an output's configuration names it."""
        ids = self.scenario_ids
        return {"--scenario-ids": f"a list of {len(ids):,} ({digest(ids)[:8]})" if ids else None}

    def spec_with(self, job: str, settings: Options, **fields: Any) -> OutputSpec:
        """From the name, the settings and the fields of the `OutputSpec` that are particular to one job."""
        feed = {name: value for name, value in as_options(self.feed).items() if name != "source"}
        ids = self.scenario_ids and digest(self.scenario_ids)
        settings = {"input": type(self.feed).__name__, **feed, **settings, "scenario_ids": ids}
        return OutputSpec(job=job, noun=self.feed.noun, settings=settings, **fields)

    def as_input(self, ref: Any) -> Input:
        item = ref if isinstance(ref, FileGroup) else SceneInput.of(ref, payloads=())
        return msgspec.structs.replace(item, splits=item.splits[:1], most_pieces=1)

    def finalize(self, done: list[Done[Input]], run: Run) -> PendingCommit:
        """Stages the documents, unless bad data will stop the commit."""
        if run.on_error == "fail" and any(each.receipt.problems for each in done):
            return PendingCommit()
        done = sorted(done, key=lambda each: (each.unit.splits, each.unit.inputs[0].name))
        total = self.result_type().merge(self.results_of(done))
        if total.notes.classes and isinstance(self.feed, Scenes):  # Only now can a misspelt class in a map be told.
            require_known("class", [*self.feed.options.class_map, *self.feed.options.joint_map], total.notes.classes)
        return self.finish(total, done, run)

    def finish(self, total: T, done: list[Done[Input]], run: Run) -> PendingCommit:
        """Is given the units in the order of the source, and the `total` of their results."""
        raise NotImplementedError


def listing(what: str, names: Iterable[str]) -> list[str]:
    """One line about some names, or no line if there are none."""
    names = sorted(set(names))
    return [f"{what}: {some(names)}"] if names else []


def missing_ids(wanted: frozenset[str] | None, present: Iterable[str]) -> list[str]:
    return listing("scenario ids of the list are missing", set(wanted or ()).difference(present))


def skipped(done: Iterable[Done[Input]]) -> list[str]:
    """The first of the items that were skipped, for when there is no table `rejected` to tell of them."""
    lines = sorted({f"Skipped {problem}" for each in done for problem in each.receipt.problems})
    return [*lines[:_SKIPPED_SHOWN], *[f"Skipped {len(lines) - _SKIPPED_SHOWN:,} more"] * (len(lines) > _SKIPPED_SHOWN)]


def refusal(lines: list[str], done: Iterable[Done[Input]] = ()) -> PendingCommit:
    """Stops the commit. What was skipped may be the cause."""
    return PendingCommit.refusal(DataError("\n".join([*lines, *skipped(done)])))


class GridsWritten(UnitResult):
    """`hidden` counts the scenarios that have no future, and so no targets, and `unmapped` those without roads."""

    scenario_ids: list[str] = []
    hidden: int = 0
    unmapped: int = 0


class GridsJob(WaymoJob[MotionRecords, GridsWritten], kw_only=True):
    """The table `records` lists a scenario as sample 0 of a scene that is named by its id."""

    format: Format = "parquet"
    shard_size: int = SHARD_BYTES

    def spec(self) -> OutputSpec:
        return self.spec_with(
            "waymo grids",
            {"format": self.format, "shard_size": self.shard_size},
            binding={"--format": self.format, **self.ids_option},
            tables=(RECORDS,),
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

    def finish(self, total: GridsWritten, done: list[Done[Input]], run: Run) -> PendingCommit:
        ids = total.scenario_ids
        faults = missing_ids(self.scenario_ids, ids)
        if faults or not ids:
            return refusal(faults or ["the source gave no scenarios"], done)
        lines = [f"{count(len(ids), 'record')} in grids/"]
        if total.hidden:
            lines.append(f"Only inputs for {count(total.hidden, 'scenario')} whose future is hidden")
        if total.unmapped:
            lines.append(f"No road graph on the grid of {count(total.unmapped, 'scenario')}")
        lines += total.notes.lines()
        lines += listing("Warning: scenario ids are repeated, and each copy is a record", duplicates_everseen(ids))
        return PendingCommit(summary=["\n".join(lines)])


def _assemble(
    challenge: Challenge, metadata: bytes, entries: Sequence[StagedEntry], ids: frozenset[str] | None, run: Run
) -> PendingCommit:
    """Stages the archive, or says why there can be none. `metadata` is a serialized submission without entries."""
    what = "scenario ids" if challenge == "occupancy" else "frames"
    keys = [entry.key for entry in entries]
    refusals = listing(f"{what} are repeated", duplicates_everseen(keys)) + missing_ids(ids, keys)
    if not entries and not refusals:
        refusals.append(f"the source gave no {'scenarios' if challenge == 'occupancy' else 'people with joints'}")
    if challenge == "keypoints" and len(metadata) + sum(entry.size for entry in entries) > MESSAGE_BYTES * 0.9:
        refusals.append("the submission must be one message, and these people would bring it near protobuf's 2 GiB")
    if refusals:
        return refusal(refusals)

    with new_draft(run) as draft:
        write_archive(draft, challenge, metadata, entries)
        file = stage(run, draft, ARCHIVE)
    report = check_archive(run.url(file.staged), ids, name=ARCHIVE)
    if report.errors:
        return refusal([f"the archive failed its check: {error}" for error in report.errors])
    lines = [f"Checked {run.url(ARCHIVE)}: {report.contents}", *(f"Warning: {line}" for line in report.warnings)]
    return PendingCommit(files=[file], summary=["\n".join(lines)])


class Packed(UnitResult):
    """The key and size of each entry in a unit's part, in order."""

    entries: list[tuple[str, int]] = []


class _PartSink:
    def __init__(self, shards: Drafts) -> None:
        self.rows, self.packed, self._shards = 0, Packed(), shards

    def add(self, key: str, messages: Sequence[Message]) -> None:
        if data := b"".join(map(as_entry, messages)):
            for draft in self._shards().values():
                draft.write(data)
            self.packed.entries.append((key, len(data)))
            self.rows += len(messages)


class SubmissionJob(WaymoJob[F, Packed], kw_only=True):
    """`origin` is the value of `--from`, and `metadata` a serialized submission without entries."""

    challenge: ClassVar[Challenge]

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
        return self.spec_with(f"waymo {self.challenge}", settings, binding={"--from": self.origin, **self.ids_option})

    def finish(self, total: Packed, done: list[Done[Input]], run: Run) -> PendingCommit:
        """Stages the archive."""
        metadata, lines = SUBMISSIONS[self.challenge].FromString(self.metadata), total.notes.lines()
        entries = [entry for each in done for entry in self._entries(each, run)]
        if self.is_truth:
            metadata.description = f"{metadata.description} {GROUND_TRUTH}".strip()
            lines.append(GROUND_TRUTH)
        if self.origin == "lidar_hkp":
            lines.append("If these files are Waymo's labels, this is ground truth and not a prediction.")
        if isinstance(self.feed, Scenes) and not all(is_waymo_id(entry.key.partition("/")[0]) for entry in entries):
            lines.append("You can score this archive here, but the leaderboard knows only Waymo's own scenes.")
        pending = _assemble(self.challenge, metadata.SerializeToString(), entries, self.scenario_ids, run)
        if pending.verdicts:
            return refusal([*(verdict.message for verdict in pending.verdicts), *total.notes.lines()], done)
        return PendingCommit(files=pending.files, summary=["\n".join([*pending.summary, *lines])])

    def _entries(self, done: Done[Input], run: Run) -> Iterator[StagedEntry]:
        for part in (shard for shard in done.receipt.shards if shard.path.startswith(f"{PARTS}/")):
            url, start = run.url(part.staged if storage.stat(run.url(part.staged)) else part.path), 0
            for key, size in next(self.results_of([done])).entries:
                yield StagedEntry(key, url, start, size)
                start += size


class OccupancyJob(SubmissionJob[OccupancyArrays | feeds.ScenarioFeed], kw_only=True):
    challenge: ClassVar[Challenge] = "occupancy"

    def unify_schemas(self, inputs: list[Input]) -> list[Input]:
        """Files are named by their ids, so one that is missing can be told before any is packed."""
        if self.scenario_ids and isinstance(self.feed, OccupancyArrays):
            present = {feeds.scenario_id_of(item.name) for item in inputs}
            if missing := self.scenario_ids - present:
                slips = (f"{name} should be {intended_id(name)}" for name in present if intended_id(name) in missing)
                lines = missing_ids(self.scenario_ids, present) + listing("files are misnamed", slips)
                raise DataError("; ".join(lines), self.feed.source, "missing")
        return inputs

    def do(self, unit: FeedUnit, space: Workspace) -> Packed:
        part = space.open(PARTS, "entries", _PartSink)
        packed, forecast = part.packed, self.origin == "constant-velocity"
        if isinstance(self.feed, OccupancyArrays):
            items = self.feed.outputs(unit, space, self.scenario_ids)
        else:
            items = self.feed.scenarios(unit, space, packed.notes, future=not forecast)
        for item in packed.notes.only(self.scenario_ids, items):
            with item.guard:
                output = item.load()
                if isinstance(output, Tracks):
                    output = render(constant_velocity(output) if forecast else output)
                part.add(item.key, [pack(item.key, output, logits=self.logits)])
        return packed


class KeypointsJob(SubmissionJob[feeds.PeopleFeed], kw_only=True):
    challenge: ClassVar[Challenge] = "keypoints"

    def do(self, unit: FeedUnit, space: Workspace) -> Packed:
        part = space.open(PARTS, "entries", _PartSink)
        for item in self.feed.frames(unit, space, part.packed.notes, as_truth=False):
            with item.guard:
                for (segment, time), people in item.load().items():
                    part.add(f"{segment}/{time}", people.estimations(segment, time) if people else [])
        return part.packed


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

    def stage(self, scenario: tuple[str | bytes, ModelOutput], run: Run) -> list[StagedEntry]:
        """Gives no entry for a scenario outside the list. An id may be bytes, as a `tf.Example` has it."""
        given_id, output = scenario
        require_valid_id(scenario_id := text(given_id))
        if self.scenario_ids is not None and scenario_id not in self.scenario_ids:
            return []
        try:
            entry = as_entry(pack(scenario_id, output, logits=self.logits))
        except DataError as error:
            raise DataError(f"scenario {scenario_id}: {error.reason}") from None
        return [StagedEntry(scenario_id, run.url(stage_bytes(run, "entry", entry).staged), 0, len(entry))]

    def finish(self, entries: list[StagedEntry], run: Run) -> PendingCommit:
        ids = [entry.key for entry in entries]
        check_out(self.spec(), run, _ORIGIN, ids)
        pending = _assemble("occupancy", self.metadata, sorted(entries), self.scenario_ids, run)
        return msgspec.structs.replace(pending, inputs=ids)
