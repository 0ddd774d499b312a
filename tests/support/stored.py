"""Samples of what releases stored. `python -m support.stored NAME` adds tests/stored/NAME.zip from today's code."""

import sys
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

from scenebeam.core import storage
from support import datasets, memory
from support.jobs import scenebeam, snapshot
from support.protos import ROOT

FOLDER = ROOT / "tests/stored"
SOURCE = "memory://stored"  # An OUT is bound to its source, so this must be the same on every machine.
JOBS = {
    "stats": "stats",
    "tables": "export --sensors camera_front,lidar",
    "samples": "export --layout samples --sensors camera_front,lidar",
    "frames": "export --layout frames --format tfrecord --sensors camera_front,lidar",
    "audit": "audit --fail-on never",
}
SINCE_VERSION_2 = {"dgp": "export --format dgp --sensors camera_front,lidar"}


def serve(dataset):
    storage.delete([f"{SOURCE}/{entry.path}" for entry in storage.walk(SOURCE)])
    for path, data in snapshot(dataset).items():
        storage.write(f"{SOURCE}/{path}", data)


def run(name, folder):
    """Runs a job into a copy of `folder/name` in memory, which keeps this machine's paths out of what it stores."""
    out = f"memory://stored-{name}"
    storage.delete([f"{out}/{entry.path}" for entry in storage.walk(out)])
    for path, data in snapshot(folder / name).items():
        storage.write(f"{out}/{path}", data)
    command, *options = (JOBS | SINCE_VERSION_2)[name].split()
    scenebeam(command, SOURCE, "-o", out, *options)
    storage.delete([f"{folder}/{name}/{path}" for path in snapshot(folder / name)])
    for entry in storage.walk(out):
        storage.write(f"{folder}/{name}/{entry.path}", storage.read(f"{out}/{entry.path}"))


def main(name):
    """The audit runs twice. Before its second run, an image that only it selects goes missing."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        dataset = datasets.write(folder / "dataset", replace(datasets.PLAIN, scenes=1, samples=2, points=50))
        serve(dataset)
        for job in JOBS | SINCE_VERSION_2:
            run(job, folder)
        datasets.nth_file(dataset, "rgb/CAMERA_LEFT").unlink()
        serve(dataset)
        run("audit", folder)
        with zipfile.ZipFile(FOLDER / f"{name}.zip", "x", zipfile.ZIP_DEFLATED) as archive:
            for path, data in snapshot(folder).items():
                archive.writestr(path, data)


if __name__ == "__main__":
    memory.register()
    main(sys.argv[1])
