"""Sums up an image in a few statistics and a perceptual hash, and finds the hashes that nearly agree."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import deflate
import msgspec
import numpy as np

SIDE = 32

_SAMPLED_SIDE = 96
_LINES = 12
_EDGE_REACH = 16
_LEAST_EDGE = 24
_WHITE = 250
_LEAST_SATURATION = 12

KEPT = 64
RECORD = np.dtype([("hash", "<u4", 8), ("file", "<u4"), ("sample", "<u4"), ("sensor", "<u2")])

_COSINES = np.cos(np.pi * np.outer(np.arange(1, 17), 2 * np.arange(SIDE) + 1) / (2 * SIDE))
_LEAST_DETAIL = 40  # Half of the cosines must be this strong, or noise would decide their signs.
_SCRAMBLE = np.uint32(0x9E3779B1)
_BITS_IN = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1, dtype=np.uint8)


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


def subsample(pixels: np.ndarray) -> tuple[np.ndarray, int]:
    """From H x W x 3 contiguous bytes, about 128 x 128 green pixels and a checksum of about 64 whole rows.

    Both read the same rows, since fetching those is most of the cost. Green is the same in RGB and BGR.
    """
    down, across = (max(size // (4 * SIDE), 1) for size in pixels.shape[:2])
    rows = pixels[down // 2 :: down]
    return np.ascontiguousarray(rows[:, across // 2 :: across, 1]), checksum_of(rows[:: max(len(rows) // 64, 1)])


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


def as_levels(thumbnails: Sequence[bytes]) -> np.ndarray:
    """N x 32 x 32."""
    return np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE).astype(np.float64)


def changed_share(before: bytes, after: bytes) -> float:
    """How many of the 16 blocks of a view show something else, beyond noise and a change of exposure."""
    blocks = as_levels([before, after]).reshape(2, 4, SIDE // 4, 4, SIDE // 4).swapaxes(2, 3).reshape(2, 16, -1)
    first, second = blocks / (blocks.mean(axis=2, keepdims=True) + 16)
    return float(np.mean((first - second).std(axis=1) > 0.02))


class Pair(NamedTuple):
    """The positions of two records, and in how many bits they differ."""

    first: int
    second: int
    bits: int


def fingerprints_of(
    thumbnails: Sequence[bytes], file_hashes: Sequence[str], samples: Sequence[int], cameras: Sequence[int]
) -> bytes:
    """Packed records of up to `KEPT` images. They are chosen by content, so two cuts of a drive keep the same ones.

    A hash has the signs of the 16 x 16 lowest cosines of a thumbnail. Encoding a real image again at another size or
    quality changes up to 9 of the 256 bits, and images of different drives differ in 59 or more.
    """
    cosines = _COSINES @ as_levels(thumbnails) @ _COSINES.T
    signs = (cosines > 0).reshape(-1, 256)
    records = np.zeros(len(thumbnails), RECORD)
    # Each of the eight words gets both coarse and fine bits, so that none is the same in all pictures of a road.
    interleaved = np.argsort(np.arange(256) * 17 // 16 % 8, kind="stable")
    records["hash"] = np.packbits(signs[:, interleaved]).view("<u4").reshape(-1, 8)
    records["file"] = [int(digest[:8], 16) for digest in file_hashes]
    records["sample"], records["sensor"] = samples, cameras
    detailed = np.count_nonzero(np.abs(cosines) >= _LEAST_DETAIL, axis=(1, 2)) >= 128
    keys = np.packbits(cosines[:, :4, :8] > 0).view("<u4") * _SCRAMBLE
    _, firsts = np.unique(keys[detailed], return_index=True)
    order = np.concatenate([firsts, np.setdiff1d(np.arange(np.count_nonzero(detailed)), firsts)])
    return records[detailed][order[:KEPT]].tobytes()


def _shared_in_order(words: np.ndarray) -> np.ndarray:
    """The positions of the words that occur more than once, by word and then by position."""
    packed = np.sort(words.astype(np.int64) << 32 | np.arange(len(words)))
    repeats = np.flatnonzero(np.diff(packed >> 32) == 0)
    return packed[np.union1d(repeats, repeats + 1)] & 0xFFFFFFFF


def near_pairs(hashes: np.ndarray, groups: np.ndarray, max_bits: int, *, forwards: bool) -> list[Pair]:
    """Pairs of different groups, from N x 8 words. Hashes that differ in few bits nearly always share a whole word.

    Among those that share one, each is paired with the last near hash of an earlier group, or with `forwards` of a
    later group. So every hash that has a match gets one, and yet the pairs stay few. `groups` must be in order.
    """
    found: set[Pair] = set()
    for words in hashes.T:
        order = _shared_in_order(words)
        word = words[order].astype(np.int64) << 30
        word_and_group, side = word | groups[order], "right" if forwards else "left"
        of_word, of_group = (np.searchsorted(keys, keys, side) for keys in (word, word_and_group))
        lowest, tried = (of_group, of_word - 1) if forwards else (of_word, of_group - 1)
        unpaired = np.flatnonzero(tried >= lowest)
        while len(unpaired):
            firsts, seconds = np.sort([order[unpaired], order[tried[unpaired]]], axis=0)
            bits = _BITS_IN[(hashes[firsts] ^ hashes[seconds]).view(np.uint8)].sum(axis=1)
            near = bits <= max_bits
            found.update(map(Pair, firsts[near].tolist(), seconds[near].tolist(), bits[near].tolist()))
            tried[unpaired] -= 1
            unpaired = unpaired[~near & (tried[unpaired] >= lowest[unpaired])]
    return sorted(found)
