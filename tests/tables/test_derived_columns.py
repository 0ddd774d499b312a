"""The columns that no file holds: where a box is for the vehicle, which row counts, and how fast things go."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from scenebeam.core.datasets import open_export
from scenebeam.core.dgp.reader import read_samples
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.dgp.tracks import BoxVelocities
from scenebeam.core.model.objects import Box3D
from scenebeam.core.model.pose import Pose
from support import tiny
from support.datasets import editing
from support.jobs import rows, scenebeam
from support.shared import shared

LEFT = {"qw": math.sqrt(0.5), "qz": math.sqrt(0.5)}
CAMERA_AXES = {"qw": 0.5, "qx": -0.5, "qy": 0.5, "qz": -0.5}


def pose(x=0, y=0, z=0, rotation=None, **fields):
    return {"translation": {"x": x, "y": y, "z": z}, "rotation": rotation or {"qw": 1}, **fields}


def sample(number, driven):
    """The vehicle is `driven` metres along x. Its lidar is 2 m up and looks left, and its camera is 1 m ahead.

    One car is 10 m ahead and 3 m to the left, and heads left. The lidar also has two boxes without an id.
    """
    in_lidar = [tiny.box(7, at=(3, -10, -1)), tiny.box(0, at=(20, 0, 0)), tiny.box(0, at=(30, 0, 0))]
    in_camera = tiny.box(7, at=(-3, -1, 9), rotation={"qw": 0, "qy": 1})
    lidar, camera = pose(driven, 0, 2, LEFT, reference_coordinate_system="odom"), pose(driven + 1, 0, 0, CAMERA_AXES)
    return [
        tiny.datum("top", "point_cloud", labels=tiny.boxes(f"top/{number}.json", *in_lidar), pose=lidar),
        tiny.datum("front", labels=tiny.boxes(f"front/{number}.json", in_camera), pose=camera),
    ]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    folder = tiny.scene(tmp_path_factory.mktemp("derived") / "scene", *map(sample, range(4), (0, 1, 4, 9)))
    rig = {"names": ["top", "front"], "extrinsics": [pose(0, 0, 2, LEFT), pose(1, 0, 0, CAMERA_AXES)]}
    tiny.put(folder / "calibration/rig.json", rig)
    with editing(folder / "scene.json") as scene:
        for listed in scene["samples"]:
            listed["calibration_key"] = "rig"
    scenebeam("index", folder, "-o", folder.parent / "index", "--unit-size", "1KB", "--time-scale", "1")
    return folder.parent / "index"


def test_both_sensors_put_the_car_at_one_place_for_the_vehicle(index):
    found = rows(index, "bounding_box_3d", where="sample = 2 and instance_id = 7")
    assert [(row["file"], row["counts"]) for row in found] == [("front/2.json", False), ("top/2.json", True)]
    assert [[row[f"vehicle_{axis}"] for axis in "xyz"] for row in found] == [pytest.approx([10, 3, 1])] * 2
    assert [row["yaw"] for row in found] == pytest.approx([math.pi / 2, 0])


def test_boxes_without_an_id_each_count_and_make_no_track(index):
    assert rows(index, "bounding_box_3d", "count(*) as n", "counts") == [{"n": 4 * 3}]
    assert rows(index, "tracks", "instance_id, count") == [{"instance_id": 7, "count": 4}]


def test_samples_have_the_vehicles_pose_and_speed(index):
    found = rows(index, "samples", "sample, pose_x, pose_z, pose_qw, speed")
    expected = [(0, 0, 0, 1, 1), (1, 1, 0, 1, 2), (2, 4, 0, 1, 4), (3, 9, 0, 1, 5)]
    assert [list(row.values()) for row in found] == [pytest.approx(values) for values in expected]


def test_a_box_has_the_velocity_of_its_track_along_each_sensor_s_axes(index):
    """The car keeps pace with the vehicle. Across a box the step is 2 s, and at the ends 1 s."""
    found = rows(index, "bounding_box_3d", "sensor, sample, velocity_x, velocity_y, velocity_z", "instance_id = 7")
    speeds = [1, 2, 4, 5]
    expected = [(0, 0, speed) for speed in speeds] + [(0, -speed, 0) for speed in speeds]
    assert [list(row.values())[2:] for row in found] == [pytest.approx(values) for values in expected]
    assert rows(index, "bounding_box_3d", "distinct velocity_x", "instance_id = 0") == [{"velocity_x": None}]


@pytest.mark.parametrize("options", [("frames", "parquet"), ("samples", "tfrecord")])
def test_a_record_has_the_columns_of_the_table_whatever_else_is_chosen(index, out, options):
    chosen = "--sensors", "front", "--every", 2, "--classes", "Person,Car", "--time-scale", 1, "--unit-size", "1KB"
    chosen += "--ignore-raw-datum", "image"
    scenebeam("export", index.parent / "scene", "-o", out, "--layout", options[0], "--format", options[1], *chosen)
    found = open_export(out).frame("scene", 2, "front")["bounding_box_3d"]
    (row,) = rows(index, "bounding_box_3d", "* exclude (timestamp)", "sample = 2 and sensor = 'front'")
    assert row.keys() - found.keys() == {"split", "scene", "sample", "sensor", "sensor_type", "object"}
    changed = {"class_id": 2, "contiguous_id": 2, "counts": True, "attributes": {}}
    assert {name: values[0] for name, values in found.items()} == {name: (row | changed)[name] for name in found}


def test_the_source_s_velocity_wins_and_a_track_is_followed_over_short_gaps_only(tmp_path, out):
    """Samples are a second apart, and sample 2 is excluded. Each box is 3 m further on in each."""
    seen = {1: (0, 1, 2, 3), 2: (0, 3), 3: (1, 3, 4), 4: (0, 1)}
    stated = Box3D(pose=Pose.turned(math.pi / 2), length=1, width=1, height=1).with_velocity((5, 6, 7)).attributes

    def boxes(n):
        listed = [tiny.box(id_, at=(3 * n + 99 * (n == 2), 0, 0), rotation=LEFT) for id_ in seen if n in seen[id_]]
        return [box | {"attributes": stated} if box["instance_id"] == 4 else box for box in listed]

    samples = (
        [tiny.datum("top", "point_cloud", labels=tiny.boxes(f"{n}.json", *boxes(n)), pose=pose())] for n in range(5)
    )
    (tmp_path / "bad.csv").write_text("scene,sample\nscene,2\n")
    scene = tiny.scene(tmp_path / "scene", *samples)
    scenebeam("index", scene, "-o", out, "--time-scale", 1, "--exclude", tmp_path / "bad.csv")
    found = rows(out, "bounding_box_3d", "instance_id, sample, round(velocity_x, 9), round(velocity_z, 9)")
    expected = [(3, 0), (3, 0), (None, None)] + [(None, None)] * 2 + [(None, None), (3, 0), (3, 0)] + [(5, 7)] * 2
    assert [tuple(row.values())[2:] for row in found] == expected


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 30))])
def test_velocities_are_those_of_a_plain_search_wherever_the_work_starts(tmp_path, seed):
    """Objects come and go over 60 samples. A few share their id with another box, and a few times are far off."""
    random, count = np.random.default_rng(seed), 60
    times = np.cumsum(random.integers(1, 9, count)) * 100_000 + 20_000_000 * (random.random(count) < 0.05)
    ids = [random.integers(0, 9, random.integers(0, 6)).tolist() for _ in range(count)]
    places = [random.normal(size=len(listed)).tolist() for listed in ids]

    def lidar(n):
        boxes = (tiny.box(id_, at=(x, 0, 0)) for id_, x in zip(ids[n], places[n], strict=True))
        return [tiny.datum("top", "point_cloud", labels=tiny.boxes(f"{n}.json", *boxes), pose=pose())]

    def neighbour(n, id_, step):
        for other in range(n + step, count if step > 0 else -1, step):
            if abs(times[other] - times[n]) > 3_000_000:
                break
            if ids[other].count(id_) == 1:
                return other
        return n

    def expected(n, id_):
        first, last = neighbour(n, id_, -1), neighbour(n, id_, 1)
        seconds = (times[last] - times[first]) * 1e-6
        if not id_ or ids[n].count(id_) > 1 or not 0 < seconds <= (1.5 if n in (first, last) else 3):
            return math.nan
        return (places[last][ids[last].index(id_)] - places[first][ids[first].index(id_)]) / seconds

    file = tiny.scene(tmp_path, *map(lidar, range(count))) / "scene.json"
    with editing(file) as stored:
        for datum, time in zip(stored["data"], times.tolist(), strict=True):
            datum["id"]["timestamp"] = (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)).isoformat()
    for start, step in (0, 1), (17, 1), (5, 40):
        scene = Scene(find_scenes(Source(str(file))).scenes[0])
        velocities = BoxVelocities(scene)
        for _, (frame,) in read_samples(scene, range(start, count, step), Selection(), lambda _: False):
            n, found = frame.datum.sample, velocities.of(frame.datum, frame.labels[0])
            np.testing.assert_allclose(found[:, 0], [expected(n, id_) for id_ in ids[n]], rtol=1e-12)


def test_autolabels_have_a_numeric_score(tmp_path, out):
    guesses = [tiny.box(0) | {"attributes": found} for found in ({"score": "2.5e-1"}, {"score": "high"}, {})]
    scene = tiny.scene(tmp_path / "scene", [tiny.datum("front")])
    tiny.scene(scene / "autolabels/net", [tiny.datum("front", labels=tiny.boxes("a.json", *guesses))])
    scenebeam("index", scene, "-o", out / "index")
    assert [row["score"] for row in rows(out / "index", "autolabel_bounding_box_3d", "object, score")] == [
        0.25,
        None,
        None,
    ]
    scenebeam("export", scene, "-o", out / "frames", "--layout", "frames", "--ignore-raw-datum", "image")
    for name in ("index", "frames"):
        np.testing.assert_array_equal(
            open_export(out / name)[0]["net/bounding_box_3d"]["score"], [0.25, np.nan, np.nan]
        )


def test_a_wrong_clock_gives_no_speed_until_it_is_corrected(index, out):
    """The scene is dated 2464, as DDAD's are."""
    source = index.parent / "scene"
    assert "null in 1 scene with impossible dates" in scenebeam("index", source, "-o", out).out
    assert rows(out, "samples", "distinct speed") == [{"speed": None}]
    assert rows(out, "bounding_box_3d", "count(velocity_x) as known") == [{"known": 0}]
    assert "impossible" not in scenebeam("index", source, "-o", out, "--time-scale", "0.1").out
    assert [row["speed"] for row in rows(out, "samples", "sample, speed")] == pytest.approx([10, 20, 40, 50])


