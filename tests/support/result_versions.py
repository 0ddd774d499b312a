"""Digests of what each job's units store. Run as a script, it records those that changed under the next version.

A digest is of values and not of their encodings, so that it is the same on every machine and with every version of a
library: rows are read back, pictures and arrays are decoded, and floats are rounded. The input is a demo dataset
that was generated once and kept, since the generator's own JPEGs would differ.
"""

import hashlib
import io
import json
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from google.protobuf.message import Message
from PIL import Image

from scenebeam.core import tfrecord
from scenebeam.core.schema import message_class
from scenebeam.core.waymo.messages import SUBMISSIONS
from scenebeam.core.work import receipts
from scenebeam.core.work.manifest import pretty_json
from support import datasets, detections, kitti
from support.foreign import write_av2, write_nuscenes
from support.jobs import manifest, scenebeam
from support.perception import write_download
from support.protos import ROOT
from support.waymo import METADATA
from support.waymo_scenes import write_scene
from support.waymo_synthetic import write_motion

DATASET = ROOT / "tests/work/result_versions_dataset.zip"
_ENTRY = "--metadata {inputs}/entry.json"
# With --unit-size 1 scenes are cut, so that the results of pieces are seen too. A score reads an earlier entry.
COMMANDS = {
    "StatsWork": ["stats {inputs}/flawed --on-error skip --unit-size 1"],
    "TablesWork": ["index {inputs}/flawed --on-error skip --unit-size 1", "export {inputs}/flawed --on-error skip"],
    "RecordsWork": [
        "export {inputs}/dataset --layout samples --accumulation-context lidar:1:0 --generate-depth-from-datum lidar",
        "export {inputs}/flawed --layout frames --format tfrecord --on-error skip",
    ],
    "DgpWork": ["export {inputs}/flawed --format dgp --on-error skip --unit-size 1"],
    "ConvertWork": [
        "convert {inputs}/nuscenes --sweeps",
        "convert {inputs}/av2",
        "convert {inputs}/perception",
        "convert {inputs}/kitti",
        "convert {inputs}/logs/* --reader {inputs}/read_folders.py",
    ],
    "AuditWork": ["audit {inputs}/flawed --fail-on never --unit-size 1"],
    "DiffJob": ["diff {inputs}/TablesWork0 {inputs}/whole-index"],
    "EvaluateWork": [
        "evaluate {inputs}/scored/dgp --results {inputs}/scored/results.json",
        "evaluate {inputs}/images --model net --unit-size 1",
    ],
    "GridsJob": ["waymo grids {inputs}/motion"],
    "OccupancyJob": [f"waymo occupancy {{inputs}}/drive --from constant-velocity {_ENTRY}"],
    "KeypointsJob": [f"waymo keypoints {{inputs}}/dataset --from labels {_ENTRY}"],
    "OccupancyScoreJob": ["waymo score {inputs}/OccupancyJob0/submission.tar.gz --truth {inputs}/drive"],
    "KeypointScoreJob": ["waymo score {inputs}/KeypointsJob0/submission.tar.gz --truth {inputs}/dataset"],
}
_SHARD_ID = re.compile(r"-[0-9a-f]{8}-[0-9a-f]{16}(?=\.)")
_PNG_IN_BASE64 = "iVBORw0KGgo"
_COUNTS_ENCODED_BYTES = ("position", "entries")


def _write_inputs(folder):
    shutil.unpack_archive(DATASET, folder / "dataset")
    flawed = shutil.copytree(folder / "dataset", folder / "flawed")
    datasets.nth_file(flawed, "rgb/CAMERA_FRONT").unlink()
    datasets.nth_file(flawed, "bounding_box_2d/CAMERA_LEFT", 1).write_text("[]")
    detections.write_scored_nuscenes(write_nuscenes(folder / "nuscenes"), folder / "scored")
    labels = [detections.rectangle(0, 0, 40, 40), detections.rectangle(50, 0, 99, 99, iscrowd=True)]
    found = [detections.rectangle(x, 0, 40, 30, score=0.5) for x in (0, 20, 60, 200)]
    detections.write_scene(folder / "images", [labels] * 4, [found] * 4, is_3d=False)
    kitti.write_drive(folder / "kitti/tracking")
    kitti.write_objects(folder / "kitti/object")
    kitti.write_logs(folder / "logs")
    shutil.copy(ROOT / "examples/read_folders.py", folder)
    write_av2(folder / "av2")
    scenebeam("index", folder / "dataset", "-o", folder / "whole-index")
    write_download(folder / "perception")
    write_motion(folder / "motion")
    write_scene(folder / "drive")
    (folder / "entry.json").write_text(json.dumps(METADATA))


