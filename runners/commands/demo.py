"""`scenebeam demo`."""

import argparse
import shlex

from ..arguments import VERBOSE, Arg, command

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


@command(
    "demo",
    Arg("-o --out OUT", "The folder to write. The default is scenebeam-demo.", default="scenebeam-demo"),
    VERBOSE,
)
def demo(args: argparse.Namespace) -> int:
    """Generate a small dataset and run the other commands on it.

    Generates a small DGP dataset in OUT/dataset, runs the other commands on it, and says which results to look at.
    Each command is shown as you would type it. Nothing is downloaded.
    """
    from ...core import storage
    from ...core.demo import DemoSpec
    from ...core.demo.dataset import write_dataset, write_nuscenes
    from ...core.storage import urls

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
        if status := args.main([*argv, *(["--verbose"] if args.verbose else [])]):
            return status
    width = max(map(len, _TO_OPEN))
    print("\nLook at:", *(f"  {shown}/{path:{width}}  {what}" for path, what in _TO_OPEN.items()), sep="\n")
    return 0
