"""From a datum's columns, as any layout and format gives them, to NumPy arrays."""

import numpy as np

from ..errors import MissingFileError
from ..model.camera import DISTORTION, SparseDepth
from ..model.images import read_image
from ..model.labels import Kind, LabelFile
from ..model.ontology import Ontology, OntologyClass
from .arrays import Fields
from .masks import renumber
from .records import CLOUDS, MATRICES, DatumColumns, kind_of_label
from .sweeps import cloud_arrays, unread_arrays


def _no_companion(url: str) -> bytes:
    raise MissingFileError(path=url)


def dense_values(kind: Kind, path: str, encoded: bytes, classes: Fields | None = None) -> np.ndarray:
    """A dense file's array. A semantic one needs its `classes` column, and gets contiguous ids."""
    assert kind.decode
    contiguous = {}
    if classes and kind.numbering == "semantic":
        pairs = zip(classes["class_id"].tolist(), classes["contiguous_id"].tolist(), strict=True)
        contiguous = {raw: number for raw, number in pairs if number >= 0}
    ontology = Ontology(OntologyClass(raw, "", False, "", (0, 0, 0)) for raw in contiguous)
    values = kind.decode(LabelFile(path, encoded, ontology, _no_companion, [])).values
    return renumber(values, contiguous) if kind.numbering == "semantic" else np.require(values, requirements="W")


def _cloud_row(columns: Fields) -> Fields:
    """`other_channels` as the list of structs that it was."""
    others = columns["other_channels"]
    return columns | {
        "other_channels": [dict(zip(others, row, strict=True)) for row in zip(*others.values(), strict=True)]
    }


def decode_datum(row: Fields, columns: DatumColumns) -> Fields:
    """`row` is as either format's reader gives it: see `arrays`."""
    type_, path = row["sensor_type"], row["file"]
    datum = {name: row[name] for name in ("sensor", "sensor_type", "timestamp", "file")}
    for name, shape in MATRICES.items():
        if name != "intrinsics" or type_ == "image":
            datum[name] = None if row[name] is None else row[name].reshape(shape)
    content = row.get(type_)
    if type_ == "image":
        stored = row["distortion"]
        datum["distortion"] = None if stored is None else dict(zip(DISTORTION, stored.tolist(), strict=True))
        datum["rgb"] = content and np.require(read_image(content["encoded"], path).rgb(), requirements="W")
        if "generated_depth" in row:
            datum["generated_depth"] = row["generated_depth"] and SparseDepth(**row["generated_depth"]).dense()
    if type_ not in CLOUDS:
        datum["encoded"] = content and content["encoded"]
    elif content:
        datum |= cloud_arrays(CLOUDS[type_].cloud(_cloud_row(content)))
        datum |= {name: row[name] for name in ["accumulation_offset_t"] if name in row}
    else:
        datum |= unread_arrays(type_)
    for label, column in columns.labels.items():
        kind, found = kind_of_label(label), row[column]
        if found and kind.decode:
            encoded = found["encoded"]
            found["values"] = encoded and dense_values(kind, found["file"], encoded, found.get("classes"))
        datum[label] = found
    return datum
