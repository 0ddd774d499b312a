"""Proto3 JSON's rules for single values, with the liberties that real DGP writers take."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec
from google.protobuf.descriptor import FieldDescriptor

from .. import limits

Reader = Callable[[Any, list[str]], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?|NaN|-?Infinity", re.ASCII)
_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    FieldDescriptor.CPPTYPE_UINT32: (0, 2**32 - 1),
    FieldDescriptor.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    FieldDescriptor.CPPTYPE_UINT64: (0, 2**64 - 1),
}
# Dropped from the schema, but still in files.
_RETIRED = {"dgp.proto.PointCloud.ChannelType": {11: "CLASS_ID", 12: "INSTANCE_ID"}}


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


def scalar_reader(field: Any) -> tuple[type | None, Reader, object]:
    """The type that needs no converting, the converter for the rest, and the default."""
    if field.cpp_type in _INTEGER_RANGES:
        return None, _integer_reader(*_INTEGER_RANGES[field.cpp_type], flag=field.name == "fisheye"), 0
    if field.cpp_type == FieldDescriptor.CPPTYPE_BOOL:
        return bool, _read_bool, False
    if field.cpp_type == FieldDescriptor.CPPTYPE_STRING:
        is_attribute = field.containing_type.name == "AttributesEntry" or field.name == "features"
        return str, _read_attribute if is_attribute else _read_string, ""
    return float, _read_float, 0.0


def _integer_reader(low: int, high: int, flag: bool = False) -> Reader:
    def read(value: object, _: list[str]) -> int:
        number = value
        if type(number) is not int:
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


def enum_reader(enum: Any) -> Reader:
    names = {value.number: value.name for value in enum.values} | _RETIRED.get(enum.full_name, {})

    def read(value: object, _: list[str]) -> str:
        if type(value) is str and not (value.isascii() and value.isdigit() and len(value) < 10):
            return value.upper()
        if isinstance(value, bool) or not isinstance(value, int | str):
            raise Mismatch(f"a {enum.name} name or number", value)
        return names.get(int(value), str(value))

    return read


def read_timestamp(value: Any, _: list[str]) -> int:
    """Microseconds since 1970, which reach the year 2464 where nanoseconds overflow. Finer digits are cut off."""
    try:
        moment = datetime.fromisoformat(value.upper())
        if moment.tzinfo is not None:
            return (moment - _EPOCH) // _MICROSECOND
    except (AttributeError, ValueError):
        pass
    raise Mismatch("a time with its zone, such as 2020-05-08T12:00:00.5Z", value)


def read_any(value: object, _: list[str]) -> dict[str, Any]:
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
