"""Accumulated sweeps, against arithmetic with SciPy's rotations that takes one point at a time."""

import io
import json
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import feather
from scipy.spatial.transform import Rotation, Slerp

from scenebeam.core import limits
from scenebeam.core.datasets import SynchronizedScene, open_export
from scenebeam.core.dgp.writer.messages import text_metadata
from scenebeam.core.errors import DataError
from support import tiny
from support.encode import npz
from support.jobs import rows, scenebeam
from support.shared import shared

CHANNELS = ["X", "Y", "Z", "NORMAL_X", "NORMAL_Y", "NORMAL_Z", "VX", "VY", "SERIAL"]
BOXES, CLASSES, INSTANCES, NORMALS = LABELS = [
    "bounding_box_3d",
    "semantic_segmentation_3d",
    "instance_segmentation_3d",
    "surface_normals_3d",
]
SAMPLES, POINTS, VOID = 7, 40, 255
TRAINING_IDS = {0: 0, 5: 1, 9: 2}
NUSCENES = {"source": text_metadata({"format": "nuscenes"})}


def quaternion(rotation):
    return dict(zip(("qx", "qy", "qz", "qw"), rotation.as_quat().tolist(), strict=True))


def pose(rotation, position):
    return {"translation": dict(zip("xyz", map(float, position), strict=True)), "rotation": quaternion(rotation)}


def lidar(name, points, labels=None, sensor="LIDAR", **fields):
    fields.setdefault("pose", pose(Rotation.identity(), (0, 0, 0)))
    return tiny.datum(sensor, "point_cloud", (f"{name}.npz", npz(data=np.array(points, float))), labels, **fields)


def stack_of(folder, span, labels=(BOXES,), sensor="lidar", item=0, **options):
    options |= {"accumulation_context": {sensor: span}, "transform_accumulated_box_points": True}
    return SynchronizedScene(folder, [sensor], list(labels), **options)[item][0][0]


