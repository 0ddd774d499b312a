"""`scenebeam export`."""

import argparse

from .. import arguments

_ABOUT = """\
Writes what `index` does, and the images and point clouds, without loss.

  scenebeam export ddad/ddad.json -o gs://bucket/ddad
"""


def register(commands: arguments.Commands) -> None:
    parser = arguments.add_job(commands, "export", "the whole dataset as Parquet or TFRecord shards", _ABOUT)
    parser.add_argument("--format", type=str.lower, choices=("parquet",), default="parquet")
    parser.add_argument(
        "--payloads",
        type=str.lower,
        choices=("embed", "reference"),
        default="embed",
        help="write sensor data (the default), or its URLs",
    )
    parser.add_argument(
        "--shard-size", type=arguments.byte_size, default="256MB", metavar="SIZE", help="default: 256MB"
    )
    arguments.add_dataset_options(parser)
    arguments.add_output_options(parser)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.tables.job import TablesExportJob
    from ..launch import launch

    return launch(
        "export",
        TablesExportJob(
            source=arguments.source_of(args),
            selection=arguments.selection_of(args),
            payloads=args.payloads,
            shard_size=args.shard_size,
        ),
        args,
    )
