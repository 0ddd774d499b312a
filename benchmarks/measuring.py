"""Runs a command in a process of its own, and measures it together with its children."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

SCENEBEAM = (sys.executable, "-m", "scenebeam.runners")


class Seconds(NamedTuple):
    wall: float
    cpu: float


@contextmanager
def _running(command: Sequence[object]) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as log, subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as process:
        yield process
        if process.wait():
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read().decode()}")


def timed(*command: object) -> Seconds:
    """From the start of the interpreter to its end. CPU is user and system time."""
    os.sync()  # Or the last command's output would be written out on this one's time.
    before, start = os.times(), time.perf_counter()
    with _running(command):
        pass
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return Seconds(time.perf_counter() - start, cpu)


def peak_megabytes(*command: object) -> float:
    """The highest sum of the processes' PSS. Sampling takes CPU, so this is not done in a timed run."""
    peak = 0
    with _running(command) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.05)
    return peak / 1e6


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, a row at a time as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
