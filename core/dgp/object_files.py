"""Label files that list objects: their JSON, as typed structs, and the model's objects from those.

A file of objects in DGP's usual spelling is decoded straight into typed structs. Any other goes through the schema's
parser first, which respells it or says what is wrong with it.
"""

import struct
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

import msgspec
import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from ..model.boxes import Boxes, Boxes2D
from ..model.labels import LabelFile
from ..model.objects import Figure, Object, Vertex
from ..schema import POOL
from ..schema.records import parse, plain

# The type and the default of each sort of field that label files have.
_SCALARS = {
    FieldDescriptor.CPPTYPE_INT32: (Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)], 0),
    FieldDescriptor.CPPTYPE_UINT32: (Annotated[int, msgspec.Meta(ge=0, lt=2**32)], 0),
    FieldDescriptor.CPPTYPE_FLOAT: (float, 0.0),
    FieldDescriptor.CPPTYPE_DOUBLE: (float, 0.0),
    FieldDescriptor.CPPTYPE_BOOL: (bool, False),
    FieldDescriptor.CPPTYPE_STRING: (str, ""),
}
_COVARIANCE = ("var_x", "cov_xy", "cov_xz", "var_y", "cov_yz", "var_z")


@cache
def _struct(message: Descriptor) -> Any:
    """A struct with the fields of a message."""
    fields = [(field.name, *_type_and_default(field)) for field in message.fields]
    return msgspec.defstruct(message.name, fields, frozen=True, forbid_unknown_fields=True, gc=False)


def _type_and_default(field: Any) -> tuple[Any, object]:
    if field.name == "attributes":
        return dict[str, str], {}
    if field.name in _COVARIANCE:  # A label is probabilistic if it has any of these, even as a zero.
        return float | None, None
    if field.message_type:
        item = _struct(field.message_type)
        return (list[item], []) if field.is_repeated else (item, item())
    return _SCALARS[field.cpp_type]


@cache
def _decoder(message: str) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(_struct(POOL.FindMessageTypeByName(f"dgp.proto.{message}")))


def _boxes_2d(items: Sequence[Any]) -> Boxes2D:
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


def _boxes_3d(items: Sequence[Any]) -> Boxes:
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


def _figure(item: Any) -> Figure:
    """A point's fields are its coordinates, and then any values of `Figure.covariance` in their order."""
    points = [msgspec.structs.astuple(point) for point in ([item.point] if hasattr(item, "point") else item.vertices)]
    covariance = [value for point in points for value in point[3:]]
    is_probabilistic = any(value is not None for value in covariance)
    return Figure(
        class_id=item.class_id,
        attributes=item.attributes,
        vertices=tuple(Vertex(*point[:3]) for point in points),
        key=getattr(item, "key", ""),
        covariance=tuple(value or 0.0 for value in covariance) if is_probabilistic else None,
    )


def _objects(message: str, items: Sequence[Any]) -> Sequence[Object]:
    match message:
        case "BoundingBox2DAnnotations":
            return _boxes_2d(items)
        case "BoundingBox3DAnnotations":
            return _boxes_3d(items)
        case "ClassificationAnnotations":
            return [Object(class_id=item.class_id, attributes=item.attributes) for item in items]
    return list(map(_figure, items))


def objects_from_json(message: str, value: object) -> Sequence[Object]:
    """The objects in the JSON value of the message `dgp.proto.<message>`, which must have DGP's usual spelling."""
    return _objects(message, msgspec.convert(value, _decoder(message).type).annotations)


def read_objects(message: str, file: LabelFile) -> Sequence[Object]:
    """The objects in a file of that message."""
    try:
        return _objects(message, _decoder(message).decode(file.data).annotations)
    except (msgspec.DecodeError, UnicodeError):
        return objects_from_json(message, plain(parse(f"dgp.proto.{message}", file.data, file.url, file.unknown)))
