"""One picture of a whole sample, and `show`, which finds a sample and writes that picture."""

import difflib
import io
import math
import statistics
import textwrap
from collections import Counter
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
from anyascii import anyascii
from PIL import Image, ImageDraw, PngImagePlugin

from .. import limits, storage
from ..dgp.inputs import SceneSource
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection, Source
from ..dgp.source import find_scenes
from ..errors import DataError, UsageError
from ..model.changes import NO_CHANGES, Changes
from ..storage import urls
from ..storage.links import RealPaths, real_folder
from ..work.pending_commit import count
from .canvas import ALERT, DEPTH, DIM, FALSE_POSITIVE, KEY_POINT, PAGE, RADAR, TEXT, Colour, Size, font, shortened
from .panels import CameraView, above_panel, camera_rows, close_panel
from .subject import SEMANTIC_MASK, NoSuchSampleError, Subject, best_sample, semantic_colours

_TEXT_SIZE, _LINE, _INDENT, _SWATCH, _KEY_GAP = 14, 24, 84, 18, 18
_LONGEST_NAME = 320
_SCENES_TRIED = 16

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIGNATURE = "Drawn by scenebeam show"


class Key(NamedTuple):
    """A name, after a swatch of these colours from left to right."""

    name: str
    colours: list[Colour]


def _keys(subject: Subject) -> dict[str, list[Key]]:
    cameras = subject.frames_of("image")
    masks = [labels for frame in cameras if (labels := frame.find(SEMANTIC_MASK))]
    tints = {labels.ontology.label(raw): colour for labels in masks for raw, colour in semantic_colours(labels).items()}
    points = []
    if cameras and len(subject.lidar):
        ramp = DEPTH.of(np.geomspace(DEPTH.stops[0], DEPTH.stops[-1], 4 * _SWATCH)).tolist()
        points.append(Key(f"lidar, {DEPTH.stops[0]} to {DEPTH.stops[-1]} m deep", [(r, g, b) for r, g, b in ramp]))
    if len(subject.radar):
        points.append(Key("radar", [RADAR]))
    outlines = list(chain(subject.outlines_3d, *map(subject.outlines_2d, cameras)))
    if any(item.is_point for item in outlines):
        points.append(Key("key points", [KEY_POINT]))
    dashed = {model: subject.model_pen(model, 1).colour for model in subject.models}
    limit = f", scores from {subject.min_score:g}" if math.isfinite(subject.min_score) else ""
    errors = Counter(bool(item.model) for item in outlines if item.is_error)
    false = Key(count(errors[True], "false positive"), [FALSE_POSITIVE, PAGE, FALSE_POSITIVE])
    return {
        "Labels": [Key(name, [colour]) for name, colour in subject.colours.items()],
        "Models": [Key(f"{model} (dashed{limit})", [colour, PAGE, colour]) for model, colour in dashed.items()],
        "Errors": [false, Key(count(errors[False], "missed label"), [ALERT])] if errors else [],
        "Masks": [Key(name, [colour]) for name, colour in sorted(tints.items())],
        "Points": points,
        "Not drawn": [Key(", ".join(subject.undrawn_kinds), [])] if subject.undrawn_kinds else [],
    }


class _LaidOutKey(NamedTuple):
    x: float
    row: int
    key: Key
    colour: Colour


def _swatch_width(key: Key) -> int:
    return max(_SWATCH, len(key.colours)) + 6 if key.colours else 0


