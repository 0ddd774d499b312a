"""The report's pictures: a thumbnail for each of the first findings, and a few whole samples.

Each is drawn once while it stays the same: a run keeps them for the next, with a hash of what they show.
"""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from PIL import Image

from .. import storage
from ..dgp.scene import Scene
from ..dgp.selection import SceneRef, Selection
from ..drawing.panels import thumbnail
from ..drawing.sheet import draw_sample, encode
from ..drawing.subject import NoSuchSampleError, Subject
from ..errors import DataError
from ..model.objects import Box2D, Box3D
from ..model.pose import Pose
from ..report import Picture
from .check import Check, Shape
from .compare import ReportedFinding
from .findings import printable, short_hash
from .views import SceneFacts

MOST = 24
MOST_OF_A_CHECK = 6
SAMPLES = 2
_SAMPLE_WIDTH = 1080
_QUALITY = 78

# By what a picture is for: a hash of what it shows, and a JPEG in base64, which is empty if there was nothing to show.
Kept = dict[str, tuple[str, str]]


class _Wanted(NamedTuple):
    """Without a `sample` and a `sensor`, it is the whole of the scene's middle sample. `path` is the file at fault."""

    key: str
    scene: str
    sample: int | None = None
    sensor: str = ""
    boxes: tuple[Shape, ...] = ()
    path: str | None = None


class Pictures(NamedTuple):
    """`thumbnails` are by finding. `undrawn` counts the findings whose thumbnails are past the limit."""

    thumbnails: dict[str, list[Picture]]
    undrawn: int
    samples: list[Picture]
    kept: Kept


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


class Painter(NamedTuple):
    """`contents` has a hash of each scene's files."""

    refs: Sequence[SceneRef]
    selection: Selection
    contents: dict[str, str]
    earlier: Kept

    def draw(
        self,
        listed: list[ReportedFinding],
        entries: list[ReportedFinding],
        checks: dict[str, Check],
        scenes: Sequence[SceneFacts],
    ) -> Pictures:
        """Only the `listed` of all the `entries` have room for a thumbnail."""
        refs = {ref.name: ref for ref in self.refs}
        taken: Counter[str] = Counter()
        by_finding: dict[str, list[_Wanted]] = {}
        for entry in listed:
            check = entry.finding.check
            wanted = [item for item in _for_finding(entry, checks[check]) if item.scene in refs]
            if wanted and taken[check] < MOST_OF_A_CHECK and len(by_finding) < MOST:
                taken[check] += 1
                by_finding[entry.finding.id] = wanted
        samples = [_Wanted(f"sample {name}", name) for name in _sample_scenes(scenes) if name in refs]
        by_scene: dict[str, list[_Wanted]] = {}
        for item in chain(samples, *by_finding.values()):
            by_scene.setdefault(item.scene, []).append(item)
        drawn = storage.concurrently(
            lambda name: self._pictures(by_scene[name], refs[name]), list(by_scene), self.refs[0].folder
        )
        kept = {key: picture for of_scene in drawn for key, picture in of_scene.items()}

        def pictures(items: list[_Wanted]) -> list[Picture]:
            return [
                Picture(jpeg, item.scene, item.sample, item.sensor) for item in items if (jpeg := kept[item.key][1])
            ]

        undrawn = sum(bool(_for_finding(entry, checks[entry.finding.check])) for entry in entries) - len(by_finding)
        return Pictures({id_: pictures(items) for id_, items in by_finding.items()}, undrawn, pictures(samples), kept)

    def _pictures(self, items: list[_Wanted], ref: SceneRef) -> Kept:
        """Opening a scene costs more than a thumbnail does, so it is opened once, and only if one must be drawn."""
        opened = cache(lambda: Scene(ref))
        return {wanted.key: self._picture(wanted, opened) for wanted in items}

    def _picture(self, wanted: _Wanted, opened: Callable[[], Scene]) -> tuple[str, str]:
        content = short_hash((self.contents.get(wanted.scene), wanted, self.selection))
        if (kept := self.earlier.get(wanted.key)) and kept[0] == content:
            return kept
        with suppress(DataError, NoSuchSampleError):  # The audit has findings that say so.
            if image := _draw(wanted, opened(), replace(self.selection, autolabels=())):
                return content, base64.b64encode(encode(image, "JPEG", _QUALITY)).decode()
        return content, ""


def _mark(shape: Shape) -> Box2D | Box3D:
    if len(shape) == 4:
        x, y, width, height = map(round, shape)
        return Box2D(x=x, y=y, width=width, height=height)
    return Box3D(pose=Pose(*shape[:7]), length=shape[7], width=shape[8], height=shape[9])


def _draw(wanted: _Wanted, scene: Scene, selection: Selection) -> Image.Image | None:
    """A frame that is itself at fault is shown bare, and any other with its labels."""
    if wanted.sensor and (wanted.boxes or not wanted.path):
        selection = replace(selection, annotations=())
    subject = Subject(scene, wanted.sample, selection)
    if wanted.sample is None:
        return draw_sample(subject, _SAMPLE_WIDTH) if any(frame.payload for frame in subject.frames) else None
    for frame in subject.frames:
        if printable(frame.datum.sensor) == wanted.sensor:
            labelled = wanted.path not in (None, scene.path_from_root(frame.url))
            marks = [_mark(shape) for shape in wanted.boxes if len(shape) in (4, 10)]
            return thumbnail(subject, frame, marks, labelled)
    return None
