"""Every kind of datum and label, from a file whose numbers are known to its table."""

import json

import numpy as np
import pytest

from scenebeam.core.dgp.kinds import KINDS
from scenebeam.core.schema import enum_numbers
from support import tiny
from support.datasets import editing, scene_file
from support.encode import npz, picture
from support.jobs import manifest, rows, scenebeam
from support.tiny import datum

IMAGE = ("i.png", picture(np.zeros((1, 1), np.uint8)))


@pytest.fixture
def export(tmp_path, out):
    def run(*datums, expect=0, **fields):
        tiny.scene(tmp_path / "s", list(datums), **fields)
        return scenebeam("export", tmp_path / "s", "-o", out, expect=expect)

    return run


def labelled(labels):
    return datum("CAM", "image", IMAGE, labels)


def listing(*objects):
    return {"annotations": list(objects)}


def sizes(row, unit="pixels"):
    return [(item["class_id"], item["contiguous_id"], item["class_name"], item[unit]) for item in row["classes"]]


def test_every_annotation_type_is_declared_and_exported(pristine, out):
    numbers = {name.lower(): number for name, number in enum_numbers("dgp.proto.AnnotationType").items()}
    assert {key: KINDS[key].number for key in numbers} == numbers
    scenebeam("export", pristine, "-o", out, "--limit", "1")
    tables = {file["path"].split("/")[0] for file in manifest(out)["files"] if file["rows"]}
    assert tables >= {*numbers, "radar_point_clouds", "files", "autolabel_key_point_3d", "agent_features", "map_zones"}
    stored = json.loads(next((pristine / "scene_000").glob("map_*.json")).read_text())["lanes"][0]
    (lane,) = rows(out, "map_lanes", "center_line.y", f"scene = 'scene_000' and id = '{stored['id']}'")
    assert lane["y"] == [point["y"] for point in stored["center_line"]["way_points"]]


def test_structured_cloud_keeps_every_channel(export, out):
    dtype = [*((axis, "f4") for axis in "XYZ"), ("RING_ID", "u4"), ("TIMESTAMP", "u8"), ("RAYTYPE", "i1")]
    points = np.array([(0.1, 2, 3, 7, 2**63 + n, -n) for n in range(3)], dtype)
    export(datum("L", "point_cloud", ("c.npz", npz(data=points)), point_format=["X", "Y", "Z", "RING", "TIMESTAMP"]))
    (row,) = rows(out, "point_clouds")
    assert (row["points"], row["x"], row["ring"]) == (3, [float(np.float32(0.1))] * 3, [7] * 3)
    assert row["point_timestamp"] == [2**63, 2**63 + 1, 2**63 + 2]
    assert [(other["name"], other["integers"]) for other in row["other_channels"]] == [("RAYTYPE", [0, -1, -2])]
    assert row["dtypes"] == ["float32"] * 3 + ["uint32", "uint64", "int8"]


def test_radar_channels_are_found_by_name_and_never_rounded(export, out):
    channels = ["V_X", "COV_XY", "X", "TIMESTAMP"]
    export(datum("R", "radar_point_cloud", ("r.npz", npz(data=np.array([[1, 2, 3, 4.5]]))), point_format=channels))
    (row,) = rows(out, "radar_point_clouds")
    assert (row["v_x"], row["cov_xy"], row["x"], row["y"], row["point_timestamp"]) == ([1], [2], [3], None, None)
    assert row["other_channels"][0]["floats"] == [4.5]


def test_points_lines_and_polygons(export, out):
    point = {"x": 0.4, "y": -1.6, "z": 2.5}
    export(
        labelled(
            {
                10: ("a.json", listing({"point": {"x": 3, "y": -4}, "key": "k"})),
                12: ("b.json", listing({"vertices": [{"x": -1}, {"y": 2}], "class_id": 5})),
                15: ("c.json", listing({"class_id": 300, "attributes": {"b": {"n": 1}, "a": "x"}})),
                16: ("d.json", listing({"point": point}, {"point": {**point, "var_x": 1, "cov_yz": 0.5}})),
                17: ("e.json", listing({"vertices": [point, {"var_z": 2}]})),
            }
        )
    )
    assert rows(out, "key_point_2d", "x, y, key") == [{"x": 3, "y": -4, "key": "k"}]
    assert rows(out, "polygon_2d", "x, y, class_name, contiguous_id") == [
        {"x": [-1, 0], "y": [0, 2], "class_name": "Road", "contiguous_id": None}
    ]
    assert rows(out, "classification", "map_from_entries(attributes) as a") == [{"a": {"a": "x", "b": '{"n":1}'}}]
    assert rows(out, "key_point_3d", "object, x, y, z, covariance") == [
        {"object": 0, **point, "covariance": None},
        {"object": 1, **point, "covariance": [1, 0, 0, 0, 0.5, 0]},
    ]
    assert rows(out, "key_line_3d", "x, covariance") == [{"x": [0.4, 0], "covariance": [0] * 11 + [2]}]


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ([[5, 5, 255, 7]], [(5, 1, "Road", 2), (7, None, None, 1), (255, None, None, 1)]),
        ([[[44, 1, 0], [5, 0, 0], [255, 0, 0]]], [(5, 1, "Road", 1), (255, None, None, 1), (300, 3, "Sign", 1)]),
        ([[[5, 5, 5], [9, 0, 0]]], [(5, 1, "Road", 1), (9, 2, "Person", 1)]),
    ],
    ids=["grey", "three channels", "red alone"],
)
def test_semantic_masks(export, out, pixels, expected):
    mask = picture(np.array(pixels, np.uint8))
    export(labelled({2: ("m.png", mask)}))
    (row,) = rows(out, "semantic_segmentation_2d")
    assert (sizes(row), row["encoded"], row["height"]) == (expected, mask, 1)


