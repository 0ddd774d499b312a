"""The occupancy-flow task: its timeline and grid, the predicted arrays, and how a submission packs them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import deflate
import numpy as np
from google.protobuf.message import Message

from ..errors import DataError
from .messages import ScenarioPrediction

# The values of Waymo's OccupancyFlowTaskConfig in the challenge. A scenario has ten past steps, the current one and 80
# future ones. Every tenth future step is a waypoint, at which a square grid of cells is predicted.
STEP_SECONDS = 0.1
STEPS, NOW, STRIDE = 91, 10, 10
WAYPOINT_STEPS = range(NOW + STRIDE, STEPS, STRIDE)
WAYPOINTS = len(WAYPOINT_STEPS)
SIDE, EGO_COLUMN, EGO_ROW = 256, 128, 192
CELLS_PER_METRE = 3.2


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
    if isinstance(output, Grids):
        return {name: getattr(output, name) for name in _LAYERS}
    if isinstance(output, Mapping):
        if missing := [name for name in _LAYERS if name not in output]:
            raise DataError(f"no array named {' or '.join(missing)}; found: {', '.join(output) or 'none'}")
        return {name: output[name] for name in _LAYERS}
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
