"""Ontologies, and what one label file loads as, under the names and with the constructors of `dgp.annotations`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, Generic, Self, TypedDict, TypeVar

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import Message as ProtobufMessage
from numpy.typing import DTypeLike

from .. import storage
from ..dgp.kinds import KINDS
from ..dgp.scene_file import parse_ontology
from ..dgp.writer.messages import ontology_message
from ..errors import UsageError
from ..export.records import no_companion, renumber
from ..merging import grouped
from ..model import labels as model
from ..model.labels import Kind, LabelFile, Labels
from ..model.objects import Object
from ..storage import urls
from . import objects
from .container import Location
from .messages import Message, message
from .objects import BLACK, NO_CLASS, InstanceMask, KeyLine, KeyPoint, Label

L = TypeVar("L", bound=Label)

_BY_KEY: dict[str, type["Annotation"]] = {}

IdType = type[np.uint16] | type[np.uint32]


class Ontology:
    """Classes by raw id, and the contiguous ids that loaded annotations carry. Equal if their classes are.

    `ontology_pb2` is a message of either of DGP's two ontology formats, ours or `dgp`'s, or the model's classes.
    """

    VOID_ID = model.VOID
    VOID_CLASS = "Void"
    _semantic: ClassVar[bool] = False

    def __init__(self, ontology_pb2: ProtobufMessage | Iterable[model.OntologyClass]) -> None:
        if isinstance(ontology_pb2, ProtobufMessage):
            classes = parse_ontology(json_format.MessageToJson(ontology_pb2).encode(), "the ontology message").value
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
        return cls(parse_ontology(storage.read(url), url).value)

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


class Annotation:
    """A subclass names the annotation key that it loads."""

    kind: ClassVar[Kind]

    def __init__(self, ontology: Ontology | None = None) -> None:
        self.ontology = ontology

    def __init_subclass__(cls, key: str = "") -> None:
        super().__init_subclass__()
        if key:
            cls.kind, _BY_KEY[key] = KINDS[key], cls

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        raise NotImplementedError

    @classmethod
    def load(cls, annotation_file: Location | bytes, ontology: Ontology | None = None) -> Self:
        """From a file, or from its contents."""
        ontology = ontology or Ontology(())
        if isinstance(annotation_file, bytes):
            file = LabelFile("the given bytes", annotation_file, ontology.stored, no_companion, [])
        else:
            url = urls.normalize(annotation_file)
            file = LabelFile(url, storage.read(url), ontology.stored, storage.read, [])
        return cls.of(cls.kind.load(file, None), ontology)


def annotation_of(labels: Labels, ontology: Ontology | None) -> Annotation:
    return _BY_KEY.get(labels.kind.key, RawAnnotation).of(labels, ontology or Ontology(()))


class RawAnnotation(Annotation):
    """A file whose contents DGP does not define, such as flow or normals: its `url`, and its bytes in `encoded`."""

    def __init__(self, url: str, encoded: bytes) -> None:
        super().__init__()
        self.url, self.encoded = url, encoded

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        return cls(labels.url, labels.encoded)


class LabelList(Annotation, Generic[L]):
    """A sequence of labels, with their fields side by side."""

    ontology: Ontology

    def __init__(self, ontology: Ontology, items: Iterable[L]) -> None:
        super().__init__(ontology)
        self.items = list(items)

    @classmethod
    def _classified(cls, item: Object, label: L, ontology: Ontology) -> L:
        """Gives a label the class, id, colour and attributes of the object that it stands for."""
        label.raw_class_id, label.attributes = item.class_id, dict(item.attributes)
        label.instance_id = item.instance_id if cls.kind.tracked else None
        contiguous_id = ontology.stored.describe(item.class_id).contiguous_id
        label.class_id = NO_CLASS if contiguous_id is None else contiguous_id
        label.color = BLACK if item.class_id is None else ontology.colormap.get(item.class_id, BLACK)
        return label

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> L:
        return self.items[index]

    def __iter__(self) -> Iterator[L]:
        return iter(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelList) and (self.ontology, self.items) == (other.ontology, other.items)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} labels)"

    def _array(self, name: str, dtype: DTypeLike, *shape: int) -> np.ndarray:
        return np.array([getattr(item, name) for item in self.items], dtype).reshape(-1, *shape)

    @property
    def class_ids(self) -> np.ndarray:
        return self._array("class_id", np.int64)

    @property
    def class_names(self) -> list[str]:
        names = self.ontology.contiguous_id_to_name
        return [names.get(item.class_id) or self.ontology.stored.label(item.raw_class_id) for item in self.items]

    @property
    def instance_ids(self) -> np.ndarray:
        """-1 for a kind of label that has none."""
        return np.array([-1 if item.instance_id is None else item.instance_id for item in self.items], np.int64)

    @property
    def attributes(self) -> list[dict[str, str]]:
        return [item.attributes for item in self.items]


# Each kind of list has its own name for `items`, which may be assigned to.
ITEMS = property(lambda self: self.items, lambda self, items: setattr(self, "items", list(items)))


class _Objects(LabelList[L]):
    _label_class: type[L]

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        return cls(ontology, (cls._classified(item, cls._label_class.of(item), ontology) for item in labels.objects))

    def to_proto(self) -> Message:
        """The message of its file, with raw class ids. A 3D point or line is probabilistic only if it must be."""
        raw = self.ontology.contiguous_id_to_class_id
        annotations = [
            {"class_id": raw.get(item.class_id, item.raw_class_id), "attributes": item.attributes}
            | {name: value for name, value in item.stored_fields().items() if value is not None}
            for item in self.items
        ]
        is_plain = all(getattr(item, "cov6", None) is None for item in self.items)
        name = self.kind.message.removeprefix("Probabilistic") if is_plain else self.kind.message
        return message(name, annotations=annotations)


class ClassificationAnnotationList(_Objects[Label], key="classification"):
    _label_class = Label


class _Boxes(_Objects[L]):
    def __init__(self, ontology: Ontology, boxlist: Iterable[L]) -> None:
        super().__init__(ontology, boxlist)

    boxlist = ITEMS


class BoundingBox2DAnnotationList(_Boxes[objects.BoundingBox2D], key="bounding_box_2d"):
    _label_class = objects.BoundingBox2D
    ltrb = property(lambda self: self._array("ltrb", np.float32, 4))
    ltwh = property(lambda self: self._array("ltwh", np.float32, 4))


class BoundingBox3DAnnotationList(_Boxes[objects.BoundingBox3D], key="bounding_box_3d"):
    _label_class = objects.BoundingBox3D
    poses = property(lambda self: [box.pose for box in self.items])
    sizes = property(lambda self: self._array("sizes", np.float64, 3))


class _Points(_Objects[KeyPoint]):
    def __init__(self, ontology: Ontology, pointlist: Iterable[KeyPoint]) -> None:
        super().__init__(ontology, pointlist)

    pointlist = ITEMS
    xy = property(lambda self: self._array("xy", np.float64, 2))
    xyz = property(lambda self: self._array("xyz", np.float64, 3))


class _Lines(_Objects[KeyLine]):
    def __init__(self, ontology: Ontology, linelist: Iterable[KeyLine]) -> None:
        super().__init__(ontology, linelist)

    linelist = ITEMS
    xy = property(lambda self: self._stack("xy"), doc="lines x 2 x vertices, or a list if their lengths differ.")
    xyz = property(lambda self: self._stack("xyz"))

    def _stack(self, name: str) -> np.ndarray | list[np.ndarray]:
        lines = [getattr(line, name) for line in self.items]
        return np.array(lines) if len({line.shape for line in lines}) < 2 else lines


class KeyPoint2DAnnotationList(_Points, key="key_point_2d"):
    _label_class = objects.KeyPoint2D


class KeyPoint3DAnnotationList(_Points, key="key_point_3d"):
    _label_class = objects.KeyPoint3D


class KeyLine2DAnnotationList(_Lines, key="key_line_2d"):
    _label_class = objects.KeyLine2D


class KeyLine3DAnnotationList(_Lines, key="key_line_3d"):
    _label_class = objects.KeyLine3D


class Polygon2DAnnotationList(_Lines, key="polygon_2d"):
    _label_class = objects.KeyLine2D


class Polygon3DAnnotationList(_Lines, key="polygon_3d"):
    _label_class = objects.KeyLine3D


class Segment(TypedDict):
    """An entry of the JSON file beside an instance mask."""

    index: int
    attributes: dict[str, str]


# A thing class has a list of segments, and any other class one.
Segments = Mapping[str, Sequence[Segment] | Segment | int]


class _Instances(LabelList[InstanceMask]):
    """`ids` has an instance id for each pixel, or for each point of `point_index` (all, if that is `None`)."""

    masklist = ITEMS
    ids: np.ndarray
    point_index: np.ndarray | None = None

    def _masks(self, mask_class: type[InstanceMask], found: Iterable[Object]) -> list[InstanceMask]:
        return [self._classified(item, mask_class.among(self.ids, item.instance_id), self.ontology) for item in found]

    @property
    def instances(self) -> np.ndarray:
        return np.array([item.bitmask for item in self.items], bool).reshape(len(self), *self.ids.shape)


class PanopticSegmentation2DAnnotation(_Instances, key="instance_segmentation_2d"):
    """`index_to_label` gives each class name the segments of `panoptic_image` that are of that class."""

    DEFAULT_PANOPTIC_IMAGE_DTYPE = np.uint16

    def __init__(
        self,
        ontology: Ontology,
        panoptic_image: np.ndarray,
        index_to_label: Segments,
        panoptic_image_dtype: IdType = DEFAULT_PANOPTIC_IMAGE_DTYPE,
    ) -> None:
        super().__init__(ontology, ())
        self.ids = panoptic_image.astype(panoptic_image_dtype)
        if self.ids.ndim != 2 or not np.array_equal(self.ids, panoptic_image):
            raise UsageError(f"a panoptic image is H x W ids that fit in {self.ids.dtype}")
        if unknown := index_to_label.keys() - ontology.name_to_id.keys():
            raise UsageError(f"the ontology has no class {min(unknown)}; it has: {', '.join(ontology.name_to_id)}")
        self.index_to_label = index_to_label
        things = (
            Object(class_id=ontology.name_to_id[name], instance_id=one["index"], attributes=one["attributes"])
            for name, segments in index_to_label.items()
            if isinstance(segments, Sequence)
            for one in segments
        )
        self.items = self._masks(objects.InstanceMask2D, things)

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        assert labels.dense
        ids = labels.dense.values
        loaded = cls(ontology, ids, {}, np.uint16 if ids.max(initial=0) < 1 << 16 else np.uint32)
        loaded.items = loaded._masks(objects.InstanceMask2D, labels.objects)
        loaded.index_to_label = _segments_of(loaded.class_names, loaded.items)
        return loaded

    @classmethod
    def load(
        cls,
        annotation_file: Location | bytes,
        ontology: Ontology | None = None,
        panoptic_image_dtype: IdType = DEFAULT_PANOPTIC_IMAGE_DTYPE,
    ) -> Self:
        """Ids that do not fit in uint16 are uint32, whatever was asked."""
        loaded = super().load(annotation_file, ontology)
        loaded.ids = loaded.ids.astype(np.promote_types(loaded.ids.dtype, panoptic_image_dtype), copy=False)
        return loaded

    @classmethod
    def from_masklist(
        cls,
        masklist: Sequence[InstanceMask],
        ontology: Ontology,
        mask_shape: tuple[int, int] | None = None,
        panoptic_image_dtype: IdType = DEFAULT_PANOPTIC_IMAGE_DTYPE,
    ) -> Self:
        """Pixels of no mask are void. `mask_shape` is needed only without masks."""
        shape = masklist[0].bitmask.shape if masklist else mask_shape
        if shape is None:
            raise UsageError("without masks, mask_shape must be given")
        ids = np.full(shape, ontology.VOID_ID, np.int64)
        for mask in masklist:
            covered = mask.bitmask.astype(bool)
            if mask.instance_id in (None, ontology.VOID_ID) or (ids[covered] != ontology.VOID_ID).any():
                raise UsageError(f"masks must not overlap, and need instance ids other than {ontology.VOID_ID}")
            ids[covered] = mask.instance_id
        names = [ontology.contiguous_id_to_name[mask.class_id] for mask in masklist]
        return cls(ontology, ids, _segments_of(names, masklist), panoptic_image_dtype)

    panoptic_image = property(lambda self: self.ids)
    panoptic_image_dtype = property(lambda self: self.ids.dtype.type)


def _segments_of(class_names: Sequence[str], masks: Sequence[InstanceMask]) -> Segments:
    segments = (Segment(index=mask.instance_id or 0, attributes=mask.attributes) for mask in masks)
    return grouped(zip(class_names, segments, strict=True))


class InstanceSegmentation3DAnnotation(_Instances, key="instance_segmentation_3d"):
    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        assert labels.dense
        loaded = cls(ontology, ())
        loaded.ids, loaded.point_index = labels.dense.values.astype(np.uint32), labels.dense.point_index
        loaded.items = loaded._masks(InstanceMask, labels.objects)
        return loaded


class _Classes(Annotation):
    """`label` has a training id for each pixel, or for each point of `point_index` (all, if that is `None`)."""

    def __init__(self, ontology: Ontology, label: np.ndarray, point_index: np.ndarray | None = None) -> None:
        super().__init__(ontology)
        self.label, self.point_index = label, point_index

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        assert labels.dense
        loaded = cls(ontology, renumber(labels.dense.values, ontology.class_id_to_contiguous_id))
        loaded.point_index = labels.dense.point_index
        return loaded

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Classes) and np.array_equal(self.label, other.label)


class SemanticSegmentation2DAnnotation(_Classes, key="semantic_segmentation_2d"):
    def __init__(self, ontology: Ontology, segmentation_image: np.ndarray) -> None:
        super().__init__(ontology, segmentation_image)


class SemanticSegmentation3DAnnotation(_Classes, key="semantic_segmentation_3d"):
    pass


class DenseDepthAnnotation(Annotation, key="depth"):
    """`depth` is H x W, in the type that it was stored in."""

    def __init__(self, depth: np.ndarray) -> None:
        super().__init__()
        self.depth = depth

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        assert labels.dense
        return cls(labels.dense.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DenseDepthAnnotation) and np.array_equal(self.depth, other.depth, equal_nan=True)
