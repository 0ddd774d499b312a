"""Figures that follow from arithmetic. tests/integration/test_evaluate.py compares the rest with the peers'."""

import json
import math
import re

import numpy as np
import pytest

from scenebeam.core.errors import DataError
from scenebeam.core.evaluate import results
from support import detections, tiny
from support.detections import rectangle, solid, write_results, write_scene
from support.foreign import write_nuscenes
from support.jobs import contents, rows, scenebeam


def evaluate(source, out, *options, key="bounding_box_3d"):
    ran = scenebeam(
        "evaluate", source, "-o", out, *(options if "--results" in options else ("--model", "NET", *options))
    )
    return json.loads((out / "metrics.json").read_text())[key], ran.out


def listed(out, table, columns):
    return [tuple(row.values()) for row in rows(out, table, columns)]


def test_3d_boxes_of_any_dataset(tmp_path, out):
    """The model finds one of two cars, 1.5 m off. So its precision is 1 up to a recall of a half, at 2 m and 4 m."""
    labels = [[solid(10, instance_id=7), solid(0, 9, "Sign")], [solid(40)], None]
    found = [
        [solid(11.5, name="CAR", score=0.2), solid(5, name="Tram", score=0.9)],
        None,
        [solid(0, name="CAR", score=1)],
    ]
    metrics, summary = evaluate(write_scene(tmp_path / "a", labels, found, model_names=("Tram", "CAR", "Bus")), out)
    ap = 40 / 90
    assert metrics["label_aps"] == {"Car": pytest.approx({"0.5": 0, "1.0": 0, "2.0": ap, "4.0": ap})}
    assert metrics["tp_errors"] == {"trans_err": 1.5, "scale_err": 0, "orient_err": 0}
    assert metrics["nd_score"] == pytest.approx((5 * ap / 2 + 2) / 8)
    assert {band: of["mean_ap"] for band, of in metrics["by_distance"].items()} == pytest.approx(
        {"0-15 m": 0.5, "30-50 m": 0}
    )
    assert [of["mean_ap"] for of in metrics["by_scene"].values()] == [metrics["mean_ap"]]
    for words in (
        "1 labelled sample had no",
        "1 unlabelled",
        "over 2 samples and 1 class, without 2 that the model lacks",
        "lacks them: Person, Sign",
        "--class-map): Tram",
        "no labels to score: Bus",
        "Ignored predictions (of a class that is not scored): 1 Tram",
    ):
        assert words in summary
    assert listed(out, "matches", "sample, outcome, cause, class_name, label_instance_id, x") == [
        (0, "ignored", None, "Tram", None, 5),
        (0, "match", None, "Car", 7, 11.5),
        (1, "miss", "background", "Car", 0, 40),
    ]


def test_2d_boxes_with_a_crowd_and_a_class_map(tmp_path, out):
    """An IoU of 0.72 passes five of the ten thresholds."""
    labels = [[rectangle(0, 0, 100, 100), rectangle(200, 0, 300, 300, iscrowd=True)]]
    found = [[rectangle(0, 0, 100, 72, "auto", 0.5), *[rectangle(210, 0, 20, 20, "auto", 0.9)] * 2]]
    source = write_scene(tmp_path / "a", labels, found, is_3d=False, model_names=("auto",))
    assert "The model has: auto" in scenebeam("evaluate", source, "-o", out, "--model", "net", expect=2).err
    metrics, summary = evaluate(source, out, "--class-map", "auto=Car", key="bounding_box_2d")
    assert "Ignored labels (crowds, or of a class that is not scored): 1 Car" in summary
    assert [metrics[key] for key in ("ap", "ap50", "ap75", "ap_small", "ar1", "ar10")] == [0.5, 1, 0, None, 0, 0.5]
    assert listed(out, "matches", "outcome, height, z") == [("ignored", 20, None)] * 2 + [("match", 72, None)]
    assert rows(out, "suspects") == []
    assert '<polyline points="0.0,0.0 1.0,0.0 ' in (out / "report.html").read_text()


