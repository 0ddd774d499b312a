"""The track table, which every source of agents fills and the renderer reads."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from ..errors import DataError
from .task import CHALLENGE, STEP_SECONDS, Task

STATE = ("x", "y", "yaw", "length", "width", "velocity_x", "velocity_y")
_LARGEST = 1e9  # Far beyond any real value, and far short of an overflow in the renderer.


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
            if not (np.abs(getattr(self, name)[self.valid]) < _LARGEST).all():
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
