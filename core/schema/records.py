"""Proto3 JSON, read fast: one parser for each message, built from its descriptor.

Single values follow proto3's rules, with the liberties that real DGP writers take.

The result is a `Record`, which reads like the message would. It differs on purpose: `float` fields keep all the digits
of the file, an enum is its name, a Timestamp is whole microseconds since 1970, and an `Any` stays the JSON it was.
Unknown fields and enum names never fail a read.
"""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import msgspec
from google.protobuf.descriptor import FieldDescriptor

from .. import limits
from ..errors import DataError
from ..limits import require_content
from . import POOL

Reader = Callable[[Any, list[str]], Any]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?|NaN|-?Infinity", re.ASCII)
INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}
# Dropped from the schema, but still in files.
_RETIRED = {"dgp.proto.PointCloud.ChannelType": {11: "CLASS_ID", 12: "INSTANCE_ID"}}

BINARY_FORM = (
    "is binary protobuf, as Parallel Domain can write it, with field numbers that are not DGP's; export it as JSON"
)
_EMPTY = MappingProxyType({})


class Mismatch(Exception):
    """A value that its field cannot hold. The place is filled in on the way out, so good files pay nothing for it."""

    def __init__(self, expected: str, found: object) -> None:
        shown = {dict: "an object", list: "a list"}.get(type(found)) or msgspec.json.encode(found).decode()
        if type(found) is list and all(type(item) is str for item in found):
            shown = repr(found)
        super().__init__(f"expected {expected}, found {shown[:80]}")
        self._place = ""

    def under(self, key: str) -> Self:
        self._place = key + ("." if self._place and not self._place.startswith("[") else "") + self._place
        return self

    def __str__(self) -> str:
        return f"{self._place}: {self.args[0]}" if self._place else self.args[0]


def _integer_reader(low: int, high: int, flag: bool = False) -> Reader:
    def read(value: object, _: list[str]) -> int:
        number = value
        if type(number) is str and len(number) < 40 and number.isascii() and number.isdigit():
            number = int(number)  # This is how JSON holds 64-bit numbers and the keys of maps.
        elif type(number) is not int:
            if type(number) is str and len(number) < 40 and _NUMBER.fullmatch(number):
                number = int(number) if number.lstrip("+-").isdigit() else float(number)
            if (type(number) is float and number.is_integer()) or (flag and type(number) is bool):
                number = int(number)
            if type(number) is not int:
                raise Mismatch("a whole number", value)
        if not low <= number <= high:
            raise Mismatch(f"a number from {low} to {high}", value)
        return number

    return read


def _read_float(value: object, _: list[str]) -> float:
    if type(value) is float or (type(value) is int and value.bit_length() < 1000):
        return float(value)
    if type(value) is str and _NUMBER.fullmatch(value):
        return float(value)
    raise Mismatch("a number", value)


def _read_bool(value: object, _: list[str]) -> bool:
    if type(value) is bool:
        return value
    spelt = str(value).lower() if type(value) in (str, int) else ""
    if spelt not in ("true", "false", "1", "0"):
        raise Mismatch("true or false", value)
    return spelt in ("true", "1")


def _read_string(value: object, _: list[str]) -> str:
    if type(value) is not str:
        raise Mismatch("a string", value)
    return value


def _read_attribute(value: object, _: list[str]) -> str:
    """Parallel Domain writes numbers and objects as attribute values. They become their JSON text."""
    return value if type(value) is str else as_text(_shallow(value))


def as_text(value: object) -> str:
    """A string as it is, and anything else as compact JSON with its keys in order."""
    return value if type(value) is str else msgspec.json.encode(value, order="sorted").decode()


def _enum_reader(enum: Any) -> Reader:
    names = {value.number: value.name for value in enum.values} | _RETIRED.get(enum.full_name, {})

    def read(value: object, _: list[str]) -> str:
        if type(value) is str and not (value.isascii() and value.isdigit() and len(value) < 10):
            return value.upper()
        if isinstance(value, bool) or not isinstance(value, int | str):
            raise Mismatch(f"a {enum.name} name or number", value)
        return names.get(int(value), str(value))

    return read


