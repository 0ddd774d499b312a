"""Keeps a training id to one meaning, in all the scenes of an output and from one run to the next."""

import shlex
from collections.abc import Iterator, Mapping

from ..dgp.reader import selected_ontologies
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError, UsageError
from ..merging import Mergeable
from ..model.labels import VOID, is_autolabel, label_name
from ..work.manifest import Manifest, find_manifest
from ..work.pending_commit import PendingCommit
from ..work.run import Run, digest
from .catalog import ONTOLOGIES
from .listed import read_shard

ClassNames = dict[int, str]
"""The name of each training id."""
Numbering = dict[str, ClassNames]
"""The class names of each label, which is `<key>` or `<model>/<key>`."""

_COLUMNS = ["scene", "model", "annotation", "contiguous_id", "class_name"]
_SHIFTS_SHOWN = 20


def numbering_of(scene: Scene, selection: Selection) -> Numbering:
    return {
        label_name(model, kind.key): {number: ontology.label(raw) for raw, number in ontology.contiguous.items()}
        for model, kind, ontology in selected_ontologies(scene, selection)
    }


def common_numbering(scenes: Mapping[str, Numbering]) -> Numbering:
    """A training id must mean one class in all the scenes, or a model would learn nonsense."""
    common: Numbering = {}
    origins: dict[tuple[str, int], str] = {}
    for scene, numbering in scenes.items():
        for label, names in numbering.items():
            for number, name in names.items():
                origin = origins.setdefault((label, number), scene)
                if (first := common.setdefault(label, {}).setdefault(number, name)) != name:
                    conflict = f"the training id {number} of {label} is {first} in {origin} and {name} in {scene}"
                    raise differing_ontologies(conflict, label, scenes)
    return common


def differing_ontologies(conflict: str, label: str, scenes: Mapping[str, Numbering]) -> DataError:
    """The error advises the `--classes` that drops no class of any label, and has those of this label first."""
    names: dict[str, str] = {}
    labels = [label, *sorted({each for numbering in scenes.values() for each in numbering} - {label})]
    for classes in (numbering.get(each, {}) for each in labels for numbering in scenes.values()):
        for name in (name for number, name in sorted(classes.items()) if number != VOID or len(classes) > VOID):
            names.setdefault(name.lower(), name)
    listed, option = shlex.quote(",".join(names.values())), "--autolabels" if is_autolabel(label) else "--annotations"
    return DataError(
        f"the scenes' ontologies differ: {conflict}. Leave {label} out with {option}, or give all scenes one ontology."
        f" --class-map can merge classes, and this keeps them all:\n  --classes {listed}",
        fault="structure",
    )


class TrainingIds(Mergeable):
    """Each scene's numbering. Most scenes have the same one, so `scenes` gives only its key in `numberings`."""

    scenes: dict[str, str] = {}
    numberings: dict[str, Numbering] = {}

    def add(self, scene: str, numbering: Numbering) -> None:
        key = next(reversed(self.scenes.values()), None)  # That of the scene before.
        if key is None or self.numberings[key] != numbering:
            key = digest({label: sorted(names.items()) for label, names in numbering.items()})[:16]
        self.scenes[scene], self.numberings[key] = key, numbering

    def of_label(self, label: str) -> dict[str, str]:
        """`scenes`, without those that number no class of this label."""
        return {scene: key for scene, key in self.scenes.items() if self.numberings[key].get(label)}

    def shifts_from(self, earlier: "TrainingIds") -> Iterator[str]:
        """A scene is compared with itself, since scenes may differ in the tables layout.

        Where no scene has a label both times, those that have it now are compared with those that had it.
        """
        for label in sorted({label for numbering in self.numberings.values() for label in numbering}):
            before, now = earlier.of_label(label), self.of_label(label)
            pairs = {(before[scene], now[scene]) for scene in before.keys() & now.keys()}
            pairs = pairs or {(old, new) for old in set(before.values()) for new in set(now.values())}
            for old, new in sorted(pairs):
                for shift in _shifts(earlier.numberings[old][label], self.numberings[new][label]):
                    yield f"{label}: {shift}"


def _shifts(before: ClassNames, now: ClassNames) -> Iterator[str]:
    """A class that is added after the others, or dropped from their end, shifts nothing."""
    numbers = {name: number for number, name in now.items()}
    for number, name in sorted(before.items()):
        if now.get(number) == name:
            continue
        if name in numbers:
            yield f"{name} was {number} and would be {numbers[name]}"
        elif number in now:
            yield f"{number} was {name} and would be {now[number]}"


def stored_training_ids(out: str, manifest: Manifest) -> TrainingIds:
    """Reads the table `ontologies`, which every layout of every release has."""
    stored = TrainingIds()
    for file in manifest.shards(ONTOLOGIES.name):
        numberings: dict[str, Numbering] = {}
        table = read_shard(out, file, _COLUMNS)
        for scene, model, key, number, name in zip(*(column.to_pylist() for column in table.columns), strict=True):
            if number is not None and name:
                numberings.setdefault(scene, {}).setdefault(label_name(model, key), {})[number] = name
        for scene, numbering in numberings.items():
            stored.add(scene, numbering)
    return stored


def keep_training_ids(ids: TrainingIds, run: Run) -> PendingCommit:
    """Refuses a commit that would shift the training ids of the result in OUT."""
    earlier = None if run.replace else find_manifest(run.out)
    if earlier is None:
        return PendingCommit()
    try:
        shifts = list(dict.fromkeys(ids.shifts_from(stored_training_ids(run.out, earlier))))
    except DataError as error:  # A rerun is how a damaged output is repaired.
        note = f"Training ids were not compared with the earlier result's: {error.path} is damaged"
        return PendingCommit(summary=[note])
    if not shifts:
        return PendingCommit()
    more = [f"and {len(shifts) - _SHIFTS_SHOWN:,} more"] if len(shifts) > _SHIFTS_SHOWN else []
    listed = "".join(f"\n  {line}" for line in shifts[:_SHIFTS_SHOWN] + more)
    remedy = "Give new classes raw ids above the others, or add --replace if no model relies on the earlier ids."
    return PendingCommit.refusal(UsageError(f"training ids in {run.out} would shift:{listed}\n{remedy}"))
