"""`scenebeam diff`."""

import argparse

from .. import arguments

_ABOUT = """\
Compares two outputs of `index`: their scenes, samples, splits, ontologies,
calibrations, poses and boxes. Prints a summary in Markdown, and writes it to
OUT/summary.md beside the table `changes`. Differences do not make it fail.

  scenebeam diff index-monday index-tuesday -o changes
"""


def register(commands: arguments.Commands) -> None:
    usage = "%(prog)s OLD NEW -o OUT [options]"
    parser = commands.add_parser("diff", help="list what changed between two indices", description=_ABOUT, usage=usage)
    parser.add_argument("old", metavar="OLD", help="the earlier index, on disk, s3:// or gs://")
    parser.add_argument("new", metavar="NEW", help="the later index")
    parser.add_argument("-o", "--out", required=True, help="the folder to write, on disk, s3:// or gs://")
    arguments.add_output_options(parser, on_error=False)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.diff.indices import StoredIndex
    from ...core.diff.job import DiffJob
    from ..launch import launch

    return launch("diff", DiffJob(old=StoredIndex.open(args.old), new=StoredIndex.open(args.new)), args)
