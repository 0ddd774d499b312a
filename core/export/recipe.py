"""What makes an item of a scene's samples, and which samples make one."""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Annotated, NamedTuple

import msgspec

from ..errors import UsageError
from ..model.sample import SENSOR_TYPES, Datum
from ..options import Option, if_set


def _count(value: object, what: str) -> int:
    if not isinstance(value, Integral) or int(value) < 0:
        raise UsageError(f"{what} must be a whole number from 0, not {value!r}")
    return int(value)


def _spans_text(spans: Mapping[str, tuple[int, int]]) -> list[str] | None:
    return [f"{sensor}:{back}:{ahead}" for sensor, (back, ahead) in spans.items()] or None


class UsableSamples(NamedTuple):
    """Positions in a scene, in order. `rows` have every sensor that is asked for, and may be time steps.

    `sweeps` has those of each accumulated sensor, whatever else they lack. `unlabelled` are the rows that lack labels,
    where those are required.
    """

    rows: Sequence[int]
    sweeps: Mapping[str, Sequence[int]]
    unlabelled: Collection[int] = ()


class Recipe(msgspec.Struct, kw_only=True):
    """`accumulate` gives a sensor's sweeps before and after each step. Depth is projected from `depth_from`.

    Datums of the types in `ignore_raw` come without their sensor data.
    """

    backward: Annotated[int, Option("--backward-context", if_set)] = 0
    forward: Annotated[int, Option("--forward-context", if_set)] = 0
    accumulate: Annotated[dict[str, tuple[int, int]], Option("--accumulation-context", _spans_text)] = {}
    follow_boxes: Annotated[bool, Option("--transform-accumulated-box-points", if_set)] = False
    depth_from: Annotated[tuple[str, ...], Option("--generate-depth-from-datum", if_set)] = ()
    only_annotated: Annotated[bool, Option("--only-annotated-datums", if_set)] = False
    ignore_raw: Annotated[tuple[str, ...], Option("--ignore-raw-datum", if_set)] = ()

    def __post_init__(self) -> None:
        self.backward = _count(self.backward, "the backward context")
        self.forward = _count(self.forward, "the forward context")
        self.depth_from = tuple(sensor.lower() for sensor in self.depth_from)
        self.ignore_raw = tuple(sorted({type_.strip().lower() for type_ in self.ignore_raw}))
        if unknown := [type_ for type_ in self.ignore_raw if type_ not in SENSOR_TYPES]:
            raise UsageError(f"no type of raw datum named {', '.join(unknown)}; there are: {', '.join(SENSOR_TYPES)}")
        spans = {}
        for sensor, span in self.accumulate.items():
            if not isinstance(span, Sequence) or len(span) != 2:
                raise UsageError(f"the accumulation of {sensor} must be (backward, forward), not {span!r}")
            back, ahead = (_count(sweeps, f"the accumulation of {sensor}") for sweeps in span)
            if spans.setdefault(sensor.lower(), (back, ahead)) != (back, ahead):
                raise UsageError(f"{sensor} is accumulated twice, in different ways")
        self.accumulate = {sensor: span for sensor, span in sorted(spans.items()) if any(span)}

    def reads(self, datum: Datum) -> bool:
        """Whether a datum's own file is needed."""
        return datum.type not in self.ignore_raw or datum.sensor.lower() in self.depth_from

    def steps(self, row: int) -> range:
        """The time steps of the item at a row."""
        return range(row - self.backward, row + self.forward + 1)

    def sweeps(self, step: int, sensor: str | None = None) -> range:
        """The rows that one time step draws on, for one sensor or for any."""
        spans = self.accumulate.values() if sensor is None else [self.accumulate.get(sensor, (0, 0))]
        back, ahead = map(max, zip((0, 0), *spans, strict=True))
        return range(step - back, step + ahead + 1)

    def window(self, row: int) -> range:
        """All the rows that an item draws on."""
        return range(self.sweeps(row - self.backward).start, self.sweeps(row + self.forward).stop)

    def own_sweeps(self, sensor: str, step: int, positions: Sequence[int]) -> Sequence[int]:
        """Those that a sensor accumulates at a step, of the `positions` that have it. Empty if there are too few."""
        return _run(positions, bisect_left(positions, step), *self.accumulate[sensor])

    def why_left_out(self, samples: UsableSamples, row: int, strict: bool) -> str:
        """Why a row makes no item; empty if it does. A `strict` window holds consecutive samples only."""
        steps = _run(samples.rows, row, self.backward, self.forward)
        runs = [
            steps,
            *(self.own_sweeps(name, step, samples.sweeps[name]) for name in self.accumulate for step in steps),
        ]
        if not all(runs):
            return "too few samples before or after it"
        if strict and any(run[-1] - run[0] >= len(run) for run in runs):
            return "its window would jump a sample that was left out"
        if any(position in samples.unlabelled for run in runs for position in run):
            return (
                "not annotated"
                if samples.rows[row] in samples.unlabelled
                else "a sample in its window is not annotated"
            )
        return ""


def _run(positions: Sequence[int], middle: int, back: int, ahead: int) -> Sequence[int]:
    return positions[middle - back : middle + ahead + 1] if back <= middle < len(positions) - ahead else ()
