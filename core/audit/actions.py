"""What the report's script knows of every finding, and the commands that the page offers for acting on one.

`findings.html` completes each command with a finding's id or check, neither of which needs quoting. Everything that
comes from the user or the dataset is quoted here.
"""

import shlex
from collections.abc import Iterable

from ..options import given_options
from ..report import quantity, when
from ..stats.job import Json
from ..stats.tally import grouped
from .check import Check
from .compare import ReportedFinding
from .documents import AuditResult, finding_json
from .findings import Finding, printable
from .job import AuditJob
from .marks import NO_SAMPLE, count_marks

# A check that rests on a scene names one sample as an example, and any other names all at fault, except for these.
_NAMES_EVERY_SAMPLE = {"emptied-labels": True, "sensor-stops": False}


def index_of(result: AuditResult, singles: Iterable[Finding]) -> Json:
    """Every finding as in `audit.json`, with what the script needs to find it, list it and act on it.

    `singles` are the occurrences of the checks of the whole dataset, which may name scenes as their objects.
    """
    known = {*result.state.scenes, *(result.before.scenes if result.before else ())}
    objects = grouped((single.id, single.examples[0].object) for single in singles)
    pinned = {rule.id for rule in result.job.config.accept}

    def indexed(entry: ReportedFinding) -> Json:
        found, sample, check = entry.finding, entry.shown.sample, result.checks[entry.finding.check]
        scenes = {*found.twin_scenes, *([found.scene] if found.scene else [])}
        if not found.scene or found.check == "log-leakage":
            scenes |= known.intersection(objects.get(found.id) or (item.object for item in found.examples))
        return finding_json(entry, with_examples=False) | {
            "first_seen": when(entry.first_seen),
            "scenes": sorted(scenes),
            "samples": sorted({mark.sample for mark in count_marks(found.marks)} - {NO_SAMPLE}),
            "figures": _figures(entry, check),
            "show": _typed({"--scene": found.scene, "--sample": sample}) if found.scene and sample is not None else "",
            "remedies": _remedies(entry, check, result.job, found.id in pinned),
        }

    advice = {id_: printable(check.advice or check.finds) for id_, check in result.checks.items()}
    return {"findings": [*map(indexed, result.entries)], "scenes": list(result.state.scenes), "advice": advice}


def _figures(entry: ReportedFinding, check: Check) -> dict[str, str]:
    """Drift is compared with an earlier figure, and all else with a threshold, as is the share of scenes removed."""
    shown, is_drift = entry.shown, check.is_on("drift") and check.id != "scenes-removed"
    pairs = zip(("now", "before") if is_drift else ("seen", "limit"), (shown.value, shown.limit), strict=True)
    return {label: quantity(n, shown.unit) for label, n in pairs if shown.unit and isinstance(n, int | float)}


def _remedies(entry: ReportedFinding, check: Check, job: AuditJob, is_pinned: bool) -> list[str]:
    """The parts of the template `actions` that show how to accept a finding, and how to export without it."""
    if entry.status not in ("new", "known"):
        return []
    is_drift = check.is_on("drift")
    accept = "drift" if is_drift and not job.baseline else "pinned" if is_pinned else "accept"
    if is_drift or not entry.finding.scene:
        return [accept, "unfixable"]
    if entry.finding.severity == "error":
        return [accept, "exclude"]
    names_every_sample = _NAMES_EVERY_SAMPLE.get(check.id, check.rests_on != "scene")
    return [accept, "samples" if names_every_sample and entry.shown.sample is not None else "scene"]


def _typed(options: Json) -> str:
    """The options that are set. `=` keeps a value that starts with a hyphen from being taken for an option."""
    words = []
    for flag, value in options.items():
        if value is not None:
            text = (",".join(value) or "none") if isinstance(value, list | tuple) else str(value)
            words.append(f"{flag}={shlex.quote(text)}")
    return " ".join(words)


def commands_of(job: AuditJob, out: str) -> dict[str, str]:
    """The start of each command, quoted for a POSIX shell. `config` is the path of the settings, which is not quoted.

    `audit` repeats this run, and `audit_with_config` also reads `config` if this run had no settings.
    """

    def joined(*parts: str) -> str:
        return " ".join(filter(None, parts))

    allowed = (_typed({"--allow-root": root}) for root in job.source.allow_roots)
    source = joined(shlex.quote(job.source.location), _typed(given_options(job.source)), *allowed)
    selected = joined(source, _typed(given_options(job.selection)))
    judging = {"--baseline": job.baseline, "--fail-on": None if job.fail_on == "error" else job.fail_on}
    audit = joined("scenebeam audit", selected, "-o", shlex.quote(out), _typed(judging))
    config = job.config_path or "audit.toml"
    with_config = joined(audit, _typed({"--config": config}))
    return {
        "audit": with_config if job.config_path else audit,
        "audit_with_config": with_config,
        "config": config,
        "export": joined("scenebeam export", selected, "-o clean --format dgp", _typed({"--exclude": out})),
        "query": f"scenebeam query {shlex.quote(out)}",
        "show": f"scenebeam show {source}",
    }
