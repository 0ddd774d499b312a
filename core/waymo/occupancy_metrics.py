"""The seven occupancy-flow metrics, and a picture of prediction and truth in which a flipped axis or sign shows."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from google.protobuf.message import Message
from PIL import Image, ImageDraw, ImageFont

from .messages import OccupancyFlowMetrics
from .occupancy import EGO_COLUMN, EGO_ROW, SIDE, Grids, Truth

METRICS = (
    "vehicles_observed_auc",
    "vehicles_observed_iou",
    "vehicles_occluded_auc",
    "vehicles_occluded_iou",
    "vehicles_flow_epe",
    "vehicles_flow_warped_occupancy_auc",
    "vehicles_flow_warped_occupancy_iou",
)
COUNTERS = (
    "num_waypoints_with_observed_occupancy",
    "num_waypoints_with_occluded_occupancy",
    "num_waypoints_with_flow",
)
_THRESHOLDS = 100

_WAYPOINTS = (0, 3, 7)
_ZOOM, _MARGIN, _HEADING, _ARROW_SPACING = 2, 12, 64, 10
_OBSERVED, _OCCLUDED, _EGO = (90, 170, 255), (255, 130, 60), (80, 255, 120)
_TITLES = ("predicted occupancy", "true occupancy", "predicted flow", "true flow")
_LEGEND = (
    "Ahead is up, and the green cross is the ego car now. Blue is observed and orange occluded. "
    "Flow: hue is direction, and a line runs from a dot back to where it was a second earlier."
)


def score_occupancy(truth: Truth, prediction: Grids) -> dict[str, float]:
    """One scenario's OccupancyFlowMetrics, by field name. A metric is the mean over the waypoints that have truth."""
    observed_scores, occluded_scores, flow_scores = [], [], []
    had_observed = had_occluded = True
    for k in range(len(truth.flow)):
        true_observed, true_occluded = truth.observed_occupancy[k].ravel() > 0, truth.occluded_occupancy[k].ravel() > 0
        observed = prediction.observed_occupancy[k].ravel().astype(np.float32, copy=False)
        occluded = prediction.occluded_occupancy[k].ravel().astype(np.float32, copy=False)
        has_observed, has_occluded = true_observed.any(), true_occluded.any()
        if has_observed:
            observed_scores.append(_auc_and_iou(true_observed, observed))
        if has_occluded:
            occluded_scores.append(_auc_and_iou(true_occluded, occluded))
        if (has_observed and had_observed) or (has_occluded and had_occluded):
            warped = _warp(truth.flow_origin_occupancy[k, ..., 0], prediction.flow[k])
            warped *= (observed + occluded).clip(0, 1)
            error = _end_point_error(truth.flow[k], prediction.flow[k])
            flow_scores.append((error, *_auc_and_iou(true_observed | true_occluded, warped)))
        had_observed, had_occluded = has_observed, has_occluded

    values = (*_means(observed_scores, 2), *_means(occluded_scores, 2), *_means(flow_scores, 3))
    counts = len(observed_scores), len(occluded_scores), len(flow_scores)
    return dict(zip(METRICS + COUNTERS, (*values, *counts), strict=True))


def mean_metrics(scenarios: Sequence[Mapping[str, float]]) -> Message:
    """An OccupancyFlowMetrics with each metric's mean over the scenarios, and each counter's total."""
    means = _means([[scores[name] for name in METRICS] for scores in scenarios], len(METRICS))
    totals = {name: sum(scores[name] for scores in scenarios) for name in COUNTERS}
    return OccupancyFlowMetrics(**dict(zip(METRICS, means, strict=True)), **totals)


def _means(rows: Sequence[Sequence[float]], columns: int) -> list[float]:
    return [math.fsum(row[column] for row in rows) / max(len(rows), 1) for column in range(columns)]


def _auc_and_iou(occupied: np.ndarray, probability: np.ndarray) -> tuple[float, float]:
    """The area under the precision-recall curve, with Davis and Goadrich's interpolation, and the soft IoU."""
    hits = probability[occupied]
    overlap = hits.sum(dtype=np.float64)
    iou = overlap / (float(probability.sum()) + hits.size - overlap)

    predicted, correct = _cells_over_thresholds(probability), _cells_over_thresholds(hits)
    gained = correct[:-1] - correct[1:]
    slope = gained / np.maximum(predicted[:-1] - predicted[1:], 1)
    ratio = np.where(predicted[1:] > 0, predicted[:-1] / np.maximum(predicted[1:], 1), 1)
    area = slope * (gained + (correct[1:] - slope * predicted[1:]) * np.log(ratio))
    return float(area.sum() / hits.size), float(iou)


def _cells_over_thresholds(probability: np.ndarray) -> np.ndarray:
    """The product stays float32: in float64, values on a threshold fall on its other side."""
    scaled = probability * np.float32(_THRESHOLDS - 1)
    buckets = np.ceil(np.minimum(scaled[scaled > 1], _THRESHOLDS - 1)).astype(np.intp) - 1
    counts = np.bincount(buckets, minlength=_THRESHOLDS)
    counts[0] = probability.size - buckets.size
    return counts[::-1].cumsum()[::-1]


