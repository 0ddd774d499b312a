"""What `--exclude` takes out, from a list or from an audit."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .. import storage
from ..audit.occurrences import JudgedOccurrence, occurrences_of, open_audit
from ..dgp.ref import SceneRef
from ..dgp.selection import Selection, Source
from ..dgp.source import Dataset
from ..model.choice import Positions
from ..storage import urls
from ..work.ledger import count, examples
from .freshness import require_current_audit
from .names import read_excluded

_LEAK, _SAME_DRIVE, _FROZEN = "split-leakage", "near-duplicate-leakage", "frozen-frame"
_TRAINING = ("train", "train_overfit")
_UNMENDED_SHOWN = 20


@dataclass
class Exclusions:
    """Whole `scenes`, `samples` of others, and the scenes that are `leaking` by being in two splits."""

    scenes: set[str] = field(default_factory=set)
    samples: dict[str, Positions] = field(default_factory=dict)
    leaking: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def splits_left(self, ref: SceneRef, splits: Sequence[str]) -> tuple[str, ...]:
        """A leaking scene leaves train. If it is in val and test it leaves val, which models are tuned on."""
        if ref.name not in self.leaking:
            return tuple(splits)
        kept = max(ref.all_splits, key=lambda split: (split not in _TRAINING, split != "val", split))
        return tuple(split for split in splits if split == kept or split not in (*ref.all_splits, *_TRAINING))


def is_audit(url: str) -> bool:
    """A list is a file, so a folder stands for an audit."""
    return urls.name(url) == "audit.json" or (not storage.stat(url) and any(storage.children(url)))


def read_exclusions(source: Source, selection: Selection, whole: Dataset, selected: list[SceneRef]) -> Exclusions:
    """`whole` has all of the source's scenes, and `selected` those that the job may read."""
    if not (url := selection.exclude):
        return Exclusions()
    if not is_audit(url):
        return _of_list(url, [ref.name for ref in whole.scenes])
    audit = open_audit(url.removesuffix("/audit.json"))
    notes = require_current_audit(audit, source, selection, whole, selected)
    exclusions = _of_audit(occurrences_of(audit), {ref.name for ref in selected})
    exclusions.notes += notes
    return exclusions


def _of_list(url: str, scenes: list[str]) -> Exclusions:
    listed, unknown = read_excluded(url, scenes)
    exclusions = Exclusions(
        scenes={scene for scene, rows in listed.items() if any(row.is_whole for row in rows)},
        samples={scene: Positions.union(row.samples for row in rows) for scene, rows in listed.items()},
    )
    if not listed:
        exclusions.notes.append(f"--exclude leaves out nothing: {url} is empty")
    if unknown:
        exclusions.notes.append(f"--exclude has {count(len(unknown), 'name')} of no scene: {examples(unknown)}")
    return exclusions


def _of_audit(occurrences: Iterable[JudgedOccurrence], selected: set[str]) -> Exclusions:
    """An error takes out its sample, or its scene if it has no sample. One that has no scene cannot be mended."""
    exclusions, errors, unmended = Exclusions(), Counter[str](), set[str]()
    samples, twins, frozen = (defaultdict[str, set[int]](set) for _ in range(3))
    for found in occurrences:
        scene, sample = found.scene, found.occurrence.sample
        if found.check == _FROZEN and scene and sample is not None:
            frozen[scene].add(sample)
        if found.severity != "error" or found.reason is not None:
            continue
        if not scene:
            unmended.add(f"{found.check}: {found.occurrence.path or 'the dataset'}: {found.occurrence.message}")
            continue
        errors[found.check] += scene in selected or found.check in (_LEAK, _SAME_DRIVE)
        if found.check == _LEAK and sample is None:
            exclusions.leaking.add(scene)
        elif found.check == _LEAK:
            for twin in found.occurrence.twins:
                twins[twin.scene].add(twin.sample)
        elif found.check == _SAME_DRIVE:  # Only some of its images were compared.
            exclusions.scenes.add(found.occurrence.twins[0].scene)
        elif sample is None:
            exclusions.scenes.add(scene)
        else:
            samples[scene].add(sample)
    for scene, positions in twins.items():
        samples[scene] |= _with_repeats(positions, frozen[scene])
    exclusions.samples = {scene: Positions.of(list(positions)) for scene, positions in samples.items()}
    exclusions.notes = _audit_notes(+errors, exclusions.leaking & selected, sorted(unmended))
    return exclusions


def _with_repeats(leaked: set[int], frozen: set[int]) -> set[int]:
    """The audit compares only the first of a run of frozen frames with other files, but the rest leak as much."""
    found = set(leaked)
    for position in sorted(frozen):
        if position - 1 in found:
            found.add(position)
    return found


def _audit_notes(errors: Counter[str], leaking: set[str], unmended: list[str]) -> list[str]:
    notes = []
    if errors:
        checks = ", ".join(f"{check} ({number:,})" for check, number in sorted(errors.items()))
        notes.append(f"--exclude acts on {count(errors.total(), 'error')} of the audit: {checks}")
    if leaking:
        notes.append(f"Kept in one split only, since they leak: {count(len(leaking), 'scene')}: {examples(leaking)}")
    if unmended:
        notes.append(f"Leaving samples out cannot mend {count(len(unmended), 'error')} of the audit:")
        notes += [f"  {line}" for line in unmended[:_UNMENDED_SHOWN]]
        if len(unmended) > _UNMENDED_SHOWN:
            notes.append(f"  and {len(unmended) - _UNMENDED_SHOWN:,} more: see its table `occurrences`")
    return notes
