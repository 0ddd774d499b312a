"""The track table, which the renderer reads, and Waymo's motion records as such tables."""

from dataclasses import dataclass, replace
from enum import IntEnum
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from ..errors import DataError
from .messages import Example, Scenario, text
from .task import CHALLENGE, STEP_SECONDS, Task

STATE = ("x", "y", "yaw", "length", "width", "velocity_x", "velocity_y")
LARGEST = 1e9  # Far beyond any real value, and far short of an overflow in the renderer.

AGENTS = 128
_AGENTS_TO_PREDICT = 8
_NOW = CHALLENGE.num_past_steps
_PERIODS = {"past": _NOW, "current": 1, "future": CHALLENGE.num_future_steps}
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

    def require(self, step: int, task: Task) -> None:
        """Refuses a table that has no ego car at the current step, or that ends before `step`."""
        now = task.num_past_steps
        if self.valid.shape[1] <= now or not self.valid[self.ego, now]:
            raise DataError(f"scenario {self.scenario_id}: the ego car has no state at the current step")
        last = int(np.flatnonzero(self.valid.any(axis=0))[-1])
        if last < step:
            raise DataError(
                f"scenario {self.scenario_id} is too short: it has {(last - now) * STEP_SECONDS:.1f} s of future and "
                f"its waypoints need {(step - now) * STEP_SECONDS:.1f} s (the test split hides its future)"
            )


def constant_velocity(tracks: Tracks, task: Task = CHALLENGE) -> Tracks:
    """A forecast from history alone: the agents of the current step keep their velocity, heading and size."""
    now = task.num_past_steps
    tracks.require(now, task)
    held = np.minimum(np.arange(task.steps), now)
    valid = tracks.valid[:, held]
    columns = {name: np.where(valid, getattr(tracks, name)[:, held], 0) for name in STATE}
    elapsed = ((np.arange(task.steps) - held) * STEP_SECONDS).astype(np.float32)
    columns["x"] += columns["velocity_x"] * elapsed
    columns["y"] += columns["velocity_y"] * elapsed
    return replace(tracks, valid=valid, **columns)


class MotionRecord:
    """A record in either format. Its id is cheap, so that unwanted scenarios can be passed over.

    It has the `features` of a tf.Example, or else a `scenario`.
    """

    def __init__(self, data: bytes) -> None:
        self.features: Any = None
        self.scenario: Any = None
        if (example := _parsed(Example, data)) and "scenario/id" in example.features.feature:
            self.features = example.features.feature
            name = b"".join(self.features["scenario/id"].bytes_list.value)
        elif (scenario := _parsed(Scenario, data)) and scenario.tracks:
            self.scenario = scenario
            name = scenario.scenario_id
        else:
            raise DataError("neither a tf.Example nor a Scenario of Waymo's motion dataset")
        self.scenario_id = text(name)
        if not self.scenario_id:
            raise DataError("the record has no scenario id")

    def tracks(self) -> Tracks:
        if self.features is not None:
            return _example_tracks(self.scenario_id, self.features)
        with np.errstate(over="ignore", invalid="ignore"):  # Tracks refuses such values, by name.
            return _scenario_tracks(self.scenario_id, self.scenario)


def _parsed(message_type: type[Message], data: bytes) -> Any:
    try:
        return message_type.FromString(data)
    except DecodeError:
        return None


def feature_values(scenario_id: str, features: Any, name: str) -> np.ndarray:
    """The numbers of one feature of a tf.Example, as float32."""
    kind = features[name].WhichOneof("kind") if name in features else None
    if kind not in ("float_list", "int64_list"):
        raise DataError(f"scenario {scenario_id}: the tf.Example has no numbers under {name}")
    listed = getattr(features[name], kind)
    if kind == "float_list":  # The floats end the message, and taking them from there spares a Python object for each.
        listed.DiscardUnknownFields()
        packed = listed.SerializeToString()
        return np.frombuffer(packed, "<f4", offset=len(packed) - 4 * len(listed.value))
    return np.array(listed.value[:], np.float32)


def _example_tracks(scenario_id: str, features: Any) -> Tracks:
    def per_agent(name: str, steps: int) -> np.ndarray:
        flat, expected = feature_values(scenario_id, features, name), len(types) * steps
        if flat.size != expected:
            raise DataError(f"scenario {scenario_id}: {name} has {flat.size} values, not {expected}")
        return flat.reshape(len(types), steps)

    def timeline(name: str) -> np.ndarray:
        return np.hstack([per_agent(f"state/{period}/{name}", steps) for period, steps in periods.items()])

    types = feature_values(scenario_id, features, "state/type")
    periods = {name: steps for name, steps in _PERIODS.items() if name != "future" or "state/future/valid" in features}
    egos = np.flatnonzero(per_agent("state/is_sdc", 1) == 1)
    if len(egos) != 1:
        raise DataError(f"scenario {scenario_id}: state/is_sdc marks {len(egos)} agents, not one")
    state = {name: timeline("bbox_yaw" if name == "yaw" else name) for name in STATE}
    return Tracks(scenario_id, int(egos[0]), types, timeline("valid") > 0, **state)


def _scenario_tracks(scenario_id: str, scenario: Any) -> Tracks:
    tracks, ego = scenario.tracks, scenario.sdc_track_index
    if scenario.current_time_index != _NOW:
        raise DataError(f"scenario {scenario_id}: current_time_index is {scenario.current_time_index}, not {_NOW}")
    if not 0 <= ego < len(tracks):
        raise DataError(f"scenario {scenario_id}: sdc_track_index {ego} is not one of its {len(tracks)} tracks")
    steps = len(tracks[ego].states)
    if steps <= _NOW or any(len(track.states) != steps for track in tracks):
        raise DataError(f"scenario {scenario_id}: its tracks differ in length, or end before the current step")

    table = np.array([[_state_values(state) for state in track.states] for track in tracks], np.float64)
    valid = table[..., -1] > 0
    kept = _kept_agents(scenario, table[:, _NOW, :2], valid)
    types = np.array([track.object_type for track in tracks])
    state = {name: table[kept, :, index].astype(np.float32) for index, name in enumerate(STATE)}
    return Tracks(scenario_id, kept.index(ego), types[kept], valid[kept], **state)


def _kept_agents(scenario: Any, positions: np.ndarray, valid: np.ndarray) -> list[int]:
    """The rows that Waymo keeps when it turns a Scenario into a tf.Example, in their original order."""
    rows, ego = range(len(valid)), scenario.sdc_track_index
    present = [row for row in rows if valid[row, _NOW]]
    wanted = {required.track_index for required in scenario.tracks_to_predict}
    to_predict = sorted(wanted.intersection(present), key=lambda row: scenario.tracks[row].id)[:_AGENTS_TO_PREDICT]
    distance = np.hypot(*(positions - positions[ego]).T)
    nearest = sorted(present, key=lambda row: distance[row])
    longest = sorted(rows, key=lambda row: -valid[row].sum())
    return sorted(list(dict.fromkeys([ego, *to_predict, *nearest, *longest]))[:AGENTS])
