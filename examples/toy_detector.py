"""A toy lidar detector for nuScenes, in NumPy and SciPy. It trains on the split train, and writes results for val.

    python examples/toy_detector.py SHARDS results.json

SHARDS is an export of `--layout samples --class-map nuscenes`, as in docs/train-a-detector.md. The detector groups the
points above the ground into clusters, and learns from the labels which shapes of cluster belong to which class. A real
model replaces `train` and `detect`, and keeps the rest.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from scenebeam.core.datasets import open_export
from scenebeam.core.errors import ScenebeamError

LIDAR = "lidar_top"
REACH, CELL = 50.0, 0.4  # Metres. Points are clustered on a grid around the lidar, seen from above.
LOWEST, HIGHEST = 0.4, 4.0  # Metres above the ground.
FEWEST_POINTS = 5
NEIGHBOURS = 5
MOST_BOXES = 500  # nuScenes' limit for one sample.


class Detection(NamedTuple):
    """A box in the lidar's frame. `size` is length, width and height, and `velocity` is along x, y and z."""

    name: str
    score: float
    centre: np.ndarray
    size: np.ndarray
    yaw: float
    velocity: tuple[float, float, float] = (0.0, 0.0, 0.0)


class Cluster(NamedTuple):
    centre: np.ndarray
    yaw: float
    features: np.ndarray


class Model(NamedTuple):
    """A nearest-neighbour classifier. `names` has the class of each training cluster, or "" for the background."""

    features: KDTree
    names: np.ndarray
    mean_sizes: dict[str, np.ndarray]


def clusters(lidar: dict) -> Iterator[Cluster]:
    points, vehicle_from_lidar = lidar["point_cloud"], lidar["extrinsics"]
    heights = points @ vehicle_from_lidar[2, :3] + vehicle_from_lidar[2, 3]
    kept = (heights > LOWEST) & (heights < HIGHEST) & (np.abs(points[:, :2]) < REACH).all(axis=1)
    points, heights = points[kept], heights[kept]

    cells = tuple(((points[:, :2] + REACH) / CELL).astype(int).T)
    occupied = np.zeros((int(2 * REACH / CELL) + 1,) * 2, bool)
    occupied[cells] = True
    regions, _ = ndimage.label(ndimage.binary_dilation(occupied))

    for (members,) in ndimage.value_indices(regions[cells]).values():
        if len(members) >= FEWEST_POINTS:
            centre = points[members].mean(axis=0)
            outline = points[members, :2] - centre[:2]
            _, _, axes = np.linalg.svd(outline, full_matrices=False)
            length, width = np.ptp(outline @ axes.T, axis=0)
            yaw = np.arctan2(axes[0, 1], axes[0, 0])
            yield Cluster(centre, yaw, np.log1p([length, width, heights[members].max()]))


def train(records: Iterable[dict]) -> Model:
    features, names, sizes = [], [], {}
    for record in records:
        boxes = record[LIDAR].get("bounding_box_3d")
        if boxes is None:  # The sweep is not labelled.
            continue
        centres = np.column_stack([boxes["x"], boxes["y"]])
        for name, *size in zip(boxes["class_name"], boxes["length"], boxes["width"], boxes["height"], strict=True):
            sizes.setdefault(name, []).append(size)
        for cluster in clusters(record[LIDAR]):
            distances = np.linalg.norm(centres - cluster.centre[:2], axis=1)
            is_object = (distances < boxes["length"] / 2 + CELL).any()
            features.append(cluster.features)
            names.append(boxes["class_name"][distances.argmin()] if is_object else "")
    if len(names) < NEIGHBOURS:
        sys.exit(f"Training needs {NEIGHBOURS} clusters of points, and the labelled sweeps have {len(names)}")
    print(f"Trained on {len(names)} clusters, with an object in {np.count_nonzero(names)} of them")
    return Model(KDTree(features), np.array(names), {name: np.mean(seen, axis=0) for name, seen in sizes.items()})


def detect(model: Model, lidar: dict) -> Iterator[Detection]:
    """A class's score is its share of the training clusters that are most alike."""
    for cluster in clusters(lidar):
        _, nearest = model.features.query(cluster.features, NEIGHBOURS)
        for name, votes in zip(*np.unique(model.names[nearest], return_counts=True), strict=True):
            if name:
                yield Detection(name, votes / NEIGHBOURS, cluster.centre, model.mean_sizes[name], cluster.yaw)


def as_result(found: Detection, token: str, world_from_lidar: np.ndarray) -> dict:
    """nuScenes wants a box in the world's frame, with its width before its length."""
    length, width, height = found.size
    ahead = world_from_lidar[:2, :2] @ [np.cos(found.yaw), np.sin(found.yaw)]
    yaw = np.arctan2(ahead[1], ahead[0])
    return {
        "sample_token": token,
        "detection_name": found.name,
        "detection_score": found.score,
        "translation": list(world_from_lidar[:3] @ [*found.centre, 1]),
        "size": [width, length, height],
        "rotation": [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)],
        "velocity": list(world_from_lidar[:2, :3] @ found.velocity),
        "attribute_name": "",
    }


def main(shards: str, target: str) -> None:
    if not {"train", "val"} <= set(splits := open_export(shards).splits):
        sys.exit(f"The detector needs the splits train and val, and {shards} has: {', '.join(splits)}")
    model = train(open_export(shards, "train", fields=[LIDAR]))
    results = {}
    for record in open_export(shards, "val", fields=["token", LIDAR]):
        token, lidar = record["token"], record[LIDAR]
        best = sorted(detect(model, lidar), key=lambda found: -found.score)[:MOST_BOXES]
        results[token] = [as_result(found, token, lidar["pose"]) for found in best]
    meta = {"use_lidar": True} | dict.fromkeys(["use_camera", "use_radar", "use_map", "use_external"], False)
    Path(target).write_text(json.dumps({"meta": meta, "results": results}))
    print(f"Wrote {target}. Samples: {len(results)}, boxes: {sum(map(len, results.values()))}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except ScenebeamError as error:
        sys.exit(str(error))
