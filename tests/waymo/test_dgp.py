"""DGP scenes as tracks and people, against arithmetic."""

import json

import numpy as np
import pytest

from scenebeam.core.dgp.kinds import KINDS
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.selection import SceneRef
from scenebeam.core.errors import DataError, UsageError
from scenebeam.core.model.labels import LabelFile, Ontology, OntologyClass
from scenebeam.core.waymo.occupancy import AgentType, constant_velocity, render
from scenebeam.core.waymo.scenes import DgpOptions, WaymoScene, camera_keypoints, scene_people, scene_tracks
from support.shared import shared
from support.waymo_scenes import HERE, START, passing_car, pose, turning_ego, write_scene

ONE_HERTZ = range(10)
RIGHT_SIDE = np.s_[:, :, 160:]


def opened(path, name="town/drive", **options):
    groups = tuple(map(str, path.parent.glob("agents_*.json")))
    ref = SceneRef(name, str(path), str(path.parent), root=str(path.parent), agent_groups=groups)
    return WaymoScene(Scene(ref), DgpOptions(**options))


def assert_passing_car(truth):
    """3.2 cells a metre: the car is 16 x 8 cells, 48 to the right, 32 ahead, and gains 16 a second."""
    occupied = np.zeros((8, 256, 256, 1), np.uint8)
    for k in range(8):
        row = 192 - 32 - 16 * (k + 1)
        occupied[k, row - 8 : row + 9, 176 - 4 : 176 + 5] = 1
    assert np.array_equal(truth.observed_occupancy[RIGHT_SIDE], occupied[RIGHT_SIDE])
    assert np.array_equal(truth.flow[RIGHT_SIDE], (occupied * [0, 16])[RIGHT_SIDE])
    assert not truth.occluded_occupancy.any()


def test_a_car_on_a_known_path_and_a_turning_ego_car_far_from_the_origin(tmp_path):
    truth = render(scene_tracks(opened(write_scene(tmp_path))))
    assert_passing_car(truth)

    def cell(seconds):
        ahead, left = 20 * np.sin(seconds / 8), 20 * (1 - np.cos(seconds / 8))
        return np.array([128 - 3.2 * left, 192 - 3.2 * ahead])

    for k in range(8):
        rows, columns = np.nonzero(truth.observed_occupancy[k, :, :160, 0])
        assert [columns.mean(), rows.mean()] == pytest.approx(cell(k + 1), abs=0.5)
        assert truth.flow[k, rows, columns].mean(axis=0) == pytest.approx(cell(k) - cell(k + 1), abs=0.3)
        (a, b), (_, d) = np.cov(rows, columns)
        assert np.arctan2(2 * b, a - d) / 2 == pytest.approx((k + 1) / 8, abs=0.03)


@pytest.mark.parametrize(
    "scene",
    [
        {"seconds": ONE_HERTZ},
        {"seconds": [0, 0.33, 0.9, 1, 1.5, 2, 2.04, 3, 4, 4.5, 5, 6, 7, 8, 9, 12][::-1]},
        {"seconds": ONE_HERTZ, "agents": True},
    ],
    ids=["1 Hz", "uneven and reversed", "agent tracks"],
)
def test_samples_are_chosen_by_time(tmp_path, scene):
    assert_passing_car(render(scene_tracks(opened(write_scene(tmp_path, **scene)))))


def test_constant_velocity_reads_no_future(tmp_path):
    tracks = scene_tracks(opened(write_scene(tmp_path, [0, 0.5, 0.8, 1])), future=False)
    assert np.hypot(tracks.velocity_x[:, 10], tracks.velocity_y[:, 10]) == pytest.approx([2.5, 5], abs=1e-3)
    assert_passing_car(render(constant_velocity(tracks)))


def test_constant_velocity_needs_a_history(tmp_path):
    with pytest.raises(DataError, match="nothing has a velocity"):
        scene_tracks(opened(write_scene(tmp_path, range(2)), current_time=0), future=False)


def test_a_fast_clock_is_refused_until_it_is_scaled(tmp_path):
    path = write_scene(tmp_path, ONE_HERTZ, clock=10)
    with pytest.raises(DataError, match=r"year 2477.*--time-scale \(0\.1 for DDAD\)"):
        scene_tracks(opened(path))
    assert opened(path, time_scale=0.1).times[1] == START + 1_000_000
    assert_passing_car(render(scene_tracks(opened(path, time_scale=0.1))))


