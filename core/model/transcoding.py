"""Encodes an image again, at another size or as a JPEG."""

import io
from contextlib import suppress

import numpy as np
import simplejpeg
from PIL import Image, TiffImagePlugin

from ..errors import DataError
from .changes import Size
from .images import ImageFile, deep_png_channels, encode_deep_png, is_deep_png, read_image

JPEG_QUALITY = 90
_SAVING: dict[str, dict[str, object]] = {
    "jpeg": {"quality": JPEG_QUALITY},
    "png": {"compress_level": 1},
    "tiff": {"compression": "tiff_adobe_deflate"},
}
_EIGHTHS = 8


def transcoded(image: ImageFile, size: Size, format_: str | None = None) -> ImageFile:
    """The image keeps its format unless one is given, and its bytes if nothing changes.

    The filter is Pillow's bilinear one, which widens when it shrinks, so that fine detail does not alias.
    """
    format_ = format_ or image.format
    if (image.width, image.height, image.format) == (*size, format_):
        return image
    if format_ == "png" and is_deep_png(image.encoded):
        bands = np.moveaxis(deep_png_channels(image.encoded, image.url), -1, 0)
        resized = [np.asarray(_resized(Image.fromarray(band), size)) for band in bands]
        return read_image(encode_deep_png(np.stack(resized, axis=-1)), image.url)
    picture = _decoded_small(image, size) or _resized(_decoded(image, format_), size)
    options = _SAVING.get(format_, {})
    if format_ == "webp":
        options = {"lossless": b"VP8L" in image.encoded, "quality": JPEG_QUALITY, "exact": True}
    picture.save(file := io.BytesIO(), format_, **options)
    return read_image(file.getvalue(), image.url)


def _decoded_small(image: ImageFile, size: Size) -> Image.Image | None:
    """libjpeg can decode at some eighths of the size, which spares most of the work of decoding and of resizing.

    `None` for any other file, and for one that it complains of: decoding that in full tells whether it is damaged.
    """
    if image.format != "jpeg" or image.channels == 4:
        return None
    needed = max(-(-_EIGHTHS * size.width // image.width), -(-_EIGHTHS * size.height // image.height))
    eighths = min(needed, _EIGHTHS)
    width, height = image.width * eighths / _EIGHTHS, image.height * eighths / _EIGHTHS
    shape = int(np.ceil(height)), int(np.ceil(width))
    with suppress(ValueError):
        colours = "GRAY" if image.channels == 1 else "RGB"
        pixels = simplejpeg.decode_jpeg(image.encoded, colours, min_height=shape[0], min_width=shape[1])
        if pixels.shape[:2] == shape and min(image.width, image.height) >= _EIGHTHS:
            # libjpeg rounds the size up. Stretching the part of a pixel that it adds would shift the picture.
            picture = Image.fromarray(pixels[..., 0] if image.channels == 1 else pixels)
            return picture.resize(size, Image.Resampling.BILINEAR, box=(0, 0, width, height))
    return None


def _decoded(image: ImageFile, format_: str) -> Image.Image:
    """Grey stays grey. Alpha and 16-bit grey stay too, except in a JPEG."""
    if image.format == "jpeg" or format_ == "jpeg" or (image.format, image.channels) == ("png", 3):
        picture = Image.fromarray(image.rgb())
        is_grey = image.channels <= 2 and image.loaded().mode not in ("P", "PA")
        return picture.getchannel(0) if is_grey else picture
    image.rgb()  # It refuses damage that Pillow would not.
    picture = image.loaded()
    is_tiff = isinstance(picture, TiffImagePlugin.TiffImageFile)
    if is_tiff and image.channels > 1 and max(picture.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8:
        raise DataError(
            "is a TIFF with 16-bit colour, which resizing would cut to 8; add --image-format jpeg", image.url
        )
    if picture.mode.startswith("I;16"):
        return Image.fromarray(np.asarray(picture).astype(np.uint16))
    if picture.mode in ("L", "LA", "RGB", "RGBA", "I", "F"):
        return picture
    return picture.convert("L" if picture.mode == "1" else "RGBA" if picture.has_transparency_data else "RGB")


def _resized(picture: Image.Image, size: Size) -> Image.Image:
    """Pillow would weigh colours by their alpha, which readers ignore."""
    if picture.mode in ("LA", "RGBA"):
        return Image.merge(picture.mode, [_resized(band, size) for band in picture.split()])
    return picture.resize(size, Image.Resampling.BILINEAR)
