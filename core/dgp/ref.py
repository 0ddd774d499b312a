"""A reference to a scene, with all that later steps need to know of its listing.

These are frozen dataclasses, which Beam can use as keys even where it does not know their type. They have no slots,
with which they would take several times as long to pickle.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Self

from ..errors import UsageError
from ..model.choice import EVERY_SAMPLE, Choice, SampleSplits
from ..model.sample import SensorType
from ..options import options_of
from ..storage.fingerprints import Fingerprint
from ..work.spec import Origin, as_options
from .selection import Names, Selection, Source

UNSPLIT = "unsplit"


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
class Survey:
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

    A survey fills in the rest. An autolabel is a model's name and its folder.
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
    survey: Survey | None = None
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

    def selecting(self, selection: Selection, survey: Survey | None = None) -> Self:
        """With this selection, and those of a survey's autolabels that it takes. By default the survey is its own."""
        survey = survey or self.survey
        found = survey.autolabels if survey else self.autolabels
        autolabels = tuple(item for item in found if selection.takes_model(item[0]))
        return self.replace(selection=selection, survey=survey, autolabels=autolabels)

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
    reads = (*listed.source.locations(), *filter(None, [selection.only, selection.exclude]))
    return Origin(listed.location, reads, binding, settings, listed.notes)
