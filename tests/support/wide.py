"""A dataset that strains a page: 60 long class names, 12 sensors and 200 scenes of one sample."""

import numpy as np

from . import tiny
from .datasets import INDEX
from .encode import npz, picture

CLASSES = [f"vehicle.emergency_and_construction.articulated_with_a_trailer_of_the_kind_{n:02}" for n in range(60)]
CAMERAS = [f"CAMERA_RING_FRONT_LEFT_WIDE_ANGLE_{n:02}" for n in range(10)]
RADAR = ["X", "Y", "Z", "V_X", "V_Y", "V_Z", "RCS_DBSM"]
SCENES, IN_TRAIN, LABELLED = 200, 160, 21


def _sample(number, random):
    """Over all scenes, there is a 3D box for each 10 cm from 0 to 300 m, and one more at 1 km.

    Only the first camera has labels, in the first `LABELLED` scenes: a box outside its image.
    """
    places = range(15 * number, 15 * number + 15)
    boxes = [tiny.box(n + 1, n % 60, (np.array([np.cos(n), np.sin(n), 0]) * (n + 0.5) / 10).tolist()) for n in places]
    boxes += [tiny.box(9999, 0, (1000, 0, 0))] if number == 0 else []
    outside = {0: ("2d.json", {"annotations": [{"box": {"x": 20, "y": 4, "w": 30, "h": 8}}]})}
    for camera in CAMERAS:
        image = picture(random.integers(0, 255, (16, 24, 3), np.uint8), "JPEG")
        labels = outside if camera == CAMERAS[0] and number < LABELLED else None
        yield tiny.datum(camera, "image", (f"{camera}.jpg", image), labels, width=24, height=16, channels=3)
    lidar, radar = (npz(data=random.normal(0, 10, (50, width))) for width in (3, len(RADAR)))
    yield tiny.datum("LIDAR", "point_cloud", ("l.npz", lidar), tiny.boxes("3d.json", *boxes), point_format=RADAR[:3])
    yield tiny.datum("RADAR", "radar_point_cloud", ("r.npz", radar), point_format=RADAR)


def write(root):
    random = np.random.default_rng(0)
    ontology = {"items": [{"id": n, "name": name, "isthing": True} for n, name in enumerate(CLASSES)]}
    for number in range(SCENES):
        tiny.scene(root / f"drive_{number}", list(_sample(number, random)), ontology=ontology, name=f"drive_{number}")
    paths = [f"drive_{number}/scene.json" for number in range(SCENES)]
    tiny.put(
        root / INDEX, {"scene_splits": {"0": {"filenames": paths[:IN_TRAIN]}, "1": {"filenames": paths[IN_TRAIN:]}}}
    )
    return root
