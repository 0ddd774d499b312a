"""`--only`, `--exclude` and `--every`: from lists and audits to the samples that a job takes of each scene.

`--only` gives the wanted scenes and their splits. `--exclude` then takes scenes and samples out, from lists or from
audits that are still up to date. What is left of each scene becomes a `Choice` for each of its splits.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import combinations, islice

import msgspec

from . import storage
from .audit.findings import Occurrence
from .audit.history import CommittedAudit
from .audit.index import AuditedScene
from .dgp.inputs import SceneSource
from .dgp.lists import in_order, joined_by_splits, read_excluded, read_only, sample_splits
from .dgp.scene import Scene
from .dgp.selection import SceneRef, Selection, Source
from .dgp.source import Dataset, find_scenes
from .errors import DataError, UsageError
from .merging import grouped
from .model.choice import Choice, Positions, SampleSplits, Splits, last_side, sides_of
from .problems import raise_problem
from .storage import urls
from .storage.files import changed_files
from .work.owned import differences
from .work.pending_commit import count, examples

_LEAK, _LOOKALIKE, _DUPLICATE = "split-leakage", "near-duplicate-leakage", "duplicate-file"
_UNREADABLE = {"missing-file", "empty-file", "damaged-file", "outside-path", "invalid-structure", "dangling-key"}
_UNFIXED_SHOWN = 20
_NEW_SPLITS = (
    "It shares content with a later split, so choose new splits: list each `scene` and its `split` in splits.csv, and"
    " give --only splits.csv to the audit and to this command"
)

_Sample = tuple[str, int]  # A scene, and a position in it.
Parts = dict[Splits, Choice]
"""The samples that are taken of one scene, for each set of splits that has some."""


class Exclusions(msgspec.Struct):
    """Whole `scenes`, `samples` of others, and in `sides` each scene with a side that it leaves because of a leak.

    `lengths` has the number of samples in each scene for which that is known. `leaking` has the sides that lose
    scenes or samples because of leaks.
    """

    scenes: set[str] = set()
    samples: dict[str, Positions] = {}
    sides: set[tuple[str, str]] = set()
    lengths: dict[str, int] = {}
    leaking: set[str] = set()
    notes: list[str] = []

    def drop(self, scene: str, samples: Positions) -> None:
        self.samples[scene] = Positions.union([self.samples.get(scene, Positions()), samples])

    def splits_left(self, scene: str, splits: Splits) -> Splits:
        return tuple(split for split in splits if (scene, last_side([split])) not in self.sides)


class ChosenScenes(SceneSource, kw_only=True):
    """The lists are read where the scenes are listed, so only their paths are in a job's graph."""

    def find(self) -> list[SceneRef]:
        return self.refs_of(choose_scenes(self.source, self.selection))


def choose_scenes(source: Source, selection: Selection) -> Dataset:
    """`--split` and `--limit` come first, and go by the source's own splits. The lists choose among what they leave.

    A scene that a list divides between splits is in the result once for each part.
    """
    if not selection.chooses:
        return find_scenes(source, selection)
    # The audit has found any flaws of the dataset JSON, and they are named with its other errors.
    report = (lambda _: None) if any(map(_is_audit, selection.exclude_paths)) else raise_problem
    dataset = find_scenes(source, Selection(selection.splits, limit=selection.limit), report)
    whole = find_scenes(source, Selection(), report) if selection.splits or selection.limit else dataset
    wanted, notes = _wanted(selection, dataset, whole)
    exclusions = Exclusions()
    for url in selection.exclude_paths:
        if _is_audit(url):
            audit = CommittedAudit(url.removesuffix("/audit.json"))
            _require_current(audit, source, whole, wanted)
            _require_same_splits(audit, selection, wanted)
            _exclude_errors(audit, wanted, exclusions)
            exclusions.notes += _blind_spots(audit, selection, whole)
        else:
            _exclude_listed(url, whole, wanted, exclusions)
    every, step = selection.every, _longest_step(wanted.values())
    after = {name: _parts(name, splits, exclusions, every, step) for name, splits in wanted.items()}
    scenes = []
    for ref in (ref for ref in dataset.scenes if ref.name in after):
        _require_one_part_in_each_split(ref.name, after[ref.name])
        scenes += [ref.replace(splits=splits, choice=choice) for splits, choice in after[ref.name].items()]
    notes += _left_out_notes(every, after, exclusions)
    if selection.exclude:
        before = {name: _parts(name, splits, Exclusions(), every, step) for name, splits in wanted.items()}
        notes += _size_notes(before, after, exclusions)
    if not scenes:
        raise UsageError("\n".join(["no sample is left to read", *notes]))
    return Dataset(dataset.location, scenes, notes=notes)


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


