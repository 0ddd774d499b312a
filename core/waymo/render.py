"""Draws tracks into occupancy and flow grids, bit for bit as Waymo does.

That takes float32 throughout and the operations in the order written here: another order moves points across cell
borders. The speed comes from drawing only the steps that waypoints use, and only the agents that come near the grid.
"""

from functools import cache

import numpy as np

from .task import CHALLENGE, Task, Truth
from .tracks import AgentType, Tracks


def render(tracks: Tracks, task: Task = CHALLENGE, agent_type: AgentType = AgentType.VEHICLE) -> Truth:
    """The grids of one type of agent. The ego car is drawn like any other."""
    tracks.require(task.steps - 1, task)
    span = task.stride if task.cumulative_waypoints else 1
    windows = [range(end - span + 1, end + 1) for end in task.waypoint_steps]
    steps = sorted({step - back for window in windows for step in window for back in (0, task.stride)})
    agents = _Agents(tracks, task, agent_type, steps)
    drawn = cache(lambda step: _Drawing(agents, steps.index(step), task))

    size = task.grid_height_cells * task.grid_width_cells
    observed, occluded, origin = np.zeros((3, task.num_waypoints, size), np.uint8)
    flow = np.zeros((task.num_waypoints, size, 2), np.float32)
    for waypoint, window in enumerate(windows):
        for step in window:
            now, before = drawn(step), drawn(step - task.stride)
            seen = agents.observed[now.agent]
            observed[waypoint, now.cell[seen]] = 1
            occluded[waypoint, now.cell[~seen]] = 1
            origin[waypoint, before.cell] = 1
        flows = [drawn(step).flow_from(drawn(step - task.stride)) for step in window]
        for cells, vectors in flows:
            flow[waypoint, cells] += vectors
        if task.cumulative_waypoints:
            moving = np.zeros((size, 2), np.float32)
            for cells, vectors in flows:
                moving[cells] += vectors != 0
            flow[waypoint] /= np.maximum(moving, 1)
    one = task.shape(1)
    return Truth(observed.reshape(one), occluded.reshape(one), flow.reshape(task.shape(2)), origin.reshape(one))


def render_past(tracks: Tracks, task: Task, agent_type: AgentType) -> np.ndarray:
    """[step, row, column]: the occupancy of one type of agent at each past step and at the current one."""
    tracks.require(task.num_past_steps, task)
    steps = list(range(task.num_past_steps + 1))
    agents = _Agents(tracks, task, agent_type, steps)
    occupancy = np.zeros((len(steps), task.grid_height_cells * task.grid_width_cells), np.uint8)
    for step in steps:
        occupancy[step, _Drawing(agents, step, task).cell] = 1
    return occupancy.reshape(len(steps), task.grid_height_cells, task.grid_width_cells)


def render_past_flow(tracks: Tracks, task: Task) -> np.ndarray:
    """[row, column, 2]: the vehicles' flow from the current step back by the length of one waypoint."""
    now = task.num_past_steps
    tracks.require(now, task)
    agents = _Agents(tracks, task, AgentType.VEHICLE, [now - task.stride, now])
    cells, vectors = _Drawing(agents, 1, task).flow_from(_Drawing(agents, 0, task))
    flow = np.zeros((task.grid_height_cells * task.grid_width_cells, 2), np.float32)
    flow[cells] = vectors
    return flow.reshape(task.shape(2)[1:])


def cells_of(points: np.ndarray, tracks: Tracks, task: Task) -> np.ndarray:
    """The column and row, as whole floats that may lie off the grid, of each float32 x and y in the tracks' frame."""
    x, y, _ = _seen_from_ego(points[:, 0], points[:, 1], np.zeros(len(points), np.float32), tracks, task)
    return np.stack(_column_and_row(x, y, task), axis=1)


