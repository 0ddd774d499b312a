"""Draws tracks into occupancy and flow grids, bit for bit as Waymo does.

That takes float32 throughout and the operations in the order written here: another order moves points across cell
borders. The speed comes from drawing only the steps that waypoints use, and only the agents that come near the grid.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from .task import CELLS_PER_METRE, EGO_COLUMN, EGO_ROW, NOW, SIDE, STRIDE, WAYPOINT_STEPS, Truth, grid_shape
from .tracks import AgentType, Tracks

# A box is drawn as a lattice of points. These are their places along its length and its width, from edge to edge.
_ALONG, _ACROSS = ((np.arange(points) * (1 / (points - 1)) - 0.5).astype(np.float32) for points in (48, 16))


def render(tracks: Tracks, agent_type: AgentType = AgentType.VEHICLE) -> Truth:
    """The grids of one type of agent. The ego car is drawn like any other."""
    observed, occluded, origin = np.zeros((3, *grid_shape(1)), np.uint8)
    flow = np.zeros(grid_shape(2), np.float32)
    has_been_seen = np.count_nonzero(tracks.valid[:, : NOW + 1], axis=1) > 0
    for waypoint, (before, now) in enumerate(pairwise(_draw(tracks, agent_type, [NOW, *WAYPOINT_STEPS]))):
        seen = has_been_seen[now.agent]
        observed[waypoint].ravel()[now.cell[seen]] = 1
        occluded[waypoint].ravel()[now.cell[~seen]] = 1
        origin[waypoint].ravel()[before.cell] = 1
        now.draw_flow(before, flow[waypoint])
    return Truth(observed, occluded, flow, origin)


def render_past(tracks: Tracks, agent_type: AgentType) -> np.ndarray:
    """[step, row, column]: the occupancy of one type of agent at each past step and at the current one."""
    occupancy = np.zeros((NOW + 1, SIDE, SIDE), np.uint8)
    for step, drawing in enumerate(_draw(tracks, agent_type, range(NOW + 1))):
        occupancy[step].ravel()[drawing.cell] = 1
    return occupancy


def render_past_flow(tracks: Tracks) -> np.ndarray:
    """[row, column, 2]: the vehicles' flow from the current step back to a second ago."""
    before, now = _draw(tracks, AgentType.VEHICLE, [NOW - STRIDE, NOW])
    flow = np.zeros((SIDE, SIDE, 2), np.float32)
    now.draw_flow(before, flow)
    return flow


def cells_of(points: np.ndarray, tracks: Tracks) -> np.ndarray:
    """The column and row, as whole floats that may lie off the grid, of each float32 x and y in the tracks' frame."""
    x, y, _ = _seen_from_ego(points[:, 0], points[:, 1], tracks)
    return np.stack(_column_and_row(x, y), axis=1)


class _Drawing:
    """One step of some agents, whose lattices are at `x` and `y`, as [agent, along, across].

    `column` and `row` are of all the points. `point`, `agent` and `cell` are of those that are on the grid. An agent
    is known by its row in the tracks, and `valid` says which of those exist at this step.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, agents: np.ndarray, valid: np.ndarray) -> None:
        column, row = _column_and_row(x, y)
        inside = (column >= 0) & (column < SIDE) & (row >= 0) & (row < SIDE)
        self.valid = valid
        self.column, self.row = column.ravel(), row.ravel()
        self.point = np.flatnonzero(inside & valid[agents, None, None])
        self.agent = agents[self.point // (_ALONG.size * _ACROSS.size)]
        self.cell = self.row[self.point].astype(np.intp) * SIDE + self.column[self.point].astype(np.intp)

    def draw_flow(self, before: "_Drawing", flow: np.ndarray) -> None:
        """Sets each occupied cell of a grid to the mean way from its points back to where they were `before`."""
        both = before.valid[self.agent]
        point, cell = self.point[both], self.cell[both]
        counts = np.bincount(cell)
        cells = np.flatnonzero(counts > 0)
        dx = np.bincount(cell, before.column[point] - self.column[point])[cells]
        dy = np.bincount(cell, before.row[point] - self.row[point])[cells]
        sums = np.stack([dx, dy], axis=1).astype(np.float32)
        flow.reshape(-1, 2)[cells] = sums / counts[cells, None].astype(np.float32)


def _draw(tracks: Tracks, agent_type: AgentType, steps: Sequence[int]) -> Iterator[_Drawing]:
    """Each of these steps, with the agents of one type that come near the grid in any of them."""
    tracks.require(steps[-1])
    valid = tracks.valid[:, steps] & (tracks.type == agent_type)[:, None]
    x, y, yaw, lengths, widths = (
        np.where(valid, column[:, steps], 0).astype(np.float32)
        for column in (tracks.x, tracks.y, tracks.yaw, tracks.length, tracks.width)
    )
    x, y, turn = _seen_from_ego(x, y, tracks)
    cosines, sines = _cos_sin(yaw + turn)

    reach = np.hypot(lengths, widths) / 2 * CELLS_PER_METRE + 3
    column, row = _column_and_row(x, y)
    near = (column > -reach) & (column < SIDE + reach) & (row > -reach) & (row < SIDE + reach)
    agents = np.flatnonzero((valid & near).any(axis=1))

    for index in range(len(steps)):
        at = np.s_[agents, index, None, None]
        cos, sin, length, width = cosines[at], sines[at], lengths[at], widths[at]
        lattice_x = cos * length * _ALONG[:, None] - sin * width * _ACROSS + x[at]
        lattice_y = sin * length * _ALONG[:, None] + cos * width * _ACROSS + y[at]
        yield _Drawing(lattice_x, lattice_y, agents, valid[:, index])


def _seen_from_ego(x: np.ndarray, y: np.ndarray, tracks: Tracks) -> tuple[np.ndarray, np.ndarray, np.floating]:
    """The points in the ego car's current frame, turned so that it faces up, and the angle of that turn."""
    x, y = x - np.float32(tracks.x[tracks.ego, NOW]), y - np.float32(tracks.y[tracks.ego, NOW])
    turn = np.float32(np.pi / 2) - np.float32(tracks.yaw[tracks.ego, NOW])
    cos, sin = _cos_sin(turn)
    return cos * x - sin * y, sin * x + cos * y, turn


def _column_and_row(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.float32(CELLS_PER_METRE)
    return np.rint(x * scale) + EGO_COLUMN, np.rint(y * -scale) + EGO_ROW


def _cos_sin(angle: np.ndarray | np.floating) -> tuple[np.ndarray, np.ndarray]:
    """Rounded from float64, since the last bit of a float32 sine depends on the processor."""
    exact = np.asarray(angle, np.float64)
    return np.cos(exact).astype(np.float32), np.sin(exact).astype(np.float32)
