"""Images are in `model.images`."""

from ..model.images import ImageFile, read_image

__all__ = ["ImageFile", "read_image"]
