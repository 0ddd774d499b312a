"""The JSON files at the root of a dataset."""

from collections.abc import Iterable, Mapping

import msgspec

from ..ref import UNSPLIT
from ..source import SPLITS
from .messages import Encoded, Message, json_bytes
from .scene import SceneEntry

DATASET_JSON = "scene_dataset_v1.0.json"
AGENTS_JSON = "agents_v1.0.json"

_SPLIT_NUMBERS = {name: number for number, name in SPLITS.items()}


class DatasetInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a dataset says of itself, under DGP's names. `origin` is `PUBLIC` or `INTERNAL`."""

    name: str = ""
    description: str = ""
    creator: str = ""
    creation_date: str = ""
    origin: str = ""
    frame_per_second: float = 0.0
    metadata: Mapping[str, object] | None = None
    statistics: Mapping[str, object] | None = None


class ListedScene(msgspec.Struct, frozen=True):
    """`folder` is from the dataset's root. DGP has no `unsplit`, so such a scene goes to train."""

    folder: str
    splits: tuple[str, ...]
    entry: SceneEntry


def encode_dataset(info: DatasetInfo, scenes: Iterable[ListedScene]) -> Encoded:
    """`agents_v1.0.json` if any scene has agents, and last `scene_dataset_v1.0.json`. Scenes keep their order."""
    scene_files: dict[str, list[str]] = {}
    agent_files: dict[str, list[str]] = {}
    types: set[int] = set()
    for scene in scenes:
        types.update(scene.entry.annotation_types)
        for split in dict.fromkeys(map(_split_number, scene.splits)):
            scene_files.setdefault(split, []).append(f"{scene.folder}/{scene.entry.path}")
            for path in scene.entry.agent_groups:
                agent_files.setdefault(split, []).append(f"{scene.folder}/{path}")
    metadata = msgspec.to_builtins(info) | {"version": "1.0", "available_annotation_types": sorted(types)}

    def index(field: str, listed: dict[str, list[str]]) -> bytes:
        splits: Message = {split: {"filenames": paths} for split, paths in listed.items()}
        return json_bytes({"metadata": metadata, field: splits}, indented=True)

    files = {AGENTS_JSON: index("agents_splits", agent_files)} if agent_files else {}
    return files | {DATASET_JSON: index("scene_splits", scene_files)}


def _split_number(name: str) -> str:
    """The inverse of `split_name`."""
    known = _SPLIT_NUMBERS.get("train" if name == UNSPLIT else name)
    return name.removeprefix("split_").replace("minus_", "-") if known is None else str(known)