@pytest.mark.parametrize(
    ("year", "dates", "speed"), [(2020, "", 2), (1970, "", None), (2101, "", None), (1970, "not real", 2)]
)
def test_a_clock_is_believed_if_its_dates_are_possible_or_are_said_not_to_be_real(tmp_path, year, dates, speed):
    samples = ([tiny.datum("top", "point_cloud", pose=pose(x))] for x in (0, 2))
    file = tiny.scene(tmp_path, *samples, metadata={"source": {"attributes": {"dates": dates}}}) / "scene.json"
    file.write_text(file.read_text().replace("2464", str(year)))
    assert Scene(find_scenes(Source(str(file))).scenes[0]).speed(0) == speed


def test_a_datum_names_the_frame_of_its_pose(index):
    found = rows(index, "datums", "distinct sensor, pose_frame")
    assert found == [{"sensor": "front", "pose_frame": None}, {"sensor": "top", "pose_frame": "odom"}]


def test_the_real_boxes_count_once(out):
    scenebeam("index", shared("dgp/data/test_scene"), "-o", out)
    assert rows(out, "bounding_box_3d", "count(*) as naive, count_if(counts) as once") == [{"naive": 1046, "once": 650}]


def test_a_number_that_parallel_domain_gave_to_images_has_no_classes(tmp_path, out):
    scene = tiny.scene(tmp_path / "scene", [tiny.datum("front", labels={10: ("normals.png", b"pixels")})])
    scenebeam("index", scene, "-o", out)
    assert rows(out, "ontologies") == []
    assert rows(out, "surface_normals_2d", "file") == [{"file": "normals.png"}]
