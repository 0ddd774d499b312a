"""The occupancy-flow task: its grids, how a submission packs them, and the tracks that they are drawn from.

Tracks are drawn bit for bit as Waymo draws them. That takes float32 throughout and the operations in the order written
here: another order moves points across cell borders. The speed comes from drawing only the steps that waypoints use,
and only the agents that come near the grid.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from operator import attrgetter
from typing import Any

import deflate
import numpy as np
from google.protobuf.message import Message

from ..errors import DataError
from .messages import Example, Scenario, ScenarioPrediction, parse, text

# The values of Waymo's OccupancyFlowTaskConfig in the challenge. A scenario has ten past steps, the current one and 80
# future ones. Every tenth future step is a waypoint, at which a square grid of cells is predicted.
STEP_SECONDS = 0.1
STEPS, NOW, STRIDE = 91, 10, 10
WAYPOINT_STEPS = range(NOW + STRIDE, STEPS, STRIDE)
WAYPOINTS = len(WAYPOINT_STEPS)
SIDE, EGO_COLUMN, EGO_ROW = 256, 128, 192
CELLS_PER_METRE = 3.2
PAST_SHAPE = NOW + 1, SIDE, SIDE, 3  # The channels are vehicles, pedestrians and cyclists.


def grid_shape(channels: int) -> tuple[int, int, int, int]:
    return WAYPOINTS, SIDE, SIDE, channels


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


ModelOutput = Grids | Mapping[str, object] | np.ndarray
"""Grids, a mapping with the same three names, or the tutorial's one array of [H, W, 4 K]."""

# An array's name, with its field in a Waypoint and its channels.
_LAYERS = {
    "observed_occupancy": ("observed_vehicles_occupancy", 1),
    "occluded_occupancy": ("occluded_vehicles_occupancy", 1),
    "flow": ("all_vehicles_flow", 2),
}
_LEVEL = 5  # On dense output, the fastest level that stays within 3% of the size that zlib gives by default.
_OVERSIZE = 16  # A stream is inflated up to this many times the right size, so that its real size can be named.


def pack(scenario_id: str, output: ModelOutput, *, logits: bool = False) -> Message:
    """A ScenarioPrediction. NaN, a wrong shape or a probability outside 0..1 is a DataError."""
    prediction = ScenarioPrediction(scenario_id=scenario_id)
    waypoints = [prediction.waypoints.add() for _ in range(WAYPOINTS)]
    for name, array in _named_arrays(output).items():
        field, channels = _LAYERS[name]
        for waypoint, grid in zip(waypoints, _shaped(name, array, grid_shape(channels)), strict=True):
            quantised = _quantise_flow(grid) if name == "flow" else _quantise_occupancy(name, grid, logits)
            setattr(waypoint, field, bytes(deflate.zlib_compress(quantised.tobytes(), _LEVEL)))
    return prediction


def unpack(prediction: Message) -> Grids:
    """The float32 grids that a ScenarioPrediction stands for."""
    observed, occluded, flow = inflate(prediction)
    return Grids(observed / np.float32(255), occluded / np.float32(255), flow.astype(np.float32))


