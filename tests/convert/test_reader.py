"""`convert --reader`, its two examples, and `--payloads reference`."""

import pickle
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from scenebeam import transforms
from scenebeam.core import convert, datasets
from scenebeam.core.convert.job import open_source
from scenebeam.core.convert.outline import SourceFiles
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.errors import UsageError
from scenebeam.core.problems import raise_problem
from scenebeam.core.storage.files import Dependencies, Files
from support import kitti
from support.foreign import read, write_nuscenes
from support.jobs import manifest, scenebeam
from support.protos import ROOT

FOLDERS, BAGS = ROOT / "examples/read_folders.py", ROOT / "examples/read_rosbag.py"
TEMPLATE = """
import numpy as np
from scenebeam.core.convert import *

CLASSES = ["Car", "Road"]
K, AHEAD = np.diag([9.0, 9, 1]), Pose([0.5, -0.5, 0.5, -0.5])
PIXELS, POINTS = np.zeros((4, 6, 3), np.uint8), np.ones((5, 4))

def box(**changes):
    return Box3D(**{{"pose": Pose(1, 1, 1), "length": 1, "width": 1, "height": 1, **changes}})

def sample(timestamp=200_000, camera={{}}, lidar={{}}, **others):
    camera = Image(**{{"data": PIXELS, "intrinsics": K, "extrinsics": AHEAD, **camera}})
    return Sample(timestamp=timestamp, sensors={{"CAM": camera, "TOP": Lidar(**{{"data": POINTS, **lidar}})}}, **others)

def read(log):
    yield sample(100_000)
    yield {second}
"""


def read_with(folder, second, selection=None, ending=""):
    (folder / "drive.log").write_text("")
    (folder / "mine.py").write_text(TEMPLATE.format(second=second) + ending)
    return read(folder / "drive.log", selection, reader=str(folder / "mine.py"))


def test_there_is_one_public_pose():
    assert convert.Pose is transforms.Pose is datasets.Pose
    for turn in Rotation.from_rotvec([*np.random.default_rng(0).normal(0, 2, (20, 3)), *np.pi * np.eye(3)]):
        matrix, (qx, qy, qz, qw) = kitti.rigid(turn.as_matrix(), (1, 2, 3)), turn.as_quat()
        poses = convert.Pose(1, 2, 3, qw, qx, qy, qz), convert.Pose([qw, qx, qy, qz], tvec=[1, 2, 3])
        for pose in (*poses, convert.Pose.from_matrix(matrix), convert.Pose.from_matrix(matrix[:3].round(7))):
            box = transforms.Box3D(pose=pose, length=1, width=1, height=1)
            for product in box.moved(pose).pose, pose @ pose, pose * box.pose, box.pose @ pose:
                assert_allclose(product.matrix, matrix @ matrix, atol=1e-6)
            assert (pose.x, box.pose.z) == (1, 3)


def test_the_example_for_folders_gives_a_dataset_and_redoes_only_what_changed(tmp_path):
    assert len(FOLDERS.read_text().splitlines()) < 40
    logs, out, script = kitti.write_logs(tmp_path / "logs"), tmp_path / "dgp", tmp_path / "mine.py"
    (logs / "splits.csv").write_text("scene,split\nmonday,train\ntuesday,val\n")
    (tmp_path / "shared.json").write_bytes((logs / "monday/calibration.json").read_bytes())
    script.write_text(FOLDERS.read_text().replace('log / "calibration.json"', 'log.parents[1] / "shared.json"'))
    command = "convert", logs / "*", "-o", out, "--reader", script, "--only", logs / "splits.csv"
    assert "1 file beside the logs' folders: splits.csv" in scenebeam(*command).out
    options = {"split": "val", "datum_names": ["camera", "lidar"], "requested_annotations": ["bounding_box_3d"]}
    camera, lidar = datasets.SynchronizedSceneDataset(str(out / "scene_dataset_v1.0.json"), **options)[0][0]
    points = kitti.sweep([1, 0])[:, :3]
    assert_allclose(lidar["point_cloud"], points)
    assert_allclose(lidar["pose"].tvec, (5, 1, 1.8), atol=1e-12)
    assert_allclose(camera["bounding_box_3d"].boxlist[0].pose.tvec, (-1, 0.6, 8.5), atol=1e-12)
    inside = (np.abs(points - (9, 1, -1)) <= (2, 1, 0.8)).all(axis=1).sum()
    assert lidar["bounding_box_3d"].boxlist[0].num_points == inside > 0

    with (logs / "monday/poses.csv").open("a") as file:
        file.write("\n")
    assert "1 of 2 work units reused" in scenebeam(*command).out
    (tmp_path / "shared.json").write_text((tmp_path / "shared.json").read_text().replace("72.0", "73.0"))
    assert "reused from" not in scenebeam(*command).out
    with (logs / "monday/poses.csv").open("a") as file:
        file.write("soon,1\n")
    assert re.search(
        r"log monday, sample 2: ValueError: .*'soon' \(mine.py, line \d+\)", scenebeam(*command, expect=1).err
    )


