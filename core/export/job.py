"""The work of `export --layout samples` and `export --layout frames`, with its documents and summary."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .. import storage
from ..dgp.changed import Changeable, describe_dropped, require_changeable
from ..dgp.inputs import SceneInput, Span, open_scenes, readable_scene
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection, require_known
from ..errors import DataError, UsageError
from ..merging import Mergeable
from ..model.changes import Changes
from ..model.images import ImageFile
from ..model.labels import BOXES_2D, BOXES_3D, is_autolabel
from ..model.sample import CLOUD_TYPES, SENSOR_TYPES, Sample
from ..options import as_typed, given_options
from ..tables.job import card_of, misdated_summary, scene_rows, table_named, write_rows
from ..tables.training_ids import TrainingIds, keep_training_ids, numbering_of
from ..work.job import Work
from ..work.pending_commit import PendingCommit, count, examples
from ..work.pool import do_without_pandas
from ..work.receipts import Done
from ..work.run import SHARD_BYTES, OutputSpec, Run, Unit, as_options, digest
from ..work.workspace import Workspace
from .assembly import LEFT_OUT, LeftOut, Recipe, SampleWindows, View, frame_bytes, frame_views, reading
from .examples import decodable, is_labelled_image, label_map
from .records import DatasetSchema, DatumColumns, Fields, Layout, LayoutName
from .sinks import FEATURES, RECORDS, Format, RecordWriter, features_json

_REASONS_SHOWN = 4
_MOST_STEPS = 200


class _Record(NamedTuple):
    """A record, or one sensor's part of a record. `size` is roughly its bytes, and `lacks_boxes` is as in `View`."""

    fields: Fields
    size: int
    lacks_boxes: bool


class RecordsOutcome(Mergeable):
    """Counts a scene once however many splits list it. `labelled_images` are the frames with an image and 2D boxes.

    `misdated` names the scenes with 3D boxes whose dates are impossible. `lacking_boxes` counts, by scene, the records
    that have a sweep whose points had no boxes to follow.
    """

    records: int = 0
    labelled_images: int = 0
    left_out: dict[str, int] = {}
    misdated: set[str] = set()
    lacking_boxes: dict[str, int] = {}
    training_ids: TrainingIds = msgspec.field(default_factory=TrainingIds)
    tallies = ("left_out", "lacking_boxes")

    def add(self, record: _Record | LeftOut) -> None:
        if isinstance(record, LeftOut):
            self.left_out[record.reason] = self.left_out.get(record.reason, 0) + 1
            return
        self.records += 1
        self.labelled_images += is_labelled_image(record.fields)
        if record.lacks_boxes:
            self.lacking_boxes[record.fields["scene"]] = self.lacking_boxes.get(record.fields["scene"], 0) + 1

    def summary(self, layout: LayoutName) -> list[str]:
        lines = [f"{count(self.records, 'record')} in {layout}/"]
        lines += self._left_out(layout, ": see the table `left_out`")
        if self.lacking_boxes:
            records = f"{count(sum(self.lacking_boxes.values()), 'record')} of {examples(self.lacking_boxes)}"
            lines.append(
                f"Moving objects are smeared in {records}: a sweep has no 3D boxes, and none could be interpolated"
                " because it has no labelled sample to draw on before it or after it"
            )
        return lines + misdated_summary(self.misdated, "Velocities from tracks are")

    def why_no_records(self, layout: LayoutName, options: str, rejected: list[str]) -> str:
        """`options` are as they were typed, and `rejected` the bad items that were skipped."""
        lines = ["there are no records, so no result was saved"]
        lines += self._left_out(layout, f" under {options}:" if options else ":")
        if rejected:
            lines.append(f"Skipped {count(len(rejected), 'bad item')}, such as {min(rejected)}")
        if not self.left_out and not rejected:
            lines.append("The selected scenes have no samples, or their samples no datums.")
        return "\n".join(lines)

    def why_no_label_map(self, layout: LayoutName, schema: DatasetSchema, recipe: Recipe) -> str:
        """With the flags that make every record a labelled image."""
        cameras = [name for name, has in schema.sensors.items() if "image" in has.types and BOXES_2D in has.labels]
        flags = f"--layout frames --sensors {','.join(cameras)} --annotations {BOXES_2D}"
        if any(map(is_autolabel, schema.any_sensor.labels)):
            flags += " --autolabels none"
        flags += " --only-annotated-datums"
        if "image" in recipe.ignore_raw:
            flags += ", and no --ignore-raw-datum image"
        others = f"{self.records - self.labelled_images:,} of {count(self.records, 'record')} are not labelled images"
        cause = others if layout == "frames" else "these records are samples"
        advice = f"For the Object Detection API, export to another folder with {flags}"
        return f"No label_map.pbtxt, since {cause}" + (f". {advice}" if cameras else "")

    def _left_out(self, layout: LayoutName, ending: str) -> list[str]:
        """A line that counts what was left out, and a line for each of the commonest reasons."""
        noun = "datum" if layout == "frames" else "sample"
        reasons = sorted(self.left_out.items(), key=lambda item: (-item[1], item[0]))
        lines = [f"  {count(number, noun)}: {reason}" for reason, number in reasons[:_REASONS_SHOWN]]
        if rest := sum(number for _, number in reasons[_REASONS_SHOWN:]):
            lines.append(f"  {count(rest, noun)}: other reasons")
        return [f"Left out {count(sum(self.left_out.values()), noun)}{ending}", *lines] if lines else []


