"""The dataset classes on scenes whose every number is known. `Bn` is a bug of the reference that must not recur."""

import inspect
import io
import json
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from scenebeam.core import datasets as api
from scenebeam.core import storage
from scenebeam.core.datasets import FrameScene, FrameSceneDataset, SynchronizedScene, SynchronizedSceneDataset
from scenebeam.core.errors import DataError, UsageError
from support import tiny
from support.datasets import INDEX, datums_of, editing, nth_file, scene_file
from support.encode import npz
from support.shared import shared
from support.tiny import box, boxes, datum

QUARTER_TURN = {"qz": 0.5**0.5, "qw": 0.5**0.5}


def png(pixels):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def at(x=0.0, rotation=None):
    return {"translation": {"x": x}, "rotation": rotation or {"qw": 1}}


def lidar(name, *points, labels=None, **fields):
    return datum("LIDAR", "point_cloud", (f"{name}.npz", npz(data=np.array(points, float))), labels, **fields)


def camera(labels=None, **fields):
    return datum("Cam", "image", ("a.png", png(np.zeros((4, 6, 3)))), labels, height=4, width=6, **fields)


def calibrated(folder, **intrinsics):
    """The camera is 2 m ahead of the vehicle."""
    lens = {"fx": 1, "fy": 1, "cx": 3, "cy": 2, **intrinsics}
    tiny.put(folder / "calibration/c.json", {"names": ["CAM"], "intrinsics": [lens], "extrinsics": [at(2)]})
    with editing(folder / "scene.json") as scene:
        for sample in scene["samples"]:
            sample["calibration_key"] = "c"
    return folder