def test_real_boxes_and_real_agents_give_the_same_tracks():
    (path,) = shared("dgp/data/test_scene/scene_02").glob("scene_*.json")
    source = opened(path, time_scale=0.1, current_time=0.2)
    boxes, agents = scene_tracks(source, future=False), scene_tracks(source, future=False, agents=True)
    assert boxes.valid[:, 8:11].sum() == agents.valid.sum() > 30
    assert np.sort(boxes.x[boxes.valid]) == pytest.approx(np.sort(agents.x[agents.valid]), abs=1e-3)
    assert source.classes["Car"] == "vehicle"


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        ({"seconds": range(6)}, r"too short: it spans 5\.0 s, and a scenario needs 9\.0 s"),
        ({"seconds": [0, 1, 2, 3, 4.1, 5, 6, 7, 8, 9]}, r"no sample within 50 ms of the waypoint at \+3 s"),
        ({"boxes": lambda time: None if time == 5 else []}, r"sample 5, at \+4 s, has no 3D box labels"),
        ({"boxes": lambda time: None}, "has no 3D boxes"),
        ({"boxes": lambda time: passing_car(0) + passing_car(1)}, "instance id 7 to several boxes"),
        ({"boxes": lambda time: [(1, 9, HERE, (9, 3, 3))]}, r"none of its classes is known \(Lorry\).*--class-map"),
        ({"boxes": lambda time: [(0, 3, HERE, (4, 2, 1))]}, "a Car with the instance id 0, which means none"),
        ({"seconds": [0, 0, 9]}, "the same time"),
    ],
)
def test_scenes_that_cannot_give_a_true_scenario_are_refused(tmp_path, scene, message):
    with pytest.raises(DataError, match=message):
        scene_tracks(opened(write_scene(tmp_path, **{"seconds": ONE_HERTZ} | scene)))


def test_a_car_that_arrives_after_the_present_is_occluded(tmp_path):
    path = write_scene(tmp_path, ONE_HERTZ, lambda time: passing_car(time) if time > 2 else [])
    truth = render(scene_tracks(opened(path)))
    assert truth.occluded_occupancy.sum(axis=(1, 2, 3)).tolist() == [0] + [17 * 9] * 7
    assert not truth.flow[1, :, 160:].any()


def test_boxes_that_are_not_drawn_need_no_id(tmp_path):
    people = [(0, 5, HERE @ pose(x), (1, 1, 2)) for x in (5, 9)]
    tracks = scene_tracks(opened(write_scene(tmp_path, ONE_HERTZ, lambda time: people + passing_car(time))))
    assert tracks.type.tolist() == [1, 1]
    assert_passing_car(render(tracks))


def test_the_class_map_and_the_ego_box_apply(tmp_path):
    path = write_scene(tmp_path, ONE_HERTZ, lambda time: [(1, 9, HERE, (9, 3, 3)), *passing_car(time)])
    tracks = scene_tracks(opened(path, class_map={"LORRY": "Vehicle", "car": "ignore"}, ego_box=(4, 2, 1.5)))
    assert tracks.type.tolist() == [1, 1, 4]
    assert (tracks.length[0, 10], np.hypot(tracks.x[1, 10], tracks.y[1, 10])) == pytest.approx((4, 1.5))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (AgentType.VEHICLE, "Car Bus/RV/Caravan Towed_Object SchoolBus vehicle.bus.rigid Motorcycle TYPE_VEHICLE"),
        (AgentType.PEDESTRIAN, "Person human.pedestrian.adult"),
        (AgentType.CYCLIST, "Bicycle Bicyclist vehicle.bicycle"),
        (AgentType.OTHER, "OwnCar(EgoCar) Train"),
        (None, "BusStop TrafficCone"),
    ],
)
def test_common_class_names_need_no_map(kind, names):
    for name in names.split():
        assert DgpOptions().agent_type(Ontology([OntologyClass(0, name, True, "", (0, 0, 0))]), 0) == kind, name


