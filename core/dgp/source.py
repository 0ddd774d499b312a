"""Finds the scenes of a SOURCE.

Scene files are opened only where their names leave a doubt, as when saving a scene again has left two versions of it in
one folder.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from more_itertools import map_reduce, unique_everseen

from .. import limits, storage
from ..errors import DataError, StorageError, UsageError
from ..problems import Guard, Report, raise_problem
from ..schema import enum_numbers
from ..schema.records import BINARY_FORM, Record, fold, from_json, load_json, plain
from ..storage import urls
from ..storage.files import resolve
from ..storage.links import Boundary, OutsideRootError, RealPaths, fewest_roots, real_folder
from ..work.manifest import LEASE, MANIFEST, STATUS
from .scene_file import datum_content, parse_scene
from .selection import UNSPLIT, Names, SceneRef, Selection, Source, require_known

SPLITS = {number: name.lower() for name, number in enum_numbers("dgp.proto.DatasetSplit").items()}

_SCENE_NAME = re.compile(r"scene(_[0-9a-f]{32,})?\.json", re.IGNORECASE)
_BINARY_NAME = re.compile(r"scene(_dataset.*|_[0-9a-f]{32,})?\.bin", re.IGNORECASE)
_NUSCENES_TABLES = {"scene.json", "sample.json", "sample_data.json"}
_SEARCH_DEPTH = 4
_MOST_TO_OPEN = 20  # A folder with more JSON files than this holds labels.

Role = Literal["dataset", "agents", "scene", "binary", "other"]

_Capture = tuple[str, int | None, str]


class Dataset(NamedTuple):
    """`location` is the index file, where there is one. `listed` has each split's scene URLs, in its order.

    Where a glob matches several dataset JSONs, `location` is the glob and `parts` are those files. `notes` are
    lines for a run's summary.
    """

    location: str
    scenes: list[SceneRef]
    listed: Mapping[str, list[str]] = MappingProxyType({})
    parts: tuple[str, ...] = ()
    notes: Sequence[str] = ()

    def in_listed_order(self, split: str | None) -> list[SceneRef]:
        """The scenes of one split, or with `None` of each in turn. This order numbers the items of a dataset class."""
        by_url = {ref.url: ref for ref in self.scenes}
        wanted = (url for name, found in self.listed.items() if split in (None, name) for url in found)
        return [by_url[url] for url in dict.fromkeys(wanted)] or self.scenes


class IdentifiedFile(NamedTuple):
    """A JSON file and what it is. Only an index has `metadata`, and paths `listed` by split."""

    url: str
    role: Role
    listed: Mapping[str, list[str]] = MappingProxyType({})
    metadata: Mapping[str, Any] = MappingProxyType({})

    @property
    def is_index(self) -> bool:
        return self.role in ("dataset", "agents")


def split_name(number: int) -> str:
    return SPLITS.get(number, f"split_{number}".replace("-", "minus_"))


def find_scenes(source: Source, selection: Selection | None = None, report: Report = raise_problem) -> Dataset:
    """The selected scenes of a source, each once, in the order of their names. `report` gets its indexes' faults."""
    selection = selection or Selection()
    if selection.chooses:
        raise UsageError("only, exclude and every are for stats, index, export and ListScenes")
    for url in source.locations():
        storage.require_readable(url)
    start, found = _locate(source.location)
    if not found:
        _refuse_unfinished(start)
    indexes = [item for item in found if item.role == "dataset"] or [item for item in found if item.role == "agents"]
    real_indexes = _each_once([item.url for item in indexes])
    indexes = [item for item in indexes if item.url in real_indexes]
    scenes = _each_once(_without_autolabels([item.url for item in found if item.role == "scene"]))
    if indexes and indexes[0].role == "agents" and scenes:
        indexes = []
    homes = {urls.parent(item.url) for item in indexes}
    are_datasets = len(homes) == len(indexes) and all(item.role == "dataset" for item in indexes)
    has_strays = bool(homes) and not all(any(urls.is_within(url, home) for home in homes) for url in scenes)
    if has_strays or (len(indexes) > 1 and not (are_datasets and start != source.location)):
        advice = "name one of these" + (", or all with a quoted glob" if are_datasets and not has_strays else "")
        raise _ambiguous(source.location, [item.url for item in indexes] + scenes, advice)
    for url in [item.url for item in indexes] or scenes:
        urls.require_utf8(url)
    if len(indexes) > 1:
        return _combined(indexes, start, source, selection, report)
    if indexes:
        return _indexed(indexes[0], source, selection, report)
    for url in (item.url for item in found if item.role == "binary"):
        if not scenes or "dataset" not in urls.name(url).lower():
            raise DataError(BINARY_FORM, url)
    if not scenes:
        raise UsageError(
            f"no DGP dataset JSON or scene JSON found at {source.location}\n"
            "If it holds nuScenes or Argoverse 2, run `scenebeam convert` on it first."
        )
    _require_roots(source, scenes)
    require_distinct(scenes)
    link_roots = (source.autolabel_root,) if source.autolabel_root else ()
    return Dataset(source.location, _name_scenes({UNSPLIT: sorted(scenes)}, source, selection, start, link_roots))


