"""What a file with a value for each pixel or point loads as: masks, 3D segmentation and depth."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self, TypedDict

import numpy as np

from ..errors import UsageError
from ..export.masks import renumber
from ..model import objects as model
from ..model.labels import Labels
from .annotations import ITEMS, Annotation, LabelList, classified
from .objects import InstanceMask, InstanceMask2D, Label
from .ontologies import Ontology
from .requests import Location

IdType = type[np.uint16] | type[np.uint32]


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

    def _masks(self, mask_class: type[InstanceMask], objects: Iterable[model.Object]) -> list[InstanceMask]:
        labels = (classified(Label(instance_id=item.instance_id), item, self.ontology) for item in objects)
        return [mask_class.among(self.ids, label) for label in labels]

    @property
    def instances(self) -> np.ndarray:
        """Each instance's `bitmask`."""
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
            model.Object(class_id=ontology.name_to_id[name], instance_id=one["index"], attributes=one["attributes"])
            for name, segments in index_to_label.items()
            if isinstance(segments, Sequence)
            for one in segments
        )
        self.items = self._masks(InstanceMask2D, things)

    @classmethod
    def of(cls, labels: Labels, ontology: Ontology) -> Self:
        assert labels.dense
        ids = labels.dense.values
        loaded = cls(ontology, ids, {}, np.uint16 if ids.max(initial=0) < 1 << 16 else np.uint32)
        loaded.items = loaded._masks(InstanceMask2D, labels.objects)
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
    segments: dict[str, list[Segment]] = {}
    for name, mask in zip(class_names, masks, strict=True):
        segments.setdefault(name, []).append(Segment(index=mask.instance_id or 0, attributes=mask.attributes))
    return segments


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
