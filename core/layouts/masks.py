"""From the raw class ids of a mask to the ids that training uses."""

from collections.abc import Mapping

import numpy as np

from ..model.ontology import VOID

_LARGEST_TABLE = 1 << 16


def renumber(raw: np.ndarray, contiguous: Mapping[int, int]) -> np.ndarray:
    """An id that has no contiguous one becomes void. The result is uint8 unless the ids need more."""
    dtype = np.min_scalar_type(max([VOID, *contiguous.values()]))
    is_small = (largest := int(raw.max(initial=0))) < _LARGEST_TABLE
    ids, places = (np.arange(largest + 1), raw) if is_small else np.unique(raw, return_inverse=True)
    return np.array([contiguous.get(number, VOID) for number in ids.tolist()], dtype)[places].reshape(raw.shape)
