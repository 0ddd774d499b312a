"""What training code does with a dataset besides indexing it, on scenes whose every number is known."""

from collections import OrderedDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scenebeam.core import datasets as api
from scenebeam.core.datasets.pd_dataset import LIDAR_DATUM_NAMES
from scenebeam.core.errors import DataError, UsageError
from support import tiny
from support.datasets import INDEX, editing
from support.encode import npz
from support.tiny import box, boxes, datum

HERE = {"rotation": {"qw": 1}}


def lidar(name, *points, sensor="LIDAR", labels=None, pose=HERE):
    return datum(sensor, "point_cloud", (f"{name}.npz", npz(data=np.array(points, float))), labels, pose=pose)


def calibrate(folder, **calibration):
    tiny.put(folder / "calibration/c.json", calibration)
    with editing(folder / "scene.json") as scene:
        for sample in scene["samples"]:
            sample["calibration_key"] = "c"


def with_lens(folder, **lens):
    tiny.scene(folder, [datum("Cam", height=4, width=12, pose=HERE), lidar("a", (2, 0, 2))])
    calibrate(folder, names=["Cam"], intrinsics=[{"fx": 10, "fy": 10, "cx": 3, "cy": 2, **lens}], extrinsics=[HERE])
    return api.SynchronizedScene(folder, generate_depth_from_datum="lidar", ignore_raw_datum=["image"])


def test_records_are_ordered_dicts_with_float32_intrinsics(pristine):
    (records,), frame = api.SynchronizedSceneDataset(pristine / INDEX)[0], api.FrameSceneDataset(pristine / INDEX)[0]
    assert {type(record) for record in [*records, frame]} == {OrderedDict}
    assert records[0]["intrinsics"].dtype == frame["intrinsics"].dtype == np.float32


def test_a_sweep_of_a_lidar_that_is_not_selected(pristine):
    """By name as VFDepth asks, and by position as packnet-sfm does."""
    dataset = api.SynchronizedSceneDataset(pristine / INDEX, "train", ["camera_front"], ["bounding_box_3d"])
    stored = np.load(pristine / "scene_001" / dataset.get_datum(1, 2, "lidar").datum.point_cloud.filename)["data"]
    by_name, annotations = dataset.get_point_cloud_from_datum(1, 2, "lidar")
    by_position = dataset.get_point_cloud_from_datum(1, 2, dataset.get_datum_index_for_datum_name(1, 2, "lidar"))
    assert_array_equal([by_name["point_cloud"], by_position["point_cloud"]], [stored[:, :3]] * 2)
    assert annotations == dataset.load_annotations(1, 2, "lidar") and len(annotations["bounding_box_3d"])


@pytest.mark.parametrize(("lens", "column"), [({"k1": -0.25}, 10), ({"fisheye": 1}, int(3 + 10 * np.pi / 4))])
def test_generated_depth_goes_through_the_lens(tmp_path, lens, column):
    """A pinhole would put the point in column 13, outside the image."""
    ((image, sweep),) = with_lens(tmp_path, **lens)[0]
    assert np.argwhere(image["depth"]).tolist() == [[2, column]]
    camera = api.Camera(image["intrinsics"], image["distortion"], image["pose"].inverse())
    assert_array_equal(api.generate_depth_map(camera, sweep["pose"] * sweep["point_cloud"], (4, 12)), image["depth"])


def test_depth_through_a_lens_that_we_lack_is_refused_by_name(tmp_path):
    with pytest.raises(DataError, match="equirectangular"):
        with_lens(tmp_path, equirectangular=1)[0]


def test_points_in_a_box_without_an_id_stay_in_place(tmp_path):
    tiny.scene(
        tmp_path,
        [lidar("a", (10, 0, 0), (30, 0, 0), labels=boxes("a.json", box(0, at=(10, 0, 0)), box(7, at=(30, 0, 0))))],
        [lidar("b", (0, 0, 5), labels=boxes("b.json", box(0, at=(70, 0, 0)), box(7, at=(33, 0, 0))))],
    )
    options = {"accumulation_context": {"lidar": (1, 0)}, "transform_accumulated_box_points": True}
    ((record,),) = api.SynchronizedScene(tmp_path, ["lidar"], ["bounding_box_3d"], **options)[0]
    assert_allclose(record["point_cloud"], [(10, 0, 0), (33, 0, 0), (0, 0, 5)])


def test_merged_lidars_list_each_box_without_an_id_once(tmp_path):
    """Lidar n is n metres ahead of the vehicle, and each sees the same three cars."""
    mounts = [{"translation": {"x": n}, **HERE} for n in range(8)]
    sweeps = []
    for n, sensor in enumerate(LIDAR_DATUM_NAMES):
        cars = (box(instance_id, at=(x - n, 0, 0)) for instance_id, x in [(0, 10), (0, 20), (7, 30)])
        sweeps.append(lidar(n, (0, 0, 0), sensor=sensor, labels=boxes(f"{n}.json", *cars), pose=mounts[n]))
    calibrate(tiny.scene(tmp_path, sweeps), names=LIDAR_DATUM_NAMES, extrinsics=mounts)
    ((record,),) = api.ParallelDomainScene(tmp_path, ["lidar"], ["bounding_box_3d"], use_virtual_camera_datums=False)[0]
    assert [(car.instance_id, car.pose.tvec[0]) for car in record["bounding_box_3d"]] == [(0, 10), (0, 20), (7, 30)]
    assert type(record) is OrderedDict


def test_set_context_numbers_the_items_anew(tmp_path):
    dataset = api.SynchronizedScene(tiny.scene(tmp_path, *([lidar(n, (n, 1, 0))] for n in range(4))))
    assert [index.values.tolist() for index in dataset.datum_index] == [[[0], [1], [2], [3]]]
    dataset.set_context(backward=1, forward=0, accumulation_context={"LIDAR": (1, 0)})
    with pytest.raises(UsageError, match="whole number"):
        dataset.set_context(-1)
    found = [[record["point_cloud"][:, 0].tolist() for (record,) in item] for item in dataset]
    assert (found, dataset.get_context_indices(2)) == ([[[0, 1], [1, 2]], [[1, 2], [2, 3]]], [1, 2])
    dataset.backward_context = 2
    with pytest.raises(UsageError, match="set_context"):
        dataset[0]


def test_additional_metadata_is_joined_by_scene_name(pristine):
    import pandas

    dataset = api.FrameSceneDataset(pristine / INDEX)
    assert dataset.additional_metadata is None
    dataset.additional_metadata = pandas.DataFrame({"scene_name": ["scene_001", "other"], "weather": ["rain", "sun"]})
    assert {key: found["weather"] for key, found in dataset.metadata_index.items()} == {(1, 0): "rain"}
