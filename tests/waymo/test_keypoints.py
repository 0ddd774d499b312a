"""People, matching and keypoint metrics, against the official package's results and against arithmetic."""

import math

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict

from scenebeam.core.errors import DataError
from scenebeam.core.waymo.keypoint_metrics import Tally, match, score_frame, score_pairs
from scenebeam.core.waymo.messages import PoseEstimationSubmission
from scenebeam.core.waymo.people import SLOTS, People
from support.waymo import expected, expected_json, laser_frames, official_names


def named(tally):
    return official_names(MessageToDict(tally.metrics(), preserving_proto_field_name=True))


def rows(people, chosen):
    return People(people.locations[chosen], people.visibility[chosen], people.boxes[chosen])


def test_slots_are_in_waymo_s_order():
    assert list(SLOTS) == expected_json("keypoints/laser_frames.json")["keypoint_order"]


def test_every_frame_is_matched_as_waymo_matches_it():
    for frame, truth, predicted in laser_frames():
        official = frame["expected"]
        assert match(truth, predicted) == sorted(map(tuple, official["scored_pairs"] + official["ignored_pairs"]))
        assert named(score_frame(truth, predicted))["PEM/ALL"] == pytest.approx(official["pem"], abs=1e-5)


@pytest.mark.parametrize("order", [1, -1])
def test_pooled_metrics_match_waymo_s_in_any_order(order):
    tallies = [score_frame(truth, predicted) for _, truth, predicted in laser_frames()]
    official = expected_json("keypoints/laser_metrics.json")["all_rows"]
    assert named(sum(tallies[::order], Tally())) == pytest.approx(official, abs=1e-5)


def test_metrics_of_matched_pairs_alone_match_waymo_s():
    tally = Tally()
    for frame, truth, predicted in laser_frames():
        true_rows, predicted_rows = np.array(frame["expected"]["scored_pairs"], int).reshape(-1, 2).T
        tally += score_pairs(rows(truth, true_rows), rows(predicted, predicted_rows))
    assert named(tally) == pytest.approx(expected_json("keypoints/laser_metrics.json")["scored_pairs_only"], abs=1e-5)


def test_camera_metrics_match_waymo_s():
    pairs, official = np.load(expected("keypoints/camera_pairs.npz")), expected_json("keypoints/camera_metrics.json")
    boxes = np.hstack([pairs["box_center"], pairs["box_size"]])
    truth, predicted = (People(pairs[f"{s}_location"], pairs[f"{s}_visibility"], boxes) for s in ("truth", "pred"))
    ours = named(score_pairs(truth, predicted))
    assert {name: ours[name] for name in official} == pytest.approx(official, abs=1e-5)


def test_estimations_equal_those_that_waymo_s_classes_wrote():
    official = PoseEstimationSubmission.FromString(expected("keypoints/submission.binproto").read_bytes())
    ours = [
        pose
        for frame, _, predicted in laser_frames()
        for pose in predicted.estimations(frame["context_name"], frame["frame_timestamp_micros"])
    ]
    assert ours == [pose for pose in official.pose_estimations if pose.laser_keypoints.keypoint]


def person(**changes):
    arrays = {"locations": np.zeros((1, 14, 3)), "visibility": np.full((1, 14), 2), "boxes": [[0, 0, 0, 1, 1, 1, 0]]}
    return arrays | changes


def test_a_shift_of_a_decimetre_and_a_false_person_cost_what_arithmetic_says():
    shifts = np.zeros((2, 14, 3))
    shifts[:, :, 0] = [[0.1], [50]]
    predicted = People.from_arrays({"locations": shifts, "visibility": np.full((2, 14), 2)})
    scores = named(score_frame(People.from_arrays(person()), predicted))
    wanted = {"MPJPE/ALL": 0.1, "PEM/ALL": (0.1 + 0.25) / 2, "PRECISION/ALL": 0.5, "RECALL/ALL": 1}
    wanted |= {"PCK/HIPS @ 0.50": 1, "PCK/HIPS @ 0.40": 0, "OKS/HIPS P @ 0.85": 1, "OKS/HIPS P @ 0.90": 0}
    assert {name: scores[name] for name in wanted} == pytest.approx(wanted)


def test_a_visible_joint_says_so_an_absent_one_is_left_out_and_the_heading_is_wrapped():
    locations = np.full((1, 14, 3), np.nan)
    locations[0, :2] = 1
    arrays = person(locations=locations, visibility=[[2, 1] + [0] * 12], boxes=[[0, 0, 0, 1, 2, 3, 1.5 * math.pi]])
    (pose,) = People.from_arrays(arrays).estimations("segment", 7)
    nose, shoulder = (keypoint.keypoint_3d.visibility for keypoint in pose.laser_keypoints.keypoint)
    assert (nose.HasField("is_occluded"), nose.is_occluded, shoulder.is_occluded) == (True, False, True)
    assert pose.box.heading == pytest.approx(-math.pi / 2)


def test_true_means_visible():
    assert (People.from_arrays(person(visibility=np.ones((1, 14), bool))).visibility == 2).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (person(locations=np.zeros((1, 17, 3))), r"locations has the shape \(1, 17, 3\), not \(N, 14, 3\)"),
        (person(locations=np.full((1, 14, 3), np.nan)), "location is NaN"),
        (person(visibility=np.full((1, 14), 0.9)), "threshold confidences"),
        (person(visibility=np.zeros((2, 14))), "differ in their number of people"),
        (person(boxes=[[0, 0, 0, -1, 1, 1, 0]]), "negative size"),
        ({"keypoints": 0}, "no array named locations; found: keypoints"),
    ],
)
def test_bad_arrays_are_refused(arrays, message):
    with pytest.raises(DataError, match=message):
        People.from_arrays(arrays)
