"""Resizing and class maps on values whose right answer is arithmetic, or Pillow's."""

import io

import numpy as np
import pytest
from PIL import Image

from scenebeam.core.errors import DataError, UsageError
from scenebeam.core.model.changes import Changes, ClassMap, Resizing
from scenebeam.core.model.dense import Dense, Instance
from scenebeam.core.model.images import Size, read_image, transcoded
from scenebeam.core.model.labels import Ontology, OntologyClass
from scenebeam.core.model.objects import Box2D, Figure, Object, Vertex

QUARTER = Resizing(Size(400, 200), Size(100, 50))
NAMES = {0: "Car", 2: "Person", 4: "Truck", 6: "Train", 9: "Bus"}


def ontology(semantic=False):
    return Ontology([OntologyClass(raw, name, True, "", (raw, 0, 0)) for raw, name in NAMES.items()], semantic)


def saved(picture, format_, **options):
    picture.save(file := io.BytesIO(), format_, **options)
    return read_image(file.getvalue(), "image")


def opened(image):
    return Image.open(io.BytesIO(image.encoded))


def test_one_number_is_the_longer_side():
    sizes = [Changes(resize=640).new_size(Size(*size)) for size in [(1936, 1216), (1216, 1936), (9000, 2)]]
    assert sizes == [(640, 402), (402, 640), (640, 1)]


@pytest.mark.parametrize("size", [0, (640, 0), (1, 2, 3), 1.5, "640x384", (20_000, 10), (10_000, 10_000)])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(UsageError, match="size"):
        Changes(resize=size)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((40, 20, 80, 40, 3200), (10, 5, 20, 10, 200)),
        ((0, 0, 400, 200, 0), (0, 0, 100, 50, 0)),
        ((40, 20, 80, 40, 1600), (10, 5, 20, 10, 100)),
        ((399, 199, 1, 1, 1), (99, 49, 1, 1, 1)),
        ((8, 8, 0, 4, 0), (2, 2, 0, 1, 0)),
    ],
)
def test_a_box_scales_and_never_vanishes(before, after):
    def box(values):
        return Box2D(**dict(zip(("x", "y", "width", "height", "area"), values, strict=True)))

    assert QUARTER.box(box(before)) == box(after)


def test_a_vertex_stays_in_its_pixel():
    figure = QUARTER.figure(Figure(vertices=(Vertex(0, 3), Vertex(4, 7), Vertex(399, 199))))
    assert figure.vertices == (Vertex(0, 0), Vertex(1, 1), Vertex(99, 49))


@pytest.mark.parametrize("size", [(17, 11), (120, 75)])
def test_a_mask_is_as_pillow_resizes_it(size):
    ids = np.random.default_rng(0).integers(0, 60_000, (37, 53), np.int32)
    expected = Image.fromarray(ids).resize(size, Image.Resampling.NEAREST)
    assert np.array_equal(Resizing(Size(53, 37), Size(*size)).mask(ids), expected)


def test_sparse_depth_keeps_the_nearest_return_of_each_pixel():
    depth = np.zeros((200, 400), np.float32)
    depth[0, 0], depth[3, 3], depth[1, 2], depth[199, 396] = 30, 7.25, np.nan, 80
    resized = QUARTER.depth(depth)
    assert (resized.shape, resized.dtype) == ((50, 100), np.float32)
    assert (resized[0, 0], resized[49, 99], np.count_nonzero(resized)) == (7.25, 80, 2)


def test_dense_depth_under_a_large_sky_matches_its_mask_and_gains_no_holes():
    depth = np.zeros((8, 4))
    depth[6:] = np.arange(1, 9).reshape(2, 4)
    assert np.array_equal(Resizing(Size(4, 8), Size(8, 16)).depth(depth), np.kron(depth, np.ones((2, 2))))


