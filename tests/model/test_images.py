import io
import struct
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from scenebeam.core.errors import DataError
from scenebeam.core.model.images import read_image
from support.encode import picture

NOISE = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)
JPEG = picture(NOISE, "JPEG")
HALF, SCAN, END = len(JPEG) // 2, JPEG.index(b"\xff\xda"), b"\xff\xd9"


def lose_half(data):
    return data[: len(data) // 2] + END


def with_stray_bytes(data):
    return data[:20] + b"abc" + data[20:]


def with_odd_scan_header(data):
    """As some phones write it: the last coefficient is said to be 0, and not 63."""
    return data[: SCAN + 12] + b"\0" + data[SCAN + 13 :]


DAMAGED = {
    "lost scan": lose_half(JPEG),
    "bytes cut out": JPEG[:HALF] + JPEG[HALF + 2000 :],
    "grey": lose_half(picture(NOISE[..., 0], "JPEG")),
    "CMYK": lose_half(picture(Image.fromarray(NOISE).convert("CMYK"), "JPEG")),
    "progressive": lose_half(picture(NOISE, "JPEG", progressive=True)),
    "wrong restart mark": picture(NOISE, "JPEG", restart_marker_rows=1).replace(b"\xff\xd1", b"\xff\xd5"),
    "behind stray bytes": lose_half(with_stray_bytes(JPEG)),
    "behind an odd scan header": lose_half(with_odd_scan_header(JPEG)),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_lost_or_corrupt_scan_is_refused(name):
    with pytest.raises(DataError, match="damaged image: Corrupt JPEG data"):
        read_image(DAMAGED[name], "a.jpg").rgb()


def test_a_block_of_zeros_in_the_scan_is_refused_without_decoding_every_file():
    with pytest.raises(DataError, match="damaged image"):
        read_image(JPEG[:2048] + bytes(4096) + JPEG[6144:], "a.jpg").require_whole()


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (JPEG, ""),
        (with_stray_bytes(JPEG), "Corrupt JPEG data: 3 extraneous bytes before marker 0xdb"),
        (JPEG[:-2] + b"a" * 40 + END, "extraneous bytes before marker 0xd9"),
        (JPEG[:-2] + bytes(4096) + END, "extraneous bytes before marker 0xd9"),
        (with_odd_scan_header(JPEG), "Invalid SOS parameters"),
    ],
)
def test_a_lesser_complaint_is_kept_beside_the_right_pixels(data, complaint):
    image = read_image(data, "a.jpg")
    image.require_whole()
    assert complaint in image.complaint() and bool(image.complaint()) == bool(complaint)
    assert np.array_equal(image.rgb(), Image.open(io.BytesIO(JPEG)))


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def png(numbers, depth, colour_type, *more, missing_rows=0):
    """Packed by hand, as the PNG specification has it."""
    bits = (numbers.reshape(len(numbers), -1, 1) >> np.arange(depth)[::-1]) & 1
    rows = np.packbits(bits.reshape(len(numbers), -1), axis=1)
    header = struct.pack(">IIBB3x", numbers.shape[1], len(numbers) + missing_rows, depth, colour_type)
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"".join([b"\x89PNG\r\n\x1a\n", chunk(b"IHDR", header), *more, chunk(b"IDAT", pixels), chunk(b"IEND", b"")])


@pytest.mark.parametrize(
    ("colour_type", "channels", "depth"),
    [
        *((0, 1, depth) for depth in (1, 2, 4, 8, 16)),
        *((3, 1, depth) for depth in (1, 2, 4, 8)),
        *((kind, channels, depth) for kind, channels in ((2, 3), (4, 2), (6, 4)) for depth in (8, 16)),
    ],
)
def test_every_kind_of_png_gives_its_stored_integers(colour_type, channels, depth):
    numbers = np.random.default_rng(depth).integers(0, 2**depth, (5, 7, channels))
    more = [chunk(b"gAMA", struct.pack(">I", 45455))]
    if colour_type == 3:
        more += [chunk(b"PLTE", NOISE.tobytes()[: 3 * 2**depth]), chunk(b"tRNS", b"\0")]
    image = read_image(png(numbers, depth, colour_type, *more), "a.png")
    assert image.stored_integers().tolist() == (numbers[..., :3] if channels > 2 else numbers[..., 0]).tolist()


