"""Frames that show nothing, or nothing new."""

from collections.abc import Iterator
from itertools import pairwise

from ...model.cloud import Cloud
from ..check import Hit, check
from ..views import FrameView, Timeline

_BLACK = 4.0


def _levels(frame: FrameView) -> tuple[float, float]:
    """The greatest mean and the greatest stddev of any channel."""
    moments = frame.channels.values()
    return max(m.mean or 0 for m in moments), max(m.stddev or 0 for m in moments)


@check("blank-image", "warning", on="image", pictured=True, unit="of 255")
def blank_image(frame: FrameView, *, min_stddev: float = 1.0) -> Iterator[Hit]:
    """An image of one colour other than black: no channel's stddev reaches `min_stddev`, of 255.

    Its labels teach the model to see things that are not there. Restore the image, or drop the frame.
    """
    mean, stddev = _levels(frame)
    if stddev < min_stddev and mean >= _BLACK:
        colour = ", ".join(f"{moments.mean:.0f}" for moments in frame.channels.values())
        yield Hit(f"The image is blank: RGB {colour} everywhere", stddev, min_stddev)


@check("black-image", "warning", on="image", pictured=True, unit="of 255")
def black_image(frame: FrameView, *, min_level: float = _BLACK) -> Iterator[Hit]:
    """An image in which no channel's mean or stddev reaches `min_level`, of 255. A night with lights in it passes.

    The camera was covered or off. Drop the frame.
    """
    mean, stddev = _levels(frame)
    if max(mean, stddev) < min_level:
        yield Hit(f"The image is black: its mean level is {mean:.1f} of 255", mean, min_level)


@check("empty-cloud", "warning", on="point_cloud", unit="points")
def empty_cloud(frame: FrameView) -> Iterator[Hit]:
    """A lidar sweep without points, or with all of them in one place.

    The sensor dropped out, and voxelisers fail on it. Restore the sweep, or drop the sample.
    """
    assert isinstance(frame.payload, Cloud)
    points = frame.payload.points
    if not points or (points > 1 and all(frame.channels[axis].stddev == 0 for axis in "XYZ")):
        yield Hit(f"All {points:,} points are in one place" if points else "The cloud has no points", points)


@check("frozen-frame", "warning", on="timeline", pictured=True, needs="sequence")
def frozen_frame(timeline: Timeline) -> Iterator[Hit]:
    """An image or a cloud with the same values as its sensor's last. A vehicle that stands still does not cause this.

    The driver repeated a buffer while the labels moved on. Drop the repeats.
    """
    for sensor, frames in timeline.sensors.items():
        for before, after in pairwise(frames):
            if after.values and after.values == before.values:
                message = f"The frame is the same as that of sample {before.sample}"
                yield Hit(message, sample=after.sample, sensor=sensor, path=after.path)
