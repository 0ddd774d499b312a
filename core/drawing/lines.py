"""The geometry of what is drawn. `Lines` are N x 2 x D: the two ends of each straight piece."""

import math

import numpy as np

from ..model.camera import Camera
from ..model.objects import BOX_EDGES, Box2D, Box3D

Lines = np.ndarray

NEAR = 0.01  # Metres in front of a camera's plane, where lines are cut.
_PIECE = math.radians(2)
_EDGES = np.array(BOX_EDGES)


def chain(vertices: np.ndarray, closed: bool = False) -> Lines:
    ends = np.roll(vertices, -1, axis=0)
    return np.stack([vertices, ends], axis=1)[: None if closed else -1]


def rectangle(box: Box2D) -> Lines:
    left, top, right, bottom = box.edges
    return chain(np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float64), closed=True)


def wireframe(box: Box3D) -> Lines:
    """The twelve edges, and a line on the floor from the middle to the front, which shows the heading."""
    corners = box.corners
    heading = [corners[[2, 3, 6, 7]].mean(axis=0), corners[[2, 3]].mean(axis=0)]
    return np.concatenate([corners[_EDGES], [heading]])


@np.errstate(all="ignore")
def clipped(lines: Lines, axis: int, low: float, high: float = math.inf) -> Lines:
    """The parts that lie between two bounds on one axis. Lines that are not finite are dropped."""
    along = lines[:, :, axis]
    lines = lines[np.isfinite(lines).all(axis=(1, 2)) & (along.max(axis=1) >= low) & (along.min(axis=1) <= high)]
    along, step = lines[:, :, axis], lines[:, 1:] - lines[:, :1]
    moved = np.nan_to_num((along.clip(low, high) - along) / step[:, :, axis])
    return lines + moved[:, :, None] * step


def _pieces(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For lines that are cut into so many pieces each: every piece's line, and its two ends, from 0 to 1."""
    owners = np.repeat(np.arange(len(counts)), counts)
    starts = np.arange(len(owners)) - np.repeat(np.cumsum(counts) - counts, counts)
    return owners, np.column_stack([starts, starts + 1]) / counts[owners, None]


def pixels_of(points: np.ndarray, lens: Camera) -> np.ndarray:
    """Where a camera sees N x 3 points, from its image's corner: a lens counts from the first pixel's centre."""
    return lens.project(points) + 0.5


@np.errstate(all="ignore")
def through_lens(lines: Lines, lens: Camera) -> Lines:
    """Lines in a camera's frame, as it sees them: cut at its plane, and in pieces of equal angle, since lenses bend."""
    rays = clipped(lines, 2, NEAR)
    rays = rays / np.linalg.norm(rays, axis=2, keepdims=True)
    angles = np.nan_to_num(np.arccos((rays[:, 0] * rays[:, 1]).sum(axis=1).clip(-1, 1)))
    owners, shares = _pieces(np.ceil(angles / _PIECE).astype(int).clip(1))
    # Spherical interpolation. A ray's length does not matter, and `sinc` keeps it right for an angle of 0.
    before, after = (share * np.sinc(share * angles[owners, None] / math.pi) for share in (1 - shares, shares))
    points = before[..., None] * rays[owners, :1] + after[..., None] * rays[owners, 1:]
    pixels = pixels_of(points, lens).reshape(-1, 2, 2)
    return pixels[np.isfinite(pixels).all(axis=(1, 2))]


def from_above(places: np.ndarray) -> np.ndarray:
    """Points or lines in the vehicle's frame, as (right, down) on a picture in which ahead is up."""
    return -places[..., 1::-1]


def dashes(lines: Lines, period: float) -> Lines:
    steps = lines[:, 1] - lines[:, 0]
    owners, shares = _pieces(np.rint(np.linalg.norm(steps, axis=1) / period).astype(int).clip(1))
    shares = shares @ np.array([[0.8, 0.2], [0.2, 0.8]])
    return lines[owners, :1] + shares[..., None] * steps[owners, None]
