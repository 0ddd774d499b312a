"""Defects that no one file shows, each planted alone in generated data. tests/integration has them in real data."""

import dataclasses
import math
from unittest import mock

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from scenebeam.core.audit.checks import leakage
from scenebeam.core.audit.history import CommittedAudit
from scenebeam.core.audit.summaries.frames import Recording, SceneSummary
from scenebeam.core.audit.views import DatasetView, SceneFacts
from scenebeam.core.demo import DemoSpec, world
from scenebeam.core.demo.world import PEDESTRIAN
from scenebeam.core.model.spatial import Nearby
from scenebeam.core.work.run import Run
from support import datasets, planting
from support.audits import audit_steps, listed
from support.subtle import DEFECTS, LOOKALIKES, Site, check_of, findings_in

SPEC = DemoSpec(samples=6, image_size=(160, 96), points=1500, every_kind=False)
# Older checks that see a part of the same defect.
ALSO = {
    "near-duplicate-leakage": {"split-leakage"},
    "labels-out-of-step": {"point-count", "thinned-cloud"},
    "floating-boxes": {"point-count", "thinned-cloud"},
    "sunken-boxes": {"point-count", "thinned-cloud"},
    "cloud-in-wrong-frame": {"point-count", "thinned-cloud"},
    "size-jitter": {"point-count", "thinned-cloud"},
    "class-mismatch": {"track-class-change"},
    "depth-scale": {"unreferenced-file"},  # `findings_in` does not look for agents and maps.
}


def site_in(root):
    return Site(root / "scene_001", root / "scene_000", "LIDAR", "CAMERA_FRONT", PEDESTRIAN.id)


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_is_found_in_its_scene_under_its_own_name(name, tmp_path):
    check = check_of(name)
    root = datasets.write(tmp_path, datasets.SMALL if check == "depth-scale" else SPEC)
    DEFECTS[name](site_in(root))

    found = [item for item in findings_in(root) if item.check not in ALSO.get(check, ())]

    assert {(item.check, item.scene or item.examples[0].object) for item in found} == {(check, "scene_001")}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_no_defect(name, tmp_path):
    root = datasets.write(tmp_path, SPEC)
    LOOKALIKES[name](site_in(root))
    assert [(item.check, item.examples[0].message) for item in findings_in(root)] == []


@pytest.mark.parametrize(
    ("splits", "blamed"),
    [({"val": ["again"]}, "again"), ({"test": ["again"]}, "again"), ({"train": ["again"], "val": ["again"]}, None)],
    ids=["val", "test", "both"],
)
def test_a_copy_of_a_scene_in_two_splits_is_a_leak_wherever_it_is(splits, blamed, tmp_path):
    root = datasets.write(tmp_path, SPEC)
    planting.import_again(root / "scene_001", root / "again")
    both = {"train": ["scene_001"], "val": ["scene_001"], "test": ["scene_000"]}
    planting.set_splits(root, **{split: [*names, *splits.get(split, ())] for split, names in both.items()})
    [found] = [item for item in findings_in(root) if item.check == "near-duplicate-leakage"]
    assert {found.scene, found.examples[0].twins[0].scene} == {"scene_001", "again"}
    assert blamed in (None, found.scene)


def test_a_vehicle_at_rest_in_moving_traffic_has_no_frozen_pose(tmp_path):
    with mock.patch.object(world.World, "speed", property(lambda _: 0.0, lambda *_: None), create=True):
        root = datasets.write(tmp_path, dataclasses.replace(SPEC, scenes=1, seed=77))
    assert len({str(value["pose"]) for value in planting.values(root / "scene_000", "LIDAR")}) == 1
    assert findings_in(root) == []


@pytest.mark.parametrize(
    ("name", "words", "value"),
    [
        ("camera-misaligned", "mostly in yaw", 2),
        ("wrong-focal-length", "times the focal length", 1 - 1 / 1.1),
        ("labels-out-of-step", "the next sweep", None),
        ("sunken-boxes", "half their height", None),
        ("cloud-in-wrong-frame__world", "the world's frame", None),
        ("cloud-in-wrong-frame__vehicle", "the vehicle's frame", None),
    ],
)
def test_a_finding_says_what_is_wrong_and_by_how_much(name, words, value, tmp_path):
    root = datasets.write(tmp_path, SPEC)
    planting.set_splits(root, train=["scene_001"])
    DEFECTS[name](site_in(root))
    [example] = [item.examples[0] for item in findings_in(root) if item.check == check_of(name)]
    assert words in example.message
    assert value is None or example.value == pytest.approx(value, rel=0.15)


def test_findings_and_what_is_not_judged_do_not_depend_on_the_cuts(tmp_path):
    root = datasets.write(tmp_path / "data", SPEC)
    DEFECTS["labels-out-of-step"](site_in(root))
    planting.edit_images(root / "scene_000", None, planting.by_night)

    whole = audit_steps(root, tmp_path / "whole")
    cut = audit_steps(root, tmp_path / "cut", run=Run(out=str(tmp_path / "cut"), unit_size=60_000))

    assert ("labels-out-of-step",) in listed(whole, "check")
    assert (cut["findings"], cut["selection"]) == (whole["findings"], whole["selection"])
    not_judged = whole["selection"]["not_judged"]
    assert not_judged["blurred-camera"] == ["1 scene: a camera is too dark to tell"]
    assert not_judged["place-leakage"] == ["3 scenes: no `location` or drive ties its poses to those of other scenes"]


@pytest.mark.parametrize("samples", [20, 400], ids=["few", "enough for a tree"])
def test_the_share_of_samples_near_another_split_is_as_by_trying_every_pair(samples):
    chance = np.random.default_rng(0)
    routes = [chance.uniform(100, 200, 2) + chance.normal(0, 3, (samples, 2)).cumsum(axis=0) for _ in range(12)]
    scenes = [
        SceneFacts(
            f"s{n}",
            ("train" if n < 8 else "val",),
            True,
            recording=Recording("", "town"),
            summary=SceneSummary(route=route.tobytes()),
        )
        for n, route in enumerate(routes)
    ]
    near = cdist(np.vstack(routes[8:]), np.vstack(routes[:8])).min(axis=1) < 5

    hits = leakage.place_leakage.finders["dataset"](DatasetView(scenes, [], {}, {}, {}, {}, []))

    assert {hit.value for hit in hits if hasattr(hit, "value")} == {near.mean()}
    assert 0 < near.mean() < 1


def test_of_many_points_that_share_an_x_only_the_near_ones_are_tried():
    points = sorted((0.0, y, z) for y, z in np.random.default_rng(0).uniform(-20, 20, (400, 2)).tolist())
    nearby = Nearby(points)
    tried = [list(nearby.after(n, (1, 1, 1))) for n in range(400)]
    for n, later in enumerate(tried):
        assert later == sorted(later)
        assert set(later) >= {m for m in range(n + 1, 400) if math.dist(points[n], points[m]) <= 1}
    assert sum(map(len, tried)) < 400 * 16


def test_the_report_draws_these_findings(tmp_path, out):
    site = site_in(datasets.write(tmp_path / "data", SPEC))
    for name in "camera-misaligned", "near-duplicate-leakage", "blurred-camera":
        DEFECTS[name](site._replace(camera="CAMERA_LEFT") if name == "blurred-camera" else site)
    found = audit_steps(site.scene.parent, out)
    pictures = CommittedAudit(str(out)).state.pictures
    drawn = {item["check"] for item in found["findings"] if pictures.get(item["id"], ("", ""))[1]}
    assert drawn == {"camera-misaligned", "near-duplicate-leakage", "blurred-camera"}
