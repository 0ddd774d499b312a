"""The commands that work on DGP datasets, and on what was made of them."""

import argparse
import math
import re
import shutil
import sys

from ...core.errors import UsageError
from .. import arguments
from ..arguments import ON_ERROR, OUT, RUNNING, SOURCE, Arg, command, given, selection_of, source_of, whole_number

_READING = (*arguments.SELECTING, arguments.ANNOTATIONS, arguments.AUTOLABELS)
_SCENES = (*_READING, *arguments.CHOOSING, *arguments.ROOTS)
_RESULT = Arg("OUT", "The output folder of any job, on disk or at an s3:// or gs:// address.")
_PIPE_WIDTH = 1000


@command(
    "convert",
    Arg("SOURCE", "The dataset's folder or, with --reader, a glob of logs in quotes. It may be in a bucket."),
    OUT,
    Arg("--from {nuscenes,av2,kitti,waymo}", "The format to read, if SOURCE holds several.", dest="format"),
    Arg(
        "--reader FILE",
        "Convert logs of your own. FILE is a Python file with a list CLASSES of class names, and a function read(log) "
        "that takes the path of one log and yields its samples.",
    ),
    Arg(
        "--payloads {copy,reference}",
        "With `copy`, the default, images and point clouds are copied to OUT. With `reference`, OUT points at the "
        "source's images and .bin sweeps, and later commands need --allow-root SOURCE.",
    ),
    ON_ERROR,
    *arguments.SELECTING,
    Arg(
        "--only FILE",
        "Convert only the scenes that FILE lists. It is a text file with a scene on each line, or a CSV or Parquet "
        "file with the column `scene`. A column `split` gives each scene its split.",
        action="append",
    ),
    Arg("--version NAME", "The folder of nuScenes tables to read, such as v1.0-trainval, if there are several."),
    Arg("--sweeps", "Also convert nuScenes' lidar sweeps between key frames, as samples without labels."),
    Arg(
        "--point-format COLUMNS",
        "The columns of .bin sweeps, such as x,y,z,intensity, if they are not the format's usual ones. "
        "Add :float64 if the numbers are not float32.",
    ),
    arguments.ALLOW_ROOT,
    *RUNNING,
)
def convert(args: argparse.Namespace) -> arguments.AnyJob:
    """Convert nuScenes, Argoverse 2, KITTI, Waymo or your own logs to DGP.

    Converts a dataset to DGP, the format that the other commands read. It recognizes nuScenes (also Lyft, T4 and
    TruckScenes), the Argoverse 2 Sensor dataset, KITTI and Waymo Perception by their files. Logs of any other format
    need a --reader. The new dataset's index is OUT/scene_dataset_v1.0.json.

      scenebeam convert data/nuscenes -o nuscenes-dgp --version v1.0-mini
      scenebeam convert data/av2/sensor -o av2-dgp --split val --limit 10
      scenebeam convert data/waymo/validation -o waymo-dgp
      scenebeam convert 'logs/*' -o fleet-dgp --reader my_reader.py --only splits.csv
    """
    from ...core.convert.job import ConvertJob, open_source

    settings = given(args, "format", "version", "sweeps", "point_format", "reader", "payloads")
    source = open_source(args.source, selection_of(args), allow_roots=args.allow_root, **settings)
    args.writes_dgp = True
    return ConvertJob(source)


def _position_or_token(text: str) -> int | str:
    """A longer number is a token, as Argoverse 2's timestamps are."""
    return int(text) if re.fullmatch(r"\s*[-+]?[0-9]{1,9}\s*", text) else text.strip()


