"""A defect for every check, to plant in a generated dataset. Each says where it must be found.

Most are in the third sample of the first scene.
"""

import json
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from .datasets import INDEX, datums_of, editing, nth_file, scene_file
from .encode import npz, picture

FRONT, LEFT, LIDAR = "CAMERA_FRONT", "CAMERA_LEFT", "LIDAR"
DEFECTS = {}
NEED_EVERY_KIND = set()


def defect(*side_effects, every_kind=False):
    """The function is named after its check, up to a double underscore. `side_effects` are other checks that fire."""

    def register(plant):
        DEFECTS[plant.__name__] = plant, plant.__name__.partition("__")[0].replace("_", "-"), set(side_effects)
        NEED_EVERY_KIND.update([plant.__name__] if every_kind else [])
        return plant

    return register


def at(sensor=None, path=None, sample=2, **more):
    return {"scene": "scene_000", "sample": sample, "sensor": sensor, **({"path": path} if path else {}), **more}


def image(root, position=2, number=0):
    return nth_file(root, f"rgb/{FRONT}", position, number)


def cloud(root):
    return nth_file(root, f"point_cloud/{LIDAR}", 2)


def points(root):
    return np.load(cloud(root))["data"]


def paint(path, level):
    path.write_bytes(picture(np.full((*Image.open(path).size[::-1], 3), level, np.uint8), "JPEG"))


def scene(root):
    return editing(scene_file(root))


def entry(message, sensor, position=2):
    return [datum for datum in message["data"] if datum["id"]["name"] == sensor][position]


def calibration(root):
    return editing(nth_file(root, "calibration"))


@contextmanager
def boxes(root, sensor=LIDAR, key="bounding_box_3d", position=2, number=0):
    """Gives a file's objects, and the place of the first."""
    with editing(path := nth_file(root, f"{key}/{sensor}", position, number)) as message:
        listed = message["annotations"]
        yield listed, at(sensor, path, position, **({"object": str(listed[0]["instance_id"])} if listed else {}))


def rectangles(root):
    return boxes(root, FRONT, "bounding_box_2d")


def every_box(root, pattern="*/bounding_box_3d/*/*.json"):
    for path in sorted(root.glob(pattern)):
        with editing(path) as message:
            yield from message["annotations"]


def drop_sample(message, position):
    gone = message["samples"].pop(position)["datum_keys"]
    message["data"] = [datum for datum in message["data"] if datum["key"] not in gone]


@defect()
def missing_file(root):
    (path := image(root)).unlink()
    return at(FRONT, path)


@defect()
def missing_file__scene(root):
    (path := scene_file(root)).unlink()
    return at(None, path, None)


@defect(every_kind=True)
def missing_autolabel(root):
    (path := nth_file(root, f"autolabels/detector/bounding_box_3d/{LIDAR}", 2)).unlink()
    return at(LIDAR, path)


@defect()
def empty_file(root):
    cloud(root).write_bytes(b"")
    return at(LIDAR, cloud(root))


@defect()
def damaged_file(root):
    image(root).write_bytes(image(root).read_bytes()[:-200])
    return at(FRONT, image(root))


@defect()
def damaged_file__index(root):
    (root / INDEX).write_text('{"scene_splits": {"0": {"filenames": ["scene_')
    return at(None, root / INDEX, None, scene=None)


