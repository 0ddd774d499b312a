"""Indexes 100,000 one-sample scenes, and fewer, to show what grows with the number of scenes and what does not.

    PYTHONPATH=tests python benchmarks/many_scenes.py [SCENES...]

It needs about 4 GB of disk, and exits with 1 if a target is missed.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
from measuring import SCENEBEAM, peak_megabytes, print_table

from scenebeam.core.dgp.selection import Source
from scenebeam.core.work.manifest import read_manifest
from scenebeam.core.work.run import Run
from scenebeam.pipelines import index
from support import tiny

SCENES = (10_000, 100_000)
BOXES = 16
MOST_MEGABYTES = 1500
MOST_SLOWING = 1.25
MOST_GRAPH_GROWTH = 1.01
FEWEST_SCENES_IN_A_SHARD = 500
HEADER = ("Scenes", "Wall s", "CPU s", "Peak MB", "Graph bytes", "Box shards", "Most rows", "CPU ms a scene")


class Measured(NamedTuple):
    scenes: int
    wall: float
    cpu: float
    megabytes: float
    graph_bytes: int
    shards: list[int]


def write_scenes(folder: Path, count: int) -> None:
    """Each has one lidar sweep with its boxes. An index does not open the sweep, so there is none."""
    for number in range(count):
        boxes = [tiny.box(instance, at=(number, instance, 0)) for instance in range(BOXES)]
        labels = tiny.boxes("boxes.json", *boxes)
        tiny.scene(folder / f"{number:07d}", [tiny.datum("lidar", "point_cloud", ("sweep.npz", None), labels)])


def graph_bytes(source: Path, out: Path) -> int:
    pipeline = beam.Pipeline("FnApiRunner")
    index.build(pipeline, index.IndexJob(source=Source(str(source))), Run(out=str(out)))
    return pipeline.to_runner_api().ByteSize()


def measure(folder: Path, count: int) -> Measured:
    source, out = folder / f"dataset_{count:07d}.json", folder / f"out_{count:07d}"
    listed = [f"{number:07d}/scene.json" for number in range(count)]
    source.write_text(json.dumps({"scene_splits": {"0": {"filenames": listed}}}))
    before, start = os.times(), time.perf_counter()
    megabytes = peak_megabytes(*SCENEBEAM, "index", source, "-o", out)
    after, wall = os.times(), time.perf_counter() - start
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    shards = read_manifest(str(out)).shards("bounding_box_3d")
    if sum(shard.rows for shard in shards) != count * BOXES:
        sys.exit(f"{out} does not have {BOXES} boxes for each scene")
    return Measured(count, wall, cpu, megabytes, graph_bytes(source, out), [shard.rows for shard in shards])


def describe(run: Measured) -> list[str]:
    figures = run.scenes, run.wall, run.cpu, run.megabytes, run.graph_bytes, len(run.shards), max(run.shards)
    return [*(f"{figure:,.0f}" for figure in figures), f"{run.cpu / run.scenes * 1e3:.2f}"]


def missed(small: Measured, large: Measured) -> list[str]:
    held = {
        "linear time": large.cpu / large.scenes <= MOST_SLOWING * small.cpu / small.scenes,
        "memory": large.megabytes < MOST_MEGABYTES,
        "graph size": large.graph_bytes <= MOST_GRAPH_GROWTH * small.graph_bytes,
        "shard size": large.scenes / len(large.shards) >= FEWEST_SCENES_IN_A_SHARD,
    }
    return [name for name, is_held in held.items() if not is_held]


if __name__ == "__main__":
    counts = sorted(map(int, sys.argv[1:])) or SCENES
    with tempfile.TemporaryDirectory() as scratch:
        write_scenes(Path(scratch), counts[-1])
        runs = [measure(Path(scratch), count) for count in counts]
        print_table(HEADER, map(describe, runs))
    sys.exit(f"\nMissed: {', '.join(names)}" if (names := missed(runs[0], runs[-1])) else 0)
