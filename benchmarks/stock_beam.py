"""A baseline: each job as a Beam user would write it from stock parts, with no checks, no resuming and few columns.

    python benchmarks/stock_beam.py index|stats|export DATASET_JSON OUT

It runs on Beam's in-memory engine, which uses one core.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from google.protobuf import json_format
from PIL import Image

from scenebeam.core.schema import message_class

LABELS = {0: "BoundingBox2DAnnotations", 1: "BoundingBox3DAnnotations"}
KEYS = [("scene", pa.string()), ("sensor", pa.string()), ("timestamp", pa.int64())]
BOXES = pa.schema([*KEYS, ("kind", pa.int32()), ("class_id", pa.uint32()), ("box", pa.list_(pa.float64()))])
IMAGES = pa.schema([*KEYS, ("encoded", pa.binary())])
CLOUDS = pa.schema([*KEYS, *((name, pa.list_(pa.float64())) for name in ("x", "y", "z", "intensity"))])


def parse(name: str, path: Path) -> Any:
    return json_format.Parse(path.read_text(), message_class(f"dgp.proto.{name}")(), ignore_unknown_fields=True)


def read_datums(path: Path) -> Iterator[dict[str, Any]]:
    for datum in parse("Scene", path).data:
        kind = datum.datum.WhichOneof("datum_oneof")
        value = getattr(datum.datum, kind)
        yield {
            "keys": {"scene": path.parent.name, "sensor": datum.id.name, "timestamp": datum.id.timestamp.seconds},
            "kind": kind,
            "file": path.parent / value.filename,
            "labels": {number: path.parent / name for number, name in value.annotations.items()},
        }


def read_boxes(datum: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for kind, path in datum["labels"].items():
        for item in parse(LABELS[kind], path).annotations:
            box = item.box
            if kind == 0:
                numbers = [box.x, box.y, box.w, box.h]
            else:
                t, q = box.pose.translation, box.pose.rotation
                numbers = [t.x, t.y, t.z, q.qw, q.qx, q.qy, q.qz, box.length, box.width, box.height]
            yield {**datum["keys"], "kind": kind, "class_id": item.class_id, "box": numbers}


def image_row(datum: dict[str, Any]) -> dict[str, Any]:
    return {**datum["keys"], "encoded": datum["file"].read_bytes()}


def cloud_row(datum: dict[str, Any]) -> dict[str, Any]:
    return {**datum["keys"], **dict(zip(CLOUDS.names[len(KEYS) :], np.load(datum["file"])["data"].T, strict=False))}


def sums(datum: dict[str, Any]) -> tuple[str, np.ndarray]:
    if datum["kind"] == "image":
        return "pixels", np.array(Image.open(datum["file"]).histogram())
    points = np.load(datum["file"])["data"]
    return "points", np.array([len(points), *points.sum(axis=0), *np.square(points).sum(axis=0)])


def main(job: str, index: Path, out: str) -> None:
    scenes = [
        index.parent / name for split in parse("SceneDataset", index).scene_splits.values() for name in split.filenames
    ]
    with beam.Pipeline("FnApiRunner") as pipeline:
        datums = pipeline | beam.Create(scenes) | beam.FlatMap(read_datums)
        boxes = datums | beam.FlatMap(read_boxes)
        if job == "stats":
            counts = boxes | beam.Map(lambda box: (f"{box['kind']}/{box['class_id']}", 1))
            totals = (counts, datums | beam.Map(sums)) | beam.Flatten() | beam.CombinePerKey(sum)
            totals | beam.io.WriteToText(f"{out}/statistics")
            return
        boxes | "Boxes" >> beam.io.WriteToParquet(f"{out}/boxes", BOXES)
        if job == "export":
            images, clouds = datums | beam.Partition(lambda datum, _: int(datum["kind"] != "image"), 2)
            images | beam.Map(image_row) | "Images" >> beam.io.WriteToParquet(f"{out}/images", IMAGES)
            clouds | beam.Map(cloud_row) | "Clouds" >> beam.io.WriteToParquet(f"{out}/clouds", CLOUDS)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
