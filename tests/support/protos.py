"""Compiles proto/ into a descriptor set. Run as a script, it rewrites the one that the package ships."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = ROOT / "core" / "schema" / "descriptors.binpb"


def compile_protos(target):
    sources = sorted(path.relative_to(ROOT / "proto").as_posix() for path in (ROOT / "proto").rglob("*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", f"--descriptor_set_out={target}"]
    subprocess.run([*command, *sources], cwd=ROOT / "proto", check=True)


if __name__ == "__main__":
    compile_protos(SHIPPED)