def test_signatures_and_members_are_the_specifications():
    """Each class's positional arguments and defaults, and its methods and properties. Its disk cache has no like."""
    owner, seen = None, 0
    for line in shared("dgp/spec-001-datasets.txt").read_text().splitlines():
        head, _, arguments = line.partition("¶")[0].removesuffix(")").partition("(")
        name = head.replace(".", " ").split()[-1] if head.strip() else ""
        if "¶" not in line or line.startswith(("dgp.", "Module")) or " = " in head:
            continue
        member = owner = getattr(api, name) if line.startswith("class ") else owner
        member = member if line.startswith("class ") else getattr(owner, name)
        if arguments:
            found = [p for p in inspect.signature(member).parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
            words = [p.name + ("" if p.default is p.empty else f"={p.default!r}") for p in found if p.name != "self"]
            assert ", ".join(words) == arguments
        seen += 1
    assert seen > 40


def test_a_subclass_keeps_its_own_dataset_root(pristine):
    class Wrapped(SynchronizedSceneDataset):
        def __init__(self, dataset_root):
            self.dataset_root = dataset_root
            super().__init__(dataset_root / INDEX, "val")

    dataset = Wrapped(pristine)
    assert (dataset.dataset_root, dataset.split, len(dataset.scenes)) == (pristine, "val", 1)


def test_b1_b2_stored_statistics_are_pooled(plain):
    for number, (count, mean, stddev) in enumerate([(1, 0, 3), (3, 40, 5)]):
        with editing(scene_file(plain, number)) as scene:
            scene["statistics"] = {"image_statistics": {"count": count, "mean": [mean] * 3, "stddev": [stddev] * 3}}
    dataset = SynchronizedSceneDataset(plain / INDEX)
    assert dataset.image_mean.tolist() == [30] * 3
    assert_allclose(dataset.image_stddev, [((9 + 900 + 3 * (25 + 100)) / 4) ** 0.5] * 3, rtol=1e-6)
    assert dataset.dataset_metadata.metadata.statistics.image_statistics.count == 4
    with pytest.raises(DataError, match="scenebeam stats"):
        _ = SynchronizedSceneDataset(plain / INDEX, "val").image_mean


def test_b3_b22_look_ups(pristine):
    dataset = SynchronizedSceneDataset(pristine / INDEX, requested_autolabels=["detector/bounding_box_3d"])
    names = ["camera_front", "camera_left", "gps", "lidar", "radar"]
    assert dataset.list_datum_names_available_in_all_scenes() == names
    assert [record["datum_name"] for record in dataset[0][0]] == [name.upper() for name in names]
    assert {key: found["scene_name"] for key, found in dataset.metadata_index.items()} == {
        (0, 0): "scene_000",
        (1, 0): "scene_001",
    }
    stored = datums_of(json.loads(scene_file(pristine, 1).read_text()), "LIDAR")[2]
    found = dataset.get_datum(1, 2, "LIDAR")
    assert found.datum.point_cloud.filename == stored["filename"]
    assert found.key in dataset.get_sample(1, 2).datum_keys
    assert dataset.get_annotations(found)[1] == stored["annotations"]["1"]
    assert_array_equal(dataset.load_datum(1, 2, "Lidar"), np.load(pristine / "scene_001" / stored["filename"])["data"])
    (path,) = dataset.get_autolabels_for_datum(1, 2, "lidar").values()
    listed = json.loads((pristine / "scene_001/autolabels/detector" / path).read_text())["annotations"]
    assert len(dataset.load_annotations(1, 2, "lidar")["detector/bounding_box_3d"]) == len(listed)
    assert dataset.get_file_meta_from_datum(1, 2, "gps")[0]["filename"].startswith("files/GPS/")
    assert api.DatasetMetadata.get_dataset_splits(pristine / INDEX) == ["train", "val"]
    with pytest.raises(TypeError, match="not image"):
        dataset.get_image_from_datum(0, 0, "lidar")


@pytest.mark.parametrize("options", [{}, {"ignore_raw_datum": ["image", "point_cloud"]}])
def test_b4_b11_b23_depth_is_the_nearest_point_inside_the_image(tmp_path, options):
    sweep = lidar("a", (1, 0, 2), (1, 0, 9), (1, 0, -1), (-2.5, 0, 1), (13, -8, 4.5), pose=at(-1))
    calibrated(tiny.scene(tmp_path, [camera(pose=at()), sweep]))
    ((record,),) = SynchronizedScene(tmp_path, ["cam"], ["depth"], generate_depth_from_datum="Lidar", **options)[0]
    wanted = np.zeros((4, 6), np.float32)
    wanted[2, 3], wanted[0, 5] = 2, 4.5
    assert_array_equal(record["depth"], wanted, strict=True)
    assert (record["rgb"] is None) == bool(options)


def test_b5_b13_cameras_are_exact_and_project_from_the_vehicle(tmp_path):
    dataset = FrameScene(calibrated(tiny.scene(tmp_path, [camera(pose=at(2264.123456789))]), skew=0.25))
    assert (dataset[0]["pose"].tvec[0], dataset[0]["intrinsics"][0, 1]) == (2264.123456789, 0.25)
    assert dataset.get_sensor_extrinsics("c", "cam").tvec.tolist() == [2, 0, 0]
    assert dataset.get_camera_calibration("c", "Cam").project(np.array([[4.0, 4, 2]])).tolist() == [[4.5, 4]]


def test_b6_b24_poses_need_no_calibration_and_may_be_absent(tmp_path):
    calibrated(tiny.scene(tmp_path, [camera(pose=at(-88.65))], [camera()]))
    shutil.rmtree(tmp_path / "calibration")
    with editing(tmp_path / "scene.json") as scene:
        scene["data"].append({**scene["data"][0], "key": "listed by no sample"})
    placed, adrift = FrameScene(tmp_path, ["cam"])
    assert (placed["pose"].tvec[0], placed["extrinsics"], placed["intrinsics"]) == (-88.65, None, None)
    assert adrift["pose"] is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"datum_names": ["lidr"]}, "no sensor named lidr; the dataset has: camera_front"),  # B7
        ({"datum_names": ["lidar", "LIDAR"]}, "more than once"),
        ({"datum_names": []}, "empty"),
        ({"split": "test"}, "no split named test"),
        ({"requested_annotations": ["boxes"]}, "no annotation named boxes"),
        ({"requested_autolabels": ["bounding_box_3d"]}, "<model>/<annotation key>"),
        ({"backward_context": -1}, "whole number from 0"),
        ({"accumulation_context": {"lidar": 3}}, r"\(backward, forward\)"),
        ({"accumulation_context": {"camera_left": (1, 0)}}, "only lidar and radar"),
        ({"ignore_raw_datum": ["rgb"]}, "there are: image"),
    ],
)
def test_arguments_that_make_no_sense(pristine, options, words):
    with pytest.raises(UsageError, match=words):
        SynchronizedSceneDataset(pristine / INDEX, **options)


