"""`scenebeam waymo grids`, `occupancy`, `keypoints`, `check` and `score`."""

import argparse
import contextlib
import sys
import tempfile
from typing import TYPE_CHECKING

from ...core.errors import UsageError
from .. import arguments

if TYPE_CHECKING:
    from ...core.dgp.selection import Selection, Source
    from ...core.waymo.dgp_scene import DgpOptions
    from ...core.waymo.jobs.score import ScoreJob
    from ...core.waymo.messages import Challenge

_ABOUT = "Writes, checks and scores submissions to Waymo's occupancy-flow and pose-estimation challenges."
_GRIDS = """\
Writes a training record for each scenario of Waymo's motion dataset: past occupancy and flow,
the road graph and traffic lights, and the occupancy-flow targets. `open_export` reads them.

  scenebeam waymo grids tf_example/training -o grids
"""
_OCCUPANCY = """\
Writes and checks OUT/submission.tar.gz for the occupancy-flow challenge. --from is one of:

  arrays             <scenario_id>.npz with observed_occupancy, occluded_occupancy and flow,
                     or <scenario_id>.npy of 256 x 256 x 32 (the default)
  constant-velocity  a baseline from the history of DGP scenes or Waymo motion records
  autolabels/MODEL   a model's 3D boxes in a DGP dataset
  labels             ground truth, from DGP 3D boxes or Waymo motion records
  agents             ground truth, from DGP agent tracks

  scenebeam waymo occupancy predictions -o entry --metadata entry.toml --scenario-ids ids.txt
"""
_KEYPOINTS = """\
Writes and checks OUT/submission.tar.gz for the pose-estimation challenge. --from is one of:

  arrays            <segment>/<microseconds>.npz with locations, visibility and boxes (the default)
  autolabels/MODEL  a model's 3D key points in a DGP dataset
  labels            ground truth, from DGP 3D key points
  lidar_hkp         Parquet in the schema of Waymo's component of that name

  scenebeam waymo keypoints poses -o entry --metadata entry.toml
"""
_CHECK = """\
Names what would get an archive rejected, whoever made it. Reads it as a stream and extracts nothing.
Exits with 1 if it finds anything.
"""
_SCORE = """\
Scores an archive of either challenge with Waymo's metrics. With -o it also saves them and, for
occupancy, a table of scenarios and a picture of one beside the truth.

  scenebeam waymo score entry/submission.tar.gz --truth tf_example/validation
"""
_FILES = "a folder, a file or a quoted glob, or a DGP dataset; on disk, s3:// or gs://"