def _decoded(data):
    if data.startswith(b"\x89PNG"):
        return np.asarray(Image.open(io.BytesIO(data))).tobytes()
    if data.startswith(b"PK\x03\x04"):
        return dict(np.load(io.BytesIO(data)))
    with suppress(zlib.error):
        return zlib.decompress(data)
    return data


def logical(value, folder):
    """A value as JSON that holds no encoding, rounding error, order of a set, or path of this machine."""
    if isinstance(value, bytes) and isinstance(value := _decoded(value), bytes):
        return logical(value.decode(), folder) if str(folder).encode() in value else hashlib.sha256(value).hexdigest()
    if isinstance(value, Message):
        value = {field.name: content for field, content in value.ListFields()}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        return f"{round(value, 6) + 0.0:.4g}"
    if isinstance(value, str):
        return "a picture" if value.startswith(_PNG_IN_BASE64) else _SHARD_ID.sub("", value.replace(str(folder), ""))
    if hasattr(value, "items"):
        kept = {str(key): item for key, item in value.items() if key not in _COUNTS_ENCODED_BYTES}
        return {key: logical(item, folder) for key, item in kept.items()}
    if not isinstance(value, Iterable):
        return str(value)
    items = [logical(item, folder) for item in value]
    return sorted(items) if all(isinstance(item, str) for item in value) else items


def _rows(path, command):
    if path.suffix == ".parquet":
        shard = pq.ParquetFile(path)
        return [[(field.name, str(field.type)) for field in shard.schema_arrow], *shard.read().to_pylist()]
    if path.suffix == ".tfrecord":
        records = tfrecord.read_records(io.BytesIO(path.read_bytes()))
        return [message_class("tensorflow.Example").FromString(record) for record in records]
    if path.suffix == ".entries":
        return [SUBMISSIONS[command.split()[1]].FromString(path.read_bytes())]
    return []  # Every run makes its documents anew.


def _stored(command, out, folder):
    """Each distinct row, and each distinct thing that a receipt tells the later steps."""
    scenebeam(*(word.format(inputs=folder) for word in command.split()), "-o", out)
    for file in manifest(out)["files"]:
        yield from ([Path(file["path"]).parent.name, row] for row in _rows(out / file["path"], command))
    for path in out.glob("_work/receipts/*"):
        receipt = json.loads(path.read_bytes())
        if command.startswith("audit") and "audited" in (receipt["result"] or ()):
            for scene in receipt["result"]["audited"]["inputs"]["scenes"].values():
                scene[1] = ""  # Its fingerprint, which has the times at which its files were written.
        yield from ([key, receipt[key]] for key in ("result", "problems", "empty_tables") if receipt[key])


def digests():
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        _write_inputs(folder := Path(scratch).resolve())
        for job, commands in COMMANDS.items():
            stored = [item for n, line in enumerate(commands) for item in _stored(line, folder / f"{job}{n}", folder)]
            lines = sorted({json.dumps(logical(item, folder), sort_keys=True) for item in stored})
            found[job] = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
    return found


def record():
    before, after = receipts.recorded_versions(), {}
    for job, digest in digests().items():
        last = before.get(job, receipts.ResultVersion(0, ""))
        after[job] = last if last.digest == digest else receipts.ResultVersion(last.version + 1, digest)
        print(f"{job}: {'unchanged' if after[job] == last else f'now version {after[job].version}'}")
    receipts.RECORD.write_bytes(pretty_json(after))


if __name__ == "__main__":
    record()
