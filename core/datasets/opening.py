"""From a dataset JSON or a scene JSON to the containers of its scenes."""

from collections.abc import Iterable, Sequence

from .. import storage
from ..dgp.selection import Selection, Source
from ..dgp.source import find_scenes
from ..errors import MissingFileError, UsageError
from ..model.labels import split_label_name
from ..storage import urls
from .container import SceneContainer
from .requests import Location, listed, worded_for_python


def attach_autolabels(container: SceneContainer, names: Sequence[str], autolabel_root: Location | None) -> None:
    """Finds each model's copy of a scene. With `skip_missing_data`, a scene that has none stays as it is."""
    home = container.directory
    if autolabel_root:
        home = urls.join(urls.normalize(autolabel_root), urls.name(home))
    for name in names:
        if name not in container.autolabeled_scenes:
            url = urls.join(home, f"autolabels/{split_label_name(name)[0]}/scene.json")
            if storage.stat(url):
                container.add_autolabels(name, container.beside(url))
            elif not container.skip_missing_data:
                raise MissingFileError(f"no such file, so {container.name} has no autolabels {name}", url)


def open_dataset(
    location: Location,
    split: str | None,
    dataset_root: Location | None,
    allow_roots: Iterable[Location],
    synchronized: bool,
    use_diskcache: bool,
    skip_missing_data: bool,
) -> list[SceneContainer]:
    """The scenes of a split, or with `None` all of them."""
    split = split and split.lower()
    root = urls.normalize(dataset_root) if dataset_root else None
    source = Source(urls.normalize(location), root, None, tuple(map(urls.normalize, listed(allow_roots))))
    with worded_for_python():
        dataset = find_scenes(source, Selection((split,) if split else None))
    if lacking := [ref.folder for ref in dataset.scenes if not ref.url]:
        raise UsageError(f"{lacking[0]} has agents and no scene JSON; `scenebeam index` reads agents into tables")
    refs = dataset.in_listed_order(split)
    if skip_missing_data:
        found = storage.concurrently(storage.stat, [ref.url for ref in refs], refs[0].folder)
        refs = [ref for ref, entry in zip(refs, found, strict=True) if entry]
    options = synchronized, use_diskcache, skip_missing_data
    return [
        SceneContainer(
            ref.url, None, None, *options, allow_roots=ref.roots or (), link_roots=ref.link_roots, name=ref.name
        )
        for ref in refs
    ]


def open_scene(location: Location, allow_roots: Iterable[Location], *options: bool) -> list[SceneContainer]:
    scenes = open_dataset(location, None, None, allow_roots, *options)
    if len(scenes) != 1:
        raise UsageError(f"{location} holds {len(scenes)} scenes; name one scene JSON, or use a Dataset class")
    return scenes
