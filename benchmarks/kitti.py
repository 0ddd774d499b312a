"""Converts frames of KITTI's object dataset beside a plain loop, and then again with nothing changed.

    PYTHONPATH=tests python benchmarks/kitti.py [FRAMES]

The frames are links to the two real ones in ../shared. It needs 3 MB of disk for each, and exits with 1 if a target is
missed. Times include start-up.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from measuring import SCENEBEAM, print_table, timed

from support.shared import SHARED

MOST_OF_LOOP, MOST_OF_FIRST_RUN = 1.5, 0.05
FEW, TRAINING_FRAMES = 200, 7481
REAL = SHARED / "sources/data/kitti/object/training"


def write_frames(folder: Path, frames: int) -> Path:
    for part in REAL.iterdir():
        (copies := folder / "training" / part.name).mkdir(parents=True)
        real = [Path(shutil.copyfile(path, copies / path.name)) for path in sorted(part.iterdir())[:frames]]
        for frame in range(len(real), frames):
            (copies / f"{frame:06d}{real[0].suffix}").hardlink_to(real[frame % 2])
    return folder


def measure(frames: int, with_peers: bool) -> dict[str, float]:
    """CPU seconds, by program."""
    with tempfile.TemporaryDirectory() as name:
        source, out = write_frames(Path(name, "kitti"), frames), Path(name, "out")
        convert = (*SCENEBEAM, "convert", source, "--workers", 1, "-o", out)
        seconds = {"convert": timed(*convert).cpu, "convert, unchanged": timed(*convert).cpu}
        if with_peers:
            seconds["--payloads reference"] = timed(*convert[:-1], f"{out}-2", "--payloads", "reference").cpu
            loop = Path(__file__).with_name("kitti_loop.py")
            seconds["plain loop"] = timed(sys.executable, loop, source, f"{out}-3").cpu
        return seconds


def main(frames: int) -> int:
    few, many = measure(FEW, with_peers=True), measure(frames, with_peers=False)
    sizes = (FEW, few), (frames, many)
    rows = ([name, f"{size:,}", f"{cpu:.1f}"] for size, seconds in sizes for name, cpu in seconds.items())
    print_table(("Program", "Frames", "CPU s"), rows)
    of_loop, of_first_run = few["convert"] / few["plain loop"], many["convert, unchanged"] / many["convert"]
    print(f"\nconvert takes {of_loop:.2f} times the loop's CPU, and a rerun {of_first_run:.1%} of a first run's")
    return int(of_loop > MOST_OF_LOOP or of_first_run > MOST_OF_FIRST_RUN)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else TRAINING_FRAMES))