def register(commands: arguments.Commands) -> None:
    waymo = commands.add_parser("waymo", help="write, check and score Waymo challenge submissions", description=_ABOUT)
    commands = waymo.add_subparsers(title="commands", metavar="COMMAND", required=True)

    records = "motion records: a folder, a file or a quoted glob; on disk, s3:// or gs://"
    grids = arguments.add_job(commands, "grids", "write training records for occupancy flow", _GRIDS, records)
    formats = ("parquet", "tfrecord")
    grids.add_argument("--format", type=str.lower, choices=formats, default="parquet", help="default: parquet")
    grids.add_argument("--scenario-ids", metavar="FILE", help="write exactly these, listed one a line")
    grids.add_argument("--limit", type=arguments.positive, metavar="N", help="only the first N files")
    arguments.add_shard_size(grids)
    grids.set_defaults(command=_write_grids)

    occupancy = arguments.add_job(commands, "occupancy", "write an occupancy-flow submission", _OCCUPANCY, _FILES)
    keypoints = arguments.add_job(commands, "keypoints", "write a pose-estimation submission", _KEYPOINTS, _FILES)
    for parser in (occupancy, keypoints):
        parser.add_argument("--metadata", required=True, metavar="FILE", help="TOML or JSON: account_name and so on")
        parser.add_argument("--from", dest="origin", default="arrays", metavar="KIND", help="default: arrays")
    occupancy.add_argument("--logits", action="store_true", help="the occupancy arrays are logits")
    occupancy.add_argument("--scenario-ids", metavar="FILE", help="submit exactly these, listed one a line")
    occupancy.set_defaults(command=_write_occupancy)
    keypoints.set_defaults(command=_write_keypoints)

    check = commands.add_parser("check", help="find what would get an archive rejected", description=_CHECK)
    check.add_argument("archive", metavar="ARCHIVE")
    check.add_argument("--scenario-ids", metavar="FILE", help="it must hold exactly these, listed one a line")
    check.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    check.set_defaults(command=_check)

    usage = "%(prog)s ARCHIVE --truth PATH [options]"
    score = commands.add_parser("score", help="score an archive against labels", description=_SCORE, usage=usage)
    score.add_argument("archive", metavar="ARCHIVE")
    truths = "motion records, a folder with lidar_hkp and lidar_box, or a DGP dataset"
    score.add_argument("--truth", dest="source", required=True, metavar="PATH", help=truths)
    score.add_argument("--json", action="store_true", help="print the metrics message as JSON")
    score.add_argument("-o", "--out", help="a folder to save the scores in")
    score.add_argument("--scenario-ids", metavar="FILE", help="score exactly these, listed one a line")
    score.add_argument("--picture", metavar="ID", help="the scenario for OUT/picture.png; default: the first")
    score.set_defaults(command=_score)

    for parser in (occupancy, keypoints, score):
        arguments.add_dataset_options(parser, ("sensors",))
        _add_dgp_options(parser)
    for parser in (grids, occupancy, keypoints, score):
        arguments.add_output_options(parser)
        arguments.add_runner_options(parser)


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = [pair.rpartition("=") for pair in text.split(",") if pair.strip()]
    if not pairs or not all(name.strip() for name, _, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE pairs, comma-separated, not {text!r}")
    return [(name, value) for name, _, value in pairs]


def _ego_box(text: str) -> tuple[float, ...]:
    with contextlib.suppress(ValueError):
        if len(numbers := tuple(map(float, text.split(",")))) in (2, 3):
            return (*numbers, 0.0)[:3]
    raise argparse.ArgumentTypeError(f"expected LENGTH,WIDTH or LENGTH,WIDTH,AHEAD in metres, not {text!r}")


def _add_dgp_options(parser: arguments.Parser) -> None:
    add = parser.add_argument_group("how to read DGP (give `score` the same)").add_argument
    add("--time-scale", type=float, metavar="X", help="multiply timestamps by this: 0.1 for DDAD")
    add("--current-time", type=float, metavar="SECONDS", help="the present, after a scene's start; default: 1")
    add("--ego-box", type=_ego_box, metavar="L,W[,AHEAD]", help="the ego car in metres; default: 5.286,2.332,0")
    add("--class-map", type=_pairs, action="extend", metavar="PAIRS", help="such as Lorry=vehicle,Trailer=ignore")
    add("--joint-map", type=_pairs, action="extend", metavar="PAIRS", help="such as LHand=left_wrist,Head=head_center")


def _reading(args: argparse.Namespace) -> "tuple[Source, Selection, DgpOptions]":
    """What to read, and how."""
    from ...core.waymo.dgp_scene import DgpOptions

    given = {name: getattr(args, name) for name in ("time_scale", "current_time", "ego_box")}
    maps = dict(args.class_map or ()), dict(args.joint_map or ())
    options = DgpOptions(**{k: v for k, v in given.items() if v is not None}, class_map=maps[0], joint_map=maps[1])
    return arguments.source_of(args), arguments.selection_of(args), options


def _scenario_ids(args: argparse.Namespace) -> frozenset[str] | None:
    from ...core.storage import urls
    from ...core.waymo.messages import read_scenario_ids

    return None if args.scenario_ids is None else read_scenario_ids(urls.given(args.scenario_ids))


def _metadata(challenge: "Challenge", args: argparse.Namespace) -> bytes:
    """Read before the source, so that no work is lost to it."""
    from ...core.storage import urls
    from ...core.waymo.messages import read_metadata

    return read_metadata(urls.given(args.metadata), challenge).SerializeToString()


def _write_grids(args: argparse.Namespace) -> int:
    from ...core.waymo.jobs.files import MotionRecords
    from ...core.waymo.jobs.grids import GridsJob
    from ..launch import launch

    feed = MotionRecords(source=args.source, limit=args.limit)
    job = GridsJob(feed=feed, format=args.format, shard_size=args.shard_size, scenario_ids=_scenario_ids(args))
    return launch("waymo", job, args)


def _write_occupancy(args: argparse.Namespace) -> int:
    from ...core.waymo.jobs.files import occupancy_feed, tidy_origin
    from ...core.waymo.jobs.submit import OccupancyJob
    from ..launch import launch

    metadata, origin = _metadata("occupancy", args), tidy_origin("occupancy", args.origin)
    feed = occupancy_feed(origin, *_reading(args))
    job = OccupancyJob(
        metadata=metadata, origin=origin, feed=feed, logits=args.logits, scenario_ids=_scenario_ids(args)
    )
    return launch("waymo", job, args)


def _write_keypoints(args: argparse.Namespace) -> int:
    from ...core.waymo.jobs.files import people_feed, tidy_origin
    from ...core.waymo.jobs.submit import KeypointsJob
    from ..launch import launch

    metadata, origin = _metadata("keypoints", args), tidy_origin("keypoints", args.origin)
    job = KeypointsJob(metadata=metadata, origin=origin, feed=people_feed(origin, *_reading(args)))
    return launch("waymo", job, args)


def _archive(args: argparse.Namespace) -> str:
    from ...core import storage

    url = storage.urls.given(args.archive)
    if not storage.stat(url):
        raise UsageError(f"{url} is not a file; name an archive, such as OUT/submission.tar.gz")
    return url


def _check(args: argparse.Namespace) -> None:
    from ...core.waymo.check import check_archive, rejection

    ids = _scenario_ids(args)
    verdict = check_archive(_archive(args), ids)
    for warning in verdict.warnings:
        print(f"Warning: {warning}")
    if verdict.errors:
        raise rejection(args.archive, verdict, "would be rejected")
    print(f"{args.archive} is a well-formed {verdict.challenge} submission: {verdict.contents}")
    if verdict.challenge == "occupancy" and ids is None:
        print("Its ids were not compared with Waymo's list; --scenario-ids does that.")


def _score_job(args: argparse.Namespace) -> "ScoreJob":
    from ...core.waymo.check import challenge_in
    from ...core.waymo.jobs.files import people_feed, scenario_feed
    from ...core.waymo.jobs.score import KeypointScoreJob, OccupancyScoreJob

    if args.out is None and (args.picture or args.no_wait or args.runner in ("flink", "dataflow")):
        raise UsageError("--picture, --no-wait and a cluster each need a folder to write to; add -o")
    archive = _archive(args)
    if challenge_in(archive) == "occupancy":
        picture = None if args.out is None else args.picture or ""
        feed = scenario_feed("labels", *_reading(args))
        return OccupancyScoreJob(archive=archive, feed=feed, picture=picture, scenario_ids=_scenario_ids(args))
    if args.picture or args.scenario_ids:
        raise UsageError("--picture and --scenario-ids are for occupancy, and this archive holds keypoints")
    return KeypointScoreJob(archive=archive, feed=people_feed("labels", *_reading(args)))


def _score(args: argparse.Namespace) -> int:
    """Without -o the job runs in a temporary folder, of which the summary then says nothing."""
    from ...core import storage
    from ...core.waymo.jobs.score import METRICS_FILE
    from ..launch import report, run_job

    job = _score_job(args)
    as_json = args.json and not args.dry_run and not args.no_wait
    with tempfile.TemporaryDirectory(prefix="scenebeam-") as scratch:
        unsaved = (scratch, "the table `rejected`") if args.out is None else ()
        args.out = scratch if args.out is None else args.out
        ending = run_job("waymo", job, args)
        lines = [line for line in ending.summary.splitlines() if not any(mention in line for mention in unsaved)]
        status = report(ending._replace(summary="\n".join(lines)), sys.stderr if as_json else sys.stdout)
        if as_json and not status:
            print(storage.read(storage.urls.join(storage.urls.given(args.out), METRICS_FILE)).decode(), end="")
    return status
