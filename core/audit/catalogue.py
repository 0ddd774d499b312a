"""Every built-in check, by what it looks at."""

from .check import Check, checks_in
from .checks import (
    content,
    continuity,
    drift,
    files,
    fusion,
    geometry,
    labels,
    leakage,
    peers,
    points,
    structure,
    timing,
    upkeep,
)

SECTIONS: dict[str, list[Check]] = {
    "Files": checks_in(files),
    "Structure": checks_in(structure),
    "Time and geometry": checks_in(timing) + checks_in(geometry),
    "Labels": checks_in(labels) + checks_in(points),
    "Sensors against each other": checks_in(fusion),
    "Along time": checks_in(continuity),
    "Content": checks_in(content),
    "Unlike its peers": checks_in(peers),
    "Duplicates and leakage": checks_in(leakage),
    "Drift": checks_in(drift),
    "Upkeep": checks_in(upkeep),
}
BUILT_IN = {check.id: check for checks in SECTIONS.values() for check in checks}
