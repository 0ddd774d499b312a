"""`show`: finds one sample of a source, and writes its picture."""

import difflib
from typing import NamedTuple

from .. import storage
from ..dgp.inputs import SceneSource
from ..dgp.ref import SceneRef
from ..dgp.scene import Scene
from ..dgp.selection import Selection, Source
from ..dgp.source import find_scenes
from ..errors import UsageError
from ..storage import urls
from ..storage.links import RealPaths, real_folder
from .sheet import draw_sample, encode
from .subject import NoSuchSampleError, Subject

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_SIGNATURE = "Drawn by scenebeam show"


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


def show(source: Source, selection: Selection, file: str, scene: str | None = None, sample: int | None = None) -> Shown:
    """By default, the middle sample of the first scene. Autolabels are drawn only if the selection names them."""
    url = urls.given(file)
    if (format_ := _FORMATS.get(urls.suffix(url))) is None:
        raise UsageError(f"the picture's name must end in .png or .jpg, and {file} does not")
    inputs = SceneSource(source=source, selection=selection)
    refs = inputs.find()
    if not refs:
        raise UsageError(f"no scene of {source.location} is selected")
    _require_not_source(url, source)
    [ref] = inputs.survey([refs[0] if scene is None else _named(refs, scene)], url)
    inputs.check([ref])
    try:
        subject = Subject(Scene(ref), sample, selection)
    except NoSuchSampleError as error:
        raise UsageError(f"{ref.name} has no such sample: {error}") from error
    storage.write(url, encode(draw_sample(subject), format_, comment=_SIGNATURE))
    return Shown(ref.name, subject.sample.position, subject.notes)
