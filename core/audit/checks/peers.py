"""A scene or a sensor unlike its peers: the same sensor in other scenes, and the other sensors of its own scene."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from statistics import mean, median
from typing import NamedTuple, Self

from ...merging import grouped
from ..check import Hit, Hits, NotJudged, check
from ..summaries.frames import SceneSummary
from ..summaries.images import ImageStatistics
from ..views import DatasetView, SceneFacts

_LEAST_PEERS = 2
_LEAST_DUE = 5  # Tracks. So many are all absent by chance in under 1% of cases.
_DARK = 50.0
_TOO_FEW = f"a sensor has under {_LEAST_PEERS} peers"

_peer_check = partial(check, severity="warning", on="dataset", compares="scenes", rests_on="scene")


class _Reading(NamedTuple):
    scene: SceneFacts
    sensor: str
    value: float

    def hit(self, message: str, value: float | None = None, limit: float | None = None) -> Hit:
        sample, path = self.scene.summary.examples[self.sensor]
        return Hit(message, value, limit, self.scene.name, sample, self.sensor, path)


class _Peers:
    """A sensor that is in under three scenes is compared with every sensor of its type instead."""

    def __init__(self, readings: list[_Reading], *left_out: NotJudged) -> None:
        lonely = {reading.scene.name for reading in readings} if len(readings) <= _LEAST_PEERS else ()
        self.readings, self.not_judged = readings, [*left_out, NotJudged(_TOO_FEW, len(lonely))]
        ordered = sorted(readings, key=lambda reading: reading.value)
        self._all = [reading.value for reading in ordered]
        self._of_sensor = grouped((sensor.lower(), value) for _, sensor, value in ordered)
        self._of_scene = grouped((scene.name, value) for scene, _, value in ordered)

    def of_its_scene(self, reading: _Reading) -> float:
        return median(self._of_scene[reading.scene.name])

    def usual(self, reading: _Reading, low: float, high: float, share: float) -> float | None:
        """The median of the peers between `low` and `high`, if there are two, and over `share` of their group."""
        alike = self._of_sensor[reading.sensor.lower()]
        for group in alike if len(alike) > _LEAST_PEERS else self._all, self._of_scene[reading.scene.name]:
            start, stop = bisect_left(group, low), bisect_right(group, high)
            if stop - start >= _LEAST_PEERS and stop - start > share * (len(group) - 1):
                return group[(start + stop) // 2]
        return None


def _lit_cameras(dataset: DatasetView, figure: Callable[[ImageStatistics], float | None]) -> _Peers:
    """By night, exposures are long and lamps colour everything, so dark cameras are neither judged nor peers."""
    readings, dark, plain = [], set(), set()
    for scene in dataset.scenes:
        for sensor, statistics in scene.summary.image_statistics.items():
            if statistics.level < _DARK:
                dark.add(scene.name)
            elif (value := figure(statistics)) is None:
                plain.add(scene.name)
            else:
                readings.append(_Reading(scene, sensor, value))
    reasons = NotJudged("a camera is too dark to tell", len(dark)), NotJudged("a camera shows too little", len(plain))
    return _Peers(readings, *reasons)


@_peer_check("blurred-camera", pictured=True, unit="px", needs="image")
def blurred_camera(dataset: DatasetView, *, max_ratio: float = 1.7, min_pixels: float = 5.0) -> Hits:
    """A camera's images in a scene are blurred: their strongest edges are at least `min_pixels` wide, and more than
    `max_ratio` times as wide as in its peers.

    The camera was out of focus or dirty, or its images were enlarged, so small objects are lost. Restore or drop them.
    """
    peers = _lit_cameras(dataset, lambda statistics: statistics.edge_width or None)
    yield from peers.not_judged
    for reading in peers.readings:
        if reading.value >= min_pixels and (usual := peers.usual(reading, 0, reading.value / max_ratio, 1 / 3)):
            message = f"The images are blurred: edges are {reading.value:.1f} pixels wide, and {usual:.1f} in its peers"
            yield reading.hit(message, reading.value, usual * max_ratio)


@_peer_check("overexposed-camera", pictured=True, unit="share", needs="image")
def overexposed_camera(dataset: DatasetView, *, max_burnt: float = 0.25, min_level: float = 150.0) -> Hits:
    """More than `max_burnt` of a camera's pixels are white throughout a scene, and its mean level is above `min_level`
    of 255 and a third higher than its peers'. A white sky or the exit of a tunnel is not reported.

    Objects in the white areas are labelled but cannot be seen. Restore or drop the images.
    """
    peers = _lit_cameras(dataset, lambda statistics: statistics.level)
    yield from peers.not_judged
    for reading in peers.readings:
        burnt, level = reading.scene.summary.image_statistics[reading.sensor].burnt, reading.value
        if burnt > max_burnt and level > min_level and (usual := peers.usual(reading, 0, level * 3 / 4, 1 / 3)):
            message = (
                f"{burnt:.0%} of the pixels are burnt out; the mean level is {level:.0f}, and {usual:.0f} in its peers"
            )
            yield reading.hit(message, burnt, max_burnt)


def _naturalness(statistics: ImageStatistics) -> float | None:
    """Outdoors, plants and paint are more often yellow than teal, and the sky is bluer than the road.

    Swapping red and blue changes its sign. An orange sky cannot do that alone, nor can the colour of the light.
    """
    if max(statistics.yellow, statistics.teal) < 0.005:
        return None
    sky = max(min(3 * statistics.sky_blue, 0.8), -0.8)
    return math.log((statistics.yellow + 0.005) / (statistics.teal + 0.005)) + sky


@_peer_check("swapped-channels", pictured=True, needs="image")
def swapped_channels(dataset: DatasetView, *, least_evidence: float = 1.2) -> Hits:
    """A camera's red and blue channels are swapped in a scene: it shows teal where its peers show yellow and leaf
    green, and its sky is not blue. A higher `least_evidence` reports fewer cameras. Dusk and tunnels are not reported.

    The images were saved as BGR, as OpenCV holds them, and every colour is learnt wrong. Save them again as RGB.
    """
    peers = _lit_cameras(dataset, _naturalness)
    yield from peers.not_judged
    for reading in peers.readings:
        # One camera may face a teal building, and all of a scene's do not.
        limit = least_evidence / 2 if peers.of_its_scene(reading) < -least_evidence else least_evidence
        if reading.value < -limit and peers.usual(reading, least_evidence / 2, math.inf, 1 / 3):
            statistics = reading.scene.summary.image_statistics[reading.sensor]
            hues = f"{statistics.teal:.1%} of the pixels are teal and {statistics.yellow:.1%} yellow"
            yield reading.hit(f"Red and blue seem swapped: {hues}, the reverse of its peers")


def _other_scales(
    dataset: DatasetView, figures: Callable[[SceneSummary], Mapping[str, float]], what: str, max_ratio: float
) -> Hits:
    peers = _Peers([_Reading(scene, *item) for scene in dataset.scenes for item in figures(scene.summary).items()])
    yield from peers.not_judged
    for reading in peers.readings:
        value = reading.value
        smaller = peers.usual(reading, 0, value / max_ratio, 0.5)
        if usual := smaller or peers.usual(reading, value * max_ratio, math.inf, 0.5):
            message = f"The usual {what} is {value:.4g}, and {usual:.4g} in most of its peers"
            yield reading.hit(message, max(value / usual, usual / value), max_ratio)


@_peer_check("depth-scale", unit="times", needs="depth")
def depth_scale(dataset: DatasetView, *, max_ratio: float = 20.0) -> Hits:
    """A camera's median depth in a scene is more than `max_ratio` times larger or smaller than that of most of its
    peers.

    The depth is in another unit, such as millimetres or 1/256 m, and swamps the loss. Convert it to metres.
    """
    return _other_scales(dataset, lambda summary: summary.depths, "depth", max_ratio)


@_peer_check("intensity-scale", unit="times", needs="point_cloud")
def intensity_scale(dataset: DatasetView, *, max_ratio: float = 20.0) -> Hits:
    """A lidar's intensities in a scene are more than `max_ratio` times larger or smaller than those of most of its
    peers.

    Some intensities run to 255 and others to 1, so the feature means two things. Put them on one scale.
    """
    return _other_scales(dataset, lambda summary: summary.intensities, "intensity", max_ratio)


class _Counts(NamedTuple):
    """A scene's distinct objects by class, their sum, and how many objects a sample shows."""

    scene: SceneFacts
    classes: Mapping[str, int]
    total: int
    density: float

    @classmethod
    def of(cls, scene: SceneFacts, key: str) -> Self:
        """An object without an id may be the same in every sample."""
        boxes, tracks, samples = scene.summary.classes[key], scene.summary.tracks.get(key, {}), scene.summary.samples
        classes = {name: tracks.get(name) or math.ceil(count / samples) for name, count in boxes.items()}
        return cls(scene, classes, sum(classes.values()), sum(boxes.values()) / samples)


