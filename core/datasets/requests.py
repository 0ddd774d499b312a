"""The lists of names that a dataset is given, checked."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Self, TypeVar, cast

from ..dgp.kinds import KINDS
from ..errors import DataError, UsageError
from ..model.labels import label_name, split_label_name
from ..storage.links import OutsideRootError

T = TypeVar("T")
Location = str | os.PathLike[str]
Names = Sequence[str] | None


def listed(given: Iterable[T] | T | None) -> list[T]:
    """One name stands for a list of it, which `("lidar")` is easily taken for."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [cast(T, given)]


def datum_name_list(datum_names: Names) -> list[str]:
    names = [str(name).lower() for name in listed(datum_names)]
    if not names:
        raise UsageError("datum_names is empty")
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise UsageError(f"datum_names has {', '.join(repeated)} more than once")
    return names


def _key(name: str) -> str:
    if name.lower() not in KINDS and not re.fullmatch(r"annotation_(minus_)?\d+", name.lower()):
        raise UsageError(f"no annotation named {name}; there are: {', '.join(KINDS)}")
    return name.lower()


def _autolabel(name: str) -> str:
    model, key = split_label_name(name)
    if model in ("", ".", "..") or "/" in model or not key:
        raise UsageError(f"an autolabel is requested as <model>/<annotation key>, not as {name!r}")
    return label_name(model, _key(key))


class Requests(NamedTuple):
    annotations: tuple[str, ...] = ()
    autolabels: tuple[str, ...] = ()

    @classmethod
    def of(cls, annotations: Names, autolabels: Names) -> Self:
        return cls(
            tuple(dict.fromkeys(map(_key, listed(annotations)))),
            tuple(dict.fromkeys(map(_autolabel, listed(autolabels)))),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return self.annotations + self.autolabels


@contextmanager
def worded_for_python() -> Iterator[None]:
    """Says which argument allows a folder outside the dataset."""
    try:
        yield
    except OutsideRootError as error:
        reason = f"{error.reason}; if you trust it, put {error.root} in allow_roots"
        raise DataError(reason, error.path, error.fault) from None
