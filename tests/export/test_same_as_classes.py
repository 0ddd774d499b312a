"""A record of `--layout samples` is the dataset classes' item, and one of `frames` or `tables` is their frame."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scenebeam.core.datasets import FrameSceneDataset, SynchronizedSceneDataset, open_export
from scenebeam.core.dgp.kinds import KINDS
from support.datasets import INDEX, nth_file
from support.foreign import write_nuscenes
from support.jobs import rows, scenebeam
from support.shared import shared

EVERY_KEY = [key for key, kind in KINDS.items() if kind.number < 95]
AUTOLABELS = ["detector/bounding_box_3d", "detector/key_point_3d"]
SENSORS = ["camera_front", "camera_left", "gps", "lidar", "radar"]
BOXES = ["bounding_box_2d", "bounding_box_3d"]


def flags(options):
    """The command line for a dataset class's arguments."""
    renamed = {"datum_names": "sensors", "requested_annotations": "annotations", "requested_autolabels": "autolabels"}
    for name, value in ({"requested_annotations": ["none"], "requested_autolabels": ["none"]} | options).items():
        if name == "skip_missing_data":
            name, value = "on_error", "skip"
        yield "--" + renamed.get(name, name).replace("_", "-")
        if isinstance(value, dict):
            yield ",".join(f"{sensor}:{back}:{ahead}" for sensor, (back, ahead) in value.items())
        elif value is not True:
            yield ",".join(value) if isinstance(value, list) else value


def side_by_side(columns, *names):
    return np.column_stack([columns[name] for name in names])


def check_objects(key, columns, loaded):
    assert columns["contiguous_id"].tolist() == loaded.class_ids.tolist()
    assert columns["class_name"].tolist() == loaded.class_names
    assert columns["attributes"] == loaded.attributes
    if key == "bounding_box_2d":
        assert_array_equal(side_by_side(columns, "x", "y", "width", "height"), loaded.ltwh)
    elif key == "bounding_box_3d":
        stored = side_by_side(columns, "qw", "qx", "qy", "qz", "x", "y", "z", "width", "length", "height")
        assert_allclose(stored, np.reshape([box.vectorize for box in loaded], (-1, 10)), rtol=0, atol=1e-6)
        assert_array_equal(columns["instance_id"], loaded.instance_ids)
    elif key != "classification":
        for position, label in enumerate(loaded):
            axes = "xy" if key.endswith("2d") else "xyz"
            assert_array_equal([columns[axis][position] for axis in axes], getattr(label, axes))


def check_label(key, found, loaded):
    if loaded is None:
        assert found is None
    elif KINDS[key].message:
        check_objects(key, found, loaded)
    elif key == "depth":
        assert_array_equal(found["values"], loaded.depth, strict=True)
    elif key.startswith("semantic"):
        assert_array_equal(found["values"], loaded.label, strict=True)
    elif key.startswith("instance"):
        assert_array_equal(found["values"], loaded.ids)
        assert found["values"].flags.writeable
        assert_array_equal(found["instances"]["instance_id"], loaded.instance_ids)
    else:
        assert found["encoded"] == loaded.encoded


def check_datum(found, record, options):
    names = [*options.get("requested_annotations", ()), *options.get("requested_autolabels", ())]
    for key, value in record.items():
        if key in names:
            check_label(key.rpartition("/")[2], found.get(key), value)
        elif value is None:
            assert found[{"depth": "generated_depth"}.get(key, key)] is None
        elif key in ("pose", "extrinsics"):
            assert_allclose(found[key], value.matrix, rtol=0, atol=1e-12)
        elif key == "intrinsics":
            assert_array_equal(np.float32(found[key]), np.float32(value))
        elif key == "channels":
            assert list(found[key]) == list(value)
            for name, values in value.items():
                assert_array_equal(found[key][name], values, strict=True)
        elif key == "filename":
            assert found["file"].endswith(value)
        else:
            renamed = {"datum_name": "sensor", "datum_type": "sensor_type", "depth": "generated_depth"}
            assert_array_equal(found[renamed.get(key, key)], value)


def check_samples(index, options, out, format_, partial=0):
    """Gives the scene and sample of each item that has no record. `partial` records have too few sweeps for an item."""
    scenebeam(
        "export", index, "-o", out, "--split", "train", "--layout", "samples", "--format", format_, *flags(options)
    )
    records = {(record["scene"], record["sample"]): record for record in open_export(out)}
    assert records
    back, absent = options.get("backward_context", 0), []
    dataset = SynchronizedSceneDataset(index, **options)
    strict = len(SynchronizedSceneDataset(index, strict_windows=True, **options))
    assert len(records) == strict + partial
    for item in dataset:
        key = item[back][0]["scene"], item[back][0]["sample"]
        if key not in records:
            absent.append(key)
            continue
        for step, loaded in enumerate(item, -back):
            suffix = f"_{'prev' if step < 0 else 'next'}_{abs(step)}" if step else ""
            for record in loaded:
                check_datum(records[key][record["datum_name"].lower() + suffix], record, options)
    assert strict + len(absent) == len(dataset)
    return absent


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_samples_of_every_kind(pristine, out, format_):
    options = {"datum_names": SENSORS, "requested_annotations": EVERY_KEY, "requested_autolabels": AUTOLABELS}
    assert check_samples(pristine / INDEX, options, out, format_) == []


