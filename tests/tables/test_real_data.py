"""The real data, against the reference's results and against the files themselves."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.jobs import rows, scenebeam
from support.shared import shared


def load(path):
    return json.loads(path.read_text())


def micros(text):
    return (datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    out = tmp_path_factory.mktemp("real") / "export"
    scenebeam("export", shared("dgp/data/test_scene"), "-o", out)
    return out


def stored_datums():
    for folder in sorted(shared("dgp/data/test_scene").glob("scene_0*")):
        scene = load(next(folder.glob("scene_*.json")))
        by_key = {datum["key"]: datum for datum in scene["data"]}
        for position, sample in enumerate(scene["samples"]):
            for datum in map(by_key.get, sample["datum_keys"]):
                where = f"split = 'val' and scene = '{folder.name}' and sample = {position}"
                where += f" and sensor = '{datum['id']['name']}'"
                yield folder, datum["id"], *next(iter(datum["datum"].items())), where


def test_images_and_points_equal_the_source(export):
    checked = 0
    for folder, id_, type_, value, where in stored_datums():
        file = folder / value["filename"]
        if type_ == "image":
            (row,) = rows(export, "images", "encoded, epoch_us(timestamp) as us, width", where)
            assert (row["encoded"], row["width"]) == (file.read_bytes(), 1936)
        else:
            (row,) = rows(export, "point_clouds", "x, y, z, intensity, epoch_us(timestamp) as us", where)
            assert np.array_equal(
                np.array([row[axis] for axis in ("x", "y", "z", "intensity")]).T, np.load(file)["data"]
            )
        assert row["us"] == micros(id_["timestamp"]) == int(file.stem)
        checked += 1
    assert checked == 33


def pose_of(stored):
    rotation = Rotation.from_quat([stored["rotation"][f"q{axis}"] for axis in "xyzw"])
    return rotation, np.array([stored["translation"][axis] for axis in "xyz"])


def test_every_box_equals_the_source(export):
    total = 0
    for folder, _, _, value, where in stored_datums():
        rotation, translation = pose_of(value["pose"])
        stored = load(folder / value["annotations"]["1"])["annotations"]
        for item, row in zip(stored, rows(export, "bounding_box_3d", "object, *", where), strict=True):
            box = item.pop("box")
            pose = box.pop("pose")
            expected = {**item, **box, **pose["translation"], **pose["rotation"], "attributes": []}
            assert {key: row[key] for key in expected} == expected
            turn, centre = pose_of(pose)
            assert [row[f"world_{axis}"] for axis in "xyz"] == pytest.approx(
                rotation.apply(centre) + translation, abs=1e-9
            )
            world = Rotation.from_quat([row[f"world_q{axis}"] for axis in "xyzw"])
            assert world.approx_equal(rotation * turn)
            assert row["world_yaw"] == pytest.approx(world.as_euler("ZYX")[0])
            total += 1
        stored = load(folder / value["annotations"]["0"])["annotations"] if "0" in value["annotations"] else []
        found = rows(export, "bounding_box_2d", "object, instance_id, class_id, x, y, width, height", where)
        expected = [
            (n, i["instance_id"], i["class_id"], *(i["box"][key] for key in "xywh")) for n, i in enumerate(stored)
        ]
        assert [tuple(row.values()) for row in found] == expected
    assert total == 286 + 39 + 159 + 39


def test_scene_in_two_splits_is_in_both(export):
    for table in ("scenes", "datums", "tracks", "agent_slices"):
        train, val = (rows(export, table, "* exclude split", f"split = '{split}'") for split in ("train", "val"))
        assert train == val != []


@pytest.mark.parametrize(
    "path", ["data/test_scene/scene_dataset_v1.0.json", "expected/synthetic/mixed/scene_dataset_v1.0.json"]
)
def test_index_matches_the_reference_positions_and_flags(path, out):
    scenebeam("index", shared(f"dgp/{path}"), "-o", out)
    datums = rows(out, "datums", "distinct scene, sample, lower(sensor) as sensor, position, annotations")
    positions = {(row["scene"], row["sample"], row["sensor"]): row["position"] for row in datums}
    cases = [
        case for case in load(shared("dgp/expected/indexing.json")) if path.endswith(case["path"]) and "scenes" in case
    ]
    assert len(cases) > 10
    for scene in (scene for case in cases for scene in case["scenes"]):
        index = scene["datum_index"]
        for sample, values in zip(index["samples"], index["values"], strict=True):
            for sensor, position in zip(index["columns"], values, strict=True):
                assert position == -1 or positions[scene["dir"], sample, sensor] == position
        for key, flags in scene.get("annotation_index", {}).items():
            labelled = {row["position"] for row in datums if row["scene"] == scene["dir"] and key in row["annotations"]}
            assert "/" in key or labelled == {position for position, flag in enumerate(flags) if flag == "1"}


def test_key_lines_and_weather(tmp_path):
    expected = load(shared("dgp/expected/key_lines.json"))
    for key in ("key_line_2d", "key_line_3d"):
        scenebeam("index", shared(f"dgp/data/{key}"), "-o", tmp_path / key, "--on-error", "skip", "--split", "train")
        lines = next(lines for path, lines in expected.items() if path.startswith(key) and "probabilistic" not in path)
        for line, row in zip(lines, rows(tmp_path / key, key, "object, *"), strict=True):
            assert (row["class_name"], row["contiguous_id"], len(row["x"])) == (
                line["name"],
                line["contiguous_id"],
                line["vertices"],
            )
            assert [row["x"][-1], row["y"][-1]] == pytest.approx(line["last"][:2])
            assert {pair["key"]: pair["value"] for pair in row["attributes"]} == line["attributes"]
    assert rows(tmp_path / "key_line_3d", "scenes", "parallel_domain.rain_intensity") == [{"rain_intensity": 0.9}]


def test_agents_equal_the_lidar_boxes(export):
    columns = "scene, sample, instance_id, class_name, x, length"
    agents = rows(export, "agent_slices", columns, "split = 'train'")
    lidar = rows(export, "bounding_box_3d", columns, "split = 'train' and sensor = 'LIDAR'")
    assert agents == [pytest.approx(row, abs=1e-4) for row in lidar]
    columns = "scene, instance_id, class_name, first_sample, last_sample, count"
    assert rows(export, "agent_tracks", columns) == rows(export, "tracks", columns, "annotation = 'bounding_box_3d'")
    assert rows(export, "agent_slices", "distinct features[1].key as name", "len(features) > 0") == [
        {"name": "ParkedVehicleState"}
    ]


def test_agents_of_2021_read_without_scene_files(out):
    root = shared("dgp/data/agents_2021")
    scenebeam("index", root, "-o", out, "--split", "train")
    expected = 0
    for name in load(root / "agents_pcc_mini_v1.json")["agents_splits"]["0"]["filenames"]:
        slices = load((root / name).parent / load(root / name)["agents_slices_file"])["agents_slices"]
        expected += sum(len(slice_["agent_snapshots"]) for slice_ in slices)
    assert len(rows(out, "agent_slices")) == expected > 300


def test_autolabels_under_their_own_root(out):
    root = shared("dgp/expected/synthetic")
    scenebeam("index", root / "mixed", "-o", out, "--autolabel-root", root / "autolabel_root")
    found = rows(
        out, "autolabel_bounding_box_3d", "model, scene, list_sort(list(distinct sample))", "true group by all"
    )
    assert [tuple(row.values()) for row in found] == [
        ("det_a", "full", [2, 3, 5]),
        ("det_b", "full", [0, 1, 2]),
        ("det_b", "gaps", [3, 5, 6]),
    ]
