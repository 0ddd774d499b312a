"""Runs the COPY and RUN steps of the Dockerfile's worker stage in a virtual environment, in place of `docker build`.

Usage: worker_image.py ENVIRONMENT BEAM_VERSION. What is left is the installed wheel, and no copy of the source.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def worker_steps():
    stage = (ROOT / "runners/deploy/Dockerfile").read_text().split(" AS worker\n")[1].split("\nFROM ")[0]
    return [line.split(" ", 1) for line in stage.replace("\\\n", "").splitlines() if line[:1].isupper()]


def build(environment, beam):
    subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
    variables = {
        "BEAM": beam,
        "PATH": f"{environment}/bin:{os.environ['PATH']}",
        "PIP_QUIET": "1",
        "UV_NO_PROGRESS": "1",
    }
    with tempfile.TemporaryDirectory() as workdir:
        for instruction, rest in worker_steps():
            if instruction == "RUN":
                subprocess.run(rest, shell=True, check=True, cwd=workdir, env=os.environ | variables)
            elif instruction == "COPY" and not rest.startswith("--from"):
                *sources, target = rest.split()
                for source in sources:
                    copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                    copy(ROOT / source, Path(workdir, target))


if __name__ == "__main__":
    build(Path(sys.argv[1]).resolve(), sys.argv[2])
