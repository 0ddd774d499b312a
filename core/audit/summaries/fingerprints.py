"""Perceptual hashes of images, and how those that nearly agree are found without comparing all pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .pictures import SIDE, as_levels

KEPT = 64
RECORD = np.dtype([("hash", "<u4", 8), ("file", "<u4"), ("sample", "<u4"), ("sensor", "<u2")])

_COSINES = np.cos(np.pi * np.outer(np.arange(1, 17), 2 * np.arange(SIDE) + 1) / (2 * SIDE))
_LEAST_DETAIL = 40  # Half of the cosines must be this strong, or noise would decide their signs.
_SCRAMBLE = np.uint32(0x9E3779B1)
_BITS_IN = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(axis=1, dtype=np.uint8)


class ImageDigest(NamedTuple):
    """`file` is a hash of its bytes in hex, and `sensor` the number of its camera in its scene."""

    thumbnail: bytes
    file: str
    sample: int
    sensor: int


class Pair(NamedTuple):
    """The positions of two records, and in how many bits they differ."""

    first: int
    second: int
    bits: int


def fingerprints_of(pictures: Sequence[ImageDigest]) -> bytes:
    """Records of up to `KEPT` images. Their coarsest bits choose them, so two cuts of a drive keep the same ones.

    A hash has the signs of the 16 x 16 lowest cosines of a thumbnail. Encoding a real image again at another size or
    quality changes up to 9 of the 256 bits, and images of different drives differ in 59 or more.
    """
    cosines = _COSINES @ as_levels([picture.thumbnail for picture in pictures]) @ _COSINES.T
    signs = (cosines > 0).reshape(-1, 256)
    records = np.zeros(len(pictures), RECORD)
    # Each of the eight words gets both coarse and fine bits, so that none is the same in all pictures of a road.
    records["hash"] = (
        np.packbits(signs[:, np.argsort(np.arange(256) * 17 // 16 % 8, kind="stable")]).view("<u4").reshape(-1, 8)
    )
    records["file"] = [int(picture.file[:8], 16) for picture in pictures]
    records["sample"] = [picture.sample for picture in pictures]
    records["sensor"] = [picture.sensor for picture in pictures]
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
