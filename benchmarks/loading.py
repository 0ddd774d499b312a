"""What a record costs a training loop that shuffles: beside its limit and its peers, and as an export grows.

    make benchmark-loading

Each ranged read of the storage layer is one request to a bucket, so they are counted there and the files are on disk.
It exits with 1 if a target is missed.
"""

import hashlib
import io
import os
import pickle
import random
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from typing import NamedTuple
from unittest.mock import patch

import torch  # noqa: F401 - First, since it needs a newer C++ library than the one that the others would load.

# isort: split
import deflate
import lance
import litdata
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg
from inputs import IS_REAL, make_dataset
from measuring import SCENEBEAM, peak_megabytes, print_table, timed
from PIL import Image

from scenebeam.core import storage
from scenebeam.core.datasets import Export, SynchronizedSceneDataset, open_export
from scenebeam.core.work.manifest import File

SCENES, SAMPLES = 2, 100
COPIES = 100
READS, PASSES = 24, 9
CAMERA = "camera_01" if IS_REAL else "camera_front"
SIZE = (640, 384) if IS_REAL else (212, 128)
FORMATS = ("parquet", "tfrecord")
BOXES, BOXES_NUMBER = "bounding_box_3d", 1
FIELDS = (f"{CAMERA}.rgb", "lidar.point_cloud", "lidar.extra_channels", f"lidar.{BOXES}")
GEOMETRY = ("x", "y", "z", "qw", "qx", "qy", "qz", "length", "width", "height", "contiguous_id")

MOST_CPU = {"parquet": 1.3, "tfrecord": 1.1, "item": 1.2}
MOST_BYTES, MOST_GROWTH, MOST_MEGABYTES, LEAST_SPEED_UP = 1.2, 1.15, 200, 10

PARTS = {
    "Decoding the JPEG": ["simplejpeg.decode_jpeg"],
    "Reading": ["scenebeam.core.storage.read_range", "scenebeam.core.storage.files.Files.read"],
    "Footer or checksum": ["pyarrow.parquet.read_metadata", "scenebeam.core.tfrecord._checksum"],
    "Decoding Parquet or the cloud's file": [
        "scenebeam.core.datasets.exports.shards._decode",
        "scenebeam.core.dgp.reader.read_cloud",
    ],
    "Making arrays of all columns": [
        "scenebeam.core.datasets.exports.shards.fields_at",
        "scenebeam.core.export.examples.Examples.parse",
    ],
    "Stacking the points' channels": ["scenebeam.core.model.sample.Cloud.stack"],
    "Parsing boxes and making their objects": [
        "scenebeam.core.dgp.reader.read_labels",
        "scenebeam.core.datasets.base_dataset.annotation_of",
    ],
    "Making a Pillow image": ["PIL.Image.fromarray"],
}

Read = Callable[[int], object]


class Fetched(NamedTuple):
    """For one record. `stored` is its share of the shards."""

    stored: float
    bytes: float
    requests: float


def export(source: Path, name: str, format_: str, *options: str) -> Export:
    out = source.parent.with_name(f"{name}-{format_}")
    timed(*SCENEBEAM, "export", source, "-o", out, "--layout", "samples", "--format", format_, *options)
    return open_export(out, "train")


def read_some(read: Read, length: int, seed: int = 0) -> None:
    for index in random.Random(seed).sample(range(length), READS):
        read(index)


def fetched(records: Export) -> Fetched:
    records[0]  # This reads the index too.
    with patch.object(storage, "read_range", wraps=storage.read_range) as read_range:
        read_some(records.__getitem__, len(records))
    sizes = [end - start for _, start, end in (call.args for call in read_range.call_args_list)]
    stored = sum(file.bytes for file in records.manifest.shards("samples", "train"))
    return Fetched(stored / len(records), sum(sizes) / READS, len(sizes) / READS)


def milliseconds(reads: Sequence[Read], lengths: Sequence[int] = ()) -> list[float]:
    """CPU for one read, in the median pass. The passes take turns, so that a busy machine slows all alike."""

    def once(read: Read, length: int, seed: int) -> float:
        start = time.process_time()
        read_some(read, length, seed)
        return (time.process_time() - start) / READS * 1e3

    sized = list(zip(reads, lengths or [SCENES * SAMPLES] * len(reads), strict=True))
    return np.median([[once(*one, seed) for one in sized] for seed in range(PASSES)], axis=0).tolist()


