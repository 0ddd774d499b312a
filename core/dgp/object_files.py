"""Label files that list objects: their JSON, as typed structs, and the model's objects from those.

A file in DGP's usual spelling is decoded straight into the structs. Any other goes through the schema's parser first,
which respells it or says what is wrong with it.
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Generic, Self, TypeVar

import msgspec
import numpy as np

from ..model.boxes import Boxes, Boxes2D
from ..model.labels import LabelFile
from ..model.objects import Figure, Object, Vertex
from ..schema.records import parse, plain

T = TypeVar("T")
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
UInt32 = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class _Message(msgspec.Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    pass


class Vector(_Message, frozen=True):
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0


class _Quaternion(_Message, frozen=True):
    qw: float = 0.0
    qx: float = 0.0
    qy: float = 0.0
    qz: float = 0.0


class _Pose(_Message, frozen=True):
    translation: Vector = Vector()
    rotation: _Quaternion = _Quaternion()
    reference_coordinate_system: str = ""


class _Rectangle(_Message, frozen=True):
    x: Int32 = 0
    y: Int32 = 0
    w: UInt32 = 0
    h: UInt32 = 0


class _Cuboid(_Message, frozen=True):
    pose: _Pose = _Pose()
    length: float = 0.0
    width: float = 0.0
    height: float = 0.0
    occlusion: UInt32 = 0
    truncation: float = 0.0


class Pixel(_Message, frozen=True):
    x: Int32 = 0
    y: Int32 = 0


class UncertainPoint(Vector, frozen=True):
    """After its coordinates come the values of `Figure.covariance`, in order."""

    var_x: float | None = None
    cov_xy: float | None = None
    cov_xz: float | None = None
    var_y: float | None = None
    cov_yz: float | None = None
    var_z: float | None = None


P = TypeVar("P", Pixel, Vector, UncertainPoint)


class Stored(_Message, frozen=True):
    """An object as a file has it. By itself, a classification."""

    class_id: UInt32 = 0
    attributes: dict[str, str] = {}

    def read(self) -> Object:
        return Object(class_id=self.class_id, attributes=self.attributes)

    @classmethod
    def read_all(cls, items: Sequence[Self]) -> Sequence[Object]:
        return [item.read() for item in items]

    def _figure(self, points: list[P], key: str = "") -> Figure:
        numbers = list(map(msgspec.structs.astuple, points))
        covariance = [value for point in numbers for value in point[3:]]
        is_probabilistic = any(value is not None for value in covariance)
        return Figure(
            class_id=self.class_id,
            attributes=self.attributes,
            vertices=tuple(Vertex(*point[:3]) for point in numbers),
            key=key,
            covariance=tuple(value or 0.0 for value in covariance) if is_probabilistic else None,
        )


class StoredBox2D(Stored, frozen=True):
    instance_id: UInt32 = 0
    box: _Rectangle = _Rectangle()
    area: UInt32 = 0
    iscrowd: bool = False

    @classmethod
    def read_all(cls, items: Sequence[Self]) -> Boxes2D:  # pyright: ignore[reportIncompatibleMethodOverride]
        numbers = []
        for item in items:
            box = item.box
            numbers += box.x, box.y, box.w, box.h, item.area, item.iscrowd
        return Boxes2D(
            geometry=np.ndarray((len(items), 6), np.int64, struct.pack(f"{len(numbers)}q", *numbers)),
            class_ids=[item.class_id for item in items],
            instance_ids=[item.instance_id for item in items],
            attributes=[item.attributes for item in items],
        )


class StoredBox3D(Stored, frozen=True):
    instance_id: UInt32 = 0
    box: _Cuboid = _Cuboid()
    num_points: UInt32 = 0

    @classmethod
    def read_all(cls, items: Sequence[Self]) -> Boxes:  # pyright: ignore[reportIncompatibleMethodOverride]
        cuboids, numbers = [item.box for item in items], []
        for box in cuboids:
            at, turn = box.pose.translation, box.pose.rotation
            numbers += at.x, at.y, at.z, turn.qw, turn.qx, turn.qy, turn.qz, box.length, box.width, box.height
        return Boxes(
            geometry=np.ndarray((len(items), 10), np.float64, struct.pack(f"{len(numbers)}d", *numbers)),
            class_ids=[item.class_id for item in items],
            instance_ids=[item.instance_id for item in items],
            attributes=[item.attributes for item in items],
            occlusions=[box.occlusion for box in cuboids],
            truncations=[box.truncation for box in cuboids],
            num_points=[item.num_points for item in items],
            pose_frames=[box.pose.reference_coordinate_system for box in cuboids],
        )


class StoredKeyPoint2D(Stored, frozen=True):
    point: Pixel = Pixel()
    key: str = ""

    def read(self) -> Figure:
        return self._figure([self.point], self.key)


class StoredKeyPoint3D(Stored, frozen=True):
    point: UncertainPoint = UncertainPoint()
    key: str = ""

    def read(self) -> Figure:
        return self._figure([self.point], self.key)


class StoredKeyLine(Stored, Generic[P], frozen=True):
    vertices: list[P] = []
    key: str = ""

    def read(self) -> Figure:
        return self._figure(self.vertices, self.key)


class StoredPolygon(Stored, Generic[P], frozen=True):
    vertices: list[P] = []

    def read(self) -> Figure:
        return self._figure(self.vertices)


class _File(_Message, Generic[T], frozen=True):
    annotations: list[T] = []


@cache
def _decoder(stored: type[Stored]) -> msgspec.json.Decoder[_File[Stored]]:
    return msgspec.json.Decoder(_File[stored])  # pyright: ignore[reportInvalidTypeForm]


def read_objects(message: str, stored: type[Stored], file: LabelFile) -> Sequence[Object]:
    """The objects in a file of the message `dgp.proto.<message>`, whose items are `stored`."""
    decoder = _decoder(stored)
    try:
        listed = decoder.decode(file.data)
    except (msgspec.DecodeError, UnicodeError):
        listed = msgspec.convert(plain(parse(f"dgp.proto.{message}", file.data, file.url, file.unknown)), decoder.type)
    return stored.read_all(listed.annotations)
