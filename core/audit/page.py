"""What an audit's report says beyond `audit.json`."""

import shlex
from collections.abc import Collection, Iterable

from ..dgp.selection import Source
from ..report.findings import IndexedFinding
from .check import Check
from .compare import ReportedFinding
from .findings import Finding, printable


def indexed(
    entries: Iterable[ReportedFinding], singles: Iterable[Finding], scenes: Collection[str]
) -> list[IndexedFinding]:
    """`singles` are the occurrences of the findings of the whole dataset, which name scenes as their objects."""
    named: dict[str, set[str]] = {}
    for single in singles:
        if not single.scene and (name := single.examples[0].object) and name in scenes:
            named.setdefault(single.id, set()).add(name)
    return [
        IndexedFinding(
            id=found.id,
            check=found.check,
            severity=found.severity,
            status=status,
            scenes=[found.scene] if found.scene else sorted(named.get(found.id, ())),
            count=found.count,
            message=shown.message,
            sample=shown.sample,
            sensor=shown.sensor,
            object=shown.object,
            path=shown.path,
        )
        for found, status, shown, *_ in entries
    ]


def advice(checks: Iterable[Check], dataset_json: str | None) -> dict[str, str]:
    """By check. Leakage is fixed in the dataset JSON, so its advice names that file."""
    found = {}
    for check in checks:
        where = f" The splits are listed in {dataset_json}." if dataset_json and check.id.endswith("-leakage") else ""
        found[check.id] = printable((check.advice or check.finds).replace("`", "")) + where
    return found


def show_commands(entries: Iterable[ReportedFinding], source: Source) -> dict[str, str]:
    """By finding, the command that draws its sample."""
    roots = [("--dataset-root", source.dataset_root), ("--autolabel-root", source.autolabel_root)]
    roots += [("--allow-root", root) for root in source.allow_roots]
    start = ["scenebeam", "show", source.location, *(f"{option}={root}" for option, root in roots if root)]
    return {
        found.id: shlex.join([*start, f"--scene={found.scene}", f"--sample={shown.sample}", "-o", "sample.png"])
        for found, _, shown, *_ in entries
        if found.scene and shown.sample is not None
    }
