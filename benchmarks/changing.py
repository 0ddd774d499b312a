"""What `--resize` costs for each image, and what a list of ten million samples costs to read.

    python benchmarks/changing.py [DATASET]

Times are CPU time in this process. The exit status is 1 if resizing takes over half of what Pillow does.
"""

import io
import pickle
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import duckdb
import numpy as np
from measuring import print_table
from PIL import Image

from scenebeam.core.dgp.lists import read_list
from scenebeam.core.model.images import Size, read_image, transcoded

DATASET = Path(__file__).resolve().parents[2] / "shared/dgp/data/test_scene"
SIZE = Size(640, 384)
PASSES = 3
ROWS = "select printf('scene_%06d', range // 200) as scene, 2 * (range % 200) as \"sample\" from range(10000000)"


def milliseconds_each(steps: Sequence[Callable[[bytes], object]], files: Sequence[bytes]) -> list[float]:
    """The steps take turns on each file, so that a busy moment is charged to all alike."""

    def seconds(step: Callable[[bytes], object], data: bytes) -> float:
        start = time.process_time()
        step(data)
        return time.process_time() - start

    times = np.array([[[seconds(step, data) for step in steps] for data in files] for _ in range(PASSES)])
    return (1000 * times.min(axis=0).mean(axis=0)).tolist()


def resizing(dataset: Path) -> float:
    """Gives our time as a share of Pillow's by default. Ours includes encoding the result, and Pillow's does not."""
    files = [path.read_bytes() for path in sorted(dataset.glob("*/rgb/*/*.jpg"))]
    if not files:
        sys.exit(f"{dataset} has no scenes with JPEG images")
    steps = {
        "Pillow: decode and resize": lambda data: Image.open(io.BytesIO(data)).resize(SIZE),
        "The same, bilinear": lambda data: Image.open(io.BytesIO(data)).resize(SIZE, Image.Resampling.BILINEAR),
        "`--resize`: decode, resize and encode": lambda data: transcoded(read_image(data, ""), SIZE),
    }
    times = milliseconds_each(list(steps.values()), files)
    rows = ((name, f"{each:.1f}") for name, each in zip(steps, times, strict=True))
    print_table((f"{len(files)} images to {SIZE}", "CPU ms each"), rows)
    return times[-1] / times[0]


def long_list(suffix: str) -> tuple[str, ...]:
    with tempfile.TemporaryDirectory() as folder:
        duckdb.execute(f"copy ({ROWS}) to '{folder}/list.{suffix}'")
        start = time.process_time()
        listed, _ = read_list(f"{folder}/list.{suffix}")
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return suffix, f"{seconds:.1f}", f"{peak:.0f}", f"{len(pickle.dumps(listed)) / 1e6:.1f}"


if __name__ == "__main__":
    share = resizing(Path(sys.argv[1]) if sys.argv[1:] else DATASET)
    print_table(("Ten million samples", "CPU s", "Peak MB so far", "MB once read"), map(long_list, ("parquet", "csv")))
    sys.exit(share > 0.5)