def _longest_step(scenes: Iterable[SampleSplits]) -> int:
    """Twice a list's usual step, which is the median distance from a listed sample to the next of its scene."""
    listed = [splits.all_named for splits in scenes if not splits.rest]
    longest_first = sorted((jump for samples in listed for jump in samples.jumps), reverse=True)
    middle = sum(len(samples) - 1 for samples in listed) // 2
    return 2 * (longest_first[middle] if middle < len(longest_first) else 1)  # Each step that is no jump is 1.


def _parts(scene: str, listed: SampleSplits, exclusions: Exclusions, every: int, longest_step: int) -> Parts:
    """A choice has its holes and not the step, so that a list with another usual step redoes only what it changes."""
    if scene in exclusions.scenes:
        return {}
    excluded = exclusions.samples.get(scene, Positions())
    # Two parts of a leaking scene may be left with the same splits.
    groups = joined_by_splits((exclusions.splits_left(scene, splits), samples) for splits, samples in listed.named)
    named, has_rest = listed.all_named, bool(listed.rest)
    parts = {}
    for splits, samples in groups.items():
        if (samples - excluded).count_multiples(every):
            after_holes = Positions() if has_rest else samples.after_jumps(longest_step)
            parts[splits] = Choice(samples, excluded, every, named - samples, has_rest, after_holes)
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


def _left_out_notes(every: int, after: Mapping[str, Parts], exclusions: Exclusions) -> Iterator[str]:
    if every > 1:
        yield f"--every keeps samples 0, {every}, {2 * every}... of each scene"
    if holed := {name: samples for name, samples in exclusions.samples.items() if samples and after.get(name)}:
        some = count(sum(map(len, holed.values())), "sample")
        yield f"--exclude leaves out {some} of {count(len(holed), 'scene')}: {examples(holed)}"
    if emptied := [name for name, parts in after.items() if not parts]:
        yield f"Nothing is left of {count(len(emptied), 'scene')}: {examples(emptied)}"
    yield from exclusions.notes


def _size_notes(before: Mapping[str, Parts], after: Mapping[str, Parts], exclusions: Exclusions) -> Iterator[str]:
    """`before` and `after` are without and with the exclusions."""
    was, now = _sizes(before, exclusions.lengths), _sizes(after, exclusions.lengths)
    sizes = "; ".join(f"{split} from {was[split]:,} to {now[split]:,}" for split in in_order(was))
    yield f"Samples before and after --exclude: {sizes}"
    for split in (split for split in in_order(+was) if not now[split]):
        advice = f". {_NEW_SPLITS}" if last_side([split]) in exclusions.leaking else ""
        yield f"Warning: --exclude leaves the split {split} empty{advice}"


def _sizes(scenes: Mapping[str, Parts], lengths: Mapping[str, int]) -> Counter[str]:
    """The samples in each split. A scene that cannot be read has none."""
    sizes = Counter[str]()
    for name, parts in scenes.items():
        for splits, choice in parts.items():
            sizes.update(dict.fromkeys(splits, choice.count(lengths[name]) if name in lengths else 0))
    return sizes


def _is_audit(url: str) -> bool:
    """A list is a file, so a folder stands for an audit."""
    return urls.name(url) == "audit.json" or (not storage.stat(url) and any(storage.children(url)))


def _exclude_listed(url: str, whole: Dataset, wanted: Collection[str], exclusions: Exclusions) -> None:
    """It opens the wanted scenes to count their samples: a list may name some that do not exist."""
    rows, unknown, notes = read_excluded(url, [ref.name for ref in whole.scenes])
    entire = {scene for scene in rows if any(row.is_whole for row in rows[scene])}
    refs, absent = [ref for ref in whole.scenes if ref.name in wanted], dict[str, int]()
    for ref, length in zip(refs, storage.concurrently(_length, refs, whole.location), strict=True):
        if length is not None:
            exclusions.lengths[ref.name] = length
        if ref.name in rows and ref.name not in entire:
            samples = Positions.union(row.samples for row in rows[ref.name])
            if length is not None and samples.stop > length:
                absent[ref.name] = len(samples - Positions.below(length))
                samples &= Positions.below(length)
            exclusions.drop(ref.name, samples)
    if not rows:
        notes.append(f"--exclude leaves out nothing: {url} is empty")
    if unknown:
        notes.append(f"--exclude has {count(len(unknown), 'name')} of no scene: {examples(unknown)}")
    if absent:
        notes.append(f"--exclude lists {count(sum(absent.values()), 'sample')} past the end of {examples(absent)}")
    exclusions.scenes |= entire
    exclusions.notes += notes