def _end_point_error(true_flow: np.ndarray, flow: np.ndarray) -> float:
    nonzero = true_flow.ravel() != 0
    moving = np.flatnonzero(nonzero[0::2] | nonzero[1::2])
    miss = true_flow.reshape(-1, 2)[moving] - flow.reshape(-1, 2)[moving]
    return float(np.hypot(miss[:, 0], miss[:, 1]).sum(dtype=np.float64) / max(moving.size, 1))


def _warp(origin: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """`origin` sampled bilinearly at each cell plus its flow, flattened. Beyond the grid it is zero."""
    pitch = SIDE + 3
    padded = np.zeros((pitch, pitch), np.uint8)
    padded[1:-2, 1:-2] = origin
    padded = padded.ravel()
    x = (np.arange(SIDE, dtype=np.float32) + flow[..., 0] + 1).clip(0, SIDE + 1).ravel()
    y = (np.arange(SIDE, dtype=np.float32)[:, None] + flow[..., 1] + 1).clip(0, SIDE + 1).ravel()
    corners = y.astype(np.int32) * pitch + x.astype(np.int32)

    # Most samples fall among four empty cells, and one look-up rules them out.
    pairs = padded[:-1] | padded[1:]
    cells = np.flatnonzero((pairs[:-pitch] | pairs[pitch:]).take(corners) > 0)
    corner, x, y = corners[cells], x[cells], y[cells]
    right, down = x - np.floor(x), y - np.floor(y)
    top = padded[corner] * (1 - right) + padded[corner + 1] * right
    bottom = padded[corner + pitch] * (1 - right) + padded[corner + pitch + 1] * right
    warped = np.zeros(SIDE * SIDE, np.float32)
    warped[cells] = top * (1 - down) + bottom * down
    return warped


def draw_comparison(scenario_id: str, prediction: Grids, truth: Grids) -> bytes:
    """A PNG with a row for each of three waypoints."""
    side = SIDE * _ZOOM + _MARGIN
    size = _MARGIN + len(_TITLES) * side, _HEADING + len(_WAYPOINTS) * side
    picture = Image.new("RGB", size, (45, 45, 50))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(18)
    pen.text((_MARGIN, _MARGIN), f"Scenario {scenario_id}", font=ImageFont.load_default(20))
    pen.text((_MARGIN, _MARGIN + 26), _LEGEND, font=font)
    for row, k in enumerate(_WAYPOINTS):
        panels = _occupancy(prediction, k), _occupancy(truth, k), _flow(prediction, k), _flow(truth, k)
        for column, (panel, title) in enumerate(zip(panels, _TITLES, strict=True)):
            left, top = _MARGIN + column * side, _HEADING + row * side
            picture.paste(panel, (left, top))
            pen.text((left + 6, top + 4), f"+{k + 1} s, {title}", font=font, stroke_width=2, stroke_fill="black")
            x, y = left + EGO_COLUMN * _ZOOM, top + EGO_ROW * _ZOOM
            pen.line([(x - 6, y), (x + 6, y), (x, y), (x, y - 6), (x, y + 6)], _EGO, 2)
    picture.save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def _zoomed(channels: np.ndarray, mode: str) -> Image.Image:
    pixels = channels.clip(0, 255).astype(np.uint8).repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1)
    return Image.frombytes(mode, pixels.shape[1::-1], pixels.tobytes()).convert("RGB")


def _occupancy(grids: Grids, k: int) -> Image.Image:
    return _zoomed(grids.observed_occupancy[k] * _OBSERVED + grids.occluded_occupancy[k] * _OCCLUDED, "RGB")


def _flow(grids: Grids, k: int) -> Image.Image:
    """Flow matters only where something is, so occupancy gives the brightness."""
    dx, dy = grids.flow[k, ..., 0], grids.flow[k, ..., 1]
    occupied = (grids.observed_occupancy[k] + grids.occluded_occupancy[k])[..., 0].clip(0, 1)
    hue, strength = np.arctan2(dy, dx) / (2 * np.pi) % 1, (np.hypot(dx, dy) / 8).clip(0, 1)
    panel = _zoomed(np.stack([hue, strength, occupied * (0.5 + strength / 2)], axis=-1) * 255, "HSV")
    pen, drawn = ImageDraw.Draw(panel), set()
    for row, column in np.argwhere((occupied > 0.5) & (strength > 0.1)).tolist():
        if (block := (row // _ARROW_SPACING, column // _ARROW_SPACING)) not in drawn:
            drawn.add(block)
            x, y = column * _ZOOM, row * _ZOOM
            pen.line([(x, y), (x + float(dx[row, column]) * _ZOOM, y + float(dy[row, column]) * _ZOOM)], "white")
            pen.ellipse([(x - 2, y - 2), (x + 2, y + 2)], "white")
    return panel