def test_arrays_radar_and_other_labels_are_stored(tmp_path):
    found = read_with(
        tmp_path,
        """Sample(timestamp=200_000, token="abc", boxes=[box()], boxes_frame="TOP", sensors={
            "RADAR": Radar({"rcs_dbsm": [3], "x": [1.0], "y": [2.0], "z": [0.0]}),
            "CAM": Image(PIXELS + 7, K, [0.1, 0, 0, 0], extrinsics=AHEAD, labels={
                "depth": np.ones((4, 6)), "v1/bounding_box_2d": [Box2D(x=1, y=1, width=2, height=2)]}),
            "TOP": Lidar(POINTS, "x,y,z,ring", extrinsics=Pose(z=2), labels={
                "semantic_segmentation_3d": np.ones(5, int)}),
        })""",
    )
    frames, moment = found.samples["drive"][1], found.moments["drive"][1]
    assert not found.problems
    assert (frames["CAM"].payload.rgb() == 7).all()
    assert (moment.calibrations["cam"].intrinsics.k1, moment.details) == (0.1, {"token": "abc"})
    assert [list(frames[name].payload.channels) for name in ("RADAR", "TOP")] == [
        [*"XYZ", "RCS_DBSM"],
        [*"XYZ", "RING"],
    ]
    assert [(box.pose.position, box.num_points) for box in frames["TOP"].boxes()] == [((1, 1, 1), 5)]
    assert frames["TOP"].datum.pose is None
    assert set(found.outlines["drive"].classes) == {"bounding_box_3d", "semantic_segmentation_3d", "v1/bounding_box_2d"}


@pytest.mark.parametrize("name", ["depth", "v1/depth"])
def test_depth_needs_no_classes(tmp_path, name):
    found = read_with(tmp_path, f"sample(camera=dict(labels={{'{name}': np.ones((4, 6))}}))", ending="del CLASSES")
    assert not found.problems
    assert [labels.name for labels in found.samples["drive"][1]["CAM"].labels] == [name]


@pytest.mark.parametrize(
    ("second", "told"),
    [
        ("sample(0.2)", "`timestamp`: .*seconds.*microseconds"),
        ("sample(1_700_000_000 * 10**9)", "`timestamp`: .*nanoseconds"),
        ("sample(100_100)", "`timestamp`: .*not even a millisecond.*give time . 1000.*microseconds"),
        ("sample(pose=np.eye(3))", r"`pose`: .*\(3, 3\).*metres.*x forward, y left and z up"),
        ("sample(pose=Pose(x=5).matrix.T)", "`pose`: .*transposed"),
        ("sample(pose=np.diag([1, -1, 1, 1]))", "`pose`: .*mirrors"),
        ("sample(pose=Pose(x=np.nan))", "`pose`: .*not finite"),
        ("sample(camera={'extrinsics': Pose()})", "`extrinsics` of CAM: .*straight up.*x right, y down and z forward"),
        ("sample(camera={'intrinsics': [9, 9, 3, 2]})", "`intrinsics` of CAM: .*pixels"),
        ("sample(camera={'distortion': [1, 2]})", "`distortion` of CAM: .*k1, k2, p1, p2"),
        ("sample(camera={'data': PIXELS / 255})", "`data` of CAM: .*float64.*uint8"),
        ("sample(camera={'data': b'junk'})", "`data` of CAM"),
        ("sample(lidar={'data': POINTS.T})", r"`data` of TOP: .*\(4, 5\).*x,y,z,intensity.*metres"),
        ("sample(boxes=[box(class_id=2)])", "`boxes`: .*class ids 2"),
        ("sample(boxes=[box(class_id='Car')])", "`boxes`: .*Car"),
        ("sample(boxes=[box(instance_id='a1')])", "`boxes`: an instance_id is a whole number.*'a1'; number the tracks"),
        (
            "sample(camera={'labels': {'bounding_box_2d': [Box2D(instance_id=-1, x=1, y=1, width=2, height=2)]}})",
            "`labels` of CAM: bounding_box_2d: an instance_id is a whole number.*-1",
        ),
        ("sample(boxes=[box(length=-1)])", "`boxes`: .*length=-1.*metres"),
        ("sample(boxes=[(1, 2)])", "`boxes`: .*tuple.*Box3D"),
        (
            "sample(lidar={'labels': {'semantic_segmentation_3d': np.ones(4, int)}})",
            r"`labels` of TOP: .*\(4,\).*\(5,\)",
        ),
        ("sample(camera={'labels': {'boxes': []}})", "`labels` of CAM: .*bounding_box_2d"),
        ("{'timestamp': 1}", "of type dict, and not a Sample"),
        ("sample(time=1)", r"TypeError: .*'time' \(mine.py, line 14\)"),
        ("smaple()", r"NameError: .*\(mine.py, line 18\)"),
    ],
)
def test_a_mistake_is_told_with_its_log_sample_and_field(second, told, tmp_path):
    (problem,) = read_with(tmp_path, second).problems
    assert re.search(f"log drive, sample 1.*{told}", problem.reason), problem
    assert problem.path == str(tmp_path / "drive.log")