@pytest.mark.parametrize("sidecar", [True, False])
def test_instance_masks(export, out, tmp_path, sidecar):
    if sidecar:
        tiny.put(
            tmp_path / "s/m.json", {"Road": {"index": 1}, "Person": [{"index": 70_000, "attributes": {"hat": True}}]}
        )
    export(labelled({4: ("m.png", picture(np.array([[[112, 17, 1], [112, 17, 1], [1, 0, 0], [0, 0, 0]]], np.uint8)))}))
    (row,) = rows(out, "instance_segmentation_2d")
    instances = [(item["instance_id"], item["class_name"], item["pixels"]) for item in row["instances"]]
    assert instances == ([(70_000, "Person", 2)] if sidecar else [(1, None, 1), (70_000, None, 2)])
    assert sizes(row) == ([(5, None, "Road", 1), (9, 2, "Person", 2)] if sidecar else [])


@pytest.mark.parametrize(
    ("semantic", "instance", "index"),
    [
        (("s.npz", npz(data=np.array([9, 5, 9]))), ("i.npz", npz(data=np.array([4, 0, 4]))), None),
        (
            ("s.npz", npz(segmentation=np.array([[9], [5], [9]]), more=0)),
            ("i.npz", npz(instance=np.array([4.0, 0, 4]), more=0)),
            None,
        ),
        (
            ("s.json", listing(*({"class_id": c, "point_index": n} for c, n in [(9, 1), (5, 2), (9, 8)]))),
            ("i.json", listing(*({"instance_id": i, "point_index": n} for i, n in [(4, 1), (0, 2), (4, 8)]))),
            [1, 2, 8],
        ),
    ],
    ids=["data", "Parallel Domain", "JSON"],
)
def test_3d_segmentation(export, out, semantic, instance, index):
    export(labelled({3: semantic, 5: instance}))
    (row,) = rows(out, "semantic_segmentation_3d")
    assert (row["class_ids"], row["point_index"], sizes(row, "points")) == (
        [9, 5, 9],
        index,
        [(5, 1, "Road", 1), (9, 2, "Person", 2)],
    )
    (row,) = rows(out, "instance_segmentation_3d")
    assert (row["instance_ids"], row["instances"][-1]["instance_id"], row["instances"][-1]["points"]) == (
        [4, 0, 4],
        4,
        2,
    )


def test_depth_needs_no_ontology(tmp_path, out):
    tiny.scene(tmp_path / "s", [labelled({6: ("d.npz", npz(depth=np.array([[0, 2.5], [np.nan, 9]], np.float32)))})])
    (tmp_path / "s/ontology/classes.json").unlink()
    scenebeam("export", tmp_path / "s", "-o", out)
    assert rows(out, "depth", "valid_pixels, min_depth, max_depth") == [
        {"valid_pixels": 2, "min_depth": 2.5, "max_depth": 9}
    ]


def test_parallel_domain_numbers_are_not_misread_and_unknown_ones_are_carried(export, out):
    files = {10: "a.png", 11: "b.png", 12: "c.png", 13: "d.png", 14: "e.npz", 15: "f.npz", 42: "g.dat"}
    export(labelled({number: (name, name.encode()) for number, name in files.items()}))
    tables = [
        "surface_normals_2d",
        "backward_motion_vectors_2d",
        "albedo_2d",
        "material_2d",
        "backward_motion_vectors_3d",
        "material_3d",
        "annotation_42",
    ]
    assert rows(out, "datums", "annotations") == [{"annotations": tables}]
    assert [rows(out, table, "encoded")[0]["encoded"].decode() for table in tables] == list(files.values())


def test_binary_labels_are_refused_by_name(export):
    assert "b.bin: is binary protobuf" in export(labelled({0: ("b.bin", b"\n\x02\x08\x01")}), expect=1).err


def test_legacy_ontology(export, out):
    legacy = {"name_to_id": {"Car": "3", "Sky": "1"}, "isthing": {"3": True}, "colormap": {"3": {"r": 9}}}
    export(labelled({0: ("b.json", listing({"class_id": 3}))}), ontology=legacy)
    found = [tuple(row.values()) for row in rows(out, "ontologies", "class_id, class_name, contiguous_id, color")]
    assert found == [(1, "Sky", None, [0, 0, 0]), (3, "Car", 1, [9, 0, 0])]


def test_autolabels_pair_by_key(dataset, tmp_path):
    command = ["index", dataset, "--autolabels", "Detector/bounding_box_3d", "--annotations", "none", "-o"]
    scenebeam(*command, tmp_path / "before")
    with editing(dataset / "scene_000/autolabels/detector/scene.json") as scene:
        scene["data"] = scene["data"][7:] + scene["data"][:7]
    scenebeam(*command, tmp_path / "after")
    assert (
        rows(tmp_path / "after", "autolabel_bounding_box_3d")
        == rows(tmp_path / "before", "autolabel_bounding_box_3d")
        != []
    )
    assert not (tmp_path / "after/autolabel_key_point_3d").exists()
    assert not (tmp_path / "after/bounding_box_3d").exists()


def test_metadata_of_unknown_types_is_queryable(plain, out):
    with editing(scene_file(plain)) as scene:
        scene["metadata"] = {"mine": {"@type": "example.org/Trip", "city": "Oslo"}}
    scenebeam("index", plain, "-o", out)
    assert rows(out, "scenes", "scene", "metadata ->> '$.mine.city' = 'Oslo'") == [{"scene": "scene_000"}]
