"""Runs audits, and reads what they found."""

import json
import shutil
from pathlib import Path
from unittest import mock

from scenebeam.core.audit.job import AuditJob
from scenebeam.core.audit.settings import Settings, Tuning
from scenebeam.core.dgp.selection import Source
from scenebeam.core.stats import statistics
from scenebeam.core.work.run import Run
from scenebeam.pipelines.audit import build

from . import datasets, tiny
from .in_memory import run_graph
from .jobs import scenebeam

# Most JSON files are named by their hash, so this check would notice nearly any edit, and hide what the others miss.
NAMES_ASIDE = Settings({"hash-name": Tuning(enabled=False)})


def document(out):
    return json.loads((Path(out) / "audit.json").read_text())


def audit(source, out, *options, expect=0):
    """The command. Gives `audit.json`."""
    scenebeam("audit", source, "-o", out, *options, expect=expect)
    return document(out)


def audit_steps(source, out, config=NAMES_ASIDE, run=None, **settings):
    """The command's graph without a runner, for tests that audit many times. Adds the `status` and the `tally`."""
    job = AuditJob(source=Source(str(source)), config=config, **settings)
    with (
        mock.patch("scenebeam.transforms.audit._now", return_value="2030-01-02T03:04:05Z"),
        mock.patch("scenebeam.core.audit.job.statistics", wraps=statistics) as summed_up,
    ):
        status = run_graph(build, job, run or Run(out=str(out))).status
    return {**document(out), "status": status, "tally": summed_up.call_args.args[0]}


class SharedAudit:
    """A generated dataset and its first audit. Tests share them, and so reread only the scenes that they edit."""

    def __init__(self, folder, spec=datasets.PLAIN, strays=()):
        self.root, self.out, self._first = folder / "data", folder / "out", folder / "first"
        datasets.write(self.root, spec)
        for path in strays:
            (self.root / path).touch()
        self._files = _contents(self.root)
        scenes = (_contents(scene).values() for scene in self.root.glob("scene_00?"))
        self._unit_size = max(sum(len(data) + 4096 for data in files) for files in scenes)

    def reset(self, with_history=False):
        """Undoes the last test's edits. Without the history, the next audit is a first one."""
        found = _contents(self.root)
        edited = {path for path, _ in found.items() ^ self._files.items()}
        for path in edited:
            path.unlink(missing_ok=True)
            tiny.put(path, self._files.get(path))
        shutil.rmtree(self.out, ignore_errors=True)
        if self._first.exists():
            shutil.copytree(self._first, self.out)
        # A restored file has a new time, so every later test would reread its scene. Most edit the first anyway.
        if not self._first.exists() or any({"scene_001", "scene_002"} & {*path.parts} for path in edited):
            self.audit()
            shutil.rmtree(self._first, ignore_errors=True)
            shutil.copytree(self.out, self._first)
        for folder in () if with_history else ("runs", "state"):
            shutil.rmtree(self.out / folder)
        return self

    def new_run(self):
        """It has a unit for each scene."""
        return Run(out=str(self.out), unit_size=self._unit_size)

    def audit(self, config=NAMES_ASIDE, run=None, **settings):
        return audit_steps(self.root, self.out, config, run or self.new_run(), **settings)


def _contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lacking(folder, missing, samples=40):
    """A scene whose files are missing at these samples."""
    shutil.rmtree(folder, ignore_errors=True)
    files = [(f"{n}.bin", None if n in missing else b"x") for n in range(samples)]
    data = [
        {"key": str(n), "id": {"name": "F"}, "datum": {"file_datum": {"datum": {"filename": file[0]}}}}
        for n, file in enumerate(files)
    ]
    tiny.put(folder / "scene.json", {"samples": [{"datum_keys": [str(n)]} for n in range(samples)], "data": data})
    for name, content in files:
        tiny.put(folder / name, content)
    return folder


def listed(found, *fields, of="findings"):
    """These fields of each finding."""
    return [tuple(finding[field] for field in fields) for finding in found[of]]
