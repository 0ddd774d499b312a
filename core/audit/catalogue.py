"""Every built-in check, and the reference page that is made from them."""

from .check import Check, checks_in
from .checks import content, drift, files, geometry, labels, points, structure, timing

SECTIONS: dict[str, list[Check]] = {
    "Files": checks_in(files),
    "Structure": checks_in(structure),
    "Time and geometry": checks_in(timing) + checks_in(geometry),
    "Labels": checks_in(labels) + checks_in(points),
    "Content": checks_in(content),
    "Drift": checks_in(drift),
}
BUILT_IN = {check.id: check for checks in SECTIONS.values() for check in checks}

_OPENING = """\
# Checks

What `scenebeam audit` looks for. An **error** breaks training or invalidates its results, a **warning** is likely to
bias them, and **info** is worth knowing. [audit.md](audit.md#settings) shows how to change a limit or a severity, turn
a check off, and add your own. `make docs` writes this page from the checks in `core/audit/checks/`.
"""


def checks_page() -> str:
    """The text of docs/checks.md."""
    lines = [_OPENING]
    for title, checks in SECTIONS.items():
        lines += [f"## {title}", "", "| Check | Severity | Finds | Why it matters, and how to mend it | Limits |"]
        lines.append("|---|---|---|---|---|")
        for check in checks:
            limits = ", ".join(f"`{name} = {value}`" for name, value in check.limits.items())
            lines.append(f"| `{check.id}` | {check.severity} | {check.finds} | {check.advice} | {limits} |")
        lines.append("")
    return "\n".join(lines)
