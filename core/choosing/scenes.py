"""A source's scenes, each with the samples that the lists choose of it."""

import re
from collections.abc import Iterator
from itertools import combinations, islice
from typing import NamedTuple

from ..dgp.inputs import SceneSource
from ..dgp.ref import UNSPLIT, SceneRef
from ..dgp.selection import Selection, Source
from ..dgp.source import SPLITS, Dataset, find_scenes
from ..errors import UsageError
from ..model.choice import Choice, Positions
from ..problems import Problem, raise_problem
from ..work.ledger import count, examples
from .exclusions import Exclusions, is_audit, read_exclusions
from .lists import Listed
from .names import read_only

Splits = tuple[str, ...]
_ORDER = [*SPLITS.values(), UNSPLIT]
_WHOLE = [Listed("", "", True, Positions())]


class Chosen(NamedTuple):
    """A scene that a list divides between splits is among `scenes` once for each part. `notes` are for the summary."""

    location: str
    scenes: list[SceneRef]
    notes: list[str]


class ChosenScenes(SceneSource, kw_only=True):
    """The lists are read where the scenes are listed, so only their paths are in a job's graph."""

    def locations(self) -> list[str]:
        return [*super().locations(), *filter(None, [self.selection.only, self.selection.exclude])]

    def find(self) -> list[SceneRef]:
        location, scenes, notes = choose_scenes(self.source, self.selection)
        return self.refs_of(Dataset(location, scenes), notes)


def choose_scenes(source: Source, selection: Selection) -> Chosen:
    """`--split` and `--limit` come first, and go by the source's own splits. The lists choose among what they leave."""
    if not selection.chooses:
        dataset = find_scenes(source, selection)
        return Chosen(dataset.location, dataset.scenes, [])
    # The audit has found any flaws of the dataset JSON, and they are named with its other errors.
    report = _ignore if selection.exclude and is_audit(selection.exclude) else raise_problem
    dataset = find_scenes(source, Selection(selection.splits, limit=selection.limit), report)
    whole = find_scenes(source, Selection(), report) if selection.splits or selection.limit else dataset
    listed = {ref.name: _WHOLE for ref in dataset.scenes}
    if selection.only:
        listed = read_only(selection.only, [ref.name for ref in whole.scenes])
        _require_known_splits(listed, selection.only)
    wanted = [ref for ref in dataset.scenes if ref.name in listed]
    exclusions = read_exclusions(source, selection, whole, wanted)
    scenes = [part for ref in wanted for part in _parts(ref, listed[ref.name], exclusions, selection.every)]
    notes = _notes(selection, dataset.scenes, listed, scenes, exclusions)
    if not scenes:
        raise UsageError("\n".join(["no sample is left to read", *notes]))
    return Chosen(dataset.location, scenes, notes)


def _ignore(_: Problem) -> None:
    pass


def _require_known_splits(listed: dict[str, list[Listed]], url: str) -> None:
    """Our own tables may also say `unsplit`, or `split_7` for a number that DGP has no name for."""
    for split in sorted({row.split for rows in listed.values() for row in rows} - {"", *_ORDER}):
        if not re.fullmatch(r"split_(minus_)?[0-9]{1,10}", split):
            raise UsageError(f"{url} has the split {split!r}; DGP's are {', '.join(SPLITS.values())}")


def _in_order(splits: set[str]) -> Splits:
    return tuple(sorted(splits, key=lambda split: (_ORDER.index(split) if split in _ORDER else len(_ORDER), split)))


