"""What one image or one cloud contributes."""

import numkong

from ..dgp.clouds import Cloud
from ..dgp.images import ImageFile
from ..dgp.reader import Payload
from .tally import Moments

RGB = ("R", "G", "B")
Channels = dict[str, Moments]


def measure(payload: Payload) -> Channels:
    """The moments of each channel: R, G and B on the 0..255 scale for an image, and none for a file datum."""
    if isinstance(payload, Cloud):
        return {name: Moments.of(values) for name, values in payload.channels.items()}
    if not isinstance(payload, ImageFile):
        return {}
    pixels = payload.rgb().reshape(-1, 3)
    # numkong sums bytes exactly, in a sixth of the time of Pillow's histogram.
    return {name: Moments.of_sums(len(pixels), *map(int, numkong.moments(pixels[:, n]))) for n, name in enumerate(RGB)}
