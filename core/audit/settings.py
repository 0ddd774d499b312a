"""The built-in checks, and the TOML file with an audit's thresholds, acceptances and the user's own checks."""

import difflib
import tomllib
from collections.abc import Collection
from functools import cache
from typing import Any

import msgspec

from ..errors import UsageError
from ..schema.records import fold
from ..storage import urls
from ..work.job import Script, read_text
from .check import ACROSS_SCENES, Check, Severity, checks_in
from .checks import continuity, drift, files, fusion, geometry, labels, leakage, peers, structure
from .findings import Acceptance, NonBlank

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


class Tuning(msgspec.Struct, frozen=True):
    enabled: bool = True
    severity: Severity | None = None
    limits: dict[str, Any] = {}


class Settings(msgspec.Struct, frozen=True):
    checks: dict[str, Tuning] = {}
    accept: list[Acceptance] = []
    scripts: list[Script] = []

    def catalogue(self) -> dict[str, Check]:
        """All checks, whether on or off."""
        found = dict(BUILT_IN)
        for script in self.scripts:
            for check in _load(script):
                if found.setdefault(check.id, check) is not check:
                    raise UsageError(f"{script.name}: there is already a check named {check.id}")
        return found

    def enabled(self) -> dict[str, Check]:
        return {id_: check for id_, check in self.catalogue().items() if self.checks.get(id_, Tuning()).enabled}

    def fingerprint(self) -> dict[str, object]:
        """What changes a scene's findings. Accepting one does not, so that costs no rereading."""
        catalogue = self.catalogue()
        tuned = {id_: t for id_, t in self.checks.items() if catalogue[id_].finders.keys() - set(ACROSS_SCENES)}
        return {"checks": msgspec.to_builtins(tuned), "python": {script.name: script.sha256 for script in self.scripts}}


@cache
def _load(script: Script) -> list[Check]:
    found = [check for check in checks_in(script.module()) if BUILT_IN.get(check.id) is not check]
    if not found:
        raise UsageError(f"{script.name} declares no check; decorate a function with @check(...)")
    return found


def _spelt(name: object, known: Collection[str], what: str) -> str:
    """The known name that this is, in any letter case and with hyphens or underscores."""
    if match := {fold(option): option for option in known}.get(fold(str(name))):
        return match
    close = difflib.get_close_matches(str(name).lower(), known, 1)
    hint = f"did you mean {close[0]}?" if close else f"choose from: {', '.join(known)}"
    raise ValueError(f"{name!r} is not {what}; {hint}")


def _keyed(table: object, known: Collection[str], what: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"expected a table where each key is {what}, found {table!r}")
    keyed = {_spelt(key, known, what): value for key, value in table.items()}
    if len(keyed) < len(table):
        raise ValueError(f"two of these are the same key: {', '.join(table)}")
    return keyed


def _typed(value: object, type_: Any, where: str) -> Any:
    try:
        return msgspec.convert(value, type_)
    except msgspec.ValidationError as error:
        raise ValueError(f"{where}: {error}".replace("`$.", "`")) from None


def _tuning(check: Check, table: object) -> Tuning:
    given = _keyed(table, ["enabled", "severity", *check.thresholds], f"a setting of [checks.{check.id}]")
    limits = {}
    for name, default in check.thresholds.items():
        if name in given:
            type_ = {int: float, tuple: list, type(None): Any}.get(type(default), type(default))
            limits[name] = given.pop(name)
            if (number := _typed(limits[name], type_, f"[checks.{check.id}] {name}")) != number:
                raise ValueError(f"[checks.{check.id}] {name} is not a number")
    if isinstance(given.get("severity"), str):
        given["severity"] = given["severity"].lower()
    return msgspec.structs.replace(_typed(given, Tuning, f"[checks.{check.id}]"), limits=limits)


def _acceptance(table: object, number: int, catalogue: Collection[str]) -> Acceptance:
    given = _keyed(table, Acceptance.__struct_fields__, "a key of [[accept]]")
    rule = _typed(given, Acceptance, f"[[accept]] number {number}")
    path = rule.path and rule.path.replace("\\", "/").removeprefix("./").rstrip("/")
    return msgspec.structs.replace(rule, check=_spelt(rule.check, catalogue, "a check"), path=path)


def read_settings(location: str) -> Settings:
    """Raises `UsageError` for anything that it does not understand, since a misspelt threshold would go unnoticed."""
    url = urls.given(location)
    text = read_text(url)
    try:
        top = _keyed(tomllib.loads(text), ("checks", "accept", "python"), "a key of an audit's settings")
        paths = _typed(top.get("python", []), list[NonBlank] | NonBlank, "python")
        paths = [paths] if isinstance(paths, str) else paths
        scripts = [Script.read(path, urls.join(urls.parent(url), path)) for path in paths]
        catalogue = Settings(scripts=scripts).catalogue()
        tables = _keyed(top.get("checks", {}), catalogue, "a check")
        rules = _typed(top.get("accept", []), list, "write [[accept]] with double brackets")
        return Settings(
            {id_: _tuning(catalogue[id_], table) for id_, table in sorted(tables.items())},
            [_acceptance(table, number, catalogue) for number, table in enumerate(rules, 1)],
            scripts,
        )
    except RecursionError as error:
        raise UsageError(f"{url} is nested too deeply") from error
    except ValueError as error:
        raise UsageError(f"{url}: {error}") from error
