import io
import json

import cv2
import numpy as np
import pytest

from scenebeam.core import limits
from scenebeam.core.dgp.label_files import count_values, depth_map, instance_mask, instance_points, semantic_mask
from scenebeam.core.errors import DataError, MissingFileError
from scenebeam.core.model.labels import LabelFile, Ontology, OntologyClass
from support.encode import npz, picture

CLASSES = Ontology([OntologyClass(1, "Car", True, "", (0, 0, 0)), OntologyClass(300, "Sign", True, "", (0, 0, 0))])
IDS = np.array([[0, 1, 1], [3, 1, 0]], np.uint8)


def label(name, data, listing=None):
    def read(url):
        if listing is None:
            raise MissingFileError(path=url)
        return json.dumps(listing).encode()

    return LabelFile(f"/scene/{name}", data, CLASSES, read, [])


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def sizes(decoded):
    return {instance.instance_id: instance.size for instance in decoded.instances}


@pytest.mark.parametrize("listing", [None, {"Car": [{"index": 1}, {"index": 3}]}])
def test_a_grey_instance_mask_saved_as_rgb(listing):
    assert sizes(instance_mask(label("a.png", picture(np.dstack([IDS] * 3)), listing))) == {1: 3, 3: 1}


def test_a_colour_instance_mask_packs_its_channels():
    mask = picture(np.dstack([IDS, IDS, IDS * 0]))
    assert sizes(instance_mask(label("a.png", mask))) == {257: 3, 771: 1}


def test_sixteen_bit_ids_in_red():
    red = np.array([[300, 300, 1]], np.uint16)
    mask = label("a.png", cv2.imencode(".png", np.dstack([red * 0, red * 0, red]))[1].tobytes())
    assert semantic_mask(mask).class_sizes == sizes(instance_mask(mask)) == {1: 1, 300: 2}


def test_points_with_instance_id_0_are_no_instance():
    ids = [0, 7, 0, 7, 7]
    points = [{"instance_id": id_, "class_id": 1, "point_index": n} for n, id_ in enumerate(ids)]
    files = {"a.json": json.dumps({"annotations": points}).encode(), "a.npz": npz(data=ids), "a.npy": npy(ids)}
    for name, data in files.items():
        assert sizes(instance_points(label(name, data))) == {7: 3}


def test_depth_in_a_npy_file():
    assert depth_map(label("a.npy", npy(IDS / 2))).values.tolist() == [[0, 0.5, 0.5], [1.5, 0.5, 0]]


def test_ids_are_counted_across_pieces():
    assert count_values(np.repeat([70_000, 2, 70_000], 200_000), "a") == {2: 200_000, 70_000: 400_000}


def test_a_mask_of_too_many_ids_is_refused():
    with pytest.raises(DataError, match="limit of 100,000 different ids"):
        count_values(np.arange(limits.MASK_IDS + 1), "a")


def test_label_files_have_limits_of_their_own():
    with pytest.raises(DataError, match="bytes of labels, over the limit"):
        label("a.json", b" " * (limits.LABEL_JSON_BYTES + 1))
    with pytest.raises(DataError, match="JSON objects and lists, over the limit"):
        label("a.JSON", b"{}," * (limits.LABEL_JSON_OBJECTS + 1))


def test_a_depth_map_is_limited_by_its_pixels_however_narrow_their_type():
    with pytest.raises(DataError, match="pixels, over the limit of 40,000,000"):
        depth_map(label("a.npy", npy(np.zeros((limits.DEPTH_PIXELS + 1, 1), np.uint8))))
