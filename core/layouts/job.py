"""The jobs `export --layout samples` and `export --layout frames`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import msgspec

from .. import storage
from ..columns import TEXT, Column
from ..dgp.job import SceneJob, open_scenes
from ..dgp.scene import Scene
from ..dgp.selection import require_known
from ..errors import DataError, UsageError
from ..limits import MB
from ..problems import Problem
from ..storage import Entry
from ..tables import catalog
from ..tables.job import table_named
from ..tables.parquet import write_empty
from ..tables.structure import scene_rows
from ..tables.table import Table
from ..work.job import Input, Unit
from ..work.ledger import Ledger, count
from ..work.manifest import pretty_json
from ..work.run import Run
from ..work.staging import new_draft, stage_bytes, stage_shard
from ..work.workspace import Workspace
from . import ready
from .assembly import CLOUD_TYPES, View, reading
from .description import FEATURES, Description, Format
from .items import LeftOut, frame_items, sample_items
from .recipe import Recipe
from .records import Layout, LayoutName, Row, size_of
from .shape import Shape
from .sinks import RecordWriter

LEFT_OUT = Table(
    "left_out",
    "A sample that `--layout samples` made no record of, or a datum that `--layout frames` made none of.",
    (catalog.SCENE, catalog.SAMPLE, catalog.SENSOR, Column("reason", TEXT, "Why, in words.")),
)
_MOST_STEPS = 200
_REASONS_SHOWN = 4


class Outcome(msgspec.Struct):
    """What units wrote, counting a scene once however many splits list it. `shape` is the same in all of them."""

    shape: str = ""
    splits: set[str] = set()
    records: int = 0
    left_out: dict[str, int] = {}

    def absorb(self, others: Iterable["Outcome"]) -> Self:
        for other in others:
            self.shape = self.shape or other.shape
            self.splits |= other.splits
            self.records += other.records
            for reason, number in other.left_out.items():
                self.left_out[reason] = self.left_out.get(reason, 0) + number
        return self


class RecordsExportJob(SceneJob, kw_only=True):
    """A record for each synchronized sample, or for each datum."""

    name: ClassVar[str] = "export"
    Part: ClassVar[Any] = Outcome
    Result: ClassVar[Any] = Outcome
    layout: LayoutName = "samples"
    format: Format = "parquet"
    recipe: Recipe = msgspec.field(default_factory=Recipe)
    shard_size: int = 256 * MB

    def __post_init__(self) -> None:
        recipe, selection = self.recipe, self.selection
        if self.layout == "frames" and recipe != Recipe(
            only_annotated=recipe.only_annotated, ignore_raw=recipe.ignore_raw
        ):
            raise UsageError("context, accumulation and generated depth need --layout samples")
        if (span := recipe.window(0).stop - recipe.window(0).start) > _MOST_STEPS:
            raise UsageError(f"context and accumulation span {span:,} samples; the limit is {_MOST_STEPS}")
        if unselected := [sensor for sensor in recipe.accumulate if not selection.takes_sensor(sensor)]:
            raise UsageError(f"{', '.join(unselected)} is accumulated but is not among --sensors")
        if recipe.follow_boxes and not (recipe.accumulate and selection.takes_labels("bounding_box_3d")):
            raise UsageError("--transform-accumulated-box-points needs --accumulation-context, and bounding_box_3d")

    def unit_size(self) -> int:
        return max(self.shard_size // len(self.recipe.steps(0)), 1)

    def _will_read(self, entry: Entry) -> bool:
        folder = entry.path.partition("/")[0]
        return super()._will_read(entry) and ("image" if folder == "rgb" else folder) not in self.recipe.ignore_raw

    def binding(self) -> dict[str, Any]:
        recipe = self.recipe
        options = {
            "--backward-context": recipe.backward,
            "--forward-context": recipe.forward,
            "--accumulation-context": [f"{name}:{back}:{ahead}" for name, (back, ahead) in recipe.accumulate.items()],
            "--transform-accumulated-box-points": recipe.follow_boxes,
            "--generate-depth-from-datum": recipe.depth_from,
            "--only-annotated-datums": recipe.only_annotated,
            "--ignore-raw-datum": recipe.ignore_raw,
        }
        given = {option: value for option, value in options.items() if value}
        return {**super().binding(), "--format": self.format, "--layout": self.layout, **given}

    def core_tables(self) -> list[str]:
        return [LEFT_OUT.name]

    def table(self, name: str) -> Table:
        return LEFT_OUT if name == LEFT_OUT.name else table_named(name)

    def survey(self, refs: Sequence[Any], out: str) -> list[Input]:
        def with_shape(item: Input) -> Input:
            try:
                scene = Scene(item.ref, report=lambda _: None)
            except DataError:  # The work will report it.
                return item
            found: dict[str, tuple[str, ...]] = {"shape": (sys.intern(Shape.of(scene, self.selection).encode()),)}
            if self.recipe.accumulate or self.recipe.depth_from:
                datums = (datum for position in range(len(scene)) for datum in scene.sample(position).datums)
                found["sweep"] = tuple(sorted({datum.sensor for datum in datums if datum.type in CLOUD_TYPES}))
            return msgspec.structs.replace(item, names=item.names | found)

        return storage.concurrently(with_shape, super().survey(refs, out), refs[0].folder)

    def check_inputs(self, inputs: Sequence[Input]) -> None:
        if readable := [item for item in inputs if item.names]:
            super().check_inputs(readable)
            present = {name for item in readable for name in item.names.get("sweep", ())}
            require_known("lidar or radar", [*self.recipe.accumulate, *self.recipe.depth_from], present)

    def align(self, inputs: list[Input]) -> list[Input]:
        decode = cache(Shape.decode)
        shape = Shape.common((item.name, decode(text)) for item in inputs for text in item.names.get("shape", ()))
        names = {"shape": (shape.encode(),)}
        return [msgspec.structs.replace(item, names=names) for item in inputs]

    def work(self, unit: Unit, space: Workspace) -> Outcome:
        outcome = Outcome(unit.inputs[0].names["shape"][0], set(unit.splits))
        layout = Layout(self.layout, Shape.decode(outcome.shape), self.recipe)
        writer = RecordWriter(layout, self.format, self.shard_size, unit, space)
        for scene, own in open_scenes(unit, space):

            def report(problem: Problem, own: range = own) -> None:
                if problem.sample is None or problem.sample in own:
                    space.report(problem)

            scene.report = report
            if unit.piece == 0:
                for table, rows, size in scene_rows(scene, reading(self.selection, self.recipe)):
                    space.table(table).add(rows, size)
            write = self._write_frames if self.layout == "frames" else self._write_samples
            for left_out in write(scene, own, layout, writer):
                space.table(LEFT_OUT).add([(scene.ref.name, *left_out)])
                outcome.absorb([Outcome(left_out={left_out.reason: 1})])
        writer.finish_shard()
        outcome.records = writer.rows
        return outcome

    def _write_frames(self, scene: Scene, own: range, layout: Layout, writer: RecordWriter) -> Iterator[LeftOut]:
        for view in frame_items(scene, own, self.selection, self.recipe):
            if isinstance(view, LeftOut):
                yield view
            else:
                datum = view.frame.datum
                record = {"scene": scene.ref.name, "sample": datum.sample, **layout.datums[""].row(scene, view)}
                writer.add(record, size_of(view), datum.sensor)

    def _write_samples(self, scene: Scene, own: range, layout: Layout, writer: RecordWriter) -> Iterator[LeftOut]:
        def finish(view: View) -> tuple[Row, int]:
            return layout.datums[view.frame.datum.sensor.lower()].row(scene, view), size_of(view)

        for item in sample_items(scene, own, self.selection, self.recipe, finish):
            if isinstance(item, LeftOut):
                yield item
            else:
                found = {name: item.steps[step].get(sensor, (None, 0)) for name, (sensor, step) in layout.slots.items()}
                keys = {"scene": scene.ref.name, "sample": item.sample.position, "timestamp": item.sample.timestamp}
                record = keys | {name: row for name, (row, _) in found.items()}
                writer.add(record, sum(size for _, size in found.values()))

    def join(self, unit: Unit, parts: list[Outcome], space: Workspace) -> Outcome:
        return Outcome().absorb(parts)


def describe_records(outcome: Outcome, job: RecordsExportJob, run: Run) -> Ledger:
    """Stages the documents, and an empty shard if there are no records, so that the glob still works."""
    shape = Shape.decode(outcome.shape)
    description = Description.of(job.layout, job.format, shape, job.recipe)
    files = [stage_bytes(run, FEATURES, pretty_json(description.plain()))]
    if job.format == "tfrecord" and ready.BOXES in shape.classes:
        files.append(stage_bytes(run, "label_map.pbtxt", ready.label_map(description.classes[ready.BOXES])))
    if not outcome.records:
        with new_draft(run) as draft:
            if job.format == "parquet":
                write_empty(Layout(job.layout, shape, job.recipe).table, draft)
            files.append(stage_shard(run, draft, job.layout, min(outcome.splits), "0" * 8, job.format, 0))
    summary = [f"{count(outcome.records, 'record')} in {job.layout}/"]
    if outcome.left_out:
        total = count(sum(outcome.left_out.values()), "datum" if job.layout == "frames" else "sample")
        reasons = sorted(outcome.left_out.items(), key=lambda item: (-item[1], item[0]))
        summary += [f"Left out {total}: see the table `left_out`"]
        summary += [f"  {number:,}: {reason}" for reason, number in reasons[:_REASONS_SHOWN]]
    return Ledger(files=files, summary=summary)