def grown(records: Export, out: Path) -> Export:
    """With each shard linked and listed `COPIES` times. A reader cannot tell that from an export of 27 GB."""

    def link(file: File, path: str) -> File:
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        os.link(Path(records.out, file.path), out / path)
        return msgspec.structs.replace(file, path=path)

    files = [
        link(file, file.path) for file in records.manifest.files if not file.path.startswith(("samples/", "records/"))
    ]
    index, parts = records.table("records"), []
    for copy in range(COPIES):
        files += [link(file, f"{file.path}.{copy}") for file in records.manifest.shards("samples")]
        shards = pa.array([f"{path}.{copy}" for path in index["shard"].to_pylist()])
        parts.append(index.drop_columns("shard").append_column("shard", shards))
    (out / "records").mkdir()
    pq.write_table(pa.concat_tables(parts), listing := out / "records/train-all.parquet")
    data = listing.read_bytes()
    files.append(File(f"records/{listing.name}", len(index) * COPIES, len(data), hashlib.sha256(data).hexdigest()))
    (out / "manifest.json").write_bytes(msgspec.json.encode(msgspec.structs.replace(records.manifest, files=files)))
    return open_export(out, "train")


def growing(records: Export, scratch: Path) -> bool:
    exports = [records, grown(records, scratch / "grown")]
    cpu = milliseconds([one.__getitem__ for one in exports], [len(one) for one in exports])

    def megabytes(one: Export) -> float:
        (pickled := scratch / "export.pickle").write_bytes(pickle.dumps(one))
        loop = "records = pickle.load(open(sys.argv[1], 'rb'))\nfor _ in range(500): random.choice(records)"
        return peak_megabytes(sys.executable, "-c", f"import pickle, random, sys\n{loop}", pickled)

    memory = list(map(megabytes, exports))
    print_table(
        ["Parquet records", "CPU ms", f"Ratio ({MOST_GROWTH})", f"Peak MB ({MOST_MEGABYTES})"],
        (
            [f"{len(one):,}", f"{ms:.1f}", f"{ms / cpu[0]:.2f}", f"{peak:.0f}"]
            for one, ms, peak in zip(exports, cpu, memory, strict=True)
        ),
    )
    return cpu[1] <= MOST_GROWTH * cpu[0] and max(memory) <= MOST_MEGABYTES


def bare_content(record: dict) -> dict[str, bytes]:
    """What the limit and the peers store: the JPEG, the points, and the lidar's boxes as one array."""
    lidar = record["lidar"]
    return {
        "image": record[CAMERA]["encoded"],
        "points": np.hstack([lidar["point_cloud"], lidar["extra_channels"]], dtype=np.float64).tobytes(),
        "boxes": np.column_stack([lidar[BOXES][name] for name in GEOMETRY]).tobytes(),
    }


def decoded(image: bytes, points: bytes, boxes: bytes) -> object:
    return simplejpeg.decode_jpeg(image), np.frombuffer(points), np.frombuffer(boxes)


def limit_and_peers(records: Export, scratch: Path) -> dict[str, Read]:
    rows = list(open_export(records.out, fields=[f"{CAMERA}.encoded", "lidar"], transform=bare_content))
    (raw := scratch / "raw").write_bytes(b"".join(part for row in rows for part in row.values()))
    edges = np.cumsum([0, *(len(part) for row in rows for part in row.values())]).tolist()

    def limit(index: int) -> object:
        start, points, boxes, end = edges[3 * index : 3 * index + 4]
        with open(raw, "rb") as file:
            data = memoryview(os.pread(file.fileno(), end - start, start))
        return decoded(data[: points - start], data[points - start : boxes - start], data[boxes - start :])

    table = lance.write_dataset(pa.Table.from_pylist(rows), scratch / "lance")
    cache = litdata.streaming.Cache(str(scratch / "litdata"), chunk_bytes="256MB")
    for index, row in enumerate(rows):
        cache[index] = row
    cache.done()
    cache.merge()
    stream = litdata.StreamingDataset(str(scratch / "litdata"))
    return {
        "The limit": limit,
        "LitData": lambda index: decoded(**stream[index]),
        "Lance": lambda index: decoded(**table.take([index]).to_pylist()[0]),
    }


def item_limit(dataset: SynchronizedSceneDataset) -> Read:
    """A dataset's files cost more than a record does: the cloud must be inflated, and the boxes are JSON."""

    def files(scene: int, row: int) -> list[Path]:
        image = dataset.get_datum(scene, row, CAMERA).datum.image
        cloud = dataset.get_datum(scene, row, "lidar").datum.point_cloud
        labels = (one.annotations.get(BOXES_NUMBER) for one in (image, cloud))
        names = image.filename, cloud.filename, *filter(None, labels)
        return [Path(dataset.scenes[scene].directory, name) for name in names]

    paths = [files(scene, row) for scene, row, _ in dataset.dataset_item_index]

    def limit(index: int) -> object:
        image, cloud, *labels = (path.read_bytes() for path in paths[index])
        (member,) = zipfile.ZipFile(io.BytesIO(cloud)).infolist()
        start = 30 + int.from_bytes(cloud[26:28], "little") + int.from_bytes(cloud[28:30], "little")
        points = memoryview(cloud)[start : start + member.compress_size]
        points = deflate.deflate_decompress(points, member.file_size) if member.compress_type else points
        return simplejpeg.decode_jpeg(image), np.frombuffer(points, np.uint8), list(map(msgspec.json.decode, labels))

    return limit


