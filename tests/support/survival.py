"""Scenarios in which a run is stopped at every possible moment, for any storage."""

import itertools
from contextlib import suppress

import numpy as np

from scenebeam.core import storage
from scenebeam.core.dgp.selection import Source
from scenebeam.core.errors import RunError, StorageError
from scenebeam.core.jobs import IndexJob, StatsJob
from scenebeam.core.work.run import Run
from scenebeam.core.work.verify import verify
from scenebeam.pipelines import index, stats

from . import tiny
from .encode import npz
from .faults import assert_never_a_mixture, assert_settled, at_call, fail, visible
from .in_memory import run_graph


class Scenario:
    """Two one-sample scenes, one of which changes between an old result and a new one."""

    def __init__(self, folder, outs, job, rerun):
        self.outs = (f"{outs}/{number}" for number in itertools.count())
        self.job = {"stats": StatsJob, "index": IndexJob}[job](source=Source(str(folder)))
        self.build = {"stats": stats, "index": index}[job].build
        self._scene(folder / "a", 1)
        self._scene(folder / "b", 2)
        self.earlier = {}
        self.old = {}
        if rerun:
            self.run(out := next(self.outs))
            self.old = visible(out)
            self.earlier = {entry.path: storage.read(f"{out}/{entry.path}") for entry in storage.walk(out)}
            self._scene(folder / "b", 3, 4)
        self.run(out := next(self.outs))
        self.new = visible(out)
        assert self.new != self.old

    @staticmethod
    def _scene(folder, *ids):
        cloud = ("c.npz", npz(data=np.ones((len(ids), 3))))
        tiny.scene(folder, [tiny.datum("L", "point_cloud", cloud, tiny.boxes("b.json", *map(tiny.box, ids)))])

    def run(self, out):
        assert run_graph(self.build, self.job, Run(out=out, unit_size=20_000)).status == 0

    def fresh_out(self):
        out = next(self.outs)
        storage.concurrently(lambda item: storage.write(f"{out}/{item[0]}", item[1]), self.earlier.items(), out)
        return out

    def at_every_call(self, backends, action, expected, after=False, must_verify=False):
        """Gives the number of calls. `action(out)` interferes, and the run may then raise `expected`."""
        for number in itertools.count():
            out = self.fresh_out()
            with at_call(number, lambda out=out: action(out), backends, after) as fired, suppress(expected):
                self.run(out)
            if not fired:
                return number
            assert_never_a_mixture(out, self.old, self.new)
            if must_verify:
                verify(out)
                assert visible(out) == self.new
            self.run(out)
            assert_settled(out, self.new)

    def failing_every_call(self, backends, after=False):
        return self.at_every_call(backends, lambda _: fail(), StorageError, after)

    def overtaken_at_every_call(self, backends):
        """A second run starts and finishes, or gives way, while the first is paused at each of its calls."""

        def overtake(out):
            with suppress(RunError):
                self.run(out)

        return self.at_every_call(backends, overtake, RunError, must_verify=True)
