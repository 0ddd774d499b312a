"""How each layout gives its records to the export reader, which sees them all in the form of `frames` or `samples`."""

from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa

from ..errors import DataError
from ..model.camera import Calibration, Camera
from ..model.labels import split_label_name
from ..model.pose import Pose
from ..storage import urls
from ..tables import catalog
from ..tables.labels import label_table
from ..tables.payloads import PAYLOAD_TABLES
from ..work.manifest import File, read_listed
from .arrays import Fields, fields_at, objects_in
from .decoding import decode_datum
from .description import FEATURES, Description
from .examples import Examples
from .recipe import Recipe
from .records import DatumColumns, Layout, kind_of_label, placement, struct
from .schema import DatasetSchema, SensorSchema
from .shards import ShardReader
from .sinks import RECORDS

KEYS = ("split", "scene", "sample", "sensor")


class RecordReader:
    """The `samples` and `frames` layouts, in either format."""

    index_table = RECORDS.name

    def __init__(self, shards: ShardReader, described: File) -> None:
        try:
            self.description = msgspec.json.decode(read_listed(shards.out, described), type=Description)
        except msgspec.DecodeError as error:
            raise DataError(f"is not a description of records: {error}", urls.join(shards.out, FEATURES)) from error
        self._shards = shards
        self._layout = Layout(self.description.layout, DatasetSchema(self.description.sensors), self.description.recipe)
        self._files = {file.path: file for file in shards.manifest.shards(self.description.layout)}

    @cached_property
    def _examples(self) -> Examples:
        return Examples(self._layout)

    def places(self, file: File) -> pa.Table:
        """The keys of the records that a shard of the index lists, and where each one is."""
        listed = self._shards.whole(file)
        return listed.drop_columns("shard").append_column("shard", listed["shard"].dictionary_encode())

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields | None:
        """The record at a place. With `sensor`, only that datum of a sample."""
        shard, slots = self._files[place["shard"]], self._layout.slots
        url = urls.join(self._shards.out, shard.path)
        if sensor is not None and slots:
            slots = {column: slot for column, slot in slots.items() if slot == (sensor.lower(), 0)}
        if self.description.format == "tfrecord":
            data = self._shards.record(shard, place["position"])
            row = self._examples.parse(data, url)
        else:
            columns = None if slots is self._layout.slots else (*KEYS[:3], *slots)
            row = self._shards.row(shard, place["position"], columns)
        keys = {name: row[name] for name in KEYS[:3]}
        if any(place[name] != value for name, value in keys.items()):
            raise DataError(f"does not have the records that {file.path} lists", url)
        if self.description.layout == "frames":
            return keys | decode_datum(row, self._layout.datums[""])
        found = {
            column: row[column]
            and keys | {"sample": row["sample"] + step} | decode_datum(row[column], self._layout.datums[name])
            for column, (name, step) in slots.items()
        }
        return keys | {"timestamp": row["timestamp"]} | found if sensor is None else next(iter(found.values()), None)


class TableReader:
    """The `tables` layout, and what `index` writes. A record is a row of `datums`, joined to its data and labels."""

    index_table = catalog.DATUMS.name

    def __init__(self, shards: ShardReader) -> None:
        self._shards = shards
        self._columns: dict[tuple[str, ...], DatumColumns] = {}

    def places(self, file: File) -> pa.Table:
        listed = self._shards.whole(file, KEYS)
        return listed.append_column("position", pa.array(np.arange(len(listed))))

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields:
        datum, split = self._shards.row(file, place["position"]), place["split"]
        keys = {name: datum[name] for name in KEYS[1:]}
        type_, labels = datum["sensor_type"], (*datum["annotations"], *datum["autolabels"])
        if (columns := self._columns.get((type_, *labels))) is None:
            columns = self._columns[type_, *labels] = DatumColumns(SensorSchema({type_}, set(labels)), Recipe())
        payloads = self._shards.matching(PAYLOAD_TABLES[type_].name, split, **keys)
        content = fields_at(payloads, 0) if payloads else {}
        row = datum | placement(_pose(datum, "pose_"), self._calibration(split, datum))
        head = {name: datum[name] for name in KEYS[:3]}
        if content.get("url"):
            head["url"] = content["url"]
        elif content:
            row[type_] = content
        for label, column in columns.labels.items():
            row[column] = self._labels(label, split, keys)
        return head | decode_datum(row, columns)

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