def test_a_2d_label_may_include_hidden_parts_and_a_neighbours_label_is_not_misplaced(tmp_path, out):
    labels = [rectangle(x, 0, 100, 100) for x in (0, 200, 400)]
    found = [rectangle(70, 20, 30, 60, score=1), rectangle(250, 0, 100, 100, score=0.9)]
    found += [rectangle(475, 0, 100, 100, name, score) for name, score in [("Car", 0.8), ("Bus", 0.5)]]
    evaluate(write_scene(tmp_path / "a", [labels], [found], is_3d=False), out, key="bounding_box_2d")
    assert listed(out, "suspects", "rank, kind, x") == [(1, "misplaced", 200), (2, "missing", 475)]


def test_suspects_are_tracks_and_a_list_however_the_scene_is_cut(tmp_path, out):
    random, labels, found = np.random.default_rng(0), [], []
    for step in range(12):
        labels.append([solid(0, 20, instance_id=1), solid(0, 40, instance_id=2), solid(0, 60, instance_id=3)])
        found.append([solid(0, 20, score=0.9), solid(0.5, 20, score=0.8), solid(0, 40, "Bus", score=0.5)])
        found[-1] += [solid(3 * (step < 6), 60, score=0.9), solid(*random.uniform(100, 900, 2), score=1)]
        found[-1] += [solid(5 * step, score=0.7)] * (step != 4)
    source = write_scene(tmp_path / "a", labels, found)
    evaluate(source, out)
    first = listed(
        out, "suspects", "rank, kind, class_name, predicted_class, instance_id, y, samples, round(evidence, 6)"
    )
    assert first[:4] == [
        (1, "missing", "Car", "Car", None, 0, 11, 7.7),
        (2, "wrong_class", "Car", "Bus", 2, 40, 12, 6),
        (3, "misplaced", "Car", "Car", 3, 60, 6, 2.7),
        (4, "missing", "Car", "Car", None, first[3][5], 1, 1),
    ]
    assert len(first) == 3 + 12
    page = (out / "report.html").read_text()
    assert re.findall(r'<img src="data:image/jpeg[^>]* alt="(.*?)"', page)[:9] == [
        *("False Car (background)", "False Car (misplaced)", "False Car (duplicate)", "False Bus (wrong class)"),
        *("Missed Car (wrong class)", "Missed Car (misplaced)"),
        *("1. Unlabelled Car", "2. Car may be Bus", "3. Misplaced Car"),
    ]
    assert "It is 40 m away, and the model took it for Bus." in page and "the first 12 of 15" in page
    evaluate(source, tmp_path / "cut", "--unit-size", "40KB")
    assert len(list((tmp_path / "cut/_work/receipts").iterdir())) > 1
    assert contents(tmp_path / "cut") == contents(out)
    _, summary = evaluate(source, tmp_path / "again", "--only", out / "suspects")
    assert "in 1 of those just 12 samples" in summary and "ignores" not in summary


def test_a_sample_without_a_score_is_named_and_never_scored(tmp_path, out):
    source = write_scene(tmp_path / "a", [[solid(0)]] * 3, [[solid(0, score=score)] for score in (1, None, math.nan)])
    error = scenebeam("evaluate", source, "-o", out, "--model", "net", expect=1).err
    assert all(f"boxes/{number}.json: box 0 has no attribute `score`" in error for number in (1, 2))
    (source / "autolabels/net/boxes/1.json").write_text("{")
    metrics, _ = evaluate(source, out, "--on-error", "skip")
    assert (metrics["mean_ap"], metrics["counts"]["frames"]) == (pytest.approx(1), 1)
    assert (
        "the dataset has: net" in scenebeam("evaluate", source, "-o", tmp_path / "b", "--model", "nest", expect=2).err
    )


def test_a_frame_with_too_many_boxes_is_refused(tmp_path, out):
    source = write_scene(tmp_path / "a", [[solid(0)] * 2000], [[solid(0, score=1)] * 2001])
    assert "4,002,000 pairs" in scenebeam("evaluate", source, "-o", out, "--model", "net", expect=1).err


def test_a_cameras_boxes_are_compared_from_above_though_its_pose_has_z_ahead(tmp_path, out):
    def ahead(z, **score):
        return [[solid(0, **score) | {"box": tiny.box(0, at=(0, 0, z))["box"]}]]

    source = write_scene(tmp_path / "a", ahead(20), ahead(23, score=1), pose={"rotation": {"qw": 1}})
    for scene in source.rglob("scene.json"):
        scene.write_text(scene.read_text().replace("point_cloud", "image"))
    evaluate(source, out)
    found = listed(out, "matches", "outcome, cause, round(distance, 6), z")
    assert found == [("false_positive", "misplaced", 23, 23), ("miss", "misplaced", 20, 20)]