def _by_splits(rows: list[Listed], unsaid: Splits) -> dict[Splits, Positions]:
    """The listed samples, by all the splits that their rows put them in. A row without a split gives `unsaid`."""
    groups: dict[frozenset[str], Positions] = {frozenset(): Positions.union(row.samples for row in rows)}
    for row in (row for row in rows if row.split):
        divided: dict[frozenset[str], Positions] = {}
        for splits, samples in groups.items():
            for key, some in (splits | {row.split}, samples & row.samples), (splits, samples - row.samples):
                divided[key] = Positions.union([divided.get(key, Positions()), some])
        groups = {splits: samples for splits, samples in divided.items() if samples}
    found: dict[Splits, Positions] = {}
    for splits, samples in groups.items():
        key = _in_order(set(splits or unsaid))
        found[key] = Positions.union([found.get(key, Positions()), samples])
    return {splits: samples for splits, samples in found.items() if samples}


def _parts(ref: SceneRef, rows: list[Listed], exclusions: Exclusions, every: int) -> Iterator[SceneRef]:
    """The scene once for each set of splits that has samples of it. A sample's own row overrules its scene's."""
    if ref.name in exclusions.scenes:
        return
    excluded = exclusions.samples.get(ref.name, Positions())
    usual = _in_order({row.split for row in rows if row.is_whole and row.split} or set(ref.splits))
    is_whole = any(row.is_whole for row in rows)
    groups: dict[Splits, Positions] = {}
    for splits, samples in _by_splits(rows, usual).items():
        left = exclusions.splits_left(ref, splits)  # Two parts of a leaking scene may be left with the same.
        groups[left] = Positions.union([groups.get(left, Positions()), samples])
    usual = exclusions.splits_left(ref, usual)
    named = Positions.union(groups.values())
    choices = {
        splits: Choice(samples, excluded, every, named - samples, is_whole)
        for splits, samples in groups.items()
        if any(position % every == 0 for position in samples - excluded)
    }
    if is_whole:
        choices[usual] = Choice(None, excluded, every, named - groups.get(usual, Positions()))
    _require_one_part_in_each_split(ref.name, choices)
    for splits, choice in sorted(choices.items(), key=lambda item: item[0]):
        if splits:
            yield ref.replace(splits=splits, choice=choice)


def _require_one_part_in_each_split(scene: str, choices: dict[Splits, Choice]) -> None:
    """A split would have the scene twice, with its tracks and windows cut between the two parts."""
    for fewer, more in combinations(sorted(choices, key=len), 2):
        if set(fewer) & set(more):
            example = "".join(f", such as sample {position}" for position in islice(choices[more].listed or (), 1))
            raise UsageError(
                f"--only leaves some samples of {scene} in {' and '.join(more)}{example}, and others in"
                f" {' and '.join(fewer)}. Give each sample one split, or export the split that overlaps by itself"
            )


def _notes(
    selection: Selection,
    selected: list[SceneRef],
    listed: dict[str, list[Listed]],
    chosen: list[SceneRef],
    exclusions: Exclusions,
) -> list[str]:
    notes = []
    wanted, kept = {ref.name for ref in selected} & listed.keys(), {ref.name for ref in chosen}
    if selection.only:
        partly = [listed[name] for name in wanted if not any(row.is_whole for row in listed[name])]
        samples = sum(len(Positions.union(row.samples for row in rows)) for rows in partly)
        some = f", and in {len(partly):,} of those just {count(samples, 'sample')}" if partly else ""
        notes.append(f"--only keeps {len(wanted):,} of {count(len(selected), 'scene')}{some}")
        if others := listed.keys() - wanted:
            notes.append(f"--split or --limit leaves out {count(len(others), 'listed scene')}: {examples(others)}")
    if selection.every > 1:
        notes.append(f"--every keeps samples 0, {selection.every}, {2 * selection.every}... of each scene")
    if holed := {name: samples for name, samples in exclusions.samples.items() if samples and name in kept}:
        some = count(sum(map(len, holed.values())), "sample")
        notes.append(f"--exclude leaves out {some} of {count(len(holed), 'scene')}: {examples(holed)}")
    if emptied := wanted - kept:
        notes.append(f"Nothing is left of {count(len(emptied), 'scene')}: {examples(emptied)}")
    return notes + exclusions.notes
