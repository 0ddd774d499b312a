"""Protobuf messages for the methods that give them. The reader itself works on `Record`s, which are much faster."""

from contextlib import suppress
from typing import Any, TypeAlias

from google.protobuf import json_format

from ..schema import POOL, message_class
from ..schema.records import Record

# Message classes are made at run time, so a type checker cannot know their fields.
Message: TypeAlias = Any


def message(name: str, **fields: object) -> Message:
    """A new message of the package `dgp.proto`."""
    return message_class(f"dgp.proto.{name}")(**fields)


def to_message(record: Record) -> Message:
    """The record as its message, less what that cannot hold: unknown enum names, and an `Any` of an unknown type."""
    result = message_class(record.full_name)()
    _fill(result, record)
    return result


def content_of(datum: Message) -> Message:
    """The image, point cloud or file datum in a `Datum` message."""
    for _, content in datum.datum.ListFields():
        return content
    raise TypeError("the datum holds no image, point cloud or file")


def _fill(target: Message, value: Any) -> None:
    target.SetInParent()
    if target.DESCRIPTOR.full_name == "google.protobuf.Timestamp":
        target.FromMicroseconds(value)
    elif target.DESCRIPTOR.full_name == "google.protobuf.Any":
        with suppress(json_format.ParseError, TypeError, AttributeError):
            json_format.ParseDict(value, target, ignore_unknown_fields=True, descriptor_pool=POOL)
    else:
        for name, item in vars(value).items():
            _set(target, target.DESCRIPTOR.fields_by_name[name], item)


def _set(target: Message, field: Any, value: Any) -> None:
    held = getattr(target, field.name)
    if isinstance(value, dict) and field.is_repeated:
        for key, item in value.items():
            if field.message_type.fields_by_name["value"].message_type:
                _fill(held[key], item)
            else:
                held[key] = item
    elif field.message_type:
        for item in value if field.is_repeated else [value]:
            _fill(held.add() if field.is_repeated else held, item)
    else:
        items = value if field.is_repeated else [value]
        if field.enum_type:
            items = [known.number for name in items if (known := field.enum_type.values_by_name.get(name))]
        if field.is_repeated:
            held.extend(items)
        elif items:
            setattr(target, field.name, items[0])
