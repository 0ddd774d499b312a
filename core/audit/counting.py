"""Counts the points in many boxes at once."""

import numpy as np

from ..dgp.clouds import Cloud

_MOST_PAIRS = 1 << 21
_MARGIN = 1e-4  # Points on a face count, whatever rounding did to them.


def _rotations(quaternions: np.ndarray) -> np.ndarray:
    """Nine rows of N numbers, from N x 4."""
    w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    return 2 * np.array(
        [
            *(0.5 - y * y - z * z, x * y - w * z, x * z + w * y),
            *(x * y + w * z, 0.5 - x * x - z * z, y * z - w * x),
            *(x * z - w * y, y * z + w * x, 0.5 - x * x - y * y),
        ]
    )


@np.errstate(all="ignore")
def count_inside(cloud: Cloud, boxes: np.ndarray) -> np.ndarray:
    """`boxes` is N x 10: centre, quaternion and size. Only the points within a box's span of x are tried against it."""
    rotations = _rotations(boxes[:, 3:7]).T.reshape(-1, 3, 3)
    halves = boxes[:, 7:] / 2 + _MARGIN
    reach = np.einsum("nij,nj->ni", np.abs(rotations), halves)
    xs, ys, zs = (cloud.channels[axis] for axis in "XYZ")
    order = np.argsort(xs)
    sorted_xs, sorted_ys = xs[order], ys[order]
    starts = np.searchsorted(sorted_xs, boxes[:, 0] - reach[:, 0])
    spans = np.maximum(np.searchsorted(sorted_xs, boxes[:, 0] + reach[:, 0], "right") - starts, 0)
    counts = np.zeros(len(boxes), np.int64)
    batches = np.cumsum(spans) // _MOST_PAIRS
    for batch in np.split(np.arange(len(boxes)), np.flatnonzero(np.diff(batches)) + 1):
        sizes = spans[batch]
        tried = np.arange(sizes.sum()) + np.repeat(starts[batch] - (np.cumsum(sizes) - sizes), sizes)
        near = np.abs(sorted_ys[tried] - np.repeat(boxes[batch, 1], sizes)) <= np.repeat(reach[batch, 1], sizes)
        owners, points = np.repeat(batch, sizes)[near], order[tried[near]]
        offsets = np.stack([xs[points], ys[points], zs[points]], axis=1) - boxes[owners, :3]
        inside = (np.abs(np.einsum("ni,nij->nj", offsets, rotations[owners])) <= halves[owners]).all(axis=1)
        counts += np.bincount(owners[inside], minlength=len(boxes))
    return counts
