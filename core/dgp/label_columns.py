"""The tracks that the labels of a scene form."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Annotated

import msgspec

from ..columns import INT32, Row, column
from ..model.objects import NO_INSTANCE
from ..model.sample import LoadedSample
from .kinds import CLASS_COLUMNS, INSTANCE_ID, AnnotationKey

_CLASS_ID, _CONTIGUOUS_ID, _CLASS_NAME = CLASS_COLUMNS


class Track(Row, array_like=True):
    """An instance under one annotation key, over all sensors. Its class is the one that it first had."""

    annotation: AnnotationKey
    instance_id: Annotated[int, INSTANCE_ID]
    class_id: Annotated[int | None, _CLASS_ID]
    contiguous_id: Annotated[int | None, _CONTIGUOUS_ID]
    class_name: Annotated[str | None, _CLASS_NAME]
    first_sample: Annotated[int, column(INT32, "Where it first appears.")]
    last_sample: Annotated[int, column(INT32, "Where it last appears.")]
    count: Annotated[int, column(INT32, "The samples that it appears in.")]


class Tracker:
    """Follows the objects of one scene. Autolabels, and objects without an id, make no tracks."""

    def __init__(self) -> None:
        self._tracks: defaultdict[str, dict[int, Track]] = defaultdict(dict)

    def add(self, loaded: LoadedSample) -> None:
        """Takes the samples in order."""
        position = loaded.sample.position
        for labels in (labels for frame in loaded.frames for labels in frame.labels):
            if labels.kind.tracked and not labels.model:
                tracks = self._tracks[labels.kind.key]
                for instance_id, class_id in zip(labels.instance_ids, labels.class_ids, strict=True):
                    track = tracks.get(instance_id)
                    if track is None:
                        described = labels.ontology.describe(class_id)
                        tracks[instance_id] = Track(labels.kind.key, instance_id, *described, position, position, 1)
                    elif track.last_sample != position:
                        track.last_sample = position
                        track.count += 1

    @property
    def tracks(self) -> list[Track]:
        by_key = sorted(self._tracks.items())
        return [tracks[number] for _, tracks in by_key for number in sorted(tracks) if number != NO_INSTANCE]


def merge_tracks(ranges: Sequence[list[Track]]) -> list[Track]:
    """Joins the `Tracker.tracks` of ranges of one scene that do not overlap."""
    if len(ranges) == 1:
        return ranges[0]
    merged: dict[tuple[str, int], Track] = {}
    for part in sorted(chain(*ranges), key=lambda track: track.first_sample):
        key = part.annotation, part.instance_id
        if track := merged.get(key):
            part = msgspec.structs.replace(track, last_sample=part.last_sample, count=track.count + part.count)
        merged[key] = part
    return [track for _, track in sorted(merged.items())]
