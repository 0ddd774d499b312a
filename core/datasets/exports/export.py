"""Reads an output of `export`, `index` or `waymo grids` back as NumPy arrays, whatever its layout and format."""

import operator
import os
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from more_itertools import flatten

from ... import storage
from ...columns import Table
from ...dgp.kinds import kind_named
from ...dgp.selection import require_known
from ...errors import DataError, UsageError
from ...export import records
from ...export.assembly import Recipe
from ...export.examples import Examples
from ...export.records import DatasetSchema, DatumColumns, Fields, Layout, SensorSchema, fields_at
from ...export.sinks import FEATURES, RECORDS, Description
from ...merging import grouped
from ...model.camera import DISTORTION, Calibration, Camera, SparseDepth
from ...model.images import read_image
from ...model.labels import split_label_name
from ...model.pose import Pose
from ...storage import urls
from ...tables import catalog
from ...tables.files import CLOUDS, PAYLOAD_TABLES, label_table, object_columns
from ...tables.listed import open_output, parquet_tables
from ...waymo.grids import ARRAYS, GridLayout
from ...work.manifest import File, read_listed
from .shards import Columns, ShardReader

Wanted = frozenset[str] | None
"""Fields of a datum. `None` means all."""

IDENTITY = ("sensor", "sensor_type", "timestamp", "file")
"""What every datum comes with, whatever is asked for."""
POINT_FIELDS = ("point_cloud", "extra_channels", "channels", "velocity", "covariance")

KEYS = ("split", "scene", "sample", "sensor")
_SAMPLE_KEYS = KEYS[:3]
_DECODED = {
    "image": ("rgb", "encoded"),
    "file_datum": ("encoded",),
    **dict.fromkeys(CLOUDS, POINT_FIELDS),
}

_GRIDS_JOB = "waymo grids"
_AGES = "accumulation_offset_t"


def _fields_by_column(datum: DatumColumns) -> dict[str, tuple[str, ...]]:
    labels = {column: (label,) for label, column in datum.labels.items()}
    return {column.name: (labels | _DECODED).get(column.name, (column.name,)) for column in datum.columns}


def stored_columns(datum: DatumColumns, wanted: Wanted) -> list[str]:
    """The columns that it takes to decode these fields."""
    return [
        column
        for column, fields in _fields_by_column(datum).items()
        if wanted is None or column in IDENTITY or not wanted.isdisjoint(fields)
    ]


def choose_fields(names: Sequence[str], datums: dict[str, DatumColumns], has_token: bool = False) -> dict[str, Wanted]:
    """What the names ask of each datum. `datums` go by their column, which is empty where a record is one datum.

    A name is a field, of every datum that has it; a column, for all of its fields; or `<column>.<field>`.
    """
    offered = {column: set(flatten(_fields_by_column(datum).values())) for column, datum in datums.items()}
    meanings: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for column, fields in offered.items():
        for field in fields:
            for name in (field, column, f"{column}.{field}", f"{column}/{field}") if column else (field,):
                meanings[name.lower()].append((column, field))
    meanings |= {key: [] for key in (*_SAMPLE_KEYS, "timestamp", *([catalog.TOKEN.name] if has_token else ()))}
    if unknown := [name for name in names if name.lower() not in meanings]:
        raise UsageError(f"no field named {unknown[0]}; {_what_there_is(unknown[0], offered)}")
    chosen = grouped(flatten(meanings[name.lower()] for name in names))
    return {column: frozenset(chosen.get(column, ())) for column in datums if column in chosen or not column}


def _what_there_is(name: str, offered: dict[str, set[str]]) -> str:
    column = name.lower().replace("/", ".").partition(".")[0]
    if column and column in offered:
        return f"{column} has: {', '.join(sorted(offered[column]))}"
    columns, fields = ", ".join(sorted(offered)), ", ".join(sorted(set(flatten(offered.values()))))
    return f"a record has: {fields}" if "" in offered else f"a record has: {columns}; and they have: {fields}"


