"""Scores 300 seeded predictions a frame on generated scenes of nuScenes val's size, beside the devkit and pycocotools.

    PYTHONPATH=tests python benchmarks/evaluate.py [SCENES]

Both sides run from their files to their figures in a process of their own, and start-up counts. The devkit reads
nuScenes' tables and `evaluate` their conversion, which is not timed. Only `evaluate` also writes tables, suspects and a
report. The targets are for CPU time, although the peers use one core and `evaluate` has two workers.

It needs about 3 GB of disk, and the devkit 6 GB of memory. It exits with 1 if a target is missed.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from measuring import SCENEBEAM, Seconds, peak_megabytes, print_table, timed

from scenebeam.core.evaluate.metrics import Curves, Metrics
from scenebeam.core.matching import BoxSet, Matching
from scenebeam.core.model.changes import NUSCENES_CLASS_MAP, NUSCENES_CLASSES
from support import detections
from support.foreign import edited, table
from support.large_tables import VERSION, write_tables
from support.protos import ROOT

VAL_SCENES, SAMPLES, LABELS, PREDICTIONS = 150, 40, 35, 300
DISTINCT = 10  # Later scenes repeat the boxes of these, which are slow to draw.
LEAST_SPEEDUP, MOST_MEGABYTES, MOST_MILLISECONDS = 10, 1000, 1
PROBE = ROOT / "tests/integration/evaluate_probe.py"


def measure(*command: object) -> tuple[Seconds, float]:
    """The time and the megabytes of one run of a peer, which leaves a core free for the sampling of its memory."""
    before, megabytes, after = os.times(), peak_megabytes(*command), os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Seconds(after.elapsed - before.elapsed, cpu), megabytes


def write_3d(folder: Path, scenes: int) -> None:
    """Objects of every class stand along the vehicle's way, and a third of them are cars."""
    write_tables(folder, scenes)
    names = [*["vehicle.car"] * 6, *NUSCENES_CLASS_MAP]
    with edited(folder, "category", VERSION) as categories:
        categories[:] = [{"token": name, "name": name} for name in NUSCENES_CLASS_MAP]
    with edited(folder, "instance", VERSION) as instances:
        for number, row in enumerate(instances):
            row["category_token"] = names[number % (len(instances) // scenes) % len(names)]
    with edited(folder, "sample_annotation", VERSION) as boxes:
        last: dict[str, dict] = {}
        for box in boxes:
            x, y, z = box["translation"]
            box |= {"translation": [x * 0.75 + 10, y * 0.8, z], "prev": "", "next": ""}
            if before := last.get(box["instance_token"]):
                before["next"], box["prev"] = box["token"], before["token"]
            last[box["instance_token"]] = box
    with edited(folder, "scene", VERSION) as listed:
        (folder / VERSION / "splits.json").write_text(json.dumps({"scored": [row["name"] for row in listed]}))
    distinct = cycle(islice(detections.noisy_results(folder / VERSION, 0, PREDICTIONS), DISTINCT * SAMPLES))
    tokens = [row["token"] for row in table(folder, "sample", VERSION)]
    results = ((token, [box | {"sample_token": token} for box in next(distinct)[1]]) for token in tokens)
    detections.write_results(folder / "results.json", results)
    timed(*SCENEBEAM, "convert", folder, "-o", folder.with_name("3d"), "--on-error", "skip")


def write_2d(folder: Path, scenes: int) -> None:
    random, names = np.random.default_rng(0), NUSCENES_CLASSES
    labels = [detections.random_rectangles(names, random, 40) for _ in range(DISTINCT * SAMPLES)]
    found = [detections.noisy_rectangles(boxes, names, random, PREDICTIONS - len(boxes), 6) for boxes in labels]
    labels, found = (list(islice(cycle(frames), scenes * SAMPLES)) for frames in (labels, found))
    detections.write_coco(folder, labels, found, names)
    for scene in range(scenes):
        part = slice(scene * SAMPLES, (scene + 1) * SAMPLES)
        detections.write_scene(folder.with_name("2d") / f"{scene:03d}", labels[part], found[part], False, names, names)


def matching_milliseconds(scenes: int) -> float:
    """For a frame of 3D boxes in memory: matching, and the figures of the whole, by scene and by distance."""
    random, sides = np.random.default_rng(0), []
    for count in (LABELS, PREDICTIONS):
        geometry = np.tile([0.0, 0, 0, 1, 0, 0, 0, 4, 2, 2], (SAMPLES * count, 1))
        geometry[:, :2] = random.uniform(-35, 35, (len(geometry), 2))
        sides.append(boxes := BoxSet.joined([BoxSet.plain(geometry, random.integers(10, size=len(geometry)))]))
        boxes.frames, boxes.distances = np.arange(len(boxes)) // count, np.hypot(*geometry[:, :2].T)
    labels, predictions = sides
    finds = np.arange(len(predictions)) % PREDICTIONS < LABELS
    predictions.geometry[finds, :2] = labels.geometry[:, :2] + random.normal(0, 0.5, (len(labels), 2))
    predictions.classes[finds] = labels.classes
    start, parts = time.process_time(), []
    for _ in range(scenes):
        predictions.scores = random.random(len(predictions)) / 2 + finds * 0.3
        matching = Matching(predictions, labels)
        parts.append(Curves.of_3d(matching, np.zeros(SAMPLES), NUSCENES_CLASSES, True))
        Metrics(parts[-1], NUSCENES_CLASSES, True, True).brief()
    Metrics(Curves.joined(parts), NUSCENES_CLASSES, True, True).whole(every_class=True)
    return (time.process_time() - start) * 1000 / (scenes * SAMPLES)


def main(scenes: int) -> int:
    missed = []

    def table_rows(root: Path) -> Iterator[list[str]]:
        write_3d(tables := root / "tables", scenes)
        write_2d(coco := root / "coco", scenes)
        for kind, folder, options, peer, arguments in [
            ("3d", tables, ("--results", tables / "results.json"), "devkits", ("nuscenes", VERSION, "scored")),
            ("2d", coco, ("--model", "net"), "torch", ("coco",)),
        ]:
            command = *SCENEBEAM, "evaluate", root / kind, *options, "--workers", 2, "-o"
            ours, megabytes = timed(*command, root / f"{kind}-out"), peak_megabytes(*command, root / f"{kind}-again")
            yield [f"`evaluate`, {kind.upper()}", f"{ours.cpu:.1f}", f"{ours.wall:.1f}", f"{megabytes:,.0f}", "", ""]
            theirs, used = measure(ROOT / f".tools/{peer}/bin/python", PROBE, *arguments, folder)
            times = f"{theirs.cpu / ours.cpu:.1f}", f"{theirs.wall / ours.wall:.1f}"
            yield [arguments[0], f"{theirs.cpu:.1f}", f"{theirs.wall:.1f}", f"{used:,.0f}", *times]
            found = json.loads((root / f"{kind}-out/metrics.json").read_text())[f"bounding_box_{kind}"]
            official, key = json.loads((folder / "official.json").read_text()), "nd_score" if kind == "3d" else "ap"
            differs = abs(found[key] - official[key]) > 1e-6
            missed.append(differs or theirs.cpu < LEAST_SPEEDUP * ours.cpu or megabytes > MOST_MEGABYTES)
            if "eval_time" in official:
                yield ["of which matching and metrics", f"{official['eval_time']:.1f}", "", "", "", ""]

    milliseconds = matching_milliseconds(scenes)
    print(f"Matching and metrics take {milliseconds:.2f} ms a frame")
    with tempfile.TemporaryDirectory() as name:
        print_table(
            ("Program", "CPU s", "Wall s", "Peak MB", "Times our CPU", "Times our wall"), table_rows(Path(name))
        )
    return int(any(missed) or milliseconds > MOST_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else VAL_SCENES))
