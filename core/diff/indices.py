"""The two sides of `diff`: an index that is read a few scenes at a time, and the table `changes` that they give."""

import sys
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, NamedTuple, Self

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .. import storage
from ..columns import INT32, INT64, SCENE, TEXT, Column, Row, Table, column
from ..errors import DataError, UsageError
from ..evaluate.matches import BOX_COLUMNS
from ..model.labels import BOXES_2D, BOXES_3D
from ..storage import urls
from ..storage.files import Files
from ..storage.served import ServedFile, ServedFiles
from ..tables.listed import open_output, parquet_tables, read_listed_range
from ..work.manifest import File, Manifest
from ..work.workspace import ShardName

BOXES = (BOXES_3D, BOXES_2D)
STRUCTURE = ("scenes", "samples", "datums", "calibrations", "ontologies")

Splits = tuple[str, ...]


def _box_columns(side: str) -> tuple[Column, ...]:
    doc = f"The box in {side.upper()}, with the columns of `matches`. Null if it is not there."
    return tuple(each._replace(name=f"{side}_{each.name}", doc=doc) for each in BOX_COLUMNS)


class Change(Row, kw_only=True):
    """One difference between two indices. Its `split` is the first that its scene has in NEW, or else had in OLD."""

    scene: Annotated[str, SCENE]
    sample: Annotated[int | None, column(INT32, "Its position in NEW. Null if it is gone, or for a whole scene.")] = (
        None
    )
    old_sample: Annotated[int | None, column(INT32, "The same sample's position in OLD.")] = None
    sensor: Annotated[str | None, column(TEXT, "As NEW spells it, if it is there.")] = None
    item: Annotated[
        str, column(TEXT, "`box`, `scene`, `sample`, `datum`, `label file`, `pose`, `calibration` or `class`.")
    ]
    annotation: Annotated[str | None, column(TEXT, "The annotation key of a box, a label file or a class.")] = None
    change: Annotated[
        str, column(TEXT, "`added`, `removed`, `moved`, `resized`, `reclassified`, `edited`, `resplit` or `retimed`.")
    ]
    class_name: Annotated[str | None, column(TEXT, "In NEW, or in OLD for what was removed.")] = None
    instance_id: Annotated[int | None, column(INT64, "Likewise.")] = None
    old: Annotated[str | None, column(TEXT, "A box's class, the splits, or as JSON the other values that differ.")] = (
        None
    )
    new: Annotated[str | None, column(TEXT, "The same in NEW.")] = None
    old_box: Annotated[Sequence[float | None] | None, _box_columns("old")] = None
    new_box: Annotated[Sequence[float | None] | None, _box_columns("new")] = None


CHANGES = Table.of("changes", Change)


class _RowGroup(NamedTuple):
    """Its `first` and its `last` scene by name. If its file does not say, they span every name."""

    size: int
    first: str = ""
    last: str = chr(sys.maxunicode)

    def may_hold(self, ordered: Sequence[str]) -> bool:
        return bisect_left(ordered, self.first) < bisect_right(ordered, self.last)


@contextmanager
def _opened(url: str, file: File, counted: Files) -> Iterator[pq.ParquetFile]:
    def read(start: int, end: int) -> bytes:
        data = read_listed_range(url, file, start, end)
        counted.size += len(data)
        return data

    counted.count += 1
    served = ServedFiles({file.path: ServedFile(file.bytes, read)})
    try:
        with served.open(file.path) as stream:
            yield pq.ParquetFile(stream)
    except (pa.ArrowException, OSError) as error:
        reason = f"is damaged ({error}); `scenebeam verify` checks an output"
        raise DataError(reason, urls.join(url, file.path)) from error


def _row_groups(url: str, file: File) -> list[_RowGroup]:
    with _opened(url, file, Files()) as parquet:
        found, at = [], parquet.schema.names.index(SCENE.name)
        for group in map(parquet.metadata.row_group, range(parquet.num_row_groups)):
            known = group.column(at).statistics
            scenes = (known.min, known.max) if known and known.has_min_max else ()
            found.append(_RowGroup(group.total_byte_size, *scenes))
        return found


class StoredIndex(NamedTuple):
    """An output of `index` of any release, or an export of tables.

    `shards` are of the tables that are compared. With `scenes`, it gives only the rows of those scenes, which are in
    those splits. What is read of them is added to the counts of `counted`.
    """

    url: str
    manifest: Manifest
    shards: dict[File, list[_RowGroup]]
    scenes: Mapping[str, Splits] | None = None
    counted: Files | None = None

    @classmethod
    def open(cls, location: str) -> Self:
        """Reads only the manifest and the shards' footers."""
        url, manifest = open_output(location, "an output of `scenebeam index`")
        tables = parquet_tables(manifest.files)
        if not tables.keys() >= set(STRUCTURE):
            raise UsageError(f"{url} is an output of `{manifest.job}` that lacks the tables of `scenebeam index`")
        files = [file for name in (*STRUCTURE, *BOXES) for file in tables.get(name, ())]
        groups = storage.concurrently(partial(_row_groups, url), files, url)
        return cls(url, msgspec.structs.replace(manifest, inputs=[]), dict(zip(files, groups, strict=True)))

    def read(self, table: str, columns: Sequence[str]) -> list[pa.Table]:
        """The rows of a table, with those of the columns that this release had."""
        scenes, by_split = self.scenes, defaultdict[str, list[str]](list)
        for scene, splits in sorted((scenes or {}).items()):
            for split in splits:
                by_split[split].append(scene)
        parts = []
        for file in (file for file in self.shards if file.path.startswith(f"{table}/")):
            names = by_split[ShardName.of(file).split]
            if numbers := [at for at, group in enumerate(self.shards[file]) if scenes is None or group.may_hold(names)]:
                with _opened(self.url, file, self.counted or Files()) as parquet:
                    stored = [name for name in columns if name in parquet.schema_arrow.names]
                    rows = parquet.read_row_groups(numbers, stored, use_threads=False)
                parts.append(rows if scenes is None else rows.filter(pc.field(SCENE.name).isin(names)))
        return parts

    def rows(self, table: str, columns: Sequence[str]) -> Iterator[tuple]:
        """The same as tuples, each beginning with its scene. Times are microseconds: some fit no `datetime`."""
        for part in self.read(table, [SCENE.name, *columns]):
            values = (each.cast(INT64) if pa.types.is_timestamp(each.type) else each for each in part.columns)
            yield from zip(*(each.to_pylist() for each in values), strict=True)