def _length(ref: SceneRef) -> int | None:
    try:
        return len(Scene(ref))
    except DataError:  # The work will report it.
        return None


def _require_current(audit: CommittedAudit, source: Source, whole: Dataset, wanted: Collection[str]) -> None:
    """All the audited scenes count, wanted or not: a change in val can make a sample of train leak."""
    state, seen = audit.state, audit.state.inputs.scenes
    if not seen:
        raise UsageError(f"the audit in {audit.out} is from scenebeam 0.2, which missed some leaks. Run it again")
    here = {"source": whole.location, "--dataset-root": source.dataset_root, "--autolabel-root": source.autolabel_root}
    there = {key: state.binding.get(key) for key in here}
    if keys := differences(there, here):
        told = "; ".join(f"{key} is {there[key] or 'not set'} there and {here[key] or 'not set'} here" for key in keys)
        raise UsageError(f"the audit in {audit.out} is of another dataset: {told}")

    def refuse(names: Collection[str], noun: str, what: str) -> None:
        if names:
            told = f"{count(len(names), noun)} {what}: {examples(names)}. Run it again; it reads only what it must"
            raise UsageError(f"the audit in {audit.out} is out of date: {told}")

    if not state.binding.get("--only"):
        splits = {ref.name: ref.all_splits for ref in whole.scenes}
        refuse({name for name, _ in splits.items() ^ state.measures.splits.items()}, "scene", "joined or left a split")
    refuse([name for name in wanted if name not in seen], "scene", "that it did not look at")
    refuse(seen.keys() - {ref.name for ref in whole.scenes}, "scene", "removed since")
    present = SceneSource(source=source).with_listings([ref for ref in whole.scenes if ref.name in seen], audit.out)
    same = {(name, scene.url, scene.fingerprint) for name, scene in seen.items()}
    refuse([r.name for r in present if (r.name, r.url, r.fingerprint.digest) not in same], "scene", "changed since")
    refuse(changed_files(state.inputs.dependencies), "file", "changed since")


def _require_same_splits(audit: CommittedAudit, selection: Selection, wanted: Mapping[str, SampleSplits]) -> None:
    """Within a split the audit does not look for leaks, so it cannot speak for any other division."""
    seen = audit.state.inputs.scenes
    if moved := [name for name, splits in wanted.items() if not splits.is_within(seen[name].splits)]:
        same = f"with --only {selection.only}" if selection.only else "without --only or --split"
        raise UsageError(
            f"the audit in {audit.out} saw other splits or samples of {count(len(moved), 'scene')}: {examples(moved)}."
            f" It cannot tell what leaks between these splits, so audit the dataset {same}"
        )


def _blind_spots(audit: CommittedAudit, selection: Selection, whole: Dataset) -> Iterator[str]:
    """Notes on what the audit's own selection kept it from seeing."""
    for option in ("sensors", "annotations", "autolabels"):
        audited, read = audit.state.binding.get(f"--{option}"), getattr(selection, option)
        if audited is not None and (read is None or not set(read) <= set(audited)):
            yield f"The audit had --{option} {','.join(audited) or 'none'}: others' errors are not excluded"
    unseen = sum(ref.name not in audit.state.inputs.scenes for ref in whole.scenes)
    if unseen and any(map(audit.state.binding.get, ("--split", "--limit"))):
        yield f"The audit left out {count(unseen, 'scene')}: what leaks into those is not excluded"