def _seen_from_ego(
    x: np.ndarray, y: np.ndarray, yaw: np.ndarray, tracks: Tracks, task: Task
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    now = task.num_past_steps
    x, y = x - np.float32(tracks.x[tracks.ego, now]), y - np.float32(tracks.y[tracks.ego, now])
    if not task.normalize_sdc_yaw:
        return x, y, yaw
    turn = np.float32(np.pi / 2) - np.float32(tracks.yaw[tracks.ego, now])
    cos, sin = _cos_sin(turn)
    return cos * x - sin * y, sin * x + cos * y, yaw + turn


def _column_and_row(x: np.ndarray, y: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray]:
    scale = np.float32(task.pixels_per_meter)
    return np.rint(x * scale) + task.sdc_x_in_grid, np.rint(y * -scale) + task.sdc_y_in_grid


class _Agents:
    """The agents that can touch the grid, in the ego car's current frame, as [agents, chosen steps]."""

    def __init__(self, tracks: Tracks, task: Task, agent_type: AgentType, steps: list[int]) -> None:
        now = task.num_past_steps
        valid = tracks.valid[:, steps] & (tracks.type == agent_type)[:, None]
        x, y, yaw, length, width = (
            np.where(valid, column[:, steps], 0).astype(np.float32)
            for column in (tracks.x, tracks.y, tracks.yaw, tracks.length, tracks.width)
        )
        x, y, yaw = _seen_from_ego(x, y, yaw, tracks, task)

        scale = task.pixels_per_meter
        reach = np.hypot(length, width) / 2 * scale + 2
        column, row = x * scale + task.sdc_x_in_grid, task.sdc_y_in_grid - y * scale
        near = (column > -reach) & (column < task.grid_width_cells + reach)
        near &= (row > -reach) & (row < task.grid_height_cells + reach)
        kept = (valid & near).any(axis=1)

        self.observed = np.count_nonzero(tracks.valid[kept, : now + 1], axis=1) > 0
        self.valid, self.x, self.y = valid[kept], x[kept], y[kept]
        self.length, self.width = length[kept], width[kept]
        self.cos, self.sin = _cos_sin(yaw[kept])


class _Drawing:
    """One step: every lattice point's `column` and `row`, and the `point`, `agent` and `cell` of those on the grid."""

    def __init__(self, agents: _Agents, index: int, task: Task) -> None:
        u = _lattice(task.agent_points_per_side_length)[:, None]
        v = _lattice(task.agent_points_per_side_width)
        at = np.s_[:, index, None, None]
        cos, sin, length, width = agents.cos[at], agents.sin[at], agents.length[at], agents.width[at]
        x = cos * length * u - sin * width * v + agents.x[at]
        y = sin * length * u + cos * width * v + agents.y[at]
        column, row = _column_and_row(x, y, task)
        inside = (column >= 0) & (column < task.grid_width_cells) & (row >= 0) & (row < task.grid_height_cells)

        self.valid = agents.valid[:, index]
        self.column, self.row = column.ravel(), row.ravel()
        self.point = np.flatnonzero(inside & agents.valid[at])
        self.agent = self.point // (u.size * v.size)
        self.cell = self.row[self.point].astype(np.intp) * task.grid_width_cells
        self.cell += self.column[self.point].astype(np.intp)

    def flow_from(self, before: "_Drawing") -> tuple[np.ndarray, np.ndarray]:
        """The cells that have flow, and the mean way from each back to where its points were."""
        both = before.valid[self.agent]
        point, cell = self.point[both], self.cell[both]
        counts = np.bincount(cell)
        cells = np.flatnonzero(counts > 0)
        dx = np.bincount(cell, before.column[point] - self.column[point])[cells]
        dy = np.bincount(cell, before.row[point] - self.row[point])[cells]
        return cells, np.stack([dx, dy], axis=1).astype(np.float32) / counts[cells, None].astype(np.float32)


@cache
def _lattice(points: int) -> np.ndarray:
    """Evenly spaced fractions of a side, from one edge to the other."""
    if points == 1:
        return np.zeros(1, np.float32)
    return (np.arange(points) * (1 / (points - 1)) - 0.5).astype(np.float32)


def _cos_sin(angle: np.ndarray | np.floating) -> tuple[np.ndarray, np.ndarray]:
    """Rounded from float64, since the last bit of a float32 sine depends on the processor."""
    exact = np.asarray(angle, np.float64)
    return np.cos(exact).astype(np.float32), np.sin(exact).astype(np.float32)