def test_a_results_file(tmp_path, out):
    source, dataset = write_nuscenes(tmp_path / "nuscenes"), tmp_path / "dgp"
    scenebeam("convert", source, "-o", dataset)
    found = dict(detections.noisy_results(source / "v1.0-mini", 0, 20))
    file = write_results(tmp_path / "results.json", found.items())
    metrics, summary = evaluate(dataset, out, "--results", file, "--split", "val")
    assert (len(metrics["mean_dist_aps"]), metrics["counts"]["frames"]) == (10, 2)
    assert "Scored 0, since they have no labels to score: " in summary and metrics["mean_ap"] > 0

    def refusal():
        """A changed file is read again."""
        write_results(file, found.items())
        return scenebeam("evaluate", dataset, "-o", out, "--results", file, "--split", "val", expect=1).err

    *_, first, second = found
    found[first][1]["translation"][0] = found[second][2]["detection_score"] = math.nan
    error = refusal()
    assert f"box 1 of the sample {first} has a position" in error
    assert f"box 2 of the sample {second} has a detection_score" in error
    del found[first][3]["detection_score"]
    assert f"{first} are not valid: Object missing required field `detection_score` - at `$[3]`" in refusal()
    found["stranger"] = []
    assert "1 token of no sample in the dataset: stranger" in refusal()


def test_a_class_map_renames_a_results_files_classes_and_nuscenes_categories_alike(tmp_path, out):
    source, dataset = write_nuscenes(tmp_path / "nuscenes"), tmp_path / "dgp"
    scenebeam("convert", source, "-o", dataset)
    *found, (last, _) = detections.noisy_results(source / "v1.0-mini", 0, 20)
    file = write_results(tmp_path / "results.json", [*found, (last, [])])
    options = "--results", file, "--split", "val"
    plain, summary = evaluate(dataset, out, *options)
    assert "1 labelled sample had no predictions" in summary

    file.write_text(file.read_text().replace('"car"', json.dumps("véhicule")))
    merged, summary = evaluate(dataset, tmp_path / "merged", *options, "--class-map", "véhicule=car,truck=car")
    for side in ("labels", "predictions"):
        car, truck = (plain["by_class"][name][side] for name in ("car", "truck"))
        assert car and truck and merged["by_class"]["car"][side] == car + truck
    assert "truck" not in merged["by_class"] and "rules of the nuScenes benchmark" not in summary
    mistyped = scenebeam("evaluate", dataset, "-o", tmp_path / "typo", *options, "--class-map", "auto=car", expect=2)
    assert "no class named auto" in mistyped.err


def test_a_token_that_a_results_file_lists_twice_is_named(tmp_path):
    file = write_results(tmp_path / "results.json", [("a", [{"detection_score": 1}]), ("b", []), ("a", [])])
    with pytest.raises(DataError, match="it lists a more than once"):
        results.index_results(str(file))


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"separators": (",", ":"), "sort_keys": True}])
@pytest.mark.parametrize("block", [50, 71, 1000])
def test_each_list_of_a_results_file_is_found(tmp_path, monkeypatch, options, block):
    monkeypatch.setattr(results, "_BLOCK", block)
    lists = {"a": [{"size": [1, 2]}, {"parts": [{"x": []}]}], "b": [], "c": [{"score": number} for number in range(30)]}
    data = json.dumps({"results": lists, "meta": {"notes": [{"é": "[{x}]"}]}}, ensure_ascii=False, **options)
    (file := tmp_path / "results.json").write_bytes(data := data.replace("\n", "\r\n").encode("utf-8-sig"))
    places = results.index_results(str(file))
    assert {token: json.loads(data[at.start : at.end] or "[]") for token, at in places.items()} == lists
    for damaged, cause in [(data[: places["c"].end - 20], "cut off"), (b'{"meta": {}}', "`results`"), (b"", "empty")]:
        file.write_bytes(damaged)
        with pytest.raises(DataError, match=cause):
            results.index_results(str(file))
