"""DGP scenes as the inputs of a job: how they are listed, costed and opened.

Each scene's files are listed, sized and fingerprinted, and the names in the selection are checked against what the
scenes have.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import msgspec

from .. import limits, storage
from ..errors import DataError, UsageError
from ..merging import grouped
from ..model.changes import NO_CHANGES, Changes
from ..model.choice import EVERY_SAMPLE, Choice
from ..model.labels import label_name
from ..model.sample import SENSOR_TYPES, SensorType
from ..problems import Guard, Problem, Report
from ..storage import Entry, urls
from ..storage.disk import Tree, tree
from ..storage.files import Fingerprint, Lookup, resolve
from ..storage.links import RealPaths
from ..work.job import InputSource, Part, Result, Work
from ..work.run import Input, Unit
from ..work.workspace import Workspace
from .kinds import KINDS
from .scene import Scene
from .scene_file import SENSOR_FOLDERS, named_paths, parse_scene
from .selection import Amount, ListedFrom, Offered, SceneListing, SceneRef, Selection, Source, require_known
from .source import Dataset, find_scenes, require_own_autolabels

AGENT_GROUP = re.compile(r"agents?_[0-9a-f]+\.json", re.IGNORECASE)
_MAP = re.compile(r"map(_[^/]*)?\.json", re.IGNORECASE)
_AUTOLABEL = re.compile(r"autolabels/([^/]+)/scene\.json")
_WAYS_OUT = (b"..", b'"/', b'"\\', b"://", b":\\/")  # How JSON can spell a path that leaves its folder.

_PAYLOAD_IN: dict[str, SensorType] = {SENSOR_FOLDERS[type_]: type_ for type_ in SENSOR_TYPES if type_ in SENSOR_FOLDERS}


def list_folder(folder: str, without: str = "", paths: RealPaths | None = None) -> Tree:
    """Linked folders are not entered: they may lead to other scenes, or anywhere. Nor is the folder `without`."""
    skipped = f"{urls.relative(without, folder)}/"
    if urls.is_local(folder):
        return tree(folder, skipped, paths or RealPaths())
    return Tree([entry for entry in storage.walk(folder) if not entry.path.startswith(skipped)], [])


def _looks_whole(listing: Tree) -> bool:
    """Whether a folder has images, clouds and labels of its own. If it lacks some, they may be in a pool."""
    folders = {entry.path.partition("/")[0] for entry in listing.files}
    return folders >= {"rgb", "point_cloud"} and not folders.isdisjoint(KINDS)


def _models(folder: str, listing: Tree) -> dict[str, str]:
    """The name and folder of each model that has autolabels in a listed folder."""
    scenes = (entry.path for entry in listing.files if entry.path.endswith("/scene.json"))
    names = [match[1] for path in scenes if (match := _AUTOLABEL.fullmatch(path))]
    home = urls.join(folder, "autolabels")
    if any(path.partition("/")[0] == "autolabels" for path in listing.linked_folders):
        names += [name for name in storage.children(home).folders if storage.stat(f"{home}/{name}/scene.json")]
    return {name: urls.join(home, name) for name in names}


def _matching(pattern: re.Pattern[str], folder: str, listing: Tree) -> tuple[str, ...]:
    at_top = (entry.path for entry in listing.files if "/" not in entry.path)
    return tuple(sorted(urls.join(folder, name) for name in at_top if pattern.fullmatch(name)))


class SceneLister:
    """Lists a batch of scenes, which share the listings of any pool of files. `out` is never part of a scene."""

    def __init__(self, autolabel_root: str | None, out: str) -> None:
        self._autolabel_root = autolabel_root
        self._out = out
        self._paths = RealPaths()
        self._lookup = Lookup(self._paths)

    def listed(self, refs: Sequence[SceneRef]) -> list[SceneRef]:
        """The scenes of one folder, each with its `listing` and its fingerprint."""
        home = refs[0].folder
        own = self._list_shared(home) if refs[0].sharing > 1 else list_folder(home, self._out, self._paths)
        listings = {home: own}
        if self._autolabel_root:
            folder = urls.join(self._autolabel_root, urls.name(home))
            listings[folder] = list_folder(folder, self._out, self._paths)
        models = {name: url for folder, listed in listings.items() for name, url in _models(folder, listed).items()}
        groups, maps = _matching(AGENT_GROUP, home, own), _matching(_MAP, home, own)
        for url in (*models.values(), *groups, *maps):
            urls.require_utf8(url)
        scenes = []
        for ref in refs:
            agent_groups = groups if ref.agent_groups is None else ref.agent_groups
            found = ref.replace(agent_groups=agent_groups, maps=maps, autolabels=tuple(sorted(models.items())))
            scenes.append(self._list_scene(found, listings))
        return scenes

    def _list_shared(self, home: str) -> Tree:
        """Lists only the autolabels, agents and maps of a folder that scenes share, and not its many scene files."""
        top = storage.children(home).files
        files = [entry for entry in top if AGENT_GROUP.fullmatch(entry.path) or _MAP.fullmatch(entry.path)]
        below = list_folder(urls.join(home, "autolabels"), self._out, self._paths)
        files += [entry._replace(path=f"autolabels/{entry.path}") for entry in below.files]
        return Tree(files, [f"autolabels/{path}" for path in below.linked_folders])

    def _list_scene(self, ref: SceneRef, listings: dict[str, Tree]) -> SceneRef:
        own = listings[ref.folder]
        # If the scene is there although its folder's listing is empty, its fingerprint would never change.
        if ref.sharing == 1 and ref.url and not own.files and not urls.is_local(ref.url) and storage.stat(ref.url):
            raise UsageError(f"{ref.folder} cannot be listed, so a rerun could not tell what has changed in it")
        files = [entry for listing in listings.values() for entry in listing.files]
        found = [(f"{folder}/{entry.path}", entry) for folder, listing in listings.items() for entry in listing.files]
        unlisted = self._unlisted_files(ref, own)
        if ref.sharing > 1 and ref.url:
            unlisted[ref.url] = urls.name(ref.url)
        entries = self._lookup.entries(list(unlisted))
        files += [entry._replace(path=usual) for usual, entry in zip(unlisted.values(), entries, strict=True) if entry]
        ref = ref.replace(fingerprint=Fingerprint.of([*found, *zip(unlisted, entries, strict=True)]))
        listing = SceneListing(_amounts(files, ref.selection, ref.choice), offered_by(ref), ref.autolabels)
        return ref.replace(listing=listing).selecting(ref.selection)

    def _unlisted_files(self, ref: SceneRef, own: Tree) -> dict[str, str]:
        """The URL of each file that a scene names and its folder's listing lacks, with its path in the usual layout."""
        is_plain = ref.sharing == 1 and not own.linked_folders
        if not ref.url or (is_plain and _looks_whole(own)):
            return {}
        try:
            data = storage.read(ref.url, limits.JSON_BYTES)
            text = data.replace(b"\0", b"")  # UTF-16
            if is_plain and not any(way in text for way in _WAYS_OUT):
                return {}
            named = named_paths(parse_scene(data, ref.url, []))
        except DataError:  # The work will report it.
            return {}
        unlisted, linked = {}, tuple(f"{ref.folder}/{path}/" for path in own.linked_folders)
        for path, usual in named.items():
            with suppress(DataError):  # Likewise.
                url = resolve(ref.folder, path, ref.roots)
                if ref.sharing > 1 or not urls.is_within(url, ref.folder) or url.startswith(linked):
                    unlisted[url] = usual
        return unlisted


