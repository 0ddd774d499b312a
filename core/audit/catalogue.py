"""Every built-in check, by what it looks at."""

from .check import Check, checks_in
from .checks import content, drift, files, geometry, labels, leakage, points, structure, timing, upkeep

SECTIONS: dict[str, list[Check]] = {
    "Files": checks_in(files),
    "Structure": checks_in(structure),
    "Time and geometry": checks_in(timing) + checks_in(geometry),
    "Labels": checks_in(labels) + checks_in(points),
    "Content": checks_in(content),
    "Duplicates and leakage": checks_in(leakage),
    "Drift": checks_in(drift),
    "Upkeep": checks_in(upkeep),
}
BUILT_IN = {check.id: check for checks in SECTIONS.values() for check in checks}
