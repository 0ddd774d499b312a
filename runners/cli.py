"""The `scenebeam` command, and its `demo`, which runs the other commands.

Nothing heavy is imported until a command runs, so help and usage errors are instant.
"""

import argparse
import io
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence

from .. import core
from ..core.errors import ScenebeamError, UsageError
from ..core.memory import collect_seldom
from .arguments import VERBOSE, Arg, Command, Parser, command
from .commands.datasets import audit, convert, diff, evaluate, export, index, query, show, stats, verify
from .commands.waymo import waymo

INTERRUPTED = 128 + signal.SIGINT

_ABOUT = """\
Converts, checks and exports driving datasets, and scores models on them, on one machine or a cluster. The commands
read DGP, the format of Toyota Research Institute's Dataset Governance Policy, and `convert` makes DGP of other formats.
"""
_CLOSING = """\
Start with `scenebeam demo`. `scenebeam COMMAND --help` explains a command and its options. The exit status is:

  0  The command succeeded.
  1  The data is bad, or an audit or a check has found something.
  2  The command or its options are wrong.
  3  The run failed for another reason, such as storage or the runner.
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
    from ..core import storage
    from ..core.demo import DemoSpec
    from ..core.demo.dataset import write_dataset, write_nuscenes

    out = storage.urls.given(args.out)
    shown = args.out.rstrip("/")
    print(f"Generating a dataset in {shown}/dataset, and a nuScenes one in {shown}/nuscenes", flush=True)
    write_dataset(storage.urls.join(out, "dataset"), DemoSpec())
    write_nuscenes(storage.urls.join(out, "nuscenes"))
    if not storage.stat(metadata := storage.urls.join(out, "entry.toml")):
        storage.write(metadata, _WAYMO_METADATA)
    for line in STEPS:
        argv = [word.format(out=shown) for word in line.split()]
        print(f"\n$ scenebeam {shlex.join(argv)}", flush=True)
        if status := main([*argv, *(["--verbose"] if args.verbose else [])]):
            return status
    width = max(map(len, _TO_OPEN))
    print("\nLook at:", *(f"  {shown}/{path:{width}}  {what}" for path, what in _TO_OPEN.items()), sep="\n")
    return 0


COMMANDS = (demo, convert, show, stats, index, export, audit, evaluate, diff, query, verify, waymo)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print("scenebeam", core.__version__)
        parser.exit()


def make_parser() -> Parser:
    parser = Parser(prog="scenebeam", description=_ABOUT, epilog=_CLOSING)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    Command("scenebeam", _ABOUT, COMMANDS).configure(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit status."""
    verbose = False
    collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show must not fail a finished run.
        sys.stdout.reconfigure(errors="backslashreplace")
    if os.getpid() == 1:  # As in a container. Linux drops the signals that process 1 has no handler for.
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    try:
        args, unknown = make_parser().parse_known_args(argv)
        verbose = getattr(args, "verbose", False)
        if unknown and not hasattr(args, "runner"):
            raise UsageError(f"unknown arguments: {' '.join(unknown)}")
        args.beam_options = unknown
        outcome = args.command(args) or 0
        if isinstance(outcome, int):
            return outcome
        from .launch import launch

        return launch(outcome, args)
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else UsageError.status
    except KeyboardInterrupt:
        print("\nscenebeam: interrupted; run the same command to go on from here", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:
        if verbose:
            traceback.print_exc()
        ours = isinstance(error, ScenebeamError)
        message = error if ours else f"unexpected {type(error).__name__}: {error} (--verbose shows where)"
        print(f"scenebeam: {message}", file=sys.stderr)
        return error.status if ours else ScenebeamError.status
