"""An audit's `report.html`, with a thumbnail for each of the first findings, and a few whole samples.

Each picture is drawn once while it stays the same: a run keeps them for the next, with a hash of what they show.
"""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import msgspec
from PIL import Image

from .. import storage
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection
from ..drawing.closeups import MOST_CAMERAS, CameraPictures, camera_pictures
from ..drawing.panels import mark_of, thumbnail
from ..drawing.sheet import draw_sample, encode
from ..drawing.subject import NoSuchSampleError, Subject
from ..errors import DataError
from ..report import render_page
from ..stats.tally import Tally, grouped
from .actions import commands_of, index_of
from .check import SEVERITIES, Check, Shape
from .compare import STATUSES, ReportedFinding
from .documents import AuditResult, audit_json, checks_passed, fitness
from .findings import Finding, printable, short_hash
from .views import SceneFacts

MOST = 24
MOST_OF_A_CHECK = 6
SAMPLES = 2
_SAMPLE_WIDTH = 1080
_QUALITY = 78

# By what a picture is for: a hash of what it shows, and a JPEG in base64 or the pictures of a sample's cameras.
# Either is empty if there was nothing to show.
_Drawn = str | list[CameraPictures]
Kept = dict[str, tuple[str, _Drawn]]


class _Wanted(NamedTuple):
    """Without a `sample` and a `sensor`, it is the whole of one of the scene's samples. `path` is the file at fault."""

    key: str
    scene: str
    sample: int | None = None
    sensor: str = ""
    boxes: tuple[Shape, ...] = ()
    path: str | None = None


Picture = tuple[_Wanted, str]
"""What is shown, and its JPEG in base64."""


class Pictures(NamedTuple):
    """`thumbnails` are by finding. `undrawn` counts the findings whose thumbnails are past the limit.

    `fileless` are the scenes that were chosen for `samples`, and have no picture.
    """

    thumbnails: dict[str, list[Picture]]
    undrawn: int
    samples: list[Picture]
    fileless: list[str]
    cameras: list[CameraPictures]
    cameras_scene: str
    kept: Kept
    most_cameras: int = MOST_CAMERAS


def _for_finding(entry: ReportedFinding, check: Check) -> list[_Wanted]:
    found, shown = entry.finding, entry.shown
    # An occurrence that was read back from the table has no boxes, so its frame is drawn with all its labels.
    is_pictured = check.pictured or any(item.boxes for item in found.examples)
    if not (found.scene and shown.sample is not None and shown.sensor and is_pictured):
        return []
    own = _Wanted(found.id, found.scene, shown.sample, shown.sensor, shown.boxes, None if shown.twins else shown.path)
    return [own, *(_Wanted(f"{found.id} twin", twin.scene, twin.sample, twin.sensor) for twin in shown.twins[:1])]


def _sample_scenes(scenes: Sequence[SceneFacts]) -> list[str]:
    """The first readable scene and, to be unlike it, the last of another split or else the last of all."""
    readable = [scene for scene in scenes if scene.readable]
    others = [scene for scene in readable if scene.splits != readable[0].splits]
    return list(dict.fromkeys(scene.name for scene in [*readable[:1], *reversed(others or readable)]))[:SAMPLES]


