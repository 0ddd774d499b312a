"""Ontologies and the ids that training gives their classes, the kinds of label, and a label file that has been read."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, TypeVar

from .. import limits
from ..columns import Block, Column, Row, by_row
from ..limits import refuse_pointer
from .boxes import Boxes
from .dense import Dense
from .objects import Box3D, Object, stated_score
from .pose import Pose

VOID = 255

_VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled", "unknown"}

O = TypeVar("O", bound=Object)  # noqa: E741

BOXES_2D, BOXES_3D = "bounding_box_2d", "bounding_box_3d"

_NO_BOXES = Boxes.of([])


class OntologyClass(NamedTuple):
    id: int
    name: str
    is_thing: bool
    supercategory: str
    color: tuple[int, int, int]


def named_class(class_id: int, name: str, supercategory: str = "", is_thing: bool = True) -> OntologyClass:
    """Its colour follows from its name, so it is the same in every dataset."""
    red, green, blue, _ = zlib.crc32(name.encode()).to_bytes(4)
    return OntologyClass(class_id, name, is_thing, supercategory, (red, green, blue))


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


def label_name(model: str, key: str) -> str:
    """What users call a label: its annotation key, or `<model>/<key>` if it is an autolabel."""
    return f"{model}/{key}" if model else key


def split_label_name(name: str) -> tuple[str, str]:
    """The model, which is empty unless it is an autolabel, and the annotation key."""
    model, _, key = name.rpartition("/")
    return model, key


def model_asked_for(name: str) -> str:
    """By `<model>/<key>`, or by `<model>` for all its keys."""
    return split_label_name(name)[0] or name


def is_autolabel(name: str) -> bool:
    return bool(split_label_name(name)[0])


@dataclass(slots=True)
class LabelFile:
    """What a decoder is given. `read` fetches a companion file, and unknown JSON fields are added to `unknown`.

    A file that only stands in for a label, or is too large to be parsed, is refused here, whatever its kind.
    """

    url: str
    data: bytes
    ontology: Ontology
    read: Callable[[str], bytes]
    unknown: list[str]

    def __post_init__(self) -> None:
        refuse_pointer(self.data, self.url)
        if self.url.lower().endswith(".json"):
            require_small_json(self.data, self.url)


def require_small_json(data: bytes, url: str) -> None:
    """Parsed labels take room by the object, and some files spend only a few bytes on each."""
    limits.require_within(len(data), limits.LABEL_JSON_BYTES, "bytes of labels", url)
    limits.require_few_objects(data, limits.LABEL_JSON_OBJECTS, url)


class FileColumns(Row):
    """The own columns of a kind that has a row for each file. By itself none, as for one that is passed through."""

    @classmethod
    def of(cls, labels: "Labels") -> Self:
        return cls()


class ObjectColumns(Block):
    """The own columns of a kind that has a row for each object."""

    @classmethod
    def of(cls, files: Sequence["Labels"]) -> Self:
        """For the objects of each file in turn."""
        raise NotImplementedError


@dataclass(frozen=True)
class Kind:
    """A kind has `read_objects` if its files list objects, `decode` if they are dense, and neither for bytes.

    `message` names the protobuf message of a file of objects, and `tracked` says that they have instance ids.
    """

    number: int
    key: str
    doc: str = field(compare=False)
    row: type[FileColumns | ObjectColumns] = field(default=FileColumns, compare=False)
    message: str = field(default="", compare=False)
    read_objects: Callable[[LabelFile], Sequence[Object]] | None = field(default=None, compare=False)
    decode: Callable[[LabelFile], Dense] | None = field(default=None, compare=False)
    numbering: Literal["things", "semantic", "none"] = field(default="things", compare=False)
    unit: Literal["pixels", "points"] = field(default="pixels", compare=False)
    tracked: bool = field(default=False, compare=False)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.row.columns()

    def load(self, file: LabelFile, pose: Pose | None, model: str = "") -> "Labels":
        dense = self.decode(file) if self.decode else None
        objects = self.read_objects(file) if self.read_objects else dense.instances if dense else ()
        return Labels(self, model, file.url, file.data, file.ontology, pose, objects, dense, file.unknown)


@dataclass(slots=True)
class Labels:
    """One label file. `model` is empty unless it is an autolabel, and `pose` is its datum's.

    The `objects` of a dense file are its instances, and those of a file of 3D boxes are held as `Boxes`.
    `unknown_fields` names its JSON fields that DGP does not define.
    """

    kind: Kind
    model: str
    url: str
    encoded: bytes
    ontology: Ontology
    pose: Pose | None
    objects: Sequence[Object]
    dense: Dense | None
    unknown_fields: Sequence[str] = ()

    @property
    def name(self) -> str:
        return label_name(self.model, self.kind.key)

    @property
    def boxes(self) -> Boxes:
        """The 3D boxes as arrays. A file of another kind has none."""
        if isinstance(self.objects, Boxes):
            return self.objects
        return Boxes.of(self.of_type(Box3D)) if self.kind.key == BOXES_3D else _NO_BOXES

    @property
    def class_ids(self) -> Sequence[int | None]:
        """Of each object."""
        return self.objects.class_ids if isinstance(self.objects, Boxes) else [item.class_id for item in self.objects]

    @property
    def instance_ids(self) -> Sequence[int]:
        """Of each object."""
        objects = self.objects
        return objects.instance_ids if isinstance(objects, Boxes) else [item.instance_id for item in objects]

    @property
    def scores(self) -> list[float | None]:
        """Of each object."""
        objects = self.objects
        return list(map(stated_score, objects.attributes)) if isinstance(objects, Boxes) else [o.score for o in objects]

    def of_type(self, type_: type[O]) -> list[O]:
        """The objects, if they are of this type, and otherwise none."""
        if isinstance(self.objects, Boxes) and not issubclass(Box3D, type_):
            return []
        return [item for item in self.objects if isinstance(item, type_)]

    def rows(self) -> list[tuple[object, ...]]:
        """Values for `kind.columns`: a row for each object, or one for the whole of any other file."""
        row = self.kind.row
        if issubclass(row, ObjectColumns):
            return by_row(row.of([self]).values())
        return by_row(row.transposed([row.of(self)])) or [()]
