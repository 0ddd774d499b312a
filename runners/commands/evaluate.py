"""`scenebeam evaluate`."""

import argparse

from .. import arguments

_ABOUT = """\
Scores a model's boxes against the labels: 3D boxes as nuScenes does, and 2D boxes
as COCO does. Writes OUT/report.html, metrics.json, the table `matches`, and in
the table `suspects` the labels that are probably wrong.

  scenebeam evaluate ddad/ddad.json -o scores --model detector --split val
  scenebeam evaluate nuscenes-dgp -o scores --results results.json --split val
"""


def register(commands: arguments.Commands) -> None:
    parser = arguments.add_job(commands, "evaluate", "score a model's boxes, and find wrong labels", _ABOUT)
    group = parser.add_argument_group("what to score")
    predictions = group.add_mutually_exclusive_group(required=True)
    predictions.add_argument("--model", metavar="NAME", help="this model's autolabels")
    predictions.add_argument("--results", metavar="FILE", help="a nuScenes results file, for a converted nuScenes")
    arguments.add_class_options(group)
    arguments.add_dataset_options(parser, ("sensors", "annotations"))
    arguments.add_time_scale(parser)
    arguments.add_choosing_options(parser)
    arguments.add_output_options(parser)
    arguments.add_runner_options(parser)
    parser.set_defaults(command=run)


def run(args: argparse.Namespace) -> int:
    from ...core.jobs import EvaluateJob
    from ..launch import launch

    settings = {"model": args.model, "results": args.results, "changes": arguments.changes_of(args)}
    job = EvaluateJob(source=arguments.source_of(args), selection=arguments.selection_of(args), **settings)
    return launch("evaluate", job, args)