def _each_once(found: list[str]) -> list[str]:
    """A file that is also found through a linked folder, such as `latest`, counts once, under its real name."""
    paths = RealPaths()
    real_first = sorted(found, key=lambda url: (paths.links_in(urls.parent(url)), url))
    kept = set(unique_everseen(real_first, lambda url: (paths.folder(urls.parent(url)), urls.name(url))))
    return [url for url in found if url in kept]


def _without_autolabels(scenes: list[str]) -> list[str]:
    """`**` also matches `<scene>/autolabels/<model>/scene.json`, which is part of that scene and not another."""
    homes = {urls.join(urls.parent(url), "autolabels") for url in scenes}
    return [url for url in scenes if urls.parent(urls.parent(url)) not in homes]


def _require_roots(source: Source, scenes: list[str]) -> None:
    """A mistyped root is wrong usage, and not a dataset that has lost its scenes or its autolabels."""
    if source.dataset_root and not any(storage.children(source.dataset_root)):
        raise UsageError(f"the dataset root {source.dataset_root} does not exist, or is empty")
    if root := source.autolabel_root:
        names = {urls.name(urls.parent(url)) for url in scenes}
        if names.isdisjoint(storage.children(root).folders):
            raise UsageError(f"the autolabel root {root} has no scene's folder, such as {min(names)}/autolabels/")


def require_own_autolabels(root: str | None, folders: Iterable[str]) -> None:
    """Refuses scene folders such as `train/0001` and `val/0001`, for which an autolabel root has only `0001`."""
    if not root:
        return
    by_name = map_reduce(sorted(set(folders)), urls.name)
    shared = {name for name, found in by_name.items() if len(found) > 1}
    if shared and (name := min(shared.intersection(storage.children(root).folders), default=None)):
        raise UsageError(
            f"{urls.join(root, name)} would serve both {' and '.join(by_name[name][:2])}, whose folders have one name; "
            "select one of them, or move each one's autolabels into its own folder"
        )


def _ambiguous(location: str, candidates: Sequence[str], advice: str) -> UsageError:
    listed = "".join(f"\n  {url}" for url in candidates[:20]) + ("\n  ..." if len(candidates) > 20 else "")
    return UsageError(f"{location} is ambiguous; {advice}:{listed}")


