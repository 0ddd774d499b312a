"""A check that is reported as passed has really looked at something.

The oracle is a line trace. On data that has everything, each check gets as far as some condition around a hit that it
could yield. On poorer data, a check that has passed must get as far as one of those conditions too.
"""

import ast
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import pytest

from scenebeam.core.audit import check, checks
from scenebeam.core.audit.runner import CheckRunner
from scenebeam.core.audit.settings import BUILT_IN, Script, Settings
from scenebeam.core.demo import DemoSpec
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.errors import UsageError
from support import datasets, tiny
from support.audits import audit_steps

SPEC = DemoSpec(samples=3, image_size=(64, 48), points=300)
CHECKS = str(Path(checks.__file__).parent)
SHOWN_ONLY_DEFECTS = {"problem", "copies"}


@cache
def conditions_around_hits(path):
    """For each `yield` of a hit, the lines of each `if` and `for` around it, from the outermost."""

    def walk(node, around):
        if isinstance(node, ast.Yield) and isinstance(node.value, ast.Call) and "NotJudged" not in ast.dump(node):
            yield around
        if isinstance(node, ast.If | ast.For):
            around = [*around, {(path, line) for line in range(node.lineno, node.body[0].lineno)}]
        for child in ast.iter_child_nodes(node):
            yield from walk(child, around)

    return list(walk(ast.parse(Path(path).read_text()), []))


def traced_audit(source, out, **settings):
    """Audits twice, so that drift is checked too. Gives the lines that each check ran, and the checks that passed."""
    lines = defaultdict(set)

    def on_call(frame, *_):
        caller = frame if frame.f_code.co_filename.startswith(CHECKS) else None
        while caller and caller.f_code is not CheckRunner.run.__code__:
            caller = caller.f_back
        if not caller:
            return None
        own = lines[caller.f_locals["check"].id]

        def on_line(frame, *_):
            own.add((frame.f_code.co_filename, frame.f_lineno))
            return on_line

        return on_line

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        for _ in range(2):
            audit_steps(source, out, Settings(), **settings)
    finally:
        sys.settrace(before)
    return lines, {case.get("name") for case in ElementTree.parse(out / "junit.xml").iter("testcase") if not len(case)}


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("rich"), SPEC)


@pytest.fixture(scope="module")
def decisions(rich, tmp_path_factory):
    """By check, the lines of the innermost conditions that it reaches on complete data."""
    traces, _ = traced_audit(rich, tmp_path_factory.mktemp("out"))
    return {id_: innermost(traces[id_]) for id_ in BUILT_IN}


def innermost(lines):
    chains = (chain for path in {path for path, _ in lines} for chain in conditions_around_hits(path))
    return {line for chain in chains for line in next((header for header in chain[::-1] if header & lines), ())}


def damaged(folder):
    tiny.put(folder / datasets.INDEX, {"scene_splits": {"0": {"filenames": ["a/scene.json"]}}})
    tiny.put(folder / "a/scene.json", b"{")
    return folder


QUICK = "one camera", "no datums", "a damaged scene"
POORER = {
    "one camera": lambda rich, _: (rich, Selection(sensors=["camera_front"])),
    "one lidar": lambda rich, _: (rich, Selection(sensors=["lidar"], autolabels=[])),
    "no labels": lambda rich, _: (rich, Selection(annotations=[], splits=["train"])),
    "only 2D boxes": lambda rich, _: (rich, Selection(annotations=["bounding_box_2d"], splits=["val"])),
    "only depth": lambda rich, _: (rich, Selection(annotations=["depth"], limit=1)),
    "one missing image": lambda _, folder: (tiny.scene(folder, [tiny.datum("camera")]), Selection()),
    "a damaged scene": lambda _, folder: (damaged(folder), Selection()),
    "no datums": lambda _, folder: (tiny.scene(folder, [], []), Selection()),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.exhaustive) for name in POORER]
)
def test_a_check_that_passed_came_to_a_decision(name, rich, decisions, tmp_path, out):
    source, selection = POORER[name](rich, tmp_path / "scene")
    lines, passed = traced_audit(source, out, selection=selection)
    idle = {id_ for id_ in passed if not lines[id_] & decisions[id_]}
    assert " ".join(id_ for id_ in sorted(idle) if not BUILT_IN[id_].finders.keys() <= SHOWN_ONLY_DEFECTS) == ""
    assert "missing-file" in passed or name == "one missing image"


def test_leakage_between_splits_is_checked_only_if_there_are_two(plain, tmp_path):
    def not_run(source, **chosen):
        return audit_steps(source, tmp_path / f"{source.name}-audit", selection=Selection(**chosen))["selection"][
            "not_run"
        ]

    assert "split-leakage" not in not_run(plain, splits=["val"])
    assert "split-leakage" in not_run(plain / "scene_000")


def test_a_users_check_declares_what_it_needs(plain, out):
    script = """
from scenebeam.core.audit import check
@check("of-radar", "info", on="timeline", needs="radar_point_cloud")
def of_radar(view): pass
@check("of-depth", "info", on="depth")
def of_depth(view): pass
@check("of-peers", "info", on="dataset", needs=("image", "boxes"), compares="scenes")
def of_peers(view): pass
"""
    found = audit_steps(plain, out, Settings(scripts=[Script("mine.py", script)]), selection=Selection(limit=1))
    not_run, partly_run = found["selection"]["not_run"], found["selection"]["partly_run"]
    assert {id_: why for id_, why in not_run.items() if id_ not in BUILT_IN} == {
        "of-radar": "the audit saw no readable radar_point_cloud files",
        "of-depth": "the audit saw no depth labels",
    }
    assert partly_run["of-peers"] == "only the selected scenes are compared"
    with pytest.raises(UsageError, match="needs 'lidar'; choose from: file, scene"):
        check("mine", "info", on="scene", needs="lidar")
