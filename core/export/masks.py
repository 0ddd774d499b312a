"""From the raw class ids of a mask to the ids that training uses."""

from collections.abc import Mapping

import numpy as np

from ..errors import MissingFileError
from ..model.labels import Kind, LabelFile
from ..model.ontology import VOID, Ontology, OntologyClass
from .arrays import Fields

_LARGEST_TABLE = 1 << 16


def renumber(raw: np.ndarray, contiguous: Mapping[int, int]) -> np.ndarray:
    """An id that has no contiguous one becomes void. The result is uint8 unless the ids need more."""
    dtype = np.min_scalar_type(max([VOID, *contiguous.values()]))
    is_small = (largest := int(raw.max(initial=0))) < _LARGEST_TABLE
    ids, places = (np.arange(largest + 1), raw) if is_small else np.unique(raw, return_inverse=True)
    return np.array([contiguous.get(number, VOID) for number in ids.tolist()], dtype)[places].reshape(raw.shape)


def no_companion(url: str) -> bytes:
    """For a label file that is given as bytes, and so has no other file beside it."""
    raise MissingFileError(path=url)


def dense_values(kind: Kind, path: str, encoded: bytes, classes: Fields | None = None) -> np.ndarray:
    """A dense file's array. A semantic one needs its `classes` column, and gets contiguous ids."""
    assert kind.decode
    contiguous = {}
    if classes and kind.numbering == "semantic":
        pairs = zip(classes["class_id"].tolist(), classes["contiguous_id"].tolist(), strict=True)
        contiguous = {raw: number for raw, number in pairs if number >= 0}
    ontology = Ontology(OntologyClass(raw, "", False, "", (0, 0, 0)) for raw in contiguous)
    values = kind.decode(LabelFile(path, encoded, ontology, no_companion, [])).values
    return renumber(values, contiguous) if kind.numbering == "semantic" else np.require(values, requirements="W")
