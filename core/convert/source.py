"""What a format must say for its scenes to be listed, fingerprinted and read."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import msgspec

from ..dgp.lists import read_only
from ..dgp.selection import Selection, require_known
from ..errors import UsageError
from ..options import options_of
from ..problems import Report
from ..storage.fingerprints import Fingerprint
from ..work.pending_commit import count, examples
from ..work.run import Options, Origin, Run
from .outline import SceneOutline, SourceFiles

SPLITS = ("train", "val", "test")
DEFAULT_SPLIT = "train"

_SPLIT_WORDS = {**{split: split for split in SPLITS}, "training": "train", "validation": "val", "testing": "test"}


def split_named(name: str) -> str | None:
    """The one split that a name such as `v1.0-test` or `mini_val` has as a word."""
    named = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else None


@dataclass(frozen=True)
class ForeignScene:
    """A scene of another format. Its files' paths start at `root`, and `key` is for its format to find it by.

    The fields after those come from its listing, and are as in `Input`. A format without a fixed list of classes names
    the scene's in `classes`, and is given back those of all the scenes.
    """

    name: str
    split: str
    origin: Origin
    root: str
    key: str = ""
    fingerprint: Fingerprint = field(default_factory=Fingerprint)
    size: int = 0
    sensors: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()


class ForeignSource(msgspec.Struct, kw_only=True):
    """A dataset in another format, and the part of it that is wanted. It is an `InputSource`.

    By default each scene is a unit, and is redone alone. A format of tiny scenes has a larger `unit_size`.
    """

    title: ClassVar[str]
    unit_size: ClassVar[int] = 1

    location: str
    selection: Selection = msgspec.field(default_factory=Selection)
    allow_roots: tuple[str, ...] = ()
    references: bool = False

    def locations(self) -> list[str]:
        return [self.location, *self.allow_roots]

    def find(self) -> list[ForeignScene]:
        raise NotImplementedError

    def with_listings(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        raise NotImplementedError

    def is_quick_to_list(self, run: Run) -> bool:
        """Whether `with_listings` can do without the steps that come before it in the job's graph."""
        return True

    def check(self, refs: Sequence[ForeignScene]) -> None:
        require_known("sensor", self.selection.sensors, {sensor for ref in refs for sensor in ref.sensors})

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        """Raises `DataError` if nothing can be made of the scene."""
        raise NotImplementedError

    def settings(self) -> Options:
        """All that changes a converted scene, apart from its files."""
        settings = {"format": self.title, "sensors": self.selection.sensors, "allow_roots": self.allow_roots}
        return settings | {"payloads": "reference"} if self.references else settings

    def _origin(self, binding: Options, left_out: Sequence[str], splits: Mapping[str, str | None]) -> Origin:
        """`splits` has each scene's, or `None` where the source does not say."""
        notes = [f"Not carried over: {'; '.join(left_out)}"] if left_out else []
        listed = self._listed_splits(splits)
        if unsplit := [name for name in listed if not (listed[name] or splits[name])]:
            some = count(len(unsplit), "scene")
            notes.append(f"The source has {some} of no known split, taken for {DEFAULT_SPLIT}: {examples(unsplit)}")
        chosen = self.selection
        binding = {**options_of(chosen), **binding}
        settings = {"splits": chosen.splits, "limit": chosen.limit}
        return Origin(self.location, tuple(self.locations()), binding, settings, tuple(notes))

    def _listed_splits(self, names: Collection[str]) -> dict[str, str]:
        """The scenes that `--only` takes, each with the split that it gives, if any."""
        if not (url := self.selection.only):
            return dict.fromkeys(names, "")
        listed = {}
        for name, rows in read_only(url, names).rows.items():
            splits = {row.split for row in rows} - {""}
            if len(splits) > 1 or any(row.samples for row in rows):
                advice = "convert takes whole scenes, so divide this one afterwards with export --format dgp --only"
                raise UsageError(f"{url} gives {name} several splits, or some of its samples; {advice}")
            listed[name] = min(splits, default="")
        if not listed:
            raise UsageError(f"{url} lists no scene")
        return listed

    def _chosen(self, scenes: Collection[ForeignScene]) -> list[ForeignScene]:
        """In the order of their names."""
        listed = self._listed_splits([scene.name for scene in scenes])
        scenes = [replace(s, split=listed[s.name]) if listed[s.name] else s for s in scenes if s.name in listed]
        splits, limit = self.selection.splits, self.selection.limit
        require_known("split", splits, {scene.split for scene in scenes})
        seen: Counter[str] = Counter()
        chosen = []
        for scene in sorted(scenes, key=lambda scene: scene.name):
            seen[scene.split] += 1
            if (splits is None or scene.split in splits) and (limit is None or seen[scene.split] <= limit):
                chosen.append(scene)
        return chosen