def _locate(location: str) -> tuple[str, list[IdentifiedFile]]:
    """The folder that a location starts in, and the index or scene files that it means."""
    if storage.stat(location):
        try:
            return urls.parent(location), [_identify(location)]
        except DataError as error:
            if urls.suffix(location) in (".json", ".bin"):
                raise
            raise UsageError(f"{error}; name a DGP dataset JSON, a scene JSON or an unpacked folder") from error
    if any(storage.children(location)):
        return location, _search(location, _SEARCH_DEPTH)
    if not storage.is_pattern(location):
        storage.require_bucket(location)
        _refuse_unfinished(urls.parent(location))
        raise UsageError(f"{location} does not exist, or is empty")
    start, matches = storage.glob(location)

    def look(url: str) -> list[IdentifiedFile]:
        return [_identify_found(url, start)] if urls.suffix(url) == ".json" else _search(url, 0)

    return start, [item for found in storage.concurrently(look, matches, start) for item in found]


def _refuse_unfinished(folder: str) -> None:
    """A job's OUT that has no result yet. The folder above a SOURCE may not be ours to read."""
    with suppress(StorageError):
        if storage.stat(urls.join(folder, LEASE)) and not storage.stat(urls.join(folder, MANIFEST)):
            raise UsageError(
                f"{folder} has no dataset, because the job that writes it has failed or is still running; {STATUS} "
                "there says why it failed. Run it again, with --on-error skip if it converts a partial download"
            )


def _identify(url: str) -> IdentifiedFile:
    """Tells what a JSON file is from its keys. One named like a scene is taken on trust, and checked when read."""
    if _SCENE_NAME.fullmatch(urls.name(url)):
        return IdentifiedFile(url, "scene")
    return identify_value(load_json(storage.read(url, limits.JSON_BYTES), url), url)


def _identify_found(url: str, root: str) -> IdentifiedFile:
    """Identifies a file that the user did not name. A parser's error would quote a linked file from outside."""
    try:
        return _identify(url)
    except DataError as error:
        raise Boundary([root]).refusal(url) or error from None