class SceneSource(InputSource[SceneRef], kw_only=True):
    source: Source
    selection: Selection = msgspec.field(default_factory=Selection)

    def locations(self) -> list[str]:
        return [*self.source.locations(), *filter(None, [self.selection.only, *self.selection.exclude_paths])]

    def find(self) -> list[SceneRef]:
        return self.refs_of(find_scenes(self.source, self.selection))

    def refs_of(self, dataset: Dataset) -> list[SceneRef]:
        """Its scenes, each carrying this source and selection."""
        require_own_autolabels(self.source.autolabel_root, (ref.folder for ref in dataset.scenes))
        listed = ListedFrom(self.source, dataset.location, tuple(dataset.notes))
        return [ref.replace(selection=self.selection, listed_from=listed) for ref in dataset.scenes]

    def with_listings(self, refs: Sequence[SceneRef], out: str) -> list[SceneRef]:
        by_folder = grouped((ref.folder, ref) for ref in refs)
        lister = SceneLister(self.source.autolabel_root, out)
        listed = storage.concurrently(lister.listed, by_folder.values(), refs[0].folder)
        return [ref for group in listed for ref in group]

    def check(self, refs: Sequence[SceneRef]) -> None:
        require_offered((ref.listing and ref.listing.offered for ref in refs), self.selection)


def _amounts(files: Iterable[Entry], selection: Selection, choice: Choice) -> tuple[Amount, ...]:
    """A guess from the usual `<kind>/<sensor>/<file>`. A wrong one changes only how the work is cut."""
    by_folder = grouped((entry.path.rpartition("/")[0], entry.size) for entry in files)
    sizes: defaultdict[SensorType | None, list[int]] = defaultdict(list)
    samples = 0
    for folder, found in by_folder.items():
        kind, *below = folder.split("/")
        if len(below) == 1 and kind != "autolabels":
            samples = max(samples, len(found))
            if not selection.takes_sensor(below[0]):
                continue
        if kind not in KINDS or selection.takes_labels(kind):
            sizes[_PAYLOAD_IN.get(kind)] += found
    share = len(choice.taken(range(samples))) / samples if samples and choice != EVERY_SAMPLE else 1
    payloads = sorted(sizes, key=str)
    return tuple(Amount(each, round(share * len(sizes[each])), round(share * sum(sizes[each]))) for each in payloads)


