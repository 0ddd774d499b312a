"""nuScenes' format, with Lyft's and T4's dialects, as it reaches the DGP writer."""

import json
import random

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from scenebeam.core.convert.job import open_source
from scenebeam.core.convert.nuscenes import grouped
from scenebeam.core.convert.nuscenes.source import official_split
from scenebeam.core.convert.outline import _in_view
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.errors import DataError, UsageError
from scenebeam.core.model.camera import Camera
from scenebeam.core.model.objects import Box3D
from scenebeam.core.model.pose import Pose
from scenebeam.core.model.sample import Provenance
from support.foreign import VERSION, edited, read, table, write_files, write_nuscenes
from support.shared import shared

TRAIN, VAL = "scene-0061", "scene-0103"


@pytest.fixture
def folder(tmp_path):
    return write_nuscenes(tmp_path / "nuscenes")


def matrix(row):
    made = np.eye(4)
    made[:3, :3], made[:3, 3] = Rotation.from_quat(np.roll(row["rotation"], -1)).as_matrix(), row["translation"]
    return made


def by_token(folder, name):
    return {row["token"]: row for row in table(folder, name)}


def first_of(rows, text):
    return next(row for row in rows if text in row["filename"])


def test_each_datum_has_its_own_pose_and_its_boxes_in_its_own_frame(folder):
    data, poses, mounts, boxes = (
        by_token(folder, name) for name in ("sample_data", "ego_pose", "calibrated_sensor", "sample_annotation")
    )
    found, compared = read(folder), set()
    assert found.problems == []
    for frame in (frame for scene in found.samples.values() for sample in scene for frame in sample.values()):
        row = data[frame.datum.key]
        world_from_sensor = matrix(poses[row["ego_pose_token"]]) @ matrix(mounts[row["calibrated_sensor_token"]])
        assert frame.datum.timestamp == row["timestamp"]
        np.testing.assert_allclose(frame.datum.pose.matrix, world_from_sensor, atol=1e-9)
        for box in frame.boxes():
            stored = boxes[box.attributes["token"]]
            np.testing.assert_allclose(world_from_sensor @ box.pose.matrix, matrix(stored), atol=1e-9)
            assert [box.width, box.length, box.height] == stored["size"]
            compared.add((frame.datum.sensor, stored["token"]))
    assert {token for sensor, token in compared if sensor == "LIDAR_TOP"} == set(boxes)
    assert 0 < sum(sensor == "CAM_FRONT" for sensor, _ in compared) < len(boxes)


def test_a_camera_gets_a_box_that_is_wholly_ahead_with_a_corner_in_view_past_a_metre():
    seen, beside = [Box3D(pose=Pose(x, 0, z), length=1, width=1, height=1) for x, z in ((0, 5), (50, 5))]
    near = Box3D(pose=Pose(0, 0, 0.5), length=0.2, width=0.2, height=0.2)
    through = Box3D(pose=Pose(0, 0, 2), length=1, width=1, height=6)
    corners = np.concatenate([box.corners for box in (seen, beside, near, through)])
    assert _in_view(corners, Camera(fx=50, fy=50, cx=50, cy=50), (100, 100)) == [0]


def test_files_keep_their_values_and_labels_their_meaning(folder):
    found, data = read(folder), by_token(folder, "sample_data")
    outline, sample = found.outlines[VAL], found.samples[VAL][1]
    lidar, camera, radar = sample["LIDAR_TOP"], sample["CAM_FRONT"], sample["RADAR_FRONT"]
    assert camera.payload.encoded == (folder / data[camera.datum.key]["filename"]).read_bytes()
    stored = np.fromfile(folder / data[lidar.datum.key]["filename"], "<f4").reshape(-1, 5)
    assert np.array_equal(lidar.payload.stack(["X", "Y", "Z", "INTENSITY", "RING"]), stored)
    assert list(radar.payload.channels)[:8] == ["X", "Y", "Z", "V_X", "V_Y", "V_Z", "RCS_DBSM", "DYN_PROP"]
    assert len(radar.payload.channels) == 19

    classes, seen = lidar.find("semantic_segmentation_3d"), 0
    for box in lidar.boxes():
        inside = box.contains(stored[:, :3].astype(float))
        assert inside.sum() == box.num_points
        assert {classes.ontology.label(n) for n in classes.dense.values[inside].tolist()} <= {
            outline.classes["bounding_box_3d"].label(box.class_id)
        }
        assert box.attributes["visibility"] == ("v80-100" if box.num_points else "v0-40")
        seen += box.num_points
    assert seen > 20
    assert {"vehicle.parked", "pedestrian.moving"} <= {box.attributes["attributes"] for box in lidar.boxes()}
    assert list(outline.classes["bounding_box_3d"].classes) == [1, 2, 3, 4]
    assert (outline.info.log, Provenance.of(outline.info)) == ("demo-drive-1", (f"street-of-{VAL}", True, "nuscenes"))
    tracks = {
        (b.instance_id, b.attributes["instance_token"]) for s in found.samples[VAL] for b in s["LIDAR_TOP"].boxes()
    }
    assert sorted(number for number, _ in tracks) == list(range(1, len({token for _, token in tracks}) + 1))


