"""The scenes, their splits, and the JSON files at the root."""

from collections.abc import Generator, Iterable, Iterator

from ..schema import enum_numbers
from .agents import agent_files
from .files import File, Message, json_bytes
from .maps import map_file
from .scene import ANNOTATION_TYPES, Scene, annotation_keys
from .spec import DemoSpec
from .world import PERIOD

_SPLITS = enum_numbers("dgp.proto.DatasetSplit")


def generate(spec: DemoSpec) -> Iterator[tuple[str, bytes]]:
    """Every file's path, relative to the dataset's root, and its bytes. `scene_dataset_v1.0.json` comes last."""
    in_val = max(spec.scenes // 3, 1) if spec.scenes > 1 else 0
    scenes: Message = {}
    agents: Message = {}
    created = ""
    for index in range(spec.scenes):
        scene = Scene(spec, index)
        created = scene.header()["creation_date"][:10]
        split = str(_SPLITS["TRAIN" if index < spec.scenes - in_val else "VAL"])
        path = yield from _under(scene.name, scene.files())
        scenes.setdefault(split, {"filenames": []})["filenames"].append(path)
        if spec.every_kind:
            path = yield from _under(scene.name, [map_file(scene.world), *agent_files(scene)])
            agents.setdefault(split, {"filenames": []})["filenames"].append(path)
    metadata = {
        "name": "scenebeam_demo",
        "version": "1.0",
        "creation_date": created,
        "creator": "scenebeam",
        "description": f"Generated street scenes, seed {spec.seed}",
        "origin": "PUBLIC",
        "available_annotation_types": sorted(ANNOTATION_TYPES[key] for key in annotation_keys(spec)),
        "frame_per_second": 1 / PERIOD,
    }
    if spec.every_kind:
        yield "agents_v1.0.json", json_bytes({"metadata": metadata, "agents_splits": agents}, indent=2)
    yield "scene_dataset_v1.0.json", json_bytes({"metadata": metadata, "scene_splits": scenes}, indent=2)


def _under(folder: str, files: Iterable[File]) -> Generator[File, None, str]:
    """Yields the files inside a folder, and returns the path of the last, which names the others."""
    path = ""
    for name, data in files:
        path = f"{folder}/{name}"
        yield path, data
    return path