def draw_pictures(
    result: AuditResult, refs: dict[str, SceneRef], scenes: Sequence[SceneFacts], earlier: Kept
) -> Pictures:
    """Only the findings that `audit.json` lists have room for a thumbnail."""
    checks, selection = result.job.config.catalogue(), result.job.selection
    taken: Counter[str] = Counter()
    by_finding: dict[str, list[_Wanted]] = {}
    for entry in result.listed:
        check = entry.finding.check
        wanted = [item for item in _for_finding(entry, checks[check]) if item.scene in refs]
        if wanted and taken[check] < MOST_OF_A_CHECK and len(by_finding) < MOST:
            taken[check] += 1
            by_finding[entry.finding.id] = wanted
    samples = [_Wanted(f"whole {name}", name) for name in _sample_scenes(scenes) if name in refs]
    by_scene = grouped((item.scene, item) for item in chain(samples, *by_finding.values()))

    def current(wanted: _Wanted, draw: Callable[[], _Drawn]) -> tuple[str, _Drawn]:
        content, before = (
            short_hash((result.state.scenes.get(wanted.scene), wanted, selection)),
            earlier.get(wanted.key),
        )
        return before if before and before[0] == content else (content, draw())

    def draw_scene(name: str) -> Kept:
        """Opening a scene costs more than a thumbnail does, so it is opened once, and only if one must be drawn."""
        opened = cache(lambda: Scene(refs[name]))
        return {item.key: current(item, partial(_jpeg, item, opened, selection)) for item in by_scene[name]}

    drawn = storage.concurrently(draw_scene, list(by_scene), next(iter(refs.values())).folder)
    kept = {key: picture for of_scene in drawn for key, picture in of_scene.items()}

    def pictures(items: list[_Wanted]) -> list[Picture]:
        return [(item, jpeg) for item in items if isinstance(jpeg := kept[item.key][1], str) and jpeg]

    fileless = [item.scene for item in samples if not pictures([item])]
    scene, cameras = next((item.scene for item, _ in pictures(samples)), ""), []
    if scene:
        _, cameras = kept["cameras"] = current(_Wanted("cameras", scene), partial(_cameras, refs[scene], selection))
        assert isinstance(cameras, list)
    pictured = sum(bool(_for_finding(entry, checks[entry.finding.check])) for entry in result.comparison.current)
    thumbnails = {id_: pictures(items) for id_, items in by_finding.items()}
    return Pictures(thumbnails, pictured - len(by_finding), pictures(samples), fileless, cameras, scene, kept)


def _with_files(scene: Scene, selection: Selection) -> Subject | None:
    """The scene's best sample or, if none of its sensors' files can be read, its first or its last."""
    subjects = (Subject(scene, position, selection) for position in (None, 0, len(scene) - 1))
    return next((subject for subject in subjects if any(frame.payload for frame in subject.frames)), None)


def _cameras(ref: SceneRef, selection: Selection) -> list[CameraPictures]:
    with suppress(DataError, NoSuchSampleError):
        if subject := _with_files(Scene(ref), replace(selection, autolabels=())):
            return camera_pictures(subject)
    return []


def _jpeg(wanted: _Wanted, opened: Callable[[], Scene], selection: Selection) -> str:
    with suppress(DataError, NoSuchSampleError):  # The audit has findings that say so.
        if image := _draw(wanted, opened(), replace(selection, autolabels=())):
            return base64.b64encode(encode(image, "JPEG", _QUALITY)).decode()
    return ""


def _draw(wanted: _Wanted, scene: Scene, selection: Selection) -> Image.Image | None:
    """A frame that is itself at fault is shown bare, and any other with its labels."""
    if wanted.sensor and (wanted.boxes or not wanted.path):
        selection = replace(selection, annotations=())
    if wanted.sample is None:
        return (whole := _with_files(scene, selection)) and draw_sample(whole, _SAMPLE_WIDTH)
    subject = Subject(scene, wanted.sample, selection)
    for frame in subject.frames:
        if printable(frame.datum.sensor) == wanted.sensor:
            labelled = wanted.path not in (None, scene.path_from_root(frame.url))
            marks = [mark_of(shape) for shape in wanted.boxes if len(shape) in (4, 10)]
            return thumbnail(subject, frame, marks, labelled)
    return None


def report_html(result: AuditResult, total: Tally, pictures: Pictures, singles: list[Finding], out: str) -> bytes:
    """`singles` are the occurrences of the checks of the whole dataset."""
    statuses = {status: result.comparison.count(None, status) for status in STATUSES}
    return render_page(
        total,
        audit=audit_json(result),
        source=result.state.binding["source"],
        headline=result.headline,
        fitness=fitness(result),
        worst=result.worst,
        checks=checks_passed(result),
        counts={**statuses, **{level: result.comparison.standing(level) for level in SEVERITIES}},
        severities={entry.finding.severity for entry in result.comparison.entries},
        index=index_of(result, singles),
        commands=commands_of(result.job, out),
        pictures=pictures,
        object_lines=result.object_lines,
        runs=msgspec.to_builtins(result.state.trend),
    )