def test_sweeps_are_unlabelled_samples_with_the_same_calibration(folder):
    found = read(folder, sweeps=True)
    samples, moments = found.samples[TRAIN], found.outlines[TRAIN].moments
    assert [len(sample) for sample in samples] == [4, *[1] * 9, 4]
    assert [bool(sample["LIDAR_TOP"].labels) for sample in samples] == [True, *[False] * 9, True]
    assert set(np.diff([moment.timestamp for moment in moments])) == {50_000}
    assert all(moment.calibrations == moments[0].calibrations for moment in moments)


def test_neither_the_order_of_rows_nor_their_links_matter(folder):
    def summary():
        samples = read(folder, sweeps=True).samples[TRAIN]
        return [[(f.datum, {box.pose for box in f.boxes()}) for f in sample.values()] for sample in samples]

    before = summary()
    for name in ("scene", "sample", "sample_data", "ego_pose", "sample_annotation", "instance"):
        with edited(folder, name) as rows:
            random.Random(0).shuffle(rows)
            for row in rows:
                row |= {"prev": "gone", "next": "gone"}
    assert summary() == before


def test_a_scene_has_the_same_key_wherever_its_batches_are_cut(folder, monkeypatch):
    def keys():
        source = open_source(str(folder), sweeps=True)
        return [scene.handle for scene in source.with_listings(source.find(), str(folder / "out"))]

    before = keys()
    monkeypatch.setattr(grouped, "_ROWS_HELD", 7)
    assert keys() == before


def test_selection(folder):
    assert list(read(folder, Selection(splits=["VAL"])).samples) == [VAL]
    cameras = read(folder, Selection(sensors=["cam_front"])).samples[VAL]
    assert [list(sample) for sample in cameras] == [["CAM_FRONT"]] * 2
    with edited(folder, "scene") as rows:
        rows[1]["name"] = "a-scene-of-our-own"
    assert list(read(folder, Selection(limit=1)).samples) == ["a-scene-of-our-own"]
    with pytest.raises(UsageError, match="no sensor named lidar; the dataset has: CAM_FRONT"):
        read(folder, Selection(sensors=["lidar"]))
    with pytest.raises(UsageError, match="no split named val; the dataset has: train"):
        read(folder, Selection(splits=["val"]))


@pytest.mark.parametrize(
    ("version", "split", "is_told"),
    [("test_data", "test", False), ("v1.01-train", "train", False), ("annotation", "train", True)],
)
def test_another_datasets_scene_has_its_folders_split_or_is_said_to_have_none(folder, version, split, is_told):
    with edited(folder, "scene") as rows:
        rows[:] = [rows[0] | {"name": "host-a101"}]
    (folder / VERSION).rename(folder / version)
    (scene,) = open_source(str(folder)).find()
    assert (scene.split, "no known split, taken for train: host-a101" in scene.origin.notes[-1]) == (split, is_told)


def test_the_official_splits():
    for name, scenes in json.loads(shared("sources/expected/nuscenes-splits.json").read_text()).items():
        version = "v1.0-mini" if name.startswith("mini_") else "v1.0-trainval"
        assert {official_split(scene, version) for scene in scenes} == {name.removeprefix("mini_")}


def test_a_frame_without_objects_is_labelled_and_a_test_split_is_not(folder):
    def box_files():
        return [sample["LIDAR_TOP"].find("bounding_box_3d") for sample in read(folder).samples[VAL]]

    with edited(folder, "sample_annotation") as rows:
        del rows[1:]
    assert [labels.objects for labels in box_files()] == [[], []]
    (folder / VERSION / "sample_annotation.json").write_text("[]")
    assert box_files() == [None, None]
    for name in ("sample_annotation", "instance"):
        (folder / VERSION / f"{name}.json").unlink()
    assert box_files() == [None, None]


