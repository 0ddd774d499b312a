"""Work that could grow faster than its input: pieces of one long scene, autolabels written a sample at a time, and a
list with large sample numbers.

Run it with `make benchmark-growth`. Times are CPU time in this process. It exits with 1 if a target is missed.
"""

import io
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from inputs import make_dataset
from layouts import work
from measuring import print_table

from scenebeam.core.dgp.autolabels import Prediction, write_autolabels
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.export.assembly import Recipe
from scenebeam.core.jobs import RecordsExportJob
from scenebeam.core.model.objects import Box2D
from scenebeam.core.work.plan import plan_here
from scenebeam.core.work.run import Run
from support import tiny

LENGTHS, SENSORS, SAMPLES_IN_A_PIECE, MOST_SLOWING = (400, 4000), 4, 20, 1.4
CALLS, MOST_SECONDS = 1000, 10
LISTED_SCENES, SAMPLE_NUMBERS, MOST_EXTRA_MEMORY = 3700, (1, 1_999_999), 1.2


def cpu_seconds(step: Callable[[], object]) -> float:
    start = time.process_time()
    step()
    return time.process_time() - start


def export_long_scene(folder: Path, length: int) -> tuple[int, float]:
    """The pieces, and the seconds that they take with planning. Sweeps are tiny, so that little else is measured."""
    np.save(cloud := io.BytesIO(), np.ones((10, 3)))
    data, samples = [], []
    for sample in range(length):
        keys = [f"{sensor}/{sample}" for sensor in range(SENSORS)]
        samples.append({"datum_keys": keys})
        for sensor, key in enumerate(keys):
            sweep = {"filename": f"point_cloud/{key}.npy", "point_format": list("XYZ"), "pose": {"rotation": {"qw": 1}}}
            tiny.put(folder / "scene" / sweep["filename"], cloud.getvalue())
            data.append({"key": key, "id": {"name": f"lidar_{sensor}"}, "datum": {"point_cloud": sweep}})
    tiny.put(folder / "scene/scene.json", {"samples": samples, "data": data})
    job, done = RecordsExportJob(source=Source(str(folder / "scene")), layout="samples", recipe=Recipe(backward=1)), []
    seconds = cpu_seconds(lambda: done.extend(work(job, folder / "out", SAMPLES_IN_A_PIECE * SENSORS * 4700)))
    return len(done), seconds


def long_scenes(folder: Path) -> bool:
    export_long_scene(folder / "warm-up", 10)
    measured = {length: export_long_scene(folder / str(length), length) for length in LENGTHS}
    rows = ([f"{n:,}", str(pieces), f"{cpu:.2f}", f"{cpu / n * 1e3:.2f}"] for n, (pieces, cpu) in measured.items())
    print_table(("`--layout samples`, samples in one scene", "Pieces", "CPU s", "CPU ms a sample"), rows)
    short, long = (cpu / length for length, (_, cpu) in measured.items())
    return long <= MOST_SLOWING * short


def autolabels(folder: Path) -> bool:
    (scene,) = find_scenes(Source(str(make_dataset(folder / "dataset", 1, CALLS)))).scenes
    camera = min(path.name for path in Path(scene.folder, "rgb").iterdir())
    boxes = ([Box2D(class_id=0, x=sample, y=0, width=9, height=9)] for sample in range(CALLS))
    found = [Prediction(scene, sample, camera, "bounding_box_2d", listed) for sample, listed in enumerate(boxes)]
    at_once = cpu_seconds(lambda: write_autolabels(found, folder / "at-once", "model", ["Car"]))
    singly = cpu_seconds(lambda: [write_autolabels([each], folder / "singly", "model", ["Car"]) for each in found])
    one, other = (next(folder.glob(f"{name}/*/autolabels/model/scene.json")) for name in ("at-once", "singly"))
    assert one.read_bytes() == other.read_bytes()
    title = f"`write_autolabels`, {CALLS:,} samples in a scene.json of {one.stat().st_size / 1e6:.1f} MB"
    print_table((title, "CPU s"), [("One call", f"{at_once:.1f}"), ("A call for each", f"{singly:.1f}")])
    return singly <= MOST_SECONDS


def excluding(folder: Path) -> bool:
    """The most that Python and NumPy hold while the list is read and the job is planned."""
    for number in range(LISTED_SCENES):
        tiny.scene(folder / f"dataset/{number}", [tiny.datum("lidar", "point_cloud", ("a.npy", None))])
    peaks, rows = [], []
    for sample in (SAMPLE_NUMBERS[0], *SAMPLE_NUMBERS):  # The first run pays for imports.
        listed = folder / f"{len(peaks)}.csv"
        listed.write_text("scene,sample\n" + "".join(f"{number},{sample:07d}\n" for number in range(LISTED_SCENES)))
        job = RecordsExportJob(source=Source(str(folder / "dataset")), selection=Selection(exclude=str(listed)))
        tracemalloc.start()
        plan_here(job, Run(out=str(folder / "out")))
        peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
        tracemalloc.stop()
        rows.append((f"{sample:,}", f"{listed.stat().st_size / 1e3:.0f}", f"{peaks[-1]:.1f}"))
    print_table((f"`--exclude` of {LISTED_SCENES:,} scenes, sample number", "List, kB", "Peak MB"), rows[1:])
    return peaks[2] <= MOST_EXTRA_MEMORY * peaks[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        missed = [
            part.__name__ for part in (long_scenes, autolabels, excluding) if not part(Path(scratch, part.__name__))
        ]
    sys.exit(f"\nMissed: {', '.join(missed)}" if missed else 0)
