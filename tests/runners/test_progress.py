import io
import itertools
import sys
from types import SimpleNamespace

from scenebeam.core.work.run import watchers
from scenebeam.runners import launch


def do_a_hundred_scenes():
    with launch.Progress("index"):
        (watcher,) = watchers
        watcher.start("scene", 100, 100_000)
        for _ in range(100):
            watcher.advance(1, 1000)


def test_a_log_gets_a_line_for_each_tenth(monkeypatch, capsys):
    monkeypatch.setattr(launch, "time", SimpleNamespace(monotonic=itertools.count(step=6).__next__))
    do_a_hundred_scenes()
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[0]) == (10, "index: starting on 100 scenes, about 100.0 kB")
    assert lines[5] == "index: 50 of 100 scenes, 50.0 kB, 05:00 left"


def test_a_terminal_gets_a_bar_that_is_cleared(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    do_a_hundred_scenes()
    assert "/100k" in terminal.getvalue()
    assert "\n" not in terminal.getvalue()
