"""What a format must say for its scenes to be listed, fingerprinted and read."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

import msgspec
from msgspec.structs import replace

from .. import storage
from ..dgp.clouds import PointFormat
from ..dgp.lists import read_only
from ..dgp.selection import Selection, require_known
from ..errors import UsageError
from ..merging import grouped
from ..options import options_of
from ..problems import Report
from ..storage.backend import Listing
from ..storage.files import Fingerprint
from ..work.job import InputSource
from ..work.pending_commit import count, examples
from ..work.run import Input, Options, Origin, Run
from .outline import SceneOutline, SourceFiles

SPLITS = ("train", "val", "test")
DEFAULT_SPLIT = "train"

_SPLIT_WORDS = {**{split: split for split in SPLITS}, "training": "train", "validation": "val", "testing": "test"}


def split_named(name: str) -> str:
    """The one split that a name such as `v1.0-test` or `mini_val` has as a word, or nothing."""
    named = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_WORDS}
    return named.pop() if len(named) == 1 else ""


def subfolders(listing: Listing) -> list[str]:
    """In order, and without the hidden ones."""
    return sorted(name for name in listing.folders if not name.startswith("."))


class ForeignScene(Input, frozen=True, kw_only=True):
    """A scene of another format. Its files' paths start at `root`, and `handle` is for its format to find it by.

    A format leaves `split` empty if the source does not say. `splits` and `cost` are set when the work is planned. A
    format without a fixed list of classes names the scene's in `classes`, and is given back those of all the scenes.
    """

    split: str
    handle: str = ""
    alias: str = ""  # Another name that `--only` may give for it.
    splits: tuple[str, ...] = ()
    fingerprint: Fingerprint = msgspec.field(default_factory=Fingerprint)
    size: int = 0
    cost: int = 0
    sensors: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()

    def identity(self) -> object:
        return (super().identity(), self.classes) if self.classes else super().identity()


class ForeignSource(InputSource[ForeignScene], kw_only=True):
    """A dataset in another format, and the part of it that is wanted.

    A folder is of the format if it has a file that is named in `marks`, and `looked_for` describes such a folder.
    `options` are those of the command that only some formats take.

    By default each scene is a unit, and is redone alone. A format of tiny scenes has a larger `unit_size`.
    """

    title: ClassVar[str]
    looked_for: ClassVar[str]
    marks: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]] = ()
    unit_size: ClassVar[int] = 1

    location: str
    selection: Selection = msgspec.field(default_factory=Selection)
    allow_roots: tuple[str, ...] = ()
    references: bool = False
    point_format: PointFormat | None = None

    @classmethod
    def is_marked(cls, listing: Listing) -> bool:
        return any(file.path in cls.marks for file in listing.files)

    def locations(self) -> list[str]:
        return [self.location, *self.allow_roots]

    def with_listings(self, refs: Sequence[ForeignScene], out: str) -> list[ForeignScene]:
        return storage.concurrently(lambda scene: self._with_listing(scene, out), refs, self.location)

    def _with_listing(self, scene: ForeignScene, out: str) -> ForeignScene:
        """Adds what `find` has left out because it takes a listing of the scene's files."""
        return scene

    def is_quick_to_list(self, run: Run) -> bool:
        """Whether `with_listings` can do without the steps that come before it in the job's graph."""
        return True

    def check(self, refs: Sequence[ForeignScene]) -> None:
        if sensors := {sensor for ref in refs for sensor in ref.sensors}:  # Only reading a user's log shows its own.
            require_known("sensor", self.selection.sensors, sensors)

    def outline(self, scene: ForeignScene, files: SourceFiles, out: str, report: Report) -> SceneOutline:
        """Raises `DataError` if nothing can be made of the scene."""
        raise NotImplementedError

    def settings(self) -> Options:
        """All that changes a converted scene, apart from its files."""
        settings = {"format": self.title, "sensors": self.selection.sensors, "allow_roots": self.allow_roots}
        settings |= {"point_format": self.point_format} if self.point_format else {}
        return settings | {"payloads": "reference"} if self.references else settings

    def _listed_splits(self, scenes: Sequence[ForeignScene]) -> tuple[dict[str, str], list[str]]:
        """The scenes that `--only` takes, each with the split that it gives, if any, and lines for the summary."""
        if not (url := self.selection.only):
            return {scene.name: "" for scene in scenes}, []
        names = {scene.alias: scene.name for scene in scenes if scene.alias}
        names |= {scene.name: scene.name for scene in scenes}
        only, listed = read_only(url, names), {}
        by_scene = grouped((names[spelling], row) for spelling, rows in only.rows.items() for row in rows)
        for name, rows in by_scene.items():
            splits = {row.split for row in rows} - {""}
            if len(splits) > 1 or any(row.samples for row in rows):
                advice = "convert takes whole scenes, so divide this one afterwards with export --format dgp --only"
                raise UsageError(f"{url} gives {name} several splits, or some of its samples; {advice}")
            listed[name] = min(splits, default="")
        if not listed:
            raise UsageError(f"{url} lists no scene")
        return listed, [*only.notes, f"--only keeps {len(listed):,} of {count(len(scenes), 'scene')}"]

    def _chosen(self, found: Sequence[ForeignScene], left_out: Sequence[str], **binding: object) -> list[ForeignScene]:
        """The selected scenes in the order of their names, each with its split and the `origin` that they share."""
        selection, (listed, notes) = self.selection, self._listed_splits(found)
        scenes = sorted((scene for scene in found if scene.name in listed), key=lambda scene: scene.name)
        notes += [f"Not carried over: {'; '.join(left_out)}"] if left_out else []
        if unsplit := {scene.name for scene in scenes if not (listed[scene.name] or scene.split)}:
            some = count(len(unsplit), "scene")
            notes.append(f"The source has {some} of no known split, taken for {DEFAULT_SPLIT}: {examples(unsplit)}")
        settings = {"splits": selection.splits, "limit": selection.limit}
        origin = Origin(self.location, tuple(self.locations()), options_of(selection) | binding, settings, tuple(notes))
        seen: Counter[str] = Counter()
        chosen = []
        for scene in scenes:
            seen[split := listed[scene.name] or scene.split or DEFAULT_SPLIT] += 1
            is_within_limit = selection.limit is None or seen[split] <= selection.limit
            if is_within_limit and (selection.splits is None or split in selection.splits):
                chosen.append(replace(scene, split=split, origin=origin))
        require_known("split", selection.splits, set(seen))
        return chosen
