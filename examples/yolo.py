"""YOLO's folders, from `export --layout frames`. Usage: yolo.py EXPORT FOLDER"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import ScenebeamError


def main(out: str, target: str) -> None:
    export, folder = open_export(out, fields=["encoded", "bounding_box_2d"]), Path(target).resolve()
    if export.layout != "frames":
        sys.exit(f"{out} was exported without --layout frames")
    classes = json.loads(Path(out, "features.json").read_text())["classes"]["bounding_box_2d"]
    for number, frame in enumerate(export):
        if boxes := frame["bounding_box_2d"]:  # To YOLO, an image that nobody labelled would show nothing.
            image = folder / f"images/{frame['split']}/{number:06d}{Path(frame['file']).suffix}"
            labels = folder / f"labels/{frame['split']}/{number:06d}.txt"
            for path in (image, labels):
                path.parent.mkdir(parents=True, exist_ok=True)
            image.write_bytes(frame["encoded"])
            with Image.open(image) as picture:
                start = np.column_stack([boxes["x"], boxes["y"]]) / picture.size
                end = (start + np.column_stack([boxes["width"], boxes["height"]]) / picture.size).clip(0, 1)
            rows = np.column_stack([boxes["contiguous_id"] - 1, (start.clip(0) + end) / 2, end - start.clip(0)])
            np.savetxt(labels, rows[(rows[:, 0] >= 0) & (rows[:, 3:] > 0).all(axis=1)], "%d %.6f %.6f %.6f %.6f")
    described = {"path": str(folder), "train": "images/train", "val": "images/val", "names": list(classes.values())}
    (folder / "data.yaml").write_text(json.dumps(described))  # JSON is valid YAML.


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except ScenebeamError as error:
        sys.exit(str(error))