def test_b8_b17_autolabels_pair_by_key_and_have_their_own_ontology(tmp_path):
    tiny.scene(tmp_path, *([lidar(n, (0, 0, 0))] for n in range(3)))
    guesses = [[lidar(n, labels=boxes(f"{n}.json", box(n)) if n else None)] for n in range(3)]
    model = tiny.scene(tmp_path / "autolabels/M", *guesses, ontology={"items": [{"name": "Blob", "isthing": True}]})
    tiny.put(model / "ontology/another.json", {"items": tiny.CLASSES})
    with editing(model / "scene.json") as scene:
        scene["data"] = scene["data"][1:] + scene["data"][:1]
    name = "M/bounding_box_3d"
    dataset = FrameScene(tmp_path / "scene.json", "lidar", None, [name], only_annotated_datums=True)
    found = [(record["sample"], *record[name].instance_ids, *record[name].class_names) for record in dataset]
    assert found == [(1, 1, "Blob"), (2, 2, "Blob")]


def test_b9_b10_a_dropped_sample_shows(tmp_path):
    tiny.scene(tmp_path, *([camera(), lidar(n, (0, 0, 0))][: 1 if n == 1 else 2] for n in range(4)))

    def windows(**options):
        dataset = SynchronizedScene(tmp_path, ["lidar"], forward_context=1, **options)
        return [[record["sample"] for (record,) in item] for item in dataset]

    assert (windows(), windows(strict_windows=True)) == ([[0, 2], [2, 3]], [[2, 3]])
    with pytest.raises(UsageError, match=r"sample 1 of .* has no datum of lidar; it has: Cam"):
        FrameScene(tmp_path).get_datum(0, 1, "lidar")


def test_a_lidar_accumulates_its_own_sweeps_where_a_camera_is_slower(tmp_path):
    """As in converted nuScenes. Sweep n is one point at x = n, and only every third sample has an image and labels."""
    samples = [[lidar(n, (n, 0, 0), pose=at())] for n in range(7)]
    for n in 0, 3, 6:
        samples[n] = [camera(), lidar(n, (n, 0, 0), labels=boxes(f"{n}.json"), pose=at())]
    tiny.scene(tmp_path, *samples)

    def sweeps(**options):
        spans = {"accumulation_context": {"lidar": (2, 0)}, "only_annotated_datums": True}
        dataset = SynchronizedScene(tmp_path, ["cam", "lidar"], ["bounding_box_3d"], **spans, **options)
        return [[record["point_cloud"][:, 0].tolist() for _, record in item] for item in dataset]

    assert sweeps() == sweeps(strict_windows=True) == [[[1, 2, 3]], [[4, 5, 6]]]
    assert sweeps(backward_context=1) == [[[1, 2, 3], [4, 5, 6]]]


