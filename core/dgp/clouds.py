"""Lidar and radar points: named channels, each in the type that it was stored in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Npz, read_npy
from ..errors import DataError
from ..storage import urls
from .ply import read_ply

XYZ = ("X", "Y", "Z")
MOST_CHANNELS = 256
_SYNONYMS = {"RING_ID": "RING", "TIMESTAMPS": "TIMESTAMP", "RED": "R", "GREEN": "G", "BLUE": "B"}


class Cloud(NamedTuple):
    """Upper-case channel names in file order, each with a contiguous 1-D array. Points are in the sensor's frame."""

    channels: dict[str, np.ndarray]

    @property
    def points(self) -> int:
        return len(next(iter(self.channels.values()), ()))

    def stack(self, names: Sequence[str] = XYZ) -> np.ndarray:
        """These channels as N x len(names), in float64."""
        stacked = np.empty((self.points, len(names)))
        for column, name in enumerate(names):
            stacked[:, column] = self.channels[name]
        return stacked


def read_cloud(data: bytes, url: str, declared: Sequence[str] = ()) -> Cloud:
    """Reads .npz, .npy or .ply. A structured file names its own channels, and a plain one takes the `declared` names.

    Columns beyond those are `CHANNEL_<position>`. With nothing declared, the first three are X, Y and Z.
    """
    match urls.suffix(url):
        case ".ply":
            array = read_ply(data, url)
        case ".npy":
            array = read_npy(data, url)
        case _:
            array = Npz(data, url).first_of("data")
    if array.shape == (0,) and not array.dtype.names:
        array = array.reshape(0, len(declared or XYZ))
    if array.dtype.names and array.ndim and array.size == len(array):
        names, columns = (
            array.dtype.names,
            [array[name].reshape(len(array), *array.dtype[name].shape) for name in array.dtype.names],
        )
    elif array.ndim == 2 and not array.dtype.names and 0 < array.shape[1] <= MOST_CHANNELS:
        names = [*(declared or XYZ), *(f"CHANNEL_{n}" for n in range(len(declared or XYZ), array.shape[1]))]
        columns = list(array.T)
    else:
        raise DataError(f"holds an array of shape {array.shape}, not one row of channels for each point", url)
    channels = {}
    for name, column in zip(names, columns, strict=False):
        if column.dtype.kind not in "biuf" or column.dtype.itemsize > 8 or column.ndim != 1:
            raise DataError(f"has a channel {name} of type {column.dtype}, not of single numbers", url)
        name = _SYNONYMS.get(name.upper(), name.upper())
        name = f"CHANNEL_{len(channels)}" if name in channels else name
        channels[name] = np.ascontiguousarray(column, column.dtype.newbyteorder("="))
    return Cloud(channels)
