"""Converts generated nuScenes tables of a tenth of trainval's size, and of all of it, without sensor files.

    PYTHONPATH=tests python benchmarks/convert.py [SCENES...]

The devkit's load and a plain loop run at the first size. It needs about 7 GB of disk, and exits with 1 if a target is
missed.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from measuring import SCENEBEAM, peak_megabytes, print_table

from support.large_tables import TRAINVAL_SCENES, VERSION, write_tables
from support.protos import ROOT

MOST_MEGABYTES = 1500
MOST_SLOWING = 1.25
MOST_OF_FIRST_RUN = 0.05
WORKERS = 2
DEVKIT = (ROOT / ".tools/devkits/bin/python", "-c")
IMPORT = "import sys; from nuscenes.nuscenes import NuScenes"
LOAD = f"{IMPORT}; NuScenes('{VERSION}', sys.argv[1], verbose=False)"
HEADER = ("Program", "Scenes", "Tables MB", "CPU s", "of which system", "Peak MB")


class Cost(NamedTuple):
    cpu: float
    system: float
    megabytes: float


def measure(*command: object) -> Cost:
    """One run gives both, since the sampling of memory is done by this process and not by its children."""
    before, megabytes, after = os.times(), peak_megabytes(*command), os.times()
    system = after.children_system - before.children_system
    return Cost(after.children_user - before.children_user + system, system, megabytes)


def commands(folder: Path, with_peers: bool) -> Iterator[tuple[str, Sequence[object]]]:
    source = folder / "source"
    convert = (*SCENEBEAM, "convert", source, "-o", folder / "dgp", "--on-error", "skip", "--workers", WORKERS)
    yield "convert", convert
    yield "convert, unchanged", convert
    if with_peers:
        yield (
            "plain loop",
            (sys.executable, Path(__file__).with_name("convert_loop.py"), source, VERSION, folder / "loop"),
        )
        yield "devkit, import and load", (*DEVKIT, LOAD, source)
        yield "devkit, import alone", (*DEVKIT, IMPORT)


def main(sizes: Sequence[int]) -> int:
    costs: dict[tuple[str, int], Cost] = {}

    def table_rows() -> Iterator[list[str]]:
        for scenes in sizes:
            with tempfile.TemporaryDirectory() as name:
                source = write_tables(Path(name, "source"), scenes)
                size = sum(path.stat().st_size for path in source.rglob("*.json")) / 1e6
                for program, command in commands(Path(name), with_peers=scenes == sizes[0]):
                    cost = costs[program, scenes] = measure(*command)
                    yield [
                        program,
                        str(scenes),
                        f"{size:,.0f}",
                        f"{cost.cpu:.1f}",
                        f"{cost.system:.1f}",
                        f"{cost.megabytes:,.0f}",
                    ]

    print_table(HEADER, table_rows())
    first, last = (costs["convert", scenes].cpu / scenes for scenes in (sizes[0], sizes[-1]))
    print(f"\nCPU for a scene at the last size is {last / first:.2f} times that at the first")
    of_first_run = max(costs["convert, unchanged", scenes].cpu / costs["convert", scenes].cpu for scenes in sizes)
    print(f"An unchanged rerun takes at most {of_first_run:.1%} of a first run's CPU")
    megabytes = costs["convert", sizes[-1]].megabytes
    return int(last > MOST_SLOWING * first or megabytes > MOST_MEGABYTES or of_first_run > MOST_OF_FIRST_RUN)


if __name__ == "__main__":
    sys.exit(main([int(word) for word in sys.argv[1:]] or [TRAINVAL_SCENES // 10, TRAINVAL_SCENES]))
