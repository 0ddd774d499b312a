"""The peak memory of one worker, in every job, on a file that is at a limit of core/limits.py and costly for its size.

Usage: PYTHONPATH=tests python benchmarks/limits.py [CASE...]
"""

import contextlib
import io
import json
import multiprocessing
import resource
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import print_table

from scenebeam.core import limits
from scenebeam.runners.cli import main
from support import tiny
from support.encode import npz, picture

TARGET_MEGABYTES = 2000
JOBS = {
    "index": ["index"],
    "stats": ["stats"],
    "audit": ["audit", "--fail-on", "never"],
    "export": ["export"],
    "export, TFRecord": ["export", "--format", "tfrecord"],
}
SIDE = int(limits.IMAGE_PIXELS**0.5)
SMALL_IMAGE = ("a.png", picture(np.zeros((2, 2, 3), np.uint8)))
SMALL_CLOUD = ("a.npz", npz(data=np.zeros((1, 3))))


def cloud() -> tuple:
    points = np.ones((limits.CLOUD_POINTS, limits.CLOUD_VALUES // limits.CLOUD_POINTS))
    return tiny.datum("lidar", "point_cloud", ("a.npz", npz(data=points)), tiny.boxes("a.json", tiny.box(1)))


def image() -> tuple:
    return tiny.datum("camera", file=("a.png", picture(np.zeros((SIDE, SIDE, 4), np.uint8))))


def mask() -> tuple:
    ids = np.zeros((SIDE, SIDE, 3), np.uint8)
    ids[..., 2] = 1
    return tiny.datum("camera", file=SMALL_IMAGE, labels={4: ("mask.png", picture(ids))})


def depth() -> tuple:
    side = int(limits.DEPTH_PIXELS**0.5)
    return tiny.datum("camera", file=SMALL_IMAGE, labels={6: ("depth.npz", npz(data=np.ones((side, side), "f4")))})


def boxes() -> tuple:
    """Each has five JSON objects."""
    listed = [tiny.box(n + 1, at=(n % 300 * 5, n // 300 * 5, 0)) for n in range(limits.LABEL_JSON_OBJECTS // 5 - 1)]
    return tiny.datum("lidar", "point_cloud", SMALL_CLOUD, tiny.boxes("a.json", *listed))


def empty_boxes() -> tuple:
    text = json.dumps({"annotations": [{}] * (limits.LABEL_JSON_OBJECTS - 2)}).encode()
    return tiny.datum("lidar", "point_cloud", SMALL_CLOUD, {1: ("a.json", text)})


def file() -> tuple:
    content = np.random.default_rng(0).bytes(limits.DATA_FILE_BYTES)
    return tiny.datum("log", "file_datum", ("a.dat", content), datum={"filename": "a.dat"})


CASES: dict[str, Callable[[], tuple]] = {
    make.__name__: make for make in (cloud, image, mask, depth, boxes, empty_boxes, file)
}


def peak_of(argv: list[str]) -> float:
    """Runs a job in this process, and gives the most that it has had resident, in MB."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said := io.StringIO()):
        if main(argv):
            raise RuntimeError(said.getvalue())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(names: list[str], peaks: list[float]) -> Iterator[list[str]]:
    for name in names:
        with TemporaryDirectory() as folder:
            scene = tiny.scene(Path(folder, "scene"), [CASES[name]()])
            for number, job in enumerate(JOBS.values()):
                with multiprocessing.get_context("forkserver").Pool(1) as fresh:
                    peaks.append(fresh.apply(peak_of, [[*job, str(scene), "-o", f"{folder}/{number}", "--workers=1"]]))
        yield [name, *(f"{peak:,.0f}" for peak in peaks[-len(JOBS) :])]


if __name__ == "__main__":
    multiprocessing.set_forkserver_preload(["apache_beam", "scenebeam.pipelines.audit", "scenebeam.pipelines.export"])
    peaks: list[float] = []
    print_table([f"Peak MB ({TARGET_MEGABYTES:,})", *JOBS], measure(sys.argv[1:] or list(CASES), peaks))
    sys.exit(max(peaks) > TARGET_MEGABYTES)