def test_lyft_has_float_times_and_uncounted_points(folder):
    counts = {row["token"]: row["num_lidar_pts"] for row in table(folder, "sample_annotation")}
    with edited(folder, "sample_annotation") as rows:
        for row in rows:
            row |= {"num_lidar_pts": -1, "visibility_token": ""}
    with edited(folder, "sample_data") as rows:
        times = {row["token"]: row["timestamp"] for row in rows}
        for row in rows:
            row["timestamp"] += 0.25
            del row["width"], row["height"]
    found = read(folder)
    frames = [frame for sample in found.samples[VAL] for frame in sample.values()]
    assert found.problems == []
    assert all(frame.datum.timestamp == times[frame.datum.key] for frame in frames)
    assert any(frame.boxes() for frame in frames if frame.datum.type == "image")
    assert all(box.num_points == counts[box.attributes["token"]] for frame in frames for box in frame.boxes())


def test_t4_has_distortion_wider_points_and_sweeps_of_no_sample(folder):
    with edited(folder, "scene") as scenes, edited(folder, "sample") as samples:
        del scenes[1:], samples[2:]
        kept = {sample["token"] for sample in samples}
    with edited(folder, "sample_annotation") as rows:
        rows[:] = [row for row in rows if row["sample_token"] in kept]
    with edited(folder, "calibrated_sensor") as rows:
        next(row for row in rows if row["camera_intrinsic"])["camera_distortion"] = [n / 1000 for n in range(1, 15)]
    with edited(folder, "sample_data") as rows:
        rows[:] = [row for row in rows if row["sample_token"] in kept]
        sweeps = [row for row in rows if not row["is_key_frame"]]
        for row in sweeps:
            row["sample_token"] = ""
        sweeps[0]["info_filename"], sweeps[1]["is_valid"] = "info.json", False
    (folder / "info.json").write_text('{"num_pts_feats": 7}')
    np.arange(14, dtype="<f4").tofile(folder / sweeps[0]["filename"])
    (folder / VERSION).rename(folder / "annotation")

    found = read(folder, sweeps=True)
    assert (found.problems, len(found.samples[TRAIN])) == ([], 10)
    assert found.samples[TRAIN][1]["LIDAR_TOP"].payload.channels["CHANNEL_6"].tolist() == [6, 13]
    lens = found.outlines[TRAIN].moments[0].calibrations["cam_front"].intrinsics
    assert (lens.k2, lens.p1, lens.k3, lens.k6, lens.s1, lens.tauy) == (0.002, 0.003, 0.005, 0.008, 0.009, 0.014)


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("scene", "log_token"),
        ("sample_data", "ego_pose_token"),
        ("sample_data", "calibrated_sensor_token"),
        ("calibrated_sensor", "sensor_token"),
        ("sample_annotation", "instance_token"),
        ("sample_annotation", "visibility_token"),
        ("sample_annotation", "attribute_tokens"),
        ("instance", "category_token"),
    ],
)
def test_a_dangling_token_is_named_and_the_rest_is_read(folder, name, field):
    with edited(folder, name) as rows:
        rows[0][field] = ["gone"] if field.endswith("s") else "gone"
    found, target = read(folder), field.rpartition("_")[0]
    reason = f"row {rows[0]['token']} names the {target} 'gone', which {target}.json does not have"
    assert {str(problem) for problem in found.problems} == {f"{folder / VERSION / name}.json: {reason}"}
    assert [len(sample) for sample in found.samples[VAL]] == [4, 4]


def test_a_bad_file_is_named_and_its_datum_stays(folder):
    with edited(folder, "sample_data") as rows:
        lidar, camera, radar = (first_of(rows, name) for name in ("LIDAR_TOP", "CAM_FRONT/", "RADAR"))
        first_of(rows, "CAM_FRONT_LEFT")["filename"] = "../elsewhere.jpg"
    (folder / lidar["filename"]).write_bytes(bytes(50))
    (folder / camera["filename"]).unlink()
    (folder / radar["filename"]).write_bytes((folder / radar["filename"]).read_bytes()[:450])
    (folder / table(folder, "lidarseg")[1]["filename"]).write_bytes(bytes(3))
    found = read(folder)
    reasons = [problem.reason for problem in found.problems]
    assert reasons[0].startswith("is cut off: its 50 bytes are not whole points of 20 bytes")
    assert reasons[1:3] == ["no such file", "lies outside the dataset"]
    assert [reason[:18] for reason in reasons[3:]] == ["is cut off: it has", "has 3 labels for t"]
    sample = found.samples[TRAIN][0]
    assert [frame.payload for frame in sample.values()] == [None] * 4
    assert sample["LIDAR_TOP"].boxes()
    assert sample["CAM_FRONT"].boxes()