@pytest.mark.parametrize(
    "options", [{"time_scale": 0}, {"ego_box": (4, -1, 0)}, {"class_map": {"a": "boat"}}, {"joint_map": {"a": "toe"}}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        DgpOptions(**options)


def test_a_scene_is_known_by_its_folder_or_its_waymo_name(tmp_path):
    assert opened(write_scene(tmp_path, [0], name="Monday")).id == "town_drive"
    assert opened(write_scene(tmp_path, [0], name="637f20cafde22ff8")).id == "637f20cafde22ff8"


def standing(time):
    places = {11: (4, 2), 12: (8, -3), 13: (20, 0)}
    return [(n, 5, turning_ego(time) @ pose(*place, 0.9, yaw=0.5), (1, 0.8, 1.8)) for n, place in places.items()]


def joints(time):
    return [
        ("11", 1, (4.1, 2, 1.7), {}),
        ("11", 2, (4, 2.3, 1), {"Occluded": "True"}),
        ("11", 3, (4, 2, 1.7), {}),
        ("anonymous", 4, (8, -3, 1.6), {"occluded": "false"}),
        ("boxless", 1, (0, 9, 1.5), {}),
    ]


def test_key_points_become_people_in_the_vehicle_frame(tmp_path):
    path = write_scene(tmp_path, [0, 1], standing, lambda time: joints(time) if time else None)
    source = opened(path, joint_map={"kopf": "head_center"})
    (_, unlabelled), (time, people) = scene_people(source)
    assert (unlabelled, time) == (None, START + 1_000_000)
    assert np.argwhere(people.visibility).tolist() == [[0, 0], [0, 5], [1, 13], [2, 0]]
    assert people.visibility[people.visibility > 0].tolist() == [2, 1, 2, 2]
    places = [[4.1, 2, 1.7], [4, 2.3, 1], [8, -3, 1.6], [0, 9, 1.5]]
    assert people.locations[people.visibility > 0] == pytest.approx(np.array(places))
    boxes = [[4, 2, 0.9, 1, 0.8, 1.8, 0.5], [8, -3, 0.9, 1, 0.8, 1.8, 0.5], [np.nan] * 7]
    assert people.boxes == pytest.approx(np.array(boxes), abs=1e-6, nan_ok=True)
    assert source.classes == {"Nose": "joint", "leftWrist": "joint", "Kopf": "joint", "left_eye": "ignored"}

    _, (_, truth) = scene_people(source, as_truth=True)
    boxes = [[0, 9, 1.5, 0.2, 0.2, 0.2, 0], [20, 0, 0.9, 1, 0.8, 1.8, 0.5]]
    assert truth.boxes[2:] == pytest.approx(np.array(boxes), abs=1e-6)
    assert not truth.visibility[3].any()


def test_the_key_0_owns_no_box_for_lacking_an_id(tmp_path):
    def anonymous(time):
        return [(0, *rest) for _, *rest in standing(time)]

    path = write_scene(tmp_path, [0], anonymous, lambda _: [("0", 1, (8, -3, 1.6), {})])
    ((_, truth),) = scene_people(opened(path), as_truth=True)
    assert truth.boxes[:, :2] == pytest.approx(np.array([[8, -3], [4, 2], [20, 0]]), abs=1e-6)


def test_a_scene_that_is_named_after_waymo_s_file_has_its_segment_s_name(tmp_path):
    segment = "1234567890123456789_100_000_120_000"
    file = f"segment-{segment}_with_camera_labels"
    assert (
        opened(write_scene(tmp_path, [0], name=file)).id
        == opened(write_scene(tmp_path, [0]), f"a/{file}").id
        == segment
    )


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([("", 1, (0, 0, 0), {}), ("", 1, (1, 1, 1), {})], "two Nose points with the key ''"),
        ([("1", 1, (0, 0, 0), {"occluded": "partly"})], "'partly', not true or false"),
    ],
)
def test_ambiguous_key_points_are_refused(tmp_path, points, message):
    with pytest.raises(DataError, match=message):
        list(scene_people(opened(write_scene(tmp_path, [0], standing, lambda _: points))))


def test_image_key_points_become_camera_keypoints():
    points = [{"class_id": 1, "key": "7", "point": {"x": 30, "y": 40}, "attributes": {"occluded": "1"}}]
    ontology = Ontology([OntologyClass(1, "forehead", True, "", (0, 0, 0))])
    file = LabelFile("a.json", json.dumps({"annotations": points}).encode(), ontology, None, [])
    (keypoint,) = camera_keypoints(KINDS["key_point_2d"].load(file, None))["7"].keypoint
    at = keypoint.keypoint_2d
    assert (keypoint.type, at.location_px.x, at.location_px.y, at.visibility.is_occluded) == (19, 30, 40, True)
