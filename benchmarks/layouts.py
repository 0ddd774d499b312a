"""Shows that a long scene costs in proportion to its length, and that other layouts are planned as the usual one is.

    PYTHONPATH=tests python benchmarks/layouts.py [SAMPLES...]

It exits with 1 if a target is missed.
"""

import io
import json
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from measuring import print_table

from scenebeam.core import storage
from scenebeam.core.dgp.selection import Source
from scenebeam.core.jobs import IndexJob, SceneJob, TablesExportJob
from scenebeam.core.work.job import process_unit
from scenebeam.core.work.plan import plan_here, start_work
from scenebeam.core.work.receipts import Done
from scenebeam.core.work.run import Run
from support import tiny
from support.memory import Memory, register

LENGTHS = (1000, 6000)
SENSORS = 4
SAMPLES_IN_A_UNIT = 250
MOST_SLOWING = 1.4
SCENES, SAMPLES, POINTS = 12, 20, 2000
LAYOUTS = ("usual", "pool", "shared folder")
MOST_EXTRA_REQUESTS = 2.5


class Rerun(NamedTuple):
    layout: str
    planned_bytes: int
    units: int
    requests: int
    redone_after_an_edit: int


def work(job: SceneJob, out: Path, unit_size: int) -> list[Done]:
    run = Run(out=str(out), unit_size=unit_size)
    units = start_work(plan_here(job, run), job.work, run)
    return [Done.of(unit, process_unit(unit, job.work, run), run) for unit in units]


def index_long_scene(folder: Path, length: int) -> tuple[int, float]:
    """The units, and the CPU seconds of planning and doing them."""
    data, samples = [], []
    for sample in range(length):
        keys = [f"{sample}/{sensor}" for sensor in range(SENSORS)]
        samples.append({"datum_keys": keys})
        for sensor, key in enumerate(keys):
            labels = f"bounding_box_3d/{sensor}/{sample}.json"
            tiny.put(folder / "scene" / labels, {"annotations": [tiny.box(1)]})
            cloud = {"filename": f"point_cloud/{key}.npz", "annotations": {1: labels}, "pose": {"rotation": {"qw": 1}}}
            data.append({"key": key, "id": {"name": str(sensor)}, "datum": {"point_cloud": cloud}})
    tiny.put(folder / "scene/scene.json", {"samples": samples, "data": data})
    start = time.process_time()
    done = work(IndexJob(source=Source(str(folder / "scene"))), folder / "out", SAMPLES_IN_A_UNIT * SENSORS * 4500)
    return len(done), time.process_time() - start


def write_layout(root: Path, layout: str) -> None:
    np.save(cloud := io.BytesIO(), np.zeros((POINTS, 3)))
    place, listed = "../pool/" if layout == "pool" else "", []
    for scene in range(SCENES):
        folder = "all" if layout == "shared folder" else str(scene)
        samples = []
        for name in (f"{scene}-{sample}" for sample in range(SAMPLES)):
            labels = tiny.boxes(f"{place}bounding_box_3d/lidar/{name}.json", tiny.box(1))
            sweep = f"{place}point_cloud/lidar/{name}.npy", cloud.getvalue()
            samples.append([tiny.datum("lidar", "point_cloud", sweep, labels)])
        listed.append(f"{folder}/{scene}.json")
        (tiny.scene(root / folder, *samples) / "scene.json").rename(root / listed[-1])
    tiny.put(root / "dataset.json", {"scene_splits": {"0": {"filenames": listed}}})


@contextmanager
def counting_requests() -> Iterator[Counter[str]]:
    """The calls to storage that is not a disk. Each is one request to a bucket, as no listing here needs two pages."""
    calls: Counter[str] = Counter()

    def counted(name: str) -> object:
        original = getattr(Memory, name)
        return lambda *args: calls.update([name]) or original(*args)

    with ExitStack() as stack:
        for name in "read", "stat", "children", "walk":
            stack.enter_context(patch.object(Memory, name, counted(name)))
        yield calls


def rerun_layout(folder: Path, layout: str) -> Rerun:
    write_layout(folder / "data", layout)
    home = f"memory://{folder.name}"
    for entry in storage.walk(f"{folder}/data"):
        storage.write(f"{home}/{entry.path}", storage.read(f"{folder}/data/{entry.path}"))

    def export() -> list[Done]:
        return work(TablesExportJob(source=Source(home)), folder / "out", SAMPLES * POINTS * 24)

    first = export()
    with counting_requests() as calls:
        export()
    edited = next((folder / "data").glob("**/lidar/3-3.json")).relative_to(folder / "data")
    storage.write(f"{home}/{edited}", json.dumps({"annotations": []}).encode())
    redone = sum(not done.reused for done in export())
    return Rerun(layout, sum(done.unit.size for done in first), len(first), calls.total(), redone)


def missed(milliseconds: list[float], reruns: list[Rerun]) -> list[str]:
    usual = reruns[0]
    held = {
        "linear time": milliseconds[-1] <= MOST_SLOWING * milliseconds[0],
        "planned size": all(abs(run.planned_bytes / usual.planned_bytes - 1) < 0.01 for run in reruns),
        "requests": all(run.requests <= MOST_EXTRA_REQUESTS * usual.requests for run in reruns),
        "one edit": all(run.redone_after_an_edit == 1 for run in reruns),
    }
    return [name for name, is_held in held.items() if not is_held]


if __name__ == "__main__":
    register()
    lengths = sorted(map(int, sys.argv[1:])) or LENGTHS
    with tempfile.TemporaryDirectory() as scratch:
        index_long_scene(Path(scratch, "warm-up"), 10)
        measured = {length: index_long_scene(Path(scratch, str(length)), length) for length in lengths}
        reruns = [rerun_layout(Path(scratch, f"layout-{number}"), layout) for number, layout in enumerate(LAYOUTS)]
    print_table(
        ("Samples in one scene", "Units", "CPU s", "CPU ms a sample"),
        ([f"{n:,}", str(units), f"{cpu:.2f}", f"{cpu / n * 1e3:.2f}"] for n, (units, cpu) in measured.items()),
    )
    print_table(
        ("Layout", "Planned bytes", "Units", "Source requests on a rerun", "Units redone after one edit"),
        ([run.layout, *(f"{figure:,}" for figure in run[1:])] for run in reruns),
    )
    names = missed([cpu / length for length, (_, cpu) in measured.items()], reruns)
    sys.exit(f"\nMissed: {', '.join(names)}" if names else 0)
