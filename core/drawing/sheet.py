"""One picture of a whole sample, and `show`, which finds a sample and writes that picture."""

import difflib
import io
import math
import statistics
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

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
from .canvas import ALERT, DEPTH, DIM, FALSE_POSITIVE, KEY_POINT, PAGE, RADAR, TEXT, Colour, font, shortened
from .panels import CameraView, above_panel, camera_rows, close_panel
from .subject import SEMANTIC_MASK, Subject, best_sample, semantic_colours

_TEXT_SIZE, _LINE, _INDENT, _SWATCH, _KEY_GAP = 14, 24, 84, 18, 18
_LONGEST_NAME = 320
_MARGIN, _GAP, _TITLE = 14, 6, 46
_CAMERAS_SHARE = 0.7
_RING_COLUMNS = 3, 4, 5
_SHAPE = 0.58  # The panels' greatest height, as a share of their width.
_SCENES_TRIED = 16

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIGNATURE = "Drawn by scenebeam show"


_Keys = dict[str, list[Colour]]
"""Names in the legend, each with the colours of its swatch from left to right."""

_Panels = Iterator[tuple[int, int, Image.Image]]
"""Pictures, each after the place of its left and its top edge."""


def _keys(subject: Subject) -> dict[str, _Keys]:
    cameras = subject.frames_of("image")
    masks = [labels for frame in cameras if (labels := frame.find(SEMANTIC_MASK))]
    tints = {labels.ontology.label(raw): colour for labels in masks for raw, colour in semantic_colours(labels).items()}
    outlines = list(chain(subject.outlines_3d, *map(subject.outlines_2d, cameras)))
    points: _Keys = {}
    if cameras and len(subject.lidar):
        ramp = DEPTH.of(np.geomspace(DEPTH.stops[0], DEPTH.stops[-1], 4 * _SWATCH))
        points[f"lidar, {DEPTH.stops[0]} to {DEPTH.stops[-1]} m deep"] = ramp.tolist()
    if len(subject.radar):
        points["radar"] = [RADAR]
    if any(item.is_point for item in outlines):
        points["key points"] = [KEY_POINT]
    limit = f", scores from {subject.min_score:g}" if math.isfinite(subject.min_score) else ""
    errors = Counter(bool(item.model) for item in outlines if item.is_error)
    false, missed = count(errors[True], "false positive"), count(errors[False], "missed label")
    return {
        "Labels": {name: [colour] for name, colour in subject.colours.items()},
        "Models": {f"{model} (dashed{limit})": [colour, PAGE, colour] for model, colour in subject.models.items()},
        "Errors": {false: [FALSE_POSITIVE, PAGE, FALSE_POSITIVE], missed: [ALERT]} if errors else {},
        "Masks": {name: [colour] for name, colour in sorted(tints.items())},
        "Points": points,
        "Not drawn": {", ".join(subject.undrawn_kinds): []} if subject.undrawn_kinds else {},
    }


