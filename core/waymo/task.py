"""The occupancy-flow task: its timeline, its grid, and the arrays that are predicted and scored."""

from dataclasses import dataclass

import numpy as np

from ..errors import UsageError

STEP_SECONDS = 0.1


@dataclass(frozen=True)
class Task:
    """The fields of Waymo's OccupancyFlowTaskConfig. The defaults are the challenge's."""

    num_past_steps: int = 10
    num_future_steps: int = 80
    num_waypoints: int = 8
    cumulative_waypoints: bool = False
    normalize_sdc_yaw: bool = True
    grid_height_cells: int = 256
    grid_width_cells: int = 256
    sdc_y_in_grid: int = 192
    sdc_x_in_grid: int = 128
    pixels_per_meter: float = 3.2
    agent_points_per_side_length: int = 48
    agent_points_per_side_width: int = 16

    def __post_init__(self) -> None:
        if not 0 < self.num_waypoints <= self.num_future_steps or self.num_future_steps % self.num_waypoints:
            raise UsageError("num_future_steps must be a multiple of num_waypoints")
        if self.cumulative_waypoints and self.stride > self.num_past_steps + 1:
            raise UsageError("cumulative waypoints need a waypoint's length of history")

    @property
    def stride(self) -> int:
        """Steps from one waypoint to the next."""
        return self.num_future_steps // self.num_waypoints

    @property
    def steps(self) -> int:
        """Past, current and future steps. The current one has the index `num_past_steps`."""
        return self.num_past_steps + 1 + self.num_future_steps

    @property
    def waypoint_steps(self) -> range:
        return range(self.num_past_steps + self.stride, self.steps, self.stride)

    def shape(self, channels: int) -> tuple[int, int, int, int]:
        return self.num_waypoints, self.grid_height_cells, self.grid_width_cells, channels


CHALLENGE = Task()


@dataclass(frozen=True, eq=False)
class Grids:
    """A scenario's future, as [waypoint, row, column, channel]. Ahead is up, and the car's right is right."""

    observed_occupancy: np.ndarray
    """[K, H, W, 1] in 0..1: agents that have been seen by the current step."""
    occluded_occupancy: np.ndarray
    """[K, H, W, 1] in 0..1: agents that have not."""
    flow: np.ndarray
    """[K, H, W, 2]: (columns, rows) from a cell to where its contents were one waypoint earlier."""


@dataclass(frozen=True, eq=False)
class Truth(Grids):
    """Rendered grids. The occupancies are uint8, 0 or 1."""

    flow_origin_occupancy: np.ndarray
    """[K, H, W, 1]: all agents, one waypoint earlier."""
