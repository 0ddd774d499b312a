"""The slower tests of `export --format dgp`: an audit's errors, the real data, and the transform."""

import shutil

import apache_beam as beam

from scenebeam.core.audit.settings import BUILT_IN
from scenebeam.core.demo import DemoSpec
from scenebeam.transforms import ListScenes, WriteDgp
from support import datasets, defects, planting
from support.audits import audit
from support.datasets import INDEX, editing, nth_file, scene_file
from support.jobs import manifest, rows, scenebeam
from support.published import export, scenes_of
from support.shared import shared

ERRORS = {check.id for check in BUILT_IN.values() if check.severity == "error"}
# Each gets a scene of its own. Leaks take two scenes, and a damaged index would hide all the rest.
PLANTED = [
    name
    for name, (_, check, _) in defects.DEFECTS.items()
    if check in ERRORS - {"split-leakage"} and name not in {"damaged_file__index", *defects.NEED_EVERY_KIND}
]
# The others are planted in sample 2, and cost only that.
SPOIL_THEIR_SCENE = {
    "invalid_structure",
    "missing_calibration",
    "missing_file__scene",
    "missing_ontology",
    "ontology_mismatch",
}


def add_scene(dataset, name, seed, plant=None):
    spec = DemoSpec(scenes=1, samples=4, seed=seed, image_size=(64, 48), points=300, every_kind=False)
    home = datasets.write(dataset.parent / "parts" / name, spec)
    path = f"{name}/{scene_file(home).name}"
    if plant:
        plant(home)
    shutil.move(home / "scene_000", dataset / name)
    return path


def errors_in(found):
    return {finding["check"] for finding in found["findings"] if finding["severity"] == "error"}


def test_excluding_an_audit_leaves_no_error_and_every_sound_sample(plain, tmp_path, out):
    with editing(plain / INDEX) as index:
        train, val = (index["scene_splits"][split]["filenames"] for split in "01")
        for seed, name in enumerate(PLANTED, 1):
            train.append(add_scene(plain, name, seed, defects.DEFECTS[name][0]))
        train.append(add_scene(plain, "in-both", 100))
        val.append(train[-1])
        planting.import_again(plain / "scene_002", plain / "again")
        train.append(f"again/{scene_file(plain, 2).name}")
    shutil.copy(nth_file(plain, "rgb/CAMERA_FRONT", 0, 2), nth_file(plain, "rgb/CAMERA_FRONT", 3, 1))
    checked = tmp_path / "checked"
    assert errors_in(audit(plain, checked, expect=1)) == ERRORS

    export(plain, out, "--exclude", checked)

    assert errors_in(audit(out, tmp_path / "again")) == set()
    expected = {
        ("0", "scene_000"): [0, 1, 2, 3, 4],
        ("0", "scene_001"): [0, 1, 2],
        ("0", "scene_001_from_4"): [4],
        ("1", "scene_002"): [0, 1, 2, 3, 4],
        ("1", "in-both"): [0, 1, 2, 3],
    }
    for name in set(PLANTED) - SPOIL_THEIR_SCENE:
        expected |= {("0", name): [0, 1], ("0", f"{name}_from_3"): [3]}
    kept = {
        place: [int(sample["metadata"]["source_sample"]["attributes"]["sample"]) for sample in scene["samples"]]
        for place, scene in scenes_of(out).items()
    }
    assert kept == expected


def test_a_copy_of_the_real_data_has_the_same_tables(tmp_path, out):
    """Only what is written afresh differs: the names that are hashes, and the links."""
    source = shared("dgp/data/test_scene")
    export(source, out)
    scenebeam("export", source, "-o", before := tmp_path / "before")
    scenebeam("export", out, "-o", after := tmp_path / "after")
    tables = {file["path"].partition("/")[0] for file in manifest(before)["files"]}
    assert tables == {file["path"].partition("/")[0] for file in manifest(after)["files"]}
    assert tables >= {"images", "point_clouds", "bounding_box_3d", "agent_features"}
    for table in sorted(tables - {"README.md"}):
        select = "columns(lambda name: name not in ('agent_group', 'calibration_key', 'prev_key', 'next_key'))"
        select = "* exclude (file)" if table == "scenes" else select
        assert rows(after, table, select) == rows(before, table, select), table


def test_the_transform_writes_the_scenes_that_reach_it(plain, out):
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | ListScenes(str(plain)) | beam.Filter(lambda scene: scene.name != "scene_001") | WriteDgp(str(out))
    assert list(scenes_of(out)) == [("0", "scene_000"), ("1", "scene_002")]
