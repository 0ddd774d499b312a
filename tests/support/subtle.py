"""Defects that no one file shows, and their innocent lookalikes, to plant in one scene of any dataset.

A defect is named after its check, up to a double underscore.
"""

import hashlib
import shutil
from datetime import timedelta
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from scenebeam.core.audit.job import Audited, all_findings, audit_scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes

from . import planting as p
from .audits import NAMES_ASIDE


class Site(NamedTuple):
    """A scene's folder, another scene's, two of its sensors, and the id of a common class."""

    scene: Path
    other: Path
    lidar: str
    camera: str
    class_id: int


def _imported_twice(s):
    p.import_again(s.scene, copy := s.scene.with_name("again"))
    p.set_splits(s.scene.parent, train=[copy.name], val=[s.scene.name])


def _copy_of_a_scene_in_two_splits(s):
    p.import_again(s.scene, copy := s.scene.with_name("again"))
    p.set_splits(s.scene.parent, train=[copy.name, s.scene.name], val=[s.scene.name])


def _in_two_splits(s):
    p.set_splits(s.scene.parent, train=[s.other.name], val=[s.scene.name])


def _one_log(s, seconds_apart):
    p.set_log(s.other, "one_log")
    p.set_log(s.scene, "one_log", p.times(s.other)[-1] + timedelta(seconds=seconds_apart))
    _in_two_splits(s)


def _same_place(s, locations, place=None):
    for folder, location in zip((s.other, s.scene), locations, strict=True):
        p.set_location(folder, location)
        p.move_to(folder, s.lidar, p.start_of(s.other, s.lidar) if place is None else place)
    _in_two_splits(s)


def _same_place_in_one_drive(s):
    _same_place(s, ("", ""))
    _one_log(s, 300)


def _without_shared_ids(s, plant):
    for box in p.each_object(s.scene, s.camera, p.BOXES_2D):
        box["instance_id"] = 0
    plant(s.scene, s.camera)


def _commonest_class_lost(s):
    commonest = mode(box.get("class_id", 0) for box in p.each_object(s.scene, s.lidar))
    for kind in p.BOXES_2D, p.BOXES_3D:
        p.lose_class(s.scene, commonest, kind)


def _empty_road(s):
    for path in (path for kind in (p.BOXES_2D, p.BOXES_3D) for path in p.files(s.scene, None, kind)):
        path.write_text("{}")


DEFECTS = {
    "near-duplicate-leakage": _imported_twice,
    "near-duplicate-leakage__in_two_splits": _copy_of_a_scene_in_two_splits,
    "log-leakage": lambda s: _one_log(s, 0.5),
    "place-leakage": lambda s: _same_place(s, ("town", "town")),
    "place-leakage__in_one_drive": _same_place_in_one_drive,
    "camera-misaligned": lambda s: p.turn_camera(s.scene, s.camera),
    "camera-misaligned__pitch": lambda s: p.turn_camera(s.scene, s.camera, axis="x"),
    "camera-misaligned__without_ids": lambda s: _without_shared_ids(s, p.turn_camera),
    "wrong-focal-length": lambda s: p.scale_focal_length(s.scene, s.camera),
    "class-mismatch": lambda s: p.swap_2d_classes(s.scene, s.camera, s.class_id),
    "labels-out-of-step": lambda s: p.shift_labels(s.scene, s.lidar),
    "floating-boxes": lambda s: p.lift_boxes(s.scene, s.lidar, 0.5),
    "floating-boxes__one": lambda s: p.lift_nearest_vehicle(s.scene, s.lidar, 1.5),
    "sunken-boxes": lambda s: p.lift_boxes(s.scene, s.lidar, -0.5),
    "cloud-in-wrong-frame__world": lambda s: p.cloud_in_world(s.scene, s.lidar),
    "cloud-in-wrong-frame__vehicle": lambda s: p.cloud_in_vehicle(s.scene, s.lidar),
    "cloud-in-wrong-frame__turned": lambda s: p.cloud_with_axes(s.scene, s.lidar, [1, 0, 2], [-1, 1, 1]),
    "cloud-in-wrong-frame__mirrored": lambda s: p.cloud_with_axes(s.scene, s.lidar, [0, 1, 2], [1, -1, 1]),
    "heading-flip": lambda s: p.flip_heading(s.scene, s.lidar),
    "size-jitter": lambda s: p.jitter_sizes(s.scene, s.lidar),
    "unstable-ids": lambda s: p.renumber(s.scene, s.lidar),
    "emptied-labels": lambda s: p.empty_labels(s.scene, s.lidar),
    "frozen-pose": lambda s: p.freeze_poses(s.scene),
    "frozen-pose__part_way": lambda s: p.freeze_poses(s.scene, start=3),
    "sensor-stops": lambda s: p.drop_sensor(s.scene, s.camera, lambda sample: sample >= 3),
    "blurred-camera": lambda s: p.edit_images(s.scene, s.camera, p.blurred),
    "overexposed-camera": lambda s: p.edit_images(s.scene, s.camera, p.overexposed),
    "swapped-channels": lambda s: p.edit_images(s.scene, s.camera, p.as_bgr),
    "swapped-channels__whole_scene": lambda s: p.edit_images(s.scene, None, p.as_bgr),
    "depth-scale": lambda s: p.scale_depth(s.scene, s.camera, 1000),
    "intensity-scale": lambda s: p.scale_intensity(s.scene, s.lidar, 255),
    "class-lost": _commonest_class_lost,
}
LOOKALIKES = {
    "night": lambda s: p.edit_images(s.scene, None, p.by_night),
    "sunset": lambda s: p.edit_images(s.scene, None, p.at_sunset),
    "dusk": lambda s: p.edit_images(s.scene, None, p.at_dusk),
    "tunnel": lambda s: p.edit_images(s.scene, None, p.in_a_tunnel),
    "empty road": _empty_road,
    "two-thirds rate": lambda s: p.drop_sensor(s.scene, s.camera, lambda sample: sample % 3 == 2),
    "placeholder log": lambda s: _one_log(s, 86_400),
    "same coordinates in two cities": lambda s: _same_place(s, ("town", "city")),
    "scenes that each start at the origin": lambda s: _same_place(s, ("town", "town"), 0),
    "2D boxes drawn tight": lambda s: p.tighten_2d_boxes(s.scene, s.camera),
}


def check_of(defect):
    return defect.partition("__")[0]


_AUDITED = {}


def _audited(ref):
    """Most tests edit one scene of the same dataset. What the others give depends only on their files and splits."""
    files = sorted(path for path in Path(ref.folder).rglob("*") if path.is_file())
    contents = tuple((path.relative_to(ref.root), hashlib.sha1(path.read_bytes()).digest()) for path in files)
    if (key := (ref.name, ref.splits, contents)) not in _AUDITED:
        _AUDITED[key] = audit_scene(ref, NAMES_ASIDE).audited
    return _AUDITED[key]


def findings_in(root):
    """Those of each scene and those across scenes, without a graph or an OUT."""
    refs = find_scenes(Source(str(root)), Selection()).scenes
    return all_findings(Audited().merge(map(_audited, refs)), NAMES_ASIDE)


def copy_of(source, root):
    """One that can be edited, even if the source is read-only."""
    for path in (path for path in Path(source).rglob("*") if path.is_file()):
        (target := root / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target)
    return root
