"""COCO JSON for one split's 2D boxes, from an index. Each `file_name` is a path from the dataset's root.

scenebeam index scenebeam-demo/dataset -o index
python examples/coco.py index val val.json
"""

import json
import sys
from pathlib import Path

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import ScenebeamError

BOXES = "bounding_box_2d"


def main(out: str, split: str, target: str) -> None:
    # Classes go by name, and come from every split, so that all the files of one dataset number them alike.
    classes = open_export(out).table("ontologies", ["model", "annotation", "contiguous_id", "class_name"]).to_pylist()
    trained = [row for row in classes if row["annotation"] == BOXES and row["contiguous_id"] and not row["model"]]
    names = dict.fromkeys(name for _, name in sorted({(row["contiguous_id"], row["class_name"]) for row in trained}))
    categories = {name: number for number, name in enumerate(names, 1)}

    index, images, annotations = open_export(out, split), {}, []
    if not index.manifest.shards(BOXES):
        sys.exit(f"{out} has no 2D boxes, so there is nothing to write")
    for datum in index.table("datums").to_pylist():
        if BOXES in datum["annotations"]:  # To COCO, an image that nobody labelled would show nothing.
            image = {
                "id": len(images) + 1,
                "file_name": datum["file"],
                "width": datum["width"],
                "height": datum["height"],
            }
            images[datum["scene"], datum["sample"], datum["sensor"]] = image
    boxes = index.table(BOXES).to_pylist()
    for box in boxes:
        if box["class_name"] in categories:
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": images[box["scene"], box["sample"], box["sensor"]]["id"],
                    "category_id": categories[box["class_name"]],
                    "bbox": [box["x"], box["y"], box["width"], box["height"]],
                    "area": box["width"] * box["height"],
                    "iscrowd": int(box["iscrowd"]),
                }
            )
    listed = [{"id": number, "name": name} for name, number in categories.items()]
    coco = {"info": {}, "images": list(images.values()), "annotations": annotations, "categories": listed}
    Path(target).write_text(json.dumps(coco))
    left_out = len(boxes) - len(annotations)
    print(f"Images: {len(images)}, boxes: {len(annotations)}, boxes left out for having no training id: {left_out}")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except ScenebeamError as error:
        sys.exit(str(error))
