"""`evaluate` gives the figures of the nuScenes devkit and of pycocotools, and finds tracks deleted from a real log."""

import json
import math
import shutil
import subprocess
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from scenebeam.core.dgp.autolabels import Prediction, write_autolabels
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.model.changes import NUSCENES_CLASSES
from scenebeam.core.model.objects import Box2D, Box3D
from scenebeam.core.model.pose import Pose
from support import detections
from support.datasets import editing
from support.foreign import edited, table
from support.jobs import rows, scenebeam
from support.protos import ROOT
from support.shared import shared

MINI = "v1.0-mini"
LOG = "7fab2350-7eaf-3b7e-a39d-6937a4c1bede"


def official(environment, *arguments):
    probe = [ROOT / f".tools/{environment}/bin/python", Path(__file__).with_name("evaluate_probe.py")]
    subprocess.run([*probe, *arguments], check=True)


def evaluated(source, out, key, *options):
    scenebeam("evaluate", source, "-o", out, *options)
    return json.loads((out / "metrics.json").read_text())[key]


def assert_same(ours, theirs, tolerance, path=""):
    if isinstance(theirs, dict):
        for key, value in theirs.items():
            assert_same(ours[key], value, tolerance, f"{path}/{key}")
    elif theirs is None or math.isnan(theirs):
        assert ours is None, path
    else:
        assert ours == pytest.approx(theirs, abs=tolerance), path


def scramble(folder, random):
    """Gives objects any of some categories, and leaves gaps in tracks, empty samples, and racks around cycles."""
    categories = {row["name"]: row["token"] for row in table(folder, "category", MINI)}
    rack, bicycle = categories["static_object.bicycle_rack"], categories["vehicle.bicycle"]
    some = [rack, bicycle, bicycle, *random.choice(list(categories.values()), 14)]
    with edited(folder, "instance", MINI) as instances:
        for row in instances:
            row["category_token"] = str(random.choice(some))
    racks = {row["token"] for row in instances if row["category_token"] == rack}
    times = {row["token"]: row["timestamp"] for row in table(folder, "sample", MINI) if random.random() < 0.85}
    with edited(folder, "sample_annotation", MINI) as boxes:
        boxes[:] = [box for box in boxes if box["sample_token"] in times and random.random() < 0.6]
        tracks = defaultdict(list)
        for box in sorted(boxes, key=lambda box: times[box["sample_token"]]):
            box |= {"prev": "", "next": "", "size": [9, 16, 4] if box["instance_token"] in racks else box["size"]}
            tracks[box["instance_token"]].append(box)
        for before, after in (pair for track in tracks.values() for pair in pairwise(track)):
            before["next"], after["prev"] = after["token"], before["token"]


@pytest.fixture(scope="module")
def nuscenes(tmp_path_factory):
    """The real tables and three scrambled copies. Those have equal scores, shuffled samples and unknown velocities."""
    folders = []
    for seed in range(4):
        random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("nuscenes") / "source"
        real = shared("sources/data/nuscenes/rebuilt-mini-val")
        shutil.copytree(real, folder, ignore=shutil.ignore_patterns("*.jpg"), copy_function=shutil.copyfile)
        if seed:
            scramble(folder, random)
        results = list(detections.noisy_results(folder / MINI, seed, 40 if seed else 100))
        if seed:
            random.shuffle(results)
            results[0][1].clear()
            for _, boxes in results:
                boxes[:] = [box for box in boxes if box["detection_name"] != "truck"]
                for box in boxes:
                    box["detection_score"] = round(box["detection_score"], seed)
                    box["velocity"] = [math.nan] * 2 if random.random() < 0.1 else box["velocity"]
        detections.write_results(folder / "results.json", results)
        folders.append(folder)
    official("devkits", "nuscenes", MINI, "mini_val", *folders)
    return folders