def _read_timestamp(value: Any, _: list[str]) -> int:
    """Microseconds since 1970, which reach the year 2464 where nanoseconds overflow. Finer digits are cut off."""
    try:
        moment = datetime.fromisoformat(value.upper())
        if moment.tzinfo is not None:
            return (moment - EPOCH) // _MICROSECOND
    except (AttributeError, ValueError):
        pass
    raise Mismatch("a time with its zone, such as 2020-05-08T12:00:00.5Z", value)


def _read_any(value: object, _: list[str]) -> dict[str, Any]:
    if type(value) is not dict:
        raise Mismatch("an object", value)
    return _shallow(value)


def _shallow(value: Any) -> Any:
    level = [value]
    for _ in range(limits.JSON_DEPTH):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        level = [item for container in containers for item in container]
        if not level:
            return value
    raise Mismatch(f"at most {limits.JSON_DEPTH} levels of nesting", value)


class Record:
    """A parsed message. A field that the file leaves out has its default; `has` tells the two apart."""

    full_name: ClassVar[str]

    def has(self, field: str) -> bool:
        return field in self.__dict__

    if TYPE_CHECKING:  # Fields come from the descriptor.

        def __getattr__(self, name: str) -> Any: ...

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self.__dict__.items())})"

    def __reduce__(self) -> tuple[object, ...]:
        return record_of, (self.full_name, self.__dict__)


def record_of(full_name: str, fields: dict[str, object]) -> Record:
    """A record with these already parsed fields."""
    record = _parser(full_name).record_class()
    record.__dict__ = fields
    return record


def plain(record: Record) -> dict[str, Any]:
    """A record's stored fields as dicts and lists."""
    return msgspec.to_builtins(record, enc_hook=vars)


def load_json(data: bytes, path: str, shape: Any = Any) -> Any:
    """A JSON file's value, from UTF-8 (with or without a byte-order mark) or UTF-16."""
    require_content(data, path)
    if path[-4:].lower() == ".bin":
        raise DataError(BINARY_FORM, path)
    try:
        if (encoding := json.detect_encoding(data)) != "utf-8":
            data = data.decode(encoding).encode()
        return msgspec.json.decode(data, type=shape)
    except RecursionError as error:
        raise DataError("is nested too deeply", path, "too-large") from error
    except (UnicodeError, msgspec.DecodeError) as error:
        raise DataError(_explain(data, error), path) from error


def _explain(data: bytes, error: Exception) -> str:
    try:
        data.decode(json.detect_encoding(data))
    except UnicodeError as cause:
        return f"is not UTF-8 or UTF-16 text ({cause})"
    reason = str(error).removeprefix("JSON is malformed: ")
    return "is not valid JSON: " + re.sub(r"byte (\d+)", lambda byte: _place(data, int(byte[1])), reason)


def _place(data: bytes, offset: int) -> str:
    """What stands there shows the cause: a bare NaN, a comment, a code fence."""
    found = data[offset : offset + 20].partition(b"\n")[0].decode(errors="ignore").strip()
    return f"line {data.count(10, 0, offset) + 1}, at {found!r}"


def from_json(full_name: str, value: object, path: str, unknown: list[str] | None = None) -> Record:
    """The record for a JSON value, which it takes over. Unknown fields are added to `unknown` as `Message.field`."""
    try:
        return _parser(full_name).read(value, [] if unknown is None else unknown)
    except Mismatch as error:
        raise DataError(f"is not a valid {full_name.rpartition('.')[2]}: {error}", path) from None


def parse(full_name: str, data: bytes, path: str, unknown: list[str] | None = None) -> Record:
    """The record in a JSON file's bytes."""
    limits.require_few_objects(data, limits.JSON_OBJECTS, path)
    return from_json(full_name, load_json(data, path), path, unknown)


def fold(key: str) -> str:
    """One spelling for `class_id`, `classId`, `ClassID` and `class-id`."""
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


