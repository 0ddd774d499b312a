"""`scenebeam export`."""

import argparse
import re

from ...core.errors import UsageError
from .. import arguments

_ABOUT = """\
Writes a dataset with its images and point clouds, without loss unless you change them.

  tables    what `index` writes, and a table for each type of sensor: for SQL
  samples   a record for each synchronized sample, with a column for each sensor: for training
  frames    a record for each datum: for training on single images or sweeps

With --format dgp it writes a new DGP dataset, which has no layout.

  scenebeam export ddad/ddad.json -o gs://bucket/ddad
  scenebeam export ddad/ddad.json -o shards --format tfrecord --sensors camera_01,lidar --backward-context 1
  scenebeam export ddad/ddad.json -o clean --format dgp --exclude audit-out
"""


def _samples(text: str) -> int:
    if not text.isascii() or not text.isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0, not {text!r}")
    return int(text)


def _spans(text: str) -> list[tuple[str, tuple[int, int]]]:
    matches = [re.fullmatch(r"(.+?)[:=]([0-9]+):([0-9]+)", part.strip()) for part in text.split(",")]
    if not all(matches):
        raise argparse.ArgumentTypeError(f"expected SENSOR:BACKWARD:FORWARD, such as lidar:3:1, not {text!r}")
    return [(match[1].lower(), (int(match[2]), int(match[3]))) for match in matches if match]


def register(commands: arguments.Commands) -> None:
    parser = arguments.add_job(
        commands, "export", "sensor data and labels as Parquet, TFRecord or a new DGP dataset", _ABOUT
    )
    parser.add_argument(
        "--format", type=str.lower, choices=("parquet", "tfrecord", "dgp"), default="parquet", help="default: parquet"
    )
    parser.add_argument(
        "--layout",
        type=str.lower,
        choices=("tables", "samples", "frames"),
        help="default: tables for Parquet, samples for TFRecord",
    )
    parser.add_argument(
        "--payloads",
        type=str.lower,
        choices=("embed", "reference"),
        default="embed",
        help="write sensor data (the default), or in the tables layout its URLs",
    )
    arguments.add_shard_size(parser)
    arguments.add_time_scale(parser)
    arguments.add_dataset_options(parser)
    arguments.add_choosing_options(parser)
    arguments.add_changing_options(parser)
    group = parser.add_argument_group("what a record of --layout samples holds")
    for direction, side in (("backward", "before"), ("forward", "after")):
        group.add_argument(
            f"--{direction}-context", type=_samples, default=0, metavar="N", help=f"also the N samples {side} it"
        )
    group.add_argument(
        "--accumulation-context",
        type=_spans,
        action="extend",
        default=[],
        metavar="SENSOR:B:F",
        help="add to each sweep the B before and the F after it, such as lidar:3:1",
    )
    group.add_argument(
        "--transform-accumulated-box-points", action="store_true", help="move accumulated points with their 3D boxes"
    )
    group.add_argument("--generate-depth-from-datum", metavar="SENSOR", help="project this lidar into each image")
    group.add_argument(
        "--only-annotated-datums", action="store_true", help="leave out what has no selected label; also for frames"
    )
    group.add_argument(
        "--ignore-raw-datum",
        type=arguments.names,
        action="extend",
        default=[],
        metavar="LIST",
        help="only labels and poses for these types, such as image,point_cloud; also for frames",
    )
    arguments.add_output_options(parser)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.export.assembly import Recipe
    from ...core.jobs import DgpExportJob, RecordsExportJob, TablesExportJob
    from ...core.options import given_options
    from ..launch import launch

    layout = args.layout or ("samples" if args.format == "tfrecord" else "tables")
    if len(spans := dict(args.accumulation_context)) < len(set(args.accumulation_context)):
        raise UsageError("--accumulation-context names a sensor twice, in different ways")
    recipe = Recipe(
        backward=args.backward_context,
        forward=args.forward_context,
        accumulate=spans,
        follow_boxes=args.transform_accumulated_box_points,
        depth_from=(args.generate_depth_from_datum.strip(),) if args.generate_depth_from_datum else (),
        only_annotated=args.only_annotated_datums,
        ignore_raw=tuple(args.ignore_raw_datum),
    )
    source, selection, size = arguments.source_of(args), arguments.selection_of(args), args.shard_size
    changes = arguments.changes_of(args)
    if source.time_scale and args.format == "dgp":
        raise UsageError("--time-scale corrects speeds and velocities, which --format dgp does not write")
    if args.format == "dgp":
        if args.layout or recipe != Recipe() or args.payloads == "reference":
            raise UsageError("--format dgp copies files, so it takes no --layout, --payloads or options for records")
        return launch("export", DgpExportJob(source=source, selection=selection, changes=changes), args)
    if layout == "tables":
        if changes:
            raise UsageError(
                f"for {', '.join(given_options(changes))}, use --layout samples or frames, or --format dgp"
            )
        if args.format != "parquet":
            raise UsageError("the tables layout is Parquet only; for TFRecord use --layout samples or frames")
        if recipe != Recipe():
            raise UsageError(
                "context, accumulation, generated depth and the other record options need --layout samples"
            )
        tables = TablesExportJob(source=source, selection=selection, payloads=args.payloads, shard_size=size)
        return launch("export", tables, args)
    if args.payloads == "reference":
        raise UsageError(f"--payloads reference needs --layout tables: records of {layout} always hold their data")
    job = RecordsExportJob(
        source=source,
        selection=selection,
        layout=layout,
        format=args.format,
        recipe=recipe,
        shard_size=size,
        changes=changes,
    )
    return launch("export", job, args)
