"""An audit's `report.html`, with a thumbnail for each of the first findings, and a few whole samples.

Each picture is drawn once while it stays the same: a run keeps them for the next, with a hash of what they show.
"""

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
from ..drawing.canvas import inline_jpeg
from ..drawing.closeups import MOST_CAMERAS, CameraPictures, camera_pictures
from ..drawing.panels import mark_of, thumbnail
from ..drawing.sheet import draw_sample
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


class Pictures:
    """Draws the report's pictures, except those that an `earlier` run has kept. Its attributes are for the templates.

    `thumbnails` are by finding, and `undrawn` counts the findings whose thumbnails are past the limit. `fileless` are
    the scenes that were chosen for `samples`, and have no picture.
    """

    most_cameras = MOST_CAMERAS

    def __init__(self, result: AuditResult, refs: list[SceneRef], scenes: list[SceneFacts], earlier: Kept) -> None:
        self._result, self._refs, self._earlier = result, {ref.name: ref for ref in refs}, earlier
        self.kept: Kept = {}
        by_finding, taken = dict[str, list[_Wanted]](), Counter[str]()
        for entry in result.listed:
            check = result.checks[entry.finding.check]
            wanted = [item for item in _for_finding(entry, check) if item.scene in self._refs]
            if wanted and taken[check.id] < MOST_OF_A_CHECK and len(by_finding) < MOST:
                taken[check.id] += 1
                by_finding[entry.finding.id] = wanted
        samples = [_Wanted(f"whole {name}", name) for name in _sample_scenes(scenes) if name in self._refs]
        by_scene = grouped((item.scene, item) for item in chain(samples, *by_finding.values()))
        for drawn in storage.concurrently(partial(self._draw, _jpeg), by_scene.values(), refs[0].folder):
            self.kept |= drawn
        self.thumbnails = {id_: self._jpegs(items) for id_, items in by_finding.items()}
        pictured = sum(bool(_for_finding(entry, result.checks[entry.finding.check])) for entry in result.current)
        self.undrawn = pictured - len(by_finding)
        self.samples = self._jpegs(samples)
        self.fileless = [item.scene for item in samples if not self._jpegs([item])]
        self.cameras_scene, self.cameras = "", []
        if self.samples:
            self.cameras_scene = self.samples[0][0].scene
            self.kept |= self._draw(_cameras, [_Wanted("cameras", self.cameras_scene)])
            self.cameras = self.kept["cameras"][1]

    def _jpegs(self, items: list[_Wanted]) -> list[tuple[_Wanted, _Drawn]]:
        return [(item, jpeg) for item in items if (jpeg := self.kept[item.key][1])]

    def _draw(self, draw: Callable[[_Wanted, Scene, Selection], _Drawn], items: list[_Wanted]) -> Kept:
        """The items are of one scene. Opening it costs more than a thumbnail, so that is done at most once."""
        selection, opened, kept = self._result.job.selection, cache(lambda name: Scene(self._refs[name])), Kept()
        for item in items:
            content = short_hash((self._result.state.scenes.get(item.scene), item, selection))
            kept[item.key] = self._earlier.get(item.key, ("", ""))
            if kept[item.key][0] != content:
                kept[item.key] = content, ""
                with suppress(DataError, NoSuchSampleError):  # The audit has findings that say so.
                    kept[item.key] = content, draw(item, opened(item.scene), replace(selection, autolabels=()))
        return kept


def _with_files(scene: Scene, selection: Selection) -> Subject | None:
    """The scene's best sample or, if none of its sensors' files can be read, its first or its last."""
    subjects = (Subject(scene, position, selection) for position in (None, 0, len(scene) - 1))
    return next((subject for subject in subjects if any(frame.payload for frame in subject.frames)), None)


def _cameras(_: _Wanted, scene: Scene, selection: Selection) -> list[CameraPictures]:
    return camera_pictures(subject) if (subject := _with_files(scene, selection)) else []


def _jpeg(wanted: _Wanted, scene: Scene, selection: Selection) -> str:
    image = _image(wanted, scene, selection)
    return inline_jpeg(image) if image else ""


def _image(wanted: _Wanted, scene: Scene, selection: Selection) -> Image.Image | None:
    """A frame that is itself at fault is shown bare, and any other with its labels."""
    if wanted.sensor and (wanted.boxes or not wanted.path):
        selection = replace(selection, annotations=())
    if wanted.sample is None:
        return (whole := _with_files(scene, selection)) and draw_sample(whole, _SAMPLE_WIDTH)
    subject = Subject(scene, wanted.sample, selection)
    for frame in subject.frames:
        if printable(frame.datum.sensor) == wanted.sensor:
            labelled = wanted.path not in (None, scene.path_from_root(frame.url))
            marks = [mark_of(subject, frame, shape) for shape in wanted.boxes if len(shape) in (4, 10)]
            return thumbnail(subject, frame, marks, labelled)
    return None


def report_html(result: AuditResult, total: Tally, pictures: Pictures, singles: list[Finding], out: str) -> bytes:
    """`singles` are the occurrences of the checks of the whole dataset."""
    statuses = {status: len(result.having(status)) for status in STATUSES}
    return render_page(
        total,
        audit=audit_json(result),
        source=result.state.binding["source"],
        headline=result.headline,
        fitness=fitness(result),
        worst=result.worst,
        checks=checks_passed(result),
        counts={**statuses, **{level: result.standing(level) for level in SEVERITIES}},
        severities={entry.finding.severity for entry in result.entries},
        index=index_of(result, singles),
        commands=commands_of(result.job, out),
        pictures=pictures,
        object_lines=result.object_lines,
        runs=msgspec.to_builtins(result.state.trend),
    )