class RecordsInput(SceneInput, frozen=True, kw_only=True):
    """`schema` is the scene's own after `infer_schema`, and that of all scenes after `unify_schemas`.

    `cloud_sensors` are its lidars and radars, if the recipe names any. `notes` say which classes are dropped.
    """

    schema: DatasetSchema = msgspec.field(default_factory=DatasetSchema)
    cloud_sensors: tuple[str, ...] = ()
    changeable: Changeable | None = None
    notes: tuple[str, ...] = ()

    def identity(self) -> object:
        return super().identity(), self.schema


class RecordsWork(Work[SceneRef, RecordsInput, RecordsOutcome, RecordsOutcome], kw_only=True):
    """A record for each synchronized sample, or for each datum."""

    layout: LayoutName = "samples"
    format: Format = "parquet"
    recipe: Recipe = msgspec.field(default_factory=Recipe)
    shard_size: int = SHARD_BYTES
    changes: Changes = Changes()

    def __post_init__(self) -> None:
        recipe = self.recipe
        if self.layout not in ("samples", "frames") or self.format not in ("parquet", "tfrecord"):
            raise UsageError(f"records are samples or frames, as parquet or tfrecord; not {self.layout}, {self.format}")
        of_frames = Recipe(only_annotated=recipe.only_annotated, ignore_raw=recipe.ignore_raw)
        if self.layout == "frames" and recipe != of_frames:
            raise UsageError("context, accumulation and generated depth need --layout samples")
        if (span := recipe.window(0).stop - recipe.window(0).start) > _MOST_STEPS:
            raise UsageError(f"context and accumulation span {span:,} samples; the limit is {_MOST_STEPS}")

    def require_suited(self, selection: Selection) -> None:
        recipe = self.recipe
        if unselected := [sensor for sensor in recipe.accumulate if not selection.takes_sensor(sensor)]:
            raise UsageError(f"{', '.join(unselected)} is accumulated but is not among --sensors")
        if recipe.follow_boxes and not (recipe.accumulate and selection.takes_labels("bounding_box_3d")):
            raise UsageError("--transform-accumulated-box-points needs --accumulation-context, and bounding_box_3d")

    def spec(self) -> OutputSpec:
        return OutputSpec(
            job="export",
            binding={"--format": self.format, "--layout": self.layout, **given_options(self.recipe, self.changes)},
            settings=as_options(self),
            tables=(LEFT_OUT, RECORDS),
            table_named=table_named,
            describe=partial(card_of, self.layout),
            shard_size=self.shard_size,
            unit_size=max(self.shard_size // len(self.recipe.steps(0)), 1),
        )

    def as_input(self, ref: SceneRef) -> RecordsInput:
        return RecordsInput.of(ref, [type_ for type_ in SENSOR_TYPES if type_ not in self.recipe.ignore_raw])

    def infer_schema(self, inputs: list[RecordsInput]) -> list[RecordsInput]:
        distinct: dict[str, DatasetSchema] = {}  # Scenes that are alike share one object, which is pickled once.

        def with_schema(item: RecordsInput) -> RecordsInput:
            if (scene := readable_scene(item.ref, changes=self.changes)) is None:
                return item
            schema, cloud_sensors = DatasetSchema.of(scene, item.ref.selection), ()
            if self.recipe.accumulate or self.recipe.depth_from:
                datums = (datum for position in range(len(scene)) for datum in scene.sample(position).datums)
                cloud_sensors = tuple(sorted({datum.sensor for datum in datums if datum.type in CLOUD_TYPES}))
            schema = distinct.setdefault(digest(schema), schema)
            changeable = Changeable.of(scene)
            return replace(item, cloud_sensors=cloud_sensors, schema=schema, changeable=changeable)

        return storage.concurrently(with_schema, inputs, inputs[0].ref.folder)

    def unify_schemas(self, inputs: list[RecordsInput]) -> list[RecordsInput]:
        self.require_suited(inputs[0].ref.selection)
        if changeable := [item.changeable for item in inputs if item.changeable]:
            present = {name for item in inputs for name in item.cloud_sensors}
            require_known("lidar or radar", [*self.recipe.accumulate, *self.recipe.depth_from], present)
            require_changeable(self.changes, changeable)
        schema = DatasetSchema.common({item.name: item.schema for item in inputs})
        notes = describe_dropped(self.changes, changeable)
        return [replace(item, cloud_sensors=(), schema=schema, changeable=None, notes=notes) for item in inputs]

    def do(self, unit: Unit[RecordsInput], space: Workspace) -> RecordsOutcome:
        do_without_pandas()
        layout = Layout(self.layout, unit.inputs[0].schema, self.recipe)
        outcome, writer = RecordsOutcome(), RecordWriter(layout, self.format, self.shard_size, unit, space)
        for span in open_scenes(unit, space, changes=self.changes):
            if span.is_first:
                write_rows(scene_rows(span.scene, reading(span.selection, self.recipe)), space)
                outcome.training_ids.add(span.scene.ref.name, numbering_of(span.scene, span.selection))
                if span.scene.seconds_per_tick is None and BOXES_3D in unit.inputs[0].schema.any_sensor.labels:
                    outcome.misdated.add(span.scene.ref.name)
            for record in (self._frames if self.layout == "frames" else self._samples)(span, layout):
                outcome.add(record)
                if isinstance(record, LeftOut):
                    space.table(LEFT_OUT).add([record])
                else:
                    writer.add(record.fields, record.size, record.fields["sensor"] if self.layout == "frames" else None)
        writer.finish_shard()
        return outcome

    def finalize(self, done: list[Done[RecordsInput]], run: Run) -> PendingCommit:
        outcome, first = RecordsOutcome().merge(self.results_of(done)), done[0].unit.inputs[0]
        if not outcome.records:
            problems = list({str(problem) for each in done for problem in each.receipt.problems})
            options = as_typed(given_options(first.ref.selection, self.recipe))
            return PendingCommit.refusal(DataError(outcome.why_no_records(self.layout, options, problems)))
        documents = {FEATURES: features_json(self.layout, self.format, first.schema, self.recipe, self.changes)}
        summary = outcome.summary(self.layout)
        if self.format == "tfrecord" and (classes := dict(first.schema.classes.get(BOXES_2D, ()))):
            # The Object Detection API takes every record for a labelled image, and would learn that others are empty.
            if outcome.labelled_images == outcome.records:
                documents["label_map.pbtxt"] = label_map(classes)
            else:
                summary.append(outcome.why_no_label_map(self.layout, first.schema, self.recipe))
        pending = PendingCommit.staging(documents, ["\n".join(summary), *first.notes], run)
        return pending.merge([keep_training_ids(outcome.training_ids, run)])

    def _frames(self, span: Span, layout: Layout) -> Iterator[_Record | LeftOut]:
        for found in frame_views(span, self.recipe):
            if isinstance(found, LeftOut):
                yield found
                continue
            (sample, view), scene = found, span.scene
            with scene.guard(view.frame.datum.type, sample.position, view.frame.datum.sensor):
                part = self._part(scene, view, layout.datums[""])
                yield part._replace(fields=_keys(scene, sample) | part.fields)

    def _samples(self, span: Span, layout: Layout) -> Iterator[_Record | LeftOut]:
        def part_of(view: View) -> _Record:
            return self._part(span.scene, view, layout.datums[view.frame.datum.sensor.lower()])

        for found in SampleWindows(span, self.recipe, part_of):
            if isinstance(found, LeftOut):
                yield found
                continue
            sample, steps = found
            parts = {
                name: steps[step][sensor] for name, (sensor, step) in layout.slots.items() if sensor in steps[step]
            }
            keys = _keys(span.scene, sample) | {"timestamp": sample.timestamp}
            yield _Record(
                keys | {name: part.fields for name, part in parts.items()},
                sum(part.size for part in parts.values()),
                any(part.lacks_boxes for part in parts.values()),
            )

    def _part(self, scene: Scene, view: View, columns: DatumColumns) -> _Record:
        """A datum's fields, as the format can hold them."""
        if self.format == "tfrecord" and isinstance(view.payload, ImageFile):
            view.frame = dataclasses.replace(view.frame, payload=decodable(view.payload))
        depth_bytes = view.depth.pixels.nbytes + view.depth.values.nbytes if view.depth else 0
        return _Record(columns.row(scene, view), frame_bytes(view.frame) + depth_bytes, view.lacks_boxes)


def _keys(scene: Scene, sample: Sample) -> Fields:
    return {"scene": scene.ref.name, "sample": sample.position, "token": sample.token}
