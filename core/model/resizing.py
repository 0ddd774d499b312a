"""What becomes of an image's labels when it is resized."""

from math import floor
from typing import NamedTuple

import msgspec
import numpy as np

from .camera import SparseDepth
from .changes import Size
from .objects import Box2D, Figure, Vertex


class Resizing(NamedTuple):
    """From one size of image to another. As in `Camera.resized`, a pixel's centre is at whole numbers."""

    stored: Size
    new: Size

    @property
    def across(self) -> float:
        return self.new.width / self.stored.width

    @property
    def down(self) -> float:
        return self.new.height / self.stored.height

    def box(self, box: Box2D) -> Box2D:
        """Its edges lie between pixels, so they only scale. A box that had a width and a height keeps some."""
        x, width = _scaled_side(box.x, box.width, self.across)
        y, height = _scaled_side(box.y, box.height, self.down)
        if box.area == box.width * box.height:
            area = width * height
        else:  # That of the object's mask, or 0 for none.
            area = box.area and max(1, round(box.area * self.across * self.down))
        return msgspec.structs.replace(box, x=x, y=y, width=width, height=height, area=area)

    def figure(self, figure: Figure) -> Figure:
        """Each vertex goes to the pixel that holds its old pixel's centre."""
        across, down = self.across, self.down
        vertices = (Vertex(floor((x + 0.5) * across), floor((y + 0.5) * down)) for x, y, _ in figure.vertices)
        return msgspec.structs.replace(figure, vertices=tuple(vertices))

    def mask(self, ids: np.ndarray) -> np.ndarray:
        """Each pixel takes the value under its centre. A mask of another size than its image stays in proportion."""
        height, width = self.shape(ids)
        rows = _rescaled(np.arange(height), height, ids.shape[0])
        columns = _rescaled(np.arange(width), width, ids.shape[1])
        # In this order, the array in between is no larger than the stored one or the new one.
        return ids[rows][:, columns] if height <= len(ids) else ids[:, columns][rows]

    def depth(self, depth: np.ndarray) -> np.ndarray:
        """No value is averaged. A sparse map keeps the nearest return in each pixel, and a dense one is like a mask."""
        has_return = np.isfinite(depth) & (depth > 0)
        if _is_dense(has_return):
            return self.mask(depth)
        height, width = self.shape(depth)
        rows, columns = np.nonzero(has_return)
        places = _rescaled(rows, depth.shape[0], height), _rescaled(columns, depth.shape[1], width)
        nearest = np.full((height, width), np.inf)
        np.minimum.at(nearest, places, depth[rows, columns])
        return np.where(np.isfinite(nearest), nearest, 0).astype(depth.dtype)

    def generated_depth(self, depth: SparseDepth) -> SparseDepth:
        """For depth that was projected at the stored size. Each return goes where a stored map's would."""
        rows, columns = np.divmod(depth.pixels, depth.width)
        places = _rescaled(columns, depth.width, self.new.width), _rescaled(rows, depth.height, self.new.height)
        return SparseDepth.nearest(np.column_stack(places), depth.values, self.new.height, self.new.width)

    def shape(self, values: np.ndarray) -> tuple[int, int]:
        """The new height and width of a mask or a depth map."""
        return max(1, round(values.shape[0] * self.down)), max(1, round(values.shape[1] * self.across))


def _scaled_side(start: int, length: int, scale: float) -> tuple[int, int]:
    first, last = round(start * scale), round((start + length) * scale)
    if length > 0 and first == last:
        return floor((start + length / 2) * scale), 1
    return first, last - first


def _rescaled(pixels: np.ndarray, length: int, other_length: int) -> np.ndarray:
    """The pixels that hold these pixels' centres, when a side of an image has another length."""
    return (2 * pixels + 1) * other_length // (2 * length)


def _is_dense(has_return: np.ndarray) -> bool:
    """Whether most returns have one to their right and one below. How much of the image is sky makes no difference."""
    inner = has_return[:-1, :-1]
    return bool(2 * np.count_nonzero(inner & has_return[1:, :-1] & has_return[:-1, 1:]) > np.count_nonzero(inner))
