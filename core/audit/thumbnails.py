"""Small pictures of findings. Only those that the report shows are drawn, each once while it stays the same."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np
from PIL import Image, ImageDraw

from .. import storage
from ..dgp.reader import read_payload
from ..dgp.scene import Scene
from ..dgp.source import SceneRef
from ..errors import DataError
from ..model.camera import Camera
from ..model.cloud import Cloud
from ..model.images import ImageFile
from ..model.pose import Pose
from ..model.sample import Datum, Sample
from .check import Shape
from .compare import Entry
from .findings import Occurrence, short_hash
from .settings import Settings

MOST = 24
MOST_OF_A_CHECK = 6
WIDTH, HEIGHT = 320, 200
_GROUND = 24, 28, 36
_INKS = (255, 64, 96), (255, 214, 0)
_SIGNS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit])
_FAR = 1e5
_STEPS = np.linspace(0, 1, 9)[:, None]  # A lens bends an edge, so it is drawn in pieces.

Outline = np.ndarray  # N x 2 x 2: the two ends of each line.


def draw_thumbnails(
    entries: list[Entry],
    settings: Settings,
    refs: Sequence[SceneRef],
    contents: dict[str, str],
    earlier: dict[str, tuple[str, str]],
) -> dict[str, tuple[str, str]]:
    """By finding: a hash of what is shown, and a JPEG in base64, which is empty if there was nothing to show."""
    checks, by_name = settings.catalogue(), {ref.name: ref for ref in refs}
    taken: Counter[str] = Counter()
    wanted = []
    for entry in entries:
        found, shown = entry.finding, entry.shown
        is_visual = shown.sample is not None and shown.sensor and (shown.boxes or checks[found.check].pictured)
        if is_visual and found.scene in by_name and taken[found.check] < MOST_OF_A_CHECK and len(wanted) < MOST:
            taken[found.check] += 1
            wanted.append(entry)

    def picture(entry: Entry) -> tuple[str, str]:
        scene = entry.finding.scene or ""
        subject = short_hash((contents.get(scene), entry.shown.place, entry.shown.boxes))
        if (kept := earlier.get(entry.finding.id)) and kept[0] == subject:
            return kept
        return subject, _thumbnail(by_name[scene], entry.shown)

    drawn = storage.concurrently(picture, wanted, refs[0].folder)
    return {entry.finding.id: found for entry, found in zip(wanted, drawn, strict=True)}


@np.errstate(all="ignore")
def _thumbnail(ref: SceneRef, shown: Occurrence) -> str:
    with suppress(DataError):
        scene = Scene(ref, report=lambda _: None)
        if shown.sample is not None and 0 <= shown.sample < len(scene):
            sample = scene.sample(shown.sample)
            datum = next((datum for datum in sample.datums if datum.sensor == shown.sensor), None)
            if datum and (image := _draw(scene, sample, datum, shown.boxes)):
                image.save(buffer := io.BytesIO(), "JPEG", quality=78)
                return base64.b64encode(buffer.getvalue()).decode()
    return ""


def _draw(scene: Scene, sample: Sample, datum: Datum, boxes: tuple[Shape, ...]) -> Image.Image | None:
    """A 3D box is shown in a camera that sees it, or else from above."""
    solids = [Pose(*box[:7]).apply(_SIGNS * box[7:]) for box in boxes if len(box) == 10]
    cameras = [other for other in sample.datums if other.type == "image" and other.pose and datum.pose]
    for camera in ([datum] if datum.type == "image" else cameras) if solids else ():
        with suppress(DataError):
            if outlines := _projected(scene, datum, camera, solids):
                return _photograph(scene, camera, outlines)
    if datum.type == "image" and not solids:
        return _photograph(scene, datum, [_rectangle(*box) for box in boxes if len(box) == 4])
    if datum.type == "image":
        return _from_above(np.empty((0, 2)), [corners[:, [2, 0]] * (1, -1) for corners in solids], with_sensor=True)
    cloud = read_payload(scene, datum)
    if isinstance(cloud, Cloud) and cloud.channels.keys() >= {"X", "Y"}:
        return _from_above(cloud.stack("XY"), [corners[:, :2] for corners in solids])
    return None


def _rectangle(x: float, y: float, w: float, h: float) -> Outline:
    corners = np.array([(x, y), (x + w, y), (x + w, y + h), (x, y + h)])
    return np.stack([corners, np.roll(corners, 1, axis=0)], axis=1)


def project_edges(corners: np.ndarray, lens: Camera) -> Outline:
    starts, ends = corners[_EDGES[:, 0], None], corners[_EDGES[:, 1], None]
    pixels = lens.project(starts + (ends - starts) * _STEPS).reshape(len(_EDGES), -1, 2)
    return np.stack([pixels[:, :-1], pixels[:, 1:]], axis=2).reshape(-1, 2, 2)


def _projected(scene: Scene, datum: Datum, camera: Datum, solids: list[np.ndarray]) -> list[Outline]:
    """Boxes in a camera's pixels; none unless the first is in view. Raises `DataError` for a lens that we lack."""
    if not (lens := scene.calibration_of(camera).intrinsics):
        return []
    move = camera.pose.inverse() @ datum.pose if camera is not datum and camera.pose and datum.pose else Pose()
    outlines = []
    for corners in map(move.apply, solids):
        if corners[:, 2].min() > 0.3 and np.isfinite(outline := project_edges(corners, lens)).all():
            outlines.append(outline)
    x, y = outlines[0].mean(axis=(0, 1)) if len(outlines) == len(solids) else (-1, -1)
    return outlines if 0 <= x < camera.width and 0 <= y < camera.height else []


