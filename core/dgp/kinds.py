"""Every kind of annotation, declared once. Reading, statistics, tables and the table reference follow from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

from ..columns import Column, Part
from ..geometry import Transform
from ..schema.records import parse
from ..storage import urls
from . import dense
from . import parts as p
from .dense import Dense, LabelFile
from .ontology import Ontology


@dataclass(frozen=True, eq=False)
class Kind:
    """A kind has a `message` if its files list objects, a `decode` if they are dense, and neither for bytes."""

    number: int
    key: str
    doc: str
    parts: tuple[Part, ...] = ()
    message: str = ""
    decode: Callable[[LabelFile], Dense] | None = None
    numbering: Literal["things", "semantic", "none"] = "things"
    unit: Literal["pixels", "points"] = "pixels"

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return tuple(column for part in self.parts for column in part.columns)

    @cached_property
    def tracked(self) -> bool:
        """Whether its objects have an instance id."""
        return any(column.name in ("instance_id", "instances") for column in self.columns)

    def load(self, file: LabelFile, pose: Transform | None, model: str = "") -> "Labels":
        if self.message:
            objects = parse(f"dgp.proto.{self.message}", file.data, file.url, file.unknown).annotations
            return Labels(self, model, file.url, file.data, file.ontology, pose, objects, None)
        decoded = self.decode(file) if self.decode else None
        return Labels(
            self, model, file.url, file.data, file.ontology, pose, decoded.instances if decoded else (), decoded
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return kind_named, (self.key,)


@dataclass(slots=True)
class Labels:
    """One label file, read. `model` is empty unless it is an autolabel, and `pose` is its datum's.

    `objects` are records of the kind's message, or the `Instance`s of a dense file.
    """

    kind: Kind
    model: str
    url: str
    encoded: bytes
    ontology: Ontology
    pose: Transform | None
    objects: Sequence[Any]
    dense: Dense | None

    def rows(self) -> list[tuple[Any, ...]]:
        """Values for `kind.columns`: a row for each object, or one for the whole of any other file."""
        getters = [part.values for part in self.kind.parts]
        rows = []
        for item in self.objects if self.kind.message else [self.dense]:
            row = ()
            for values in getters:
                row += values(item, self)
            rows.append(row)
        return rows


def _objects(number: int, key: str, doc: str, message: str, *parts: Part) -> Kind:
    return Kind(number, key, doc, (p.CLASS, *parts, p.ATTRIBUTES), message=f"{message}Annotations")


def _opaque(number: int, key: str, doc: str) -> Kind:
    return Kind(number, key, f"{doc}, passed through as bytes", numbering="none")


# The probabilistic messages are supersets of the plain ones, and have no annotation number of their own.
_STANDARD = (
    _objects(0, "bounding_box_2d", "A 2D box", "BoundingBox2D", p.INSTANCE, p.BOX_2D),
    _objects(1, "bounding_box_3d", "A 3D box", "BoundingBox3D", p.INSTANCE, p.BOX_3D_POSE, p.BOX_3D_SIZE, p.NUM_POINTS),
    Kind(
        2,
        "semantic_segmentation_2d",
        "A mask of classes",
        (p.SHAPE, p.class_sizes("pixels")),
        decode=dense.semantic_mask,
        numbering="semantic",
    ),
    Kind(
        3,
        "semantic_segmentation_3d",
        "A class for each point",
        (p.class_sizes("points"), p.point_ids("class_ids")),
        decode=dense.semantic_points,
        numbering="semantic",
        unit="points",
    ),
    Kind(
        4,
        "instance_segmentation_2d",
        "A mask of instances",
        (p.SHAPE, p.class_sizes("pixels"), p.instances("pixels")),
        decode=dense.instance_mask,
    ),
    Kind(
        5,
        "instance_segmentation_3d",
        "An instance for each point",
        (p.instances("points"), p.point_ids("instance_ids")),
        decode=dense.instance_points,
        unit="points",
    ),
    Kind(6, "depth", "A depth map", (p.SHAPE, p.DEPTH_RANGE), decode=dense.depth_map, numbering="none"),
    _opaque(7, "surface_normals_3d", "Normals of points"),
    _opaque(8, "motion_vectors_2d", "Optical flow"),
    _opaque(9, "motion_vectors_3d", "Scene flow"),
    _objects(10, "key_point_2d", "A point in an image", "KeyPoint2D", p.point("xy"), p.KEY),
    _objects(11, "key_line_2d", "A line in an image", "KeyLine2D", p.vertices("xy"), p.KEY),
    _objects(12, "polygon_2d", "A polygon in an image", "Polygon2D", p.vertices("xy")),
    _opaque(13, "surface_normals_2d", "Normals of pixels"),
    _opaque(14, "agent_behavior", "Agent behaviour"),
    _objects(15, "classification", "A class for a whole datum", "Classification"),
    _objects(
        16,
        "key_point_3d",
        "A point in space",
        "ProbabilisticKeyPoint3D",
        p.point("xyz"),
        p.covariance(lambda item: [item.point]),
        p.KEY,
    ),
    _objects(
        17,
        "key_line_3d",
        "A line in space",
        "ProbabilisticKeyLine3D",
        p.vertices("xyz"),
        p.covariance(lambda item: item.vertices),
        p.KEY,
    ),
    _objects(18, "polygon_3d", "A polygon in space", "Polygon3D", p.vertices("xyz")),
)
_PARALLEL_DOMAIN = (
    _opaque(95, "material_3d", "Parallel Domain's materials of points"),
    _opaque(96, "backward_motion_vectors_2d", "Parallel Domain's backward optical flow"),
    _opaque(97, "backward_motion_vectors_3d", "Parallel Domain's backward scene flow"),
    _opaque(98, "albedo_2d", "Parallel Domain's base colour"),
    _opaque(99, "material_2d", "Parallel Domain's materials of pixels"),
)
KINDS = {kind.key: kind for kind in (*_STANDARD, *_PARALLEL_DOMAIN)}
_BY_NUMBER = {kind.number: kind for kind in _STANDARD}

# Parallel Domain marks neither of its dialects, so they are told by the number together with the file's extension.
_PARALLEL_DOMAIN_FILES = {
    (10, ".png"): "surface_normals_2d",
    (11, ".png"): "backward_motion_vectors_2d",
    (12, ".png"): "albedo_2d",
    (14, ".npz"): "backward_motion_vectors_3d",
    (15, ".npz"): "material_3d",
    **{(kind.number, ".png" if kind.key.endswith("2d") else ".npz"): kind.key for kind in _PARALLEL_DOMAIN},
}


@cache
def _unknown(number: int) -> Kind:
    return _opaque(
        number, f"annotation_{number}".replace("-", "minus_"), "An annotation number that DGP does not define"
    )


def kind_of(number: int, path: str = "", has_dialect: bool = False) -> Kind:
    """What an entry of a datum's annotation map means. `has_dialect`: its neighbours are Parallel Domain v0's."""
    if number >= 10:
        if key := _PARALLEL_DOMAIN_FILES.get((number, urls.suffix(path))):
            return KINDS[key]
        if number == 13 and (has_dialect or "roughness_metallic_specular" in path.lower()):
            return KINDS["material_2d"]
    return _BY_NUMBER.get(number) or _unknown(number)


def kinds_of(annotations: dict[int, str]) -> list[tuple[Kind, str]]:
    """The kinds and paths in a datum's annotation map, by number."""
    has_dialect = 13 in annotations and any(urls.suffix(annotations.get(n, "")) == ".png" for n in (10, 11, 12))
    return [(kind_of(number, path, has_dialect), path) for number, path in sorted(annotations.items()) if path]


def kind_named(key: str) -> Kind:
    """The kind with this key, which is either in `KINDS` or that of an unknown number."""
    return KINDS.get(key) or _unknown(int(key.removeprefix("annotation_").replace("minus_", "-")))
