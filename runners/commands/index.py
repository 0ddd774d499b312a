"""`scenebeam index`."""

import argparse

from .. import arguments

_ABOUT = """\
Writes every label, pose and calibration as Parquet tables, OUT/<table>/*.parquet.
Images and point clouds are not opened, and need not exist.

  scenebeam index ddad/ddad.json -o index --annotations bounding_box_3d
"""


def register(commands: arguments.Commands) -> None:
    parser = arguments.add_job(commands, "index", "labels and metadata as Parquet tables", _ABOUT)
    arguments.add_shard_size(parser)
    arguments.add_time_scale(parser)
    arguments.add_dataset_options(parser)
    arguments.add_choosing_options(parser)
    arguments.add_output_options(parser)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.jobs import IndexJob
    from ..launch import launch

    job = IndexJob(source=arguments.source_of(args), selection=arguments.selection_of(args), shard_size=args.shard_size)
    return launch("index", job, args)
