"""Camera images and masks: decoding, checking and resizing them.

JPEG is decoded by libjpeg, whose warnings tell of damage. PNG is decoded by libspng, which unlike Pillow keeps 16-bit
colour and refuses pixel data that ends early.
"""

import io
import re
import struct
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import deflate
import numpy as np
import pyspng
import simplejpeg
from more_itertools import consume
from PIL import ExifTags, Image, TiffImagePlugin

from .. import limits
from ..errors import DataError

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_JPEG_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B")
_UPRIGHT = 1

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"

# libjpeg's warnings (jerror.h): those that mean lost or wrong pixels, and the rest.
_DAMAGE = re.compile("premature end of data segment|bad (Huffman|arithmetic) code|instead of RST|Inconsistent progress")
_LESSER = re.compile("extraneous bytes|Premature end of JPEG file|JFIF revision|Adobe color|Invalid SOS|bad ICC")
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_START_OF_SCAN = 0xDA
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_FIRST_METADATA_MARKER = 0xE0
_WHOLE_SPECTRUM = b"\x00\x3f\x00"
_LOST_DISK_BLOCK = bytes(512)

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_CHUNK_START = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_PNG_HEADER = struct.Struct(">8sBB3s")  # Width and height, bit depth, colour type, and three methods.
_GREY, _RGB, _GREY_ALPHA, _RGBA = 0, 2, 4, 6
_NO_FILTER = b"\0"

_JPEG_QUALITY = 90
_SAVING: dict[str, dict[str, object]] = {
    "jpeg": {"quality": _JPEG_QUALITY},
    "png": {"compress_level": 1},
    "tiff": {"compression": "tiff_adobe_deflate"},
}
_EIGHTHS = 8


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width} x {self.height}"


@dataclass(slots=True)
class ImageFile:
    """An image's bytes and what its header says."""

    url: str
    encoded: bytes = field(repr=False)
    format: str
    width: int
    height: int
    channels: int
    _complaint: str | None = field(default=None, init=False, repr=False, compare=False)

    def rgb(self) -> np.ndarray:
        """The pixels as H x W x 3 bytes, or a `DataError` if any are lost. No alpha, and 16 bits keep their high 8."""
        if self.format == "png":
            consume(_checked_chunks(self.encoded, self.url))
            return _decode_png(self.encoded, self.url, "RGB")
        if self.format == "jpeg":
            pixels, self._complaint = _decode_jpeg(self.encoded, self.url, is_cmyk=self.channels == 4)
            if pixels is not None:
                return pixels
        image = self.loaded()
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))

    def stored_integers(self) -> np.ndarray:
        """A mask's numbers, unscaled and without alpha: H x W, or H x W x 3 in colour. A palette gives its indices."""
        if self.format == "png":
            return _png_integers(self.encoded, self.url)
        if self.format == "jpeg":
            raise self._unfit_mask("a JPEG, whose lossy compression changes the ids")
        if self.format == "webp" and b"VP8L" not in self.encoded:
            raise self._unfit_mask("a lossy WebP, whose compression changes the ids")
        image = self.loaded()
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            if "jpeg" in image.info["compression"]:
                raise self._unfit_mask("a TIFF with JPEG compression, which changes the ids")
            bits = image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0]
            if bits != 8 and image.mode in ("L", "RGB", "RGBA"):
                raise self._unfit_mask(f"a {bits}-bit {image.mode} TIFF, whose ids cannot be read unscaled")
        pixels = np.asarray(image)
        if pixels.dtype.kind not in "biu" or pixels.min(initial=0) < 0:
            raise DataError("is not a mask of whole numbers from 0", self.url)
        if pixels.ndim == 3:
            return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
        return pixels.astype(np.uint8) if pixels.dtype == bool else pixels

    def complaint(self) -> str:
        """The decoder's warning about a file whose pixels it could all read, if any. Free after `rgb`."""
        if self.format == "jpeg" and self._complaint is None:
            self.rgb()
        return self._complaint or ""

    def orientation(self) -> int:
        """The EXIF orientation, from 1 to 8. With any but 1, some libraries turn the image and others do not."""
        if self.format == "jpeg":  # Searching its header is far faster than opening it.
            _, end = _jpeg_header(self.encoded)
            if self.encoded.find(b"Exif\0\0", 0, end) < 0:
                return _UPRIGHT
        with warnings.catch_warnings(action="ignore"), _opened(self.encoded, self.url) as image:
            exif = image.getexif() if self.format == "tiff" else Image.Exif()
            with suppress(SyntaxError, struct.error):  # EXIF that cannot be read turns nothing.
                if block := image.info.get("exif"):
                    exif.load(block)
            stated = exif.get(ExifTags.Base.Orientation)
        return stated if isinstance(stated, int) and 1 <= stated <= 8 else _UPRIGHT

    def as_png(self) -> "ImageFile":
        """The same pixels in a PNG file. Those that PNG has no mode for, such as CMYK, are as `rgb` gives them."""
        if self.format == "png":
            return self
        image = self.loaded()
        if self.format == "jpeg" or image.mode not in _PNG_MODES:
            image = Image.fromarray(self.rgb())
        image.save(file := io.BytesIO(), "PNG", compress_level=1)
        return read_image(file.getvalue(), self.url)

    def require_whole(self) -> None:
        """Refuses a damaged file, but decodes no PNG, and no JPEG that looks whole: that would double an export."""
        if self.format == "png":
            consume(_checked_chunks(self.encoded, self.url))
        elif self.format != "jpeg" or not self.encoded.endswith(_JPEG_END) or _has_lost_block(self.encoded):
            self.rgb()

    def loaded(self) -> Image.Image:
        """The image as Pillow decodes it. Pillow forgives some damage."""
        with _opened(self.encoded, self.url) as image:
            image.load()
            return image

    def _unfit_mask(self, what: str) -> DataError:
        return DataError(f"is {what}; make the mask again as a PNG", self.url)


