"""Which dataset to read, which part of it, and a reference to each scene that is selected.

These are frozen dataclasses, which Beam can use as keys even where it does not know their type. They have no slots,
with which they would take several times as long to pickle.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, NamedTuple, Self

from ..errors import UsageError
from ..model.choice import EVERY_SAMPLE, Choice, SampleSplits
from ..model.labels import label_name, model_asked_for
from ..model.sample import SensorType
from ..options import Option, options_of
from ..storage import urls
from ..storage.files import Fingerprint
from ..work.run import Origin, as_options

Names = tuple[str, ...]

UNSPLIT = "unsplit"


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


def _list_paths(paths: str | Names | None) -> str | Names | None:
    """One path stays a string, as manifests record it."""
    if not isinstance(paths, list | tuple):
        return _list_path(paths)
    found = sorted({*filter(None, map(_list_path, paths))})
    return tuple(found) if found[1:] else next(iter(found), None)


def _normalise(settings: object, **fields: object) -> None:
    """Sets fields of a frozen dataclass that is being made."""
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
    It may also be a tuple of several lists and audits.
    """

    splits: Annotated[Names | None, Option("--split")] = None
    sensors: Annotated[Names | None, Option("--sensors")] = None
    annotations: Annotated[Names | None, Option("--annotations")] = None
    autolabels: Annotated[Names | None, Option("--autolabels")] = None
    limit: Annotated[int | None, Option("--limit")] = None
    only: Annotated[str | None, Option("--only")] = None
    exclude: Annotated[str | Names | None, Option("--exclude")] = None
    every: Annotated[int, Option("--every", lambda step: step if step > 1 else None)] = 1

    def __post_init__(self) -> None:
        _normalise(
            self,
            splits=_names(self.splits),
            sensors=_names(self.sensors),
            annotations=_names(self.annotations),
            autolabels=_names(self.autolabels),
            only=_list_path(self.only),
            exclude=_list_paths(self.exclude),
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

    @property
    def exclude_paths(self) -> Names:
        return (self.exclude,) if isinstance(self.exclude, str) else self.exclude or ()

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


@dataclass(frozen=True)
class ListedFrom:
    """`location` is the source's index file, where there is one. `notes` are lines for a run's summary."""

    source: Source
    location: str
    notes: tuple[str, ...] = ()


class Offered(NamedTuple):
    """The names in a scene that a selection can ask for."""

    sensors: Names
    annotations: Names
    autolabels: Names


@dataclass(frozen=True)
class Amount:
    """The selected files of one type of `payload`, or with `None` all others."""

    payload: SensorType | None
    files: int
    size: int


@dataclass(frozen=True)
class SceneListing:
    """What listing a scene's files showed.

    `autolabels` are all that it has, selected or not. A scene is opened, to see what it has `offered`, only if the
    selection names something.
    """

    amounts: tuple[Amount, ...]
    offered: Offered | None
    autolabels: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class SceneRef:
    """Where a scene is, and what to take of it. `url` is empty for a folder that has agents and no scene file.

    Tables give paths from `root`. Stored paths must stay under `roots`, unless that is `None`, and links under those
    or `link_roots`. `sharing` counts the scenes in its folder. `splits` are the selected ones of `all_splits`.
    `selection` has the sensors and labels to read, and `choice` the samples. `time_scale` is its `Source`'s.
    An audit reads every sample, and has `sample_splits` if its list names single ones.

    Listing its files fills in the rest. An autolabel is a model's name and its folder.
    """

    name: str
    url: str
    folder: str
    root: str
    splits: tuple[str, ...] = (UNSPLIT,)
    roots: tuple[str, ...] | None = None
    sharing: int = 1
    agent_groups: tuple[str, ...] | None = None
    maps: tuple[str, ...] = ()
    autolabels: tuple[tuple[str, str], ...] = ()
    all_splits: tuple[str, ...] = (UNSPLIT,)
    link_roots: tuple[str, ...] = ()
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    selection: Selection = field(default_factory=Selection)
    choice: Choice = EVERY_SAMPLE
    listed_from: ListedFrom | None = None
    listing: SceneListing | None = None
    time_scale: float | None = None
    sample_splits: SampleSplits | None = None

    def replace(self, **changes: object) -> Self:
        """`dataclasses.replace`, in a tenth of its time."""
        changed = object.__new__(type(self))
        fields = self.__dict__ | changes
        if len(fields) > len(self.__dict__):
            raise TypeError(f"a SceneRef has no {', '.join(changes.keys() - self.__dict__)}")
        object.__setattr__(changed, "__dict__", fields)
        return changed

    def selecting(self, selection: Selection) -> Self:
        """A copy that has this selection, and only the autolabels that the selection takes."""
        found = self.listing.autolabels if self.listing else self.autolabels
        autolabels = tuple(item for item in found if selection.takes_model(item[0]))
        return self.replace(selection=selection, autolabels=autolabels)

    @property
    def origin(self) -> Origin:
        if self.listed_from is None:
            raise UsageError(f"the scene {self.name} does not say where it was listed; take it from ListScenes")
        return _origin(self.listed_from, self.selection)


@lru_cache(maxsize=8)
def _origin(listed: ListedFrom, selection: Selection) -> Origin:
    binding = options_of(listed.source, selection)
    settings: dict[str, object] = {"selection": as_options(selection)}
    if listed.source.time_scale:
        settings["time_scale"] = listed.source.time_scale
    reads = (*listed.source.locations(), *filter(None, [selection.only, *selection.exclude_paths]))
    return Origin(listed.location, reads, binding, settings, listed.notes)