@pytest.mark.parametrize(
    ("second", "status", "told"),
    [
        ("from map(sample, [0.2, 0.3, 0.4])", 1, "1 bad item"),
        ("from map(sample, [100_100, 100_200])", 1, "2 bad items"),
        ("smaple()", 1, "NameError"),
        ("__import__('absent_package')", 2, "install any package on every worker"),
        ("sample(", 2, "mine.py cannot be loaded"),
    ],
)
def test_only_a_reader_that_cannot_be_loaded_is_wrong_usage(second, status, told, tmp_path):
    (log := tmp_path / "drive.log").write_text("")
    (script := tmp_path / "mine.py").write_text(TEMPLATE.format(second=second))
    assert told in scenebeam("convert", log, "-o", tmp_path / "dgp", "--reader", script, expect=status).err


def test_a_reader_that_exits_while_it_loads_is_named(tmp_path):
    (log := tmp_path / "drive.log").write_text("")
    (script := tmp_path / "mine.py").write_text("import sys\nsys.exit(0)\n")
    said = scenebeam("convert", log, "-o", tmp_path / "dgp", "--reader", script, expect=2).err
    assert "mine.py cannot be loaded: SystemExit" in said


@pytest.mark.parametrize("form", [("--layout", "samples"), ("--format", "dgp")])
def test_the_nuscenes_map_names_the_foreign_classes_that_it_drops(form, tmp_path):
    script = write_sharing(tmp_path, "a.log")
    (tmp_path / "classes.txt").write_text("Car REGULAR_VEHICLE animal Cow")
    scenebeam("convert", tmp_path / "a.log", "-o", tmp_path / "dgp", "--reader", script)
    command = "export", tmp_path / "dgp", "-o", tmp_path / "out", *form, "--class-map", "nuscenes,Cow=ignore"
    for _ in "first", "reused":
        *lines, last = scenebeam(*command).out.splitlines()
        assert "Dropped the labels of 3 classes: Cow, REGULAR_VEHICLE, animal" in lines
        assert last.startswith("Warning: --class-map nuscenes does not know, and so drops, REGULAR_VEHICLE. ")


def test_a_list_may_name_a_log_with_its_extension_and_the_summary_counts_what_is_kept_and_read(tmp_path):
    script = write_sharing(tmp_path, "logs/mon.db", "logs/tue.db", "logs/wed.db")
    (tmp_path / "logs/mon.db").write_bytes(bytes(100))
    (only := tmp_path / "splits.csv").write_text("scene,split\nmon.db,val\ntue,test\n")
    command = "convert", tmp_path / "logs/*", "-o", tmp_path / "dgp", "--reader", script, "--only", only
    told = scenebeam(*command).out
    assert "--only keeps 2 of 3 scenes" in told
    assert "Splits: val has 1 scene, test has 1 scene" in told
    assert "6 files read (122 B)" in told  # For each log: itself, and the 11 bytes of classes.txt and height.txt.
    assert list(manifest(tmp_path / "dgp")["inputs"]) == ["mon", "tue"]
    only.write_text("scene,split\nmon.db,val\nmon,test\n")
    assert "gives mon several splits" in scenebeam(*command, expect=2).err