def readable_scene(ref: SceneRef, report: Report = lambda _: None, changes: Changes = NO_CHANGES) -> Scene | None:
    """Opens a scene for planning. By default what is wrong with it is ignored, since the work will report that."""
    with Guard(report, ref.name, "scene"):
        return Scene(ref, report=report, changes=changes)
    return None


def offered_by(ref: SceneRef) -> Offered | None:
    """Opens a scene only if its selection has names to check, so that a misspelling is told before the work starts."""
    if not (ref.selection.sensors or ref.selection.annotations or ref.selection.autolabels):
        return None
    if (scene := readable_scene(ref.selecting(Selection()))) is None:
        return None
    datums = [datum for position in range(len(scene)) for datum in scene.sample(position).datums]
    guessed = {(model, kind.key) for datum in datums for model, kind, _ in scene.autolabels_of(datum.key)}
    keys = {kind.key for datum in datums for kind, _ in datum.annotations} | {key for _, key in guessed}
    return Offered(
        sensors=tuple(sorted({datum.sensor for datum in datums})),
        annotations=tuple(sorted(keys)),
        autolabels=tuple(sorted({*dict(scene.ref.autolabels), *(label_name(model, key) for model, key in guessed)})),
    )


def require_offered(offers: Iterable[Offered | None], selection: Selection) -> None:
    """Refuses a selected name that no scene has. If no scene could be opened, the work will say why."""
    if distinct := set(filter(None, offers)):
        require_known("sensor", selection.sensors, {name for item in distinct for name in item.sensors})
        require_known("annotation", selection.annotations, {name for item in distinct for name in item.annotations})
        require_known("autolabel", selection.autolabels, {name for item in distinct for name in item.autolabels})


_COST_OF_A_FILE = 4096
_FILES_IN_A_PIECE = 4


@dataclass(frozen=True)
class Span:
    """The `positions` of a scene that are one piece's to do. What belongs to the whole scene is the first's."""

    scene: Scene
    positions: range
    is_first: bool = True

    @classmethod
    def of(cls, scene: Scene, positions: range | None = None, is_first: bool = True) -> Self:
        """Without `positions`, the span is the whole scene."""
        scene.ref.choice.require_within(len(scene), scene.ref.name)
        return cls(scene, range(len(scene)) if positions is None else positions, is_first)

    @property
    def selection(self) -> Selection:
        return self.scene.ref.selection

    @property
    def chosen(self) -> list[int]:
        return self.scene.ref.choice.taken(self.positions)


class SceneInput(Input, frozen=True, kw_only=True):
    ref: SceneRef

    @classmethod
    def of(cls, ref: SceneRef, payloads: Collection[SensorType]) -> Self:
        """The scene as an input of work that reads the sensor data of these types."""
        if ref.listing is None:
            raise UsageError(f"the files of the scene {ref.name} have not been listed; take it from ListScenes")
        read = [amount for amount in ref.listing.amounts if amount.payload is None or amount.payload in payloads]
        files, size = sum(amount.files for amount in read), sum(amount.size for amount in read)
        return cls(
            name=ref.name,
            ref=ref.replace(listing=None, fingerprint=Fingerprint(ref.fingerprint.digest)),
            splits=ref.splits,
            root=ref.root,
            fingerprint=ref.fingerprint,
            size=size,
            cost=size + files * _COST_OF_A_FILE + 1,
            most_pieces=max(1, files // _FILES_IN_A_PIECE),
        )

    def identity(self) -> object:
        """A scene that another version of the dataset JSON lists is the same scene."""
        return self.splits, self.ref.replace(listed_from=None)


SceneUnit = Unit[SceneInput]


class SceneWork(Work[SceneRef, SceneInput, Part, Result], kw_only=True):
    """Work that reads scenes with all their sensor data."""

    def as_input(self, ref: SceneRef) -> SceneInput:
        return SceneInput.of(ref, SENSOR_TYPES)


def open_scenes(
    unit: SceneUnit,
    space: Workspace,
    report: Report | None = None,
    watch: Callable[[str, str, bytes, list[str]], None] | None = None,
    changes: Changes = NO_CHANGES,
) -> Iterator[Span]:
    """The unit's span of each of its readable scenes. By default, bad data goes to the workspace."""
    for position, item in enumerate(unit.inputs):
        # A few at a time: the scenes' own files are announced later but read sooner, and need room in the budget.
        if unit.pieces == 1 and not urls.is_local(item.ref.folder):
            space.files.expect(later.ref.url for later in unit.inputs[position : position + 16] if later.ref.url)
        scene = None
        with Guard(report or space.report, item.name, "scene"):
            scene = Scene(item.ref, space.files, space.report, watch, changes)
        if scene is not None:
            positions = unit.share(len(scene))
            scene = scene.reporting_to(report or partial(_report_within, positions, space))
            span = Span.of(scene, positions, unit.piece == 0)
            space.samples += len(span.chosen)
            yield span


def _report_within(positions: range, space: Workspace, problem: Problem) -> None:
    """A sample that is read as context is reported by the piece that it belongs to."""
    if problem.sample is None or problem.sample in positions:
        space.report(problem)
