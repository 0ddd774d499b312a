"""`scenebeam stats`."""

import argparse

from .. import arguments

_ABOUT = """\
Writes OUT/statistics.json and report.html: exact pixel mean and stddev, point
moments, class counts, label coverage and histograms, by split and by sensor.

  scenebeam stats ddad/ddad.json -o stats --split train
"""


def register(commands: arguments.Commands) -> None:
    parser = arguments.add_job(commands, "stats", "pixel and point statistics, class counts and histograms", _ABOUT)
    arguments.add_dataset_options(parser)
    arguments.add_choosing_options(parser)
    arguments.add_output_options(parser)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.jobs import StatsJob
    from ..launch import launch

    return launch("stats", StatsJob(source=arguments.source_of(args), selection=arguments.selection_of(args)), args)
