"""The order in which a dataset JSON lists its scenes, which numbers a dataset class's items. Jobs go by name."""

from .. import storage
from ..schema.records import parse
from ..storage.files import resolve
from .ref import SceneRef
from .source import Dataset, split_name


def in_listed_order(dataset: Dataset, split: str | None) -> list[SceneRef]:
    """The scenes of one split or, with `None`, of each in turn. Scenes that no dataset JSON lists stay as they are."""
    index, refs = dataset.location, dataset.scenes
    if len(refs) < 2 or not storage.stat(index):
        return refs
    splits = parse("dgp.proto.SceneDataset", storage.read(index), index).scene_splits
    by_url = {ref.url: ref for ref in refs}
    wanted = (
        resolve(refs[0].root, path, None)
        for number, files in sorted(splits.items())
        if split in (None, split_name(number))
        for path in files.filenames
    )
    return [by_url[url] for url in dict.fromkeys(wanted)] or refs
