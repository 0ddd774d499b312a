"""What one label file loads as, under the names that `dgp.annotations` gives them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from .. import storage
from ..dgp.dense import LabelFile
from ..dgp.kinds import KINDS, Kind, Labels
from ..dgp.parts import covariance_of
from ..layouts.masks import renumber
from ..storage import urls
from .messages import message
from .objects import NO_CLASS, BoundingBox2D, BoundingBox3D, InstanceMask, KeyLine, KeyPoint, Label
from .ontologies import Ontology
from .spatial import Pose

_BY_KEY: dict[str, type["Annotation"]] = {}


class Annotation:
    """A subclass names the annotation key that it loads."""

    kind: ClassVar[Kind]
    ontology: Any = None

    def __init_subclass__(cls, key: str = "") -> None:
        if key:
            cls.kind, _BY_KEY[key] = KINDS[key], cls

    @classmethod
    def of(cls, labels: Labels, ontology: Any) -> Self:
        raise NotImplementedError

    @classmethod
    def load(cls, annotation_file: str | os.PathLike[str], ontology: Ontology | None = None) -> Self:
        url, classes = urls.normalize(annotation_file), ontology or Ontology(())
        return cls.of(cls.kind.load(LabelFile(url, storage.read(url), classes.stored, storage.read, []), None), classes)


def annotation_of(labels: Labels, ontology: Ontology | None) -> Annotation:
    return _BY_KEY.get(labels.kind.key, RawAnnotation).of(labels, ontology)


class RawAnnotation(Annotation):
    """A file whose contents DGP does not define, such as flow or normals: its `url`, and its bytes in `encoded`."""

    def __init__(self, url: str, encoded: bytes) -> None:
        self.url, self.encoded = url, encoded

    @classmethod
    def of(cls, labels: Labels, ontology: Any) -> Self:
        return cls(labels.url, labels.encoded)


def _common(item: Any, ontology: Ontology) -> dict[str, Any]:
    return {
        "class_id": ontology.class_id_to_contiguous_id.get(item.class_id, NO_CLASS),
        "raw_class_id": item.class_id,
        "instance_id": getattr(item, "instance_id", None),
        "color": ontology.colormap.get(item.class_id, (0, 0, 0)),
        "attributes": dict(item.attributes),
    }


class _Labels(Annotation):
    """A sequence of labels, with their fields side by side."""

    def __init__(self, ontology: Ontology, items: Iterable[Any]) -> None:
        self.ontology, self.items = ontology, list(items)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labels) and (self.ontology, self.items) == (other.ontology, other.items)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} labels)"

    def _array(self, name: str, dtype: Any, *shape: int) -> np.ndarray:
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
_ITEMS = property(lambda self: self.items, lambda self, items: setattr(self, "items", list(items)))


class _Objects(_Labels):
    @classmethod
    def of(cls, labels: Labels, ontology: Any) -> Self:
        return cls(ontology, (cls._label(item, _common(item, ontology)) for item in labels.objects))

    @classmethod
    def _label(cls, item: Any, common: dict[str, Any]) -> Label:
        return Label(**common)

    def to_proto(self) -> Any:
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


class ClassificationAnnotationList(_Objects, key="classification"):
    pass


class BoundingBox2DAnnotationList(_Objects, key="bounding_box_2d"):
    boxlist = _ITEMS
    ltrb = property(lambda self: self._array("ltrb", np.float32, 4))
    ltwh = property(lambda self: self._array("ltwh", np.float32, 4))

    @classmethod
    def _label(cls, item: Any, common: dict[str, Any]) -> Label:
        box = item.box
        return BoundingBox2D(np.array([box.x, box.y, box.w, box.h], np.float32), item.iscrowd, **common)


class BoundingBox3DAnnotationList(_Objects, key="bounding_box_3d"):
    boxlist = _ITEMS
    poses = property(lambda self: [box.pose for box in self.items])
    sizes = property(lambda self: self._array("sizes", np.float64, 3))

    @classmethod
    def _label(cls, item: Any, common: dict[str, Any]) -> Label:
        box = item.box
        sizes = np.array([box.width, box.length, box.height], np.float64)
        return BoundingBox3D(Pose.load(box.pose), sizes, item.num_points, box.occlusion, box.truncation, **common)


def _coordinates(points: Sequence[Any], kind: Kind) -> tuple[np.ndarray, np.ndarray | None]:
    axes = "xy" if kind.key.endswith("2d") else "xyz"
    rows = np.array([[getattr(point, axis) for axis in axes] for point in points], np.float64).reshape(-1, len(axes))
    stored = covariance_of(list(points))
    return rows, None if stored is None else np.array(stored, np.float64).reshape(-1, 6)


class _Points(_Objects):
    pointlist = _ITEMS
    xy = property(lambda self: self._array("xy", np.float64, 2))
    xyz = property(lambda self: self._array("xyz", np.float64, 3))

    @classmethod
    def _label(cls, item: Any, common: dict[str, Any]) -> Label:
        rows, cov6 = _coordinates([item.point], cls.kind)
        return KeyPoint(rows[0], None if cov6 is None else cov6[0], item.key, **common)


class _Lines(_Objects):
    linelist = _ITEMS
    xy = property(lambda self: self._stack("xy"), doc="lines x 2 x vertices, or a list if their lengths differ.")
    xyz = property(lambda self: self._stack("xyz"))

    def _stack(self, name: str) -> np.ndarray | list[np.ndarray]:
        lines = [getattr(line, name) for line in self.items]
        return np.array(lines) if len({line.shape for line in lines}) < 2 else lines

    @classmethod
    def _label(cls, item: Any, common: dict[str, Any]) -> Label:
        return KeyLine(*_coordinates(item.vertices, cls.kind), getattr(item, "key", ""), **common)


class KeyPoint2DAnnotationList(_Points, key="key_point_2d"):
    pass


class KeyPoint3DAnnotationList(_Points, key="key_point_3d"):
    pass


class KeyLine2DAnnotationList(_Lines, key="key_line_2d"):
    pass


class KeyLine3DAnnotationList(_Lines, key="key_line_3d"):
    pass


class Polygon2DAnnotationList(_Lines, key="polygon_2d"):
    pass


class Polygon3DAnnotationList(_Lines, key="polygon_3d"):
    pass


class _Instances(_Labels):
    """`ids` has an instance id for each pixel, or for each point of `point_index` (all, if that is `None`)."""

    masklist = _ITEMS
    ids: np.ndarray
    point_index: np.ndarray | None

    @classmethod
    def of(cls, labels: Labels, ontology: Any) -> Self:
        assert labels.dense
        ids = labels.dense.values
        ids = ids.astype(np.uint16 if ids.max(initial=0) < 1 << 16 and cls.kind.unit == "pixels" else np.uint32)
        loaded = cls(ontology, (InstanceMask(ids, **_common(item, ontology)) for item in labels.objects))
        loaded.ids, loaded.point_index = ids, labels.dense.point_index
        return loaded

    @property
    def instances(self) -> np.ndarray:
        """Each instance's `bitmask`."""
        return np.array([item.bitmask for item in self.items], bool).reshape(len(self), *self.ids.shape)


