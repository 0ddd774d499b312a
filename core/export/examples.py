"""Records as `tf.train.Example`s, written and read without TensorFlow."""

from collections.abc import Iterable, Iterator

import numpy as np
from google.protobuf.message import DecodeError

from ..columns import SPLIT
from ..errors import DataError
from ..schema import message_class
from .arrays import Fields
from .flat import Flat, Leaf, node
from .object_detection import DETECTION_LEAVES, detection_features
from .records import MATRICES, Layout, struct

# A feature's numbers are 32-bit floats or signed integers, so these go as their little-endian bytes.
_RAW = (np.dtype(np.float64), np.dtype(np.uint64))
_DEFAULTS = {"bytes": "", "int64": -1, "float": 0.0}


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
