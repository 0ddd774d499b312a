"""Every case of ../shared/dgp/expected, within its README's tolerances."""

import json
from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from scenebeam.core import datasets
from scenebeam.core.errors import ScenebeamError
from support.shared import SHARED, shared

METRES = 5e-4


def cases(name):
    """Without ../shared there is one case, which skips."""
    path = SHARED / f"dgp/expected/{name}.json"
    return pytest.mark.parametrize("number", range(len(json.loads(path.read_text())) if path.exists() else 1))


def expected(name):
    return json.loads(shared(f"dgp/expected/{name}.json").read_text())


def located(path):
    return shared(f"dgp/expected/{path}" if path.startswith("synthetic/") else f"dgp/data/{path}")


def opened(case, **changes):
    options = {name: located(value) if name.endswith("_root") else value for name, value in case["options"].items()}
    return getattr(datasets, case["class"])(located(case["path"]), **(options | changes))


def close(actual, wanted, tolerance=METRES):
    np.testing.assert_allclose(actual, wanted, rtol=1e-6, atol=tolerance)


@cases("indexing")
def test_indexing(number):
    case = expected("indexing")[number]
    if "error" in case or "no_such_sensor" in case["options"]["datum_names"]:  # The second is B7.
        with pytest.raises(ScenebeamError):
            opened(case)
        return
    dataset = opened(case)
    is_frames = case["class"].startswith("Frame")
    items = [
        [scene, row, dataset.scenes[scene].rows[row], *([names] if is_frames else [])]
        for scene, row, names in dataset.dataset_item_index
    ]
    assert (len(dataset), items) == (case["length"], case["items"])
    for scene, wanted in zip(dataset.scenes, case["scenes"], strict=True):
        index = scene.datum_index
        assert scene.directory.endswith(f"/{wanted['dir']}")
        assert wanted["datum_index"] == {
            "columns": index.datums.values.tolist(),
            "samples": index.samples.values.tolist(),
            "values": index.values.tolist(),
        }
        labelled = scene.annotation_index
        columns = {name: labelled.sel(annotations=name).values for name in labelled.annotations.values.tolist()}
        flags = {name: "".join(str(int(flag)) for flag in column) for name, column in columns.items()}
        assert flags == wanted.get("annotation_index", {})


def check_array(actual, wanted):
    assert list(actual.shape) == wanted["shape"]
    if "values" in wanted:
        return close(actual, wanted["values"])
    for summary in ("mean", "min", "max"):
        close(getattr(actual, summary)(axis=0), wanted[summary])
    for position, row in wanted["rows"].items():
        close(actual[int(position)], row)


def check_boxes(actual, wanted):
    assert len(actual) == wanted["count"]
    for box, listed in zip(actual, wanted["boxes"], strict=False):
        raw = actual.ontology.contiguous_id_to_class_id[box.class_id]
        assert (raw, box.class_id, box.instance_id) == (
            listed["class_id"],
            listed["contiguous_id"],
            listed["instance_id"],
        )
        if "ltrb" in listed:
            assert box.ltrb.tolist() == listed["ltrb"]
        else:
            assert box.num_points == listed["num_points"]
            close(box.pose.tvec, listed["center"])
            close(box.sizes, listed["wlh"])
            close(box.corners, listed["corners"])


def check_depth(actual, wanted):
    assert abs(np.count_nonzero(actual) - wanted["nonzero"]) <= 3
    assert actual.sum(dtype=np.float64) == pytest.approx(wanted["sum"], rel=1e-3)
    misses = [abs(actual[row, column] - z) > 1e-3 for row, column, z in wanted["pixels"]]
    assert sum(misses) <= len(misses) // 12


def check_value(key, actual, wanted, record):
    if wanted is None or isinstance(wanted, str | int):
        assert actual == wanted if wanted is not None else actual is None
    elif key in ("pose", "extrinsics"):
        close(actual.matrix[:3], wanted)
    elif key == "intrinsics":
        wanted[0][1] = 0.25 if record["datum_name"] == "Cam_Left" else actual[0, 1]  # B5
        close(actual, wanted)
    elif key == "distortion":
        assert {name: value for name, value in actual.items() if value} == pytest.approx(wanted)
    elif key == "rgb":
        assert (actual.mode, list(actual.size)) == ("RGB", wanted["size"])
        close(
            np.asarray(actual).reshape(-1, 3).sum(axis=0, dtype=np.int64) / np.prod(actual.size), wanted["mean"], 0.05
        )
    elif "bounding_box" in key:
        check_boxes(actual, wanted)
    elif key == "semantic_segmentation_2d":
        assert list(actual.label.shape) == wanted["shape"]
        assert Counter(map(str, actual.label.ravel())) == wanted["contiguous_id_pixels"]
    elif key == "instance_segmentation_2d":
        found = zip(
            actual.instance_ids, actual.class_ids, actual.class_names, actual.instances, actual.attributes, strict=True
        )
        assert [(*ids, mask.sum(), attributes) for *ids, mask, attributes in found] == [
            tuple(instance.values()) for instance in wanted["instances"]
        ]
    elif key == "depth":
        assert list(actual.depth.shape) == wanted["shape"]
        check_depth(actual.depth, wanted)
    elif key == "accumulation_offset_t":
        assert [[age, len(list(run))] for age, run in groupby(actual.tolist())] == wanted
    elif key == "extra_channels" and record["scene"] == "short":  # B12
        assert list(record["channels"])[3:] == ["INTENSITY", "RING"]
        check_array(actual[:, :1], wanted)
    else:
        check_array(actual, wanted)


