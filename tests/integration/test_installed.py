"""The package as users get it: installed away from the checkout, running the demo and every example in the manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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


@pytest.mark.xdist_group("wheel")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, from_wheel, tmp_path):
    demo, environment = from_wheel
    (tmp_path / "scenebeam-demo").symlink_to(demo / "scenebeam-demo")
    python = ""
    for language, code in SNIPPET.findall(page.read_text()):
        python += code * (language == "python")
        if language == "sh":
            run("bash", "-euc", code, cwd=tmp_path, env=environment)
    (tmp_path / "example.py").write_text(python)
    run("python", "example.py", cwd=tmp_path, env=environment)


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
