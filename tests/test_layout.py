import ast
import subprocess
import sys

import pytest

from support.protos import ROOT

LAYERS = ["core", "transforms", "pipelines", "runners"]


def imports(path):
    """The absolute name of everything that a module imports, with the layers as top-level names."""
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            yield from (".".join([*base, *filter(None, [node.module]), alias.name]) for alias in node.names)


def importers(name, layers=LAYERS):
    paths = (path for layer in layers for path in (ROOT / layer).rglob("*.py"))
    return {path.relative_to(ROOT).as_posix() for path in paths if name in {i.split(".")[0] for i in imports(path)}}


@pytest.mark.parametrize("level", range(1, 4))
def test_imports_run_one_way(level):
    assert importers(LAYERS[level], LAYERS[:level]) == set()
    assert importers("core", [LAYERS[level]]) != set()


def test_core_needs_no_beam():
    assert importers("apache_beam", ["core"]) == set()


def test_one_module_touches_fsspec():
    assert {path.rpartition("/")[0] for path in importers("fsspec")} == {"core/storage/clients"}


def test_proto_folder_holds_no_python():
    """A package named `proto` would hide proto-plus, and then Beam could not be imported from the checkout."""
    assert {path.suffix for path in (ROOT / "proto").rglob("*") if path.is_file()} == {".proto"}


@pytest.mark.parametrize(
    "argv", [["--help"], ["export", "--help"], ["stats"], ["stats", "a", "-o", "b", "--workers", "0"]]
)
def test_help_and_usage_errors_import_nothing_heavy(argv):
    code = f"import sys; from scenebeam.runners.cli import main; main({argv}); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"apache_beam", "numpy", "pyarrow"} & set(loaded)
