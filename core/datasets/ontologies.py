"""An ontology's look-up tables, under the names that `dgp.annotations` gives them."""

import os
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np

from .. import storage
from ..dgp import ontology as stored
from ..dgp.kinds import Kind
from ..layouts.masks import renumber
from ..storage import urls
from .messages import message


class Ontology:
    """Classes by raw id, and the contiguous ids that loaded annotations carry. Equal if their classes are."""

    VOID_ID = stored.VOID
    VOID_CLASS = "Void"
    _semantic: ClassVar[bool] = False

    def __init__(self, classes: Iterable[stored.OntologyClass]) -> None:
        self.stored = stored.Ontology(classes, self._semantic)
        items = self.stored.classes
        self.class_ids = list(items)
        self.thing_class_ids = [raw for raw, item in items.items() if item.is_thing]
        self.id_to_name = {raw: item.name for raw, item in items.items()}
        self.name_to_id = dict(sorted((item.name, raw) for raw, item in items.items()))
        self.colormap = {raw: item.color for raw, item in items.items()}
        self.isthing = {raw: item.is_thing for raw, item in items.items()}
        self.class_id_to_contiguous_id = dict(self.stored.contiguous)
        self.contiguous_id_to_class_id = {number: raw for raw, number in self.stored.contiguous.items()}
        self.contiguous_id_to_name = {number: items[raw].name for raw, number in self.stored.contiguous.items()}
        self.contiguous_id_colormap = {number: items[raw].color for raw, number in self.stored.contiguous.items()}
        self.name_to_contiguous_id = {name: number for number, name in self.contiguous_id_to_name.items()}

    @classmethod
    def load(cls, ontology_file: str | os.PathLike[str]) -> Self:
        url = urls.normalize(ontology_file)
        return cls(stored.parse_classes(storage.read(url), url))

    @property
    def class_names(self) -> list[str]:
        return list(self.id_to_name.values())

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def to_proto(self) -> Any:
        items = [
            {
                "id": item.id,
                "name": item.name,
                "isthing": item.is_thing,
                "supercategory": item.supercategory,
                "color": dict(zip("rgb", item.color, strict=True)),
            }
            for item in self.stored.classes.values()
        ]
        return message("v2.Ontology", items=items)

    def __eq__(self, other: object) -> bool:
        tables = ("id_to_name", "colormap", "isthing")
        return isinstance(other, Ontology) and all(getattr(self, name) == getattr(other, name) for name in tables)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.contiguous_id_to_name})"


class BoundingBoxOntology(Ontology):
    """For every kind of object. Its thing classes are numbered from 1, and only they are named and counted."""

    @property
    def class_names(self) -> list[str]:
        return list(self.contiguous_id_to_name.values())


class SemanticSegmentationOntology(Ontology):
    """Every class is numbered, from 0. Void stays 255."""

    _semantic = True

    @property
    def label_lookup(self) -> np.ndarray:
        """The contiguous id at each raw id, up to the largest."""
        return renumber(np.arange(max(self.class_ids, default=0) + 1), self.stored.contiguous)


def ontology_for(kind: Kind, found: stored.Ontology) -> Ontology:
    return (SemanticSegmentationOntology if kind.numbering == "semantic" else BoundingBoxOntology)(
        found.classes.values()
    )