def decode_datum(row: Fields, columns: DatumColumns, wanted: Wanted = None) -> Fields:
    """`row` is as either format's reader gives it: see `arrays`. It needs only the columns of the wanted fields."""

    def wants(field: str) -> bool:
        return wanted is None or field in wanted

    type_, path = row["sensor_type"], row["file"]
    datum = {name: row[name] for name in IDENTITY}
    for name, shape in records.MATRICES.items():
        if wants(name) and (name != "intrinsics" or type_ == "image"):
            datum[name] = None if row[name] is None else row[name].reshape(shape)
    content = row.get(type_)
    if type_ == "image":
        if wants("distortion"):
            stored = row["distortion"]
            datum["distortion"] = None if stored is None else dict(zip(DISTORTION, stored.tolist(), strict=True))
        if wants("rgb"):
            datum["rgb"] = content and np.require(read_image(content["encoded"], path).rgb(), requirements="W")
        if wants("generated_depth") and "generated_depth" in row:
            datum["generated_depth"] = row["generated_depth"] and SparseDepth(**row["generated_depth"]).dense()
    if type_ in CLOUDS:
        if any(map(wants, POINT_FIELDS)):
            arrays = records.cloud_arrays(type_, CLOUDS[type_].cloud(content) if content else None, wants)
            datum |= {name: array for name, array in arrays.items() if wants(name)}
        if wants(_AGES) and _AGES in row:
            datum[_AGES] = row[_AGES]
    elif wants("encoded"):
        datum["encoded"] = content and content["encoded"]
    for label in filter(wants, columns.labels):
        kind, found = kind_named(label), row[columns.labels[label]]
        if found and kind.decode:
            encoded = found["encoded"]
            found["values"] = encoded and records.dense_values(kind, found["file"], encoded, found.get("classes"))
        datum[label] = found
    return datum


class _ListedRecords:
    """Records in either format, which the table `records` lists."""

    index_table = RECORDS.name

    def __init__(self, shards: ShardReader, layout: Layout, format_: str) -> None:
        self._shards, self._layout = shards, layout
        self._examples = Examples(layout) if format_ == "tfrecord" else None
        self._files = {file.path: file for file in shards.manifest.shards(layout.table.name)}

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

    def _row(self, file: File, place: Fields, columns: Columns) -> Fields:
        shard = self._files[place["shard"]]
        url = urls.join(self._shards.out, shard.path)
        if self._examples:
            row = self._examples.parse(self._shards.record(shard, place["position"], place["end"]), url, columns)
        else:
            row = self._shards.row(shard, place, columns)
        if columns is None and any(place[name] != row[name] for name in _SAMPLE_KEYS):
            raise DataError(f"does not have the records that {file.path} lists", url)
        return row


class GridReader(_ListedRecords):
    """What `waymo grids` writes."""

    def __init__(self, shards: ShardReader, format_: str, fields: Sequence[str] | None) -> None:
        super().__init__(shards, GridLayout(), format_)
        wanted = list(ARRAYS) if fields is None else [name.lower() for name in fields]
        require_known("field", wanted, ["split", "scenario_id", *ARRAYS])
        self._names = tuple(name for name in ARRAYS if name in wanted)

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields | None:
        if sensor is not None:
            return None
        row = self._row(file, place, ("scenario_id", *self._names))
        arrays = {name: row[name] and ARRAYS[name].decode(row[name], place["shard"]) for name in self._names}
        return {"split": place["split"], "scenario_id": row["scenario_id"], **arrays}


class RecordReader(_ListedRecords):
    """The `samples` and `frames` layouts, in either format."""

    def __init__(self, shards: ShardReader, described: File, fields: Sequence[str] | None) -> None:
        try:
            self.description = msgspec.json.decode(read_listed(shards.out, described), type=Description)
        except msgspec.DecodeError as error:
            raise DataError(f"is not a description of records: {error}", urls.join(shards.out, FEATURES)) from error
        schema, revision = DatasetSchema(self.description.sensors), self.description.revision
        layout = Layout(self.description.layout, schema, self.description.recipe, revision)
        super().__init__(shards, layout, self.description.format)
        self._datums = dict(self._layout.places())
        self._wanted: Mapping[str, Wanted] = dict.fromkeys(self._datums)
        self._columns: Columns = None
        self._of_sample = [*([catalog.TOKEN.name] if revision else ()), *(["timestamp"] if self._layout.slots else ())]
        if fields is not None:
            self._wanted = choose_fields(fields, self._datums, has_token=bool(revision))
            self._of_sample = [name for name in self._of_sample if name in map(str.lower, fields)]
            self._columns = (*self._of_sample, *self._stored(self._wanted))

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields | None:
        """The record at a place. With `sensor`, only that datum of a sample."""
        wanted, columns, slots = self._wanted, self._columns, self._layout.slots
        if sensor is not None and slots:
            own = (column for column, slot in slots.items() if slot == (sensor.lower(), 0))
            wanted = {column: wanted.get(column, frozenset()) for column in own}
            columns = self._stored(wanted)
        row = self._row(file, place, columns)
        keys = {name: place[name] for name in _SAMPLE_KEYS}
        of_sample = {name: row[name] for name in self._of_sample} if sensor is None or not slots else {}
        if self.description.layout == "frames":
            return keys | of_sample | decode_datum(row, self._datums[""], wanted[""])
        found = {
            column: row[column]
            and keys
            | {"sample": place["sample"] + slots[column].step}
            | decode_datum(row[column], self._datums[column], fields)
            for column, fields in wanted.items()
        }
        return keys | of_sample | found if sensor is None else next(iter(found.values()), None)

    def _stored(self, wanted: Mapping[str, Wanted]) -> tuple[str, ...]:
        return tuple(
            f"{column}.{name}" if column else name
            for column, fields in wanted.items()
            for name in stored_columns(self._datums[column], fields)
        )


