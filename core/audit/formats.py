"""An audit in a few lines for a terminal or a chat, and as JUnit XML for a build server."""

from collections import defaultdict
from xml.etree import ElementTree

from ..stats.document import Json
from ..work.ledger import count
from .check import SEVERITIES, Check
from .compare import ReportedFinding
from .findings import printable

_LINES = 10
_JUNIT_LINES = 20
_CHANGES = {"new": "new", "resolved": "resolved", "held": "held back", "accepted": "accepted"}
_NOUNS = {"error": "error", "warning": "warning", "info": "note"}


def headline(document: Json) -> str:
    """Such as `2 errors and 1 warning`."""
    counts = document["counts"]
    standing = [count(n, level) for level in SEVERITIES[:2] if (n := counts[level]["new"] + counts[level]["known"])]
    return " and ".join(standing) or "No errors or warnings"


def _overview(document: Json) -> list[str]:
    totals = {status: sum(row[status] for row in document["counts"].values()) for status in _CHANGES}
    notes = document["counts"]["info"]["new"] + document["counts"]["info"]["known"]
    verdict = headline(document) + (f", {count(notes, 'note')}" if notes else "")
    changes = [f"{number:,} {_CHANGES[status]}" for status, number in totals.items() if number]
    if document["compared_with"] and not totals["new"]:
        changes.insert(0, "nothing new")
    scenes = document["scenes"]
    moved = [f"{n:,} {key}" for key in ("added", "removed", "changed") if (n := scenes[f"{key}_count"])]
    reread = f"{scenes['reread']:,} of {count(scenes['total'], 'scene')} reread"
    return [verdict + (f" ({', '.join(changes)})" if changes else ""), "; ".join([reread, *moved])]


def _selection(document: Json) -> list[str]:
    reach = document["selection"]
    kept = {"Not run": reach["not_run"], "Run in part": reach["partly_run"]}
    lines = [f"{title}: {', '.join(checks)}" for title, checks in kept.items() if checks]
    return [f"Audited only {printable(reach['options'])}", *lines] if reach["options"] else []


def _place(found: Json) -> str:
    sample = None if found["sample"] is None else f"sample {found['sample']}"
    return printable(", ".join(filter(None, [found["path"] or found["scene"], sample, found["sensor"]])))


def _what(found: Json) -> str:
    return found["message"] + (f" (and {found['count'] - 1:,} more)" if found["count"] > 1 else "")


def _line(found: Json) -> str:
    return f"{found['severity']} {found['check']}: {_what(found)}" + (f" [{at}]" if (at := _place(found)) else "")


def _news(document: Json) -> tuple[list[Json], int]:
    """The first new errors and warnings, and how many follow."""
    new = [found for found in document["findings"] if found["status"] == "new" and found["severity"] != "info"][:_LINES]
    return new, sum(document["counts"][level]["new"] for level in SEVERITIES[:2]) - len(new)


def terminal(document: Json) -> list[str]:
    """Known findings are only counted, so a night on which nothing is new is quiet."""
    new, more = _news(document)
    lines = [f"  new {_line(found)}" for found in new] + ([f"  and {more:,} more"] if more else [])
    checks = document["selection"]["not_judged"]
    unjudged = [f"{count(len(checks), 'check')} could not judge everything; the report says what"] if checks else []
    return [*_overview(document), *_selection(document), *unjudged, *lines]


def failure(document: Json, failing: list[ReportedFinding], report: str) -> str:
    levels = [entry.finding.severity for entry in failing]
    new = "new " if document["fail_on"].startswith("new") else ""
    found = ", ".join(count(n, new + _NOUNS[level]) for level in SEVERITIES if (n := levels.count(level)))
    return f"the audit has {found}; see {report}"


def _code(text: str) -> str:
    """Names from the dataset stay text: nothing in a code span becomes a link, a mention or markup."""
    return "`" + text.replace("`", "'").replace("|", "\N{BROKEN BAR}") + "`" if text else ""


def markdown(document: Json) -> bytes:
    verdict, scenes = _overview(document)
    lines = [
        f"## Audit: {verdict}",
        "",
        f"{_code(printable(document['source']))}, {document['run']['time']}. {scenes}.",
    ]
    if selection := _selection(document):
        lines += ["", f"Audited only {_code(printable(document['selection']['options']))}."]
        lines += [f"{line}." for line in selection[1:]]
    known = [found for found in document["findings"] if (found["status"], found["severity"]) == ("known", "error")]
    resolved, held = (sum(row[status] for row in document["counts"].values()) for status in ("resolved", "held"))
    for title, (shown, more) in {
        "New": _news(document),
        "Errors that still stand": (known[:_LINES], document["counts"]["error"]["known"] - len(known[:_LINES])),
        "Held back by unreadable files": (document["held"][:_LINES], held - len(document["held"][:_LINES])),
        "Resolved": (document["resolved"][:_LINES], resolved - len(document["resolved"][:_LINES])),
    }.items():
        if shown:
            lines += ["", f"### {title}", "", "| Severity | Check | What | Where |", "|---|---|---|---|"]
            lines += [f"| {f['severity']} | {f['check']} | {_code(_what(f))} | {_code(_place(f))} |" for f in shown]
            lines += ["", f"And {more:,} more."] if more else []
    if unjudged := document["selection"]["not_judged"]:
        lines += ["", "### Not judged", ""]
        lines += [f"- {check}: {_code(printable('; '.join(reasons)))}" for check, reasons in unjudged.items()]
    return "\n".join([*lines, ""]).encode()


def junit(document: Json, checks: list[Check], entries: list[ReportedFinding], failing: list[ReportedFinding]) -> bytes:
    """A test for each check, which fails if its findings fail the audit. Its other findings are its output."""
    failed = {entry.finding.id for entry in failing}
    grouped: dict[tuple[str, bool], list[ReportedFinding]] = defaultdict(list)
    for entry in entries:
        grouped[entry.finding.check, entry.finding.id in failed].append(entry)
    totals = {
        "tests": str(len(checks)),
        "failures": str(len({entry.finding.check for entry in failing})),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", totals)
    not_run = document["selection"]["not_run"]
    when = document["run"]["time"].removesuffix("Z")
    suite = ElementTree.SubElement(
        root, "testsuite", totals, name="scenebeam audit", skipped=str(len(not_run)), timestamp=when
    )
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname="audit", name=check.id)
        if check.id in not_run:
            ElementTree.SubElement(case, "skipped", message=not_run[check.id])
        for tag, alike in ("failure", grouped[check.id, True]), ("system-out", grouped[check.id, False]):
            if alike:
                lines = [f"{entry.status} {_line(entry.as_json())}" for entry in alike[:_JUNIT_LINES]]
                more = [f"and {len(alike) - len(lines):,} more"] if alike[_JUNIT_LINES:] else []
                about = {"message": alike[0].shown.message, "type": alike[0].finding.severity}
                element = ElementTree.SubElement(case, tag, about if tag == "failure" else {})
                element.text = "\n".join([*lines, *more, printable(check.advice)])
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n"
