"""The classes of a kind of label, and the ids that training gives them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

VOID = 255

_VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled", "unknown"}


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
    and keep 255 for void, so a 256th class gets 256.
    """

    def __init__(self, classes: Iterable[OntologyClass] = (), semantic: bool = False, url: str = "") -> None:
        self.url = url
        self.semantic = semantic
        self.classes = {item.id: item for item in sorted(classes)}
        if semantic:
            self.contiguous = dict(self._semantic_ids())
        else:
            things = (raw for raw, item in self.classes.items() if item.is_thing)
            self.contiguous = {raw: position for position, raw in enumerate(things, 1)}
        self._described = {
            raw: ClassIds(raw, self.contiguous.get(raw), item.name) for raw, item in self.classes.items()
        }

    @property
    def has_real_class_255(self) -> bool:
        """In DGP the raw id 255 is void, but an ontology whose ids run up to it or past it may use it for a class."""
        is_named = VOID in self.classes and self.classes[VOID].name.lower() not in _VOID_NAMES
        return is_named and max(self.classes.keys() - {VOID}, default=0) >= VOID - 1

    def _semantic_ids(self) -> Iterator[tuple[int, int]]:
        number = 0
        for raw in self.classes:
            if raw == VOID and not self.has_real_class_255:
                yield raw, VOID
            else:
                if number == VOID:
                    number += 1
                yield raw, number
            number += 1

    def describe(self, class_id: int | None) -> ClassIds:
        return (class_id is not None and self._described.get(class_id)) or ClassIds(class_id)

    def label(self, class_id: int | None) -> str:
        """A name for every id, listed or not."""
        return self.describe(class_id).class_name or ("unknown" if class_id is None else f"unknown_{class_id}")