def test_a_linked_folder_is_read_once_its_root_is_allowed(folder):
    (folder / "samples").rename(folder.parent / "disk")
    (folder / "samples").symlink_to(folder.parent / "disk")
    assert {problem.fault for problem in read(folder).problems} == {"outside"}
    assert read(folder, allow_roots=[str(folder.parent / "disk")]).problems == []


def test_tables_that_cannot_be_joined_are_refused(folder):
    with edited(folder, "scene") as rows:
        rows[1]["name"] = TRAIN
    with pytest.raises(DataError, match=f"has 2 scenes with the name '{TRAIN}'"):
        read(folder)
    (folder / VERSION / "instance.json").unlink()
    with pytest.raises(DataError, match=r"instance\.json: this table is missing"):
        read(folder)


def test_lidarseg_is_not_named_by_the_categories_that_it_replaces(folder):
    with edited(folder, "category") as rows:
        for row in rows:
            del row["index"]
    found = read(folder)
    assert {problem.reason[:44] for problem in found.problems} == {"gives no class the index that lidarseg needs"}
    assert [labels.kind.key for labels in found.samples[VAL][0]["LIDAR_TOP"].labels] == ["bounding_box_3d"]


def splits(folder):
    return {scene.name: scene.split for scene in open_source(str(folder)).find()}


def test_the_official_splits_are_only_for_nuscenes_own_logs(folder):
    (folder / VERSION / "splits.json").unlink()
    assert splits(folder) == {TRAIN: "train", VAL: "train"}
    with edited(folder, "log") as rows:
        rows[1]["logfile"] = "n008-2018-08-01-15-16-36-0400"
    (folder / VERSION).rename(folder / "v1.0-test")
    assert splits(folder) == {TRAIN: "test", VAL: "val"}


def test_the_devkits_splits_file_wins(folder):
    with edited(folder, "log") as rows:
        rows[1]["logfile"] = "n008-2018-08-01-15-16-36-0400"
    file = folder / VERSION / "splits.json"
    file.write_text(
        json.dumps({"Train": [VAL], "our_validation": [TRAIN], "train_small": [TRAIN], "rain": [VAL]}), "utf-8-sig"
    )
    assert splits(folder) == {TRAIN: "val", VAL: "train"}
    notes = open_source(str(folder)).find()[0].origin.notes
    assert notes[0].endswith("the list rain of splits.json; the list train_small of splits.json")
    file.write_text(json.dumps({"train": [VAL], "val": [VAL]}))
    with pytest.raises(DataError, match=f"lists {VAL} under both train and val"):
        splits(folder)


def test_point_format_names_the_columns_of_bin_files(folder):
    for path in folder.glob("samples/LIDAR_TOP/*"):
        np.fromfile(path, "<f4").reshape(-1, 5)[:, [3, 0, 1, 2]].astype("<f8").tofile(path)
    assert ["--point-format" in problem.reason for problem in read(folder).problems] == [True] * 4
    found = read(folder, point_format="intensity,x,y,z:float64")
    cloud = found.samples[VAL][0]["LIDAR_TOP"].payload
    original = read(write_nuscenes(folder.parent / "original")).samples[VAL][0]["LIDAR_TOP"].payload
    assert (found.problems, list(cloud.channels)) == ([], ["X", "Y", "Z", "INTENSITY"])
    assert np.array_equal(cloud.stack(list(cloud.channels)), original.stack(list(cloud.channels)))


def test_lyft_is_read_as_it_is_downloaded(folder):
    with edited(folder, "sample_data") as rows:
        for row in rows:
            moved = f"{'images' if row['filename'].endswith('jpg') else 'lidar'}/{row['filename'].split('/')[-1]}"
            (folder / row["filename"]).rename(write_files(folder, [(f"train_{moved}", b"")]) / f"train_{moved}")
            row["filename"] = moved
    (folder / VERSION).rename(folder / "train_data")
    found = read(folder)
    assert (found.problems, [frame.payload is not None for frame in found.samples[VAL][0].values()]) == ([], [True] * 4)


