"""Ontologies and the ids that training gives their classes, the kinds of label, and a label file that has been read."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple, TypeVar, cast

import msgspec
import numpy as np

from .. import limits
from ..columns import Column, Values, by_row
from ..limits import refuse_pointer
from .dense import Dense
from .objects import SCORE, Box2D, Box3D, BoxArrays, Boxes, Boxes2D, Object, stated_number
from .pose import Pose, Poses

VOID = 255

_VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled", "unknown"}

O = TypeVar("O", bound=Object)  # noqa: E741

BOXES_2D, BOXES_3D = "bounding_box_2d", "bounding_box_3d"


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
            is_void = raw == VOID and not self.has_real_class_255
            if number == VOID and not is_void:
                number += 1
            yield raw, VOID if is_void else number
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
    """The model in `<model>/<key>`, or in `<model>` alone, which asks for all its keys."""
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


class ColumnGroup(NamedTuple):
    """Some of the columns of a kind of label, and the function that gives the values of each."""

    columns: Sequence[Column]
    values: Callable[["LabelBatch"], Iterable[Values]]


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind has `read_objects` if its files list objects, `decode` if they are dense, and neither for bytes.

    `message` names the protobuf message of a file of objects, and `tracked` says that they have instance ids.
    """

    number: int
    key: str
    doc: str
    groups: Sequence[ColumnGroup] = ()
    message: str = ""
    read_objects: Callable[[LabelFile], Sequence[Object]] | None = None
    decode: Callable[[LabelFile], Dense] | None = None
    numbering: Literal["things", "semantic", "none"] = "things"
    unit: Literal["pixels", "points"] = "pixels"
    tracked: bool = False

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for group in self.groups for column in group.columns)

    def load(self, file: LabelFile, pose: Pose | None, model: str = "") -> "Labels":
        dense = self.decode(file) if self.decode else None
        objects = self.read_objects(file) if self.read_objects else dense.instances if dense else ()
        return Labels(self, model, file.url, file.data, file.ontology, pose, objects, dense, file.unknown)


@dataclass(slots=True)
class Labels:
    """One label file. `model` is empty unless it is an autolabel, and `pose` is its datum's.

    The `objects` of a dense file are its instances, and those of a file of boxes are held as arrays.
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
        return self.objects if isinstance(self.objects, Boxes) else Boxes.of(self.of_type(Box3D))

    @property
    def boxes_2d(self) -> Boxes2D:
        """The 2D boxes as arrays. A file of another kind has none."""
        return self.objects if isinstance(self.objects, Boxes2D) else Boxes2D.of(self.of_type(Box2D))

    @property
    def class_ids(self) -> Sequence[int | None]:
        return self._of_each("class_id", "class_ids")

    @property
    def instance_ids(self) -> Sequence[int]:
        return self._of_each("instance_id", "instance_ids")

    @property
    def attributes(self) -> Sequence[Mapping[str, str]]:
        return self._of_each("attributes", "attributes")

    def _of_each(self, field: str, array: str) -> Sequence[Any]:
        """A field of each object. `BoxArrays` have it ready under the name `array`."""
        return getattr(self.objects, array, None) or [getattr(item, field) for item in self.objects]

    @property
    def scores(self) -> np.ndarray:
        """The score of each object. It is NaN unless the attribute `score` is a finite number."""
        try:
            scores = np.array(msgspec.convert([each[SCORE] for each in self.attributes], list[float], strict=False))
        except (KeyError, msgspec.ValidationError):
            scores = np.array([stated_number(each, SCORE) for each in self.attributes], float)
        return np.where(np.isfinite(scores), scores, np.nan)

    def of_type(self, type_: type[O]) -> list[O]:
        """The objects, if they are of this type, and otherwise none."""
        if isinstance(self.objects, BoxArrays):
            held = Box3D if isinstance(self.objects, Boxes) else Box2D
            return cast(list[O], list(self.objects)) if issubclass(held, type_) else []
        return [item for item in self.objects if isinstance(item, type_)]

    def rows(self) -> list[tuple[object, ...]]:
        """Values for `kind.columns`: a row for each object, or one for the whole of any other file."""
        return by_row(LabelBatch([self]).values()) if self.kind.groups else [()]


class LabelBatch:
    """Label files of one kind, whose columns are worked out together. `places` has the file of each object."""

    def __init__(self, files: Sequence[Labels]) -> None:
        self.files = files
        self.places = np.repeat(np.arange(len(files)), [len(labels.objects) for labels in files])

    @cached_property
    def boxes(self) -> Boxes:
        return Boxes.joined([labels.boxes for labels in self.files])

    @cached_property
    def instance_ids(self) -> np.ndarray:
        return np.fromiter(chain.from_iterable([labels.instance_ids for labels in self.files]), np.int64)

    @cached_property
    def poses(self) -> Poses:
        """The pose in the world of each object's sensor."""
        return Poses.of([labels.pose for labels in self.files]).take(self.places)

    def for_each_object(self, flags: Sequence[bool]) -> np.ndarray:
        """Repeats the flag of each file for each of its objects."""
        return np.array(flags, bool)[self.places]

    def values(self) -> Iterator[Values]:
        """The values of each of the kind's columns."""
        for group in self.files[0].kind.groups:
            yield from group.values(self)