def _legend(subject: Subject, width: int) -> list[Image.Image]:
    """A picture for each of its lines. Draw it last: the panels add to the notes."""
    lines: list[Image.Image] = []

    def write(text: str, colour: Colour, x: float = 0) -> None:
        if x == 0:
            lines.append(Image.new("RGB", (width, _LINE), PAGE))
        ImageDraw.Draw(lines[-1]).text((x, _LINE // 2), text, colour, font(_TEXT_SIZE), "lm")

    if len(set(subject.colours.values())) < len(subject.colours):
        subject.note(f"There are more classes than colours, so the {len(subject.colours):,} classes share colours")
    for title, keys in _keys(subject).items():
        if keys:
            write(title, DIM)
        x = _INDENT
        for name, colours in keys.items():
            text = shortened(name, _TEXT_SIZE, _LONGEST_NAME if colours else width - x)
            indent = max(_SWATCH, len(colours)) + 6 if colours else 0
            length = indent + font(_TEXT_SIZE).getlength(text)
            if x > _INDENT and x + length > width:
                write("", DIM)
                x = _INDENT
            if colours:
                swatch = Image.fromarray(np.array([colours]).clip(0, 255).astype(np.uint8))
                lines[-1].paste(swatch.resize((indent - 6, 10), Image.Resampling.NEAREST), (round(x), _LINE // 2 - 5))
            write(text, TEXT if colours else DIM, x + indent)
            x += length + _KEY_GAP
    for line in (line for note in subject.notes for line in textwrap.wrap(anyascii(note), width // 9)):
        write(line, ALERT)
    return lines


def _shape(cameras: list[CameraView]) -> float:
    return min(max(statistics.median(view.size[1] / view.size[0] for view in cameras), 0.25), 2)


def _in_ring(subject: Subject, rows: list[list[CameraView]], width: int, has_above: bool) -> _Panels:
    """Cameras all around the vehicle keep their rows, which take the whole width. The views from above go below."""
    across = (width + _GAP) // max(map(len, rows))
    cell = across - _GAP, round((across - _GAP) * _shape([*chain(*rows)]))
    for row, views in enumerate(rows):
        left = (width + _GAP - len(views) * across) // 2
        for column, view in enumerate(views):
            yield left + column * across, row * (cell[1] + _GAP), view.panel(cell)
    if has_above:
        top, size = len(rows) * (cell[1] + _GAP), ((width - _GAP) // 2, width // 3)
        yield 0, top, above_panel(subject, size)
        yield size[0] + _GAP, top, close_panel(subject, size)


def _in_grid(subject: Subject, cameras: list[CameraView], width: int, has_above: bool) -> _Panels:
    """The cameras take the grid with the largest cells that fits. The view from above goes on their right."""
    room, height, shape = round(width * _CAMERAS_SHARE) if has_above else width, round(width * _SHAPE), _shape(cameras)

    def cell_width(columns: int) -> int:
        rows = math.ceil(len(cameras) / columns)
        return int(min((room + _GAP) / columns - _GAP, ((height + _GAP) / rows - _GAP) / shape))

    columns = max(range(1, len(cameras) + 1), key=cell_width)
    cell = cell_width(columns), round(cell_width(columns) * shape)
    across, down, rows = cell[0] + _GAP, cell[1] + _GAP, math.ceil(len(cameras) / columns)
    for position, view in enumerate(cameras):
        yield position % columns * across, position // columns * down, view.panel(cell)
    if has_above:
        yield columns * across, 0, above_panel(subject, (width - columns * across, rows * down - _GAP))
        if column := len(cameras) % columns:
            spare = (columns - column) * across - _GAP, cell[1]
            yield column * across, (rows - 1) * down, close_panel(subject, spare)


def _panels(subject: Subject, width: int) -> _Panels:
    front, rear = camera_rows(subject)
    if not front and not rear:
        return iter([(0, 0, above_panel(subject, (width, round(width * _SHAPE))))])
    has_above = bool(subject.outlines_3d or len(subject.lidar) or len(subject.radar))
    if front and rear and max(len(front), len(rear)) in _RING_COLUMNS:
        return _in_ring(subject, [front, rear], width, has_above)
    return _in_grid(subject, front + rear, width, has_above)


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
def draw_sample(subject: Subject, width: int = 1800) -> Image.Image:
    panels = list(_panels(subject, width - 2 * _MARGIN))
    bottom = _TITLE + max(top + panel.height for _, top, panel in panels)
    legend = _legend(subject, width - 2 * _MARGIN)
    image = Image.new("RGB", (width, bottom + len(legend) * _LINE + _MARGIN + _GAP), PAGE)
    _write_title(image, subject)
    for left, top, panel in panels:
        image.paste(panel, (_MARGIN + left, _TITLE + top))
    for number, line in enumerate(legend):
        image.paste(line, (_MARGIN, bottom + 10 + number * _LINE))
    return image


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
            if best_sample(Scene(ref), selection)[1]:
                return ref
    return refs[0]


def _with_token(refs: list[SceneRef], token: str) -> tuple[SceneRef, int]:
    """The first scene that has this sample, and its position there. Only files that mention it are parsed."""
    is_plain = token.isascii() and token.isalnum()  # JSON may escape other characters.

    def position_in(ref: SceneRef) -> int | None:
        with suppress(DataError):
            if ref.url and (not is_plain or token.encode() in storage.read(ref.url, limits.JSON_BYTES)):
                return Scene(ref).tokens.get(token)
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
    is_inside = any(urls.is_within(name, root) for root in roots for name in names)
    if is_inside and _SIGNATURE.encode() not in storage.read(url):
        raise UsageError(f"{url} is a file of the source, which is never overwritten; choose another name")


def show(
    source: Source,
    selection: Selection,
    file: str,
    scene: str | None = None,
    sample: int | str | None = None,
    min_score: float = -math.inf,
    changes: Changes = NO_CHANGES,
) -> Subject:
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
    subject = Subject(Scene(ref), sample, selection, min_score, changes)
    data, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Comment", _SIGNATURE)
    draw_sample(subject).save(data, format_, quality=90, subsampling=0, comment=_SIGNATURE, pnginfo=notes)
    storage.write(url, data.getvalue())
    return subject
