"""The package as users get it: installed away from the checkout, running the demo and every example in the manual."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scenebeam.core.datasets import open_export
from support.protos import ROOT

UV = Path(sys.executable).with_name("uv")
SOURCES = ("core", "transforms", "pipelines", "runners", "setup.py", "pyproject.toml", "README.md", "LICENSE")
SNIPPET = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if SNIPPET.search(page.read_text())]


def run(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, f"{command}\n{ran.stdout}\n{ran.stderr}"
    return ran


def copy_sources(folder):
    folder.mkdir()
    run("cp", "-r", *SOURCES, folder, cwd=ROOT)
    return folder


def install(folder, *requirements):
    """Gives the environment variables of a user who has activated the new installation."""
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    run(UV, "pip", "install", "--python", folder / "venv", *requirements)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return inherited | {"PATH": f"{folder}/venv/bin:{os.defpath}"}


def run_demo(folder, environment):
    folder.mkdir()
    ran = run("scenebeam", "demo", cwd=folder, env=environment)
    places = ran.stdout.partition("\nLook at:\n")[2].splitlines()
    assert len(places) >= 5
    assert all(list(folder.glob(place.split()[0])) for place in places)


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(UV, "build", "--wheel", "--out-dir", folder, copy_sources(folder / "source"))
    shutil.rmtree(folder / "source")
    environment = install(folder, *folder.glob("*.whl"), "duckdb")
    run_demo(folder / "work", environment)
    return folder / "work", environment


def the_detector_scores(folder):
    """The demo has four of the ten classes, so a perfect detector would score 0.4."""
    metrics = json.loads((folder / "detector-scores/metrics.json").read_text())
    assert 0.03 < metrics["bounding_box_3d"]["mean_ap"] <= 0.4


def only_the_unaccepted_error_is_left_out(folder):
    findings = json.loads((folder / "nightly/audit.json").read_text())["findings"]
    errors = {finding["check"]: finding["status"] for finding in findings if finding["severity"] == "error"}
    assert errors == {"missing-file": "accepted", "empty-file": "known"}
    assert len(open_export(folder / "clean")) == 3 * 101 - 1


def the_logs_convert_without_faults(folder):
    splits = json.loads((folder / "fleet-dgp/scene_dataset_v1.0.json").read_text())["scene_splits"]
    assert [len(split["filenames"]) for split in splits.values()] == [2, 1]
    findings = json.loads((folder / "fleet-audit/audit.json").read_text())["findings"]
    assert {finding["severity"] for finding in findings} <= {"info"}


def the_entry_is_packed_and_drawn(folder):
    assert (folder / "entry/submission.tar.gz").exists() and (folder / "scores/picture.png").exists()


WALK_THROUGH_ENDINGS = {
    ROOT / "docs/train-a-detector.md": the_detector_scores,
    ROOT / "docs/audit-every-night.md": only_the_unaccepted_error_is_left_out,
    ROOT / "docs/bring-your-own-logs.md": the_logs_convert_without_faults,
    ROOT / "docs/enter-a-waymo-challenge.md": the_entry_is_packed_and_drawn,
}


def test_every_walk_through_is_run():
    assert WALK_THROUGH_ENDINGS.keys() <= set(PAGES)


@pytest.mark.xdist_group("wheel")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, from_wheel, tmp_path):
    demo, environment = from_wheel
    (tmp_path / "scenebeam-demo").symlink_to(demo / "scenebeam-demo")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    python = ""
    for language, code in SNIPPET.findall(page.read_text()):
        python += code * (language == "python")
        if language == "sh":
            run("bash", "-euc", code, cwd=tmp_path, env=environment)
    (tmp_path / "example.py").write_text(python)
    run("python", "example.py", cwd=tmp_path, env=environment)
    if check_ending := WALK_THROUGH_ENDINGS.get(page):
        check_ending(tmp_path)


def test_the_demo_runs_from_a_git_url_with_the_base_install_alone(tmp_path):
    source = copy_sources(tmp_path / "source")
    for step in (
        ("init",),
        ("add", "."),
        ("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "."),
    ):
        run("git", *step, cwd=source)
    environment = install(tmp_path, f"git+file://{source}")
    installed = run(UV, "pip", "freeze", "--python", tmp_path / "venv").stdout
    assert not re.search(r"^(tensorflow|torch|pandas)==", installed, re.MULTILINE)
    run_demo(tmp_path / "work", environment)
