"""What following 500 boxes adds to accumulating ten sweeps of 100,000 points.

    PYTHONPATH=tests python benchmarks/accumulation.py

Times are CPU time in this process. The exit status is 1 if following the boxes doubles either time.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import print_table

from scenebeam.core.datasets import SynchronizedScene
from support import tiny
from support.encode import npz
from support.jobs import scenebeam

SAMPLES, BOXES, POINTS_IN_A_BOX, OTHER_POINTS = 24, 500, 40, 80_000
ITEMS, PASSES = SAMPLES - 9, 2  # Unlike an export, the dataset classes leave out the first nine samples.


def write_scene(folder: Path) -> Path:
    random, samples = np.random.default_rng(0), []
    starts, yaws = random.uniform(-100, 100, (BOXES, 3)) * [1, 1, 0], random.uniform(0, np.pi, BOXES)
    for n in range(SAMPLES):
        centres = starts + np.array([0.1 * n, 0, 0])
        inside = np.repeat(centres, POINTS_IN_A_BOX, axis=0) + random.uniform(-0.7, 0.7, (BOXES * POINTS_IN_A_BOX, 3))
        points = np.vstack([random.normal(0, [30, 30, 1.5], (OTHER_POINTS, 3)), inside])
        file = f"{n}.npz", npz(data=np.column_stack([points, random.random(len(points))]).astype(np.float32))
        boxes = [
            tiny.box(id_, at=centre.tolist(), rotation={"qw": np.cos(yaw), "qz": np.sin(yaw)})
            for id_, (centre, yaw) in enumerate(zip(centres, yaws, strict=True), 1)
        ]
        pose = {"translation": {"x": n}, "rotation": {"qw": 1}}
        samples.append([tiny.datum("LIDAR", "point_cloud", file, tiny.boxes(f"{n}.json", *boxes), pose=pose)])
    return tiny.scene(folder, *samples)


def export(scene: Path, follows: bool) -> None:
    flags = ["--transform-accumulated-box-points"] if follows else []
    with tempfile.TemporaryDirectory() as out:
        scenebeam("export", scene, "-o", out, "--layout", "samples", "--accumulation-context", "lidar:9:0", *flags)


def load(scene: Path, follows: bool) -> None:
    options = {"accumulation_context": {"lidar": (9, 0)}, "transform_accumulated_box_points": follows}
    for _ in SynchronizedScene(scene, ["lidar"], ["bounding_box_3d"], **options):
        pass


def milliseconds_each(run: Callable[[Path, bool], None], scene: Path, follows: bool) -> float:
    times = []
    for _ in range(PASSES):
        start = time.process_time()
        run(scene, follows)
        times.append(time.process_time() - start)
    return 1000 * min(times) / (SAMPLES if run is export else ITEMS)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        scene = write_scene(Path(folder))
        found = {
            name: [milliseconds_each(run, scene, follows) for follows in (False, True)]
            for name, run in [("`export`", export), ("`SynchronizedScene`", load)]
        }
    rows = ([name, f"{plain:.0f} ms", f"{followed:.0f} ms"] for name, (plain, followed) in found.items())
    print_table(["For each record", "Ten sweeps", "Following 500 boxes"], rows)
    return int(any(followed >= 2 * plain for plain, followed in found.values()))


if __name__ == "__main__":
    sys.exit(main())
