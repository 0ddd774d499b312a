"""Waymo's own package reads a generated Perception segment in both versions, and finds what `convert` does."""

import numpy as np

from support.jobs import scenebeam
from support.perception import converted, frames, write_v1, write_v2
from support.perception_peer import official


def test_waymo_finds_our_points_and_boxes(tmp_path):
    segment = list(frames())
    sources = {"v1": write_v1(tmp_path / "records", segment), "v2": write_v2(tmp_path / "components", segment)}
    found = official(*sources.values())
    for version, source in sources.items():
        scenebeam("convert", source, "-o", tmp_path / version)
        samples = converted(tmp_path / version)[1]
        assert len(samples) == len(segment)
        for number, sensors in enumerate(samples):
            lidar = sensors["LIDAR"]
            # Waymo's package works in float32, 48 km from the origin.
            np.testing.assert_allclose(lidar.payload.stack(), found[f"{version}.{number}"], rtol=0, atol=0.02)
            (boxes,) = (labels.objects for labels in lidar.labels if labels.kind.key == "bounding_box_3d")
            ours = np.concatenate([box.corners for box in boxes])
            apart = np.linalg.norm(ours[:, None] - found[f"corners.{number}"].reshape(-1, 3), axis=2)
            assert max(apart.min(axis=0).max(), apart.min(axis=1).max()) < 1e-5
