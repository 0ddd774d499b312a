"""The jobs `export --layout samples` and `export --layout frames`."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec

from .. import storage
from ..columns import TEXT, Row, column
from ..dgp.job import SceneJob, open_scenes
from ..dgp.scene import Scene
from ..dgp.selection import require_known
from ..dgp.source import SceneRef
from ..errors import DataError, UsageError
from ..limits import MB
from ..model.images import ImageFile
from ..model.labels import BOXES_2D
from ..model.sample import CLOUD_TYPES
from ..problems import Problem
from ..storage import Entry
from ..tables import catalog
from ..tables.job import table_named
from ..tables.structure import scene_rows
from ..tables.table import Table
from ..tables.training_ids import keep_training_ids, numbering_of
from ..work.job import Input, Unit, digest
from ..work.ledger import Ledger, Verdict
from ..work.manifest import pretty_json
from ..work.receipts import Done
from ..work.run import Run
from ..work.staging import stage_bytes
from ..work.workspace import Workspace
from . import object_detection
from .arrays import Fields
from .assembly import View, reading
from .description import FEATURES, Description, Format
from .outcome import Outcome
from .recipe import Recipe
from .records import DatumColumns, Layout, LayoutName, size_of
from .schema import DatasetSchema
from .sinks import RECORDS, RecordWriter
from .windows import LeftOut, frame_views, sample_windows


class LeftOutRow(Row):
    """A sample that `--layout samples` made no record of, or a datum that `--layout frames` made none of."""

    scene: catalog.SceneName
    sample: catalog.SampleNumber
    sensor: catalog.Sensor
    reason: Annotated[str, column(TEXT, "Why, in words.")]


LEFT_OUT = Table.of("left_out", LeftOutRow)
_MOST_STEPS = 200
_LEAVING_OUT = (
    "--sensors",
    "--annotations",
    "--autolabels",
    "--backward-context",
    "--forward-context",
    "--accumulation-context",
    "--only-annotated-datums",
)


class _Part(NamedTuple):
    """A datum's fields, and roughly their bytes."""

    fields: Fields
    size: int


