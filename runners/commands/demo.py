"""`scenebeam demo`."""

import argparse
import shlex

from .. import arguments

_ABOUT = """\
Generates a small DGP dataset in OUT/dataset, runs every job on it, and says where to look.
Each command is shown as you would type it.
"""

STEPS = (
    "waymo occupancy {out}/dataset --from constant-velocity -o {out}/occupancy --metadata {out}/entry.toml",
    "waymo check {out}/occupancy/submission.tar.gz",
    "waymo score {out}/occupancy/submission.tar.gz --truth {out}/dataset -o {out}/occupancy-scores",
    "waymo keypoints {out}/dataset --split val --from autolabels/detector -o {out}/keypoints"
    " --metadata {out}/entry.toml",
    "waymo check {out}/keypoints/submission.tar.gz",
    "waymo score {out}/keypoints/submission.tar.gz --truth {out}/dataset --split val -o {out}/keypoint-scores",
    "convert {out}/nuscenes -o {out}/converted",
    "stats {out}/dataset -o {out}/stats",
    "index {out}/dataset -o {out}/index",
    "export {out}/dataset -o {out}/export",
    "export {out}/dataset -o {out}/shards --format tfrecord --annotations bounding_box_2d,bounding_box_3d",
    "verify {out}/export",
    "audit {out}/dataset -o {out}/audit",
    "evaluate {out}/dataset -o {out}/evaluation --model detector",
    "show {out}/dataset -o {out}/sample.png",
)

_TO_OPEN = {
    "audit/report.html": "the audit, with pictures and statistics",
    "evaluation/report.html": "the scores of a detector, and its worst errors",
    "sample.png": "one sample through its cameras, and from above",
    "index/": "labels and metadata as Parquet, for `scenebeam query`",
    "shards/": "training records",
    "occupancy-scores/picture.png": "a Waymo forecast beside the truth",
}

_WAYMO_METADATA = b"""\
account_name = "you@example.com"
unique_method_name = "scenebeam-demo"
uses_lidar_data = false
uses_camera_data = false
uses_public_model_pretraining = false
num_model_parameters = "0K"
"""


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser("demo", help="generate a small dataset and run every job on it", description=_ABOUT)
    parser.add_argument("-o", "--out", default="scenebeam-demo", help="default: scenebeam-demo")
    parser.add_argument("-v", "--verbose", action="store_true", help="show Beam's log, and tracebacks")
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core import storage
    from ...core.demo import DemoSpec
    from ...core.demo.dataset import write_dataset, write_nuscenes
    from ...core.storage import urls
    from ..cli import main

    out = urls.given(args.out)
    shown = args.out.rstrip("/")
    print(f"Generating a dataset in {shown}/dataset, and a nuScenes one in {shown}/nuscenes", flush=True)
    write_dataset(urls.join(out, "dataset"), DemoSpec())
    write_nuscenes(urls.join(out, "nuscenes"))
    if not storage.stat(metadata := urls.join(out, "entry.toml")):
        storage.write(metadata, _WAYMO_METADATA)
    for line in STEPS:
        argv = [word.format(out=shown) for word in line.split()]
        print(f"\n$ scenebeam {shlex.join(argv)}", flush=True)
        if status := main([*argv, *(["--verbose"] if args.verbose else [])]):
            return status
    width = max(map(len, _TO_OPEN))
    print("\nLook at:", *(f"  {shown}/{path:{width}}  {what}" for path, what in _TO_OPEN.items()), sep="\n")
    return 0
