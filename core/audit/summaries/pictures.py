"""What an image looks like, in a few numbers. They are taken from a small share of its pixels."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple, Self

import deflate
import msgspec
import numpy as np
from PIL import Image

SIDE = 32

_SAMPLED_SIDE = 96
_LINES = 12
_EDGE_REACH = 16
_LEAST_EDGE = 24
_WHITE = 250
_LEAST_SATURATION = 12


class ImageStatistics(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """`level` is the mean of 255, and `burnt` the share of the pixels that are at the top of the scale.

    `edge_width` is how many pixels the strongest edges take to rise, from 1 to 16; it is 0 if there are none.
    The rest do not change with the colour of the light. `sky_blue` is by how much the top third is bluer than the
    bottom third. `yellow` and `teal` are the shares of the pixels with those hues, once the road is made grey.
    """

    level: float
    burnt: float
    edge_width: float
    sky_blue: float
    yellow: float
    teal: float


def _spaced(size: int, most: int) -> np.ndarray:
    count = min(size, most)
    return (2 * np.arange(count) + 1) * size // (2 * count)


class Subsample(NamedTuple):
    """What is kept of an image's pixels: about 128 x 128 of its green ones, and a checksum of about 64 whole rows.

    Green has most of the light, and is the same in RGB and BGR.
    """

    green: np.ndarray
    checksum: int

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """From H x W x 3 contiguous bytes. Both parts read the same rows, since fetching those is most of the cost."""
        down, across = (max(size // (4 * SIDE), 1) for size in pixels.shape[:2])
        rows = pixels[down // 2 :: down]
        green = np.ascontiguousarray(rows[:, across // 2 :: across, 1])
        return cls(green, checksum_of(rows[:: max(len(rows) // 64, 1)]))

    def thumbnail(self) -> bytes:
        """32 x 32 bytes."""
        return Image.fromarray(self.green).resize((SIDE, SIDE), Image.Resampling.BOX).tobytes()


def checksum_of(arrays: Iterable[np.ndarray]) -> int:
    checksum = 0
    for values in arrays:
        checksum = deflate.crc32(values.data, checksum)
    return checksum


def _edge_width(pixels: np.ndarray) -> float:
    """The greatest rise over 16 pixels against the greatest over one, which exposure and contrast do not change."""
    lines = pixels[_spaced(len(pixels), _LINES), :, 1].astype(np.int16)
    rises = np.abs(lines[:, _EDGE_REACH:] - lines[:, :-_EDGE_REACH]).max(axis=1, initial=0)
    steps = np.abs(lines[:, 1:] - lines[:, :-1]).max(axis=1, initial=0)
    strong = rises >= _LEAST_EDGE
    return max(float(rises[strong].sum() / steps[strong].sum()), 1.0) if strong.any() else 0.0


def image_statistics_of(pixels: np.ndarray) -> ImageStatistics:
    """From H x W x 3 bytes."""
    rows, columns = (_spaced(size, _SAMPLED_SIDE) for size in pixels.shape[:2])
    planes = pixels.take(rows, 0).take(columns, 1).transpose(2, 0, 1).astype(np.float32, order="C")
    height, third, size = len(rows), max(len(rows) // 3, 1), len(rows) * len(columns)
    top, bottom = (np.log(part.sum(axis=(1, 2)) + 1) for part in (planes[:, :third], planes[:, -third:]))
    road = planes[:, height * 3 // 5 : height * 9 // 10 + 1, ::3].reshape(3, -1) + 1
    red, green, blue = planes * np.sort(road[1] / road)[:, road.shape[1] // 2, None, None]
    warmth = red - blue
    # Yellow and yellow-green have as much green as red, and little blue. Teal is their mirror image.
    greenish = 4 * (np.maximum(red, blue) - green) < np.abs(warmth)
    return ImageStatistics(
        level=float(green.sum() / size),
        burnt=int(np.count_nonzero(green >= _WHITE)) / size,
        edge_width=_edge_width(pixels),
        sky_blue=float((top[2] - top[0]) - (bottom[2] - bottom[0])),
        yellow=int(np.count_nonzero(greenish & (warmth >= _LEAST_SATURATION))) / size,
        teal=int(np.count_nonzero(greenish & (warmth <= -_LEAST_SATURATION))) / size,
    )


def median_statistics(image_statistics: Sequence[ImageStatistics]) -> ImageStatistics:
    """The median of each figure."""
    return ImageStatistics(*map(median, zip(*map(msgspec.structs.astuple, image_statistics), strict=True)))


def as_levels(thumbnails: Sequence[bytes]) -> np.ndarray:
    """N x 32 x 32."""
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE).astype(np.float64)


def changed_share(before: bytes, after: bytes) -> float:
    """How many of the 16 blocks of a view show something else, beyond noise and a change of exposure."""
    blocks = as_levels([before, after]).reshape(2, 4, SIDE // 4, 4, SIDE // 4).swapaxes(2, 3).reshape(2, 16, -1)
    first, second = blocks / (blocks.mean(axis=2, keepdims=True) + 16)
    return float(np.mean((first - second).std(axis=1) > 0.02))