def test_b12_b19_b20_b26_channels_go_by_name(tmp_path):
    header = "ply\nformat ascii 1.0\nelement vertex 1\n"
    header += "".join(f"property {p}\n" for p in ("float x", "float y", "double z", "uchar intensity"))
    channels = ["V_X", "V_Y", "V_Z", "X", "Y", "Z", "RCS_DBSM"]
    sample = [
        lidar("a", (9, 1, 2, 3, 7), point_format=["INTENSITY", "X", "Y", "Z", "CLASS_ID"], novelty=1),
        datum("ply", "point_cloud", ("a.ply", f"{header}end_header\n1 2 3 200\n".encode())),
        datum(
            "radar",
            "radar_point_cloud",
            ("r.npz", npz(data=[[4, 5, 6, 1, 2, 3, 8]])),
            point_format=channels,
            pose=at(1),
        ),
    ]
    dataset = FrameScene(tiny.scene(tmp_path, sample, metadata={"x": {"@type": "type.googleapis.com/not.Known"}}))
    assert [record["point_cloud"].tolist() for record in dataset] == [[[1, 2, 3]]] * 3
    assert [record["extra_channels"].tolist() for record in dataset] == [[[9, 7]], [[200]], [[8]]]
    assert dataset[2]["velocity"].tolist() == [[4, 5, 6]]
    assert dataset.get_datum_pose(dataset.get_datum(0, 0, "radar")).tvec.tolist() == [1, 0, 0]


def test_a_message_leaves_out_what_it_cannot_hold(tmp_path):
    sweep = lidar("a", (1, 2, 3, 4), point_format=["X", "Y", "NOVEL", "Z"], pose={})
    fields = {"metadata": {"x": {"@type": "type.googleapis.com/not.Known"}}, "creation_date": "1969-12-31T23:59:59.5Z"}
    (container,) = FrameScene(tiny.scene(tmp_path, [sweep], **fields)).scenes
    scene, cloud = container.scene, container.data[0].datum.point_cloud
    assert (list(cloud.point_format), cloud.HasField("pose"), container.check_datum_file(0)) == ([0, 1, 2], True, True)
    assert (list(scene.metadata), scene.metadata["x"].type_url) == (["x"], "")
    assert scene.creation_date.ToMicroseconds() == -500_000


def test_b14_b21_b25_b26_labels_load_whole(tmp_path):
    crowd = {"class_id": 5, "box": {"x": 1, "y": 2, "w": 3, "h": 4}, "iscrowd": True}
    lines = [{"key": "kerb", "vertices": [{"x": 1, "y": 2}] * count} for count in (2, 3)]
    labels = {
        0: ("boxes.json", {"annotations": [crowd]}),
        2: ("classes.png", png([[0, 9, 77, 255]])),
        4: ("instances.png", png([[[1, 2, 3], [0, 0, 0]]])),
        8: ("flow.png", b"any bytes"),
        11: ("lines.json", {"annotations": lines}),
        15: ("class.json", {"annotations": [{"class_id": 9}]}),
    }
    tiny.put(tmp_path / "s/instances.json", {"Person": [{"index": 197121}]})
    keys = ["bounding_box_2d", "semantic_segmentation_2d", "instance_segmentation_2d", "motion_vectors_2d"]
    keys += ["key_line_2d", "classification"]
    record = FrameScene(tiny.scene(tmp_path / "s", [camera(labels)]) / "scene.json", None, keys)[0]
    listed, classes, instances, flow, kerbs, whole = (record[key] for key in keys)
    assert (listed.class_ids.tolist(), listed.class_names, listed.ltrb.tolist()) == ([-1], ["Road"], [[1, 2, 4, 6]])
    assert (listed.to_proto().annotations[0].iscrowd, listed.to_proto().annotations[0].class_id) == (True, 5)
    assert classes.label.tolist() == [[0, 2, 255, 255]]
    assert (instances.instances.tolist(), instances.class_names) == ([[[True, False]]], ["Person"])
    assert (flow.encoded, whole.class_names) == (b"any bytes", ["Person"])
    assert [line.shape for line in kerbs.xy] == [(2, 2), (2, 3)]
    assert [line.key for line in kerbs.to_proto().annotations] == ["kerb", "kerb"]
    assert pickle.loads(pickle.dumps(record))["key_line_2d"] == kerbs