def test_a_filtered_sixteen_bit_png_reads_as_opencv_wrote_it():
    numbers = NOISE.astype(np.uint16) * 251
    data = cv2.imencode(".png", numbers[..., ::-1])[1].tobytes()
    assert np.array_equal(read_image(data, "a.png").stored_integers(), numbers)


@pytest.mark.parametrize("step", ["rgb", "stored_integers"])
def test_a_png_with_too_few_rows_is_refused(step):
    with pytest.raises(DataError, match="too short"):
        getattr(read_image(png(NOISE.astype(int), 8, 2, missing_rows=3), "a.png"), step)()


@pytest.mark.parametrize("step", ["rgb", "stored_integers", "require_whole"])
def test_a_flipped_bit_in_a_png_is_refused(step):
    data = bytearray(picture(NOISE, compress_level=0))
    data[5000] ^= 1
    with pytest.raises(DataError, match="checksum"):
        getattr(read_image(bytes(data), "a.png"), step)()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (JPEG, "is a JPEG"),
        (picture(NOISE, "WEBP"), "lossy WebP"),
        (picture(NOISE, "TIFF", compression="jpeg"), "JPEG compression"),
        (cv2.imencode(".tiff", NOISE.astype(np.uint16))[1].tobytes(), "16-bit RGB TIFF"),
    ],
)
def test_a_mask_whose_ids_cannot_be_had_is_named(data, cause):
    with pytest.raises(DataError, match=cause):
        read_image(data, "mask.png").stored_integers()


@pytest.mark.parametrize("format_", ["TIFF", "BMP", "WEBP"])
def test_other_lossless_formats_keep_their_numbers(format_):
    image = read_image(picture(NOISE, format_, lossless=True), "a")
    assert np.array_equal(image.stored_integers(), NOISE)


@pytest.mark.parametrize(
    "pixels", [NOISE, NOISE[..., 0], NOISE[..., 0].astype(np.uint16) * 251], ids=["RGB", "L", "16"]
)
def test_a_tiff_becomes_a_png_of_the_same_pixels(pixels):
    image = read_image(picture(pixels, "TIFF"), "a.tiff").as_png()
    assert (image.format, image.width, image.height) == ("png", 128, 96)
    assert np.array_equal(Image.open(io.BytesIO(image.encoded), formats=["PNG"]), pixels)


@pytest.mark.parametrize("format_", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientation(format_):
    exif = Image.Exif()
    exif[274] = 3
    assert read_image(picture(NOISE, format_, exif=exif.tobytes()), "a").orientation() == 3
    assert read_image(picture(NOISE, format_), "a").orientation() == 1


@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0", b"Exif\0\0II*\0\x08\0\0\0\x09\0ab"])
def test_unreadable_exif_turns_nothing(exif):
    assert read_image(picture(NOISE, "JPEG", exif=exif), "a").orientation() == 1


@pytest.mark.parametrize("read", ["require_whole", "stored_integers"])
def test_a_png_of_many_small_chunks_takes_little_more_room_than_its_file(read):
    data = picture(np.full((1, 1), 7, np.uint8), "PNG")
    start, empty = data.index(b"IDAT") - 4, bytes(4) + b"IDAT" + zlib.crc32(b"IDAT").to_bytes(4)
    image = read_image(data[:start] + empty * 20_000 + data[start:], "many.png")
    tracemalloc.start()
    try:
        getattr(image, read)()
        assert tracemalloc.get_traced_memory()[1] < 3 * len(image.encoded)
    finally:
        tracemalloc.stop()
