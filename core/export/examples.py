"""Records as `tf.train.Example`s, written and read without TensorFlow.

An example holds only named lists of plain values, so a struct's fields are `<column>/<field>`, the items of lists are
laid end to end, and `<list>/count` says how many each list has. A null is absent; inside a list it is -1, NaN or empty
instead. Cameras also get the features of the Object Detection API.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from google.protobuf import text_encoding
from google.protobuf.message import DecodeError

from ..columns import INT64, SPLIT
from ..dgp.kinds import KINDS
from ..errors import DataError
from ..model.images import ImageFile
from ..model.labels import BOXES_2D
from ..schema import message_class
from .arrays import Fields, array_type, cut, dense_values
from .records import MATRICES, Layout, struct

Flat = dict[str, np.ndarray]

_EDGES = ("xmin", "xmax", "ymin", "ymax")

# A feature's numbers are 32-bit floats or signed integers, so these go as their little-endian bytes.
_RAW = (np.dtype(np.float64), np.dtype(np.uint64))
_DEFAULTS = {"bytes": "", "int64": -1, "float": 0.0}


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


def _leaf(path: str, dtype: type, doc: str, repeated: bool = True) -> Leaf:
    return Leaf(path, np.dtype(object if dtype is str else dtype), dtype is str, repeated, doc)


# By the feature that they are made from. Those under `image/` have the Object Detection API's names.
DETECTION_LEAVES = {
    "image/encoded": (
        _leaf("image/filename", str, "Path from the dataset's root.", False),
        _leaf("image/source_id", str, "A whole number from the image's path, as text.", False),
        _leaf("image/key/sha256", str, "Of the image's bytes.", False),
    ),
    f"{BOXES_2D}/count": (
        *(_leaf(f"image/object/bbox/{edge}", np.float32, "As a share of the image, from 0 to 1.") for edge in _EDGES),
        _leaf("image/object/class/label", np.int64, "The id in label_map.pbtxt. Boxes that have none are not here."),
        _leaf("image/object/class/text", str, "The class's name."),
        _leaf("image/object/area", np.float32, "Width times height, in pixels."),
        _leaf("image/object/is_crowd", np.int64, "1 if the box covers a crowd."),
    ),
    "depth/encoded": (_leaf("depth/values", np.float32, "The stored depth in float32, row by row."),),
}


def decodable(image: ImageFile) -> ImageFile:
    """The image, as PNG with the same pixels unless `tf.io.decode_jpeg` takes it as it is."""
    return image if image.format == "png" or (image.format == "jpeg" and image.channels != 4) else image.as_png()


def is_labelled_image(record: Fields) -> bool:
    """An image with an empty list of boxes is labelled: it shows nothing."""
    return record.get("image") is not None and record.get(BOXES_2D) is not None


def detection_features(flat: Flat, prefix: str) -> Flat:
    """For the datum whose features begin with `prefix`, if it is an image."""
    if f"{prefix}image/encoded" not in flat:
        return {}
    path = flat[f"{prefix}file"].item()
    texts = {
        "image/filename": path,
        "image/source_id": str(int(hashlib.sha256(path.encode()).hexdigest()[:15], 16)),
        "image/key/sha256": hashlib.sha256(flat[f"{prefix}image/encoded"].item()).hexdigest(),
    }
    found = {name: np.array([text], object) for name, text in texts.items()}
    if f"{prefix}{BOXES_2D}/count" in flat:
        found |= _boxes(flat, prefix)
    if f"{prefix}depth/encoded" in flat:
        depth = dense_values(KINDS["depth"], flat[f"{prefix}depth/file"].item(), flat[f"{prefix}depth/encoded"].item())
        found["depth/values"] = depth.astype(np.float32).ravel()
    return found


def _boxes(flat: Flat, prefix: str) -> Flat:
    known = flat[f"{prefix}{BOXES_2D}/contiguous_id"] > 0
    x, y, width, height, label, name, is_crowd = (
        flat[f"{prefix}{BOXES_2D}/{column}"][known]
        for column in ("x", "y", "width", "height", "contiguous_id", "class_name", "iscrowd")
    )
    across, down = flat[f"{prefix}image/width"], flat[f"{prefix}image/height"]
    edges = x / across, (x + width) / across, y / down, (y + height) / down
    return {
        **{f"image/object/bbox/{edge}": values.clip(0, 1) for edge, values in zip(_EDGES, edges, strict=True)},
        "image/object/class/label": label,
        "image/object/class/text": name,
        "image/object/area": width.astype(np.float64) * height,
        "image/object/is_crowd": is_crowd,
    }


def label_map(classes: Mapping[int, str]) -> bytes:
    """A `StringIntLabelMap` in protobuf's text format."""
    names = {number: text_encoding.CEscape(name.encode(), False) for number, name in sorted(classes.items())}
    return "".join(f'item {{\n  id: {number}\n  name: "{name}"\n}}\n' for number, name in names.items()).encode()


