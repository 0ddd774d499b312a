"""Timestamps, which are microseconds since 1970."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low

from ...model.provenance import EARLIEST_YEAR, LATEST_YEAR, Provenance, year_of
from ..check import Hit, check
from ..views import SceneView

SECOND = 1_000_000


def seconds_between(before: int | None, after: int | None) -> float:
    """It is 0 if either time is unknown."""
    return 0 if before is None or after is None else (after - before) / SECOND


@check("impossible-date", "warning", on="scene", per_sensor=False)
def impossible_date(
    view: SceneView, *, earliest_year: int = EARLIEST_YEAR, latest_year: int = LATEST_YEAR
) -> Iterator[Hit]:
    """A sample, datum or agent slice dated before `earliest_year` or after `latest_year`. A converted scene
    whose source has no real dates passes.

    The unit is probably wrong, and with it every speed; dates after 2262 also overflow NumPy's and pandas' nanoseconds.
    Store microseconds since 1970.
    """
    if not Provenance.of(view.scene.info).real_dates:
        return
    dated = [(sample.timestamp, "sample", sample.position, None, None) for sample in view.samples]
    dated += [(d.timestamp, "datum", d.sample, d.sensor, None) for datums in view.sensors.values() for d in datums]
    for group in view.agents:
        dated += [(s.timestamp, "agent slice", n, None, group.url) for n, s in enumerate(group.slices)]
    for timestamp, what, sample, sensor, path in dated:
        if timestamp is not None and not earliest_year <= (year := year_of(timestamp)) <= latest_year:
            tenth = year_of(timestamp // 10)
            hint = f"; as ticks of 100 ns it would be {tenth}" if earliest_year <= tenth <= latest_year else ""
            limit = earliest_year if year < earliest_year else latest_year
            yield Hit(f"The {what} is dated {year}{hint}", year, limit, sample=sample, sensor=sensor, path=path)


@check("missing-timestamp", "warning", on="scene", per_sensor=False)
def missing_timestamp(view: SceneView) -> Iterator[Hit]:
    """A sample or a datum without a timestamp.

    Loaders read it as 1970, so speeds and synchronisation are wrong. Store the time.
    """
    for sample in view.samples:
        if sample.timestamp is None:
            yield Hit("The sample has no timestamp", sample=sample.position)
        for datum in sample.datums:
            if datum.timestamp is None:
                yield Hit("The datum has no timestamp", sample=sample.position, sensor=datum.sensor)


def _steps(view: SceneView) -> dict[int, int]:
    """The time since the sample before, by position."""
    pairs = pairwise(view.samples)
    return {
        b.position: b.timestamp - a.timestamp for a, b in pairs if a.timestamp is not None and b.timestamp is not None
    }


@check("time-order", "error", on="scene", per_sensor=False, unit="s", needs="sequence")
def time_order(view: SceneView) -> Iterator[Hit]:
    """A sample that is not later than the one before it, or a datum that is earlier than its sensor's last.

    Windows and tracks run backwards. Sort the samples by time, and drop repeats.
    """
    late = {position: step for position, step in _steps(view).items() if step <= 0}
    for position, step in late.items():
        when = f"{-step / SECOND:g} s earlier than" if step else "at the same time as"
        yield Hit(f"The sample is {when} the one before it", step / SECOND, 0, sample=position)
    for datums in view.sensors.values():
        for before, after in pairwise(datum for datum in datums if datum.timestamp is not None):
            step = seconds_between(before.timestamp, after.timestamp)
            if step < 0 and after.sample not in late:
                message = f"The datum is {-step:g} s earlier than that of sample {before.sample}"
                yield Hit(message, step, 0, sample=after.sample, sensor=after.sensor)


@check("time-gap", "warning", on="scene", unit="s", needs="sequence")
def time_gap(view: SceneView, *, max_periods: float = 1.8) -> Iterator[Hit]:
    """A pause between samples of over `max_periods` times the scene's usual one.

    Samples were dropped, and models that assume a steady rate see a jump. Restore them, or cut the scene there.
    """
    steps = _steps(view)
    if view.period and min(steps.values(), default=0) > 0:
        usual = view.period / SECOND
        for position, step in steps.items():
            if step > max_periods * view.period:
                message = f"The sample comes {step / SECOND:g} s after the one before it; {usual:g} s is usual"
                yield Hit(message, step / SECOND, max_periods * usual, sample=position)


@check("sensor-out-of-step", "warning", on="scene", unit="s", needs="frame")
def sensor_out_of_step(view: SceneView, *, max_periods: float = 0.75) -> Iterator[Hit]:
    """A datum more than `max_periods` sample periods from its sample's time. A lone sample's period counts as 1 s, and
    that of a sensor which is in every Nth sample is N times as long.

    It shows another moment than the labels of the other sensors. Pair it with the nearest sample.
    """
    for datums in view.sensors.values():
        every = median_low([b.sample - a.sample for a, b in pairwise(datums)] or [1])
        limit = max_periods * every * (view.period or SECOND) / SECOND
        for datum in datums:
            if abs(offset := seconds_between(view.samples[datum.sample].timestamp, datum.timestamp)) > limit:
                message = f"The datum is {abs(offset):g} s {'after' if offset > 0 else 'before'} its sample"
                yield Hit(message, abs(offset), limit, sample=datum.sample, sensor=datum.sensor)
