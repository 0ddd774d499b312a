"""An ontology's look-up tables, under the names that `dgp.annotations` gives them."""

from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import Message as ProtobufMessage

from .. import storage
from ..dgp.scene_file import parse_classes
from ..dgp.writer.messages import ontology_message
from ..export.arrays import renumber
from ..model import labels as model
from ..model.labels import Kind
from ..storage import urls
from .messages import Message, message
from .requests import Location


class Ontology:
    """Classes by raw id, and the contiguous ids that loaded annotations carry. Equal if their classes are.

    `ontology_pb2` is a message of either of DGP's two ontology formats, ours or `dgp`'s, or the model's classes.
    """

    VOID_ID = model.VOID
    VOID_CLASS = "Void"
    _semantic: ClassVar[bool] = False

    def __init__(self, ontology_pb2: ProtobufMessage | Iterable[model.OntologyClass]) -> None:
        if isinstance(ontology_pb2, ProtobufMessage):
            classes = parse_classes(json_format.MessageToJson(ontology_pb2).encode(), "the ontology message")
        else:
            classes = ontology_pb2
        self.stored = model.Ontology(classes, self._semantic)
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
    def load(cls, ontology_file: Location) -> Self:
        url = urls.normalize(ontology_file)
        return cls(parse_classes(storage.read(url), url))

    @property
    def class_names(self) -> list[str]:
        return list(self.id_to_name.values())

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def to_proto(self) -> Message:
        return message("v2.Ontology", **ontology_message(self.stored))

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


class InstanceSegmentationOntology(BoundingBoxOntology):
    pass


class KeyPointOntology(BoundingBoxOntology):
    pass


class KeyLineOntology(BoundingBoxOntology):
    pass


class AgentBehaviorOntology(BoundingBoxOntology):
    pass


_BY_KEY_PREFIX = {
    "semantic_segmentation": SemanticSegmentationOntology,
    "instance_segmentation": InstanceSegmentationOntology,
    "key_point": KeyPointOntology,
    "key_line": KeyLineOntology,
}


def ontology_for(kind: Kind, found: model.Ontology) -> Ontology:
    ontology_class = _BY_KEY_PREFIX.get(kind.key.rpartition("_")[0], BoundingBoxOntology)
    return ontology_class(found.classes.values())
