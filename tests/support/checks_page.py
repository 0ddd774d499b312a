"""docs/checks.md, from the checks."""

from scenebeam.core.audit.settings import SECTIONS

_OPENING = """\
# Checks

<!-- `make docs` writes this page. -->

What `scenebeam audit` looks for. An **error** breaks training or invalidates its results, a **warning** is likely to
bias them, and **info** is worth knowing. [audit.md](audit.md#settings) shows how to change a threshold or a severity,
turn a check off, and add your own.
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
