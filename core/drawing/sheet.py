"""One picture of a whole sample: its title, each camera, the view from above, and the legend."""

import io
import math
import statistics
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from .canvas import DIM, PAGE, TEXT, Size, font, shortened
from .legend import legend
from .panels import CameraView, above_panel, close_panel
from .subject import Subject

WIDTH = 1800
_MARGIN, _GAP, _TITLE = 14, 6, 46
_CAMERAS_SHARE = 0.7
_SHAPE = 0.58  # The panels' greatest height, as a share of their width.


class _Grid(NamedTuple):
    columns: int
    rows: int
    cell: Size

    @property
    def height(self) -> int:
        return self.rows * (self.cell[1] + _GAP) - _GAP


def _grid(cameras: list[CameraView], width: int, height: int) -> _Grid:
    """The grid with the largest cells that fits."""
    shape = min(max(statistics.median(view.size[1] / view.size[0] for view in cameras), 0.25), 2)
    grids = []
    for columns in range(1, len(cameras) + 1):
        rows = math.ceil(len(cameras) / columns)
        across = int(min((width + _GAP) / columns - _GAP, ((height + _GAP) / rows - _GAP) / shape))
        grids.append(_Grid(columns, rows, (across, round(across * shape))))
    return max(grids, key=lambda grid: grid.cell)


def _panels(subject: Subject, width: int) -> Image.Image:
    cameras = [CameraView(subject, frame) for frame in subject.frames_of("image")]
    has_above = not cameras or bool(subject.solids or len(subject.lidar) or len(subject.radar))
    aim = round(width * _SHAPE)
    if not cameras:
        return above_panel(subject, (width, aim))
    grid = _grid(cameras, round(width * _CAMERAS_SHARE) if has_above else width, aim)
    image = Image.new("RGB", (width, grid.height), PAGE)
    across, down = grid.cell[0] + _GAP, grid.cell[1] + _GAP
    for position, view in enumerate(cameras):
        row, column = divmod(position, grid.columns)
        image.paste(view.panel(grid.cell), (column * across, row * down))
    if has_above:
        left = grid.columns * across
        image.paste(above_panel(subject, (width - left, grid.height)), (left, 0))
        if column := len(cameras) % grid.columns:
            spare = (grid.columns - column) * across - _GAP, grid.cell[1]
            image.paste(close_panel(subject, spare), (column * across, (grid.rows - 1) * down))
    return image


def _write_title(image: Image.Image, subject: Subject) -> None:
    facts = [f"sample {subject.sample.position} of {len(subject.scene)}", ", ".join(subject.scene.ref.splits)]
    if subject.sample.timestamp:
        facts.append(f"{np.datetime_as_string(np.datetime64(subject.sample.timestamp, 'us'), 'ms')}Z")
    name = shortened(subject.scene.ref.name, 20, image.width / 2)
    draw, baseline = ImageDraw.Draw(image), _TITLE - 15
    draw.text((_MARGIN, baseline), name, TEXT, font(20), "ls")
    draw.text((_MARGIN + font(20).getlength(name) + 18, baseline), "     ".join(facts), DIM, font(14), "ls")


@np.errstate(all="ignore")
def draw_sample(subject: Subject, width: int = WIDTH) -> Image.Image:
    panels = _panels(subject, width - 2 * _MARGIN)
    keys = legend(subject, panels.width)
    image = Image.new("RGB", (width, _TITLE + panels.height + keys.height + _MARGIN + _GAP), PAGE)
    _write_title(image, subject)
    image.paste(panels, (_MARGIN, _TITLE))
    image.paste(keys, (_MARGIN, _TITLE + panels.height + 10))
    return image


def encode(image: Image.Image, format_: str, quality: int = 90, comment: str = "") -> bytes:
    """Colour is kept at full resolution, or thin lines would lose theirs."""
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Comment", comment)
    image.save(file := io.BytesIO(), format_, quality=quality, subsampling=0, comment=comment, pnginfo=notes)
    return file.getvalue()
