"""Times `export --format dgp`, as a copy and with `--resize`, beside publishing_loop.py.

    python benchmarks/publishing.py [SCENES]

Ratios are of CPU time with start-up aside, which for each program is its time on two scenes of one sample. It needs
about 1 GB of disk, and exits with 1 if the copy of real data misses its target.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from inputs import IS_REAL, make_dataset
from measuring import SCENEBEAM, Seconds, print_table, timed

SCENES = 4
SAMPLES_COPIED, SAMPLES_RESIZED = 100, 25  # In each scene.
MOST_FOR_A_COPY = 2.5
WIDTH, HEIGHT = 640, 384
LOOP = (sys.executable, Path(__file__).with_name("publishing_loop.py"))
HEADER = ("Wall / CPU s", "Start-up, CPU s", "Unchanged rerun, CPU s", "Plain loop, wall / CPU s", "CPU ratio")


def table_rows(folder: Path, scenes: int, ratios: list[float]) -> Iterator[list[str]]:
    """Adds each row's CPU ratio to `ratios`."""
    least, out = make_dataset(folder / "least", 2, 1), folder / "out"

    def afresh(*command: object) -> Seconds:
        shutil.rmtree(out, ignore_errors=True)
        return timed(*command)

    for samples, size in (SAMPLES_COPIED, ()), (SAMPLES_RESIZED, (WIDTH, HEIGHT)):
        source = make_dataset(folder / str(samples), scenes, samples)
        options = ("--resize", f"{WIDTH}x{HEIGHT}") if size else ()
        export = (*SCENEBEAM, "export", "-o", out, "--format", "dgp", *options)
        start_up, ours, rerun = afresh(*export, least), afresh(*export, source), timed(*export, source)
        loop_start_up, loop = afresh(*LOOP, least, out, *size), afresh(*LOOP, source, out, *size)
        ratios.append((ours.cpu - start_up.cpu) / (loop.cpu - loop_start_up.cpu))
        yield [
            f"`{' '.join(['--format dgp', *options])}`, {scenes * samples:,} samples",
            f"{ours.wall:.1f} / {ours.cpu:.1f}",
            f"{start_up.cpu:.1f}",
            f"{rerun.cpu:.1f}",
            f"{loop.wall:.1f} / {loop.cpu:.1f}",
            f"{ratios[-1]:.2f}" + (f" ({MOST_FOR_A_COPY})" if IS_REAL and not size else ""),
        ]


if __name__ == "__main__":
    scenes = int(sys.argv[1]) if sys.argv[1:] else SCENES
    ratios: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        title = "Tiled real data" if IS_REAL else "Generated data"
        print_table((title, *HEADER), table_rows(Path(scratch), scenes, ratios))
    sys.exit(IS_REAL and ratios[0] > MOST_FOR_A_COPY)