def test_truckscenes_has_no_logs_and_numbers_for_visibility(folder):
    for name in ("log", "map", "attribute"):
        (folder / VERSION / f"{name}.json").unlink()
    with edited(folder, "visibility") as rows:
        for row in rows:
            row["level"] = int(row["token"])
    found = read(folder)
    levels = {box.attributes["visibility"] for box in found.samples[VAL][0]["LIDAR_TOP"].boxes()}
    assert (found.problems, levels) == ([], {"1", "4"})
    assert "as there is no log.json" in open_source(str(folder)).find()[0].origin.notes[0]


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("log", "logfile"),
        ("sample", "timestamp"),
        ("sample_data", "filename"),
        ("ego_pose", "rotation"),
        ("calibrated_sensor", "translation"),
        ("sample_annotation", "size"),
        ("instance", "category_token"),
        ("lidarseg", "filename"),
    ],
)
def test_an_invalid_row_is_an_error_only_if_a_selected_datum_needs_it(folder, name, field):
    with edited(folder, name) as rows:
        rows[0][field] = [None]
    assert read(folder, Selection(splits=["val"])).problems == []
    (problem,) = {str(problem) for problem in read(folder).problems}
    assert problem.startswith(f"{folder / VERSION / name}.json: row {rows[0]['token']} is not valid: Expected")
    assert f"$.{field}" in problem


def test_a_sensor_of_another_kind_is_named_and_left_out(folder):
    with edited(folder, "sensor") as rows:
        rows[-1]["modality"] = "imu"
    found = read(folder)
    assert (found.problems, list(found.samples[VAL][0])) == ([], ["CAM_FRONT", "CAM_FRONT_LEFT", "LIDAR_TOP"])
    assert "the imu RADAR_FRONT" in open_source(str(folder)).find()[0].origin.notes[0]


@pytest.mark.parametrize(
    ("name", "target"), [("sample", "scene"), ("sample_data", "sample"), ("sample_annotation", "sample")]
)
def test_a_row_of_no_scene_is_named_in_the_summary_unless_its_link_is_invalid(folder, name, target):
    with edited(folder, name) as rows:
        rows[0][f"{target}_token"] = "gone"
    found, cause = read(folder), f"names the {target} 'gone', which {target}.json does not have"
    assert found.problems == []
    assert found.outlines[TRAIN].notes == [
        f"Left out 1 row of {name}.json without a scene: row {rows[0]['token']} {cause}"
    ]
    with edited(folder, name) as rows:
        del rows[0][f"{target}_token"]
    assert [f"missing required field `{target}_token`" in problem.reason for problem in read(folder).problems] == [True]


@pytest.mark.parametrize("name", ["sample", "sample_data"])
def test_times_in_nanoseconds_are_named_as_that(folder, name):
    with edited(folder, name) as rows:
        for row in rows:
            row["timestamp"] *= 1000
    found = read(folder)
    assert {"is in nanoseconds" in problem.reason for problem in found.problems} == {True}
    assert found.samples[VAL] == []


@pytest.mark.parametrize(
    ("fields", "velocity"),
    [("vrel_x vrel_y vrel_z a", [1, 2, 3]), ("vx vy a b", [1, 2, 0]), ("vx vy vx_comp vy_comp", [3, 4, 0])],
)
def test_radar_velocity_is_found_under_its_usual_names(folder, fields, velocity):
    header = f"FIELDS x y z {fields}\nSIZE{' 4' * 7}\nTYPE{' F' * 7}\nPOINTS 1\nDATA ascii\n"
    (folder / first_of(table(folder, "sample_data"), "RADAR")["filename"]).write_text(header + "9 9 9 1 2 3 4")
    assert read(folder).samples[TRAIN][0]["RADAR_FRONT"].payload.stack(["V_X", "V_Y", "V_Z"]).tolist() == [velocity]


def test_t4s_automatic_labels_are_marked_and_its_date_is_kept(folder):
    with edited(folder, "sample_annotation") as rows:
        rows[0]["automatic_annotation"], rows[1]["automatic_annotation"] = True, False
    with edited(folder, "log") as rows:
        rows[0]["data_captured"] = rows[0].pop("date_captured")
    found = read(folder)
    marks = [box.attributes.get("automatic_annotation") for box in found.samples[TRAIN][0]["LIDAR_TOP"].boxes()]
    assert marks[:3] == ["true", None, None]
    assert found.outlines[TRAIN].info.metadata["source"]["attributes"]["date_captured"] == "2024-05-14"
