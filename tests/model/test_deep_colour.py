"""Resizing images with 16 bits in each colour, as OpenCV writes and reads them."""

import cv2
import numpy as np
import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.model.images import Size, read_image, transcoded


@pytest.mark.parametrize("channels", [3, 4])
def test_sixteen_bit_colour_stays_in_a_png_and_is_refused_in_a_tiff(channels):
    pixels = np.random.default_rng(0).integers(2**16, size=(2, 1, channels), dtype=np.uint16).repeat(8, axis=1)
    png, tiff = (read_image(cv2.imencode(suffix, pixels)[1].tobytes(), "image") for suffix in (".png", ".tiff"))
    resized = cv2.imdecode(np.frombuffer(transcoded(png, Size(4, 2)).encoded, np.uint8), cv2.IMREAD_UNCHANGED)
    assert resized.tolist() == pixels[:, :4].tolist()
    with pytest.raises(DataError, match="16-bit colour"):
        transcoded(tiff, Size(4, 2))
    assert transcoded(tiff, Size(4, 2), "jpeg").format == "jpeg"