@pytest.mark.parametrize("seed", range(8))
def test_a_box_keeps_its_place_in_the_world_whichever_frame_and_sensors_are_used(seed, tmp_path):
    dice = np.random.default_rng(seed)
    vehicle, later, mount, place = (
        kitti.rigid(Rotation.from_rotvec(dice.normal(0, 0.1, 3)).as_matrix(), dice.normal(0, 0.3, 3)) for _ in range(4)
    )
    place[0, 3] += 20
    frame, sensors = ("", "TOP")[seed % 2], (None, "cam", "top")[seed % 3]
    given = np.linalg.inv(vehicle @ mount if frame else vehicle) @ place
    camera = f"{{'pose': {later.tolist()}, 'intrinsics': [[2, 0, 3], [0, 2, 2], [0, 0, 1]]}}"
    fields = f"pose={vehicle.tolist()}, boxes=[box(pose={given.tolist()})], boxes_frame={frame!r}"
    second = f"sample(camera={camera}, lidar={{'extrinsics': {mount.tolist()}}}, {fields})"
    frames = read_with(tmp_path, second, Selection(sensors=sensors)).samples["drive"][1]
    assert len(frames) == (1 if sensors else 2)
    for frame in frames.values():
        (box,) = frame.boxes()
        assert_allclose((frame.datum.pose @ box.pose).matrix, place, atol=1e-9)


def write_bag(path, storage):
    """Sweeps at 0.1 and 0.2 s, and images 20 ms after each. The vehicle drives along x at 10 m/s."""
    from rosbags.rosbag2 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.LATEST)

    def make(name, *values):
        return next(type_ for key, type_ in store.types.items() if key.endswith(f"/{name}"))(*values)

    def header(milliseconds, frame):
        return make("Header", make("Time", 1_700_000_000, milliseconds * 10**6), frame)

    def link(parent, child, place, turn=(0, 0, 0, 1)):
        motion = make("Transform", make("Vector3", *place), make("Quaternion", *turn))
        return make("TransformStamped", header(0, parent), child, motion)

    links = link("base", "lidar", (1, 0, 1.8)), link("lidar", "optical", (0.5, 0, -0.4), (-0.5, 0.5, -0.5, 0.5))
    region, still = make("RegionOfInterest", 0, 0, 0, 0, False), make("Vector3", 0, 0, 0)
    optics = np.array([0.1, 0, 0, 0, 0]), np.ravel(kitti.K), np.zeros(9), np.zeros(12)
    sent = [
        ("/tf_static", make("TFMessage", list(links))),
        ("/camera/camera_info", make("CameraInfo", header(0, "optical"), 38, 124, "plumb_bob", *optics, 0, 0, region)),
    ]
    for time in 0, 300:
        pose = make("Pose", make("Point", time / 100, 0, 0), make("Quaternion", 0, 0, 0, 1))
        state = make("PoseWithCovariance", pose, np.zeros(36))
        twist = make("TwistWithCovariance", make("Twist", still, still), np.zeros(36))
        sent.append(("/odom", make("Odometry", header(time, "map"), "base", state, twist)))
    fields = [make("PointField", name, 4 * place, 7, 1) for place, name in enumerate(["x", "y", "z", "intensity"])]
    for time in 100, 200:
        data, image = kitti.sweep(time).view(np.uint8).ravel(), np.frombuffer(kitti.picture(time, "JPEG"), np.uint8)
        cloud = make("PointCloud2", header(time, "lidar"), 1, 900, fields, False, 16, len(data), data, True)
        sent += [
            ("/points", cloud),
            ("/camera/compressed", make("CompressedImage", header(time + 20, "optical"), "jpeg", image)),
        ]
    with Writer(path, version=9, storage_plugin=storage) as bag:
        topics = {
            topic: bag.add_connection(topic, item.__msgtype__, typestore=store) for topic, item in dict(sent).items()
        }
        for order, (topic, item) in enumerate(sent):
            bag.write(topics[topic], order, store.serialize_cdr(item, item.__msgtype__))


