"""Settings as the command-line options that give them, which is how manifests, reports and messages name them.

A field declares its option where it is defined: `limit: Annotated[int | None, Option("--limit")] = None`.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, get_type_hints


class Option(NamedTuple):
    """`stored` gives a value as manifests record it, or `None` for one that counts as not set."""

    flag: str
    stored: Callable[[Any], object] = lambda value: value


def if_set(value: object) -> object:
    """For an option that is off when it is false, zero or empty."""
    return value or None


@cache
def _declared(settings_type: type) -> dict[str, Option]:
    hints = get_type_hints(settings_type, include_extras=True)
    extras = ((name, extra) for name, hint in hints.items() for extra in getattr(hint, "__metadata__", ()))
    return {name: extra for name, extra in extras if isinstance(extra, Option)}


def options_of(*settings: object) -> dict[str, object]:
    """Every option that these settings declare, by its flag."""
    return {
        option.flag: option.stored(getattr(each, name))
        for each in settings
        for name, option in _declared(type(each)).items()
    }


def given_options(*settings: object) -> dict[str, object]:
    """Only the options that are set."""
    return {flag: value for flag, value in options_of(*settings).items() if value is not None}


def as_typed(options: Mapping[str, object], join: Callable[[str, str], str] = "{} {}".format) -> str:
    """The options that are set, as they would be typed. Keys that are no flags, such as `source`, are left out."""
    words = []
    for flag, value in options.items():
        if flag.startswith("--") and value is not None:
            text = (",".join(value) or "none") if isinstance(value, list | tuple) else str(value)
            words.append(flag if value is True else join(flag, text))
    return " ".join(words)
