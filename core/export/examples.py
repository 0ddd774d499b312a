"""Records as `tf.train.Example`s, written and read without TensorFlow.

An example holds only named lists of plain values, so a struct's fields are `<column>/<field>`, the items of lists are
laid end to end, and `<list>/count` says how many each list has. A null is absent; inside a list it is -1, NaN or empty
instead. Cameras also get the features of the Object Detection API.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, product
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import text_encoding
from google.protobuf.message import DecodeError

from ..columns import INT64, SPLIT, TEXT, Column
from ..dgp.kinds import KINDS
from ..errors import DataError
from ..model.images import ImageFile
from ..model.labels import BOXES_2D
from ..schema import message_class
from .records import MATRICES, Fields, Layout, array_type, cut, dense_values, struct

Flat = dict[str, np.ndarray]

_FLOAT32 = pa.float32()
_EDGES = ("xmin", "xmax", "ymin", "ymax")

# A feature's numbers are 32-bit floats or signed integers, so these go as their little-endian bytes.
_RAW = (np.dtype(np.float64), np.dtype(np.uint64))
_DEFAULTS = {"bytes": "", "int64": -1, "float": 0.0}


class _Feature:
    """A column or field of a plain type. It is `nested` if it lies in a list, and so has a value for each item."""

    def __init__(self, path: str, type_: pa.DataType, doc: str, nested: bool) -> None:
        self.path, self.doc, self.nested = path, doc, nested
        self.dtype, self.null = array_type(type_)
        self.is_text, self.is_raw = type_ == TEXT, self.dtype in _RAW
        self.list_type = "bytes" if self.is_raw else {"O": "bytes", "f": "float"}.get(self.dtype.kind, "int64")
        self.features = [self]

    def flatten(self, values: Sequence[object] | np.ndarray, flat: Flat) -> None:
        if isinstance(values, np.ndarray):
            flat[self.path] = values.astype(self.dtype)
        elif self.nested or values[0] is not None:
            flat[self.path] = np.array([self.null if value is None else value for value in values], self.dtype)

    def gather(self, flat: Flat) -> Any:
        values = flat.get(self.path)
        return values if self.nested or values is None else values.item()

    def write(self, values: np.ndarray, message: Any) -> None:
        """Fills a `tf.train.Feature`."""
        if self.is_raw:
            message.bytes_list.value.append(values.astype(self.dtype.newbyteorder("<"), copy=False).tobytes())
        elif self.list_type == "bytes":
            message.bytes_list.value.extend([text.encode() for text in values] if self.is_text else values.tolist())
        elif self.list_type == "float":
            # Packed floats have the wire form of one bytes value, which spares making a Python float of each.
            packed = message_class("tensorflow.BytesList")(value=[values.astype("<f4").tobytes()])
            message.float_list.MergeFromString(packed.SerializeToString())
        else:
            message.int64_list.value.extend(values.astype(np.int64, copy=False).tolist())

    def read(self, message: Any) -> np.ndarray:
        values = getattr(message, f"{self.list_type}_list").value
        if self.is_raw:
            return np.frombuffer(values[0], self.dtype.newbyteorder("<")).astype(self.dtype)
        return np.array([text.decode() for text in values] if self.is_text else values[:], self.dtype)

    def describe(self) -> dict[str, object]:
        repeated, shape = self.nested and not self.is_raw, MATRICES.get(self.path.rpartition("/")[2], (-1,))
        default = {} if repeated else {"default": _DEFAULTS[self.list_type]}
        raw = {"raw": self.dtype.name, "shape": shape} if self.is_raw else {}
        return {"type": self.list_type, "repeated": repeated, **default, **raw, "doc": self.doc}


class _Struct:
    def __init__(self, path: str, type_: pa.DataType, doc: str, nested: bool) -> None:
        self.nested, self.fields = nested, {}
        for field in type_:
            own_doc = (field.metadata or {}).get(b"doc", b"").decode() or doc
            self.fields[field.name] = _node(f"{path}/{field.name}" if path else field.name, field.type, own_doc, nested)
        self.features: list[_Feature] = [feature for field in self.fields.values() for feature in field.features]

    def flatten(self, values: Sequence[Any], flat: Flat) -> None:
        if self.nested or values[0] is not None:
            rows = [[value.get(name) for name in self.fields] if type(value) is dict else value for value in values]
            columns = zip(*rows, strict=True) if rows else [()] * len(self.fields)
            for field, column in zip(self.fields.values(), columns, strict=True):
                field.flatten(column, flat)

    def gather(self, flat: Flat) -> Any:
        found = {name: field.gather(flat) for name, field in self.fields.items()}
        return found if any(value is not None for value in found.values()) else None


class _List:
    def __init__(self, path: str, type_: pa.DataType, doc: str, nested: bool) -> None:
        self.type, self.nested, self.item = type_, nested, _node(path, type_.value_type, doc, nested=True)
        counted = "For each item of the list around it, the length of this one" if nested else "The list's length"
        is_counted = nested or isinstance(self.item, _Struct)
        self.count = _Feature(f"{path}/count", INT64, f"{counted}; -1 if it is null.", nested) if is_counted else None
        self.features: list[_Feature] = [self.count, *self.item.features] if self.count else self.item.features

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
        return cut(items, flat[self.count.path].tolist(), self.type) if self.nested and self.count else items


def _node(path: str, type_: pa.DataType, doc: str, nested: bool) -> _Feature | _Struct | _List:
    """A column or field. Its `flatten` puts values into its `features`, and `gather` takes them out again."""
    made = _Struct if pa.types.is_struct(type_) else _List if pa.types.is_list(type_) else _Feature
    return made(path, type_, doc, nested)


# By the feature that they are made from. Those under `image/` have the Object Detection API's names.
_DETECTION_COLUMNS = {
    "image/encoded": (
        Column("image/filename", TEXT, "Path from the dataset's root."),
        Column("image/source_id", TEXT, "A whole number from the image's path, as text."),
        Column("image/key/sha256", TEXT, "Of the image's bytes."),
    ),
    f"{BOXES_2D}/count": (
        *(Column(f"image/object/bbox/{edge}", _FLOAT32, "As a share of the image, from 0 to 1.") for edge in _EDGES),
        Column("image/object/class/label", INT64, "The id in label_map.pbtxt. Boxes that have none are not here."),
        Column("image/object/class/text", TEXT, "The class's name."),
        Column("image/object/area", _FLOAT32, "Width times height, in pixels."),
        Column("image/object/is_crowd", INT64, "1 if the box covers a crowd."),
    ),
    "depth/encoded": (Column("depth/values", _FLOAT32, "The stored depth in float32, row by row."),),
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


class Examples:
    """The features of a layout: those of its columns, and those of the Object Detection API for each camera."""

    def __init__(self, layout: Layout) -> None:
        self._root = _Struct("", struct((SPLIT, *layout.table.columns)), "", nested=False)
        self._features = {feature.path: feature for feature in self._root.features}
        self._readable: dict[tuple[str, ...] | None, dict[str, _Feature]] = {None: dict(self._features)}
        prefixes = (f"{column}/" if column else "" for column, _ in layout.places())
        self._cameras = [prefix for prefix in prefixes if f"{prefix}image/encoded" in self._features]
        for prefix, (source, columns) in product(self._cameras, _DETECTION_COLUMNS.items()):
            for name, type_, doc, _ in columns if prefix + source in self._features else ():
                self._features[prefix + name] = _Feature(prefix + name, type_, doc, nested=source != "image/encoded")

    def describe(self) -> dict[str, dict[str, object]]:
        """All that it takes to build a parse spec."""
        return {path: feature.describe() for path, feature in self._features.items()}

    def serialize(self, record: Fields, splits: Iterable[str]) -> Iterator[bytes]:
        """The record once for each split."""
        flat: Flat = {}
        self._root.flatten([record], flat)
        for prefix in self._cameras:
            flat |= {prefix + path: values for path, values in detection_features(flat, prefix).items()}
        example = message_class("tensorflow.Example")()
        messages = example.features.feature
        for path, values in flat.items():
            self._features[path].write(values, messages[path])
        for split in splits:
            messages[SPLIT.name].bytes_list.value[:] = [split.encode()]
            yield example.SerializeToString(deterministic=True)

    def parse(self, data: bytes, url: str, columns: tuple[str, ...] | None = None) -> Fields:
        """With `columns`, which are names or paths such as `lidar.pose`, all others are null."""
        if columns not in self._readable:
            prefixes = tuple(f"{column.replace('.', '/')}/" for column in columns or ())
            self._readable[columns] = {f.path: f for f in self._root.features if f"{f.path}/".startswith(prefixes)}
        try:
            messages = message_class("tensorflow.Example").FromString(data).features.feature
        except DecodeError as error:
            raise DataError("holds a record that is not a tf.train.Example", url) from error
        wanted = self._readable[columns]
        return self._root.gather({path: wanted[path].read(messages[path]) for path in messages if path in wanted})
