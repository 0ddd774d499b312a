"""The model to DGP's files. Everything here gives paths and bytes, which depend on the content alone."""

from .dataset import DATASET_JSON, DatasetInfo, ListedScene, encode_dataset
from .labels import dense_labels, object_labels, opaque_labels, with_unknown_fields
from .messages import Encoded, text_metadata
from .payloads import encode_image
from .sample import SampleEntry, encode_sample
from .scene import SceneEntry, encode_scene

__all__ = [
    "DATASET_JSON",
    "DatasetInfo",
    "Encoded",
    "ListedScene",
    "SampleEntry",
    "SceneEntry",
    "dense_labels",
    "encode_dataset",
    "encode_image",
    "encode_sample",
    "encode_scene",
    "object_labels",
    "opaque_labels",
    "text_metadata",
    "with_unknown_fields",
]