def test_a_key_point_keeps_its_fractions(tmp_path):
    labels = {16: ("points.json", {"annotations": [{"point": {"x": 0.4, "y": -1.6, "z": 2.5}}]})}
    record = FrameScene(tiny.scene(tmp_path, [lidar("a", (0, 0, 0), labels=labels)]), None, ["key_point_3d"])[0]
    assert_allclose(record["key_point_3d"].xyz, [[0.4, -1.6, 2.5]], rtol=1e-7)


def test_b15_b23_b26_parallel_domain(tmp_path):
    folder = shutil.copytree(shared("dgp/expected/synthetic/pd/scene_000000"), tmp_path / "scene")
    shutil.copytree(folder, model := tmp_path / "models/scene/autolabels/m")
    shutil.copy(next(model.glob("scene_*.json")), model / "scene.json")
    spans, name = {"lidar": (1, 0)}, "m/bounding_box_3d"
    options = {"accumulation_context": spans, "generate_depth_from_datum": "lidar", "use_virtual_camera_datums": False}
    dataset = api.ParallelDomainScene(
        folder, ["lidar", "CAMERA_01"], ["bounding_box_3d"], [name], autolabel_root=tmp_path / "models", **options
    )
    ((merged, image),) = dataset[0]
    assert (merged["datum_name"], merged["datum_type"], spans) == ("lidar", "point_cloud", {"lidar": (1, 0)})
    assert len(merged["accumulation_offset_t"]) == len(merged["point_cloud"])
    assert merged[name] == merged["bounding_box_3d"] and len(merged[name])
    assert image["depth"].any()


def test_b7_parallel_domains_lidar_is_refused_on_other_data(pristine):
    with pytest.raises(UsageError, match="no sensor named lidar_02"):
        api.ParallelDomainSceneDataset(pristine / INDEX, datum_names=["lidar"])


def test_b16_a_scene_is_read_afresh_and_nothing_is_cached_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before = SynchronizedScene(tiny.scene(tmp_path / "s", *[[camera()]] * 7))
    after = SynchronizedScene(tiny.scene(tmp_path / "s", *[[camera()]] * 2))
    assert (len(before), len(after), (tmp_path / "home").exists()) == (7, 2, False)
    with pytest.raises(DataError, match="has changed since the dataset was opened"):
        pickle.loads(pickle.dumps(before))[6]


def test_b18_missing_files_fail_on_access_or_are_skipped(plain):
    nth_file(plain, "point_cloud/LIDAR", 1).unlink()
    (label := nth_file(plain, "bounding_box_3d/LIDAR", 2)).unlink()
    options = {"datum_names": ["lidar"], "requested_annotations": ["bounding_box_3d"]}
    with pytest.raises(DataError, match=label.name):
        FrameSceneDataset(plain / INDEX, **options)[2]
    scene_file(plain, 1).unlink()
    dataset = FrameSceneDataset(plain / INDEX, skip_missing_data=True, **options)
    found = [(record["sample"], record["bounding_box_3d"] is None) for record in dataset]
    assert found == [(0, False), (2, True), (3, False), (4, False)]


def test_b23_points_follow_their_box_and_an_unlabelled_sweep_stays(tmp_path):
    """The sensor drives 1 m a sample. A car at 10 m goes to 20 m and turns left."""
    tiny.scene(
        tmp_path,
        [lidar("a", (11, 0, 0), (50, 0, 0), labels=boxes("a.json", box(7, at=(10, 0, 0))), pose=at(0))],
        [lidar("b", (10, 0, 0), pose=at(1))],
        [lidar("c", (0, 0, 5), labels=boxes("c.json", box(7, at=(18, 0, 0), rotation=QUARTER_TURN)), pose=at(2))],
    )
    options = {"accumulation_context": {"Lidar": (2, 0)}, "transform_accumulated_box_points": True}
    ((record,),) = SynchronizedScene(tmp_path / "scene.json", ["lidar"], ["bounding_box_3d"], **options)[0]
    assert_allclose(record["point_cloud"], [(18, 1, 0), (48, 0, 0), (9, 0, 0), (0, 0, 5)], atol=1e-12)
    assert record["accumulation_offset_t"].tolist() == [2_000_000, 2_000_000, 1_000_000, 0]
    ((record,),) = SynchronizedScene(tmp_path / "scene.json", ignore_raw_datum=["point_cloud"], **options)[0]
    assert record["point_cloud"] is None


