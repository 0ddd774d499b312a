"""The files that hold lidar and radar points."""

from collections.abc import Sequence

import numpy as np

from .. import limits
from ..arrays import read_array
from ..content import require_content
from ..errors import DataError
from ..model.cloud import XYZ, Cloud
from ..storage import urls
from .ply import read_ply

_NUMPY_STARTS = (b"PK", b"\x93NUMPY")
_UNREAD_FORMATS = {
    ".bin": "a headerless .bin cloud, which does not say its number type or its channels",
    ".pcd": "a PCD cloud, which DGP does not allow",
    ".las": "a LAS cloud, which DGP does not allow",
    ".laz": "a LAZ cloud, which DGP does not allow",
}
_SYNONYMS = {"RING_ID": "RING", "TIMESTAMPS": "TIMESTAMP", "RED": "R", "GREEN": "G", "BLUE": "B"}


def read_cloud(data: bytes, url: str, declared: Sequence[str] = ()) -> Cloud:
    """Reads .npz, .npy or .ply. A structured file names its own channels, and a plain one takes the `declared` names.

    Columns beyond those are `CHANNEL_<position>`. With nothing declared, the first three are X, Y and Z.
    """
    array = _array(data, url)
    if array.shape == (0,) and not array.dtype.names:
        array = array.reshape(0, len(declared or XYZ))
    if array.dtype.names and array.ndim and array.size == len(array):
        limits.require_cloud_size(len(array), len(array.dtype.names), url)
        names, columns = (
            array.dtype.names,
            [array[name].reshape(len(array), *array.dtype[name].shape) for name in array.dtype.names],
        )
    elif array.ndim == 2 and not array.dtype.names and array.shape[1]:
        limits.require_cloud_size(len(array), array.shape[1], url)
        names = [*(declared or XYZ), *(f"CHANNEL_{n}" for n in range(len(declared or XYZ), array.shape[1]))]
        columns = list(array.T)
    else:
        raise DataError(f"holds an array of shape {array.shape}, not one row of channels for each point", url)
    channels = {}
    for name, column in zip(names, columns, strict=False):
        if column.dtype.kind not in "biuf" or column.dtype.itemsize > 8 or column.ndim != 1:
            raise DataError(f"has a channel {name} of type {column.dtype}, not of single numbers", url)
        name = _channel_name(name)
        name = f"CHANNEL_{len(channels)}" if name in channels else name
        channels[name] = np.ascontiguousarray(column, column.dtype.newbyteorder("="))
    return Cloud(channels, tuple(name for name in declared if _channel_name(name) not in channels), data)


def _array(data: bytes, url: str) -> np.ndarray:
    require_content(data, url)
    suffix = urls.suffix(url)
    if suffix in _UNREAD_FORMATS and not data.startswith(_NUMPY_STARTS):
        raise DataError(f"is {_UNREAD_FORMATS[suffix]}; save it as .npz, .npy or .ply", url)
    return read_ply(data, url) if suffix == ".ply" else read_array(data, url, "data")


def _channel_name(stored: str) -> str:
    name = stored.upper().removeprefix("SCALAR_")  # CloudCompare puts this before all but coordinates and colours.
    return _SYNONYMS.get(name, name)