def inflate(prediction: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A ScenarioPrediction's bytes: uint8 observed and occluded occupancy, and int8 flow."""
    if len(prediction.waypoints) != WAYPOINTS:
        raise DataError(f"wrong number of waypoints: {len(prediction.waypoints)}, not {WAYPOINTS}")
    observed, occluded, flow = (
        np.stack([_inflate(waypoint, field, channels) for waypoint in prediction.waypoints])
        for field, channels in _LAYERS.values()
    )
    return observed, occluded, flow.view(np.int8)


def _inflate(waypoint: Message, field: str, channels: int) -> np.ndarray:
    if not waypoint.HasField(field):
        raise DataError(f"a waypoint has no {field}")
    size, grid = SIDE * SIDE * channels, f"{SIDE} x {SIDE} x {channels}"
    try:
        data = deflate.zlib_decompress(getattr(waypoint, field), size * _OVERSIZE)
    except deflate.DeflateError:
        raise DataError(f"{field} is not a zlib stream, or its grid size is far over {grid}") from None
    if len(data) != size:
        raise DataError(f"wrong grid size: {field} holds {len(data):,} bytes, not {size:,} ({grid}, a byte each)")
    return np.frombuffer(data, np.uint8).reshape(SIDE, SIDE, channels)


def _named_arrays(output: ModelOutput) -> dict[str, object]:
    if isinstance(output, Grids | Mapping):
        arrays = vars(output) if isinstance(output, Grids) else output
        if missing := [name for name in _LAYERS if name not in arrays]:
            raise DataError(f"no array named {' or '.join(missing)}; found: {', '.join(arrays) or 'none'}")
        return {name: arrays[name] for name in _LAYERS}
    stacked = _shaped("the array", output, (SIDE, SIDE, 4 * WAYPOINTS))
    layers = np.ascontiguousarray(stacked.reshape(SIDE, SIDE, WAYPOINTS, 4).transpose(2, 0, 1, 3))
    return dict(zip(_LAYERS, np.split(layers, [1, 2], axis=3), strict=True))


def _shaped(name: str, values: object, shape: tuple[int, ...]) -> np.ndarray:
    """Axes of length one (a batch of one, a single channel) may be there or not."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise DataError(f"{name} holds {array.dtype} values, not real numbers")
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise DataError(f"{name} has the shape {array.shape}, not {shape}")
    return (array if array.dtype.kind == "f" else array.astype(np.float32)).reshape(shape)


def _quantise_occupancy(name: str, grid: np.ndarray, logits: bool) -> np.ndarray:
    if logits:
        from scipy.special import expit  # It would add a tenth to the start-up of every job.

        grid = expit(grid)
    low, high = grid.min(), grid.max()
    if np.isnan(low):
        raise DataError(f"{name} holds NaN")
    if low < 0 or high > 1:
        raise DataError(f"{name} runs from {low!s} to {high!s}, outside 0..1; if these are logits, say so (--logits)")
    return np.rint(grid * 255).astype(np.uint8)


def _quantise_flow(grid: np.ndarray) -> np.ndarray:
    if not np.isfinite(grid).all():
        raise DataError("flow holds NaN or infinity")
    return np.rint(grid).clip(-128, 127).astype(np.int8)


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


def render_past(tracks: Tracks) -> tuple[np.ndarray, np.ndarray]:
    """Each type of agent's occupancy at each step up to now, and the vehicles' flow from now back to a second ago."""
    occupancy, flow = np.zeros(PAST_SHAPE, np.uint8), np.zeros((SIDE, SIDE, 2), np.float32)
    for channel, agent_type in enumerate((AgentType.VEHICLE, AgentType.PEDESTRIAN, AgentType.CYCLIST)):
        for step, drawing in enumerate(_draw(tracks, agent_type, range(NOW + 1))):
            occupancy[step].reshape(SIDE * SIDE, -1)[drawing.cell, channel] = 1
    before, now = _draw(tracks, AgentType.VEHICLE, [NOW - STRIDE, NOW])
    now.draw_flow(before, flow)
    return occupancy, flow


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
    cosines, sines = cos_sin(yaw + turn)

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
    cos, sin = cos_sin(turn)
    return cos * x - sin * y, sin * x + cos * y, turn


def _column_and_row(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.float32(CELLS_PER_METRE)
    return np.rint(x * scale) + EGO_COLUMN, np.rint(y * -scale) + EGO_ROW


def cos_sin(angle: np.ndarray | np.floating) -> tuple[np.ndarray, np.ndarray]:
    """Rounded from float64, since the last bit of a float32 sine depends on the processor."""
    exact = np.asarray(angle, np.float64)
    return np.cos(exact).astype(np.float32), np.sin(exact).astype(np.float32)
