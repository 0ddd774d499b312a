"""The model to DGP's files. Everything here gives paths and bytes, which depend on the content alone."""

from .labels import dense_labels, object_labels, opaque_labels, with_unknown_fields
from .messages import Encoded, text_metadata
from .sample import SampleEntry, encode_image, encode_sample
from .scene import DATASET_JSON, DatasetInfo, ListedScene, SceneEntry, encode_dataset, encode_scene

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
