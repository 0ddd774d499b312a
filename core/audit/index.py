"""An audit's inputs: it finds the scenes even if an index is broken, reads the indexes, and records what was read."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import msgspec

from .. import limits, storage
from ..dgp.inputs import AGENT_GROUP
from ..dgp.lists import in_order, read_only, sample_splits
from ..dgp.selection import Selection, Source
from ..dgp.source import Dataset, find_scenes, identify_value, json_names
from ..dgp.writer.messages import sha1
from ..errors import DataError, UsageError
from ..merging import Mergeable
from ..model.choice import SampleSplits, Splits
from ..problems import Guard, Problem
from ..schema.records import load_json
from ..storage import urls
from ..storage.files import version
from ..storage.links import Boundary
from ..work.pending_commit import count
from .runner import CheckRunner
from .views import FileView, Gap, IndexView

_DEPTHS = ("*", "*/*", "*/*/*")


class Located(NamedTuple):
    """Without a readable dataset JSON the scenes are searched for, and have no splits."""

    dataset: Dataset
    problems: list[Problem]
    lost_index: bool = False


class AuditedScene(msgspec.Struct, array_like=True, frozen=True):
    """A scene as the audit read it. Its files were compared under `splits`, and it is listed in `all_splits`."""

    url: str
    fingerprint: str
    samples: int
    splits: SampleSplits
    all_splits: Splits

    @property
    def parts(self) -> list[Splits]:
        """The splits of each part that a list divides it into, or else of the whole scene."""
        return self.splits.parts if self.splits.parts[1:] else [self.all_splits]


class AuditedInputs(Mergeable):
    """What an audit read. `dependencies` are the URL and version of each file that no scene's fingerprint has."""

    scenes: dict[str, AuditedScene] = {}
    dependencies: list[tuple[str, str]] = []

    def with_indexes(self, dataset: Dataset) -> "AuditedInputs":
        """Adds the dataset JSON and the agents JSONs, and puts everything in order."""
        indexes = [url for own in _dataset_files(dataset) for url in (own, *_agent_indexes(own))]
        dependencies = {*self.dependencies, *((url, version(url)) for url in indexes)}
        return AuditedInputs(dict(sorted(self.scenes.items())), sorted(dependencies))


def _dataset_files(dataset: Dataset) -> tuple[str, ...]:
    return dataset.parts or ((dataset.location,) if storage.stat(dataset.location) else ())


def _json_files(folder: str) -> list[str]:
    return [urls.join(folder, name) for name in json_names(storage.children(folder).files)]


def _agent_indexes(location: str) -> list[str]:
    named = (url for url in _json_files(urls.parent(location)) if "agent" in urls.name(url).lower())
    return [url for url in named if url != location and not AGENT_GROUP.fullmatch(urls.name(url))]


def _search(source: Source, home: str) -> Dataset | None:
    for depth in _DEPTHS:
        with suppress(UsageError, DataError):
            return find_scenes(replace(source, location=f"{home}/{depth}/scene*.json"))
    return None


def locate(source: Source, selection: Selection) -> Located:
    """With `--only`, the listed scenes are in the list's splits."""
    located = _locate(source, Selection(selection.splits, limit=selection.limit))
    if not selection.only:
        return located
    whole = _locate(source, Selection()) if selection.splits or selection.limit else located
    rows, _, notes = read_only(selection.only, [ref.name for ref in whole.dataset.scenes])
    scenes = []
    for ref in (ref for ref in located.dataset.scenes if ref.name in rows):
        selected, stored = (sample_splits(rows[ref.name], splits) for splits in (ref.splits, ref.all_splits))
        splits, all_splits = (in_order(chain.from_iterable(each.parts)) for each in (selected, stored))
        divided = selected if selected.named else None
        scenes.append(ref.replace(splits=splits, all_splits=all_splits, sample_splits=divided))
    if not scenes:
        raise UsageError(f"--only {selection.only} leaves no scene to audit")
    notes.append(f"--only keeps {len(scenes):,} of {count(len(located.dataset.scenes), 'scene')}")
    return located._replace(dataset=Dataset(located.dataset.location, scenes, parts=located.dataset.parts, notes=notes))


def _locate(source: Source, selection: Selection) -> Located:
    problems: list[Problem] = []
    try:
        dataset = find_scenes(source, selection, problems.append)
        for url in _json_files(source.location) if dataset.location == source.location else ():
            if urls.name(url).lower().startswith("scene_dataset"):
                raise DataError("lists no scenes", url, "structure")
    except DataError as error:
        found = _search(source, urls.parent(error.path)) if urls.suffix(error.path) == ".json" else None
        is_one_of_several = storage.is_pattern(source.location) and len(storage.glob(source.location)[1]) > 1
        if found is None or selection.splits or selection.limit or is_one_of_several:
            raise
        problems.append(Problem("", None, None, "dataset", error.path, error.fault, error.reason))
        return Located(Dataset(error.path, found.scenes), problems, lost_index=True)
    return Located(dataset, problems)


def check_indexes(located: Located, selection: Selection, runner: CheckRunner) -> tuple[list[IndexView], set[Gap]]:
    """Checks the dataset JSONs, if the scenes came from any, and the agents JSONs beside them.

    It gives those that could be read, and a gap for each kind that could not.
    """
    dataset, problems, indexes = located.dataset, list(located.problems), list[IndexView]()
    # Stored statistics describe all the scenes of one dataset.
    is_whole = not (dataset.parts or selection.splits or selection.limit or selection.sensors or selection.only)

    def read(url: str) -> None:
        data, unknown = storage.read(url, limits.JSON_BYTES), []
        if (found := identify_value(load_json(data, url), url, unknown)).is_index:
            runner.run("file", FileView(url, found.role, data, sha1(data), unknown), url=url)
            listed, chosen = dict(found.listed), selection.splits
            splits = {name: paths[: selection.limit] for name, paths in listed.items() if not chosen or name in chosen}
            stored = found.metadata.get("statistics", {}) if is_whole and found.role == "dataset" else {}
            indexes.append(IndexView(url, found.role, splits, msgspec.json.decode(msgspec.json.encode(stored)), listed))

    for url in () if located.lost_index else _dataset_files(dataset):
        with suppress(DataError):  # `locate` has read it if it is an index, so this is a scene, which is audited later.
            read(url)
    roots = {root for ref in dataset.scenes for root in (*(ref.roots or ()), *ref.link_roots)}
    boundary = Boundary(sorted({*roots, *map(urls.parent, dataset.parts)}))
    for url in [url for index in indexes if index.role == "dataset" for url in _agent_indexes(index.url)]:
        with Guard(problems.append, "", "agents"):
            if refusal := boundary.refusal(url):
                raise refusal
            read(url)
    for problem in dict.fromkeys(problems):
        runner.run("problem", problem, url=problem.path)
    return indexes, {Gap("", problem.role) for problem in problems if problem.role != "dataset" or located.lost_index}
