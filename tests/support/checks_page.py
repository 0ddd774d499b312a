"""docs/checks.md, from the checks."""

from scenebeam.core.audit.settings import SECTIONS

_OPENING = """\
# Checks

<!-- `make docs` writes this page. -->

What `scenebeam audit` looks for. An **error** breaks training or invalidates its results, a **warning** is likely to
bias them, and **info** is worth knowing. [audit.md](audit.md#settings) shows how to change a threshold or a severity,
turn a check off, and add your own.

A name in backticks, such as `max_speed`, is one of the check's thresholds, and the last column has its default. A
*frame* is one sensor's data in one sample, and a *share* is a number from 0 to 1. A sensor's *peers* are the same
sensor in other scenes, and the other sensors of its type in its own scene. The checks for drift compare with a
*baseline*, which at first is the first audit in the output folder.
"""


def page() -> str:
    lines = [_OPENING]
    for title, checks in SECTIONS.items():
        lines += [f"## {title}", "", "| Check | Severity | Finds | Why it matters, and how to fix it | Thresholds |"]
        lines.append("|---|---|---|---|---|")
        for check in checks:
            thresholds = ", ".join(f"`{name} = {value}`" for name, value in check.thresholds.items())
            lines.append(f"| `{check.id}` | {check.severity} | {check.finds} | {check.advice} | {thresholds} |")
        lines.append("")
    return "\n".join(lines)