class TableReader:
    """The `tables` layout, and what `index` writes. A record is a row of `datums`, joined to its data and labels."""

    index_table = catalog.DATUMS.name

    def __init__(self, shards: ShardReader, fields: Sequence[str] | None) -> None:
        self._shards = shards
        self._empty: dict[str, pa.Table] = {}
        self._columns: dict[tuple[str, ...], DatumColumns] = {}
        self._wanted: Wanted = None if fields is None else choose_fields(fields, {"": self._any_datum()})[""]

    def _any_datum(self) -> DatumColumns:
        """The columns of all the types and labels that there are."""

        def schema_of(file: File) -> SensorSchema:
            types, *labels = self._shards.whole(file, ("sensor_type", "annotations", "autolabels")).columns
            names = {name for column in labels for name in column.combine_chunks().flatten().unique().to_pylist()}
            return SensorSchema(set(types.unique().to_pylist()), names)

        schemas = storage.concurrently(schema_of, self._shards.manifest.shards(self.index_table), self._shards.out)
        return DatumColumns(SensorSchema().merge(schemas), Recipe())

    def places(self, file: File) -> pa.Table:
        listed = self._shards.whole(file, KEYS)
        return listed.append_column("position", pa.array(np.arange(len(listed))))

    def fetch(self, file: File, place: Fields, sensor: str | None = None) -> Fields:
        datum, split = self._shards.row(file, place), place["split"]
        keys = {name: datum[name] for name in KEYS[1:]}
        type_, labels = datum["sensor_type"], (*datum["annotations"], *datum["autolabels"])
        if (columns := self._columns.get((type_, *labels))) is None:
            columns = self._columns[type_, *labels] = DatumColumns(SensorSchema({type_}, set(labels)), Recipe())
        needed = stored_columns(columns, self._wanted)
        payloads = self._shards.matching(PAYLOAD_TABLES[type_].name, split, **keys) if type_ in needed else None
        content = fields_at(payloads, 0) if payloads else {}
        row = datum | records.placement(_pose(datum, "pose_"), self._calibration(split, datum))
        head = {name: datum[name] for name in _SAMPLE_KEYS}
        if content.get("url"):
            head["url"] = content["url"]
        elif content:
            row[type_] = content
        for label, column in columns.labels.items():
            if column in needed:
                row[column] = self._labels(label, split, keys)
        return head | decode_datum(row, columns, self._wanted)

    def _labels(self, label: str, split: str, keys: Fields) -> Fields | None:
        model, kind = split_label_name(label)[0], kind_named(label)
        table = label_table(kind, bool(model))
        found = self._shards.matching(table.name, split, **keys, **({"model": model} if model else {}))
        if kind.read_objects:
            names = [column.name for column in object_columns(kind, bool(model))]
            return records.objects_in(found or self._no_rows(table), names)
        if not found:
            return None
        fields = fields_at(found, 0)
        return {name: fields.get(name) for name in ("file", "encoded", *(column.name for column in kind.columns))}

    def _no_rows(self, table: Table) -> pa.Table:
        """With the columns that were stored, which an earlier release had fewer of."""
        if table.name not in self._empty:
            stored = self._shards.manifest.shards(table.name)
            schema = self._shards.footer(stored[0]).schema.to_arrow_schema() if stored else table.schema
            self._empty[table.name] = schema.empty_table()
        return self._empty[table.name]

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


