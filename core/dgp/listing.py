"""The files that lie in a scene's folder itself."""

from .. import storage
from ..storage import urls
from ..storage.disk_listing import Tree, tree
from ..storage.links import RealPaths


def list_folder(folder: str, without: str = "", paths: RealPaths | None = None) -> Tree:
    """Linked folders are not entered: they may lead to other scenes, or anywhere. Nor is the folder `without`."""
    skipped = f"{urls.relative(without, folder)}/"
    if urls.is_local(folder):
        return tree(folder, skipped, paths or RealPaths())
    return Tree([entry for entry in storage.walk(folder) if not entry.path.startswith(skipped)], [])
