"""How each layout gives its records to the export reader, which sees them all in the form of `frames` or `samples`."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa

from ... import storage
from ...errors import DataError
from ...export.arrays import Fields, fields_at, objects_in
from ...export.description import FEATURES, Description
from ...export.examples import Examples
from ...export.recipe import Recipe
from ...export.records import DatumColumns, Layout, kind_of_label, placement, struct
from ...export.schema import DatasetSchema, SensorSchema
from ...export.sinks import RECORDS
from ...model.camera import Calibration, Camera
from ...model.labels import split_label_name
from ...model.pose import Pose
from ...storage import urls
from ...tables import catalog
from ...tables.labels import label_table
from ...tables.payloads import PAYLOAD_TABLES
from ...work.manifest import File, read_listed
from .decoding import decode_datum
from .fields import Wanted, choose_fields, stored_columns
from .shards import Columns, ShardReader

KEYS = ("split", "scene", "sample", "sensor")


class RecordReader:
    """The `samples` and `frames` layouts, in either format."""

    index_table = RECORDS.name

    def __init__(self, shards: ShardReader, described: File, fields: Sequence[str] | None) -> None:
        try:
            self.description = msgspec.json.decode(read_listed(shards.out, described), type=Description)
        except msgspec.DecodeError as error:
            raise DataError(f"is not a description of records: {error}", urls.join(shards.out, FEATURES)) from error
        self._shards = shards
        self._layout = Layout(self.description.layout, DatasetSchema(self.description.sensors), self.description.recipe)
        self._files = {file.path: file for file in shards.manifest.shards(self.description.layout)}
        self._datums = dict(self._layout.places())
        self._wanted: Mapping[str, Wanted] = dict.fromkeys(self._datums)
        self._columns: Columns = None
        if fields is not None:
            self._wanted = choose_fields(fields, self._datums)
            has_time = self._layout.slots and "timestamp" in map(str.lower, fields)
            self._columns = (*(["timestamp"] if has_time else ()), *self._stored(self._wanted))

    @cached_property
    def _examples(self) -> Examples:
        return Examples(self._layout)

    def places(self, file: File) -> pa.Table:
        """The keys of the records that a shard of the index lists, and where each one is.

        A TFRecord's `end` is where the next one starts. A shard's records are listed together and in order.
        """
        listed = self._shards.whole(file)
        shards = listed["shard"].combine_chunks().dictionary_encode()
        numbers, starts = shards.indices.to_numpy(), listed["position"].to_numpy()
        ends = np.array([self._files[path].bytes for path in shards.dictionary.to_pylist()], np.int64)[numbers]
        ends[:-1] = np.where(numbers[:-1] == numbers[1:], starts[1:], ends[:-1])
        return listed.drop_columns("shard").append_column("shard", shards).append_column("end", pa.array(ends))

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields | None:
        """The record at a place. With `sensor`, only that datum of a sample."""
        wanted, columns, slots = self._wanted, self._columns, self._layout.slots
        if sensor is not None and slots:
            own = (column for column, slot in slots.items() if slot == (sensor.lower(), 0))
            wanted = {column: wanted.get(column, frozenset()) for column in own}
            columns = self._stored(wanted)
        row = self._row(file, place, columns)
        keys = {name: place[name] for name in KEYS[:3]}
        if self.description.layout == "frames":
            return keys | decode_datum(row, self._datums[""], wanted[""])
        found = {
            column: row[column]
            and keys
            | {"sample": place["sample"] + slots[column].step}
            | decode_datum(row[column], self._datums[column], fields)
            for column, fields in wanted.items()
        }
        if sensor is not None:
            return next(iter(found.values()), None)
        return keys | ({"timestamp": row["timestamp"]} if columns is None or "timestamp" in columns else {}) | found

    def _stored(self, wanted: Mapping[str, Wanted]) -> tuple[str, ...]:
        return tuple(
            f"{column}.{name}" if column else name
            for column, fields in wanted.items()
            for name in stored_columns(self._datums[column], fields)
        )

    def _row(self, file: File, place: Fields, columns: Columns) -> Fields:
        shard = self._files[place["shard"]]
        url = urls.join(self._shards.out, shard.path)
        if self.description.format == "tfrecord":
            row = self._examples.parse(self._shards.record(shard, place["position"], place["end"]), url, columns)
        else:
            row = self._shards.row(shard, place["position"], columns)
        if columns is None and any(place[name] != row[name] for name in KEYS[:3]):
            raise DataError(f"does not have the records that {file.path} lists", url)
        return row


class TableReader:
    """The `tables` layout, and what `index` writes. A record is a row of `datums`, joined to its data and labels."""

    index_table = catalog.DATUMS.name

    def __init__(self, shards: ShardReader, fields: Sequence[str] | None) -> None:
        self._shards = shards
        self._columns: dict[tuple[str, ...], DatumColumns] = {}
        self._wanted: Wanted = None if fields is None else choose_fields(fields, {"": self._any_datum()})[""]

    def _any_datum(self) -> DatumColumns:
        """The columns of all the types and labels that there are."""

        def schema_of(file: File) -> SensorSchema:
            types, *labels = self._shards.whole(file, ("sensor_type", "annotations", "autolabels")).columns
            names = {name for column in labels for name in column.combine_chunks().flatten().unique().to_pylist()}
            return SensorSchema(set(types.unique().to_pylist()), names)

        schemas = storage.concurrently(schema_of, self._shards.manifest.shards(self.index_table), self._shards.out)
        return DatumColumns(SensorSchema().absorb(schemas), Recipe())

    def places(self, file: File) -> pa.Table:
        listed = self._shards.whole(file, KEYS)
        return listed.append_column("position", pa.array(np.arange(len(listed))))

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields:
        datum, split = self._shards.row(file, place["position"]), place["split"]
        keys = {name: datum[name] for name in KEYS[1:]}
        type_, labels = datum["sensor_type"], (*datum["annotations"], *datum["autolabels"])
        if (columns := self._columns.get((type_, *labels))) is None:
            columns = self._columns[type_, *labels] = DatumColumns(SensorSchema({type_}, set(labels)), Recipe())
        needed = stored_columns(columns, self._wanted)
        payloads = self._shards.matching(PAYLOAD_TABLES[type_].name, split, **keys) if type_ in needed else None
        content = fields_at(payloads, 0) if payloads else {}
        row = datum | placement(_pose(datum, "pose_"), self._calibration(split, datum))
        head = {name: datum[name] for name in KEYS[:3]}
        if content.get("url"):
            head["url"] = content["url"]
        elif content:
            row[type_] = content
        for label, column in columns.labels.items():
            if column in needed:
                row[column] = self._labels(label, split, keys)
        return head | decode_datum(row, columns, self._wanted)

    def _labels(self, label: str, split: str, keys: Fields) -> Fields | None:
        model, kind = split_label_name(label)[0], kind_of_label(label)
        table = label_table(kind, bool(model))
        found = self._shards.matching(table.name, split, **keys, **({"model": model} if model else {}))
        names = [column.name for column in kind.columns]
        if kind.read_objects:
            return objects_in(found or pa.schema(struct(kind.columns)).empty_table(), names)
        if not found:
            return None
        fields = fields_at(found, 0)
        return {name: fields.get(name) for name in ("file", "encoded", *names)}

    def _calibration(self, split: str, datum: Fields) -> Calibration:
        keys = {"scene": datum["scene"], "calibration_key": datum["calibration_key"]}
        found = self._shards.matching(catalog.CALIBRATIONS.name, split, **keys)
        for row in found.to_pylist() if found else ():
            if row["sensor"].lower() == datum["sensor"].lower():
                values = {column.name: row[column.name] for column in catalog.INTRINSICS}
                return Calibration(row["sensor"], _pose(row, ""), None if row["fx"] is None else Camera(**values))
        return Calibration(datum["sensor"])


def _pose(row: Fields, prefix: str) -> Pose | None:
    return None if row[f"{prefix}x"] is None else Pose(*(row[prefix + name] for name in Pose._fields))
