"""The job `waymo grids`, which writes a training record for each motion scenario."""

import re
from typing import ClassVar

import msgspec

from ...columns import Table
from ...export.sinks import RECORDS, Format, RecordWriter
from ...storage import urls
from ...work.job import Ref
from ...work.pending_commit import PendingCommit, count
from ...work.receipts import Done
from ...work.run import SHARD_BYTES, OutputSpec, Run
from ...work.units import Input, digest
from ...work.workspace import Workspace
from ..grids import ARRAYS, GridLayout, draw_grids
from .base import FedJob, describe_ids, listing, refusal, repeated
from .feeds import FeedUnit, Notes, rejecting
from .files import MotionRecords

_SPLITS = {"training": "train", "validation": "val", "testing": "test"}


class GridsWritten(msgspec.Struct):
    """`hidden` counts the scenarios that have no future, and so no targets, and `unmapped` those without roads."""

    scenario_ids: list[str] = []
    hidden: int = 0
    unmapped: int = 0
    notes: Notes = msgspec.field(default_factory=Notes)


def _records_table(_: str) -> Table:
    return RECORDS


class GridsJob(FedJob[MotionRecords, GridsWritten], kw_only=True):
    """The table `records` lists a scenario as sample 0 of a scene that is named by its id."""

    name: ClassVar[str] = "waymo grids"
    part_type = result_type = GridsWritten

    format: Format = "parquet"
    shard_size: int = SHARD_BYTES
    scenario_ids: frozenset[str] | None = None

    def spec(self) -> OutputSpec:
        spec, ids = super().spec(), self.scenario_ids and digest(self.scenario_ids)
        return msgspec.structs.replace(
            spec,
            binding={"--format": self.format, "--scenario-ids": describe_ids(self.scenario_ids)},
            settings={**spec.settings, "format": self.format, "shard_size": self.shard_size, "scenario_ids": ids},
            table_named=_records_table,
            shard_size=self.shard_size,
        )

    def as_input(self, ref: Ref) -> Input:
        """Waymo's file names begin with their split, as in `validation_tfexample.tfrecord-00000-of-00150`."""
        item = super().as_input(ref)
        split = _SPLITS.get(re.split(r"[^a-z]", urls.name(item.name).lower())[0])
        return msgspec.structs.replace(item, splits=(split,)) if split else item

    def do(self, unit: FeedUnit, space: Workspace) -> GridsWritten:
        written, writer = GridsWritten(), RecordWriter(GridLayout(), self.format, self.shard_size, unit, space)
        for item in self.feed.records(unit, space, draw_grids):
            if self.scenario_ids is not None and item.key not in self.scenario_ids:
                written.notes.unwanted += 1
                continue
            with rejecting(space, item.input, item.path, "scenario"):
                grids = item.load()
                record = {name: ARRAYS[name].encode(grid) for name, grid in grids.items()}
                keys = {"scene": item.key, "sample": 0, "scenario_id": item.key}
                writer.add(keys | record, sum(grid.nbytes for grid in grids.values()))
                written.scenario_ids.append(item.key)
                written.hidden += "flow" not in grids
                written.unmapped += not grids["road_graph"].any()
        writer.finish_shard()
        return written

    def finish(self, done: list[Done[Input]], results: list[GridsWritten], run: Run) -> PendingCommit:
        ids = [key for result in results for key in result.scenario_ids]
        faults = listing("scenario ids of the list are missing", (self.scenario_ids or set()) - set(ids))
        if faults or not ids:
            return refusal(faults or ["the source gave no scenarios"], done)
        lines = [f"{count(len(ids), 'record')} in grids/"]
        if hidden := sum(result.hidden for result in results):
            lines.append(f"Only inputs for {count(hidden, 'scenario')} whose future is hidden")
        if unmapped := sum(result.unmapped for result in results):
            lines.append(f"No road graph on the grid of {count(unmapped, 'scenario')}")
        lines += self.merged_notes(result.notes for result in results).lines("outside the list")
        lines += listing("Warning: scenario ids are repeated, and each copy is a record", repeated(ids))
        return PendingCommit(summary=["\n".join(lines)])