def _batches_without(name: str, orders: Iterable[Sequence[_Counts]]) -> list[list[_Counts]]:
    """Unbroken runs of scenes that lack a class, which are too long to be chance, given how seldom others lack it."""
    found = []
    for scenes in orders:
        runs = [list(run) for has, run in groupby(scenes, lambda item: bool(item.classes.get(name))) if not has]
        lacking = sum(map(len, runs))
        for run in runs:
            seldom = (lacking - len(run)) / max(len(scenes) - len(run), 1)
            if len(scenes) - lacking >= _LEAST_PEERS and seldom <= 0.25 and len(scenes) * seldom ** len(run) < 0.01:
                found.append(run)
    return found


def _lost_classes(key: str, scenes: list[_Counts], least_share: float, gross_share: float) -> Hits:
    shares_in = grouped((name, count / item.total) for item in scenes for name, count in item.classes.items() if count)
    shares = {name: share for name, found in shares_in.items() if (share := median(found)) >= least_share}
    by_time = sorted(scenes, key=lambda item: item.scene.summary.span or (0, 0))
    for name, share in sorted(shares.items()):
        lost: dict[str, int] = {}
        usual_density = median(item.density for item in scenes if item.classes.get(name))
        for batch in _batches_without(name, (scenes, by_time)):
            kept = {other for item in batch for other, count in item.classes.items() if count}
            usual = {other for other in shares if len(shares_in[other]) >= 0.9 * (len(scenes) - len(batch))}
            is_there = any(counts.get(name) for item in batch for counts in item.scene.summary.classes.values())
            is_due = sum(item.total for item in batch) * share >= _LEAST_DUE * (1 - share)
            # On a pedestrian street, people take the place of cars, and nothing is missing in total.
            is_short = mean(item.density for item in batch) < usual_density * (1 - share / 2)
            # Another kind of road, such as a motorway, changes the whole mix.
            is_lost = is_short and (share >= gross_share or len(batch) >= 3)
            if is_due and usual - kept <= {name} and (is_lost or is_there):
                lost |= {item.scene.name: len(batch) for item in batch}
        for scene, size in lost.items():
            where = f"This scene and {size - 1} beside it have" if size > 1 else "The scene has"
            message = f"{where} no {name} in {key}, which is {share:.0%} of the tracks in {len(shares_in[name])} others"
            yield Hit(message, scene=scene, object=name, cause=key)


@_peer_check("class-lost", needs=("classes", "scenes"))
def class_lost(dataset: DatasetView, *, least_share: float = 0.05, gross_share: float = 0.15) -> Hits:
    """Three or more scenes in a row, by name or by time, lack a class that makes up at least `least_share` of the
    tracks in nearly all others. One scene is enough if that share reaches `gross_share`, or if its other labels have
    the class. An empty road or a pedestrian street is not reported, because the scenes must have enough tracks, keep
    every other usual class, and show fewer objects than usual.

    A labelling job or a conversion dropped the class, and it is trained as background there. Label it again.
    """
    labelled = ((key, s) for s in dataset.scenes for key, classes in s.summary.classes.items() if any(classes.values()))
    by_key = grouped((key, _Counts.of(scene, key)) for key, scene in labelled)
    lonely = {item.scene.name for scenes in by_key.values() if len(scenes) <= _LEAST_PEERS for item in scenes}
    yield NotJudged(f"under {_LEAST_PEERS} other scenes have its kind of label", len(lonely))
    for key, scenes in by_key.items():
        yield from _lost_classes(key, scenes, least_share, gross_share)
