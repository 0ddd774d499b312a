"""Arrays as the bytes of a file."""

import io

import numpy as np
from PIL import Image


def npz(save=np.savez_compressed, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def picture(pixels, format_="PNG", **options):
    buffer = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, format_, **options)
    return buffer.getvalue()
