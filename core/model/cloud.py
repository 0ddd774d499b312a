"""Lidar and radar points: named channels, each in the type that it was stored in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

XYZ = ("X", "Y", "Z")
VELOCITY = ("V_X", "V_Y", "V_Z")
COVARIANCE = tuple(f"COV_{row}{column}" for row in XYZ for column in XYZ)


class Cloud(NamedTuple):
    """Upper-case channel names in file order, each with a contiguous 1-D array. Points are in the sensor's frame.

    `lacking` names the channels that the scene declares and the file does not have. `encoded` is the file that it
    was read from, and is empty for a cloud that was made.
    """

    channels: dict[str, np.ndarray]
    lacking: tuple[str, ...] = ()
    encoded: bytes = b""

    @property
    def points(self) -> int:
        return len(next(iter(self.channels.values()), ()))

    def has(self, names: Sequence[str]) -> bool:
        return all(name in self.channels for name in names)

    def stack(self, names: Sequence[str] = XYZ) -> np.ndarray:
        """These channels as N x len(names), in float64."""
        stacked = np.empty((self.points, len(names)))
        for column, name in enumerate(names):
            stacked[:, column] = self.channels[name]
        return stacked
