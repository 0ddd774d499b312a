"""Frames that show nothing, or nothing new."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from ...model.cloud import Cloud
from ..check import Hit, check
from ..views import Copy, DatasetView, FrameView, Timeline

_BLACK = 4.0


def _sides(splits: Iterable[str]) -> set[str]:
    """`train_overfit` is by design a part of `train`."""
    return {"train" if split == "train_overfit" else split for split in splits}


def _levels(frame: FrameView) -> tuple[float, float]:
    """The greatest mean and the greatest stddev of any channel."""
    moments = frame.channels.values()
    return max(m.mean or 0 for m in moments), max(m.stddev or 0 for m in moments)


@check("blank-image", "warning", on="image", pictured=True)
def blank_image(frame: FrameView, *, min_stddev: float = 1.0) -> Iterator[Hit]:
    """An image of one colour other than black: no channel's stddev reaches `min_stddev`, of 255.

    Its labels teach the model to see things that are not there. Restore the image, or drop the frame.
    """
    mean, stddev = _levels(frame)
    if stddev < min_stddev and mean >= _BLACK:
        colour = ", ".join(f"{moments.mean:.0f}" for moments in frame.channels.values())
        yield Hit(f"The image is blank: RGB {colour} everywhere", stddev, min_stddev)


@check("black-image", "warning", on="image", pictured=True)
def black_image(frame: FrameView, *, min_level: float = _BLACK) -> Iterator[Hit]:
    """An image in which no channel's mean or stddev reaches `min_level`, of 255. A night with lights in it passes.

    The camera was covered or off. Drop the frame.
    """
    mean, stddev = _levels(frame)
    if max(mean, stddev) < min_level:
        yield Hit(f"The image is black: its mean level is {mean:.1f} of 255", mean, min_level)


@check("empty-cloud", "warning", on="point_cloud")
def empty_cloud(frame: FrameView) -> Iterator[Hit]:
    """A lidar sweep without points, or with all of them in one place.

    The sensor dropped out, and voxelisers fail on it. Restore the sweep, or drop the sample.
    """
    assert isinstance(frame.payload, Cloud)
    points = frame.payload.points
    if not points or (points > 1 and all(frame.channels[axis].stddev == 0 for axis in "XYZ")):
        yield Hit(f"All {points:,} points are in one place" if points else "The cloud has no points", points)


@check("frozen-frame", "warning", on="timeline", pictured=True)
def frozen_frame(timeline: Timeline) -> Iterator[Hit]:
    """An image or a cloud with the same values as its sensor's last. A vehicle that stands still does not cause this.

    The driver repeated a buffer while the labels moved on. Drop the repeats.
    """
    for sensor, shots in timeline.sensors.items():
        for before, after in pairwise(shots):
            if after.values and after.values == before.values:
                message = f"The frame is the same as that of sample {before.sample}"
                yield Hit(message, sample=after.sample, sensor=sensor, path=after.path)


def _originals(copies: Iterable[Copy]) -> dict[str, Copy]:
    """The first copy on each side."""
    firsts: dict[str, Copy] = {}
    for copy in copies:
        for side in _sides(copy.splits):
            firsts.setdefault(side, copy)
    return firsts


def _at(copy: Copy, message: str, other: Copy, cause: str) -> Hit:
    return Hit(message, other.path, None, copy.scene, copy.sample, copy.sensor, copy.path, cause=cause)


@check("duplicate-file", "warning", on="copies", per_sensor=False, pictured=True)
def duplicate_file(copies: list[Copy]) -> Iterator[Hit]:
    """An image or a cloud with the same bytes as another of its split.

    It is trained on twice, perhaps with different labels. Drop the copy, or the scene that was imported twice.
    """
    originals = _originals(copies)
    for copy in copies:
        if others := [originals[side] for side in sorted(_sides(copy.splits)) if originals[side] is not copy]:
            yield _at(copy, f"The file is the same as {others[0].path}", others[0], "")


@check("split-leakage", "error", on="dataset", per_sensor=False, pictured=True)
def split_leakage(dataset: DatasetView) -> Iterator[Hit]:
    """A scene or an agent group in two splits, or an image or a cloud with the same bytes as one of another split.
    `train_overfit` counts as `train`.

    The model is evaluated on what it was trained on, so its scores are too high. Keep each drive in one split.
    """
    for scene, splits in dataset.splits.items():
        if len(_sides(splits)) > 1:
            yield Hit(f"The scene is in {' and '.join(splits)}", ", ".join(splits), scene=scene)
    for index in (index for index in dataset.indexes if index.role == "agents"):
        listed: dict[str, dict[str, None]] = {}
        for split, paths in index.all_splits.items():
            for path in paths:
                listed.setdefault(path, {})[split] = None
        for path, splits in listed.items():
            if len(_sides(splits)) > 1 and splits.keys() & index.splits.keys():
                message = f"The agent group is in {' and '.join(splits)}"
                yield Hit(message, ", ".join(splits), path=index.url, object=path, cause="agents")


def _rank(side: str) -> tuple[bool, bool, str]:
    return side != "train", side != "val", side


@split_leakage.also("copies")
def _leaked_files(copies: list[Copy]) -> Iterator[Hit]:
    """Of two splits, the one that is evaluated on gets the finding."""
    originals = _originals(copies)
    side = min(originals, key=_rank)
    for copy in copies:
        if side not in _sides(copy.splits):
            message = f"This {'+'.join(copy.splits)} file is the same as {originals[side].path}, in {side}"
            yield _at(copy, message, originals[side], "content")