@command(
    "show",
    SOURCE,
    Arg("-o --out FILE", "The .png or .jpg file to write, on disk or in a bucket.", required=True),
    Arg("--scene NAME", "The scene to draw. The default is the first that has cameras and labels."),
    Arg(
        "--sample SAMPLE",
        "The sample to draw: its position in the scene from 0, or its token, the id that it had before it was "
        "converted. The default is one near the middle that has cameras and labels.",
        type=_position_or_token,
    ),
    arguments.VERBOSE,
    *arguments.SELECTING,
    arguments.ANNOTATIONS,
    "comparing a model's predictions with the labels",
    Arg("--autolabels LIST", "Also draw these models' autolabels, the predictions stored with the dataset."),
    Arg("--min-score X", "Leave out the model's boxes whose score is below X.", default=-math.inf),
    *arguments.CLASSES,
    *arguments.ROOTS,
)
def show(args: argparse.Namespace) -> None:
    """Draw one sample, to check it by eye.

    Draws each camera's image with the lidar points, boxes and masks on top, and the view from above. With --autolabels
    it also draws a model's boxes in dashed lines, and marks its false positives and the labels that it missed.

      scenebeam show ddad/ddad.json -o sample.png --scene 000150 --sample 12
    """
    from ...core.drawing import sheet

    source, selection, changes = source_of(args), selection_of(args), arguments.changes_of(args)
    if not selection.autolabels and (args.min_score != -math.inf or args.class_map or args.classes):
        raise UsageError("--min-score, --class-map and --classes are for a model's boxes; name it with --autolabels")
    shown = sheet.show(source, selection, args.out, args.scene, args.sample, args.min_score, changes)
    print(f"Drew sample {shown.sample.position} of {shown.scene.ref.name} in {args.out}", *shown.notes, sep="\n  ")


@command("stats", SOURCE, OUT, ON_ERROR, *_SCENES, *RUNNING)
def stats(args: argparse.Namespace) -> arguments.AnyJob:
    """Compute pixel and point statistics, class counts and histograms.

    Writes OUT/statistics.json and OUT/report.html. For each split and sensor they give the exact mean and standard
    deviation of pixels and points, the number of objects of each class, how much of the data is labelled, and
    histograms.

      scenebeam stats ddad/ddad.json -o stats --split train
    """
    from ...core.jobs import StatsJob

    return StatsJob(source=source_of(args), selection=selection_of(args))


@command("index", SOURCE, OUT, arguments.SHARD_SIZE, arguments.TIME_SCALE, ON_ERROR, *_SCENES, *RUNNING)
def index(args: argparse.Namespace) -> arguments.AnyJob:
    """Write the labels and metadata as Parquet tables.

    Writes every label, pose and calibration as Parquet tables, OUT/<table>/*.parquet, which `scenebeam query` reads.
    Images and point clouds are not opened, and need not exist.

      scenebeam index ddad/ddad.json -o index --annotations bounding_box_3d
    """
    from ...core.jobs import IndexJob

    return IndexJob(source=source_of(args), selection=selection_of(args), shard_size=args.shard_size)


def _image_size(text: str) -> int | tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:[xX\u00d7]\s*([0-9]{1,9})\s*)?", text)):
        raise argparse.ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 640x384, or the longer side, not {text!r}")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def _sweep_counts(text: str) -> list[tuple[str, tuple[int, int]]]:
    matches = [re.fullmatch(r"(.+?)[:=]([0-9]+):([0-9]+)", part.strip()) for part in text.split(",")]
    if not all(matches):
        raise argparse.ArgumentTypeError(f"expected SENSOR:BACKWARD:FORWARD, such as lidar:3:1, not {text!r}")
    return [(match[1].lower(), (int(match[2]), int(match[3]))) for match in matches if match]


