"""What `--exclude` takes out, from a list or from an audit that is still up to date."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import storage
from ..audit.index import AuditedScene
from ..audit.occurrences import CommittedAudit, JudgedOccurrence, occurrences_of, open_audit
from ..dgp.inputs import SceneSource
from ..dgp.lists import read_excluded
from ..dgp.ref import SceneRef
from ..dgp.scene import Scene
from ..dgp.selection import Selection, Source
from ..dgp.source import Dataset
from ..errors import DataError, UsageError
from ..model.choice import Positions, SampleSplits, Splits, last_side, sides_of
from ..storage import urls
from ..storage.fingerprints import changed_files
from ..work.ledger import count, examples
from ..work.owned import differences

_LEAK, _LOOKALIKE, _DUPLICATE = "split-leakage", "near-duplicate-leakage", "duplicate-file"
_UNFIXED_SHOWN = 20


@dataclass
class Exclusions:
    """Whole `scenes`, `samples` of others, and the `sides` that a scene leaves because it leaks from them.

    `lengths` has the number of samples in each scene for which that is known.
    """

    scenes: set[str] = field(default_factory=set)
    samples: dict[str, Positions] = field(default_factory=dict)
    sides: dict[str, set[str]] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def splits_left(self, scene: str, splits: Splits) -> Splits:
        return tuple(split for split in splits if sides_of([split]).isdisjoint(self.sides.get(scene, ())))


def is_audit(url: str) -> bool:
    """A list is a file, so a folder stands for an audit."""
    return urls.name(url) == "audit.json" or (not storage.stat(url) and any(storage.children(url)))


def read_exclusions(
    source: Source, selection: Selection, whole: Dataset, wanted: Mapping[str, SampleSplits]
) -> Exclusions:
    """`whole` has all of the source's scenes, and `wanted` the splits of the samples that the job would read."""
    if not (url := selection.exclude):
        return Exclusions()
    if not is_audit(url):
        return _of_list(url, whole, wanted)
    audit = open_audit(url.removesuffix("/audit.json"))
    if not audit.state.inputs.scenes:
        raise UsageError(f"the audit in {audit.out} is from scenebeam 0.2, which missed some leaks. Run it again")
    _require_same_source(audit, source, whole)
    _require_current(audit, source, whole, wanted)
    _require_same_splits(audit, selection, wanted)
    exclusions = _of_audit(occurrences_of(audit), audit.state.inputs.scenes, wanted)
    exclusions.notes += _blind_spots(audit, selection, whole)
    return exclusions


def _of_list(url: str, whole: Dataset, wanted: Collection[str]) -> Exclusions:
    """It opens the scenes that lose single samples, since a list may name samples that do not exist."""
    rows, unknown, notes = read_excluded(url, [ref.name for ref in whole.scenes])
    exclusions = Exclusions({scene for scene in rows if any(row.is_whole for row in rows[scene])}, notes=notes)
    names = (rows.keys() - exclusions.scenes).intersection(wanted)
    holed = [ref for ref in whole.scenes if ref.name in names]
    absent: dict[str, int] = {}
    for ref, length in zip(holed, storage.concurrently(_length, holed, whole.location), strict=True):
        samples = exclusions.samples[ref.name] = Positions.union(row.samples for row in rows[ref.name])
        if length is not None:
            exclusions.lengths[ref.name] = length
            if samples.stop > length:
                exclusions.samples[ref.name] = samples & Positions.below(length)
                absent[ref.name] = len(samples) - len(exclusions.samples[ref.name])
    if not rows:
        notes.append(f"--exclude leaves out nothing: {url} is empty")
    if unknown:
        notes.append(f"--exclude has {count(len(unknown), 'name')} of no scene: {examples(unknown)}")
    if absent:
        notes.append(f"--exclude lists {count(sum(absent.values()), 'sample')} past the end of {examples(absent)}")
    return exclusions


def _length(ref: SceneRef) -> int | None:
    try:
        return len(Scene(ref))
    except DataError:  # The work will report it.
        return None


def _require_same_source(audit: CommittedAudit, source: Source, whole: Dataset) -> None:
    here = {"source": whole.location, "--dataset-root": source.dataset_root, "--autolabel-root": source.autolabel_root}
    there = {key: audit.state.binding.get(key) for key in here}
    if keys := differences(there, here):
        told = "; ".join(f"{key} is {there[key] or 'not set'} there and {here[key] or 'not set'} here" for key in keys)
        raise UsageError(f"the audit in {audit.out} is of another dataset: {told}")


def _require_current(audit: CommittedAudit, source: Source, whole: Dataset, wanted: Collection[str]) -> None:
    """All the audited scenes count, wanted or not: a change in val can make a sample of train leak."""
    state, seen = audit.state, audit.state.inputs.scenes
    remedy = "Run it again; it reads only what it must"

    def refuse(names: Collection[str], noun: str, what: str) -> None:
        if names:
            told = f"{count(len(names), noun)} {what}: {examples(names)}"
            raise UsageError(f"the audit in {audit.out} is out of date: {told}. {remedy}")

    if not state.binding.get("--only"):
        splits = {ref.name: ref.all_splits for ref in whole.scenes}
        refuse({name for name, _ in splits.items() ^ state.measures.splits.items()}, "scene", "joined or left a split")
    refuse([name for name in wanted if name not in seen], "scene", "that it did not look at")
    refuse(seen.keys() - {ref.name for ref in whole.scenes}, "scene", "removed since")
    surveyed = SceneSource(source=source).survey([ref for ref in whole.scenes if ref.name in seen], audit.out)
    refuse([ref.name for ref in surveyed if not seen[ref.name].is_same_as(ref)], "scene", "changed since")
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


