"""Waymo Perception frames of real size become points, here and by Waymo's own package; and `convert` on them.

Run it with `make benchmark-perception`. It prints two tables, and exits with 1 if a target is missed.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import pyarrow as pa
from measuring import SCENEBEAM, peak_megabytes, print_table, timed

from scenebeam.core.convert.job import open_source
from scenebeam.core.convert.outline import SourceFiles
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.memory import arrow_allocator, keep_freed_memory
from scenebeam.core.problems import raise_problem
from support.perception import REAL, frames, write_v1, write_v2
from support.perception_peer import official

FRAMES = int(os.environ.get("FRAMES", "20"))
SPEED_UPS = {"v1": 10, "v2": 3}
WORKER_MEGABYTES = 600


def to_points(location: Path) -> tuple[float, float]:
    """CPU seconds and points for a frame, from opening the files to clouds in memory, with the labels too."""
    source = open_source(str(location), Selection(sensors=("lidar",)))
    (scene,) = source.find()
    start = time.process_time()
    with SourceFiles(scene.root, ()) as files:
        outline = source.outline(scene, files, "", raise_problem)
        points = sum(moment.recordings[0].payload.points for moment in outline.moments)
    return (time.process_time() - start) / FRAMES, points / FRAMES


def main(folder: Path) -> bool:
    segment = list(frames(FRAMES, lidars=REAL, cameras=range(1, 6), size=(1920, 1280)))
    sources = {"v1": write_v1(folder / "v1/training", segment), "v2": write_v2(folder / "v2/training", segment)}
    del segment
    theirs = official(*sources.values())
    rows, met = [], True
    for version, source in sources.items():
        (ours, points), peer = min(to_points(source) for _ in range(2)), float(theirs[f"{version}.seconds"])
        figures = f"{points:,.0f}", f"{peer * 1e3:,.0f}", f"{ours * 1e3:.0f}", f"{peer / ours:.1f}"
        rows.append([version, *figures, str(SPEED_UPS[version])])
        met &= peer / ours >= SPEED_UPS[version]
    print_table(["A frame to points", "Points", "Waymo, CPU ms", "scenebeam", "Times faster", "Target"], rows)
    rows = []
    for version, source in sources.items():
        command = *SCENEBEAM, "convert", source, "--workers", 1, "-o"
        seconds, peak = timed(*command, folder / f"{version}-a"), peak_megabytes(*command, folder / f"{version}-b")
        rows.append([version, f"{seconds.cpu:.1f}", f"{peak:.0f}"])
        met &= peak < WORKER_MEGABYTES
    print_table([f"`convert`, {FRAMES} frames, one worker", "CPU s", "Peak MB"], rows)
    return met


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}")
    keep_freed_memory()  # As in a job's worker.
    pa.set_memory_pool(getattr(pa, f"{arrow_allocator()}_memory_pool")())
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if main(Path(scratch)) else "A target was missed.")
