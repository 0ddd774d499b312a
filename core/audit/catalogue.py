"""Every built-in check, by what it looks at."""

from .check import Check, checks_in
from .checks import (
    continuity,
    drift,
    files,
    fusion,
    geometry,
    labels,
    leakage,
    peers,
    structure,
)

SECTIONS: dict[str, list[Check]] = {
    "Files and their content": checks_in(files),
    "Structure": checks_in(structure),
    "Time and geometry": checks_in(geometry),
    "Labels": checks_in(labels),
    "Sensors against each other": checks_in(fusion),
    "Along time": checks_in(continuity),
    "Unlike its peers": checks_in(peers),
    "Duplicates and leakage": checks_in(leakage),
    "Drift and upkeep": checks_in(drift),
}
BUILT_IN = {check.id: check for checks in SECTIONS.values() for check in checks}