def profile(read: Read) -> dict[str, float]:
    """CPU ms of one read in each of `PARTS`. A part that runs inside another counts only for itself."""
    spent: Counter[str] = Counter()

    def clocked(part: str, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            start = time.process_time() - spent.total()
            result = function(*arguments, **options)
            spent[part] += time.process_time() - spent.total() - start
            return result

        return call

    with ExitStack() as patches:
        for part, names in PARTS.items():
            for name in names:
                patches.enter_context(patch(name, clocked(part, resolve_name(name))))
        for seed in range(PASSES):
            read_some(clocked("The rest", read), SCENES * SAMPLES, seed)
    return {part: spent[part] / PASSES / READS * 1e3 for part in (*PARTS, "The rest")}


def beside_limit(title: str, reads: Mapping[str, Read]) -> bool:
    cpu = dict(zip(reads, milliseconds(list(reads.values())), strict=True))
    ratios = {name: ms / cpu["The limit"] for name, ms in cpu.items()}
    targets = {name: f" ({most})" for name, most in MOST_CPU.items()}
    rows = ([name, f"{cpu[name]:.1f}", f"{ratio:.2f}{targets.get(name, '')}"] for name, ratio in ratios.items())
    print_table([title, "CPU ms", "Ratio"], rows)
    return all(ratio <= MOST_CPU.get(name, ratio) for name, ratio in ratios.items())


def full_size(source: Path, scratch: Path) -> bool:
    options = "--sensors", f"{CAMERA},lidar", "--annotations", BOXES
    exports = {format_: export(source, "full", format_, *options) for format_ in FORMATS}
    costs = {format_: fetched(records) for format_, records in exports.items()}
    print_table(
        ["A whole record", "kB stored", f"Fetched / stored ({MOST_BYTES})", "Requests (1)"],
        (
            [name, f"{cost.stored / 1e3:,.0f}", f"{cost.bytes / cost.stored:.2f}", f"{cost.requests:.2f}"]
            for name, cost in costs.items()
        ),
    )
    reads = {name: open_export(records.out, fields=FIELDS).__getitem__ for name, records in exports.items()}
    dataset = SynchronizedSceneDataset(source, datum_names=[CAMERA, "lidar"], requested_annotations=[BOXES])
    met = [
        all(cost.bytes <= MOST_BYTES * cost.stored and cost.requests <= 1 for cost in costs.values()),
        growing(exports["parquet"], scratch),
        beside_limit("A camera, a sweep and boxes", limit_and_peers(exports["tfrecord"], scratch) | reads),
        beside_limit("The dataset classes", {"The limit": item_limit(dataset), "item": dataset.__getitem__}),
    ]
    profiles = {name: profile(read) for name, read in (reads | {"item": dataset.__getitem__}).items()}
    rows = ([part, *(f"{parts[part]:.1f}" for parts in profiles.values())] for part in profiles["item"])
    print_table(["CPU ms", *profiles], rows)
    return all(met)


def resized(source: Path) -> bool:
    """The target is TFRecord's, as the manual sends those who shuffle small records there."""
    options = "--sensors", CAMERA, "--annotations", "bounding_box_2d", "--resize", "{}x{}".format(*SIZE)
    exports = [export(source, "small", format_, *options) for format_ in FORMATS]
    files = [source.parent / record[CAMERA]["file"] for record in exports[0]]

    def with_pillow(index: int) -> None:
        with Image.open(files[index]) as image:
            np.asarray(image.convert("RGB").resize(SIZE))

    reads = [fetched(records) for records in exports]
    pillow, *cpu = milliseconds([with_pillow, *(records.__getitem__ for records in exports)])
    rows = [["Pillow, from the source", "", "", f"{pillow:.1f}", ""]]
    for name, read, ms in zip(FORMATS, reads, cpu, strict=True):
        costs = f"{read.stored / 1e3:,.0f}", f"{read.bytes / read.stored:.2f}", f"{ms:.1f}"
        rows.append([name, *costs, f"{pillow / ms:.1f}"])
    title = "A camera at {} x {}, with its boxes".format(*SIZE)
    print_table([title, "kB stored", "Fetched / stored", "CPU ms", f"Times faster ({LEAST_SPEED_UP})"], rows)
    return pillow >= LEAST_SPEED_UP * cpu[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        dataset = make_dataset(Path(scratch, "dataset"), SCENES, SAMPLES)
        sys.exit(0 if all([full_size(dataset, Path(scratch)), resized(dataset)]) else "\nA target was missed.")