@command(
    "export",
    SOURCE,
    OUT,
    Arg("--format {parquet,tfrecord,dgp}", "The format to write. The default is parquet.", default="parquet"),
    Arg("--layout {tables,samples,frames}", "How rows are arranged. The default is tables; for TFRecord, samples."),
    Arg(
        "--payloads {embed,reference}",
        "With `embed`, the default, the output holds the images and point clouds. With `reference`, it holds only "
        "their paths, which needs --layout tables.",
    ),
    arguments.SHARD_SIZE,
    arguments.TIME_SCALE,
    ON_ERROR,
    *_SCENES,
    "what to change, with --layout samples, --layout frames or --format dgp",
    Arg(
        "--resize WxH",
        "Resize every image to a size such as 640x384, or give one number for the longer side. "
        "Its labels and camera intrinsics are scaled to match.",
        type=_image_size,
    ),
    *arguments.CLASSES,
    Arg(
        "--image-format {jpeg}",
        "Write every image as JPEG. By default each image keeps its format.",
        type=lambda text: text.lower().replace("jpg", "jpeg"),
    ),
    "what a record holds, with --layout samples",
    Arg("--backward-context N", "Add the N earlier samples, as columns such as lidar_prev_1.", type=whole_number),
    Arg("--forward-context N", "Add the N later samples, as columns such as lidar_next_1.", type=whole_number),
    Arg(
        "--accumulation-context SENSOR:B:F",
        "Merge the B earlier and F later sweeps of a lidar or radar into each of its point clouds, as in lidar:3:1.",
        type=_sweep_counts,
        action="extend",
        default=[],
    ),
    Arg("--transform-accumulated-box-points", "Move merged points with their 3D boxes, so objects leave no trail."),
    Arg("--generate-depth-from-datum SENSOR", "Give each image a depth map, projected from this lidar's points."),
    "what a record holds, with --layout samples or --layout frames",
    Arg("--only-annotated-datums", "Leave out the samples or frames that have none of the selected labels."),
    Arg("--ignore-raw-datum LIST", "Write only labels and poses for these types, such as image,point_cloud."),
    *RUNNING,
)
def export(args: argparse.Namespace) -> arguments.AnyJob:
    """Write sensor data and labels as Parquet, TFRecord or a new DGP dataset.

    Writes a dataset with its images and point clouds, which lose nothing unless you ask for a change. --layout says
    how Parquet and TFRecord files are arranged:

      tables    For SQL: what `index` writes, and a table for each type of sensor.
      samples   For training: a record for each moment, with all its sensors.
      frames    For training: a record for each single image or point cloud.

    With --format dgp it writes a new DGP dataset, which has no layout.

      scenebeam export ddad/ddad.json -o gs://bucket/ddad
      scenebeam export ddad/ddad.json -o shards --format tfrecord --sensors camera_01,lidar
      scenebeam export ddad/ddad.json -o clean --format dgp --exclude audit-out
    """
    from ...core.export.assembly import Recipe
    from ...core.jobs import DgpExportJob, RecordsExportJob, TablesExportJob
    from ...core.options import given_options

    layout = args.layout or ("samples" if args.format == "tfrecord" else "tables")
    if len(sweeps := dict(args.accumulation_context)) < len(set(args.accumulation_context)):
        raise UsageError("--accumulation-context names a sensor twice, in different ways")
    recipe = Recipe(
        backward=args.backward_context or 0,
        forward=args.forward_context or 0,
        accumulate=sweeps,
        follow_boxes=args.transform_accumulated_box_points,
        depth_from=(args.generate_depth_from_datum.strip(),) if args.generate_depth_from_datum else (),
        only_annotated=args.only_annotated_datums,
        ignore_raw=tuple(args.ignore_raw_datum or ()),
    )
    source, selection, changes = source_of(args), selection_of(args), arguments.changes_of(args)
    if args.format == "dgp":
        if source.time_scale:
            raise UsageError("--time-scale corrects speeds and velocities, which --format dgp does not write")
        if args.layout or recipe != Recipe() or args.payloads == "reference":
            raise UsageError("--format dgp copies files, so it takes no --layout, --payloads or options for records")
        return DgpExportJob(source=source, selection=selection, changes=changes)
    if layout == "tables":
        if flags := ", ".join(given_options(changes)):
            raise UsageError(f"for {flags}, use --layout samples or frames, or --format dgp")
        if args.format != "parquet":
            raise UsageError("the tables layout is Parquet only; for TFRecord use --layout samples or frames")
        if flags := ", ".join(given_options(recipe)):
            raise UsageError(f"options for records ({flags}) need --layout samples")
        return TablesExportJob(source=source, selection=selection, **given(args, "payloads", "shard_size"))
    if args.payloads == "reference":
        raise UsageError(f"--payloads reference needs --layout tables: records of {layout} always hold their data")
    settings = {"layout": layout, "recipe": recipe, "changes": changes, **given(args, "format", "shard_size")}
    return RecordsExportJob(source=source, selection=selection, **settings)