def legend(subject: Subject, width: int) -> Image.Image:
    """Draw it last: the panels add to the notes."""
    placed, row = [], 0
    if len(set(subject.colours.values())) < len(subject.colours):
        subject.note(f"There are more classes than colours, so the {len(subject.colours):,} classes share colours")
    for title, keys in _keys(subject).items():
        if not keys:
            continue
        placed.append(_LaidOutKey(0, row, Key(title, []), DIM))
        x = _INDENT
        for key in keys:
            key = key._replace(name=shortened(key.name, _TEXT_SIZE, _LONGEST_NAME if key.colours else width - x))
            length = _swatch_width(key) + font(_TEXT_SIZE).getlength(key.name)
            if x > _INDENT and x + length > width:
                x, row = _INDENT, row + 1
            placed.append(_LaidOutKey(x, row, key, TEXT if key.colours else DIM))
            x += length + _KEY_GAP
        row += 1
    for line in (line for note in subject.notes for line in textwrap.wrap(anyascii(note), width // 9)):
        placed.append(_LaidOutKey(0, row, Key(line, []), ALERT))
        row += 1
    image = Image.new("RGB", (width, row * _LINE), PAGE)
    for x, line, key, colour in placed:
        middle = line * _LINE + _LINE // 2
        if key.colours:
            swatch = Image.fromarray(np.array([key.colours]).clip(0, 255).astype(np.uint8))
            image.paste(swatch.resize((_swatch_width(key) - 6, 10), Image.Resampling.NEAREST), (round(x), middle - 5))
        ImageDraw.Draw(image).text((x + _swatch_width(key), middle), key.name, colour, font(_TEXT_SIZE), "lm")
    return image


WIDTH = 1800
_MARGIN, _GAP, _TITLE = 14, 6, 46
_CAMERAS_SHARE = 0.7
_RING_COLUMNS = 3, 4, 5
_SHAPE = 0.58  # The panels' greatest height, as a share of their width.


class _Grid(NamedTuple):
    columns: int
    rows: int
    cell: Size

    @property
    def height(self) -> int:
        return self.rows * (self.cell[1] + _GAP) - _GAP


def _shape(cameras: list[CameraView]) -> float:
    return min(max(statistics.median(view.size[1] / view.size[0] for view in cameras), 0.25), 2)


def _grid(cameras: list[CameraView], width: int, height: int) -> _Grid:
    """The grid with the largest cells that fits."""
    shape, grids = _shape(cameras), []
    for columns in range(1, len(cameras) + 1):
        rows = math.ceil(len(cameras) / columns)
        across = int(min((width + _GAP) / columns - _GAP, ((height + _GAP) / rows - _GAP) / shape))
        grids.append(_Grid(columns, rows, (across, round(across * shape))))
    return max(grids, key=lambda grid: grid.cell)


def _ring(subject: Subject, rows: list[list[CameraView]], width: int, has_above: bool) -> Image.Image:
    """Cameras all around the vehicle keep their rows, which take the whole width. The views from above go below."""
    across = (width + _GAP) // max(map(len, rows))
    cell = across - _GAP, round((across - _GAP) * _shape([*chain(*rows)]))
    top, above = len(rows) * (cell[1] + _GAP), ((width - _GAP) // 2, width // 3)
    image = Image.new("RGB", (width, top + above[1] if has_above else top - _GAP), PAGE)
    for row, views in enumerate(rows):
        left = (width + _GAP - len(views) * across) // 2
        for column, view in enumerate(views):
            image.paste(view.panel(cell), (left + column * across, row * (cell[1] + _GAP)))
    if has_above:
        image.paste(above_panel(subject, above), (0, top))
        image.paste(close_panel(subject, above), (above[0] + _GAP, top))
    return image


def _panels(subject: Subject, width: int) -> Image.Image:
    front, rear = camera_rows(subject)
    cameras = front + rear
    has_above = not cameras or bool(subject.outlines_3d or len(subject.lidar) or len(subject.radar))
    aim = round(width * _SHAPE)
    if not cameras:
        return above_panel(subject, (width, aim))
    if front and rear and max(len(front), len(rear)) in _RING_COLUMNS:
        return _ring(subject, [front, rear], width, has_above)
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
    facts = [
        f"sample {subject.sample.position}",
        f"{count(len(subject.scene), 'sample')} in the scene",
        ", ".join(subject.scene.ref.splits),
    ]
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


class Shown(NamedTuple):
    """`notes` say what the picture leaves out, and why."""

    scene: str
    sample: int
    notes: list[str]


def _named(refs: list[SceneRef], name: str) -> SceneRef:
    """By its whole name or, where only one scene fits, by its last part in any letter case."""
    exact = [ref for ref in refs if ref.name == name]
    fitting = exact or [ref for ref in refs if f"/{ref.name.lower()}".endswith(f"/{name.lower().strip('/')}")]
    if len(fitting) == 1:
        return fitting[0]
    names = [ref.name for ref in fitting or refs]
    nearest = ", ".join(difflib.get_close_matches(name, names, 5, 0))
    if fitting:
        raise UsageError(f"{len(fitting):,} scenes are named {name}; give the whole name, such as: {nearest}")
    raise UsageError(f"no scene named {name} among the {len(refs):,} selected; the nearest are: {nearest}")


def _first_worth_drawing(refs: list[SceneRef], selection: Selection) -> SceneRef:
    """The first scene that has labels and cameras, if one of the first few has."""
    for ref in refs[:_SCENES_TRIED]:
        with suppress(DataError):
            if (best := best_sample(Scene(ref), selection)).has_labels and best.has_cameras:
                return ref
    return refs[0]


def _with_token(refs: list[SceneRef], token: str) -> tuple[SceneRef, int]:
    """The first scene that has this sample, and its position there. Only files that mention it are parsed."""
    is_plain = token.isascii() and token.isalnum()  # JSON may escape other characters.

    def position_in(ref: SceneRef) -> int | None:
        with suppress(DataError):
            if ref.url and (not is_plain or token.encode() in storage.read(ref.url, limits.JSON_BYTES)):
                scene = Scene(ref)
                return next((at for at in range(len(scene)) if scene.peek(at).token == token), None)
        return None

    for ref, position in zip(refs, storage.concurrently(position_in, refs, refs[0].folder), strict=True):
        if position is not None:
            return ref, position
    raise UsageError(f"no selected scene has a sample with the token {token}; give a token, or a position from 0")


def _require_not_source(url: str, source: Source) -> None:
    """Any file where a scene may read from could be one of its images, unless it is an earlier picture of ours."""
    if not storage.stat(url):
        return
    roots = set(source.locations())
    paths = RealPaths()
    for ref in find_scenes(source).scenes:
        roots.update(ref.roots or (), ref.link_roots, [ref.folder, real_folder(ref.url) if ref.url else ref.folder])
    names = url, urls.join(paths.folder(urls.parent(url)), urls.name(url)), paths.file(url)
    roots |= set(map(paths.folder, roots))
    if any(urls.is_within(name, root) for root in roots for name in names) and not _is_drawn_by_show(url):
        raise UsageError(f"{url} is a file of the source, which is never overwritten; choose another name")


def _is_drawn_by_show(url: str) -> bool:
    return _SIGNATURE.encode() in storage.read(url)


def show(
    source: Source,
    selection: Selection,
    file: str,
    scene: str | None = None,
    sample: int | str | None = None,
    min_score: float = -math.inf,
    changes: Changes = NO_CHANGES,
) -> Shown:
    """`sample` is a position or a token. Autolabels are drawn only if the selection names them."""
    url = urls.given(file)
    if (format_ := _FORMATS.get(urls.suffix(url))) is None:
        raise UsageError(f"the picture's name must end in .png or .jpg, and {file} does not")
    inputs = SceneSource(source=source, selection=selection)
    refs = inputs.find()
    if not refs:
        raise UsageError(f"no scene of {source.location} is selected")
    _require_not_source(url, source)
    refs = refs if scene is None else [_named(refs, scene)]
    if isinstance(sample, str):
        ref, sample = _with_token(refs, sample)
    else:
        ref = _first_worth_drawing(refs, selection) if sample is None and refs[1:] else refs[0]
    [ref] = inputs.with_listings([ref], url)
    inputs.check([ref])
    try:
        subject = Subject(Scene(ref), sample, selection, min_score, changes)
    except NoSuchSampleError as error:
        raise UsageError(f"{ref.name} has no such sample: {error}") from error
    storage.write(url, encode(draw_sample(subject), format_, comment=_SIGNATURE))
    return Shown(ref.name, subject.sample.position, subject.notes)