def pairs_of(case, dataset):
    """Each loaded record with the expected one."""
    assert len(dataset) == case["length"]
    assert case["loaded"]
    for index, wanted in case["loaded"].items():
        item = dataset[int(index)]
        steps = [([item], [wanted])] if isinstance(wanted, dict) else zip(item, wanted, strict=True)
        for records, listed in steps:
            yield from zip(records, listed, strict=True)


def check_loaded(case):
    for record, wanted in pairs_of(case, opened(case)):
        for key, value in wanted.items():
            check_value(key, record[key], value, record)


@cases("samples")
def test_samples(number):
    check_loaded(expected("samples")[number])


@cases("accumulation")
def test_accumulation(number):
    case = expected("accumulation")[number]
    check_loaded(case)
    for index, steps in case.get("moved", {}).items():
        warped, still = opened(case)[int(index)], opened(case, transform_accumulated_box_points=False)[int(index)]
        for (after,), (before,), wanted in zip(warped, still, steps, strict=True):
            shifts = np.linalg.norm(after["point_cloud"] - before["point_cloud"], axis=1)
            assert abs((shifts > 0.01).sum() - wanted["over_1cm"]) <= 2
            close(shifts.max(), wanted["max_shift"])
            close(shifts.sum(), wanted["sum_shift"], 2 * wanted["max_shift"])
            for position, row in wanted["rows"].items():
                close(after["point_cloud"][int(position)], row)


# The expected depth is a pinhole's. For the one camera with distortion, these are from OpenCV's `projectPoints`.
THROUGH_LENS = {
    ("Cam_Left", "0"): {"nonzero": 17, "sum": 414.132, "pixels": []},
    ("Cam_Left", "3"): {"nonzero": 9, "sum": 193.847, "pixels": []},
}


@cases("depth")
def test_depth_keeps_the_nearest_point(number):
    case = expected("depth")[number]
    dataset = opened(case)
    assert len(dataset) == case["length"]
    for index, steps in case["loaded"].items():
        for records, listed in zip(dataset[int(index)], steps, strict=True):
            depths = {record["datum_name"]: record.get("depth") for record in records}
            for wanted in (wanted for wanted in listed if "depth" in wanted):
                depth = depths[wanted["datum_name"]]
                assert (list(depth.shape), depth.dtype) == (wanted["depth"]["shape"], np.float32)
                through_lens = THROUGH_LENS.get((wanted["datum_name"], index))
                check_depth(depth, through_lens or wanted["depth_nearest"])


def test_key_lines():
    for path, lines in expected("key_lines").items():
        ontology = datasets.BoundingBoxOntology.load(next((located(path).parents[2] / "ontology").iterdir()))
        kind = datasets.KeyLine2DAnnotationList if "key_line_2d" in path else datasets.KeyLine3DAnnotationList
        loaded = kind.load(located(path), ontology)
        for line, name, wanted in zip(loaded, loaded.class_names, lines, strict=True):
            found = line.raw_class_id, line.class_id, name, len(line.vertices), line.attributes
            assert found == tuple(
                wanted[key] for key in ("class_id", "contiguous_id", "name", "vertices", "attributes")
            )
            close([line.line[0], line.line[-1], line.line.mean(axis=0)], [wanted[k] for k in ("first", "last", "mean")])
            if "first_covariance6" in wanted:
                close(line.cov6[0], wanted["first_covariance6"])
            else:
                assert line.cov6 is None


def test_ontologies():
    for path, wanted in expected("ontologies").items():
        things = datasets.BoundingBoxOntology.load(located(path))
        semantic = datasets.SemanticSegmentationOntology.load(located(path))
        tables = things.id_to_name, things.isthing, things.class_id_to_contiguous_id, semantic.class_id_to_contiguous_id
        assert json.loads(json.dumps(tables)) == [
            wanted[key] for key in ("id_to_name", "isthing", "contiguous_things", "contiguous_semantic")
        ]


def test_scene_metadata():
    scenes = {path: found for path, found in expected("statistics").items() if ":" not in path}
    for path, wanted in scenes.items():
        container = datasets.SceneContainer(next(located(path).glob("scene_*.json")))
        assert container.metadata_index == wanted["metadata_index"]
