"""Generated datasets, and ways to edit them."""

import json
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from scenebeam.core.demo import DemoSpec, generate

SMALL = DemoSpec(samples=5, image_size=(64, 48), points=300)
PLAIN = DemoSpec(samples=5, image_size=(64, 48), points=300, every_kind=False)
INDEX = "scene_dataset_v1.0.json"


@cache
def _files(spec):
    return list(generate(spec))


def write(folder, spec=SMALL):
    folder = Path(folder)
    for path, data in _files(spec):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder


@contextmanager
def editing(path):
    """Gives a JSON file's value, and writes it back."""
    value = json.loads(Path(path).read_text())
    yield value
    Path(path).write_text(json.dumps(value, indent=2))


def scene_file(dataset, number=0):
    return next((Path(dataset) / f"scene_{number:03d}").glob("scene_*.json"))


def nth_file(dataset, folder, position=0, number=0):
    """Such as the third file in `rgb/CAMERA_FRONT` of the second scene."""
    return sorted((Path(dataset) / f"scene_{number:03d}" / folder).iterdir())[position]


def datums_of(scene, sensor):
    """The image, point cloud or file of each of a sensor's datums in a scene's JSON."""
    return [next(iter(datum["datum"].values())) for datum in scene["data"] if datum["id"]["name"] == sensor]