@pytest.mark.parametrize("size", [(100, 60), (251, 150), (37, 90), (640, 400)])
def test_a_jpeg_decoded_small_has_its_content_where_the_intrinsics_say(size):
    y, x = np.mgrid[:301, :503]
    spot = 255 * np.exp(-((x - 440) ** 2 + (y - 250) ** 2) / 200)
    image = saved(Image.fromarray(spot.astype(np.uint8)).convert("RGB"), "JPEG", quality=95)
    weights = np.maximum(np.asarray(opened(transcoded(image, Size(*size))).convert("L"), float) - 20, 0)
    centre = [np.average(places, weights=weights) for places in np.indices(weights.shape)]
    assert centre == pytest.approx([250.5 * size[1] / 301 - 0.5, 440.5 * size[0] / 503 - 0.5], abs=0.06)


@pytest.mark.parametrize(
    ("format_", "mode", "colour"),
    [
        ("JPEG", "L", 90),
        ("PNG", "RGB", (1, 2, 3)),
        ("PNG", "RGBA", (10, 20, 30, 0)),
        ("PNG", "L", 7),
        ("PNG", "I;16", 40_000),
        ("WEBP", "RGB", (1, 2, 3)),
        ("TIFF", "RGB", (1, 2, 3)),
        ("BMP", "RGB", (1, 2, 3)),
    ],
)
def test_an_image_keeps_its_format_and_mode_unless_it_becomes_a_jpeg(format_, mode, colour):
    image = saved(Image.new(mode, (40, 20), colour), format_, lossless=True)
    picture = opened(transcoded(image, Size(10, 6)))
    assert (picture.format, picture.mode, picture.size, picture.getpixel((5, 3))) == (format_, mode, (10, 6), colour)
    jpeg = transcoded(image, Size(40, 20), "jpeg")
    assert (jpeg.format, jpeg.rgb()[3, 5].tolist()) == ("jpeg", pytest.approx(image.rgb()[3, 5].tolist(), abs=2))
    assert transcoded(image, Size(40, 20)).encoded == image.encoded


