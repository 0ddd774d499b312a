"""A scenario's prediction beside its truth, so that a flipped axis or sign shows at a glance."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .task import CHALLENGE, Grids

_WAYPOINTS = (0, 3, 7)
_ZOOM, _MARGIN, _HEADING, _ARROW_SPACING = 2, 12, 64, 10
_OBSERVED, _OCCLUDED, _EGO = (90, 170, 255), (255, 130, 60), (80, 255, 120)
_TITLES = ("predicted occupancy", "true occupancy", "predicted flow", "true flow")
_LEGEND = (
    "Ahead is up, and the green cross is the ego car now. Blue is observed and orange occluded. "
    "Flow: hue is direction, and a line runs from a dot back to where it was a second earlier."
)


def draw_comparison(scenario_id: str, prediction: Grids, truth: Grids) -> bytes:
    """A PNG with a row for each of three waypoints."""
    side = CHALLENGE.grid_width_cells * _ZOOM + _MARGIN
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
            x, y = left + CHALLENGE.sdc_x_in_grid * _ZOOM, top + CHALLENGE.sdc_y_in_grid * _ZOOM
            pen.line([(x - 6, y), (x + 6, y), (x, y), (x, y - 6), (x, y + 6)], _EGO, 2)
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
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
