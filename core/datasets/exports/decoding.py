"""From a datum's columns, as any layout and format gives them, to NumPy arrays."""

import numpy as np

from ...export.arrays import Fields, cloud_arrays, unread_arrays
from ...export.masks import dense_values
from ...export.records import CLOUDS, MATRICES, DatumColumns, kind_of_label
from ...model.camera import DISTORTION, SparseDepth
from ...model.images import read_image
from .fields import IDENTITY, POINT_FIELDS, Wanted

_AGES = "accumulation_offset_t"


def _cloud_row(columns: Fields) -> Fields:
    """`other_channels` as the list of structs that it was."""
    others = columns["other_channels"]
    return columns | {
        "other_channels": [dict(zip(others, row, strict=True)) for row in zip(*others.values(), strict=True)]
    }


def decode_datum(row: Fields, columns: DatumColumns, wanted: Wanted = None) -> Fields:
    """`row` is as either format's reader gives it: see `arrays`. It needs only the columns of the wanted fields."""

    def wants(field: str) -> bool:
        return wanted is None or field in wanted

    type_, path = row["sensor_type"], row["file"]
    datum = {name: row[name] for name in IDENTITY}
    for name, shape in MATRICES.items():
        if wants(name) and (name != "intrinsics" or type_ == "image"):
            datum[name] = None if row[name] is None else row[name].reshape(shape)
    content = row.get(type_)
    if type_ == "image":
        if wants("distortion"):
            stored = row["distortion"]
            datum["distortion"] = None if stored is None else dict(zip(DISTORTION, stored.tolist(), strict=True))
        if wants("rgb"):
            datum["rgb"] = content and np.require(read_image(content["encoded"], path).rgb(), requirements="W")
        if wants("generated_depth") and "generated_depth" in row:
            datum["generated_depth"] = row["generated_depth"] and SparseDepth(**row["generated_depth"]).dense()
    if type_ in CLOUDS:
        if any(map(wants, POINT_FIELDS)):
            arrays = cloud_arrays(CLOUDS[type_].cloud(_cloud_row(content)), wants) if content else unread_arrays(type_)
            datum |= {name: array for name, array in arrays.items() if wants(name)}
        if wants(_AGES) and _AGES in row:
            datum[_AGES] = row[_AGES]
    elif wants("encoded"):
        datum["encoded"] = content and content["encoded"]
    for label in filter(wants, columns.labels):
        kind, found = kind_of_label(label), row[columns.labels[label]]
        if found and kind.decode:
            encoded = found["encoded"]
            found["values"] = encoded and dense_values(kind, found["file"], encoded, found.get("classes"))
        datum[label] = found
    return datum
