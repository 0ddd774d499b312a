"""Scenes written out by the test itself, for when every number must be known."""

import json
from pathlib import Path

CLASSES = [
    {"id": 0, "name": "Car", "isthing": True},
    {"id": 5, "name": "Road"},
    {"id": 9, "name": "Person", "isthing": True},
    {"id": 300, "name": "Sign", "isthing": True},
]


def datum(sensor, type_="image", file=("a.png", None), labels=None, **fields):
    """`file` and each of `labels`, by annotation number, are a path and its contents: bytes, JSON, or `None`."""
    return sensor, type_, file, labels or {}, fields


def box(instance_id, class_id=0, at=(0, 0, 0), size=(4, 2, 1.5), rotation=None):
    pose = {"translation": dict(zip("xyz", at, strict=True)), "rotation": rotation or {"qw": 1}}
    return {
        "instance_id": instance_id,
        "class_id": class_id,
        "box": {"pose": pose, **dict(zip(("length", "width", "height"), size, strict=True))},
    }


def boxes(name, *listed):
    return {1: (name, {"annotations": list(listed)})}


def put(path, content):
    if content is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())


def scene(folder, *samples, ontology=None, **fields):
    """Each sample is a list of `datum`s. Every annotation number gets the one ontology."""
    folder = Path(folder)
    message = {"samples": [], "data": [], "ontologies": {}, **fields}
    for position, datums in enumerate(samples):
        time = {"timestamp": f"2464-11-12T01:04:{position:02d}.027901Z"}
        message["samples"].append({"id": time, "datum_keys": [f"{position}/{sensor}" for sensor, *_ in datums]})
        for sensor, type_, (path, content), labels, extra in datums:
            put(folder / path, content)
            for number, (label_path, label) in labels.items():
                put(folder / label_path, label)
                message["ontologies"][number] = "classes"
            value = {"filename": path, "annotations": {number: file[0] for number, file in labels.items()}, **extra}
            message["data"].append(
                {"id": {"name": sensor, **time}, "key": f"{position}/{sensor}", "datum": {type_: value}}
            )
    put(folder / "ontology/classes.json", ontology or {"items": CLASSES})
    put(folder / "scene.json", message)
    return folder
