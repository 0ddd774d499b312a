"""Inputs on which a check must speak or keep silent, with every number known."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from scenebeam.core.audit.checks.labels import ranges_of
from support import datasets, tiny
from support.audits import audit_steps
from support.encode import npz
from support.subtle import findings_in


def lidar(sample, boxes, x=0.0):
    cloud = f"{sample}.npz", npz(data=np.eye(3) + sample)
    pose = {"translation": {"x": 100 + x}, "rotation": {"qw": 1}}
    return tiny.datum("LIDAR", "point_cloud", cloud, tiny.boxes(f"{sample}.json", *boxes), pose=pose)


def ontology(*names):
    return {"items": [{"id": number, "name": name, "isthing": True} for number, name in enumerate(names)]}


def found(root, check):
    return [item for item in findings_in(root) if item.check == check]


@pytest.mark.parametrize(
    ("plain", "names"),
    [
        ("Car", "vehicle.car REGULAR_VEHICLE"),
        ("Truck", "vehicle.truck vehicle.bus.bendy vehicle.emergency.ambulance BOX_TRUCK SCHOOL_BUS LARGE_VEHICLE"),
        ("Person", "human.pedestrian.adult human.pedestrian.construction_worker PEDESTRIAN Person_sitting"),
        ("Bicycle", "vehicle.bicycle vehicle.motorcycle MOTORCYCLIST TYPE_CYCLIST"),
        ("Sign", "static_object.bicycle_rack movable_object.barrier MOBILE_PEDESTRIAN_CROSSING_SIGN TRUCK_CAB"),
    ],
)
def test_other_datasets_names_have_the_size_of_their_class(plain, names):
    assert {ranges_of(name) for name in names.split()} == {ranges_of(plain)}
    assert (ranges_of(plain) is None) == (plain == "Sign")


def test_a_40_cm_car_is_found_under_its_nuscenes_name_even_if_all_are_so(tmp_path):
    tiny.scene(tmp_path, [lidar(0, [tiny.box(1, size=(0.4, 0.18, 0.15))])], ontology=ontology("vehicle.car"))
    assert [item.examples[0].value for item in found(tmp_path, "box-size")] == [0.4]


def test_only_a_vehicle_is_too_wide_for_its_length(tmp_path):
    boxes = [tiny.box(n + 1, n, (9 * n, 0, 0), (1.8, 4, 1.5)) for n in range(2)] + [tiny.box(3, size=(1.5, 2, 1.5))]
    tiny.scene(tmp_path, [lidar(0, boxes)], ontology=ontology("REGULAR_VEHICLE", "movable_object.barrier"))
    assert [(item.count, item.examples[0].object) for item in found(tmp_path, "wider-than-long")] == [(1, "1")]


def test_identity_extrinsics_are_not_judged(plain, out):
    for path in plain.glob("*/calibration/*.json"):
        with datasets.editing(path) as message:
            message["extrinsics"] = [{"rotation": {"qw": 1}}] * len(message["names"])
    audited = audit_steps(plain, out)
    assert audited["findings"] == []
    assert {"extrinsics-mismatch", "camera-direction", "vehicle-on-its-side"} <= audited["selection"][
        "not_judged"
    ].keys()


@pytest.mark.parametrize(
    ("yaw", "pitch", "roll", "place", "inverted_roll"),
    [
        (0, 0, 0, (1.7, 0, 1.5), 90),
        (0, 0, 0, (0, 0, 0), 90),
        (0, -10, 0, (0.3, 0, -0.1), 90),
        (55, 0, 0, (1.5, 0.5, 1.5), 145),
        (-55, 0, 0, (1.5, -0.5, 1.5), 35),
        (180, 0, 0, (1.1, 0, 1.5), 90),
        (0, 0, 90, (1.7, 0, 1.5), None),
        (-90, 0, 90, (1.3, -0.3, 1.5), None),
        (-90, 0, 180, (1.3, 0, 1.5), None),
        (-90, -30, 0, (2, -1, 1), None),
    ],
    ids=str,
)
def test_inverted_extrinsics_are_named_and_portrait_is_not(yaw, pitch, roll, place, inverted_roll, tmp_path):
    """An upright camera's inverse is rolled by 90° more than the camera's yaw."""

    def said(turn, place):
        mount = {"rotation": dict(zip(("qx", "qy", "qz", "qw"), turn.as_quat().tolist(), strict=True))}
        mount["translation"] = dict(zip("xyz", map(float, place), strict=True))
        tiny.put(tmp_path / "calibration/c.json", {"names": ["CAM"], "intrinsics": [{}], "extrinsics": [mount]})
        return [item.examples[0] for item in found(tmp_path, "camera-direction")]

    tiny.scene(tmp_path, [tiny.datum("CAM")])
    with datasets.editing(tmp_path / "scene.json") as message:
        message["samples"][0]["calibration_key"] = "c"
    forwards = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
    turn = Rotation.from_euler("ZYX", [yaw, -pitch, roll], degrees=True) * forwards
    assert said(turn, place) == []
    if inverted_roll:
        (hit,) = said(turn.inv(), -turn.inv().apply(place))
        assert hit.value == pytest.approx(inverted_roll) and "extrinsics are probably inverted" in hit.message


@pytest.mark.parametrize("heading", [30, 90, 140, -110])
@pytest.mark.parametrize(("speed", "turning"), [(5, 0), (-3, 0), (4, 0.4)], ids=["straight", "reversing", "turning"])
def test_inverted_poses_are_named_and_turning_and_reversing_are_not(heading, speed, turning, tmp_path):
    """The inverse of a straight drive slides at the angle between its heading and the world's x axis."""
    yaws = np.radians(heading) + turning * np.arange(5)
    middles = yaws[:-1] + turning / 2
    places = np.cumsum([(300, -200, 0), *(speed * np.array([np.cos(a), np.sin(a), 0]) for a in middles)], axis=0)
    turns = Rotation.from_euler("z", yaws[:, None])

    def said(turns, places):
        def datum(number):
            pose = {"rotation": dict(zip(("qx", "qy", "qz", "qw"), turns[number].as_quat().tolist(), strict=True))}
            pose["translation"] = dict(zip("xyz", (places[number] + (0, 0, 2)).tolist(), strict=True))
            return [tiny.datum("LIDAR", "point_cloud", (f"{number}.npz", npz(data=np.eye(3) + number)), pose=pose)]

        tiny.scene(tmp_path, *map(datum, range(5)))
        mount = {"translation": {"z": 2}, "rotation": {"qw": 1}}
        tiny.put(tmp_path / "calibration/c.json", {"names": ["LIDAR"], "intrinsics": [{}], "extrinsics": [mount]})
        with datasets.editing(tmp_path / "scene.json") as message:
            for sample in message["samples"]:
                sample["calibration_key"] = "c"
        return [item.examples[0] for item in found(tmp_path, "inverted-poses")]

    assert said(turns, places) == []
    (hit,) = said(turns.inv(), -turns.inv().apply(places))
    assert "poses are probably inverted" in hit.message
    assert turning or hit.value == pytest.approx(min(abs(heading), 180 - abs(heading)))