def test_resizing_does_not_hide_a_lost_scan():
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    data = saved(Image.fromarray(noise), "JPEG").encoded
    with pytest.raises(DataError, match="damaged"):
        transcoded(read_image(data[: len(data) // 2] + b"\xff\xd9", "cut.jpg"), Size(8, 8))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"truck": "Vehicle", "Car": "Vehicle", "Train": "Ignore"}, {0: "Vehicle", 2: "Person", 9: "Bus"}),
        ({"Car": "bus"}, {2: "Person", 4: "Truck", 6: "Train", 9: "Bus"}),
        ({"Car": "Bus", "Bus": "Car"}, NAMES | {0: "Bus", 9: "Car"}),
    ],
)
def test_classes_are_renamed_merged_dropped_and_numbered_anew(names, expected):
    mapped = ClassMap(names, ontology()).ontology
    assert {raw: item.name for raw, item in mapped.classes.items()} == expected
    assert mapped.contiguous == {raw: number for number, raw in enumerate(expected, 1)}


def test_a_class_s_own_name_wins_over_globs_and_a_longer_glob_over_a_shorter():
    mapped = ClassMap({"*": "ignore", "t*": "Heavy", "TRAIN": "Rail", "?us": "Heavy"}, ontology())
    assert {NAMES[raw]: mapped.ontology.describe(mapped.new_id(raw)).class_name for raw in NAMES} == {
        "Car": None, "Person": None, "Truck": "Heavy", "Train": "Rail", "Bus": "Heavy"
    }  # fmt: skip
    with pytest.raises(UsageError, match=r"gives Truck different names, by T\* and \*k; add Truck=NEW"):
        ClassMap({"T*": "A", "*k": "B"}, ontology())


@pytest.mark.parametrize("seed", range(30))
def test_listed_classes_give_any_ontologies_one_numbering(seed):
    """Each object and pixel keeps its mapped name or is dropped, whatever the raw ids were."""
    rng, semantic = np.random.default_rng(seed), seed % 2 == 1
    pool = [f"{group}.{number}" for group in "abc" for number in range(4)]
    names = {"a.*": "Merged", "a.1": "b.0", "b.0": "b.1", "c.3": "ignore"}
    meant = {name: names.get(name, "Merged" if name[0] == "a" else name) for name in pool}
    kept = rng.choice(["merged", *pool[4:]], rng.integers(1, 8), replace=False).tolist()
    results = []
    for _ in range(2):
        raws = rng.choice(300, 9, replace=False).tolist()
        stored = dict(
            zip(raws, rng.choice(pool, 8, replace=False).tolist(), strict=False)
        )  # The ninth id has no class.
        items = [OntologyClass(raw, name, bool(rng.integers(2)), "", (raw, 0, 0)) for raw, name in stored.items()]
        classes = ClassMap(names, Ontology(items, semantic), kept)
        wanted = [meant.get(stored.get(raw), "").lower() for raw in raws]
        if semantic:
            values = classes.semantic(Dense(np.array(raws), dict.fromkeys(raws, 1))).values.tolist()
            assert values == [kept.index(name) if name in kept else 255 for name in wanted]
        else:
            found = [classes.ontology.describe(o.class_id) for o in classes.objects(Object(class_id=r) for r in raws)]
            assert [ids[1:] for ids in found] == [(kept.index(name) + 1, name) for name in wanted if name in kept]
        results.append(classes.ontology)
    assert results[0].classes == results[1].classes
    assert [results[0].label(raw) for raw in results[0].contiguous] == kept


def test_things_that_join_a_class_of_stuff_keep_a_training_id():
    stored = Ontology([OntologyClass(0, "Road", False, "", (0, 0, 0)), OntologyClass(1, "Cone", True, "", (0, 0, 0))])
    assert ClassMap({"Cone": "Road"}, stored).ontology.describe(0) == (0, 1, "Road")


def test_objects_and_masks_follow_their_classes():
    classes = ClassMap({"Car": "Vehicle", "Truck": "Vehicle", "Train": "ignore"}, ontology(semantic=True))
    objects = classes.objects(Object(class_id=raw) for raw in (4, 6, 2, 99, None))
    assert [item.class_id for item in objects] == [0, 2, 99, None]

    ids = np.array([[0, 2, 4, 6, 255]], np.uint8)
    assert classes.semantic(Dense(ids, dict.fromkeys(ids[0].tolist(), 1))).values.tolist() == [[0, 2, 0, 255, 255]]

    instances = [Instance(instance_id=7, class_id=4, size=1), Instance(instance_id=8, class_id=6, size=1)]
    mask = classes.instances(Dense(np.array([[7, 8, 0]]), instances=instances))
    assert (mask.values.tolist(), mask.instances) == ([[7, 0, 0]], [Instance(instance_id=7, class_id=0, size=1)])
    points = classes.instances(Dense(np.array([8, 7]), instances=instances, point_index=np.array([5, 6])))
    assert (points.values.tolist(), points.point_index.tolist()) == ([7], [6])


@pytest.mark.parametrize("seed", range(20))
def test_a_real_class_never_gets_the_void_id(seed):
    rng = np.random.default_rng(seed)
    ids = {*rng.choice(330, 300, replace=False).tolist(), 329}
    names = {raw: "Void" if raw == 255 and seed % 2 else f"class {raw}" for raw in ids}
    stored = Ontology([OntologyClass(raw, name, False, "", (0, 0, 0)) for raw, name in names.items()], semantic=True)
    dropped = {names[raw] for raw in rng.choice(sorted(ids), seed * 4).tolist()}
    classes = ClassMap(dict.fromkeys(dropped, "ignore"), stored)
    mask = classes.semantic(Dense(np.array(list(names)), dict.fromkeys(names, 1)))
    training = [classes.ontology.contiguous.get(raw, 255) for raw in mask.values.tolist()]
    assert [number == 255 for number in training] == [name in {"Void", *dropped} for name in names.values()]
    assert len(set(training) - {255}) == len(set(names.values()) - {"Void", *dropped})
