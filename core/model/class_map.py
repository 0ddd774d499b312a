"""Renames, merges and drops the classes of an ontology, and of the labels that use it."""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import TypeVar

import msgspec
import numpy as np

from .changes import IGNORE
from .dense import Dense
from .objects import NO_INSTANCE, Object
from .ontology import VOID, Ontology, OntologyClass

O = TypeVar("O", bound=Object)  # noqa: E741


class ClassMap:
    """A map of names, applied to one ontology. All names change at once, so two classes can swap theirs.

    Classes that join one which stays take its raw id. Otherwise they take the lowest of their own. `ids` has the raw
    ids that change, with `None` for a class that is dropped.
    """

    def __init__(self, names: Mapping[str, str], stored: Ontology) -> None:
        folded = {old.lower(): new for old, new in names.items()}
        spelt = {item.name for item in stored.classes.values()} & names.keys()
        # Another letter case is taken for the same name, unless the ontology has both.
        folded = {old: new for old, new in folded.items() if old not in map(str.lower, spelt)}
        targets = {raw: names.get(item.name) or folded.get(item.name.lower()) for raw, item in stored.classes.items()}
        classes: dict[int, OntologyClass] = {raw: stored.classes[raw] for raw, name in targets.items() if name is None}
        by_name = {item.name.lower(): raw for raw, item in reversed(classes.items())}
        self.ids: dict[int, int | None] = {}
        for raw, name in targets.items():
            if name is not None and name.lower() == IGNORE:
                self.ids[raw] = None
            elif name is not None:
                item, new = stored.classes[raw], by_name.setdefault(name.lower(), raw)
                joined = classes.get(new, item._replace(name=name))
                classes[new] = joined._replace(is_thing=joined.is_thing or item.is_thing)
                if new != raw:
                    self.ids[raw] = new
        if self.ids and stored.semantic and stored.has_real_class_255 and VOID in classes:
            free = max(stored.classes) + 1  # What is dropped becomes 255, and must not turn into that class.
            classes[free] = classes.pop(VOID)._replace(id=free)
            self.ids = {raw: free if new == VOID else new for raw, new in self.ids.items()} | {VOID: free}
        self.changes_nothing = not any(targets.values())
        self.ontology = stored if self.changes_nothing else Ontology(classes.values(), stored.semantic, stored.url)

    def new_id(self, raw: int) -> int | None:
        """`None` if the class is dropped. An id that the ontology lacks stays."""
        return self.ids.get(raw, raw)

    def keeps(self, objects: Iterable[Object]) -> list[bool]:
        return [item.class_id is None or self.new_id(item.class_id) is not None for item in objects]

    def objects(self, objects: Iterable[O]) -> list[O]:
        kept = []
        for item in objects:
            if item.class_id is None or item.class_id not in self.ids:
                kept.append(item)
            elif (new := self.ids[item.class_id]) is not None:
                kept.append(msgspec.structs.replace(item, class_id=new))
        return kept

    def semantic(self, dense: Dense) -> Dense:
        """What is dropped becomes void."""
        present = {raw: VOID if new is None else new for raw, new in self.ids.items() if raw in dense.class_sizes}
        return dataclasses.replace(dense, values=_replaced(dense.values, present)) if present else dense

    def instances(self, dense: Dense) -> Dense:
        """The pixels of what is dropped belong to no instance. Its points do not either, or are no longer listed."""
        changed = dataclasses.replace(dense, instances=self.objects(dense.instances), stuff=self.objects(dense.stuff))
        if dense.point_index is not None:
            kept = self.points_kept(dense)
            changed.values, changed.point_index = dense.values[kept], dense.point_index[kept]
            changed.points = self.objects(compress(dense.points, kept))
        elif dropped := self._dropped_instances(dense):
            changed.values = np.where(np.isin(dense.values, dropped), NO_INSTANCE, dense.values)
        return changed

    def points_kept(self, dense: Dense) -> np.ndarray:
        """Which of the points that a file of instances lists are still listed afterwards."""
        kept = ~np.isin(dense.values, self._dropped_instances(dense))
        return kept & self.keeps(dense.points) if dense.points else kept

    def _dropped_instances(self, dense: Dense) -> list[int]:
        segments = [*dense.instances, *dense.stuff]
        return [item.instance_id for item, kept in zip(segments, self.keeps(segments), strict=True) if not kept]


def _replaced(values: np.ndarray, ids: Mapping[int, int]) -> np.ndarray:
    result = values.astype(np.promote_types(values.dtype, np.min_scalar_type(max(ids.values()))))
    for old, new in ids.items():
        result[values == old] = new
    return result
