"""Runs audits, and reads what they found."""

import json
import shutil
from collections import defaultdict
from pathlib import Path

from scenebeam.core.audit.conclude import conclude
from scenebeam.core.audit.copies import judge_copies, record_copies
from scenebeam.core.audit.job import Audited, AuditJob, split_outcome
from scenebeam.core.audit.panel import Panel
from scenebeam.core.audit.settings import Settings, Tuning
from scenebeam.core.dgp.selection import Source
from scenebeam.core.work.run import Run

from . import tiny
from .faults import run_steps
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
    """The same steps without Beam, for tests that audit many times: building and running the graph takes a second.

    Adds the `status` and the `tally`.
    """
    job, whole = AuditJob(source=Source(str(source)), config=config, **settings), Audited()

    def last_step(done, run):
        by_content, by_unit = defaultdict(list), defaultdict(list)
        for unit in done:
            audited, copies = split_outcome(unit, job)
            whole.absorb([audited])
            for digest, copy in copies:
                by_content[digest].append(copy)
        panel = Panel(job.config, job.source.location)
        for home, found in (single for group in by_content.values() for single in judge_copies(group, panel)):
            by_unit[home].append(found)
        whole.absorb(record_copies(group, run) for group in by_unit.items())
        return conclude(whole, job, run, "2030-01-02T03:04:05Z")

    run = run or Run(out=str(out))
    status = run_steps(job, run, last_step).status
    return {**document(out), "status": status, "tally": whole.total}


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