def _blind_spots(audit: CommittedAudit, selection: Selection, whole: Dataset) -> list[str]:
    """Notes on what the audit's own selection kept it from seeing."""
    notes = []
    for option in ("sensors", "annotations", "autolabels"):
        audited, read = audit.state.binding.get(f"--{option}"), getattr(selection, option)
        if audited is not None and (read is None or not set(read) <= set(audited)):
            notes.append(f"The audit had --{option} {','.join(audited) or 'none'}: others' errors are not excluded")
    unseen = sum(ref.name not in audit.state.inputs.scenes for ref in whole.scenes)
    if unseen and any(map(audit.state.binding.get, ("--split", "--limit"))):
        notes.append(f"The audit left out {count(unseen, 'scene')}: what leaks into those is not excluded")
    return notes


class _Place(NamedTuple):
    scene: str
    sample: int


class _Leaks:
    """A leak is a group of places that share content. The content stays only on the group's last side."""

    def __init__(self, seen: Mapping[str, AuditedScene]) -> None:
        self._seen = seen
        self.sides = defaultdict[str, set[str]](set)
        self._groups = defaultdict[object, set[_Place]](set)
        self._unaccepted: set[object] = set()

    def add(self, found: JudgedOccurrence, scene: str, is_standing: bool) -> None:
        """An accepted occurrence still tells of its group, which is acted on if any other of its occurrences stands."""
        sample, twins = found.occurrence.sample, found.occurrence.twins
        if sample is None:
            for splits in self._seen[scene].parts if is_standing and scene in self._seen else ():
                self.sides[scene] |= sides_of(splits) - {last_side(splits)}
            return
        places = {_Place(scene, sample), *(_Place(twin.scene, twin.sample) for twin in twins)}
        if found.check == _LEAK:
            self._groups[twins[-1]] |= places
            self._unaccepted.update(twins[-1:] if is_standing else ())
        elif is_standing:  # Only some of their images were compared, so whole scenes go.
            for place, sides in self._sides_to_leave(places).items():
                self.sides[place.scene] |= sides

    def samples(self) -> Iterable[_Place]:
        """Those that would still leak once whole scenes have left their `sides`."""
        for original in self._unaccepted:
            for place, sides in self._sides_to_leave(self._groups[original]).items():
                if sides.difference(self.sides.get(place.scene, ())):
                    yield place

    def _sides_to_leave(self, group: set[_Place]) -> dict[_Place, set[str]]:
        sides = {place: sides_of(self._seen[place.scene].splits.of(place.sample)) for place in group}
        kept = last_side(side for own in sides.values() for side in own)
        return {place: own - {kept} for place, own in sides.items()}


def _of_audit(
    occurrences: Iterable[JudgedOccurrence], seen: Mapping[str, AuditedScene], wanted: Collection[str]
) -> Exclusions:
    """An error takes out its sample, or its scene if it has no sample. One that has no scene cannot be fixed."""
    exclusions = Exclusions(lengths={name: scene.samples for name, scene in seen.items()})
    errors, unfixed, leaks, samples = Counter[str](), set[str](), _Leaks(seen), defaultdict[str, set[int]](set)
    for found in occurrences:
        scene, sample = found.scene, found.occurrence.sample
        is_standing, is_leak = found.severity == "error" and found.reason is None, found.check in (_LEAK, _LOOKALIKE)
        if scene and is_leak:
            leaks.add(found, scene, is_standing)
        elif scene and sample is not None:
            # The audit's list left this sample out, so it could only be context, and there it would leak.
            leaks_as_context = found.check == _DUPLICATE and not found.reason and not seen[scene].splits.of(sample)
            samples[scene].update([sample] if is_standing or leaks_as_context else [])
        elif scene and is_standing:
            exclusions.scenes.add(scene)
        elif is_standing:
            unfixed.add(f"{found.check}: {found.occurrence.path or 'the dataset'}: {found.occurrence.message}")
        if is_standing and scene and (is_leak or scene in wanted):
            errors[found.check] += 1
    for scene, sample in leaks.samples():
        samples[scene].add(sample)
    exclusions.samples = {scene: Positions.of(positions) for scene, positions in samples.items()}
    exclusions.sides = {scene: sides for scene, sides in leaks.sides.items() if sides and scene in wanted}
    exclusions.notes = _audit_notes(errors, exclusions.sides, sorted(unfixed))
    return exclusions


def _audit_notes(errors: Counter[str], sides: Mapping[str, set[str]], unfixed: list[str]) -> list[str]:
    notes = []
    for side in sorted({side for left in sides.values() for side in left}):
        leaking = [scene for scene, left in sides.items() if side in left]
        notes.append(f"Taken out of {side} because of leaks: {count(len(leaking), 'scene')}: {examples(leaking)}")
    if errors:
        checks = ", ".join(f"{check} ({number:,})" for check, number in sorted(errors.items()))
        notes.append(f"--exclude acts on {count(errors.total(), 'error')} of the audit: {checks}")
    if unfixed:
        notes.append(f"Leaving samples out cannot fix {count(len(unfixed), 'error')} of the audit:")
        notes += [f"  {line}" for line in unfixed[:_UNFIXED_SHOWN]]
        if len(unfixed) > _UNFIXED_SHOWN:
            notes.append(f"  and {len(unfixed) - _UNFIXED_SHOWN:,} more: see its table `occurrences`")
    return notes
