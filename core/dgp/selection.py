"""Which dataset to read, and which part of it."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Annotated

from ..errors import UsageError
from ..model.labels import label_name, model_asked_for
from ..options import Option
from ..storage import urls

Names = tuple[str, ...]


def _names(names: str | Iterable[str] | None) -> Names | None:
    """Names as a sorted, lower-case tuple, from a list or from comma-separated text."""
    if names is None:
        return None
    listed = names.split(",") if isinstance(names, str) else names
    return tuple(sorted({name.strip().lower() for name in listed} - {""}))


def _list_path(path: str | None) -> str | None:
    """An empty one, as from a shell's unset variable, must not pass for no list."""
    if path == "":
        raise UsageError("the path of a list is empty")
    return None if path is None else urls.given(path)


def _normalise(settings: object, **fields: object) -> None:
    """For a frozen dataclass that is being made."""
    for name, value in fields.items():
        object.__setattr__(settings, name, value)


@dataclass(frozen=True)
class Source:
    """A dataset JSON, a scene JSON, a folder or a glob, and the other places that its files may be in.

    `time_scale` is what its intervals of time must be multiplied by to be true, for a dataset whose clock is wrong.
    """

    location: str
    dataset_root: Annotated[str | None, Option("--dataset-root")] = None
    autolabel_root: Annotated[str | None, Option("--autolabel-root")] = None
    allow_roots: Names = ()
    time_scale: float | None = None

    def __post_init__(self) -> None:
        if self.time_scale is not None and not 0 < self.time_scale < math.inf:
            raise UsageError(f"the time scale must be above 0, not {self.time_scale}")
        _normalise(
            self,
            location=urls.given(self.location),
            dataset_root=self.dataset_root and urls.given(self.dataset_root),
            autolabel_root=self.autolabel_root and urls.given(self.autolabel_root),
            allow_roots=tuple(sorted(map(urls.given, self.allow_roots))),
        )

    def locations(self) -> list[str]:
        return [url for url in (self.location, self.dataset_root, self.autolabel_root, *self.allow_roots) if url]


@dataclass(frozen=True)
class Selection:
    """`None` takes everything. Names match in any letter case. An autolabel is `MODEL` or `MODEL/KEY`.

    `only` and `exclude` are the paths of lists of scenes and samples, and `exclude` may be an audit's OUT.
    """

    splits: Annotated[Names | None, Option("--split")] = None
    sensors: Annotated[Names | None, Option("--sensors")] = None
    annotations: Annotated[Names | None, Option("--annotations")] = None
    autolabels: Annotated[Names | None, Option("--autolabels")] = None
    limit: Annotated[int | None, Option("--limit")] = None
    only: Annotated[str | None, Option("--only")] = None
    exclude: Annotated[str | None, Option("--exclude")] = None
    every: Annotated[int, Option("--every", lambda step: step if step > 1 else None)] = 1

    def __post_init__(self) -> None:
        _normalise(
            self,
            splits=_names(self.splits),
            sensors=_names(self.sensors),
            annotations=_names(self.annotations),
            autolabels=_names(self.autolabels),
            only=_list_path(self.only),
            exclude=_list_path(self.exclude),
        )
        if self.splits == () or self.sensors == ():
            raise UsageError("the list of splits or sensors is empty")
        if self.limit is not None and self.limit < 1:
            raise UsageError(f"the limit must be at least 1, not {self.limit}")
        if not isinstance(self.every, int) or self.every < 1:
            raise UsageError(f"every must be a whole number, at least 1, not {self.every!r}")

    @property
    def chooses(self) -> bool:
        """Whether it takes some samples and not others."""
        return bool(self.only or self.exclude or self.every > 1)

    def takes_sensor(self, sensor: str) -> bool:
        return self.sensors is None or sensor.lower() in self.sensors

    def takes_model(self, model: str) -> bool:
        return self.autolabels is None or model.lower() in map(model_asked_for, self.autolabels)

    def takes_labels(self, key: str, model: str = "") -> bool:
        """A model named alone, or not named, gives the selected annotation keys."""
        if model and self.autolabels is not None:
            if label_name(model.lower(), key) in self.autolabels:
                return True
            if model.lower() not in self.autolabels:
                return False
        return self.annotations is None or key in self.annotations


def require_known(what: str, wanted: Iterable[str] | None, present: Collection[str]) -> None:
    """A name that matches nothing is an error that lists the names there are."""
    known = {name.lower() for name in present}
    if unknown := [name for name in wanted or () if name.lower() not in known]:
        there = f"the dataset has: {', '.join(sorted(present))}" if present else "the dataset has none"
        raise UsageError(f"no {what} named {', '.join(unknown)}; {there}")