@pytest.mark.parametrize(
    ("steps", "is_frozen"),
    [
        ([(-3, 0)] * 6, True),
        ([(-3, 0)] * 5 + [(1, 0), (-7, 0)], True),
        ([(3, 0), (-3, 0)] * 3, False),
        ([(-3 - n / 4, 0) for n in range(6)], False),
        ([(3, 0)] * 6, False),
        ([(0, 3)] * 6, False),
    ],
    ids=["parked cars", "and traffic", "two-way traffic", "oncoming", "an overtaking column", "a crossing column"],
)
def test_a_pose_is_frozen_if_the_scenery_moves_and_not_if_traffic_does(steps, is_frozen, tmp_path):
    def cars(sample):
        places = [(10 + 7 * n + sample * x, 4 * (-1) ** n + sample * y, 0) for n, (x, y) in enumerate(steps)]
        return [tiny.box(n + 1, at=place) for n, place in enumerate(places)]

    tiny.scene(tmp_path, *([lidar(sample, cars(sample))] for sample in range(3)))
    assert bool(found(tmp_path, "frozen-pose")) == is_frozen


def drives(root, mixes, samples=3):
    """A scene for each mix, which gives the number of parked cars, of people and of vans."""
    for number, mix in enumerate(mixes):
        classes = [class_id for class_id, count in enumerate(mix) for _ in range(count)]
        boxes = [tiny.box(n + 1, class_id, (9 * n, 0, 0)) for n, class_id in enumerate(classes)]
        frames = ([lidar(sample, boxes)] for sample in range(samples))
        tiny.scene(root / f"s{number:02d}", *frames, ontology=ontology("Car", "Person", "Van"))
    paths = [f"s{number:02d}/scene.json" for number in range(len(mixes))]
    tiny.put(root / datasets.INDEX, {"scene_splits": {"0": {"filenames": paths}}})
    return root


@pytest.mark.parametrize(
    ("usual", "odd", "is_lost"),
    [
        ((12, 4, 0), [(0, 4, 0)], True),
        ((12, 4, 0), [(0, 15, 0)], False),
        ((3, 0, 1), [(3, 0, 0)] * 3, False),
        ((18, 0, 2), [(18, 0, 0)] * 3, True),
    ],
    ids=["cars were dropped", "a pedestrian street", "three drives without their one van", "vans were dropped"],
)
def test_a_class_is_lost_if_many_tracks_are_due_and_nothing_takes_their_place(usual, odd, is_lost, tmp_path):
    lost = found(drives(tmp_path, [usual] * 2 + odd + [usual] * 2), "class-lost")
    assert sorted(item.scene for item in lost) == [f"s{2 + n:02d}" for n in range(len(odd) * is_lost)]