def _exclude_errors(audit: CommittedAudit, wanted: Collection[str], exclusions: Exclusions) -> None:
    """An error takes out its sample, or its scene if it has no sample. One that has no scene cannot be fixed."""
    seen = audit.state.inputs.scenes
    leaks, samples = _Leaks(seen), defaultdict[str, set[int]](set)
    errors, accepted, tolerated, unfixed = Counter[str](), Counter[str](), Counter[str](), set[str]()
    for found, occurrence, reason in audit.occurrences():
        scene, sample = found.scene, occurrence.sample
        is_standing, is_leak = found.severity == "error" and reason is None, found.check in (_LEAK, _LOOKALIKE)
        if scene and is_leak:
            leaks.add(found.check, occurrence, scene, is_standing)
        elif scene and sample is not None:
            # The audit's list left this sample out, so it could only be context, and there it would leak.
            leaks_as_context = found.check == _DUPLICATE and not reason and not seen[scene].splits.of(sample)
            samples[scene].update([sample] if is_standing or leaks_as_context else [])
        elif scene and found.check == _DUPLICATE:  # The samples that the list left out look like another split's.
            samples[scene].update(() if reason else Positions.below(seen[scene].samples) - seen[scene].splits.all_named)
        elif scene and is_standing:
            exclusions.scenes.add(scene)
        elif is_standing:
            unfixed.add(f"{found.check}: {occurrence.path or 'the dataset'}: {occurrence.message}")
        if found.severity == "error" and scene and (is_leak or scene in wanted):
            (errors if is_standing else accepted)[found.check] += 1
        if found.check.endswith("-leakage") and found.severity != "error" and reason is None:
            tolerated[found.check] += 1
    for scene, sample in leaks.samples():
        samples[scene].add(sample)
        exclusions.leaking |= sides_of(seen[scene].splits.of(sample))
    for scene, positions in samples.items():
        exclusions.drop(scene, Positions.of(positions))
    exclusions.lengths |= {name: scene.samples for name, scene in seen.items()}
    leaving = grouped((side, scene) for scene, sides in leaks.sides.items() if scene in wanted for side in sides)
    notes = exclusions.notes
    for side, scenes in sorted(leaving.items()):
        exclusions.sides.update((scene, side) for scene in scenes)
        exclusions.leaking.add(side)
        notes.append(f"Taken out of {side} because of leaks: {count(len(scenes), 'scene')}: {examples(scenes)}")
    if errors:
        notes.append(f"--exclude acts on {count(errors.total(), 'error')} of the audit: {_by_check(errors)}")
    if unfixed:
        notes.append(f"Leaving samples out cannot fix {count(len(unfixed), 'error')} of the audit:")
        notes += [f"  {line}" for line in sorted(unfixed)[:_UNFIXED_SHOWN]]
    if len(unfixed) > _UNFIXED_SHOWN:
        notes.append(f"  and {len(unfixed) - _UNFIXED_SHOWN:,} more: see its table `occurrences`")
    if accepted:
        notes.append(f"--exclude does not act on {count(accepted.total(), 'accepted error')}: {_by_check(accepted)}")
    if accepted.keys() & _UNREADABLE:
        notes.append("  A job that reads such a file needs --on-error skip, or an audit without that [[accept]] rule")
    if tolerated:
        notes.append(f"--exclude leaves in the leaks that are not errors: {_by_check(tolerated)}")


def _by_check(counts: Counter[str]) -> str:
    return ", ".join(f"{check} ({number:,})" for check, number in sorted(counts.items()))


class _Leaks:
    """A leak is a group of samples that share content. The content stays only on the group's last side."""

    def __init__(self, seen: Mapping[str, AuditedScene]) -> None:
        self._seen = seen
        self.sides = defaultdict[str, set[str]](set)
        self._groups = defaultdict[object, set[_Sample]](set)
        self._unaccepted: set[object] = set()

    def add(self, check: str, occurrence: Occurrence, scene: str, is_standing: bool) -> None:
        """An accepted occurrence still tells of its group, which is acted on if any other of its occurrences stands."""
        sample, twins = occurrence.sample, occurrence.twins
        if sample is None:
            for splits in self._seen[scene].parts if is_standing and scene in self._seen else ():
                self.sides[scene] |= sides_of(splits) - {last_side(splits)}
            return
        group = {(scene, sample), *((twin.scene, twin.sample) for twin in twins)}
        if check == _LEAK:
            self._groups[twins[-1]] |= group
            self._unaccepted.update(twins[-1:] if is_standing else ())
        elif is_standing:  # Only some of their images were compared, so whole scenes go.
            for (name, _), sides in self._sides_to_leave(group).items():
                self.sides[name] |= sides

    def samples(self) -> Iterable[_Sample]:
        """Those that would still leak once whole scenes have left their `sides`."""
        for original in self._unaccepted:
            for (scene, sample), sides in self._sides_to_leave(self._groups[original]).items():
                if sides.difference(self.sides.get(scene, ())):
                    yield scene, sample

    def _sides_to_leave(self, group: set[_Sample]) -> dict[_Sample, set[str]]:
        sides = {(scene, sample): sides_of(self._seen[scene].splits.of(sample)) for scene, sample in group}
        kept = last_side(side for own in sides.values() for side in own)
        return {sample: own - {kept} for sample, own in sides.items()}