@command(
    "audit",
    SOURCE,
    OUT,
    Arg("--config FILE", "A TOML file with the checks' thresholds, the findings you accept, and your own checks."),
    Arg("--baseline DIR", "Compare with the audit in the folder DIR, and not with the last run in OUT."),
    Arg("--accept-drift", "Make this run's statistics and splits the baseline that later runs are compared with."),
    Arg(
        "--fail-on {error,warning,info,new,new-error,new-warning,new-info,never}",
        "Exit with 1 if there is a finding of this severity or a higher one: error (the default), warning or info. "
        "With new-error, new-warning (or just new) or new-info, only new findings count. With never, none do.",
        default="error",
        metavar="LEVEL",
    ),
    *_READING,
    arguments.ONLY,
    *arguments.ROOTS,
    *RUNNING,
)
def audit(args: argparse.Namespace) -> arguments.AnyJob:
    """Find defects in a dataset, and what has changed since the last audit.

    Finds what would break or bias training, such as corrupt files, wrong calibrations and leaks between splits. It
    writes report.html, audit.json, summary.md and junit.xml in OUT. Run it again into the same OUT, and it rereads only
    what has changed, and says which findings are new, known or resolved.

      scenebeam audit ddad/ddad.json -o audit --config audit.toml --fail-on new
    """
    from ...core.audit.history import read_baseline
    from ...core.audit.job import AuditJob
    from ...core.audit.settings import Settings, read_settings

    job = AuditJob(
        source=source_of(args),
        selection=selection_of(args),
        config=Settings() if args.config is None else read_settings(args.config),
        config_path=args.config,
        **given(args, "baseline", "fail_on", "accept_drift"),
    )
    if job.baseline:
        read_baseline(job.baseline)
    return job


@command(
    "evaluate",
    SOURCE,
    OUT,
    arguments.TIME_SCALE,
    ON_ERROR,
    "what to score (give either --model or --results)",
    Arg("--model NAME", "Score this model's autolabels, which are its predictions stored with the dataset."),
    Arg("--results FILE", "Score a nuScenes results file. SOURCE must have been converted from nuScenes."),
    *arguments.CLASSES,
    *arguments.SELECTING,
    arguments.ANNOTATIONS,
    *arguments.CHOOSING,
    *arguments.ROOTS,
    *RUNNING,
)
def evaluate(args: argparse.Namespace) -> arguments.AnyJob:
    """Score a model's boxes, and find labels that are probably wrong.

    Compares a model's boxes with the labels, by nuScenes' metrics for 3D boxes and COCO's for 2D boxes. It writes
    report.html and metrics.json in OUT, and two tables: `matches` has the outcome of each box, and `suspects` has the
    labels that are probably wrong.

      scenebeam evaluate ddad/ddad.json -o scores --model detector --split val
      scenebeam evaluate nuscenes-dgp -o scores --results results.json --split val
    """
    from ...core.jobs import EvaluateJob

    changes, settings = arguments.changes_of(args), given(args, "model", "results")
    return EvaluateJob(source=source_of(args), selection=selection_of(args), changes=changes, **settings)


@command(
    "diff",
    Arg("OLD", "The output folder of `scenebeam index` for the earlier version, on disk or in a bucket."),
    Arg("NEW", "The output folder of `scenebeam index` for the later version."),
    OUT,
    *RUNNING,
)
def diff(args: argparse.Namespace) -> arguments.AnyJob:
    """List what changed between two versions of a dataset.

    Compares the scenes, samples, splits, classes, calibrations, poses and boxes in two outputs of `scenebeam index`.
    It prints a summary, which is also in OUT/summary.md, and lists each change in the table `changes`. The exit status
    is 0 even if there are differences.

      scenebeam diff index-monday index-tuesday -o changes
    """
    from ...core.diff.compare import StoredIndex
    from ...core.diff.job import DiffJob

    return DiffJob(old=StoredIndex.open(args.old), new=StoredIndex.open(args.new))


@command(
    "query",
    _RESULT,
    Arg("SQL", "The query, in quotes."),
    Arg("-o --out FILE", "Write all rows to this .parquet or .csv file, and print none.", dest="target"),
    arguments.VERBOSE,
)
def query(args: argparse.Namespace) -> None:
    """Run SQL over the tables that a job wrote.

    Runs a query in DuckDB's SQL over the tables in OUT, and prints up to 100 rows. The first two examples list the
    tables, and the columns of one of them.

      scenebeam query OUT 'show tables'
      scenebeam query OUT 'describe bounding_box_3d'
      scenebeam query OUT "select scene, sample from bounding_box_3d where class_name = 'Car'" -o cars.csv
    """
    from ...core.tables.query import save, show

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
    print(show(args.out, args.sql, width) if args.target is None else save(args.out, args.sql, args.target))


@command("verify", _RESULT, arguments.VERBOSE)
def verify(args: argparse.Namespace) -> None:
    """Check that a job's output is complete and undamaged.

    Reads every file that OUT/manifest.json lists, and compares its size and SHA-256 with those in the manifest. It
    also reports stray files in the tables' folders, and a job that was stopped while it was replacing the result.
    """
    from ...core.work.verify import verify

    print(verify(args.out))
