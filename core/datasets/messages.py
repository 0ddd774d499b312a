"""Protobuf messages for the methods that give them. The reader itself works on `Record`s, which are much faster."""

from contextlib import suppress
from typing import Any, TypeAlias

from google.protobuf import json_format

from ..dgp.scene_file import Datums
from ..schema import POOL, message_class
from ..schema.records import Record

# Message classes are made at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any


def message(name: str, **fields: object) -> Message:
    """A new message of the package `dgp.proto`."""
    return message_class(f"dgp.proto.{name}")(**fields)


def to_message(record: Record) -> Message:
    """The record as its message, less what that cannot hold: unknown enum names, and an `Any` of an unknown type."""
    class_ = message_class(record.full_name)
    fields = class_.DESCRIPTOR.fields_by_name
    return class_(**{name: _argument(fields[name], value) for name, value in vars(record).items()})


def _argument(field: Any, value: Any) -> object:
    """A field's value, or an item of it, as a message's constructor takes it. That ignores `None`."""
    type_name = field.message_type and field.message_type.full_name
    if isinstance(value, Record):
        return to_message(value)
    if type_name == "google.protobuf.Timestamp":
        return dict(zip(("seconds", "nanos"), divmod(value * 1000, 10**9), strict=True))
    if type_name == "google.protobuf.Any":
        packed = message_class(type_name)()
        with suppress(json_format.ParseError, TypeError, AttributeError):
            json_format.ParseDict(value, packed, ignore_unknown_fields=True, descriptor_pool=POOL)
        return packed
    if isinstance(value, dict):
        return {key: _argument(field.message_type.fields_by_name["value"], item) for key, item in value.items()}
    if isinstance(value, list | Datums):
        return [known for item in value if (known := _argument(field, item)) is not None]
    return None if field.enum_type and value not in field.enum_type.values_by_name else value


def content_of(datum: Message) -> Message:
    """The image, point cloud or file datum in a `Datum` message."""
    for _, content in datum.datum.ListFields():
        return content
    raise TypeError("the datum holds no image, point cloud or file")
