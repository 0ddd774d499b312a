"""The track table, which the renderer reads, and Waymo's motion records as such tables."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from operator import attrgetter
from typing import Any

import numpy as np

from ..errors import DataError
from .messages import Example, Scenario, parse, text
from .task import NOW, STEP_SECONDS, STEPS

STATE = ("x", "y", "yaw", "length", "width", "velocity_x", "velocity_y")
LARGEST = 1e9  # Far beyond any real value, and far short of an overflow in the renderer.

_AGENTS = 128
_AGENTS_TO_PREDICT = 8
_PERIODS = {"past": NOW, "current": 1, "future": STEPS - NOW - 1}
_state_values = attrgetter("center_x", "center_y", "heading", "length", "width", "velocity_x", "velocity_y", "valid")


class AgentType(IntEnum):
    """Numbered as in the motion dataset. Only vehicles are submitted and scored."""

    VEHICLE = 1
    PEDESTRIAN = 2
    CYCLIST = 3
    OTHER = 4


@dataclass(frozen=True, eq=False)
class Tracks:
    """One scenario's agents, ten steps a second, in one fixed frame. Metres, radians and seconds.

    `type` is [agents]; the other arrays are [agents, steps], float32 but for `valid`. `ego` is a row.
    """

    scenario_id: str
    ego: int
    type: np.ndarray
    valid: np.ndarray
    x: np.ndarray
    y: np.ndarray
    yaw: np.ndarray
    length: np.ndarray
    width: np.ndarray
    velocity_x: np.ndarray
    velocity_y: np.ndarray

    def __post_init__(self) -> None:
        for name in STATE:
            if not (np.abs(getattr(self, name)[self.valid]) < LARGEST).all():
                raise DataError(f"scenario {self.scenario_id}: an agent's {name} is NaN, infinite or absurdly large")

    def require(self, step: int) -> None:
        """Refuses a table that has no ego car at the current step, or that ends before `step`."""
        if self.valid.shape[1] <= NOW or not self.valid[self.ego, NOW]:
            raise DataError(f"scenario {self.scenario_id}: the ego car has no state at the current step")
        last = int(np.flatnonzero(self.valid.any(axis=0))[-1])
        if last < step:
            raise DataError(
                f"scenario {self.scenario_id} is too short: it has {(last - NOW) * STEP_SECONDS:.1f} s of future and "
                f"its waypoints need {(step - NOW) * STEP_SECONDS:.1f} s (the test split hides its future)"
            )


def constant_velocity(tracks: Tracks) -> Tracks:
    """A forecast from history alone: the agents of the current step keep their velocity, heading and size."""
    tracks.require(NOW)
    held = np.minimum(np.arange(STEPS), NOW)
    valid = tracks.valid[:, held]
    columns = {name: np.where(valid, getattr(tracks, name)[:, held], 0) for name in STATE}
    elapsed = ((np.arange(STEPS) - held) * STEP_SECONDS).astype(np.float32)
    columns["x"] += columns["velocity_x"] * elapsed
    columns["y"] += columns["velocity_y"] * elapsed
    return replace(tracks, valid=valid, **columns)


class MotionRecord:
    """A record in either format. Its id is cheap, so that unwanted scenarios can be passed over.

    It has the `features` of a tf.Example, or else a `scenario`.
    """

    def __init__(self, data: bytes) -> None:
        self.features: Any = {}
        self.scenario: Any = None
        with suppress(DataError):
            self.features = parse(Example, data).features.feature
        if "scenario/id" in self.features:
            self.scenario_id = text(b"".join(self.features["scenario/id"].bytes_list.value))
        else:
            with suppress(DataError):
                self.scenario = parse(Scenario, data)
            if not (self.scenario and self.scenario.tracks):
                raise DataError("neither a tf.Example nor a Scenario of Waymo's motion dataset")
            self.scenario_id = text(self.scenario.scenario_id)
        if not self.scenario_id:
            raise DataError("the record has no scenario id")

    def _flaw(self, reason: str) -> DataError:
        return DataError(f"scenario {self.scenario_id}: {reason}")

    def tracks(self) -> Tracks:
        with np.errstate(over="ignore", invalid="ignore"):  # Tracks refuses such values, by name.
            return self._example_tracks() if self.scenario is None else self._scenario_tracks()

    def values(self, name: str, *shape: int) -> np.ndarray:
        """The numbers of one feature of a tf.Example, as float32. They must fit the `shape`, if one is given."""
        kind = self.features[name].WhichOneof("kind") if name in self.features else None
        if kind not in ("float_list", "int64_list"):
            raise self._flaw(f"the tf.Example has no numbers under {name}")
        listed = getattr(self.features[name], kind)
        if shape and len(listed.value) != math.prod(shape):
            raise self._flaw(f"{name} has {len(listed.value)} values, not {math.prod(shape)}")
        if kind == "int64_list":
            return np.array(listed.value[:], np.float32).reshape(shape or -1)
        # The floats end the message, and taking them from there spares a Python object for each.
        listed.DiscardUnknownFields()
        packed = listed.SerializeToString()
        return np.frombuffer(packed, "<f4", offset=len(packed) - 4 * len(listed.value)).reshape(shape or -1)

    def _example_tracks(self) -> Tracks:
        types = self.values("state/type")
        periods = list(_PERIODS) if "state/future/valid" in self.features else ["past", "current"]

        def timeline(name: str) -> np.ndarray:
            return np.hstack([self.values(f"state/{each}/{name}", len(types), _PERIODS[each]) for each in periods])

        egos = np.flatnonzero(self.values("state/is_sdc", len(types)) == 1)
        if len(egos) != 1:
            raise self._flaw(f"state/is_sdc marks {len(egos)} agents, not one")
        state = {name: timeline("bbox_yaw" if name == "yaw" else name) for name in STATE}
        return Tracks(self.scenario_id, int(egos[0]), types, timeline("valid") > 0, **state)

    def _scenario_tracks(self) -> Tracks:
        tracks, ego = self.scenario.tracks, self.scenario.sdc_track_index
        if self.scenario.current_time_index != NOW:
            raise self._flaw(f"current_time_index is {self.scenario.current_time_index}, not {NOW}")
        if not 0 <= ego < len(tracks):
            raise self._flaw(f"sdc_track_index {ego} is not one of its {len(tracks)} tracks")
        steps = len(tracks[ego].states)
        if steps <= NOW or any(len(track.states) != steps for track in tracks):
            raise self._flaw("its tracks differ in length, or end before the current step")

        table = np.array([[_state_values(state) for state in track.states] for track in tracks], np.float64)
        valid = table[..., -1] > 0
        kept = _kept_agents(self.scenario, table[:, NOW, :2], valid)
        types = np.array([track.object_type for track in tracks])
        state = {name: table[kept, :, index].astype(np.float32) for index, name in enumerate(STATE)}
        return Tracks(self.scenario_id, kept.index(ego), types[kept], valid[kept], **state)


def _kept_agents(scenario: Any, positions: np.ndarray, valid: np.ndarray) -> list[int]:
    """The rows that Waymo keeps when it turns a Scenario into a tf.Example, in their original order."""
    rows, ego = range(len(valid)), scenario.sdc_track_index
    present = [row for row in rows if valid[row, NOW]]
    wanted = {required.track_index for required in scenario.tracks_to_predict}
    to_predict = sorted(wanted.intersection(present), key=lambda row: scenario.tracks[row].id)[:_AGENTS_TO_PREDICT]
    distance = np.hypot(*(positions - positions[ego]).T)
    nearest = sorted(present, key=lambda row: distance[row])
    longest = sorted(rows, key=lambda row: -valid[row].sum())
    return sorted(list(dict.fromkeys([ego, *to_predict, *nearest, *longest]))[:_AGENTS])