class RandomScene:
    """Crowded boxes that overlap, turn, come and go. Each point carries its serial number, to be known again."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        self.is_nuscenes, self.lists_points = random.random(2) < 0.5
        self.poses = [(Rotation.from_rotvec(random.normal(0, 0.5, 3)), random.normal(0, 1, 3)) for _ in range(SAMPLES)]
        self.points = random.normal(0, 2, (SAMPLES, POINTS, len(CHANNELS)))
        self.points[random.random((SAMPLES, POINTS)) < 0.1, :3] = 0
        self.points[..., -1] = np.arange(SAMPLES * POINTS).reshape(SAMPLES, POINTS)
        self.classes = random.choice(list(TRAINING_IDS), (SAMPLES, POINTS))
        self.with_point_labels = {n for n in range(SAMPLES) if random.random() < 0.6}
        self.boxes = {n: self._random_boxes() for n in range(SAMPLES) if random.random() < 0.6}

    def _random_boxes(self):
        """By instance id: rotation, centre and size, in the world."""
        random = self.random
        return {
            id_: (Rotation.from_rotvec(random.normal(0, 1, 3)), random.normal(0, 1.5, 3), random.uniform(2, 6, 3))
            for id_ in range(7)
            if random.random() < 0.8
        }

    def write(self, folder):
        """Each call lists the boxes in another order."""
        samples = [
            [lidar(n, self.points[n], self._labels(n), pose=pose(*self.poses[n]), point_fields=CHANNELS)]
            for n in range(SAMPLES)
        ]
        return tiny.scene(folder, *samples, metadata=NUSCENES if self.is_nuscenes else {})

    def _labels(self, n):
        labels, (turn, place) = {}, self.poses[n]
        if n in self.boxes:
            listed = [
                tiny.box(id_, 9 * (id_ % 2), turn.inv().apply(centre - place), size, quaternion(turn.inv() * rotation))
                for id_, (rotation, centre, size) in self.boxes[n].items()
            ]
            labels |= tiny.boxes(f"boxes{n}.json", *self.random.permutation(listed))
        if n in self.with_point_labels:
            listed = [{"class_id": int(raw), "point_index": row} for row, raw in enumerate(self.classes[n])][::-1]
            as_array = f"classes{n}.npz", npz(data=self.classes[n])
            labels[3] = (f"classes{n}.json", {"annotations": listed}) if self.lists_points else as_array
            labels[5] = f"instances{n}.npz", npz(data=self.points[n, :, -1] + 1)
            labels[7] = f"normals{n}.npz", npz(surface_normals=self.points[n, :, 3:6])
        return labels

    def boxes_at(self, n):
        if n in self.boxes:
            return self.boxes[n]
        before, after = [at for at in self.boxes if at < n], [at for at in self.boxes if at > n]
        if not (before and after):
            return {}
        share, first, last = (n - before[-1]) / (after[0] - before[-1]), self.boxes[before[-1]], self.boxes[after[0]]
        return {
            id_: (
                Slerp([0, 1], Rotation.concatenate([first[id_][0], last[id_][0]]))(share),
                *(first[id_][part] + share * (last[id_][part] - first[id_][part]) for part in (1, 2)),
            )
            for id_ in first.keys() & last.keys()
        }

    def expected(self, step, back, ahead, follows):
        stack, now = [], self.boxes_at(step) if follows else {}
        for n in range(max(step - back, 0), min(step + ahead + 1, SAMPLES)):
            then = {id_: box for id_, box in self.boxes_at(n).items() if id_}
            for point in self.points[n]:
                if not point[:3].any() or (self.is_nuscenes and max(abs(point[:2])) < 1):
                    continue
                turn, world = self.poses[n][0], self.poses[n][0].apply(point[:3]) + self.poses[n][1]
                inside = {id_: box[0].apply(world - box[1], inverse=True) for id_, box in then.items()}
                depth, id_ = min(((max(abs(2 * at / then[id_][2])), id_) for id_, at in inside.items()), default=(2, 0))
                if depth <= 1 and id_ in now:
                    turn, world = now[id_][0] * then[id_][0].inv() * turn, now[id_][0].apply(inside[id_]) + now[id_][1]
                back_to_sensor = self.poses[step][0].inv()
                normal, velocity = (back_to_sensor * turn).apply([point[3:6], [*point[6:8], 0]])
                stack.append([*back_to_sensor.apply(world - self.poses[step][1]), *normal, *velocity[:2], point[-1]])
        return np.array(stack)

    def check(self, record, wanted, step, classes, instances, normals):
        """`classes` are training ids and the positions of their points."""
        assert_allclose(np.hstack([record["point_cloud"], record["extra_channels"]]), wanted, atol=1e-9)
        serials = wanted[:, -1].astype(int)
        assert_array_equal(record["accumulation_offset_t"], (step - serials // POINTS) * 1_000_000)
        is_labelled = np.isin(serials // POINTS, list(self.with_point_labels))
        if not is_labelled.any():
            assert classes is instances is normals is None
            return
        found = np.full(len(wanted), VOID)
        found[slice(None) if classes[1] is None else classes[1]] = classes[0]
        own = [TRAINING_IDS[raw] for raw in self.classes.ravel()[serials]]
        assert_array_equal(found, np.where(is_labelled, own, VOID))
        assert_array_equal(instances, np.where(is_labelled, serials + 1, 0))
        stored = np.load(io.BytesIO(normals))["surface_normals"]
        assert_allclose(stored, np.where(is_labelled[:, None], wanted[:, 3:6], np.nan), atol=1e-9)


def seeds(quick, exhaustive):
    marked = (pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(quick, exhaustive))
    return pytest.mark.parametrize("seed", [*range(quick), *marked])


@seeds(8, 100)
def test_random_scenes_in_the_dataset_classes(tmp_path, seed):
    scene = RandomScene(seed)
    back, ahead, follows = int(scene.random.integers(1, 4)), int(scene.random.integers(3)), seed % 4 > 0
    options = {"accumulation_context": {"lidar": (back, ahead)}, "transform_accumulated_box_points": follows}
    one, other = (SynchronizedScene(scene.write(tmp_path / name), ["lidar"], LABELS, **options) for name in "ab")
    assert len(one) == SAMPLES - back - ahead
    for step, (((record,),), ((reordered,),)) in enumerate(zip(one, other, strict=True), back):
        assert_array_equal(record["point_cloud"], reordered["point_cloud"])
        labels = [None] * 3
        if classes := record[CLASSES]:
            labels = (classes.label, classes.point_index), record[INSTANCES].ids, record[NORMALS].encoded
        scene.check(record, scene.expected(step, back, ahead, follows), step, *labels)


@seeds(3, 30)
def test_random_scenes_in_exports_with_options_combined(tmp_path, out, seed):
    scene = RandomScene(1000 + seed)
    back, ahead, every = (int(scene.random.integers(*bounds)) for bounds in [(1, 9), (0, 3), (1, 3)])
    options = ["--accumulation-context", f"lidar:{back}:{ahead}", "--transform-accumulated-box-points"]
    options += ["--layout", "samples", "--backward-context", 1, "--every", every]
    options += ["--format", ("parquet", "tfrecord")[seed % 2], "--unit-size", scene.random.choice(["8kB", "1GB"])]
    class_map = ["--class-map", "Sign=ignore"], ["--class-map", "Person=ignore"], []
    if is_annotated := seed % 5 == 2:
        scene.with_point_labels |= {1, 2}
        options += ["--only-annotated-datums"]
    steps = {*scene.boxes, *scene.with_point_labels} if is_annotated else set(range(SAMPLES))
    if seed % 3 == 1:
        scene.classes[scene.classes == 9] = 0
    scenebeam("export", scene.write(tmp_path / "scene"), "-o", out, *options, *class_map[seed % 3])
    records = list(open_export(out))
    assert [record["sample"] for record in records] == [
        n for n in range(SAMPLES) if n % every == 0 and {n - 1, n} <= steps
    ]
    for datum in (record[column] for record in records for column in ("lidar", "lidar_prev_1")):
        labels = [None] * 3
        if classes := datum.get(CLASSES):
            labels = (classes["values"], classes["point_index"]), datum[INSTANCES]["values"], datum[NORMALS]["encoded"]
        scene.check(datum, scene.expected(datum["sample"], back, ahead, True), datum["sample"], *labels)


def test_an_id_of_two_different_boxes_and_a_box_that_is_no_solid_move_nothing(tmp_path):
    then = [tiny.box(1, at=(10, 0, 0)), tiny.box(1, at=(20, 0, 0)), tiny.box(3, at=(40, 0, 0), size=(1.7e308,) * 3)]
    then += [tiny.box(2, at=(30, 0, 0))] * 2
    now = [tiny.box(id_, at=(10 * id_, 5, 0)) for id_ in (1, 2, 3)]
    points = [(10, 0, 0), (20, 0, 0), (32, 1, 0.75), (40, 0, 0), (np.nan, 0, 0)]
    tiny.scene(
        tmp_path,
        [lidar("a", points, tiny.boxes("a.json", *then))],
        [lidar("b", [(1, 1, 1)], tiny.boxes("b.json", *now))],
    )
    found = stack_of(tmp_path, (1, 0))["point_cloud"]
    assert found[:4].tolist() == [[10, 0, 0], [20, 0, 0], [22, 6, 0.75], [40, 0, 0]] and np.isnan(found[4, 0])


def test_a_lidar_without_boxes_follows_those_of_another(tmp_path):
    side = pose(Rotation.identity(), (0, 3, 0))
    samples = [
        [
            lidar("top", [(1, 1, 1)], tiny.boxes(f"{x}.json", tiny.box(1, at=(x, 0, 0)))),
            lidar("side", [(10, -3, 0)], sensor="SIDE", pose=side),
        ]
        for x in (10, 20)
    ]
    found = stack_of(tiny.scene(tmp_path, *samples), (1, 0), sensor="side")
    assert found["point_cloud"].tolist() == [[20, -3, 0], [10, -3, 0]]


def test_a_missing_box_file_is_an_error_or_with_skipping_is_interpolated(tmp_path):
    samples = [[lidar(x, [(x, 0, 0)], tiny.boxes(f"{x}.json", tiny.box(1, at=(x, 0, 0))))] for x in (10, 20, 30)]
    (tiny.scene(tmp_path, *samples) / "20.json").unlink()
    with pytest.raises(DataError, match=r"20\.json"):
        stack_of(tmp_path, (1, 0), item=1)
    found = stack_of(tmp_path, (1, 0), item=1, skip_missing_data=True)
    assert found["point_cloud"].tolist() == [[30, 0, 0]] * 2


def moving_box(folder, samples, labelled):
    """One point, at the centre of a box that is at x = 10, 20, 30..."""
    labels = {n: tiny.boxes(f"{n}.json", tiny.box(1, at=(10 * n + 10, 0, 0))) for n in labelled}
    return tiny.scene(folder, *([lidar(n, [(10 * n + 10, 0, 0)], labels.get(n))] for n in range(samples)))


FOLLOWING = "--layout", "samples", "--accumulation-context", "lidar:1:0", "--transform-accumulated-box-points"


def test_the_summary_counts_the_records_whose_boxes_could_not_be_interpolated(tmp_path, out):
    ran = scenebeam("export", moving_box(tmp_path / "scene", 6, [1, 3]), "-o", out, *FOLLOWING, "--unit-size", "1kB")
    spreads = [np.ptp(record["lidar"]["point_cloud"][:, 0]) for record in open_export(out)]
    assert spreads == [0, 10, 0, 0, 10, 10]
    assert "Moving objects are smeared in 3 records of scene" in ran.out


def test_boxes_are_not_interpolated_from_the_context_of_another_split(tmp_path, out):
    (tmp_path / "list.csv").write_text("scene,sample,split\nscene,1,train\nscene,3,val\n")
    source = moving_box(tmp_path / "scene", 4, [0, 2, 3])
    scenebeam("export", source, "-o", out, *FOLLOWING, "--only", tmp_path / "list.csv")
    found = {record["split"]: record["lidar"]["point_cloud"][:, 0].tolist() for record in open_export(out)}
    assert found == {"train": [10, 20], "val": [40, 40]}


def test_unlabelled_points_are_void_where_255_is_a_real_class(tmp_path):
    labelled = lidar("b", [(1, 0, 0)], {3: ("classes.npz", npz(data=np.array([255])))})
    ontology = {"items": [{"id": 254, "name": "Fence"}, {"id": 255, "name": "Bench"}]}
    tiny.scene(tmp_path, [lidar("a", [(1, 0, 0)])], [labelled], ontology=ontology)
    assert stack_of(tmp_path, (1, 0), [CLASSES])[CLASSES].label.tolist() == [VOID, 1]


@pytest.mark.parametrize(("stored", "moved"), [("f4", "f4"), ("f8", "f8"), ("f2", "f4")])
def test_accumulated_points_keep_their_number_type(tmp_path, stored, moved):
    file = "a.npz", npz(data=np.ones((2, 3), stored))
    samples = ([tiny.datum("LIDAR", "point_cloud", file, pose=pose(Rotation.identity(), (x, 0, 0)))] for x in (0, 2))
    channels = stack_of(tiny.scene(tmp_path, *samples), (1, 0), ())["channels"]
    assert_array_equal(channels["X"], np.array([-1, -1, 1, 1], moved), strict=True)


def test_listed_points_keep_their_coordinates_in_step(tmp_path, out):
    listed = {"annotations": [{"class_id": 9, "instance_id": 4, "point_index": 1, "point": {"x": 7}}]}
    samples = [
        [lidar("a", [(0, 0, 0), (7, 0, 0)], {5: ("a.json", listed)}, pose=pose(Rotation.identity(), (x, 0, 0)))]
        for x in (0, 2)
    ]
    source = tiny.scene(tmp_path / "scene", *samples)
    scenebeam("export", source, "-o", out, "--layout", "samples", "--accumulation-context", "lidar:1:0")
    found = open_export(out)[1]["lidar"][INSTANCES]
    points = [(item["point_index"], item["point"]["x"]) for item in json.loads(found["encoded"])["annotations"]]
    assert points == [(0, 5), (1, 7)]
    assert (found["instances"]["class_name"].tolist(), found["instances"]["points"].tolist()) == (["Person"], [2])


@pytest.mark.parametrize(("number", "key"), [(3, CLASSES), (7, NORMALS)])
def test_point_labels_of_another_length_are_refused(tmp_path, number, key):
    sweep = [lidar("a", [(1, 0, 0)] * 2, {number: ("labels.npz", npz(data=np.zeros(3)))})]
    with pytest.raises(DataError, match="does not fit the 2 points of its sweep"):
        stack_of(tiny.scene(tmp_path, sweep, sweep), (1, 0), [key])


def test_a_record_that_is_too_large_is_refused_before_it_is_built(tmp_path, out, monkeypatch):
    """Each sweep has 2.4 MB, and the record would have 1,116."""
    monkeypatch.setattr(limits, "FILE_BYTES", 10 * limits.MB)
    source = tiny.scene(tmp_path / "scene", *[[lidar("a", np.ones((100_000, 3)))]] * 59)
    options = "--layout", "samples", "--accumulation-context", "lidar:29:0", "--backward-context", 29
    scenebeam("export", source, "-o", out, *options, "--dry-run")  # So that imports are not measured.

    tracemalloc.start()
    try:
        said = scenebeam("export", source, "-o", out, *options, expect=2).err
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "the record for sample 29 of scene is over the limit of 10 MB" in said
    assert peak < 50 * limits.MB


@seeds(2, 20)
def test_a_sample_is_context_for_one_split_only(tmp_path, out, seed):
    random = np.random.default_rng(seed)
    source = tiny.scene(tmp_path / "scene", *([lidar(n, [(n + 1, 0, 0)])] for n in range(60)))
    listed = {n: random.choice(["train", "val"]) for n in range(60) if random.random() < 0.3}
    (tmp_path / "list.csv").write_text("scene,sample,split\n" + "".join(f"scene,{n},{s}\n" for n, s in listed.items()))
    options = ["--layout", "samples", "--only", tmp_path / "list.csv", "--accumulation-context", "lidar:2:0"]
    scenebeam("export", source, "-o", out, *options, "--forward-context", 1 + seed % 2)
    used = {"train": set(), "val": set()}
    for record in open_export(out):
        datums = [datum for datum in record.values() if isinstance(datum, dict)]
        used[record["split"]] |= {int(x) - 1 for datum in datums for x in datum["point_cloud"][:, 0]}
    assert any(used.values()) and not used["train"] & used["val"]
    far_from_others = {
        n for n in range(2, 58) if n in listed and all(abs(n - m) > 4 or listed[m] == listed[n] for m in listed)
    }
    assert far_from_others <= {row["sample"] for row in rows(out, "records")}


def test_points_follow_real_argoverse_2_tracks(tmp_path):
    """The centre of each box of 20 sweeps, in reverse order, must land on the centre of its track's last box."""
    log = shared("sources/data/av2/val/7fab2350-7eaf-3b7e-a39d-6937a4c1bede")
    annotations = feather.read_table(log / "annotations.feather").to_pylist()
    poses = {row["timestamp_ns"]: row for row in feather.read_table(log / "city_SE3_egovehicle.feather").to_pylist()}
    ids = {uuid: n for n, uuid in enumerate({row["track_uuid"]: 0 for row in annotations}, 1)}

    def placed(row):
        return [row[f"t{axis}_m"] for axis in "xyz"], {name: row[name] for name in ("qw", "qx", "qy", "qz")}

    samples = []
    for time in sorted({row["timestamp_ns"] for row in annotations})[40:60]:
        found = {ids[row["track_uuid"]]: row for row in annotations if row["timestamp_ns"] == time}
        boxes = [
            tiny.box(id_, 0, placed(row)[0], (row["length_m"], row["width_m"], row["height_m"]), placed(row)[1])
            for id_, row in found.items()
        ]
        place, turn = placed(poses[time])
        vehicle = {"translation": dict(zip("xyz", place, strict=True)), "rotation": turn}
        centres = [(*placed(row)[0], id_) for id_, row in reversed(found.items())]
        samples.append([lidar(time, centres, tiny.boxes(f"{time}.json", *boxes), pose=vehicle)])
    record = stack_of(tiny.scene(tmp_path, *samples), (19, 0))
    tracks = record["extra_channels"][:, 0].astype(int)
    lasting = np.isin(tracks, list(found))
    assert lasting.sum() > 1000
    assert_allclose(record["point_cloud"][lasting], [placed(found[id_])[0] for id_ in tracks[lasting]], atol=1e-6)
