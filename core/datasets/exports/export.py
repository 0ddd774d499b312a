"""Reads an output of `export` or `index` back, as NumPy arrays."""

import operator
import os
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ... import storage
from ...dgp.selection import require_known
from ...errors import UsageError
from ...export.arrays import Fields
from ...export.description import FEATURES
from ...storage import urls
from ...tables.listed import open_output, parquet_tables
from ...work.manifest import Manifest
from .readers import KEYS, RecordReader, TableReader
from .shards import ShardReader

Transform = Callable[[Fields], object]


def open_export(
    out: str | os.PathLike[str],
    split: str | None = None,
    *,
    fields: Iterable[str] | None = None,
    transform: Transform | None = None,
) -> "Export":
    """The result that the manifest in `out` lists now: one split of it, or all.

    Only `fields` are decoded, such as `["camera_front.rgb", "lidar"]`. `[i]` and iteration give `transform(record)`.
    """
    url, manifest = open_output(out, "an export")
    if manifest.job not in ("export", "index"):
        raise UsageError(f"{url} is the output of `{manifest.job}`, not of `export` or `index`")
    if manifest.binding.get("--format") == "dgp":
        raise UsageError(f"{url} is a DGP dataset; open it with a dataset class, such as SynchronizedSceneDataset")
    return Export(url, manifest, split, fields=fields, transform=transform)


class Export:
    """A sequence of samples in the `samples` layout, and otherwise of frames, by split, scene, sample and sensor.

    It stays with the manifest that it was opened on. If a later run replaces a shard, reading that one is an error.
    """

    def __init__(
        self,
        out: str,
        manifest: Manifest,
        split: str | None = None,
        *,
        fields: Iterable[str] | None = None,
        transform: Transform | None = None,
    ) -> None:
        self.out, self.manifest, self.transform = out, manifest, transform
        self.fields = None if fields is None else (fields,) if isinstance(fields, str) else tuple(fields)
        self.layout = str(manifest.binding.get("--layout", "tables"))
        self.format = str(manifest.binding.get("--format", "parquet"))
        self.split = split and split.lower()
        self.splits = sorted({urls.name(file.path).partition("-")[0] for file in manifest.shards("scenes")})
        require_known("split", [self.split] if self.split else None, self.splits)
        self._shards = ShardReader(out, manifest)
        described = next((file for file in manifest.files if file.path == FEATURES), None)
        self._reader = (
            RecordReader(self._shards, described, self.fields) if described else TableReader(self._shards, self.fields)
        )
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
            return tuple(self._index[name][position].as_py() for name in KEYS[:3])

        rows = range(len(self))
        for split in self.splits:
            wanted = split, scene, sample
            if found := rows[bisect_left(rows, wanted, key=key) : bisect_right(rows, wanted, key=key)]:
                return [self._place(position) for position in found]
        raise KeyError(f"{self.out} has no record of sample {sample} of the scene {scene!r}")

    def sample(self, scene: str, sample: int) -> Fields:
        """The record of a sample. In the other layouts it is put together, with a frame for each lower-case sensor."""
        places = self._places(scene, sample)
        if self.layout == "samples":
            return self._fetch(places[0])
        frames = {place["sensor"].lower(): self._fetch(place) for place in places}
        return {name: places[0][name] for name in KEYS[:3]} | frames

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