@pytest.mark.parametrize("seed", range(4))
def test_the_devkit_gives_the_same_figures(nuscenes, seed, tmp_path):
    folder = nuscenes[seed]
    scenebeam("convert", folder, "-o", tmp_path / "dgp", "--on-error", "skip")
    options = ["--results", folder / "results.json", *(["--unit-size", "300KB"] if seed % 2 else [])]
    ours = evaluated(tmp_path / "dgp", tmp_path / "out", "bounding_box_3d", *options)
    theirs = json.loads((folder / "official.json").read_text())
    del theirs["cfg"], theirs["eval_time"]
    assert 0.05 < theirs["mean_ap"] < 0.9
    assert_same(ours, theirs, 1e-6)


def test_autolabels_give_the_devkits_figures_too(nuscenes, tmp_path):
    folder, dataset = nuscenes[0], tmp_path / "dgp"
    scenebeam("convert", folder, "-o", dataset, "--on-error", "skip")
    results, predictions = json.loads((folder / "results.json").read_text())["results"], []
    for ref in find_scenes(Source(str(dataset)), Selection()).scenes:
        scene = Scene(ref)
        for token, position in scene.tokens.items():
            lidar = scene.sample(position).leading
            boxes = [
                Box3D(
                    class_id=NUSCENES_CLASSES.index(box["detection_name"]),
                    attributes={"attributes": box["attribute_name"], "score": str(box["detection_score"])},
                    pose=Pose(*box["translation"], *box["rotation"]),
                    **dict(zip(("width", "length", "height"), box["size"], strict=True)),
                )
                .with_velocity((*box["velocity"], 0))
                .moved(lidar.pose.inverse())
                for box in results[token]
            ]
            predictions.append(Prediction(ref, position, lidar.sensor, "bounding_box_3d", boxes))
    write_autolabels(predictions, dataset, "net", NUSCENES_CLASSES)
    ours = evaluated(dataset, tmp_path / "out", "bounding_box_3d", "--model", "net", "--class-map", "nuscenes")
    theirs = json.loads((folder / "official.json").read_text())
    assert_same(ours, {key: theirs[key] for key in ("label_aps", "label_tp_errors", "nd_score")}, 1e-6)


def assert_coco(ours, folder):
    theirs = json.loads((folder / "official.json").read_text())
    assert ours["by_class"].keys() == theirs["by_class"].keys()
    assert 0.05 < theirs["ap"] < 0.9
    assert_same(ours, theirs, 1e-12)


def test_pycocotools_gives_the_same_figures_on_real_boxes(tmp_path):
    source = shared("dgp/data/test_scene") / "scene_dataset_v1.0.json"
    scenebeam("index", source, "-o", tmp_path / "index", "--split", "train")
    images = defaultdict(list)
    for row in rows(tmp_path / "index", "bounding_box_2d"):
        box = [row[name] for name in ("x", "y", "width", "height", "class_name")]
        images[row["scene"], row["sample"], row["sensor"]].append(
            detections.rectangle(*box, area=row["area"], iscrowd=row["iscrowd"])
        )
    names, random = sorted({box["class_id"] for boxes in images.values() for box in boxes}), np.random.default_rng(0)
    found = {place: detections.noisy_rectangles(boxes, names, random, 20) for place, boxes in images.items()}
    scenes = {ref.name: ref for ref in find_scenes(Source(str(source)), Selection()).scenes}

    def prediction(scene, sample, sensor):
        boxes = found[scene, sample, sensor]
        objects = [
            Box2D(class_id=names.index(box["class_id"]), attributes=box["attributes"], x=x, y=y, width=w, height=h)
            for box in boxes
            for x, y, w, h in [box["box"].values()]
        ]
        return Prediction(scenes[scene], sample, sensor, "bounding_box_2d", objects)

    write_autolabels([prediction(*place) for place in found], tmp_path / "models", "net", names)
    official("torch", "coco", detections.write_coco(tmp_path, list(images.values()), list(found.values()), names))
    options = "--model", "net", "--autolabel-root", tmp_path / "models", "--split", "train"
    assert_coco(evaluated(source, tmp_path / "out", "bounding_box_2d", *options), tmp_path)


