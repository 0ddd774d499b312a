"""What a record costs a training loop that shuffles: bytes, requests and CPU, in both formats.

    python benchmarks/loading.py

Each ranged read of the storage layer is one request to a bucket, so they are counted there and the files are on disk.
It exits with 1 if a target is missed.
"""

import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from inputs import IS_REAL, make_dataset
from measuring import SCENEBEAM, print_table, timed
from PIL import Image

from scenebeam.core import storage
from scenebeam.core.datasets import Export, open_export

SCENES, SAMPLES = 2, 12
PASSES = 5
CAMERA = "camera_01" if IS_REAL else "camera_front"
SIZE = (640, 384) if IS_REAL else (212, 128)
FORMATS = ("parquet", "tfrecord")
MOST_BYTES, MOST_CPU, LEAST_SPEED_UP = 1.2, 1.5, 10


class Fetched(NamedTuple):
    """For one record. `stored` is its share of the shards."""

    stored: float
    bytes: float
    requests: float


def export(source: Path, name: str, format_: str, *options: str) -> Export:
    out = source.parent.with_name(f"{name}-{format_}")
    timed(*SCENEBEAM, "export", source, "-o", out, "--layout", "samples", "--format", format_, *options)
    return open_export(out, "train")


def shuffled_epoch(records: Export) -> None:
    for index in random.Random(0).sample(range(len(records)), len(records)):
        records[index]


def fetched(records: Export) -> Fetched:
    """Once warm: the first epoch reads the index and the footers too."""
    shuffled_epoch(records)
    with patch.object(storage, "read_range", wraps=storage.read_range) as read_range:
        shuffled_epoch(records)
    sizes = [end - start for _, start, end in (call.args for call in read_range.call_args_list)]
    stored = sum(file.bytes for file in records.manifest.shards("samples", "train"))
    return Fetched(*(total / len(records) for total in (stored, sum(sizes), len(sizes))))


def cpu_seconds(epochs: Sequence[Callable[[], None]]) -> list[float]:
    """The least of several passes. They take turns, so that a busy machine slows all alike."""

    def once(epoch: Callable[[], None]) -> float:
        start = time.process_time()
        epoch()
        return time.process_time() - start

    return np.min([[once(epoch) for epoch in epochs] for _ in range(PASSES)], axis=0).tolist()


def full_size(source: Path) -> bool:
    exports = [export(source, "full", format_, "--sensors", f"{CAMERA},lidar") for format_ in FORMATS]
    reads = [fetched(records) for records in exports]
    cpu = cpu_seconds([lambda records=records: shuffled_epoch(records) for records in exports])
    print_table(
        [
            "A camera and a sweep",
            "kB stored",
            f"Fetched / stored ({MOST_BYTES})",
            "Requests (1)",
            "CPU ms",
            f"Ratio ({MOST_CPU})",
        ],
        (
            [
                name,
                f"{read.stored / 1e3:,.0f}",
                f"{read.bytes / read.stored:.2f}",
                f"{read.requests:.2f}",
                f"{seconds / len(exports[0]) * 1e3:.1f}",
                f"{seconds / cpu[1]:.2f}",
            ]
            for name, read, seconds in zip(FORMATS, reads, cpu, strict=True)
        ),
    )
    return (
        all(read.bytes <= MOST_BYTES * read.stored and read.requests <= 1 for read in reads)
        and cpu[0] <= MOST_CPU * cpu[1]
    )


def resized(source: Path) -> bool:
    """The target is TFRecord's, as the manual sends those who shuffle small records there."""
    options = "--sensors", CAMERA, "--annotations", "bounding_box_2d", "--resize", "{}x{}".format(*SIZE)
    exports = [export(source, "small", format_, *options) for format_ in FORMATS]
    files = [source.parent / record[CAMERA]["file"] for record in exports[0]]

    def with_pillow() -> None:
        for file in files:
            with Image.open(file) as image:
                np.asarray(image.convert("RGB").resize(SIZE))

    reads = [fetched(records) for records in exports]
    pillow, *cpu = cpu_seconds([with_pillow, *(lambda records=records: shuffled_epoch(records) for records in exports)])
    rows = [["Pillow, from the source", "", "", f"{pillow / len(files) * 1e3:.1f}", ""]]
    for name, read, seconds in zip(FORMATS, reads, cpu, strict=True):
        costs = f"{read.stored / 1e3:,.0f}", f"{read.bytes / read.stored:.2f}", f"{seconds / len(files) * 1e3:.1f}"
        rows.append([name, *costs, f"{pillow / seconds:.1f}"])
    title = "A camera at {} x {}, with its boxes".format(*SIZE)
    print_table([title, "kB stored", "Fetched / stored", "CPU ms", f"Times faster ({LEAST_SPEED_UP})"], rows)
    return pillow >= LEAST_SPEED_UP * cpu[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        dataset = make_dataset(Path(scratch, "dataset"), SCENES, SAMPLES)
        sys.exit(0 if all([full_size(dataset), resized(dataset)]) else "\nA target was missed.")
