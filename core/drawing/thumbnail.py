"""A small picture of one sensor's frame, close around the things that are marked in it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..model.objects import Box2D, Box3D
from ..model.sample import Frame
from .canvas import Canvas, Pen, Viewport
from .lines import Lines, from_above, rectangle, wireframe
from .panels import CameraView, draw_above, draw_ground, whole_above
from .subject import Subject

SIZE = 320, 200
# The first mark, and the others. Those are wider and behind it, so that two boxes in one place both show.
_FIRST, _OTHERS = Pen((255, 64, 96), 2), Pen((255, 214, 0), 4)
_MARGIN = 1.8
_LEAST_METRES = 16


@np.errstate(all="ignore")
def thumbnail(subject: Subject, frame: Frame, marks: Sequence[Box2D | Box3D], labelled: bool) -> Image.Image | None:
    """`marks` are in the frame's own pixels or metres. 3D ones are shown in a camera that sees them, or from above.

    With no marks it is the whole frame: bare, or `labelled` as `show` draws it.
    """
    place = subject.place(frame.datum)
    solids = [place.apply(wireframe(mark)) for mark in marks if isinstance(mark, Box3D)] if place else []
    if frame.datum.type == "image":
        view = CameraView(subject, frame)
        outlines: list[Lines] = []
        for mark in marks:
            if isinstance(mark, Box2D):
                outlines.append(rectangle(mark))
            elif place:
                outlines.append(view.see(place.apply(wireframe(mark))))
        if len(solids) < len(marks) or not solids or _share_in_view(view, outlines[0]):
            return _in_camera(view, outlines, labelled)
    elif solids:
        views = [CameraView(subject, camera) for camera in subject.frames_of("image")]
        best = max(views, key=lambda view: _share_in_view(view, view.see(solids[0])), default=None)
        seen = [best.see(lines) for lines in solids] if best else []
        is_seen = best and min(_share_in_view(best, lines) for lines in seen) > 0.5
        if best and is_seen and (image := _in_camera(best, seen, labelled)):
            return image
    elif frame.payload is None or frame.datum.type == "file_datum":
        return None
    return _above(subject, [from_above(lines) for lines in solids], labelled, frame.datum.type == "image")


def _share_in_view(view: CameraView, lines: Lines) -> float:
    return float(((lines >= 0) & (lines <= view.size)).all(axis=2).mean()) if len(lines) else 0.0


def _marked(canvas: Canvas, outlines: list[Lines]) -> Image.Image:
    for position, lines in reversed(list(enumerate(outlines))):
        canvas.lines(lines, _OTHERS if position else _FIRST)
    return canvas.finish()


def _in_camera(view: CameraView, outlines: list[Lines], labelled: bool) -> Image.Image | None:
    if (photograph := view.photograph()) is None:
        return None
    if not any(map(len, outlines)):
        viewport = view.whole(SIZE)
        return (view.draw(viewport, photograph) if labelled else Canvas(viewport, photograph)).finish()
    size = np.array(view.size)
    places = np.concatenate(outlines).reshape(-1, 2).clip(-size / 3, size * 4 / 3)
    viewport = Viewport.around(places, SIZE, _MARGIN, min(size[0], max(size[0] / 8, SIZE[0] / 2.5)))
    if (places >= 0).all() and (places <= size).all() and (viewport.extent <= size).all():
        viewport = viewport._replace(corner=viewport.corner.clip(0, size - viewport.extent))
    return _marked(Canvas(viewport, photograph), outlines)


def _above(subject: Subject, outlines: list[Lines], labelled: bool, with_vehicle: bool) -> Image.Image:
    if not outlines:
        viewport = whole_above(subject, SIZE, with_labels=False)
        return (draw_above if labelled else draw_ground)(subject, viewport).finish()
    places = np.concatenate([*outlines, np.zeros((int(with_vehicle), 2, 2))]).reshape(-1, 2)
    return _marked(draw_ground(subject, Viewport.around(np.nan_to_num(places), SIZE, _MARGIN, _LEAST_METRES)), outlines)
