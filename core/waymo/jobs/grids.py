"""The job `waymo grids`, which writes a training record for each motion scenario."""

import re
from typing import Any, ClassVar

import msgspec

from ...export.sinks import RECORDS, Format, RecordWriter
from ...storage import urls
from ...work.pending_commit import PendingCommit, count
from ...work.receipts import Done
from ...work.run import SHARD_BYTES, OutputSpec, Run
from ...work.units import Input
from ...work.workspace import Workspace
from ..grids import ARRAYS, GridLayout, draw_grids
from .base import UnitResult, WaymoJob, listing, missing_ids, refusal, repeated
from .feeds import FeedUnit, MotionRecords, Notes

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
