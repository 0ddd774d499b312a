"""A model's arrays to a ScenarioPrediction and back: validate, quantise, compress."""

from collections.abc import Mapping
from typing import Any

import deflate
import numpy as np
from google.protobuf.message import Message

from ..errors import DataError
from .messages import ScenarioPrediction
from .task import CHALLENGE, Grids, Task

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


def pack(scenario_id: str, output: ModelOutput, *, logits: bool = False, task: Task = CHALLENGE) -> Message:
    """A ScenarioPrediction. NaN, a wrong shape or a probability outside 0..1 is a DataError."""
    prediction = ScenarioPrediction(scenario_id=scenario_id)
    waypoints = [prediction.waypoints.add() for _ in range(task.num_waypoints)]
    for name, array in _named_arrays(output, task).items():
        field, channels = _LAYERS[name]
        for waypoint, grid in zip(waypoints, _shaped(name, array, task.shape(channels)), strict=True):
            quantised = _quantise_flow(grid) if name == "flow" else _quantise_occupancy(name, grid, logits)
            setattr(waypoint, field, bytes(deflate.zlib_compress(quantised.tobytes(), _LEVEL)))
    return prediction


def unpack(prediction: Message, task: Task = CHALLENGE) -> Grids:
    """The float32 grids that a ScenarioPrediction stands for."""
    observed, occluded, flow = inflate(prediction, task)
    return Grids(observed / np.float32(255), occluded / np.float32(255), flow.astype(np.float32))


def inflate(prediction: Any, task: Task = CHALLENGE) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A ScenarioPrediction's bytes: uint8 observed and occluded occupancy, and int8 flow."""
    if len(prediction.waypoints) != task.num_waypoints:
        raise DataError(f"wrong number of waypoints: {len(prediction.waypoints)}, not {task.num_waypoints}")
    observed, occluded, flow = (
        np.stack([_inflate(waypoint, field, task.shape(channels)[1:]) for waypoint in prediction.waypoints])
        for field, channels in _LAYERS.values()
    )
    return observed, occluded, flow.view(np.int8)


def _inflate(waypoint: Message, field: str, shape: tuple[int, int, int]) -> np.ndarray:
    if not waypoint.HasField(field):
        raise DataError(f"a waypoint has no {field}")
    size, grid = shape[0] * shape[1] * shape[2], " x ".join(map(str, shape))
    try:
        data = deflate.zlib_decompress(getattr(waypoint, field), size * _OVERSIZE)
    except deflate.DeflateError:
        raise DataError(f"{field} is not a zlib stream, or its grid size is far over {grid}") from None
    if len(data) != size:
        raise DataError(f"wrong grid size: {field} holds {len(data):,} bytes, not {size:,} ({grid}, a byte each)")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _named_arrays(output: ModelOutput, task: Task) -> dict[str, object]:
    if isinstance(output, Grids):
        return {name: getattr(output, name) for name in _LAYERS}
    if isinstance(output, Mapping):
        if missing := [name for name in _LAYERS if name not in output]:
            raise DataError(f"no array named {' or '.join(missing)}; found: {', '.join(output) or 'none'}")
        return {name: output[name] for name in _LAYERS}
    waypoints, height, width, _ = task.shape(1)
    stacked = _shaped("the array", output, (height, width, 4 * waypoints))
    layers = np.ascontiguousarray(stacked.reshape(height, width, waypoints, 4).transpose(2, 0, 1, 3))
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
