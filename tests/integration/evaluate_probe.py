"""Scores with a peer, in the peer's environment and with its default settings, and writes FOLDER/official.json.

evaluate_probe.py nuscenes VERSION SPLIT FOLDER...    each has the tables, and results.json
evaluate_probe.py coco FOLDER...                      each has labels.json and predictions.json
"""

import json
import sys
import time
from pathlib import Path


def nuscenes(version, split, *folders):
    from nuscenes import NuScenes
    from nuscenes.eval.common.config import config_factory
    from nuscenes.eval.detection.evaluate import DetectionEval

    for folder in folders:
        tables, config = NuScenes(version, folder, verbose=False), config_factory("detection_cvpr_2019")
        evaluation = DetectionEval(tables, config, f"{folder}/results.json", split, f"{folder}/plots", verbose=False)
        start = time.process_time()
        metrics = evaluation.evaluate()[0].serialize()
        yield folder, metrics | {"eval_time": time.process_time() - start}


def coco(*folders):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    areas = ("small", "medium", "large")
    keys = ["ap", "ap50", "ap75", *(f"ap_{a}" for a in areas), "ar1", "ar10", "ar100", *(f"ar_{a}" for a in areas)]
    for folder in folders:
        labels = COCO(f"{folder}/labels.json")
        evaluation = COCOeval(labels, labels.loadRes(f"{folder}/predictions.json"), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        aps = evaluation.eval["precision"][..., 0, -1].mean(axis=(0, 1))
        by_class = {labels.cats[id_]["name"]: {"ap": ap} for id_, ap in enumerate(aps, 1) if ap >= 0}
        stats = [None if value == -1 else value for value in evaluation.stats]
        yield folder, dict(zip(keys, stats, strict=True)) | {"by_class": by_class}


if __name__ == "__main__":
    for folder, metrics in {"nuscenes": nuscenes, "coco": coco}[sys.argv[1]](*sys.argv[2:]):
        Path(folder, "official.json").write_text(json.dumps(metrics))