@pytest.mark.parametrize("log", ["MCAP", "SQLITE3", "MCAP/MCAP.mcap"])
def test_the_example_for_bags_places_each_sensor_at_its_own_time(log, tmp_path):
    from rosbags.rosbag2 import StoragePlugin

    name = log.partition("/")[0]
    write_bag(tmp_path / name, StoragePlugin[name])
    found = read(tmp_path / log, reader=str(BAGS))
    assert not found.problems
    for time, frames in zip((100, 200), found.samples[name], strict=True):
        assert (frames["LIDAR"].payload.stack([*"XYZ", "INTENSITY"]) == kitti.sweep(time)).all()
        assert frames["CAMERA"].payload.encoded == kitti.picture(time, "JPEG")
        for sensor, mount, at in ("LIDAR", kitti.LIDAR_MOUNT, time), ("CAMERA", kitti.CAMERA_MOUNT, time + 20):
            assert_allclose(
                frames[sensor].datum.pose.matrix, kitti.rigid(np.eye(3), (at / 100, 0, 0)) @ mount, atol=1e-9
            )


@pytest.mark.parametrize("write", [kitti.write_drive, pytest.param(write_nuscenes, marks=pytest.mark.exhaustive)])
def test_a_dataset_that_points_at_its_source_gives_the_records_of_a_copy(write, tmp_path):
    source, exported = write(tmp_path / "source"), {}
    for payloads in "copy", "reference":
        out = tmp_path / payloads
        told = scenebeam("convert", source, "-o", out, "--payloads", payloads, "--limit", 1, "--split", "train").out
        assert (f"--allow-root {source}" in told) == (payloads == "reference")
        scenebeam("export", out, "-o", f"{out}-records", "--layout", "samples", "--allow-root", source)
        (shard,) = tmp_path.glob(f"{payloads}-records/samples/*.parquet")
        exported[payloads] = re.sub(r"'(file|metadata)': '[^']*'", "", repr(pq.read_table(shard).to_pylist()))
    assert exported["copy"].split(", ") == exported["reference"].split(", ")
    assert not [*out.glob("*/rgb"), *out.glob("*/point_cloud")]


SHARING = """
from functools import cache
from pathlib import Path
from scenebeam.core.convert import Box3D, Lidar, Pose, Sample

CLASSES = Path({top!r}).read_text().split()

@cache
def height():
    return float(Path({cached!r}).read_text())

def read(log):
    lidar = Lidar([[len(str(log)), 0.0, 0.0]], extrinsics=Pose(z=height()))
    boxes = [Box3D(class_id=CLASSES.index("Car"), pose=Pose(x=9), length=4, width=2, height=1.5)]
    yield Sample(timestamp=100_000, pose=Pose(), sensors={{"TOP": lidar}}, boxes=boxes)
"""


def write_sharing(folder, *logs):
    """A reader that loads `classes.txt` at its top, and `height.txt` only once."""
    for log in logs:
        (folder / log).parent.mkdir(parents=True, exist_ok=True)
        (folder / log).write_text("")
    (folder / "classes.txt").write_text("Car Person")
    (folder / "height.txt").write_text("1")
    (folder / "mine.py").write_text(SHARING.format(top=str(folder / "classes.txt"), cached=str(folder / "height.txt")))
    return folder / "mine.py"


def test_a_file_that_a_reader_loads_only_once_is_an_input_of_every_log(tmp_path):
    script = write_sharing(tmp_path, "logs/a.log", "logs/b.log")
    command = "convert", tmp_path / "logs/*", "-o", tmp_path / "dgp", "--reader", script
    scenebeam(*command)
    for name, text in ("classes.txt", "Bus Car"), ("height.txt", "2.5"):
        (tmp_path / name).write_text(text)
        assert "reused from" not in scenebeam(*command).out
    options = {"split": "train", "datum_names": ["top"], "requested_annotations": ["bounding_box_3d"]}
    items = datasets.SynchronizedSceneDataset(str(tmp_path / "dgp/scene_dataset_v1.0.json"), **options)
    found = [(top["pose"].tvec[2], top["bounding_box_3d"].boxlist[0].class_id) for [[top]] in (items[0], items[1])]
    assert found == [(2.5, 2)] * 2
    assert "2 of 2 work units reused" in scenebeam(*command).out


