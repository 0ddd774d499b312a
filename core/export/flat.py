"""Nested columns as named lists of plain values, which is all that `tf.train.Example` holds, and back again.

A struct's fields are `<column>/<field>`. The items of lists are laid end to end, and `<list>/count` says how many each
list has. A null is absent; inside a list it is -1, NaN or empty instead.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..columns import INT64
from .arrays import array_type, cut

Flat = dict[str, np.ndarray]


class Leaf(NamedTuple):
    """`repeated` is false for one that has a single value."""

    path: str
    dtype: np.dtype
    is_text: bool
    repeated: bool
    doc: str


class Node:
    """One column or field. It is `nested` if it lies in a list, and so has a value for each of that list's items."""

    def __init__(self, path: str, type_: pa.DataType, doc: str = "", nested: bool = False) -> None:
        self.path, self.type, self.doc, self.nested = path, type_, doc, nested

    def leaves(self) -> Iterator[Leaf]:
        raise NotImplementedError

    def flatten(self, values: Sequence[Any], flat: Flat) -> None:
        """Adds the values, of which there is one unless it is nested."""
        raise NotImplementedError

    def gather(self, flat: Flat) -> Any:
        """The value; if it is nested, an array or list of them. A list of structs becomes a dict of its fields."""
        raise NotImplementedError


def node(path: str, type_: pa.DataType, doc: str = "", nested: bool = False) -> Node:
    made = _Struct if pa.types.is_struct(type_) else _List if pa.types.is_list(type_) else _Scalar
    return made(path, type_, doc, nested)


class _Scalar(Node):
    def __init__(self, path: str, type_: pa.DataType, doc: str = "", nested: bool = False) -> None:
        super().__init__(path, type_, doc, nested)
        self.dtype, self.null = array_type(type_)

    def leaves(self) -> Iterator[Leaf]:
        yield Leaf(self.path, self.dtype, self.type == pa.string(), self.nested, self.doc)

    def flatten(self, values: Sequence[object] | np.ndarray, flat: Flat) -> None:
        if isinstance(values, np.ndarray):
            flat[self.path] = values.astype(self.dtype)
        elif self.nested or values[0] is not None:
            flat[self.path] = np.array([self.null if value is None else value for value in values], self.dtype)

    def gather(self, flat: Flat) -> object:
        values = flat.get(self.path)
        return values if self.nested or values is None else values.item()


class _Struct(Node):
    def __init__(self, path: str, type_: pa.DataType, doc: str = "", nested: bool = False) -> None:
        super().__init__(path, type_, doc, nested)
        self.fields = {
            field.name: node(f"{path}/{field.name}" if path else field.name, field.type, _doc(field) or doc, nested)
            for field in type_
        }

    def leaves(self) -> Iterator[Leaf]:
        return chain.from_iterable(field.leaves() for field in self.fields.values())

    def flatten(self, values: Sequence[Any], flat: Flat) -> None:
        if self.nested or values[0] is not None:
            rows = [[value.get(name) for name in self.fields] if type(value) is dict else value for value in values]
            columns = zip(*rows, strict=True) if rows else [()] * len(self.fields)
            for field, column in zip(self.fields.values(), columns, strict=True):
                field.flatten(column, flat)

    def gather(self, flat: Flat) -> dict[str, object] | None:
        found = {name: field.gather(flat) for name, field in self.fields.items()}
        return found if any(value is not None for value in found.values()) else None


def _doc(field: pa.Field) -> str:
    return (field.metadata or {}).get(b"doc", b"").decode()


class _List(Node):
    def __init__(self, path: str, type_: pa.DataType, doc: str = "", nested: bool = False) -> None:
        super().__init__(path, type_, doc, nested)
        self.item = node(path, type_.value_type, doc, nested=True)
        counted = "For each item of the list around it, the length of this one" if nested else "The list's length"
        is_counted = nested or isinstance(self.item, _Struct)
        self.count = _Scalar(f"{path}/count", INT64, f"{counted}; -1 if it is null.", nested) if is_counted else None

    def leaves(self) -> Iterator[Leaf]:
        return chain(self.count.leaves() if self.count else (), self.item.leaves())

    def flatten(self, values: Sequence[Any], flat: Flat) -> None:
        lists = [value for value in values if value is not None]
        if self.nested or lists:
            if self.count:
                self.count.flatten([None if value is None else len(value) for value in values], flat)
            self.item.flatten(lists[0] if len(lists) == 1 else list(chain.from_iterable(lists)), flat)

    def gather(self, flat: Flat) -> Any:
        if self.count and self.count.path not in flat:
            return None
        items = self.item.gather(flat)
        if not (self.nested and self.count):
            return items
        return cut(items, flat[self.count.path].tolist(), self.type)