def test_pycocotools_gives_the_same_figures_on_random_boxes(tmp_path):
    """Some images have no labels, no predictions, or over 100 of a class. No label is a bus."""
    folders, names = [tmp_path / str(seed) for seed in range(8)], detections.NAMES
    for seed, folder in enumerate(folders):
        random = np.random.default_rng(seed)
        labels = [detections.random_rectangles(names[:3], random, random.choice([1, 5, 30])) for _ in range(20)]
        found = [detections.noisy_rectangles(boxes, names, random, random.choice([0, 9, 9, 450])) for boxes in labels]
        found[seed] = None
        detections.write_coco(folder, labels, found, names)
        for scene in range(2):
            part = slice(10 * scene, 10 * scene + 10)
            detections.write_scene(folder / f"dgp/{scene}", labels[part], found[part], is_3d=False)
    official("torch", "coco", *folders)
    for seed, folder in enumerate(folders):
        options = "--model", "net", "--unit-size", "16KB" if seed % 2 else "1GB"
        assert_coco(evaluated(folder / "dgp", folder / "out", "bounding_box_2d", *options), folder)


def test_tracks_deleted_from_a_real_log_head_the_suspects(tmp_path):
    """The model misses a fifth of the boxes, is 0.3 m off, and in each sample sees ten ghosts that it is surer of."""
    dataset, random = tmp_path / "dgp", np.random.default_rng(0)
    scenebeam("convert", shared("sources/data/av2/val"), "-o", dataset, "--on-error", "skip")
    scenebeam("index", dataset, "-o", tmp_path / "index")
    boxes = rows(tmp_path / "index", "bounding_box_3d", where=f"scene = '{LOG}' and counts")
    tracks, by_sample = defaultdict(dict), defaultdict(list)
    for box in boxes:
        tracks[box["instance_id"]][box["sample"]] = box
        by_sample[box["sample"]].append(box)
    twice = {box["instance_id"] for box in boxes if any(m in str(box["attributes"]) for m in ("0cf6355a", "56d3999e"))}
    long = [number for number, track in tracks.items() if len(track) >= 20 and number not in twice]
    deleted = set(random.choice(long, 10, replace=False).tolist())
    for file in {box["file"] for box in boxes}:
        with editing(dataset / file) as labels:
            labels["annotations"] = [box for box in labels["annotations"] if box["instance_id"] not in deleted]

    names = sorted({box["class_name"] for box in boxes})
    (scene,) = (ref for ref in find_scenes(Source(str(dataset)), Selection()).scenes if ref.name == LOG)

    def guess(box, x, y):
        pose = Pose(x, y, *(box[name] for name in ("z", "qw", "qx", "qy", "qz")))
        sizes = {name: box[name] for name in ("length", "width", "height")}
        return Box3D(class_id=names.index(box["class_name"]), pose=pose, **sizes)

    predictions = []
    for sample, own in by_sample.items():
        found = [guess(box, *random.normal([box["x"], box["y"]], 0.3)) for box in own if random.random() < 0.8]
        ghosts = [guess(box, *random.uniform(-60, 60, 2)) for box in random.choice(own, 10)]
        scores = [*random.uniform(0.5, 0.9, len(found)), *random.uniform(0.9, 1, len(ghosts))]
        predictions.append(Prediction(scene, sample, own[0]["sensor"], "bounding_box_3d", found + ghosts, scores))
    write_autolabels(predictions, dataset, "net", names)
    scenebeam("evaluate", dataset, "-o", tmp_path / "out", "--model", "net")

    def track_of(row):
        near = (box for box in by_sample[row["sample"]] if box["instance_id"] in deleted)
        return next((b["instance_id"] for b in near if math.hypot(b["x"] - row["x"], b["y"] - row["y"]) < 1.5), None)

    first = rows(tmp_path / "out", "suspects", where=f"rank <= {len(deleted)}")
    assert {row["kind"] for row in first} == {"missing"}
    assert set(map(track_of, first)) == deleted