@defect()
def damaged_file__lost_scan(root):
    whole = image(root).read_bytes()
    scan = whole.rindex(b"\xff\xda")
    image(root).write_bytes(whole[: (scan + len(whole)) // 2] + b"\xff\xd9")
    return at(FRONT, image(root))


@defect()
def decoder_warning(root):
    image(root).write_bytes(image(root).read_bytes().replace(b"\xff\xda", b"abc\xff\xda", 1))
    return at(FRONT, image(root), value="Corrupt JPEG data: 3 extraneous bytes before marker 0xda")


@defect()
def exif_orientation(root):
    exif = Image.Exif()
    exif[274] = 3
    Image.open(image(root)).copy().save(image(root), exif=exif)
    return at(FRONT, image(root), message="The image has the EXIF orientation 3, which only some loaders apply")


@defect("unreferenced-file")
def outside_path(root):
    with scene(root) as message:
        datums_of(message, FRONT)[2]["filename"] = "../../elsewhere.jpg"
    return at(FRONT)


@defect()
def image_size(root):
    image(root).write_bytes(picture(Image.open(image(root)).resize((32, 24)), "JPEG"))
    return at(FRONT, image(root), value="32 x 24", limit="64 x 48")


@defect()
def image_channels(root):
    image(root).write_bytes(picture(Image.open(image(root)).convert("L"), "JPEG"))
    return at(FRONT, image(root), value=1, limit=3)


@defect()
def point_columns(root):
    cloud(root).write_bytes(npz(data=points(root)[:, :3]))
    return at(LIDAR, cloud(root), value=3, limit=4)


@defect()
def point_columns__lacking(root):
    values = np.rec.fromarrays(points(root).T, names="x,y,z,ring")
    cloud(root).write_bytes(npz(data=values))
    return at(LIDAR, cloud(root), value="X, Y, Z, RING", limit="INTENSITY")


@defect(every_kind=True)
def label_size(root):
    path = nth_file(root, f"depth/{FRONT}")
    path.write_bytes(npz(data=np.ones((24, 32), np.float32)))
    return at(FRONT, path, 0, value="32 x 24", limit="64 x 48")


@defect()
def non_finite(root):
    values = points(root)
    values[:2, 0] = np.nan, np.inf
    cloud(root).write_bytes(npz(data=values))
    return at(LIDAR, cloud(root), value=2)


@defect()
def non_finite__box(root):
    with boxes(root) as (listed, place):
        listed[0]["box"]["pose"]["translation"]["x"] = "NaN"
    return place


@defect()
def non_finite__pose(root):
    with scene(root) as message:
        datums_of(message, FRONT)[2]["pose"]["translation"]["x"] = "Infinity"
    return at(FRONT, scene_file(root))


@defect()
def hash_name(root):
    with scene(root) as message:
        message["description"] = "Edited in place"
    return at(None, scene_file(root), None)


@defect()
def unreferenced_file(root):
    return at(None, shutil.copy(image(root), image(root).with_name("spare.jpg")), None)


@defect()
def unreferenced_datum(root):
    with scene(root) as message:
        message["data"] += [{**entry(message, FRONT), "key": f"spare {n:03d}"} for n in range(665)]
    return at(FRONT, scene_file(root), None, object="spare 000", count=665)


@defect()
def unknown_field(root):
    with boxes(root) as (listed, place):
        listed[0]["confidence"] = 1
    return {**place, "object": "BoundingBox3DAnnotation.confidence"}


@defect()
def invalid_structure(root):
    with calibration(root) as message:
        message["names"].pop()
    return at(None, nth_file(root, "calibration"), None)


@defect()
def dangling_key(root):
    with scene(root) as message:
        message["samples"][2]["datum_keys"].append("nothing")
    return at(None, scene_file(root))


@defect()
def repeated_key(root):
    with scene(root) as message:
        (keys := message["samples"][2]["datum_keys"]).append(keys[0])
    return at(object=keys[0], value=2)


@defect()
def repeated_scene(root):
    with editing(root / INDEX) as message:
        (paths := message["scene_splits"]["0"]["filenames"]).append(paths[0])
    return at(None, root / INDEX, None, scene=None, object=paths[0])


@defect()
def broken_link(root):
    with scene(root) as message:
        entry(message, FRONT)["next_key"] = entry(message, LEFT, 3)["key"]
    return at(FRONT, object="next_key", limit=entry(message, FRONT, 3)["key"])


@defect("unreferenced-datum")
def missing_sensor(root):
    with scene(root) as message:
        message["samples"][2]["datum_keys"].remove(entry(message, LEFT)["key"])
    return at(LEFT)


@defect()
def missing_calibration(root):
    with calibration(root) as message:
        for values in message.values():
            del values[1]
    return at(LEFT, nth_file(root, "calibration"), 0, count=5)


@defect()
def missing_pose(root):
    with scene(root) as message:
        del datums_of(message, FRONT)[2]["pose"]
    return at(FRONT)


@defect()
def missing_ontology(root):
    with scene(root) as message:
        del message["ontologies"]["0"]
    return at(FRONT, scene_file(root), 0)


@defect("class-lost")
def ontology_mismatch(root):
    with editing(path := nth_file(root, "ontology")) as message:
        message["items"][0]["name"] = "Van"
    return at(None, path, None, value="Van (thing, #286ee6)", limit="Car (thing, #286ee6)")


@defect()
def stale_statistics(root):
    with scene(root) as message:
        message["statistics"] = {"image_statistics": {"count": 99}}
    return at(None, scene_file(root), None, value=99, limit=10)


@defect()
def stale_statistics__dataset(root):
    with editing(root / INDEX) as message:
        message["metadata"]["statistics"] = {"image_statistics": {"count": 99}}
    return at(None, root / INDEX, None, scene=None, value=99, limit=30)


@defect(every_kind=True)
def agents_disagree(root):
    with editing(nth_file(root, "agent")) as message:
        agent = message["agent_tracks"][0]["agent_snapshots"][2]["agent_snapshot_3D"]
        agent["box"]["length"] += 1
    return at(LIDAR, object=str(agent["instance_id"]))


@defect("unreferenced-file", "missing-sensor")
def empty_scene(root):
    with scene(root) as message:
        gone, message["samples"][2]["datum_keys"] = message["samples"][2]["datum_keys"], []
        message["data"] = [datum for datum in message["data"] if datum["key"] not in gone]
    return at(None, scene_file(root))


@defect()
def constant_index(root):
    with scene(root) as message:
        for sample in message["samples"]:
            sample["id"]["index"] = "0"
    return at(None, scene_file(root), None)


@defect()
def empty_scene_name(root):
    with scene(root) as message:
        message["name"] = ""
    return at(None, scene_file(root), None)


@defect()
def impossible_date(root):
    scene_file(root).write_text(scene_file(root).read_text().replace('"2024-', '"1971-'))
    return at(None, scene_file(root), 0, value=1971, limit=2000, count=20)


@defect()
def missing_timestamp(root):
    with scene(root) as message:
        del entry(message, FRONT)["id"]["timestamp"]
    return at(FRONT)


@defect("broken-link")
def time_order(root):
    with scene(root) as message:
        message["samples"][1:3] = message["samples"][2:0:-1]
    return at(value=-0.1)


@defect("broken-link", "unreferenced-file")
def time_gap(root):
    with scene(root) as message:
        drop_sample(message, 2)
    return at(value=0.2, limit=0.18)


@defect()
def sensor_out_of_step(root):
    with scene(root) as message:
        entry(message, LEFT)["id"]["timestamp"] = "2024-05-14T17:30:00.805617Z"
    return at(LEFT, value=0.08, limit=0.075)


@defect()
def bad_quaternion(root):
    with scene(root) as message:
        datums_of(message, FRONT)[2]["pose"]["rotation"] = {"qw": 2}
    return at(FRONT, value=2)


@defect()
def bad_quaternion__box(root):
    with boxes(root) as (listed, place):
        listed[0]["box"]["pose"]["rotation"] = {"qw": 0.5}
    return {**place, "value": 0.5}


@defect("track-teleport")
def pose_jump(root):
    with scene(root) as message:
        for sensor in FRONT, LEFT, LIDAR:
            for datum in datums_of(message, sensor)[2:]:
                datum["pose"]["translation"]["z"] += 100
    return at(FRONT, count=3, limit=70)


@defect()
def implausible_intrinsics(root):
    with calibration(root) as message:
        message["intrinsics"][0]["cx"] = 960
    return at(FRONT, nth_file(root, "calibration"), None)


@defect()
def unknown_lens(root):
    with calibration(root) as message:
        message["intrinsics"][0].update(equirectangular=1, fx=1, fy=100)
    with boxes(root, FRONT) as (listed, _):
        listed[0]["box"]["pose"]["translation"]["z"] = -20
    return at(FRONT, nth_file(root, "calibration"), None, value="equirectangular")


@defect()
def extrinsics_mismatch(root):
    with calibration(root) as message:
        message["extrinsics"][1]["translation"]["z"] += 2
    return at(LEFT, nth_file(root, "calibration"), 0, count=5)


@defect("extrinsics-mismatch")
def camera_direction(root):
    with calibration(root) as message:
        message["extrinsics"][1]["rotation"] = {"qw": 0.5**0.5, "qz": 0.5**0.5}
    return at(LEFT, nth_file(root, "calibration"), None, value=90)


@defect()
def inverted_poses(root):
    """The world is turned so that the vehicle heads 60° from its x axis. Then each pose of the vehicle is inverted."""

    def matrix(pose):
        turn, found = pose["rotation"], np.eye(4)
        found[:3, :3] = Rotation.from_quat([turn.get(f"q{axis}", 0) for axis in "xyzw"]).as_matrix()
        found[:3, 3] = [pose["translation"].get(axis, 0) for axis in "xyz"]
        return found

    with calibration(root) as message:
        mounts = dict(zip(message["names"], map(matrix, message["extrinsics"]), strict=True))
    with scene(root) as message:
        start = matrix(datums_of(message, LIDAR)[0]["pose"]) @ np.linalg.inv(mounts[LIDAR])
        turned = matrix({"rotation": {"qw": 3**0.5 / 2, "qz": 0.5}, "translation": {}}) @ np.linalg.inv(start)
        for sensor, mount in mounts.items():
            for datum in datums_of(message, sensor):
                wrong = np.linalg.inv(turned @ matrix(datum["pose"]) @ np.linalg.inv(mount)) @ mount
                turn = Rotation.from_matrix(wrong[:3, :3]).as_quat().tolist()
                datum["pose"]["rotation"] = dict(zip(("qx", "qy", "qz", "qw"), turn, strict=True))
                datum["pose"]["translation"] = dict(zip("xyz", wrong[:3, 3].tolist(), strict=True))
    return at(sample=None, limit=20)


@defect("pose-jump", "track-teleport")
def vehicle_on_its_side(root):
    """The sample's poses are rolled by 90° about the world's x axis."""
    with scene(root) as message:
        for sensor in {datum["id"]["name"] for datum in message["data"]}:
            pose = next(iter(entry(message, sensor)["datum"].values()))["pose"]
            (x, y, z), turn = (pose["translation"][axis] for axis in "xyz"), pose["rotation"]
            rolled = Rotation.from_euler("x", 90, degrees=True) * Rotation.from_quat([turn[f"q{n}"] for n in "xyzw"])
            pose["rotation"] = dict(zip(("qx", "qy", "qz", "qw"), rolled.as_quat().tolist(), strict=True))
            pose["translation"] = {"x": x, "y": -z, "z": y}
    return at(value=90)


@defect("point-count")
def vehicle_on_its_side__box(root):
    with boxes(root) as (listed, place):
        listed[0]["box"]["pose"]["rotation"] = {"qw": 0.5**0.5, "qx": 0.5**0.5}
    return {**place, "value": 90}


@defect("size-jitter", "point-count")
def wider_than_long(root):
    with boxes(root) as (listed, place):
        listed[0]["box"].update(length=1.6, width=4)
    return {**place, "value": 2.5}


@defect("track-class-change")
def unknown_class(root):
    with boxes(root) as (listed, place):
        listed[0]["class_id"] = 99
    return {**place, "value": 99}


@defect(every_kind=True)
def unknown_class__mask(root):
    path = nth_file(root, f"semantic_segmentation_2d/{FRONT}")
    mask = np.array(Image.open(path))
    mask[:2, :2] = 201
    path.write_bytes(picture(mask))
    return at(FRONT, path, 0, value=201)


@defect()
def degenerate_box(root):
    with rectangles(root) as (listed, place):
        listed[0]["box"]["w"] = 0
    return place


@defect()
def degenerate_box__3d(root):
    with boxes(root) as (listed, place):
        listed[0]["box"]["height"] = -1
    return {**place, "value": -1}


@defect()
def box_outside_image(root):
    with rectangles(root) as (listed, place):
        listed[0]["box"].update(x=60, w=14)
    return {**place, "value": 10}


@defect()
def box_behind_camera(root):
    with boxes(root, FRONT) as (listed, place):
        listed[0]["box"]["pose"]["translation"]["z"] = -20
    return {**place, "value": -20}


@defect("size-jitter")
def box_size(root):
    with boxes(root) as (listed, place):
        listed[0]["box"]["length"] = 0.045
    return {**place, "value": 0.045}


@defect("size-jitter")
def box_size__of_an_unusual_class(root):
    for path in root.glob("*/ontology/*.json"):
        path.write_text(path.read_text().replace('"Car"', '"Voiture"'))
    with boxes(root) as (listed, place):
        listed[0]["box"].update(length=0.4, width=0.2, height=0.1)
    return place


@defect()
def duplicate_object(root):
    with boxes(root) as (listed, place):
        listed.append({**json.loads(json.dumps(listed[0])), "instance_id": 1})
        listed[-1]["box"]["pose"]["translation"]["y"] += 0.05
    return {**place, "value": 0.05}


@defect()
def repeated_instance(root):
    with boxes(root) as (listed, place):
        listed[1]["instance_id"] = listed[0]["instance_id"]
    return {**place, "value": 2}


@defect("class-mismatch")
def track_class_change(root):
    with rectangles(root) as (listed, place):
        listed[0]["class_id"] = 4
    return {**place, "value": "Truck", "limit": "Car", "count": 2}


@defect()
def track_teleport(root):
    with boxes(root) as (listed, place):
        listed[0]["box"]["pose"]["translation"]["y"] += 50
    return {**place, "count": 2}


@defect("unreferenced-file")
def label_coverage(root):
    with scene(root) as message:
        del datums_of(message, FRONT)[2]["annotations"]["0"]
    return at(FRONT, image(root))


@defect("unreferenced-file")
def unlabelled_scene(root):
    with scene(root) as message:
        for datum in datums_of(message, FRONT) + datums_of(message, LEFT):
            del datum["annotations"]["0"]
    return at(sample=None, object="bounding_box_2d")


@defect("class-lost")
def class_absent(root):
    for path in root.glob(f"scene_002/bounding_box_3d/{LIDAR}/*.json"):
        with editing(path) as message:
            message["annotations"] = [box for box in message["annotations"] if box["class_id"] != 0]
    return at(sample=None, scene=None, object="bounding_box_3d/Car", value=0)


@defect()
def point_count(root):
    with boxes(root) as (listed, place):
        fullest = max(listed, key=lambda box: box["num_points"])
        inside, fullest["num_points"] = fullest["num_points"], 1
    return {**place, "object": str(fullest["instance_id"]), "value": inside, "limit": 1}


@defect()
def thinned_cloud(root):
    with boxes(root) as (listed, _):
        for box in listed:
            box["num_points"] *= 5
    return at(LIDAR, value=0.2)


@defect()
def blank_image(root):
    paint(image(root), 255)
    return at(FRONT, image(root), value=0)


@defect()
def black_image(root):
    paint(image(root), 1)
    return at(FRONT, image(root), value=1)


@defect()
def empty_cloud(root):
    cloud(root).write_bytes(npz(data=points(root)[:0]))
    return at(LIDAR, cloud(root), value=0)


@defect()
def frozen_frame(root):
    return at(FRONT, shutil.copy(image(root, 1), image(root)))


@defect()
def duplicate_file(root):
    return at(FRONT, shutil.copy(image(root), image(root, 4, 1)), 4, scene="scene_001")


@defect()
def split_leakage(root):
    with editing(root / INDEX) as message:
        message["scene_splits"]["1"]["filenames"].append(message["scene_splits"]["0"]["filenames"][0])
    return at(sample=None, value="train, val")


@defect()
def split_leakage__by_content(root):
    original = image(root).relative_to(root).as_posix()
    return at(FRONT, shutil.copy(image(root), image(root, 4, 2)), 4, scene="scene_002", value=original)


@defect("class-mismatch", "box-size-drift")
def class_drift(root):
    for box in every_box(root, "*/bounding_box_2d/*/*.json"):
        box["class_id"] = 0
    return at(sample=None, scene=None, object="Car", value=1)


@defect("sunken-boxes", "box-size", "point-count", "duplicate-object")
def box_size_drift(root):
    for box in every_box(root):
        for side in "length", "width", "height":
            box["box"][side] *= 100
    return at(sample=None, scene=None, object="Car", count=4)


@defect()
def pixel_drift(root):
    for path in root.glob(f"*/rgb/{FRONT}/*"):
        path.write_bytes(picture(np.array(Image.open(path)) // 2, "JPEG"))
    return at(FRONT, sample=None, scene=None, object="mean")


@defect()
def training_id_drift(root):
    for path in root.glob("*/ontology/*.json"):
        with editing(path) as message:
            message["items"][0]["isthing"] = False
    return at(sample=None, scene=None, value=3, limit=4)


@defect("box-size-drift")
def scenes_removed(root):
    with editing(root / INDEX) as message:
        del message["scene_splits"]["0"]["filenames"][0]
    return at(sample=None, scene=None, message="scene_000 is gone: train has lost 1 of its 2 scenes")


@defect()
def objects_removed(root):
    for path in root.glob("scene_001/bounding_box_2d/*/*.json"):
        with editing(path) as message:
            del message["annotations"][:1]
    return at(sample=None, scene="scene_001", limit=0.1)


@defect()
def split_changed(root):
    with editing(root / INDEX) as message:
        message["scene_splits"]["1"]["filenames"].append(message["scene_splits"]["0"]["filenames"].pop(0))
    return at(sample=None, value="val", limit="train")
