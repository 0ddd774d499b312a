import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from scenebeam.core.audit.settings import BUILT_IN, Settings
from scenebeam.core.dgp.clouds import read_cloud
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.model.objects import Boxes
from scenebeam.core.model.spatial import count_inside
from support import datasets, subtle, tiny
from support.audits import NAMES_ASIDE, SharedAudit, audit_steps, listed
from support.defects import DEFECTS, NEED_EVERY_KIND
from support.encode import npz


def test_every_check_has_a_defect_and_says_why_it_matters():
    planted = {check for _, check, _ in DEFECTS.values()} | set(map(subtle.check_of, subtle.DEFECTS))
    assert planted == BUILT_IN.keys() - {"newer-dataset", "unused-acceptance"}
    assert all(check.finds.endswith(".") and check.advice.endswith(".") for check in BUILT_IN.values())


def test_generated_data_is_clean(pristine, out):
    found = audit_steps(pristine, out, Settings())
    assert (found["status"], found["verdict"], found["findings"]) == (0, "clean", [])


STRAY = "scene_002/zzz.txt"


@pytest.fixture(scope="module")
def with_stray(tmp_path_factory):
    """By whether the dataset has every kind of data. The stray file shows that the audit got to the last scene."""
    specs = {False: datasets.PLAIN, True: datasets.SMALL}
    return {key: SharedAudit(tmp_path_factory.mktemp("shared"), spec, [STRAY]) for key, spec in specs.items()}


@pytest.mark.parametrize("name", DEFECTS)
def test_a_planted_defect_is_found_in_its_place_and_the_rest_is_audited(name, with_stray):
    plant, check, side_effects = DEFECTS[name]
    shared = with_stray[name in NEED_EVERY_KIND].reset(with_history=BUILT_IN[check].is_on("drift"))
    root = shared.root
    place = {key: v.relative_to(root).as_posix() if isinstance(v, Path) else v for key, v in plant(root).items()}

    found = shared.audit(Settings() if check == "hash-name" else NAMES_ASIDE)

    others = [finding for finding in found["findings"] if finding["path"] != STRAY]
    assert len(others) == len(found["findings"]) - 1
    assert [{key: finding[key] for key in place} for finding in others if finding["check"] == check] == [place] * (
        2 if check == "training-id-drift" else 1  # Its ontology serves both 2D and 3D boxes.
    )
    assert {finding["check"] for finding in others} <= {check, *side_effects}
    assert found["status"] == (("error",) in listed(found, "severity"))


@pytest.mark.parametrize(
    ("origin", "largest", "stray"),
    [(0, 9, 0), (5e6, 9, 0), (0, 40, 0), (0, 9, 1e9), (0, 9, -1e300)],
    ids=["plain", "in UTM", "boxes that all overlap", "one box far away", "one box beyond float32"],
)
def test_points_are_counted_as_by_trying_each_against_each_box(origin, largest, stray):
    random = np.random.default_rng(0)
    points, turns = origin + random.uniform(-10, 10, (5000, 3)), Rotation.from_quat(random.normal(size=(40, 4)))
    centres, sizes = origin + random.uniform(-10, 10, (40, 3)), random.uniform(1, largest, (40, 3))
    centres[7] += stray
    points[:3, 0] = np.nan, np.inf, -1e300
    expected = [
        (np.abs(turns[n].inv().apply(points - centres[n])) <= sizes[n] / 2 + 1e-4).all(axis=1).sum() for n in range(40)
    ]
    cloud = read_cloud(npz(data=points), "cloud.npz", ["X", "Y", "Z"])
    boxes = Boxes(np.hstack([centres, np.roll(turns.as_quat(), 1, axis=1), sizes]))
    assert count_inside(cloud, boxes).tolist() == expected
    assert 10 * min(expected) < max(expected) > 100


def test_an_ontology_that_is_named_with_its_extension_is_referenced_even_if_unread(tmp_path, out):
    labels = tiny.boxes("boxes.json", tiny.box(1))
    scene = tiny.scene(tmp_path / "scene", [tiny.datum("lidar", "point_cloud", ("sweep.npz", None), labels)])
    message = json.loads((scene / "scene.json").read_text())
    tiny.put(scene / "scene.json", message | {"ontologies": {"1": "classes.json"}})
    (scene / "stray.txt").touch()
    found = listed(audit_steps(scene, out, selection=Selection(annotations=())), "check", "path")
    assert [path for check, path in found if check == "unreferenced-file"] == ["stray.txt"]


def test_a_scene_in_two_splits_is_said_not_to_be_judged_by_log_or_place(fresh):
    DEFECTS["split_leakage"][0](fresh.root)
    not_judged = fresh.audit()["selection"]["not_judged"]
    assert "1 scene: it is itself in two splits" in set(not_judged["log-leakage"]) & set(not_judged["place-leakage"])
