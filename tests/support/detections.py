"""Seeded predictions, and scenes in which the test places every box."""

import json
import math
from collections import defaultdict

import numpy as np

from scenebeam.core.model.changes import NUSCENES_CLASS_MAP, NUSCENES_CLASSES
from support import tiny
from support.jobs import scenebeam

STATES = ("", "vehicle.moving", "vehicle.parked", "pedestrian.moving", "pedestrian.standing", "cycle.with_rider")
NAMES = ("Car", "Person", "Sign", "Bus")


def turned(yaw):
    return [math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)]


def _detection(token, label, name, spread, score, random):
    return {
        "sample_token": token,
        "translation": (label["translation"] + random.normal(0, [spread, spread, 0.1])).tolist(),
        "size": (label["size"] * random.uniform(0.8, 1.25, 3)).tolist(),
        "rotation": turned(2 * math.atan2(label["rotation"][3], label["rotation"][0]) + random.normal(0, 1) ** 3),
        "velocity": random.normal(0, 0.3, 2).tolist(),
        "detection_name": name,
        "detection_score": score,
        "attribute_name": STATES[random.integers(len(STATES))],
    }


def noisy_results(tables, seed, each=80):
    """Each token of a folder of nuScenes tables, with `each` boxes: finds of its labels, and less confident ghosts."""
    random = np.random.default_rng(seed)
    read = {name: json.loads((tables / f"{name}.json").read_text()) for name in ("category", "instance", "sample")}
    categories = {row["token"]: NUSCENES_CLASS_MAP.get(row["name"], "car") for row in read["category"]}
    names = {row["token"]: categories[row["category_token"]] for row in read["instance"]}
    labels = defaultdict(list)
    for row in json.loads((tables / "sample_annotation.json").read_text()):
        labels[row["sample_token"]].append(row)
    for token in (row["token"] for row in read["sample"]):
        own, found = labels[token], []
        for label in (label for label in own if random.random() < 0.85):
            name = names[label["instance_token"]] if random.random() < 0.9 else NUSCENES_CLASSES[random.integers(10)]
            found.append(_detection(token, label, name, random.exponential(0.5), random.beta(4, 2), random))
        while own and len(found) < each:
            near, name = own[random.integers(len(own))], NUSCENES_CLASSES[random.integers(10)]
            found.append(_detection(token, near, name, 8, random.beta(1, 7), random))
        yield token, found


def write_results(path, by_token):
    """Takes pairs of a token and its boxes, and holds one at a time."""
    with path.open("w") as file:
        file.write('{"meta": {"use_lidar": true}, "results": {')
        for number, (token, boxes) in enumerate(by_token):
            file.write(f'{", " if number else ""}"{token}": {json.dumps(boxes)}')
        file.write("}}")
    return path


def write_scored_nuscenes(source, folder):
    """The conversion of a generated nuScenes, in `dgp`, and `results.json` for it, with few digits."""
    scenebeam("convert", source, "-o", folder / "dgp")
    found = json.dumps(list(noisy_results(source / "v1.0-mini", 0, 20)))
    return write_results(folder / "results.json", json.loads(found, parse_float=lambda text: round(float(text), 3)))


def solid(x, y=0.0, name="Car", instance_id=0, score=None):
    """A 3D box as its file has it."""
    attributes = {} if score is None else {"score": str(score)}
    return tiny.box(instance_id, name, (x, y, 0)) | {"attributes": attributes}


def rectangle(x, y, w, h, name="Car", score=None, **fields):
    attributes = {} if score is None else {"score": str(score)}
    return {"class_id": name, "box": {"x": x, "y": y, "w": w, "h": h}, "attributes": attributes, **fields}


def _write_side(folder, frames, names, is_3d, pose):
    def datum(position, boxes):
        listed = [box | {"class_id": names.index(box["class_id"])} for box in boxes or ()]
        labels = {} if boxes is None else {int(is_3d): (f"boxes/{position}.json", {"annotations": listed})}
        return tiny.datum(*(("LIDAR", "point_cloud") if is_3d else ("CAMERA", "image")), labels=labels, **pose)

    ontology = {"items": [{"id": number, "name": name, "isthing": True} for number, name in enumerate(names)]}
    tiny.scene(folder, *([datum(position, boxes)] for position, boxes in enumerate(frames)), ontology=ontology)


def write_scene(folder, labels, predictions, is_3d=True, names=NAMES, model_names=NAMES[::-1], **pose):
    """Both have a list of boxes for each sample, or `None` for no file. The model is named `net`."""
    _write_side(folder, labels, names, is_3d, pose)
    _write_side(folder / "autolabels/net", predictions, model_names, is_3d, pose)
    return folder


def noisy_rectangles(labels, names, random, ghosts, decimals=2):
    """Up to two finds of each 2D label, and some ghosts. Rounded scores are often equal."""
    found = []
    for label in labels:
        box = np.array([label["box"].get(side, 0) for side in "xywh"])
        for _ in range(random.integers(3)):
            x, y, w, h = (box + random.normal(0, 0.07, 4) * np.tile(box[2:], 2)).round().astype(int).tolist()
            name = label["class_id"] if random.random() < 0.9 else names[random.integers(len(names))]
            found.append(rectangle(x, y, max(w, 0), max(h, 0), name, round(random.beta(4, 2), decimals)))
    for box in random.integers(1, [600, 300, 150, 150], (ghosts, 4)).tolist():
        found.append(rectangle(*box, names[random.integers(len(names))], round(random.beta(1, 7), decimals)))
    return found


def random_rectangles(names, random, most):
    """Labels of every size, some of them crowds or twins, and some with the area of a mask."""
    found = []
    for _ in range(random.integers(most)):
        (x, y), (w, h) = random.integers(300, size=2).tolist(), random.choice([8, 32, 40, 96, 150], 2).tolist()
        fields = {"iscrowd": bool(random.random() < 0.1), "area": int(w * h * random.choice([1, 1, 0.6]))}
        found += [rectangle(x, y, w, h, names[random.integers(len(names))], **fields)] * random.choice([1, 1, 1, 2])
    return found


def write_coco(folder, labels, predictions, names):
    """The same images for pycocotools, as labels.json and predictions.json."""

    def listed(images):
        for image, boxes in enumerate(images, 1):
            for box in boxes or ():
                bbox = [box["box"].get(side, 0) for side in "xywh"]
                yield box, {"image_id": image, "category_id": names.index(box["class_id"]) + 1, "bbox": bbox}

    annotations = [
        item | {"id": number, "area": box["area"], "iscrowd": int(box.get("iscrowd", False))}
        for number, (box, item) in enumerate(listed(labels), 1)
    ]
    truth = {
        "info": {},
        "images": [{"id": number + 1} for number in range(len(labels))],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names, 1)],
        "annotations": annotations,
    }
    scored = [item | {"score": float(box["attributes"]["score"])} for box, item in listed(predictions)]
    tiny.put(folder / "labels.json", truth)
    tiny.put(folder / "predictions.json", scored)
    return folder
