"""A camera frame in the form that TensorFlow's decoders and its Object Detection API take."""

import hashlib
from collections.abc import Mapping

import numpy as np
from google.protobuf import text_encoding

from ..dgp.kinds import KINDS
from ..model.images import ImageFile
from ..model.labels import BOXES_2D
from .arrays import Fields
from .flat import Flat, Leaf
from .masks import dense_values

_EDGES = ("xmin", "xmax", "ymin", "ymax")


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
