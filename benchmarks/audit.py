"""Measures the audit's checks across scenes, on the invented summaries of up to 20,000 scenes.

    python benchmarks/audit.py

It exits with 1 if they grow much faster than the scenes do.
"""

import sys
import time

import msgspec
import numpy as np
from measuring import print_table

from scenebeam.core.audit.check import Hit
from scenebeam.core.audit.settings import BUILT_IN
from scenebeam.core.audit.summaries.frames import Recording, SceneSummary
from scenebeam.core.audit.summaries.images import KEPT, RECORD, ImageStatistics
from scenebeam.core.audit.views import DatasetView, SceneFacts

SIZES = 2_500, 5_000, 20_000
MOST_GROWTH = 1.6  # Of the time for each scene, from the least size to the greatest. A square law would give 8.
CAMERAS = [f"CAMERA_{number}" for number in range(6)]


def invented_scene(number: int, chance: np.random.Generator) -> SceneFacts:
    """All share a location and a placeholder log. One in ten is in val, and one in fifty copies the one before."""
    is_copy = number % 50 == 9
    records = np.zeros(KEPT, RECORD)
    records["hash"] = np.random.default_rng(number - is_copy).integers(2**32, size=(KEPT, 8))
    records["file"] = number
    route = chance.uniform(0, 20_000, 2) + np.outer(np.arange(100), chance.normal(0, 1, 2))
    start = (1_600_000_000 + 20 * number) * 1_000_000
    summary = SceneSummary(
        span=(start, start + 10_000_000),
        route=route.tobytes(),
        cameras=CAMERAS,
        fingerprints=records.tobytes(),
        examples=dict.fromkeys([*CAMERAS, "LIDAR"], (0, "file")),
        image_statistics={
            name: ImageStatistics(110, 0.05, chance.uniform(2.7, 4.2), 0.1, 0.05, 0.01) for name in CAMERAS
        },
        depths={name: chance.uniform(8, 30) for name in CAMERAS},
        intensities={"LIDAR": chance.uniform(0.08, 0.12)},
        samples=20,
        classes={"bounding_box_3d": {f"class {n}": int(chance.poisson(300 / 3**n)) for n in range(12)}},
    )
    splits = ("val",) if number % 10 == 9 else ("train",)
    return SceneFacts(f"{number:06d}", splits, True, recording=Recording("log", "town"), summary=summary)


def across_scenes() -> bool:
    chance = np.random.default_rng(0)
    scenes = [invented_scene(number, chance) for number in range(SIZES[-1])]
    finders = [check.finders["dataset"] for check in BUILT_IN.values() if "dataset" in check.finders]
    rows, each = [], []
    for size in SIZES[0], *SIZES:  # The first run pays for imports.
        splits = {scene.name: scene.splits for scene in scenes[:size]}
        view = DatasetView(scenes[:size], [], {"all": {"classes": {}}, "splits": {}}, {}, {}, splits, [])
        start = time.process_time()
        hits = sum(isinstance(hit, Hit) for finder in finders for hit in finder(view) or ())
        seconds = time.process_time() - start
        each.append(seconds / size)
        megabytes = len(msgspec.msgpack.encode(view.scenes)) / 1e6
        rows.append([f"{size:,}", f"{seconds:.2f}", f"{1e6 * each[-1]:.0f}", f"{megabytes:.0f}", f"{hits:,}"])
    print_table(["Scenes", "CPU s", "CPU µs for each", "Summaries, MB", "Occurrences"], rows[1:])
    return each[-1] <= MOST_GROWTH * each[1]


if __name__ == "__main__":
    sys.exit(0 if across_scenes() else "The checks across scenes are not linear")