class Export:
    """A sequence of the layout's samples, frames or motion scenarios, by split, scene, sample and sensor.

    It has one split of the result that the manifest in `out` lists now, or all. If a later run replaces a shard,
    reading that shard is an error. Only `fields` are decoded, such as `["camera_front.rgb", "lidar"]`. `[i]` and
    iteration give `transform(record)`.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        split: str | None = None,
        *,
        fields: Iterable[str] | None = None,
        transform: Callable[[Fields], object] | None = None,
    ) -> None:
        out, manifest = open_output(out, "an export")
        if manifest.job not in ("export", "index", _GRIDS_JOB):
            raise UsageError(f"{out} is the output of `{manifest.job}`, not of `export`, `index` or `{_GRIDS_JOB}`")
        if manifest.binding.get("--format") == "dgp":
            raise UsageError(f"{out} is a DGP dataset; open it with a dataset class, such as SynchronizedSceneDataset")
        self.out, self.manifest, self.transform = out, manifest, transform
        self.fields = None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
        self.layout = "grids" if manifest.job == _GRIDS_JOB else str(manifest.binding.get("--layout", "tables"))
        self.format = str(manifest.binding.get("--format", "parquet"))
        self.split = split and split.lower()
        in_every_split = manifest.shards("grids" if self.layout == "grids" else "scenes")
        self.splits = sorted({urls.name(file.path).partition("-")[0] for file in in_every_split})
        require_known("split", [self.split] if self.split else None, self.splits)
        self._shards = ShardReader(out, manifest)
        described = next((file for file in manifest.files if file.path == FEATURES), None)
        if self.layout == "grids":
            self._reader = GridReader(self._shards, self.format, self.fields)
        elif described:
            self._reader = RecordReader(self._shards, described, self.fields)
        else:
            self._reader = TableReader(self._shards, self.fields)
        self._listings = [file for file in manifest.shards(self._reader.index_table, self.split) if file.rows]
        self._length = sum(file.rows for file in self._listings)

    def __repr__(self) -> str:
        return f"Export({self.out!r}: {len(self)} records, {self.layout} in {self.format})"

    @cached_property
    def _index(self) -> pa.Table:
        places = storage.concurrently(self._reader.places, self._listings, self.out)
        numbered = [part.append_column("listing", pa.array(np.full(len(part), n))) for n, part in enumerate(places)]
        return pa.concat_tables(numbered).sort_by([(name, "ascending") for name in KEYS]).combine_chunks()

    def _place(self, position: int) -> Fields:
        return self._index.slice(position, 1).to_pylist()[0]

    def _fetch(self, place: Fields, sensor: str | None = None) -> Any:
        return self._reader.fetch(self._listings[place["listing"]], place, sensor)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.out} has {len(self):,} records, and none at {index}")
        record = self._fetch(self._place(index % len(self)))
        return record if self.transform is None else self.transform(record)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def keys(self) -> list[Fields]:
        """The split, scene, sample and sensor of each record, without reading any."""
        return self._index.select(KEYS).to_pylist() if self._listings else []

    def _places(self, scene: str, sample: int) -> list[Fields]:
        def key(position: int) -> tuple[str | int, ...]:
            return tuple(self._index[name][position].as_py() for name in _SAMPLE_KEYS)

        rows = range(len(self))
        for split in self.splits:
            wanted = split, scene, sample
            if found := rows[bisect_left(rows, wanted, key=key) : bisect_right(rows, wanted, key=key)]:
                return [self._place(position) for position in found]
        raise KeyError(f"{self.out} has no record of sample {sample} of the scene {scene!r}")

    def sample(self, scene: str, sample: int) -> Fields:
        """The record of a sample. In the other layouts it is put together, with a frame for each lower-case sensor."""
        places = self._places(scene, sample)
        if self.layout in ("samples", "grids"):
            return self._fetch(places[0])
        frames = {place["sensor"].lower(): self._fetch(place) for place in places}
        return {name: places[0][name] for name in _SAMPLE_KEYS} | frames

    def frame(self, scene: str, sample: int, sensor: str) -> Fields:
        """One sensor's part of a sample. It costs one row group of sensor data, or one TFRecord."""
        for place in self._places(scene, sample):
            if (place["sensor"] or sensor).lower() == sensor.lower() and (found := self._fetch(place, sensor)):
                return found
        raise KeyError(f"sample {sample} of the scene {scene!r} has no frame of {sensor} in {self.out}")

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """All of a Parquet table, such as `ontologies` or `bounding_box_3d`, in memory."""
        require_known("table", [name], parquet_tables(self.manifest.files))
        files = self.manifest.shards(name.lower(), self.split)
        parts = storage.concurrently(lambda file: self._shards.whole(file, columns), files, self.out)
        return pa.concat_tables(parts or [self._shards.whole(self.manifest.shards(name.lower())[0], columns)[:0]])


open_export = Export
