"""A source's scenes, each with the samples that the lists choose of it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate, combinations, islice
from typing import NamedTuple

from ..dgp.inputs import SceneSource
from ..dgp.lists import in_order, joined_by_splits, read_only, sample_splits
from ..dgp.ref import SceneRef
from ..dgp.selection import Selection, Source
from ..dgp.source import Dataset, find_scenes
from ..errors import UsageError
from ..model.choice import Choice, Positions, SampleSplits, Splits
from ..problems import Problem, raise_problem
from ..work.ledger import count, examples
from .exclusions import Exclusions, is_audit, read_exclusions

Parts = dict[Splits, Choice]
"""The samples that are taken of one scene, for each set of splits that has some."""


class Chosen(NamedTuple):
    """A scene that a list divides between splits is among `scenes` once for each part. `notes` are for the summary."""

    location: str
    scenes: list[SceneRef]
    notes: list[str]


class ChosenScenes(SceneSource, kw_only=True):
    """The lists are read where the scenes are listed, so only their paths are in a job's graph."""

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
    wanted, notes = _wanted(selection, dataset, whole)
    exclusions = read_exclusions(source, selection, whole, wanted)
    thinned = Choice(every=selection.every, longest_step=_longest_step(wanted.values()))
    before = {name: _parts(name, splits, Exclusions(), thinned) for name, splits in wanted.items()}
    after = before
    if selection.exclude:
        after = {name: _parts(name, splits, exclusions, thinned) for name, splits in wanted.items()}
    for name, parts in after.items():
        _require_one_part_in_each_split(name, parts)
    scenes = [
        ref.replace(splits=splits, choice=choice)
        for ref in dataset.scenes
        for splits, choice in after.get(ref.name, {}).items()
    ]
    notes += _notes(selection, before, after, exclusions)
    if not scenes:
        raise UsageError("\n".join(["no sample is left to read", *notes]))
    return Chosen(dataset.location, scenes, notes)


def _ignore(_: Problem) -> None:
    pass


def _wanted(selection: Selection, dataset: Dataset, whole: Dataset) -> tuple[dict[str, SampleSplits], list[str]]:
    """The scenes that `--only` keeps, with the splits of their samples, and notes for the summary."""
    if not selection.only:
        return {ref.name: SampleSplits(in_order(ref.splits)) for ref in dataset.scenes}, []
    rows, _, notes = read_only(selection.only, [ref.name for ref in whole.scenes])
    wanted = {ref.name: sample_splits(rows[ref.name], ref.splits) for ref in dataset.scenes if ref.name in rows}
    partly = [len(splits.all_named) for splits in wanted.values() if not splits.rest]
    some = f", and in {len(partly):,} of those just {count(sum(partly), 'sample')}" if partly else ""
    notes.append(f"--only keeps {len(wanted):,} of {count(len(dataset.scenes), 'scene')}{some}")
    if others := rows.keys() - wanted.keys():
        notes.append(f"--split or --limit leaves out {count(len(others), 'listed scene')}: {examples(others)}")
    return wanted, notes


def _longest_step(scenes: Iterable[SampleSplits]) -> int | None:
    """Twice a list's usual step, which is the median distance from a listed sample to the next of its scene."""
    steps = Counter[int]()
    for splits in (splits for splits in scenes if not splits.rest):
        jumps = splits.all_named.jumps
        steps.update(jumps)
        steps[1] += len(splits.all_named) - 1 - len(jumps)
    ordered = sorted(+steps)
    so_far = accumulate(steps[step] for step in ordered)
    return next((2 * step for step, seen in zip(ordered, so_far, strict=True) if 2 * seen >= steps.total()), None)


def _parts(scene: str, listed: SampleSplits, exclusions: Exclusions, thinned: Choice) -> Parts:
    """`thinned` has what the choices of all scenes have in common."""
    if scene in exclusions.scenes:
        return {}
    excluded, every = exclusions.samples.get(scene, Positions()), thinned.every
    # Two parts of a leaking scene may be left with the same splits.
    groups = joined_by_splits((exclusions.splits_left(scene, splits), samples) for splits, samples in listed.named)
    named, has_rest = listed.all_named, bool(listed.rest)
    longest_step = None if has_rest else thinned.longest_step
    parts = {
        splits: Choice(samples, excluded, every, named - samples, has_rest, longest_step)
        for splits, samples in groups.items()
        if (samples - excluded).count_multiples(every)
    }
    if has_rest:
        usual = exclusions.splits_left(scene, listed.rest)
        parts[usual] = Choice(None, excluded, every, named - groups.get(usual, Positions()))
        if excluded and scene in exclusions.lengths and not parts[usual].count(exclusions.lengths[scene]):
            del parts[usual]
    return {splits: parts[splits] for splits in sorted(parts) if splits}


def _require_one_part_in_each_split(scene: str, choices: Parts) -> None:
    """A split would have the scene twice, with its tracks and windows cut between the two parts."""
    for fewer, more in combinations(sorted(choices, key=len), 2):
        if set(fewer) & set(more):
            example = "".join(f", such as sample {position}" for position in islice(choices[more].listed or (), 1))
            raise UsageError(
                f"--only leaves some samples of {scene} in {' and '.join(more)}{example}, and others in"
                f" {' and '.join(fewer)}. Give each sample one split, or export the split that overlaps by itself"
            )


def _notes(
    selection: Selection, before: Mapping[str, Parts], after: Mapping[str, Parts], exclusions: Exclusions
) -> list[str]:
    """`before` and `after` are without and with the exclusions."""
    notes = []
    if selection.every > 1:
        notes.append(f"--every keeps samples 0, {selection.every}, {2 * selection.every}... of each scene")
    if holed := {name: samples for name, samples in exclusions.samples.items() if samples and after.get(name)}:
        some = count(sum(map(len, holed.values())), "sample")
        notes.append(f"--exclude leaves out {some} of {count(len(holed), 'scene')}: {examples(holed)}")
    if emptied := [name for name, parts in after.items() if not parts]:
        notes.append(f"Nothing is left of {count(len(emptied), 'scene')}: {examples(emptied)}")
    notes += exclusions.notes
    if selection.exclude:
        lengths = exclusions.lengths if before.keys() <= exclusions.lengths.keys() else None
        was, now = _sizes(before, lengths), _sizes(after, lengths)
        sizes = "; ".join(f"{split} {was[split]:,} and {now[split]:,}" for split in in_order(was))
        notes.append(f"{'Samples' if lengths else 'Scenes'} before and after --exclude: {sizes}")
        notes += [f"The split {split} is now empty" for split in in_order(+was) if not now[split]]
    return notes


def _sizes(scenes: Mapping[str, Parts], lengths: Mapping[str, int] | None) -> Counter[str]:
    """The samples in each split. Without the scenes' lengths, it counts scenes."""
    sizes = Counter[str]()
    for name, parts in scenes.items():
        for splits, choice in parts.items():
            sizes.update(dict.fromkeys(splits, choice.count(lengths[name]) if lengths else 1))
    return sizes
