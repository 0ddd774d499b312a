"""Camera images and PNG masks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import imagecodecs
import numpy as np
import simplejpeg
from PIL import Image

from .. import limits
from ..errors import DataError

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_JPEG_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_PNG_PIXEL_TYPE = slice(24, 26)
_PNG_COLOUR_BYTES = (b"\x08\x02", b"\x08\x06")  # 8-bit RGB and RGBA
_END_MARKS = {"jpeg": b"\xff\xd9", "png": b"IEND\xaeB`\x82"}


class ImageFile(NamedTuple):
    """An image's bytes and what its header says."""

    url: str
    encoded: bytes
    format: str
    width: int
    height: int
    channels: int

    def decode(self) -> Image.Image:
        """The pixels as stored."""
        with _opened(self.encoded, self.url) as image:
            image.load()
            return image

    def rgb(self) -> np.ndarray:
        """The pixels as H x W x 3 bytes. Alpha is dropped, and 16-bit grey keeps its high byte."""
        # These decoders give the same pixels as Pillow, sooner. Pillow judges any file that is unusual.
        with suppress(ValueError, RuntimeError):
            if self.format == "jpeg" and self.channels == 3:
                return simplejpeg.decode_jpeg(self.encoded)
            if self.format == "png" and self.encoded[_PNG_PIXEL_TYPE] in _PNG_COLOUR_BYTES:
                return np.ascontiguousarray(imagecodecs.spng_decode(self.encoded)[..., :3])
        image = self.decode()
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode == "P":
            image.info.pop("transparency", None)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))

    def require_whole(self) -> None:
        """Refuses a truncated file, without decoding one that ends as its format should."""
        if not self.encoded.endswith(_END_MARKS.get(self.format, ())):
            self.decode()


def read_image(data: bytes, url: str) -> ImageFile:
    """Reads the header only."""
    if data.startswith(b"\xff\xd8"):
        with suppress(ValueError, KeyError):  # Ten times sooner than Pillow, which judges any file that is unusual.
            header = simplejpeg.decode_jpeg_header(data)
            height, width = int(header[0]), int(header[1])
            if 0 < width * height <= limits.IMAGE_PIXELS:
                return ImageFile(url, data, "jpeg", width, height, _JPEG_CHANNELS[header[2]])
    with _opened(data, url) as image:
        kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
        return ImageFile(url, data, kind, image.width, image.height, len(image.getbands()))


@contextmanager
def _opened(data: bytes, url: str) -> Iterator[Image.Image]:
    if not data:
        raise DataError("is empty", url, "empty")
    too_large = DataError(f"has more than the limit of {limits.IMAGE_PIXELS:,} pixels", url, "too-large")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise too_large
        yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        raise DataError("is not a JPEG, PNG, WebP, BMP or TIFF image", url) from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        raise DataError(f"is a damaged image: {error}", url) from error
