"""How each layout gives its records to the export reader, which sees them all in the form of `frames` or `samples`."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from ..dgp.scene import Calibration
from ..errors import DataError
from ..geometry import Transform
from ..schema.records import record_of
from ..storage import urls
from ..tables import catalog
from ..tables.payloads import PAYLOAD_TABLES
from ..work.manifest import File, read_listed
from .decoding import decode_datum
from .description import FEATURES, Description
from .examples import Examples
from .flat import Flat, Node, node
from .recipe import Recipe
from .records import DatumColumns, Layout, kind_of_label, placement, struct
from .shape import Offer, Shape
from .shards import Shards
from .sinks import RECORDS

KEYS = ("split", "scene", "sample", "sensor")
Item = dict[str, Any]


def _regathered(root: Node, row: Item) -> Item:
    flat: Flat = {}
    root.flatten([row], flat)
    return root.gather(flat)


class RecordSource:
    """The `samples` and `frames` layouts, in either format."""

    index_table = RECORDS.name

    def __init__(self, shards: Shards, described: File) -> None:
        try:
            self.description = msgspec.json.decode(read_listed(shards.out, described), type=Description)
        except msgspec.DecodeError as error:
            raise DataError(f"is not a description of records: {error}", urls.join(shards.out, FEATURES)) from error
        self._shards = shards
        self._layout = Layout(self.description.layout, Shape(self.description.sensors), self.description.recipe)
        self._examples = Examples(self._layout)
        self._files = {file.path: file for file in shards.manifest.shards(self.description.layout)}

    def places(self, file: File) -> pa.Table:
        """The keys of the records that a shard of the index lists, and where each one is."""
        listed = self._shards.whole(file)
        return listed.drop_columns("shard").append_column("shard", listed["shard"].dictionary_encode())

    def fetch(self, file: File, place: Item, sensor: str | None = None) -> Item | None:
        """The record at a place. With `sensor`, only that datum of a sample."""
        shard, slots = self._files[place["shard"]], self._layout.slots
        url = urls.join(self._shards.out, shard.path)
        if sensor is not None and slots:
            slots = {column: slot for column, slot in slots.items() if slot == (sensor.lower(), 0)}
        if self.description.format == "tfrecord":
            data = self._shards.record(shard, place["position"])
            row = self._examples.root.gather(self._examples.parse(data, url))
        else:
            columns = None if slots is self._layout.slots else (*KEYS[:3], *slots)
            row = _regathered(self._examples.root, self._shards.row(shard, place["position"], columns))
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


class TableSource:
    """The `tables` layout, and what `index` writes. A record is a row of `datums`, joined to its data and labels."""

    index_table = catalog.DATUMS.name

    def __init__(self, shards: Shards) -> None:
        self._shards = shards
        self._plans: dict[tuple[str, ...], tuple[DatumColumns, Node]] = {}

    def places(self, file: File) -> pa.Table:
        listed = self._shards.whole(file, KEYS)
        return listed.append_column("position", pa.array(np.arange(len(listed))))

    def fetch(self, file: File, place: Item, sensor: str | None = None) -> Item:
        datum, split = self._shards.row(file, place["position"]), place["split"]
        keys = {name: datum[name] for name in KEYS[1:]}
        type_, labels = datum["sensor_type"], (*datum["annotations"], *datum["autolabels"])
        if (plan := self._plans.get((type_, *labels))) is None:
            columns = DatumColumns(Offer({type_}, set(labels)), Recipe())
            plan = self._plans[type_, *labels] = columns, node("", struct(columns.columns))
        columns, root = plan
        content = next(iter(self._shards.matching(PAYLOAD_TABLES[type_].name, split, **keys)), {"url": None})
        is_embedded = "file" in content and content["url"] is None
        row = datum | placement(_transform(datum, "pose_"), self._calibration(split, datum))
        row[type_] = content if is_embedded else None
        for label, column in columns.labels.items():
            model, kind = label.rpartition("/")[0], kind_of_label(label)
            table = catalog.label_table(kind, bool(model)).name
            found = self._shards.matching(table, split, **keys, **({"model": model} if model else {}))
            row[column] = found if kind.message else next(iter(found), None)
        head = {name: datum[name] for name in KEYS[:3]} | ({"url": content["url"]} if content["url"] else {})
        return head | decode_datum(_regathered(root, row), columns)

    def _calibration(self, split: str, datum: Item) -> Calibration:
        keys = {"scene": datum["scene"], "calibration_key": datum["calibration_key"]}
        for row in self._shards.matching(catalog.CALIBRATIONS.name, split, **keys):
            if row["sensor"].lower() == datum["sensor"].lower():
                values = {column.name: row[column.name] for column in catalog.INTRINSICS}
                camera = None if row["fx"] is None else record_of("dgp.proto.CameraIntrinsics", values)
                return Calibration(row["sensor"], _transform(row, ""), camera)
        return Calibration(datum["sensor"], None, None)


def _transform(row: Item, prefix: str) -> Transform | None:
    return None if row[f"{prefix}x"] is None else Transform(*(row[prefix + name] for name in Transform._fields))
