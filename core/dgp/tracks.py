"""Follows instances through a scene. Tracks from separate ranges of samples merge into those of the whole."""

from collections.abc import Iterable

import msgspec

from ..model.sample import LoadedSample


class Track(msgspec.Struct, array_like=True):
    """An instance under one annotation key, over all sensors. Its class is the one that it first had."""

    annotation: str
    instance_id: int
    class_id: int | None
    contiguous_id: int | None
    class_name: str | None
    first_sample: int
    last_sample: int
    count: int


class Tracker:
    def __init__(self) -> None:
        self._tracks: dict[str, dict[int, Track]] = {}

    def add(self, loaded: LoadedSample) -> None:
        """Takes the samples of one scene, in order. Autolabels, and objects without an id, make no tracks."""
        position = loaded.sample.position
        for labels in (labels for frame in loaded.frames for labels in frame.labels):
            if labels.kind.tracked and not labels.model:
                tracks = self._tracks.setdefault(labels.kind.key, {})
                for item in labels.objects:
                    if not item.has_id:
                        continue
                    track = tracks.get(item.instance_id)
                    if track is None:
                        described = labels.ontology.describe(item.class_id)
                        tracks[item.instance_id] = Track(
                            labels.kind.key, item.instance_id, *described, position, position, 1
                        )
                    elif track.last_sample != position:
                        track.last_sample = position
                        track.count += 1

    @property
    def tracks(self) -> list[Track]:
        return [track for _, tracks in sorted(self._tracks.items()) for _, track in sorted(tracks.items())]


def merge_tracks(parts: Iterable[Track]) -> list[Track]:
    """Joins tracks from ranges of one scene that do not overlap."""
    merged: dict[tuple[str, int], Track] = {}
    for part in sorted(parts, key=lambda track: track.first_sample):
        key = part.annotation, part.instance_id
        if track := merged.get(key):
            part = msgspec.structs.replace(track, last_sample=part.last_sample, count=track.count + part.count)
        merged[key] = part
    return [track for _, track in sorted(merged.items())]