@pytest.mark.parametrize("format_", ["parquet", "tfrecord"])
def test_samples_with_context_accumulation_and_depth(pristine, out, format_):
    options = {
        "datum_names": ["LIDAR", "radar", "Camera_Front"],
        "requested_annotations": BOXES,
        "backward_context": 1,
        "forward_context": 1,
        "accumulation_context": {"lidar": (1, 0), "RADAR": (1, 0)},
        "transform_accumulated_box_points": True,
        "generate_depth_from_datum": "lidar",
    }
    assert check_samples(pristine / INDEX, options, out, format_, partial=2) == []


def test_sweeps_need_neither_the_other_sensors_nor_labels(tmp_path, out):
    """Key frames are samples 0 and 10, and the lidar is alone in those between."""
    scenebeam("convert", write_nuscenes(tmp_path / "source"), "-o", tmp_path / "dgp", "--sweeps", "--split", "train")
    options = {"datum_names": ["cam_front", "lidar_top"], "requested_annotations": ["bounding_box_3d"]}
    options |= {"accumulation_context": {"lidar_top": (9, 0)}, "only_annotated_datums": True}
    assert check_samples(tmp_path / "dgp" / INDEX, options, out, "parquet", partial=1) == []
    first, record = open_export(out)
    assert set(first["lidar_top"]["accumulation_offset_t"]) == {0}
    assert sorted(set(record["lidar_top"]["accumulation_offset_t"])) == list(range(0, 500_000, 50_000))


def test_samples_with_files_that_are_ignored_or_missing(dataset, out):
    """Depth comes from a lidar that is not selected."""
    nth_file(dataset, "rgb/CAMERA_LEFT", 0).write_bytes(b"never read")
    nth_file(dataset, "point_cloud/LIDAR", 3).unlink()
    nth_file(dataset, "bounding_box_2d/CAMERA_LEFT", 2).unlink()
    options = {
        "datum_names": ["camera_left", "radar"],
        "requested_annotations": ["bounding_box_2d"],
        "accumulation_context": {"radar": (0, 1)},
        "only_annotated_datums": True,
        "generate_depth_from_datum": "lidar",
        "ignore_raw_datum": ["image", "radar_point_cloud"],
        "skip_missing_data": True,
    }
    assert check_samples(dataset / INDEX, options, out, "tfrecord", partial=3) == []
    assert [row["sample"] for row in rows(out, "records", where="scene = 'scene_000'")] == [0, 1, 3, 4]


def test_samples_of_real_data(out):
    options = {
        "datum_names": ["lidar", "camera_01"],
        "requested_annotations": BOXES,
        "accumulation_context": {"lidar": (2, 0)},
        "transform_accumulated_box_points": True,
        "generate_depth_from_datum": "lidar",
    }
    assert (
        check_samples(shared("dgp/data/test_scene/scene_dataset_v1.0.json"), options, out, "parquet", partial=4) == []
    )


def test_only_windows_that_jump_a_dropped_sample_differ(out):
    """In `gaps`, sample 4 has no lidar, and the front image of sample 5 has no file."""
    options = {"datum_names": ["lidar", "cam_front"], "requested_annotations": BOXES, "backward_context": 1}
    options["skip_missing_data"] = True
    index = shared("dgp/expected/synthetic/mixed/scene_dataset_v1.0.json")
    assert check_samples(index, options, out, "tfrecord") == [("gaps", 6)]


@pytest.mark.parametrize(("layout", "format_"), [("frames", "parquet"), ("frames", "tfrecord"), ("tables", "parquet")])
def test_frames(pristine, out, layout, format_):
    options = {"datum_names": SENSORS, "requested_annotations": EVERY_KEY, "requested_autolabels": AUTOLABELS}
    scenebeam("export", pristine, "-o", out, "--split", "val", "--layout", layout, "--format", format_)
    export, dataset = open_export(out), FrameSceneDataset(pristine / INDEX, "val", **options)
    assert len(export) == len(dataset) == 25
    for record in dataset:
        check_datum(export.frame(record["scene"], record["sample"], record["datum_name"]), record, options)