def test_b28_any_url_opens(plain, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "zip", plain.parent, plain.name)
    options = {"requested_annotations": ["bounding_box_3d"], "backward_context": 1}
    packed, unpacked = (
        SynchronizedSceneDataset(index, **options)[5][0][2]
        for index in (f"zip://plain/{INDEX}::{archive}", plain / INDEX)
    )
    assert_array_equal(packed["point_cloud"], unpacked["point_cloud"])
    assert packed["bounding_box_3d"] == unpacked["bounding_box_3d"]


def test_a_path_outside_the_dataset_needs_permission(tmp_path):
    tiny.scene(tmp_path / "s", [datum("Cam", "image", ("../images/a.png", png([[7]])))])
    with pytest.raises(DataError, match="in allow_roots"):
        FrameScene(tmp_path / "s")[0]
    assert FrameScene(tmp_path / "s", allow_roots=[tmp_path / "images"])[0]["rgb"].getpixel((0, 0)) == (7, 7, 7)


def test_autolabels_that_are_a_link_out_of_the_dataset_need_permission(tmp_path):
    tiny.scene(tmp_path / "data/s", [lidar("a", (0, 0, 0))])
    model = tiny.scene(tmp_path / "private/m", [lidar("a", labels=boxes("a.json", box(7)))])
    (tmp_path / "data/s/autolabels").mkdir()
    (tmp_path / "data/s/autolabels/m").symlink_to(model)
    name = "m/bounding_box_3d"
    with pytest.raises(DataError, match="in allow_roots"):
        FrameScene(tmp_path / "data/s", requested_autolabels=[name])[0]
    allowed = FrameScene(tmp_path / "data/s", requested_autolabels=[name], allow_roots=[tmp_path / "private"])
    assert allowed[0][name].instance_ids.tolist() == [7]


def test_it_pickles_small_into_worker_processes(pristine):
    dataset = SynchronizedSceneDataset(pristine / INDEX, "train", ["lidar"], ["bounding_box_3d"], use_diskcache=False)
    wanted = [record for ((record,),) in dataset]
    assert len(pickle.dumps(dataset)) < scene_file(pristine).stat().st_size / 2
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for ((found,),), record in zip(pool.map(dataset.__getitem__, range(10)), wanted, strict=True):
            assert_array_equal(found["point_cloud"], record["point_cloud"])
            assert (found["pose"], found["bounding_box_3d"]) == (record["pose"], record["bounding_box_3d"])


def test_agents_without_scenes_are_refused_by_name():
    with pytest.raises(UsageError, match="scene_01 has agents and no scene JSON"):
        SynchronizedSceneDataset(shared("dgp/data/agents_2021"))


def test_scenes_in_a_bucket_are_opened_at_the_same_time(plain, tmp_path, monkeypatch):
    home, both = f"memory://{tmp_path.name}", threading.Barrier(2, timeout=10)
    for path in plain.rglob("*.json"):
        storage.write(f"{home}/{path.relative_to(plain)}", path.read_bytes())
    read = api.SceneContainer._read

    def read_once_both_wait(container):
        both.wait()
        return read(container)

    monkeypatch.setattr(api.SceneContainer, "_read", read_once_both_wait)
    assert len(SynchronizedSceneDataset(f"{home}/{INDEX}").scenes) == 2