class _Record(NamedTuple):
    """Only a record of `frames` has a `sensor`."""

    fields: Fields
    size: int
    sensor: str | None = None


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

    def shard_target(self) -> int:
        return self.shard_size

    def _will_read(self, entry: Entry) -> bool:
        folder = entry.path.partition("/")[0]
        return super()._will_read(entry) and ("image" if folder == "rgb" else folder) not in self.recipe.ignore_raw

    def binding(self) -> dict[str, object]:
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
        return {LEFT_OUT.name: LEFT_OUT, RECORDS.name: RECORDS}.get(name) or table_named(name)

    def survey(self, refs: Sequence[SceneRef], out: str) -> list[Input]:
        distinct: dict[str, DatasetSchema] = {}  # Scenes that are alike share one object, which is pickled once.

        def with_schema(item: Input) -> Input:
            try:
                scene = Scene(item.ref, report=lambda _: None)
            except DataError:  # The work will report it.
                return item
            schema, names = DatasetSchema.of(scene, self.selection), dict(item.names)
            if self.recipe.accumulate or self.recipe.depth_from:
                datums = (datum for position in range(len(scene)) for datum in scene.sample(position).datums)
                names["sweep"] = tuple(sorted({datum.sensor for datum in datums if datum.type in CLOUD_TYPES}))
            return msgspec.structs.replace(item, names=names, schema=distinct.setdefault(digest(schema), schema))

        return storage.concurrently(with_schema, super().survey(refs, out), refs[0].folder)

    def check_inputs(self, inputs: Sequence[Input]) -> None:
        if readable := [item for item in inputs if item.schema]:
            super().check_inputs(readable)
            present = {name for item in readable for name in item.names.get("sweep", ())}
            require_known("lidar or radar", [*self.recipe.accumulate, *self.recipe.depth_from], present)

    def align(self, inputs: list[Input]) -> list[Input]:
        schema = DatasetSchema.common((item.name, _schema_of(item)) for item in inputs if item.schema)
        return [msgspec.structs.replace(item, names={}, schema=schema) for item in inputs]

    def work(self, unit: Unit, space: Workspace) -> Outcome:
        outcome, layout = Outcome(), Layout(self.layout, _schema_of(unit.inputs[0]), self.recipe)
        writer = RecordWriter(layout, self.format, self.shard_size, unit, space)
        for scene, own in open_scenes(unit, space):

            def report(problem: Problem, own: range = own) -> None:
                if problem.sample is None or problem.sample in own:
                    space.report(problem)

            scene.report = report
            if unit.piece == 0:
                for table, rows, size in scene_rows(scene, reading(self.selection, self.recipe)):
                    space.table(table).add(rows, size)
                outcome.training_ids.add(scene.ref.name, numbering_of(scene, self.selection))
            records = self._frames if self.layout == "frames" else self._samples
            for record in records(scene, own, layout):
                if isinstance(record, LeftOut):
                    space.table(LEFT_OUT).add([LeftOutRow(scene.ref.name, record.sample, record.sensor, record.reason)])
                    outcome.leave_out(record.reason)
                else:
                    writer.add(record.fields, record.size, record.sensor)
                    outcome.records += 1
                    outcome.labelled_images += object_detection.is_labelled_image(record.fields)
        writer.finish_shard()
        return outcome

    def _datum(self, scene: Scene, view: View, columns: DatumColumns) -> _Part:
        """A datum's fields, as the format can hold them."""
        if self.format == "tfrecord" and isinstance(view.payload, ImageFile):
            view = dataclasses.replace(view, payload=object_detection.decodable(view.payload))
        return _Part(columns.row(scene, view), size_of(view))

    def _frames(self, scene: Scene, own: range, layout: Layout) -> Iterator[_Record | LeftOut]:
        for view in frame_views(scene, own, self.selection, self.recipe):
            if isinstance(view, LeftOut):
                yield view
                continue
            datum, part = view.frame.datum, None
            with scene.guard(datum.type, datum.sample, datum.sensor):
                part = self._datum(scene, view, layout.datums[""])
            if part:
                yield _Record({"scene": scene.ref.name, "sample": datum.sample, **part.fields}, part.size, datum.sensor)

    def _samples(self, scene: Scene, own: range, layout: Layout) -> Iterator[_Record | LeftOut]:
        def finish(view: View) -> _Part:
            return self._datum(scene, view, layout.datums[view.frame.datum.sensor.lower()])

        for window in sample_windows(scene, own, self.selection, self.recipe, finish):
            if isinstance(window, LeftOut):
                yield window
                continue
            sample, steps = window
            parts = {
                name: steps[step][sensor] for name, (sensor, step) in layout.slots.items() if sensor in steps[step]
            }
            keys = {"scene": scene.ref.name, "sample": sample.position, "timestamp": sample.timestamp}
            fields = keys | dict.fromkeys(layout.slots) | {name: part.fields for name, part in parts.items()}
            yield _Record(fields, sum(part.size for part in parts.values()))

    def join(self, unit: Unit, parts: list[Outcome], space: Workspace) -> Outcome:
        return Outcome().absorb(parts)

    def finish(self, done: list[Done], run: Run) -> Ledger:
        """Stages the documents, or says why there is nothing to commit."""
        outcome = Outcome().absorb(each.result(self) for each in done if not each.is_piece)
        problems = list({str(problem) for each in done for problem in each.receipt.problems})
        if problems and run.on_error == "fail":
            return Ledger()  # The commit names them.
        if not outcome.records:
            options = {option: value for option, value in self.binding().items() if option in _LEAVING_OUT}
            return Ledger(verdicts=[Verdict.refusal(DataError(outcome.why_no_records(self.layout, options, problems)))])
        schema = _schema_of(done[0].unit.inputs[0])
        description = Description.of(self.layout, self.format, schema, self.recipe)
        files, summary = [stage_bytes(run, FEATURES, pretty_json(description.plain()))], outcome.summary(self.layout)
        if self.format == "tfrecord" and (classes := description.classes.get(BOXES_2D)):
            if outcome.suits_object_detection:
                files.append(stage_bytes(run, "label_map.pbtxt", object_detection.label_map(classes)))
            else:
                summary.append(outcome.why_no_label_map(self.layout, schema, self.recipe))
        return Ledger(files=files, summary=["\n".join(summary)]).absorb([keep_training_ids(outcome.training_ids, run)])


def _schema_of(item: Input) -> DatasetSchema:
    assert isinstance(item.schema, DatasetSchema)
    return item.schema
