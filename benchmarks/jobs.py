"""Measures the jobs beside their baselines, and prints ratios. docs/performance.md has the method.

    python benchmarks/jobs.py [speed] [stock] [png] [memory] [start]

With no part named, all are run. It exits with 1 if a target is missed.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from inputs import IS_REAL, TOOLS, make_dataset
from measuring import SCENEBEAM, Seconds, peak_megabytes, print_table, timed

JOBS = ("index", "stats", "export")
SCENES, SAMPLES = 20, 100
STOCK_EXPORT_SCENES = 4  # Stock Beam holds its rows in memory, at several MB a sample.
# For memory. Otherwise the smallest dataset would be a single unit, for which no worker is started.
SMALL_UNITS = {"index": "8MB"} if IS_REAL else {"index": "2MB", "stats": "24MB", "export": "24MB"}
# Against the plain loop.
WALL_TARGETS = {"stats": 0.5, "export": 1.0}
# dgp 2.2.0 takes 31 times the CPU of the loop to load the labels, and `index` should take a tenth of that.
CPU_TARGETS = {"index": 3.1, "stats": 0.79, "export": 1.18}
MOST_MEGABYTES = 426


class Benchmark:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.missed: list[str] = []
        self.ours: dict[str, Seconds] = {}

    def dataset(self, scenes: int = SCENES, samples: int = SAMPLES, png: bool = False) -> Path:
        return make_dataset(self.folder / f"{scenes}x{samples}{'png' * png}", scenes, samples, png)

    def fresh_out(self) -> Path:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        return self.folder / "out"

    def run(self, job: str, source: Path, *options: str) -> Seconds:
        return timed(*SCENEBEAM, job, source, "-o", self.fresh_out(), *options)

    def judge(self, what: str, value: float, target: float | None, digits: int = 2) -> str:
        if target is None:
            return f"{value:.{digits}f}"
        if value > target:
            self.missed.append(what)
        return f"{value:.{digits}f} ({target:g})"

    def against_loop(self, job: str, source: Path, ours: Seconds, is_judged: bool = True) -> list[str]:
        """The loop times itself, so its start-up is not in its figures."""
        cells = [f"{ours.wall:.1f}", f"{ours.cpu:.1f}"]
        if not IS_REAL:
            return [*cells, "", "", ""]
        loop = json.loads(subprocess.check_output([sys.executable, TOOLS / "plain_loop.py", job, source]))
        wall = self.judge(f"{job} wall", ours.wall / loop["wall"], WALL_TARGETS.get(job) if is_judged else None)
        cpu = self.judge(f"{job} CPU", ours.cpu / loop["cpu"], CPU_TARGETS[job] if is_judged else None)
        return [*cells, f"{loop['wall']:.1f} / {loop['cpu']:.1f}", wall, cpu]

    def speed(self) -> None:
        """Start-up is the cost of a job with one sample. That starts no worker, so starting workers counts as work."""
        source, idle = self.dataset(), self.run("index", self.dataset(1, 1))

        def rows() -> Iterator[list[str]]:
            alone = self.run("index", source, "--workers", "1")
            net = Seconds(alone.wall - idle.wall, alone.cpu - idle.cpu)
            yield ["`index --workers 1`, start-up aside", *self.against_loop("index", source, net, False)]
            ours = self.ours["index"] = self.run("index", source)
            yield ["`index`", f"{ours.wall:.1f}", f"{ours.cpu:.1f}", "", "", ""]
            net = Seconds(ours.wall - idle.wall, ours.cpu - idle.cpu)
            yield ["`index`, start-up aside", *self.against_loop("index", source, net)]
            for job in ("export", "stats"):
                self.ours[job] = self.run(job, source)
                yield [f"`{job}`", *self.against_loop(job, source, self.ours[job])]

        print_table([f"{SCENES * SAMPLES:,} samples", *_AGAINST_LOOP], rows())
        rerun, audit = timed(*SCENEBEAM, "stats", source, "-o", self.folder / "out"), self.audit(source)
        print_table(
            ["Against the first `stats`", "Wall s", "CPU s", "CPU ratio (target)"],
            (
                [
                    name,
                    f"{took.wall:.1f}",
                    f"{took.cpu:.1f}",
                    self.judge(name, took.cpu / self.ours["stats"].cpu, target if IS_REAL else None, 3),
                ]
                for name, took, target in (("unchanged rerun", rerun, 0.026), ("first `audit`", audit, 1.3))
            ),
        )

    def audit(self, source: Path) -> Seconds:
        return self.run("audit", source, "--fail-on", "never")

    def stock(self) -> None:
        def row(job: str) -> list[str]:
            scenes = STOCK_EXPORT_SCENES if job == "export" else SCENES
            source = self.dataset(scenes)
            ours = (scenes == SCENES and self.ours.get(job)) or self.run(job, source)
            theirs = timed(sys.executable, Path(__file__).with_name("stock_beam.py"), job, source, self.fresh_out())
            ratios = (f"{mine / stock:.2f}" for mine, stock in zip(ours, theirs, strict=True))
            return [f"`{job}`, {scenes * SAMPLES:,} samples", f"{theirs.wall:.1f} / {theirs.cpu:.1f}", *ratios]

        print_table(["Against stock Beam", "Its wall / CPU s", "Wall ratio", "CPU ratio"], map(row, JOBS))

    def png(self) -> None:
        source = self.dataset(4, 50, png=True)
        rows = (
            [f"`{job}`", *self.against_loop(job, source, self.run(job, source), False)] for job in ("export", "stats")
        )
        print_table(["200 samples, PNG", *_AGAINST_LOOP], rows)

    def memory(self) -> None:
        shapes = [(SCENES // 10, SAMPLES), (SCENES, SAMPLES), (SCENES // 10, SAMPLES * 10)]

        def row(job: str) -> list[str]:
            command = [*SCENEBEAM, job, *(["--unit-size", SMALL_UNITS[job]] if job in SMALL_UNITS else [])]
            peaks = [peak_megabytes(*command, self.dataset(*shape), "-o", self.fresh_out()) for shape in shapes]
            highest = self.judge(f"{job} memory", max(peaks), MOST_MEGABYTES, 0)
            growth = self.judge(f"{job} memory growth", max(peaks[1:]) / peaks[0], 1.2)
            return [f"`{job}`", *(f"{peak:.0f}" for peak in peaks), highest, growth]

        names = [f"{scenes} scenes of {samples:,}" for scenes, samples in shapes]
        print_table(["Peak PSS, MB", *names, "Highest (target)", "Growth (target)"], map(row, JOBS))

    def start(self) -> None:
        def row(*words: str) -> list[str]:
            def once() -> float:
                start = time.perf_counter()
                subprocess.run([*SCENEBEAM, *words], capture_output=True)
                return time.perf_counter() - start

            name = f"`scenebeam {' '.join(words)}`"
            return [name, self.judge(name, sorted(once() for _ in range(5))[2], 0.3)]

        print_table(["Median of five", "Wall s (target)"], [row("--help"), row("export", "--help"), row("stats")])


_AGAINST_LOOP = ["Wall s", "CPU s", "Plain loop, wall / CPU s", "Wall ratio (target)", "CPU ratio (target)"]

if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}, {'tiled real' if IS_REAL else 'generated'} data")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch))
        for part in sys.argv[1:] or ("speed", "stock", "png", "memory", "start"):
            getattr(benchmark, part)()
    sys.exit(f"\nMissed: {', '.join(benchmark.missed)}" if benchmark.missed else 0)
