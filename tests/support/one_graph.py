"""Runs several commands as branches of one pipeline, since a Flink job takes far longer to start than they take to run.

Usage: one_graph.py JSON, of each command's arguments by its name. They must all have the same runner options.
"""

import json
import sys
from importlib import import_module
from unittest import mock

import apache_beam as beam

from scenebeam.core.work.run import Run
from scenebeam.runners import cli, engines


def parse(argv):
    """The function that builds a command's graph, its job, and its arguments."""
    with mock.patch("scenebeam.runners.launch.launch", return_value=0) as launch:
        assert cli.main(argv) == 0
    job, args, *_ = launch.call_args.args
    return import_module(f"scenebeam.pipelines.{argv[0]}").build, job, args


class Branch(beam.PTransform):
    def __init__(self, argv):
        super().__init__()
        self.build, self.job, self.args = parse(argv)

    def expand(self, begin):
        return self.build(begin, self.job, Run(out=self.args.out, unit_size=self.args.unit_size, restarts=True))


if __name__ == "__main__":
    branches = {name: Branch(argv) for name, argv in json.loads(sys.argv[1]).items()}
    engine = engines.choose(next(iter(branches.values())).args)
    assert engine.run(lambda root: [root | name >> branch for name, branch in branches.items()], "every-job")
