"""What `evaluate` must know of all the scenes before it scores any: their classes, the model's, and their tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from ..dgp.changed import Changeable, require_changeable
from ..dgp.inputs import SceneInput
from ..dgp.kinds import KINDS
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection, require_known
from ..dgp.source import find_scenes
from ..errors import DataError, UsageError
from ..model.changes import NUSCENES_CLASS_MAP, NUSCENES_CLASSES, Changes, is_nuscenes_category, names_class, renamed
from ..model.labels import BOXES_2D, BOXES_3D
from ..model.sample import Provenance
from ..problems import Guard, Problem, Report, raise_problem
from ..storage.files import version
from ..work.pending_commit import count, examples
from .results import Place, index_results, predicted_classes

KEYS = (BOXES_3D, BOXES_2D)


class Rules(msgspec.Struct, frozen=True):
    """The `classes` that are scored under each annotation key, and those of either side that have no partner.

    With `nuscenes`, that benchmark's class map, ranges and filters apply. It is `official` with the same classes.
    """

    classes: dict[str, tuple[str, ...]] = {}
    only_in_labels: dict[str, tuple[str, ...]] = {}
    only_in_model: dict[str, tuple[str, ...]] = {}
    nuscenes: bool = False
    official: bool = False


class Contents(msgspec.Struct):
    """What one scene has. The classes of its `labels` and of the `model` are by annotation key, after the class map."""

    labels: dict[str, list[str]] = {}
    model: dict[str, list[str]] = {}
    stored_classes: list[str] = []
    is_nuscenes: bool | None = None
    keeps_categories: bool = True
    tokens: dict[str, int] = {}
    problems: list[Problem] = []


class EvaluatedScene(SceneInput, frozen=True, kw_only=True):
    """`models` are all that the scene has. `places` are those of its samples in a results file of this `version`."""

    models: tuple[str, ...] = ()
    contents: Contents | None = None
    rules: Rules = Rules()
    places: dict[int, Place] = msgspec.field(default_factory=dict)
    version: str = ""

    def identity(self) -> object:
        return super().identity(), self.rules, self.version


def _detection_classes(names: Iterable[str]) -> list[str]:
    scored = (name for name in names if name in NUSCENES_CLASS_MAP or not is_nuscenes_category(name))
    return [NUSCENES_CLASS_MAP.get(name, name) for name in scored]


def changes_for(scene: Scene, changes: Changes) -> Changes:
    """On nuScenes, a class map that renames `truck` also renames the labels that are scored as trucks."""
    if Provenance.of(scene.info).format != "nuscenes":
        return changes
    typed = {old.lower(): new for old, new in changes.class_map.items()}
    implied = {
        category: typed[name]
        for category, name in NUSCENES_CLASS_MAP.items()
        if name in typed and not any(names_class(old, category) for old in typed)
    }
    return Changes(class_map=changes.class_map | implied, classes=changes.classes)


def _opened(ref: SceneRef, report: Report = lambda _: None) -> Iterator[Scene]:
    with Guard(report, ref.name, "scene"):
        yield Scene(ref, report=report)


def read_contents(ref: SceneRef, changes: Changes, with_tokens: bool) -> Contents:
    found = Contents()
    for scene in _opened(ref, found.problems.append):
        for owner in [scene, *scene.autolabels.values()]:
            listed = {kind.key for at in range(len(owner.datum_keys)) for kind, _ in owner.annotations_at(at)}
            for key in (key for key in KEYS if key in listed and ref.selection.takes_labels(key)):
                ontology = owner.stored_ontology(KINDS[key])
                stored = [item.name for item in ontology.classes.values()]
                names = renamed(changes_for(scene, changes), ontology).values()
                (found.labels if owner is scene else found.model)[key] = list(names)
                found.stored_classes += stored
                if owner is scene and key == BOXES_3D:
                    is_known = all(is_nuscenes_category(name) or name in NUSCENES_CLASSES for name in stored)
                    found.is_nuscenes = is_known and Provenance.of(scene.info).format == "nuscenes"
                    found.keeps_categories = set(_detection_classes(stored)) == set(_detection_classes(names))
        found.tokens = scene.tokens if with_tokens else {}
    return found


def decide_rules(scenes: Sequence[Contents], changes: Changes, results: str | None) -> Rules:
    """A results file lists no classes, so it is taken to have those of the labels."""
    stored = {*(name for scene in scenes for name in scene.stored_classes), *(NUSCENES_CLASSES if results else ())}
    typed = {old: new for old, new in changes.class_map.items() if NUSCENES_CLASS_MAP.get(old) != new}
    if results and not all(any(names_class(old, name) for name in stored) for old in typed):
        stored |= predicted_classes(results)
    require_changeable(Changes(class_map=typed), [Changeable(frozenset(stored))])
    nuscenes = {scene.is_nuscenes for scene in scenes} - {None} == {True}
    official = nuscenes and changes.classes in ((), NUSCENES_CLASSES) and all(s.keeps_categories for s in scenes)
    rules, every_name = Rules({}, {}, {}, nuscenes, official), set()

    def names_in(sides: Iterable[Mapping[str, list[str]]], key: str) -> dict[str, str]:
        names = list(dict.fromkeys(name for side in sides for name in side.get(key, ())))
        names = _detection_classes(names) if nuscenes else names
        every_name.update(names)
        wanted = {name.lower() for name in changes.classes or names}
        return {name.lower(): name for name in names if name.lower() in wanted}

    for key in [BOXES_3D] if results else KEYS:
        labelled = names_in((scene.labels for scene in scenes), key)
        if official and key == BOXES_3D:
            labelled = {name: name for name in NUSCENES_CLASSES}
        predicted = labelled if results else names_in((scene.model for scene in scenes), key)
        if labelled and predicted:
            scores_all = official and key == BOXES_3D
            rules.classes[key] = tuple(name for folded, name in labelled.items() if folded in predicted or scores_all)
            rules.only_in_labels[key] = tuple(name for folded, name in labelled.items() if folded not in predicted)
            rules.only_in_model[key] = tuple(name for folded, name in predicted.items() if folded not in labelled)
    if changes.classes != NUSCENES_CLASSES:
        require_known("class", changes.classes, every_name)
    _require_partners(rules, scenes)
    return rules


def _require_partners(rules: Rules, scenes: Sequence[Contents]) -> None:
    if not rules.classes:
        for problem in (problem for scene in scenes for problem in scene.problems):
            raise_problem(problem)  # Otherwise the work reports it, with all the others.
        labels = ", ".join(sorted({key for scene in scenes for key in scene.labels}))
        model = ", ".join(sorted({key for scene in scenes for key in scene.model}))
        found = f"the selected labels have {labels or 'no boxes'}" + (f", and the model has {model}" if model else "")
        raise UsageError(f"there are no boxes with classes to compare: {found}")
    for key, classes in rules.classes.items():
        model, labels = rules.only_in_model[key], rules.only_in_labels[key]
        if set(classes) <= set(labels):
            raise UsageError(
                f"the model and the labels have no class of {key} in common; pair them with --class-map OLD=NEW.\n"
                f"The model has: {', '.join(model)}\nThe labels have: {', '.join(labels)}"
            )


def place_results(url: str, inputs: Sequence[EvaluatedScene]) -> Iterator[EvaluatedScene]:
    """Tells each scene where its samples' boxes are. The file may also cover scenes that are not selected."""
    tokens = [item.contents.tokens if item.contents else {} for item in inputs]
    if not any(tokens):
        raise UsageError("--results needs a dataset converted from nuScenes' format: no selected sample has a token")
    was, places = version(url), index_results(url)
    unknown = set(places).difference(*tokens)
    if unknown and (listed := inputs[0].ref.listed_from):
        selected = {item.name for item in inputs}
        for ref in find_scenes(listed.source, Selection(), lambda _: None).scenes:
            if unknown and ref.name not in selected:
                unknown = unknown.difference(*(scene.tokens for scene in _opened(ref)))
    if unknown:
        raise DataError(f"has {count(len(unknown), 'token')} of no sample in the dataset: {examples(unknown)}", url)
    for item, own in zip(inputs, tokens, strict=True):
        found = {position: places[token] for token, position in own.items() if token in places}
        size = sum(place.end - place.start for place in found.values())
        yield msgspec.structs.replace(item, places=found, version=was, size=item.size + size, cost=item.cost + size)