def identify_value(value: object, url: str, unknown: list[str] | None = None) -> IdentifiedFile:
    """Identifies a file from its JSON value. An index's unknown fields are added to `unknown`."""
    keys = {fold(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    if "scenesplits" in keys:
        index = from_json("dgp.proto.SceneDataset", value, url, unknown)
        return IdentifiedFile(url, "dataset", _by_name(index.scene_splits), plain(index.metadata))
    if "agentssplits" in keys:
        index = from_json("dgp.proto.Agents", value, url, unknown)
        return IdentifiedFile(url, "agents", _by_name(index.agents_splits), plain(index.metadata))
    # Where `samples` is a number, the file counts them, as a receipt of an OUT in this folder does.
    return IdentifiedFile(url, "scene" if "samples" in keys and not isinstance(keys["samples"], int) else "other")


def _by_name(splits: Mapping[int, Record]) -> dict[str, list[str]]:
    return {split_name(number): list(files.filenames) for number, files in sorted(splits.items())}


def _identify_all(folder: str, names: Iterable[str]) -> list[IdentifiedFile]:
    """A broken file is an error if it is named like a dataset, or if nothing else in the folder is of use."""
    found, broken = [], []
    for name in names:
        try:
            found.append(_identify_found(urls.join(folder, name), folder))
        except DataError as error:
            if name.lower().startswith("scene") and "dataset" not in name.lower():
                found.append(IdentifiedFile(error.path, "scene"))
            elif "dataset" in name.lower():
                raise
            else:
                broken.append(error)
    found = [item for item in found if item.role != "other"]
    if broken and not found:
        raise broken[0]
    return found


def json_names(files: Iterable[storage.Entry]) -> list[str]:
    return [file.path for file in files if file.path.lower().endswith(".json") and not file.path.startswith(".")]


def _search(folder: str, depth: int) -> list[IdentifiedFile]:
    """The index in a folder, or else its scene, or else whatever its sub-folders hold."""
    files, folders = storage.children(folder)
    names = json_names(files)
    if _NUSCENES_TABLES.issubset(names):  # Their scene.json is not a DGP scene.
        return []
    if len(names) > _MOST_TO_OPEN:
        names = [name for name in names if "scene" in name.lower() or "dataset" in name.lower()]
    elif depth < _SEARCH_DEPTH:
        names = [name for name in names if _SCENE_NAME.fullmatch(name)] or names
    found = _identify_all(folder, names)
    if indexes := [item for item in found if item.role == "dataset"]:
        return indexes
    scenes = [item.url for item in found if item.role == "scene"]
    if len(scenes) > 1:
        require_distinct(scenes)
        raise _ambiguous(folder, scenes, "name one of these scenes, or all with a quoted glob that ends in .json")
    if scenes:
        return [IdentifiedFile(scenes[0], "scene")]
    binaries = (urls.join(folder, file.path) for file in files if _BINARY_NAME.fullmatch(file.path))
    found += [IdentifiedFile(url, "binary") for url in binaries]
    if not depth:
        return found
    below = [urls.join(folder, name) for name in folders if not name.startswith(".")]
    deeper = storage.concurrently(lambda url: _search(url, depth - 1), below, folder)
    return found + [item for items in deeper for item in items]


def _listed(index: IdentifiedFile, root: str, roots: tuple[str, ...], report: Report) -> dict[str, list[str]]:
    """The files that a dataset or agents JSON lists in each split."""
    listed: dict[str, dict[str, None]] = {}
    outside: list[OutsideRootError] = []
    for split, paths in index.listed.items():
        for path in paths:
            with Guard(report, "", index.role):
                try:
                    url = resolve(root, path, roots)
                    listed.setdefault(split, {})[url] = None
                except OutsideRootError as error:
                    outside.append(error)
    # `report` may stop at the first, so its advice must serve the others too.
    wanted = fewest_roots((error.root for error in outside), root)
    for error in outside:
        with Guard(report, "", index.role):
            raise OutsideRootError(error.reason, error.path, next(r for r in wanted if urls.is_within(error.root, r)))
    return {split: list(found) for split, found in listed.items()}


def _indexed(index: IdentifiedFile, source: Source, selection: Selection, report: Report) -> Dataset:
    home = urls.parent(index.url)
    root = source.dataset_root or home
    roots = (root, *source.allow_roots)
    listed = _listed(index, root, roots, report)
    if not listed:
        raise DataError("lists no scenes", index.url, "structure")
    beside = [name for name in json_names(storage.children(home).files) if "agent" in name.lower()]
    link_roots = (real_folder(index.url), *filter(None, [source.autolabel_root]))
    link_roots = tuple(url for url in link_roots if url != root and urls.escaped(url) == url)
    agent_indexes = [index]
    for name in beside if index.role == "dataset" else ():
        with Guard(report, "", "agents"):
            if refusal := Boundary([*roots, *link_roots]).refusal(urls.join(home, name)):
                raise refusal
            agent_indexes.append(_identify(urls.join(home, name)))
    groups: dict[str, set[str]] = {}
    for agents in (item for item in agent_indexes if item.role == "agents"):
        for url in (url for files in _listed(agents, root, roots, report).values() for url in files):
            groups.setdefault(urls.parent(url), set()).add(url)
    _require_roots(source, [url for files in listed.values() for url in files])
    refs = _name_scenes(listed, source, selection, root, link_roots)
    if index.role == "agents":
        scenes = {ref.folder: [item.url for item in _search(ref.folder, 0) if item.role == "scene"] for ref in refs}
        refs = [ref.replace(url=next(iter(scenes[ref.folder]), ""), agent_groups=(ref.url,)) for ref in refs]
    elif groups:
        refs = [ref.replace(agent_groups=tuple(sorted(groups.get(ref.folder, ())))) for ref in refs]
    return Dataset(index.url, refs, listed if index.role == "dataset" else {})


def _combined(
    indexes: list[IdentifiedFile], start: str, source: Source, selection: Selection, report: Report
) -> Dataset:
    """Scenes are named, and files given, from `start`. Each scene's paths must still stay inside its own dataset."""
    if source.dataset_root:
        raise UsageError(f"--dataset-root is for one dataset, and {source.location} matches {len(indexes):,}")
    listed: dict[str, list[str]] = {}
    found: dict[str, SceneRef] = {}
    parts = tuple(item.url for item in indexes)
    for index in indexes:
        part = _indexed(index, replace(source, autolabel_root=None), Selection(), report)
        for split, files in part.listed.items():
            listed.setdefault(split, []).extend(files)
        for ref in part.scenes:
            name = posixpath.normpath(f"{urls.relative(urls.parent(index.url), start)}/{ref.name}")
            if ref.url in found:
                raise _ambiguous(source.location, parts, f"two of these list {ref.url}, so name one")
            link_roots = (*ref.link_roots, *filter(None, [source.autolabel_root]))
            found[ref.url] = ref.replace(name=name, root=start, link_roots=link_roots, selection=selection)
    _require_roots(source, list(found))
    refs = [found[url].replace(splits=splits) for url, splits in _select(listed, selection).items()]
    return Dataset(source.location, sorted(refs, key=lambda ref: ref.name), listed, parts)


def _select(listed: dict[str, list[str]], selection: Selection) -> dict[str, Names]:
    """Each selected file, with the splits that it is selected in."""
    require_known("split", selection.splits, listed)
    splits_of: dict[str, Names] = {}
    for split, files in listed.items():
        if selection.splits is None or split in selection.splits:
            alone = (split,)
            for url in files[: selection.limit]:
                splits_of[url] = splits_of[url] + alone if url in splits_of else alone
    return splits_of


def _name_scenes(
    listed: dict[str, list[str]], source: Source, selection: Selection, root: str, link_roots: tuple[str, ...]
) -> list[SceneRef]:
    """A scene is named by its folder, or by its file where the folder gives two, whatever is selected."""
    everything = _select(listed, Selection())
    folders = {url: urls.parent(url) for url in everything}
    sharing = Counter(folders.values())
    roots = (source.dataset_root or root, *source.allow_roots)
    common = SceneRef(
        "", "", "", root, roots=roots, link_roots=link_roots, selection=selection, time_scale=source.time_scale
    )
    refs = []
    for url, splits in (_select(listed, selection) if selection.splits or selection.limit else everything).items():
        folder = folders[url]
        path = urls.relative(folder if sharing[folder] == 1 else url, root)
        name = urls.name(folder) if path == "." else path
        refs.append(
            common.replace(
                name=name, url=url, folder=folder, splits=splits, sharing=sharing[folder], all_splits=everything[url]
            )
        )
    return sorted(refs, key=lambda ref: ref.name)


def _captures(url: str) -> set[_Capture]:
    """The sensor, time and file of each datum. A scene that cannot be read has none, and the work will say why."""
    with suppress(DataError):
        data = parse_scene(storage.read(url, limits.JSON_BYTES), url, []).data
        return {(datum.id.name, datum.id.timestamp, file.path) for datum in data if (file := datum_content(datum))}
    return set()


def require_distinct(scenes: list[str]) -> None:
    """Refuses two scene files in one folder if most of the datums of either are the other's too."""
    for neighbours in (found for found in map_reduce(scenes, urls.parent).values() if len(found) > 1):
        owners: dict[_Capture, str] = {}
        sizes: dict[str, int] = {}
        for url in neighbours:
            captures = _captures(url)
            sizes[url] = len(captures)
            for other, shared in Counter(owners[capture] for capture in captures if capture in owners).items():
                if 2 * shared > min(sizes[url], sizes[other]):
                    raise UsageError(
                        f"{urls.parent(url)} is ambiguous: it holds two versions of one scene. Name the one to read, "
                        f"or a dataset JSON that lists it, or move the other away:\n  {other}\n  {url}"
                    )
            owners |= dict.fromkeys(captures, url)