def _window(points: np.ndarray, margin: float, least: float) -> tuple[np.ndarray, float]:
    """The corner of a thumbnail that holds these points, and its pixels for each of their units."""
    low, high = points.min(axis=0), points.max(axis=0)
    scale = WIDTH / max(least, *((high - low) * margin * (1, WIDTH / HEIGHT)))
    return (low + high) / 2 - np.array([WIDTH, HEIGHT]) / 2 / scale, scale


def _trace(image: Image.Image, outlines: list[Outline], corner: np.ndarray, scale: float) -> Image.Image:
    pen = ImageDraw.Draw(image)
    for position, outline in reversed(list(enumerate(outlines))):
        for line in np.nan_to_num((outline - corner) * scale).clip(-_FAR, _FAR):
            # The one behind is wider, so that two boxes in the same place both show.
            pen.line(line.ravel().tolist(), _INKS[min(position, 1)], 4 if position else 2)
    return image


def _photograph(scene: Scene, datum: Datum, outlines: list[Outline]) -> Image.Image | None:
    """The part of an image around the outlines, or all of it."""
    file = read_payload(scene, datum)
    if not isinstance(file, ImageFile):
        return None
    size = np.array([file.width, file.height])
    if outlines:
        points = np.nan_to_num(np.concatenate(outlines).reshape(-1, 2)).clip(-size / 3, size * 4 / 3)
        corner, scale = _window(points, 1.8, min(file.width, max(file.width / 8, WIDTH / 2.5)))
        extent = np.array([WIDTH, HEIGHT]) / scale
        if (points >= 0).all() and (points <= size).all() and (extent <= size).all():
            corner = corner.clip(0, size - extent)
    else:
        corner, scale = _window(np.array([(0, 0), size]), 1, 1)
    step = max(int(1 / scale), 1)
    whole = Image.fromarray(file.rgb()).reduce(step)
    affine = 1 / scale / step, 0, corner[0] / step, 0, 1 / scale / step, corner[1] / step
    image = whole.transform(
        (WIDTH, HEIGHT), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR, fillcolor=_GROUND
    )
    return _trace(image, outlines, corner, scale)


def _from_above(points: np.ndarray, footprints: list[np.ndarray], with_sensor: bool = False) -> Image.Image:
    """Takes (ahead, left) places, and draws ahead as up."""
    points, *footprints = (-places[:, ::-1] for places in (points, *footprints))
    around = [*footprints, *([np.zeros((1, 2))] if with_sensor or not footprints else [])]
    corner, scale = _window(np.nan_to_num(np.concatenate(around)), 1.8, 16 if footprints else 120)
    pixels = np.full((HEIGHT, WIDTH, 3), _GROUND, np.uint8)
    places = (points - corner) * scale
    columns, rows = places[((places >= 0) & (places < (WIDTH - 1, HEIGHT - 1))).all(axis=1)].astype(int).T
    for down, across in product((0, 1), repeat=2):
        pixels[rows + down, columns + across] = 140, 200, 255
    image = Image.fromarray(pixels)
    x, y = (-corner * scale).clip(-_FAR, _FAR)
    ImageDraw.Draw(image).polygon([(x, y - 7), (x + 5, y + 5), (x - 5, y + 5)], "white")
    return _trace(image, [corners[_EDGES] for corners in footprints], corner, scale)