def read_image(data: bytes, url: str) -> ImageFile:
    """Reads the header only."""
    limits.require_content(data, url)
    if data.startswith(_JPEG_START):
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


def _decode_jpeg(data: bytes, url: str, is_cmyk: bool) -> tuple[np.ndarray | None, str]:
    """The pixels, or `None` for a CMYK or unusual file that is left to Pillow, and any warning from the decoder.

    Raises if part of the scan is lost or corrupt. libjpeg only warns of that, so Pillow shows it as grey.
    """
    colours = "CMYK" if is_cmyk else "RGB"
    try:
        pixels = simplejpeg.decode_jpeg(data, colours)
        return None if is_cmyk else pixels, ""
    except ValueError as error:
        complaint = str(error)
    _refuse_damage(complaint, url)
    if not _LESSER.search(complaint):
        return None, ""
    if "extraneous" in complaint and _has_lost_block(data):
        raise DataError(f"is a damaged image: part of its scan is overwritten with zeros ({complaint})", url)
    try:  # libjpeg gives only its first complaint, which may stand before a worse one.
        simplejpeg.decode_jpeg(_tidied(data), colours)
    except ValueError as error:
        _refuse_damage(str(error), url)
    return None, complaint


def _has_lost_block(data: bytes) -> bool:
    """Zeros decode as many short blocks, which leaves real ones over. Those just before the end mark are padding."""
    _, start = _jpeg_header(data)
    if data.find(_LOST_DISK_BLOCK, start) < 0:
        return False
    return _LOST_DISK_BLOCK in data[start:].partition(_JPEG_END)[0].rstrip(b"\0")


def _refuse_damage(complaint: str, url: str) -> None:
    if _DAMAGE.search(complaint):
        raise DataError(f"is a damaged image: {complaint}", url)


def _jpeg_header(data: bytes) -> tuple[list[bytes], int]:
    """The segments that decoding needs, up to and with the first scan's own, and where that scan's data starts."""
    segments, end = [], len(_JPEG_START)
    while found := _SEGMENT.search(data, end):
        marker, end = found[1][0], found.start(2) + max(int.from_bytes(found[2]), 2)
        if marker < _FIRST_METADATA_MARKER:
            segments.append(data[found.start() : end])
        if marker == _START_OF_SCAN:
            break
    return segments, end


def _tidied(data: bytes) -> bytes:
    """The same scans, with nothing before or after them to complain of."""
    segments, end = _jpeg_header(data)
    if any(segment[1] in _SEQUENTIAL_FRAMES for segment in segments):
        segments[-1] = segments[-1][: -len(_WHOLE_SPECTRUM)] + _WHOLE_SPECTRUM
    return b"".join([_JPEG_START, *segments, data[end:], _JPEG_END])


def _png_integers(data: bytes, url: str) -> np.ndarray:
    """The numbers in the file, without alpha: H x W for grey or for a palette's indices, and H x W x 3 for colour."""
    _, depth, colour_type, _ = _png_header(data)
    if depth == 16:
        channels = _deep_channels(data, url, colour_type)
    elif colour_type in (_RGB, _RGBA, _GREY_ALPHA):
        channels = _decode_png_as(data, url, depth, colour_type, "RGB")
    else:
        grey = _decode_png_as(data, url, depth, _GREY)
        return grey if depth == 8 else grey >> (8 - depth)  # Fewer bits were stretched to 0..255, by repeating them.
    return channels[..., :3] if colour_type in (_RGB, _RGBA) else np.ascontiguousarray(channels[..., 0])


