"""The classes of a kind of label, and the ids that training gives them."""

from collections.abc import Iterable
from typing import NamedTuple

VOID = 255


class OntologyClass(NamedTuple):
    id: int
    name: str
    is_thing: bool
    supercategory: str
    color: tuple[int, int, int]


class ClassIds(NamedTuple):
    """A raw id, with `None` for what the ontology does not give it."""

    class_id: int | None
    contiguous_id: int | None = None
    class_name: str | None = None


class Ontology:
    """Classes by raw id, and the contiguous ids that training uses.

    Objects number the thing classes from 1, leaving 0 for the background. Semantic masks number every class from 0,
    and void stays 255.
    """

    def __init__(self, classes: Iterable[OntologyClass] = (), semantic: bool = False, url: str = "") -> None:
        self.url = url
        self.semantic = semantic
        self.classes = {item.id: item for item in sorted(classes)}
        if semantic:
            self.contiguous = {raw: VOID if raw == VOID else position for position, raw in enumerate(self.classes)}
        else:
            things = (raw for raw, item in self.classes.items() if item.is_thing)
            self.contiguous = {raw: position for position, raw in enumerate(things, 1)}
        self._described = {
            raw: ClassIds(raw, self.contiguous.get(raw), item.name) for raw, item in self.classes.items()
        }

    def describe(self, class_id: int | None) -> ClassIds:
        return (class_id is not None and self._described.get(class_id)) or ClassIds(class_id)

    def label(self, class_id: int | None) -> str:
        """A name for every id, listed or not."""
        return self.describe(class_id).class_name or ("unknown" if class_id is None else f"unknown_{class_id}")