def test_the_files_that_a_reader_imports_from_its_folder_travel_with_it_and_redo_its_logs(tmp_path):
    (tmp_path / "rig_of_test.py").write_text("def height():\n    import sizes_of_test\n    return sizes_of_test.ROOF")
    (tmp_path / "sizes_of_test.py").write_text("ROOF = 1.5")
    second = "sample(pose=Pose(), lidar={'extrinsics': Pose(z=height())})\nfrom rig_of_test import height"
    assert read_with(tmp_path, second).samples["drive"][1]["TOP"].datum.pose.z == 1.5
    command = "convert", tmp_path / "drive.log", "-o", tmp_path / "dgp", "--reader", tmp_path / "mine.py"
    scenebeam(*command)
    (tmp_path / "sizes_of_test.py").write_text("ROOF = 2.5")
    assert "reused from" not in scenebeam(*command).out

    source = pickle.loads(pickle.dumps(open_source(str(tmp_path / "drive.log"), reader=str(tmp_path / "mine.py"))))
    for path in tmp_path.glob("*.py"):  # As on a cluster's worker.
        path.unlink()
    assert source.script.module().height() == 2.5
    with pytest.raises(UsageError, match=r"No module named 'absent_package'.*install any package on every worker"):
        read_with(tmp_path, "sample()\nimport absent_package.rig")


def test_a_module_from_elsewhere_is_an_input_of_every_log_unless_it_is_installed(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/library_of_test.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    read_with(tmp_path, "sample()\nimport library_of_test")  # Python will not open its file again.
    source, recorded = open_source(str(tmp_path / "drive.log"), reader=str(tmp_path / "mine.py")), Dependencies([])
    with SourceFiles(str(tmp_path), (), Files(recorded)) as files:
        list(source.outline(source.find()[0], files, "", raise_problem).moments)
    assert str(tmp_path / "lib/library_of_test.py") in recorded.versions
    assert recorded.versions.keys().isdisjoint([np.__file__, re.__file__, convert.__file__])


def test_a_log_is_in_the_split_of_the_nearest_folder_above_it_that_names_one(tmp_path):
    script = write_sharing(tmp_path, "logs/val/monday/a.log", "logs/val/test/a.log", "logs/other/monday/a.log")
    scenes = open_source(str(tmp_path / "logs/*/*/*"), reader=str(script)).find()
    splits = {scene.name: scene.split for scene in scenes}
    assert splits == {"val/monday/a": "val", "val/test/a": "test", "other/monday/a": "train"}


def test_an_audit_of_several_datasets_excludes_none_for_having_other_classes(tmp_path):
    script = write_sharing(tmp_path, "a.log", "bb.log")
    for name, classes in ("a", "Car Person"), ("bb", "Bus Car"):
        (tmp_path / "classes.txt").write_text(classes)
        scenebeam("convert", tmp_path / f"{name}.log", "-o", tmp_path / "data" / name, "--reader", script)
    source, audit, out = tmp_path / "data/*/scene_dataset*.json", tmp_path / "audit", tmp_path / "records"
    scenebeam("audit", source, "-o", audit)
    command = "export", source, "-o", out, "--layout", "samples", "--exclude", audit
    assert "--classes" in scenebeam(*command, expect=None).err
    assert "Dropped the labels of 1 class: Bus" in scenebeam(*command, "--classes", "Person,Car").out
    found = {item["scene"]: list(item["top"]["bounding_box_3d"]["contiguous_id"]) for item in datasets.open_export(out)}
    assert found == {"a/a": [2], "bb/bb": [2]}


def test_a_log_that_fails_after_its_first_sample_counts_as_a_scene(tmp_path):
    read_with(tmp_path, "1 / 0")
    command = "convert", tmp_path / "drive.log", "-o", tmp_path / "dgp", "--reader", tmp_path / "mine.py"
    told = scenebeam(*command, "--on-error", "skip").out
    assert "convert: 1 scene, 1 sample;" in told
    assert "Skipped 1 bad item" in told
    assert list(manifest(tmp_path / "dgp")["inputs"]) == ["drive"]


@pytest.mark.parametrize(("yaw", "is_told"), [(-12.5, False), (12.6, True), (-90, True)])
def test_a_yaw_of_over_two_turns_is_kept_and_the_summary_says_that_it_must_be_in_radians(yaw, is_told, tmp_path):
    found = read_with(tmp_path, f"sample(boxes=[box(pose=Pose.turned({yaw}) @ Pose(x=1))])")
    (box,) = found.samples["drive"][1]["TOP"].boxes()
    assert_allclose(box.pose.position, (np.cos(yaw), np.sin(yaw), 0), atol=1e-12)
    assert not found.problems
    assert ["takes radians" in note for note in found.outlines["drive"].notes] == [True] * is_told