def _deep_channels(data: bytes, url: str, colour_type: int) -> np.ndarray:
    if colour_type == _GREY_ALPHA:  # pyspng has no way to return these as they are.
        return _decode_png_as(data, url, 8, _RGBA).view(">u2").astype(np.uint16)
    return np.atleast_3d(_decode_png_as(data, url, 16, colour_type))[..., : 3 if colour_type == _RGB else 4]


def _png_header(data: bytes) -> tuple[bytes, int, int, bytes]:
    return _PNG_HEADER.unpack_from(data, len(_PNG_SIGNATURE) + _CHUNK_START.size)


def _decode_png_as(data: bytes, url: str, depth: int, colour_type: int, channels: str | None = None) -> np.ndarray:
    """Pixels of one width in bits are stored alike, whatever the header says that they mean."""
    size, _, _, methods = _png_header(data)
    header = _PNG_HEADER.pack(size, depth, colour_type, methods)
    return _decode_png(_png_file(header, _checked_chunks(data, url)), url, channels)


def _png_file(header: bytes, pixel_chunks: Iterable[bytes | memoryview]) -> bytes:
    file = io.BytesIO()  # A list of the chunks would take far more room than a file of many small ones does.
    file.writelines(chain([_PNG_SIGNATURE, _chunk(b"IHDR", header)], pixel_chunks, [_chunk(b"IEND", b"")]))
    return file.getvalue()


def _decode_png(data: bytes, url: str, channels: str | None) -> np.ndarray:
    try:
        return pyspng.load(data, channels)
    except RuntimeError as error:
        raise DataError(f"is a damaged image: {str(error).removeprefix('pyspng: ')}", url) from error


def _chunk(name: bytes, content: bytes) -> bytes:
    return _CHUNK_START.pack(len(content), name) + content + deflate.crc32(name + content).to_bytes(_CHECKSUM_BYTES)


def _checked_chunks(data: bytes, url: str) -> Iterator[memoryview]:
    """A PNG's pixel data. Checks its checksums, which neither decoder does, and that the file has its end."""
    view, start = memoryview(data), len(_PNG_SIGNATURE)
    while start + _CHUNK_START.size <= len(data):
        length, name = _CHUNK_START.unpack_from(data, start)
        if name == b"IEND":
            return
        end = start + _CHUNK_START.size + length + _CHECKSUM_BYTES
        if name == b"IDAT" and end <= len(data):
            chunk = view[start:end]
            if deflate.crc32(chunk[4:-_CHECKSUM_BYTES]) != int.from_bytes(chunk[-_CHECKSUM_BYTES:]):
                raise DataError("is a damaged image: its pixel data does not match its checksum", url)
            yield chunk
        start = end
    raise DataError("is a damaged image: the file is truncated", url)


def transcoded(image: ImageFile, size: Size, format_: str | None = None) -> ImageFile:
    """The image keeps its format unless one is given, and its bytes if nothing changes.

    The filter is Pillow's bilinear one, which widens when it shrinks, so that fine detail does not alias.
    """
    format_ = format_ or image.format
    if (image.width, image.height, image.format) == (*size, format_):
        return image
    if format_ == "png":
        _, depth, colour_type, _ = _png_header(image.encoded)
        if depth == 16 and colour_type != _GREY:
            return _resized_deep_png(image, size, colour_type)
    picture = _decoded_small(image, size) or _resized(_decoded(image, format_), size)
    options = _SAVING.get(format_, {})
    if format_ == "webp":
        options = {"lossless": b"VP8L" in image.encoded, "quality": _JPEG_QUALITY, "exact": True}
    picture.save(file := io.BytesIO(), format_, **options)
    return read_image(file.getvalue(), image.url)


def _resized_deep_png(image: ImageFile, size: Size, colour_type: int) -> ImageFile:
    """For several channels of 16 bits, of which Pillow would keep 8."""
    stored = _deep_channels(image.encoded, image.url, colour_type)
    bands = [np.asarray(_resized(Image.fromarray(band), size)) for band in np.moveaxis(stored, -1, 0)]
    rows = b"".join(_NO_FILTER + row.tobytes() for row in np.stack(bands, axis=-1).astype(">u2"))
    header = _PNG_HEADER.pack(struct.pack(">II", *size), 16, colour_type, bytes(3))
    return read_image(_png_file(header, [_chunk(b"IDAT", zlib.compress(rows, 1))]), image.url)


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
