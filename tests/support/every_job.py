"""Every job, on data in a bucket, with what the direct runner makes of it."""

import gzip
import json
import re
import shutil
from functools import cache
from pathlib import Path

import fsspec

from support import datasets, kitti
from support.detections import write_scored_nuscenes
from support.foreign import write_av2, write_nuscenes
from support.jobs import contents, scenebeam
from support.perception import write_download
from support.protos import ROOT
from support.waymo import METADATA
from support.waymo_scenes import passing_car, write_scene
from support.waymo_synthetic import write_motion

# Small units, so that there are several for each worker, and some scenes are cut.
JOBS = {
    "stats": "stats {inputs}/dataset --unit-size 400KB",
    "index": "index {inputs}/dataset --unit-size 400KB",
    "export": "export {inputs}/dataset --unit-size 400KB",
    "samples": "export {inputs}/dataset --format tfrecord --backward-context 1 --unit-size 400KB",
    "frames": "export {inputs}/dataset --layout frames --unit-size 400KB",
    "chosen": (
        "export {inputs}/dataset --layout samples --only {inputs}/chosen.csv --exclude {inputs}/excluded.csv --every 2"
        " --resize 32x20 --class-map Car=Vehicle,Truck=Vehicle --image-format jpeg --unit-size 400KB"
        " --annotations bounding_box_2d,bounding_box_3d,semantic_segmentation_2d,depth"
    ),
    "dgp": "export {inputs}/dataset --format dgp --exclude {inputs}/excluded.csv --unit-size 128KB",
    "nuscenes": "convert {inputs}/nuscenes --sweeps",
    "av2": "convert {inputs}/av2",
    "kitti": "convert {inputs}/kitti --unit-size 1",
    "reader": "convert {inputs}/logs/* --reader {local}/read_folders.py",
    "perception": "convert {inputs}/perception",
    "audit": "audit {inputs}/flawed --fail-on never --unit-size 128KB",
    "diff": "diff {inputs}/old-index {inputs}/new-index --unit-size 1",
    "evaluate": "evaluate {inputs}/scored/dgp --results {inputs}/scored/results.json --unit-size 32KB",
    "grids": "waymo grids {inputs}/motion --unit-size 1",
    "occupancy": "waymo occupancy {inputs}/drives --from labels --metadata {local}/entry.json --unit-size 1",
    "keypoints": "waymo keypoints {inputs}/dataset --from labels --metadata {local}/entry.json --unit-size 1",
    "score": "waymo score {inputs}/entry/submission.tar.gz --truth {inputs}/drives --unit-size 1",
}
# Without the further sources and options of a job, which commit as it does.
DISTINCT_JOBS = [name for name in JOBS if name not in ("frames", "chosen", "av2", "kitti", "reader", "perception")]


def upload(folder, url):
    storage, path = fsspec.url_to_fs(url)
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    storage.pipe({f"{path}/{file.relative_to(folder).as_posix()}": file.read_bytes() for file in files})
    return url


def _write_flawed(folder):
    """One defect that a scene shows by itself, and one that takes a shuffle to find."""
    datasets.write(folder, datasets.PLAIN)
    datasets.nth_file(folder, "rgb/CAMERA_FRONT", 3, 1).unlink()
    shutil.copyfile(*(datasets.nth_file(folder, "rgb/CAMERA_FRONT", 0, scene) for scene in (0, 2)))


class EveryJob:
    def __init__(self, folder, bucket):
        self._folder, self.local = folder, folder / "inputs"
        datasets.write(self.local / "dataset")
        _write_flawed(self.local / "flawed")
        for number in range(3):
            write_scene(self.local / f"drives/{number}", boxes=lambda seconds, by=number: passing_car(seconds + by))
        write_download(self.local / "perception")
        write_motion(self.local / "motion")
        write_scored_nuscenes(write_nuscenes(self.local / "nuscenes"), self.local / "scored")
        kitti.write_drive(self.local / "kitti/tracking")
        kitti.write_objects(self.local / "kitti/object")
        kitti.write_logs(self.local / "logs")
        shutil.copy(ROOT / "examples/read_folders.py", self.local)
        write_av2(self.local / "av2")
        (self.local / "chosen.csv").write_text("scene,sample,split\nscene_000,,\nscene_000,4,val\nscene_002,,\n")
        (self.local / "excluded.csv").write_text("scene,sample\nscene_002,2\n")
        (self.local / "entry.json").write_text(json.dumps(METADATA))
        scenebeam(*self.command("occupancy", self.local / "entry", self.local), "--from", "constant-velocity")
        scenebeam("index", self.local / "drives/0", "-o", self.local / "old-index")
        scenebeam("index", self.local / "drives", "-o", self.local / "new-index")
        self.inputs = upload(self.local, f"{bucket}/inputs")
        self.expected = cache(self._expected)

    def command(self, name, out, inputs=None):
        words = JOBS[name].split()
        return [*(word.format(inputs=inputs or self.inputs, local=self.local) for word in words), "-o", str(out)]

    def small_command(self, name, out, inputs=None):
        """With fewer kinds of label, for tests whose time grows with the number of files that are committed."""
        fewer = ["--annotations", "bounding_box_3d", "--sensors", "lidar"] if name in ("index", "export", "dgp") else []
        return [*self.command(name, out, inputs), *fewer]

    def _expected(self, name):
        out = self._folder / name
        scenebeam(*self.command(name, out))
        return comparable(out)


def result_at(url, folder):
    """Checks an output in a bucket against its manifest, and gives what `EveryJob.expected` would."""
    scenebeam("verify", url)
    storage, path = fsspec.url_to_fs(url, use_listings_cache=False)
    storage.get(f"{path}/", str(folder), recursive=True)
    return comparable(folder)


def comparable(out):
    """Every row and every document, without an audit's run id and time, and its report's commands, which name OUT."""
    found = contents(out)
    if "records" in found:  # A shard's name has a hash of its bytes, which give the version of Arrow that wrote them.
        found["records"] = [re.sub(r"-[0-9a-f]{16}\.parquet", "", row) for row in found["records"]]
    if "audit.json" not in found:
        return found
    run = status_at(str(out))["run"]
    in_report = '<pre>scenebeam (?s:.*?)</pre>|data-index="[^"]*"'  # The index is a compressed copy, with the time.
    marks = re.compile(rf"{run}|{run[:12]}|\d{{4}}-?\d\d-?\d\d[T ]\d\d:?\d\d(:?\d\d)?|{in_report}")

    def plain(name, item):
        if isinstance(item, str):
            return item
        return marks.sub("", (gzip.decompress(item) if name.endswith(".gz") else item).decode())

    return {marks.sub("", name): [plain(name, item) for item in items] for name, items in found.items()}


def status_at(url):
    storage, path = fsspec.url_to_fs(url, use_listings_cache=False)
    return json.loads(storage.cat_file(f"{path}/_status.json"))
