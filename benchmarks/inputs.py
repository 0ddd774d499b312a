"""Datasets of any size: real scenes tiled with hard links where ../shared is there, and a generated scene elsewhere."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[2] / "shared" / "tools"
IS_REAL = TOOLS.exists()


def make_dataset(folder: Path, scenes: int, samples: int, png: bool = False) -> Path:
    """Gives the dataset JSON. The work is done apart, so that this process shares no library with those it measures."""
    index = folder / "scene_dataset.json"
    if not index.exists():
        with ProcessPoolExecutor(1) as apart:
            apart.submit(_tile if IS_REAL else _generate, index, scenes, samples).result()
            if png:
                apart.submit(_convert_to_png, folder).result()
    return index


def _tile(index: Path, scenes: int, samples: int) -> None:
    command = [sys.executable, TOOLS / "tile_dataset.py", index.parent, f"--scenes={scenes}", f"--samples={samples}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _generate(index: Path, scenes: int, samples: int) -> None:
    from scenebeam.core.demo import DemoSpec
    from scenebeam.core.demo.dataset import write_dataset

    spec = DemoSpec(scenes=1, samples=samples, image_size=(640, 384), points=20_000, every_kind=False)
    write_dataset(str(index.parent / "seed"), spec)
    (scene,) = index.parent.glob("seed/*/scene_*.json")
    names = [f"{number:06d}/{scene.name}" for number in range(scenes)]
    for name in names:
        shutil.copytree(scene.parent, (index.parent / name).parent, copy_function=os.link)
    shutil.rmtree(index.parent / "seed")
    index.write_text(json.dumps({"scene_splits": {"0": {"filenames": names}}}))


def _convert_to_png(folder: Path) -> None:
    from PIL import Image

    converted: dict[int, Path] = {}
    for jpeg in list(folder.rglob("*.jpg")):
        png = jpeg.with_suffix(".png")
        if (first := converted.setdefault(jpeg.stat().st_ino, png)) == png:
            Image.open(jpeg).save(png)
        else:
            os.link(first, png)
    for jpeg in list(folder.rglob("*.jpg")):
        jpeg.unlink()
    for scene in folder.glob("*/scene_*.json"):
        scene.write_text(scene.read_text().replace(".jpg", ".png"))