class PanopticSegmentation2DAnnotation(_Instances, key="instance_segmentation_2d"):
    panoptic_image = property(lambda self: self.ids)
    panoptic_image_dtype = property(lambda self: self.ids.dtype.type)

    @property
    def index_to_label(self) -> dict[str, list[dict[str, Any]]]:
        """The instances of each thing class, as the file beside the mask lists them."""
        listed: dict[str, list[dict[str, Any]]] = {}
        for name, item in zip(self.class_names, self.items, strict=True):
            listed.setdefault(name, []).append({"index": item.instance_id, "attributes": item.attributes})
        return listed


class InstanceSegmentation3DAnnotation(_Instances, key="instance_segmentation_3d"):
    pass


class _Classes(Annotation):
    """`label` has a contiguous id for each pixel, or for each point of `point_index` (all, if that is `None`)."""

    def __init__(self, ontology: Ontology, label: np.ndarray, point_index: np.ndarray | None = None) -> None:
        self.ontology, self.label, self.point_index = ontology, label, point_index

    @classmethod
    def of(cls, labels: Labels, ontology: Any) -> Self:
        assert labels.dense
        label = renumber(labels.dense.values, ontology.class_id_to_contiguous_id)
        return cls(ontology, label, labels.dense.point_index)


class SemanticSegmentation2DAnnotation(_Classes, key="semantic_segmentation_2d"):
    pass


class SemanticSegmentation3DAnnotation(_Classes, key="semantic_segmentation_3d"):
    pass


class DenseDepthAnnotation(Annotation, key="depth"):
    """`depth` is H x W, in the type that it was stored in."""

    def __init__(self, depth: np.ndarray) -> None:
        self.depth = depth

    @classmethod
    def of(cls, labels: Labels, ontology: Any) -> Self:
        assert labels.dense
        return cls(labels.dense.values)
