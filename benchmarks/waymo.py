"""The Waymo steps beside Waymo's own package, and the jobs' memory at 100 and 1,000 scenarios.

Run it with `make benchmark-waymo`. It prints three tables, and exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from scenebeam.core.waymo.keypoint_metrics import score_frame
from scenebeam.core.waymo.occupancy import AgentType, Grids, pack, render
from scenebeam.core.waymo.occupancy_metrics import score_occupancy
from support.waymo import METADATA
from support.waymo_peer import ask, cpu_seconds
from support.waymo_synthetic import crowd, dense_output, example_features, example_record, map_features, traffic

SPEED_UPS = {"rendering": 50, "occupancy scoring": 10, "keypoint scoring": 50, "packing": 2.5}
GRIDS_SPEED_UP, GRIDS_SCENARIOS = 50, 300
EXTRA_SIZE = 0.03
SCENARIOS = (100, 1000)
MEMORY_GROWTH = 0.1
DRAWN = (AgentType.VEHICLE, AgentType.PEDESTRIAN, AgentType.CYCLIST)  # Waymo's renderer draws all three.


def compare_speed() -> bool:
    """Both sides start from arrays in memory: 128 agents a scenario, and 8 people a frame."""
    scenarios, frames = [traffic(seed) for seed in range(7)], [crowd(seed) for seed in range(7)]
    outputs = [dense_output(tracks, seed) for seed, tracks in enumerate(scenarios)]
    people = [[vars(side) for side in frame] for frame in frames]
    ((theirs, their_bytes),) = ask(("timings", list(map(example_features, scenarios)), outputs, people))
    scored = [(render(tracks), Grids(**output)) for tracks, output in zip(scenarios, outputs, strict=True)]
    ours = {
        "rendering": cpu_seconds(lambda tracks: [render(tracks, agent_type=kind) for kind in DRAWN], scenarios),
        "occupancy scoring": cpu_seconds(lambda pair: score_occupancy(*pair), scored),
        "keypoint scoring": cpu_seconds(lambda frame: score_frame(*frame), frames),
        "packing": cpu_seconds(lambda output: pack("", output).SerializeToString(), outputs),
    }
    print("| Median CPU ms for one | Waymo | scenebeam | Times faster | Target |\n|---|--:|--:|--:|--:|")
    for step, target in SPEED_UPS.items():
        times = f"{theirs[step] * 1e3:,.0f} | {ours[step] * 1e3:.1f}"
        print(f"| {step} | {times} | {theirs[step] / ours[step]:.1f} | {target} |")
    extra = sum(pack("", output).ByteSize() for output in outputs) / their_bytes - 1
    print(f"\nPacked size: {extra:+.1%} on zlib's {their_bytes / len(outputs) / 1e6:.2f} MB a scenario.\n")
    return extra <= EXTRA_SIZE and all(theirs[step] / ours[step] >= target for step, target in SPEED_UPS.items())


def write_inputs(folder: Path, count: int) -> None:
    """Every scenario is the same one under another id, and the arrays are links to one file."""
    tracks = traffic(0)
    (folder / "entry.json").write_text(json.dumps(METADATA))
    (folder / "arrays").mkdir()
    np.savez(folder / "output.npz", **dense_output(tracks))
    with (folder / "truth.tfrecord").open("wb") as records:
        for number in range(count):
            (folder / f"arrays/{number:016x}.npz").symlink_to(folder / "output.npz")
            records.write(example_record(replace(tracks, scenario_id=f"{number:016x}")))


def measure(folder: Path, command: str) -> tuple[float, float]:
    """Peak resident MB and CPU seconds. A small process starts the command, as a child inherits its parent's peak."""
    starter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_maxrss, used.ru_utime + used.ru_stime)"
    )
    argv = [sys.executable, "-c", starter, sys.executable, "-m", "scenebeam.runners", "waymo", *command.split()]
    peak, seconds = map(float, subprocess.check_output(argv, cwd=folder).split())
    return peak / (1e6 if sys.platform == "darwin" else 1e3), seconds


def compare_grids() -> bool:
    """The whole command, start-up included. Waymo's side starts from arrays in memory, and draws no map."""
    scenarios = [traffic(seed) for seed in range(5)]
    with tempfile.TemporaryDirectory() as folder:
        (theirs,) = ask(("grids_seconds", list(map(example_features, scenarios)), f"{folder}/theirs"))
        with Path(folder, "motion.tfrecord").open("wb") as records:
            for number in range(GRIDS_SCENARIOS):
                tracks = replace(scenarios[number % len(scenarios)], scenario_id=f"{number:016x}")
                records.write(example_record(tracks, map_features(tracks)))
        print(
            "| `waymo grids` | Waymo, CPU ms | scenebeam | Times faster | Target | Peak MB |\n|---" + "|--:" * 5 + "|"
        )
        speed_ups = []
        for format_ in ("parquet", "tfrecord"):
            peak, seconds = measure(Path(folder), f"grids motion.tfrecord -o {format_} --format {format_} --workers 1")
            speed_ups.append(theirs / (ours := seconds / GRIDS_SCENARIOS))
            times = f"{theirs * 1e3:,.0f} | {ours * 1e3:.1f} | {speed_ups[-1]:.1f}"
            print(f"| {format_} | {times} | {GRIDS_SPEED_UP} | {peak:.0f} |")
    print()
    return min(speed_ups) >= GRIDS_SPEED_UP


def compare_memory() -> bool:
    """With one worker, all of a job is in one process."""
    commands = {
        "occupancy from arrays": "occupancy arrays -o entry --metadata entry.json --workers 1",
        "occupancy from labels": "occupancy truth.tfrecord --from labels -o labels --metadata entry.json --workers 1",
        "check": "check entry/submission.tar.gz",
        "score": "score entry/submission.tar.gz --truth truth.tfrecord -o scores --workers 1",
    }
    used: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for count in SCENARIOS:
        with tempfile.TemporaryDirectory() as folder:
            write_inputs(Path(folder), count)
            for name, command in commands.items():
                used[name].append(measure(Path(folder), command))
    print("| Peak MB (CPU s) |", " | ".join(f"{count:,} scenarios" for count in SCENARIOS), "|\n|---|--:|--:|")
    for name, runs in used.items():
        print(f"| {name} |", " | ".join(f"{peak:.0f} ({seconds:.1f})" for peak, seconds in runs), "|")
    return all(large[0] <= small[0] * (1 + MEMORY_GROWTH) for small, large in used.values())


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}\n")
    sys.exit(0 if all([compare_speed(), compare_grids(), compare_memory()]) else "A target was missed.")
