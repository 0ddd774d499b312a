"""The commands under `scenebeam waymo`."""

import argparse
import sys
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING

from ...core.errors import UsageError
from .. import arguments
from ..arguments import ON_ERROR, OUT, RUNNING, SHARD_SIZE, VERBOSE, Arg, Command, as_map, command, given

if TYPE_CHECKING:
    from ...core.waymo.feeds import Scenes


def _ego_box(text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        if len(numbers := tuple(map(float, text.split(",")))) in (2, 3):
            return (*numbers, 0.0)[:3]
    raise argparse.ArgumentTypeError(f"expected LENGTH,WIDTH or LENGTH,WIDTH,AHEAD in metres, not {text!r}")


_ARCHIVE = Arg("ARCHIVE", "A submission's .tar.gz file, for either challenge, on disk or in a bucket.")
_SUBMITTING = (
    Arg("SOURCE", "A folder, a file or a glob in quotes, on disk or in a bucket. --from says what it holds."),
    OUT,
    Arg(
        "--metadata FILE",
        "A TOML or JSON file that describes the entry. It needs account_name and unique_method_name. Occupancy also "
        "needs num_model_parameters, uses_lidar_data, uses_camera_data and uses_public_model_pretraining.",
        required=True,
    ),
    Arg("--from KIND", "What SOURCE holds, as listed above. The default is arrays.", dest="origin", default="arrays"),
    ON_ERROR,
)
_READING_DGP = (
    *arguments.SELECTING,
    *arguments.ROOTS,
    "how to read a DGP dataset (give the same options when you write a submission and when you score it)",
    arguments.TIME_SCALE,
    Arg("--current-time X", "Take the present to be X seconds after a scene's first sample. The default is 1."),
    Arg(
        "--ego-box L,W[,AHEAD]",
        "The ego car's length and width, and how far its centre is ahead of the vehicle frame's origin, in metres. "
        "The default is 5.286,2.332,0.",
        type=_ego_box,
    ),
    Arg("--class-map PAIRS", "Treat classes as vehicle, pedestrian, cyclist or ignore, as in Lorry=vehicle."),
    Arg("--joint-map PAIRS", "Treat key point classes as Waymo's joints, as in LHand=left_wrist,Eye=ignore."),
)


def _scenes(args: argparse.Namespace) -> "Scenes":
    """The source as it would be read if it is a DGP dataset."""
    from ...core.waymo.feeds import Scenes
    from ...core.waymo.scenes import DgpOptions

    options = DgpOptions(
        class_map=as_map("--class-map", args.class_map),
        joint_map=as_map("--joint-map", args.joint_map),
        **given(args, "time_scale", "current_time", "ego_box"),
    )
    return Scenes(source=arguments.source_of(args), selection=arguments.selection_of(args), options=options)


def _archive(args: argparse.Namespace) -> str:
    from ...core import storage

    if not storage.stat(url := storage.urls.given(args.archive)):
        raise UsageError(f"{url} is not a file; name an archive, such as OUT/submission.tar.gz")
    return url


@command(
    "grids",
    Arg("SOURCE", "Waymo's motion records: a folder, a file or a glob in quotes, on disk or in a bucket."),
    OUT,
    Arg("--format {parquet,tfrecord}", "The format to write. The default is parquet.", default="parquet"),
    Arg("--scenario-ids FILE", "Write exactly the scenarios in FILE, which has an id on each line."),
    Arg("--limit N", "Read only the first N files."),
    SHARD_SIZE,
    ON_ERROR,
    *RUNNING,
)
def grids(args: argparse.Namespace) -> arguments.AnyJob:
    """Write training records for the occupancy-flow challenge.

    Writes a training record for each scenario of Waymo's motion dataset. A record has the model's inputs (past
    occupancy and flow, the road graph and the traffic lights) and its targets (future occupancy and flow). Read the
    records in Python with scenebeam.core.datasets.open_export.

      scenebeam waymo grids tf_example/training -o grids
    """
    from ...core.waymo import feeds, jobs, messages

    feed, ids = feeds.MotionRecords(source=args.source, limit=args.limit), messages.read_scenario_ids(args.scenario_ids)
    return jobs.GridsJob(feed=feed, format=args.format, shard_size=args.shard_size, scenario_ids=ids)


@command(
    "occupancy",
    *_SUBMITTING,
    Arg("--logits", "Apply a sigmoid to the occupancy arrays, because they hold logits and not probabilities."),
    Arg("--scenario-ids FILE", "Submit exactly the scenarios in FILE, such as Waymo's testing_scenario_ids.txt."),
    *_READING_DGP,
    *RUNNING,
)
def occupancy(args: argparse.Namespace) -> arguments.AnyJob:
    """Write a submission to the occupancy-flow challenge.

    Writes OUT/submission.tar.gz, and checks it as `scenebeam waymo check` does. --from says what SOURCE holds:

      arrays             Your model's output: <scenario_id>.npz files with the arrays
                         observed_occupancy, occluded_occupancy and flow, or
                         <scenario_id>.npy files of shape 256 x 256 x 32.
      constant-velocity  Motion records or DGP. Submits a baseline forecast.
      autolabels/MODEL   DGP. Submits the 3D boxes that this model predicted.
      labels             Motion records or DGP. Submits the ground truth.
      agents             DGP with agent tracks. Submits the ground truth.

      scenebeam waymo occupancy predictions -o entry --metadata entry.toml --scenario-ids ids.txt
    """
    from ...core.waymo import feeds, jobs, messages

    metadata = messages.read_metadata(args.metadata, "occupancy").SerializeToString()
    origin, scenes = feeds.tidy_origin("occupancy", args.origin), _scenes(args)
    ids = messages.read_scenario_ids(args.scenario_ids)
    feed = feeds.OccupancyArrays.instead_of(scenes) if origin == "arrays" else feeds.scenario_feed(origin, scenes)
    return jobs.OccupancyJob(metadata=metadata, origin=origin, feed=feed, logits=args.logits, scenario_ids=ids)


@command("keypoints", *_SUBMITTING, *_READING_DGP, *RUNNING)
def keypoints(args: argparse.Namespace) -> arguments.AnyJob:
    """Write a submission to the pose-estimation challenge.

    Writes OUT/submission.tar.gz, and checks it as `scenebeam waymo check` does. --from says what SOURCE holds:

      arrays            Your model's output: <segment>/<microseconds>.npz files with
                        the arrays locations, visibility and optionally boxes.
      autolabels/MODEL  DGP. Submits the 3D key points that this model predicted.
      labels            DGP with 3D key points. Submits the ground truth.
      lidar_hkp         Parquet files like those of Waymo Perception's lidar_hkp.

      scenebeam waymo keypoints poses -o entry --metadata entry.toml
    """
    from ...core.waymo import feeds, jobs, messages

    metadata = messages.read_metadata(args.metadata, "keypoints").SerializeToString()
    origin = feeds.tidy_origin("keypoints", args.origin)
    return jobs.KeypointsJob(metadata=metadata, origin=origin, feed=feeds.people_feed(origin, _scenes(args)))


@command(
    "check",
    _ARCHIVE,
    Arg("--scenario-ids FILE", "Require exactly the scenarios in FILE, such as Waymo's testing_scenario_ids.txt."),
    VERBOSE,
)
def check(args: argparse.Namespace) -> None:
    """Find what would make Waymo reject a submission.

    Checks the file names, the metadata and every prediction in an archive, which need not have been written by
    scenebeam. It exits with 1 if it finds an error, and with 0 if there are only warnings. Nothing is extracted.
    """
    from ...core.waymo.archive import check_archive, rejection
    from ...core.waymo.messages import read_scenario_ids

    ids = read_scenario_ids(args.scenario_ids)
    report = check_archive(_archive(args), ids)
    for warning in report.warnings:
        print(f"Warning: {warning}")
    if report.errors:
        raise rejection(args.archive, report, "would be rejected")
    print(f"{args.archive} is a well-formed {report.challenge} submission: {report.contents}")
    if report.challenge == "occupancy" and ids is None:
        print("To compare its scenario ids with Waymo's list, add --scenario-ids FILE.")


@command(
    "score",
    _ARCHIVE,
    Arg(
        "--truth PATH",
        "The labels. For occupancy, they are Waymo's original motion TFRecords or a DGP dataset. For keypoints, they "
        "are a folder with Waymo Perception's lidar_hkp and lidar_box, or a DGP dataset.",
        dest="source",
        required=True,
    ),
    Arg("-o --out OUT", "Also save the scores in this folder, on disk or in a bucket."),
    Arg("--json", "Print the metrics as JSON, and send the summary to stderr."),
    Arg("--scenario-ids FILE", "Score exactly the scenarios in FILE, which has an id on each line."),
    Arg("--picture ID", "The scenario to draw in OUT/picture.png. The default is the first."),
    ON_ERROR,
    *_READING_DGP,
    *RUNNING,
)
def score(args: argparse.Namespace) -> int:
    """Score a submission against labels, with Waymo's metrics.

    Prints the scores of an archive for either challenge. With -o it saves them in OUT/metrics.json. For occupancy it
    then also writes the table `scores`, with a row for each scenario, and draws one scenario beside the truth. The
    labels must cover the whole archive, unless you add --on-error skip or --scenario-ids.

      scenebeam waymo score entry/submission.tar.gz --truth tf_example/validation
    """
    from ...core import storage
    from ...core.waymo.messages import read_scenario_ids
    from ...core.waymo.score import METRICS_FILE, score_job
    from ..launch import launch

    is_saved, as_json = args.out is not None, args.json and not args.dry_run and not args.no_wait
    if not is_saved and (args.picture or args.no_wait or args.runner in ("flink", "dataflow")):
        raise UsageError("--picture, --no-wait and a cluster each need a folder to write to; add -o")
    picture = (args.picture or "") if is_saved else None
    job = score_job(_archive(args), _scenes(args), picture, read_scenario_ids(args.scenario_ids))

    def show(summary: str) -> None:
        """Without -o the job runs in a temporary folder, which the summary must not point at."""
        unsaved = () if is_saved else (args.out, "the table `rejected`")
        lines = [line for line in summary.splitlines() if not any(mention in line for mention in unsaved)]
        print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout)

    with tempfile.TemporaryDirectory(prefix="scenebeam-") as scratch:
        args.out = args.out if is_saved else scratch
        status = launch(job, args, show)
        if as_json and not status:
            print(storage.read(storage.urls.join(storage.urls.given(args.out), METRICS_FILE)).decode(), end="")
    return status


_ABOUT = """Write, check and score submissions to Waymo's challenges.

Writes training records, and writes, checks and scores submissions, for the occupancy-flow and pose-estimation
challenges of the Waymo Open Dataset. It does not need TensorFlow.
"""
waymo = Command("waymo", _ABOUT, (grids, occupancy, keypoints, check, score))