class _Parser:
    """Turns a JSON object into a record in place, touching only the values that need converting."""

    def __init__(self, full_name: str) -> None:
        descriptor = POOL.FindMessageTypeByName(full_name)
        self._name = descriptor.name
        self._fields: dict[str, tuple[type | None, Reader]] = {}
        defaults: dict[str, object] = {"full_name": full_name}
        for field in descriptor.fields:
            ready, reader, defaults[field.name] = _field_reader(field)
            self._fields[field.name] = ready, reader
        self._folded = {fold(name): name for name in self._fields}
        self._oneofs = [dict.fromkeys(field.name for field in oneof.fields) for oneof in descriptor.oneofs]
        self.record_class: type[Record] = type(descriptor.name, (Record,), defaults)

    def read(self, value: object, unknown: list[str]) -> Record:
        if type(value) is not dict:
            raise Mismatch("an object", value)
        fields = self._fields
        irregular = ()
        key = ""
        try:
            for key, item in value.items():
                field = fields.get(key)
                if field is None or item is None:
                    irregular += (key,)
                elif type(item) is not field[0]:
                    value[key] = field[1](item, unknown)
            for key in irregular:
                self._respell(value, key, unknown)
        except Mismatch as error:
            raise error.under(key) from None
        for oneof in self._oneofs:
            if len(value) > 1 and len(value.keys() & oneof) > 1:
                raise Mismatch(f"only one of {', '.join(oneof)}", sorted(value))
        record = self.record_class()
        record.__dict__ = value
        return record

    def _respell(self, value: dict[str, object], key: str, unknown: list[str]) -> None:
        item = value.pop(key)
        name = self._folded.get(fold(key))
        if name is None:
            unknown.append(f"{self._name}.{key}")
        elif item is not None:
            if value.get(name) is not None:
                raise Mismatch(f"one spelling of {name}", [name, key])
            value[name] = self._fields[name][1](item, unknown)


_parser = cache(_Parser)
_WELL_KNOWN: dict[str, Reader] = {"google.protobuf.Timestamp": _read_timestamp, "google.protobuf.Any": _read_any}


def _field_reader(field: Any) -> tuple[type | None, Reader, object]:
    """The type that needs no converting, the converter for the rest, and the default."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, item = field.message_type.fields
        return None, _map_reader(_value_reader(key)[1], _value_reader(item)[1]), _EMPTY
    ready, reader, default = _value_reader(field)
    return (None, _list_reader(reader), ()) if field.is_repeated else (ready, reader, default)


def _value_reader(field: Any) -> tuple[type | None, Reader, object]:
    """Like `_field_reader`, for one value, which may be an item of a list or a map."""
    if field.enum_type:
        return None, _enum_reader(field.enum_type), field.enum_type.values[0].name
    if field.message_type:
        if reader := _WELL_KNOWN.get(field.message_type.full_name):
            return None, reader, None
        parser = _parser(field.message_type.full_name)
        return None, parser.read, parser.record_class()
    if field.cpp_type in INTEGER_RANGES:
        return None, _integer_reader(*INTEGER_RANGES[field.cpp_type], flag=field.name == "fisheye"), 0
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        return bool, _read_bool, False
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        is_attribute = field.containing_type.name == "AttributesEntry" or field.name == "features"
        return str, _read_attribute if is_attribute else _read_string, ""
    return float, _read_float, 0.0


def _list_reader(read_item: Reader) -> Reader:
    def read(value: object, unknown: list[str]) -> list[object]:
        if type(value) is not list:
            raise Mismatch("a list", value)
        position = 0
        try:
            for position, item in enumerate(value):
                value[position] = read_item(item, unknown)
        except Mismatch as error:
            raise error.under(f"[{position}]") from None
        return value

    return read


def _map_reader(read_key: Reader, read_item: Reader) -> Reader:
    def read(value: object, unknown: list[str]) -> dict[object, object]:
        if type(value) is not dict:
            raise Mismatch("an object", value)
        entries = {}
        for key, item in value.items():
            try:
                entries[read_key(key, unknown)] = read_item(item, unknown)
            except Mismatch as error:
                raise error.under(key) from None
        return entries

    return read