def _list_type(leaf: Leaf) -> str:
    return "bytes" if leaf.dtype in _RAW or leaf.dtype.kind == "O" else "float" if leaf.dtype.kind == "f" else "int64"


class Examples:
    """The features of a layout: those of its columns, and those of the Object Detection API for each camera."""

    def __init__(self, layout: Layout) -> None:
        self.root = node("", struct((SPLIT, *layout.table.columns)))
        self.leaves = {leaf.path: leaf for leaf in self.root.leaves()}
        self._cameras = [f"{column}/" if column else "" for column, _ in layout.places()]
        self._cameras = [prefix for prefix in self._cameras if f"{prefix}image/encoded" in self.leaves]
        self._added = {
            prefix + leaf.path: leaf._replace(path=prefix + leaf.path)
            for prefix in self._cameras
            for needed, leaves in DETECTION_LEAVES.items()
            if prefix + needed in self.leaves
            for leaf in leaves
        }
        self._all = self.leaves | self._added
        self._chosen: dict[tuple[str, ...], dict[str, Leaf]] = {}

    def describe(self) -> dict[str, dict[str, object]]:
        """All that it takes to build a parse spec."""
        described = {}
        for path, leaf in self._all.items():
            type_, is_raw = _list_type(leaf), leaf.dtype in _RAW
            repeated = leaf.repeated and not is_raw
            described[path] = {
                "type": type_,
                "repeated": repeated,
                **({} if repeated else {"default": _DEFAULTS[type_]}),
                **({"raw": leaf.dtype.name, "shape": MATRICES.get(path.rpartition("/")[2], (-1,))} if is_raw else {}),
                "doc": leaf.doc,
            }
        return described

    def serialize(self, record: Fields, splits: Iterable[str]) -> Iterator[bytes]:
        """The record once for each split."""
        flat: Flat = {}
        self.root.flatten([record], flat)
        for prefix in self._cameras:
            flat |= {prefix + path: values for path, values in detection_features(flat, prefix).items()}
        example = message_class("tensorflow.Example")()
        features = example.features.feature
        for path, values in flat.items():
            leaf, feature = self._all[path], features[path]
            if leaf.dtype in _RAW:
                feature.bytes_list.value.append(values.astype(leaf.dtype.newbyteorder("<"), copy=False).tobytes())
            elif leaf.dtype.kind == "O":
                feature.bytes_list.value.extend([text.encode() for text in values] if leaf.is_text else values.tolist())
            elif leaf.dtype.kind == "f":
                # Packed floats have the wire form of one bytes value, which spares making a Python float of each.
                packed = message_class("tensorflow.BytesList")(value=[values.astype("<f4").tobytes()])
                feature.float_list.MergeFromString(packed.SerializeToString())
            else:
                feature.int64_list.value.extend(values.astype(np.int64, copy=False).tolist())
        for split in splits:
            features[SPLIT.name].bytes_list.value[:] = [split.encode()]
            yield example.SerializeToString(deterministic=True)

    def parse(self, data: bytes, url: str, columns: tuple[str, ...] | None = None) -> Fields:
        """With `columns`, which are names or paths such as `lidar.pose`, all others are null."""
        leaves = self.leaves if columns is None else self._leaves_under(columns)
        try:
            features = message_class("tensorflow.Example").FromString(data).features.feature
        except DecodeError as error:
            raise DataError("holds a record that is not a tf.train.Example", url) from error
        flat = {}
        for path in features:
            if leaf := leaves.get(path):
                values = getattr(features[path], f"{_list_type(leaf)}_list").value
                if leaf.dtype in _RAW:
                    flat[path] = np.frombuffer(values[0], leaf.dtype.newbyteorder("<")).astype(leaf.dtype)
                else:
                    flat[path] = np.array([text.decode() for text in values] if leaf.is_text else values[:], leaf.dtype)
        return self.root.gather(flat)

    def _leaves_under(self, columns: tuple[str, ...]) -> dict[str, Leaf]:
        if columns not in self._chosen:
            prefixes = tuple(f"{column.replace('.', '/')}/" for column in columns)
            self._chosen[columns] = {
                path: leaf for path, leaf in self.leaves.items() if f"{path}/".startswith(prefixes)
            }
        return self._chosen[columns]
