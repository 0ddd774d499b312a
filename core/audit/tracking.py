"""Follows boxes from one sample to the next, and knows what size a box of each class should be."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from ..model.boxes import is_usable
from ..model.objects import own_ids
from ..schema.records import fold
from ..stats.tally import Tally, add, grouped
from .summaries.frames import short_path
from .views import LabelView, Moves, Observation

Ranges = tuple[tuple[float, float], ...]

_STEPS_PER_DOUBLING = 4

_CAR = (1.0, 10), (0.7, 4), (0.6, 4.5)
_PERSON = (0.1, 3), (0.1, 3), (0.3, 3)
_CYCLE = (0.3, 5), (0.1, 3), (0.3, 3.5)
_TRUCK = (1.5, 35), (1.0, 6), (1.0, 7)

PLAIN_NAMES: dict[str, Ranges] = {
    **dict.fromkeys(("car", "van", "suv"), _CAR),
    **dict.fromkeys(("pedestrian", "person"), _PERSON),
    **dict.fromkeys(("bicycle", "cyclist", "bicyclist", "motorcycle", "motorcyclist"), _CYCLE),
    **dict.fromkeys(("truck", "bus", "bus/rv/caravan"), _TRUCK),
}
"""The least and the greatest length, width and height in metres. They are wide: only nonsense should fall outside."""

# With the names that nuScenes, Argoverse 2, KITTI and Waymo have for these classes, as `fold` spells them.
_RANGES = PLAIN_NAMES | {
    "regularvehicle": _CAR,
    **dict.fromkeys(("officialsignaler", "wheeledrider", "personsitting", "typepedestrian"), _PERSON),
    "typecyclist": _CYCLE,
    **dict.fromkeys(("ambulance", "boxtruck", "largevehicle", "schoolbus", "articulatedbus"), _TRUCK),
}


@lru_cache(maxsize=1024)
def ranges_of(class_name: str) -> Ranges | None:
    """In a name such as `vehicle.bus.rigid`, the last part that is known decides."""
    return next(filter(None, map(_RANGES.get, reversed(fold(class_name).split(".")))), None)


def is_car_or_truck(class_name: str) -> bool:
    """Vans and buses count."""
    return ranges_of(class_name) in (_CAR, _TRUCK)


def is_within(size: tuple[float, float, float], ranges: Ranges) -> bool:
    (shortest, longest), (narrowest, widest), (lowest, highest) = ranges
    return shortest <= size[0] <= longest and narrowest <= size[1] <= widest and lowest <= size[2] <= highest


def usual_diagonal(bins: Tally) -> float:
    """The median, to a tenth, from a class's part of the tally `diagonals`."""
    steps = sorted(map(int, bins))
    totals = list(accumulate(bins[str(step)] for step in steps))
    middle = next(step for step, total in zip(steps, totals, strict=True) if 2 * total >= totals[-1])
    return 2 ** (middle / _STEPS_PER_DOUBLING)


def extremes_of(boxes: list[Observation]) -> list[Observation]:
    """The smallest and the largest of each class. Of equals it is the first."""
    found = []
    for _, alike in sorted(grouped((box.class_name, box) for box in boxes).items()):
        least, most = (pick(alike, key=lambda box: box.diagonal) for pick in (min, max))
        found += [least] if least is most else [least, most]
    return found


class BoxTracker:
    """Takes the box files of a range of samples, in order. `firsts` and `lasts` are the ends of each track.

    `unranged` are the 3D boxes of classes that have no fixed range of sizes.
    """

    def __init__(self) -> None:
        self.firsts: list[Observation] = []
        self.lasts: dict[tuple[str, str, int], Observation] = {}
        self._rectangles: Tally = {}
        self.unranged: list[Observation] = []

    @property
    def tally(self) -> Tally:
        bins = grouped((b.class_name, round(_STEPS_PER_DOUBLING * math.log2(b.diagonal))) for b in self.unranged)
        diagonals = {name: dict(Counter(map(str, steps))) for name, steps in bins.items()}
        return {name: part for name, part in [("rectangles", self._rectangles), ("diagonals", diagonals)] if part}

    def add(self, view: LabelView) -> Moves:
        boxes = _observations(view)
        if view.rectangles:
            for name, shapes in grouped((box.class_name, box.shape) for box in boxes).items():
                _, _, widths, heights = zip(*shapes, strict=True)
                add(self._rectangles, {name: {"n": len(shapes), "w": sum(widths), "h": sum(heights)}})
        else:
            self.unranged += [box for box in boxes if not ranges_of(box.class_name) and min(box.size) > 0]
        return self.follow(boxes[position] for position in own_ids([box.instance_id for box in boxes]).values())

    def follow(self, boxes: Iterable[Observation]) -> Moves:
        """Adds each box to its track, and pairs it with the one before it."""
        moves = []
        for box in boxes:
            track = box.annotation, box.sensor.lower(), box.instance_id
            if (before := self.lasts.get(track)) is None:
                self.firsts.append(box)
            else:
                moves.append((before, box))
            self.lasts[track] = box
        return moves


def _observations(view: LabelView) -> list[Observation]:
    datum, labels = view.frame.datum, view.labels
    place = datum.sample, datum.sensor, labels.kind.key, short_path(view.frame.scene, labels.url), datum.timestamp
    names = {raw: labels.ontology.label(raw) for raw in set(labels.class_ids)}
    if view.rectangles:
        return [Observation(*place, box.instance_id, names[box.class_id], box[:4], None) for box in view.rectangles]
    boxes = labels.boxes if labels.boxes.in_range.all() else labels.boxes.take(labels.boxes.in_range)
    centres = datum.pose.apply(boxes.centres).tolist() if datum.pose and is_usable(datum.pose) else [None] * len(boxes)
    rows = zip(boxes.instance_ids, boxes.class_ids, boxes.geometry.tolist(), centres, strict=True)
    return [Observation(*place, id_, names[raw], tuple(shape), centre) for id_, raw, shape, centre in rows]
