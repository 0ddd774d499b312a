import subprocess
import sys

import pytest

from scenebeam.runners.cli import COMMANDS
from scenebeam.runners.commands.waymo import waymo
from support.jobs import scenebeam


@pytest.mark.parametrize("argv", [["--help"], ["stats"], ["export", "a", "-o", "b", "--format", "csv"]])
def test_help_and_usage_errors_import_nothing_heavy(argv):
    program = f"import sys; from scenebeam.runners.cli import main; main({argv}); print(*sys.modules)"
    imported = set(subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split())
    assert "argparse" in imported
    assert not imported & {"apache_beam", "numpy", "pyarrow", "fsspec"}


@pytest.mark.parametrize(
    "command", [*(each.name for each in COMMANDS), *(f"waymo {each.name}" for each in waymo.parts)]
)
def test_every_command_has_help_in_which_no_flag_is_broken(command):
    text = scenebeam(*command.split(), "--help").out
    assert text.startswith(f"usage: scenebeam {command}")
    assert "-\n" not in text


@pytest.mark.parametrize("command", ["convert", "index"])
def test_a_second_list_does_not_replace_the_first(command, tmp_path, out):
    assert "takes one list" in scenebeam(command, tmp_path, "-o", out, "--only", "a", "--only", "b", expect=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--sensor", "lidar"], "--sensor"),
        (["--workers", "0"], "expected a whole number from 1"),
        (["--unit-size", "big"], "expected a size"),
        (["--runner", "spark"], "invalid choice"),
        (["--split", "trian"], "the dataset has: train, val"),
        (["stray"], "stray"),
    ],
)
def test_wrong_usage_writes_nothing(pristine, out, options, message):
    ran = scenebeam("index", pristine, "-o", out, *options, expect=2)
    assert message in ran.err
    assert "Traceback" not in ran.err
    assert not out.exists()


def test_a_traceback_shows_only_when_asked_for(tmp_path):
    assert "Traceback" not in scenebeam("verify", tmp_path, expect=2).err
    assert "Traceback" in scenebeam("index", tmp_path, "-o", tmp_path / "out", "--verbose", expect=2).err


def test_a_direct_run_opens_no_socket(pristine, out):
    """Python's sockets raise an audit event. gRPC's would not, so its servers and channels are taken away."""
    program = f"""
import sys, grpc
from scenebeam.runners.cli import main
import apache_beam
grpc.server = grpc.insecure_channel = None
sys.addaudithook(lambda event, _: event in ("socket.bind", "socket.connect", "socket.getaddrinfo") and sys.exit(event))
sys.exit(main(["index", {str(pristine)!r}, "-o", {str(out)!r}, "--limit", "1", "--workers", "2"]))
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert ran.stdout.startswith("index: 2 scenes")
