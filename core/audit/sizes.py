"""What size a box of some class should be."""

import math
from functools import lru_cache
from itertools import accumulate

from ..schema.records import fold
from ..stats.tally import Tally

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


def diagonal_bin(diagonal: float) -> str:
    return str(round(_STEPS_PER_DOUBLING * math.log2(diagonal)))


def usual_diagonal(bins: Tally) -> float:
    """The median, to a tenth, from counts by `diagonal_bin`."""
    steps = sorted(map(int, bins))
    totals = list(accumulate(bins[str(step)] for step in steps))
    middle = next(step for step, total in zip(steps, totals, strict=True) if 2 * total >= totals[-1])
    return 2 ** (middle / _STEPS_PER_DOUBLING)
