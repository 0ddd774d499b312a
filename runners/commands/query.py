"""`scenebeam query`."""

import argparse
import shutil
import sys

from .. import arguments

_ABOUT = """\
Runs DuckDB's SQL over the tables of an output, which go by their names:

  scenebeam query OUT 'show tables'
  scenebeam query OUT 'describe bounding_box_3d'
  scenebeam query OUT "select distinct scene, sample from bounding_box_3d where class_name = 'Car'" -o cars.csv
"""
_PIPE_WIDTH = 1000


def register(commands: arguments.Commands) -> None:
    parser = commands.add_parser("query", help="run SQL over the tables of an output", description=_ABOUT)
    parser.add_argument("out", metavar="OUT", help="the output of any job, on disk, s3:// or gs://")
    parser.add_argument("sql", metavar="SQL", help="the query, in quotes")
    parser.add_argument(
        "-o", "--out", dest="target", metavar="FILE", help="write every row to a .parquet or .csv file, and print none"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks")
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> None:
    from ...core.tables import query

    if args.target is None:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
        print(query.show(args.out, args.sql, width))
    else:
        print(query.save(args.out, args.sql, args.target))
