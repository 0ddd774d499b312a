import ast
import functools
import graphlib
import importlib
import re
import subprocess
import sys
import tomllib

import pytest

from support.protos import ROOT

LAYERS = ["core", "transforms", "pipelines", "runners"]
# From the top floor down. Each may import only those after it.
CORE = [
    *("jobs", "datasets", "choosing", "demo", "convert", "publish", "waymo", "export"),
    *("diff", "evaluate", "audit", "report", "drawing", "stats", "tables", "matching"),
    *("dgp", "model", "work"),
    *("schema", "problems", "versions", "storage"),
    *("merging", "columns", "arrays", "tfrecord", "spreadsheets", "memory", "limits", "options", "errors"),
]


@functools.cache
def import_statements(path):
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)]


def imports(path):
    """The absolute name of everything that a module imports, with the layers as top-level names."""
    package = path.relative_to(ROOT).parent.parts
    for node in import_statements(path):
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


def part_of(name):
    """The package or module directly in `core` that a name lies in."""
    return name.split(".")[1]


def test_imports_in_core_only_go_down():
    paths = [path for path in (ROOT / "core").rglob("*.py") if path != ROOT / "core/__init__.py"]
    parts = {path: path.relative_to(ROOT / "core").parts[0].removesuffix(".py") for path in paths}
    assert set(parts.values()) == set(CORE), "give each part of core its place in CORE"
    upward = {
        f"{path.relative_to(ROOT)} imports {name}"
        for path, part in parts.items()
        for name in imports(path)
        if name.startswith("core.") and CORE.index(part_of(name)) < CORE.index(part)
    }
    assert upward == set()


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and under `TYPE_CHECKING` count too."""
    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path for path in paths}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)} & modules.keys()
        for module, path in modules.items()
    }
    assert "core.audit.findings" in graph["core.audit.compare"]
    graphlib.TopologicalSorter(graph).prepare()


def test_work_knows_nothing_of_scenes():
    names = {name for path in (ROOT / "core/work").rglob("*.py") for name in imports(path)}
    assert not {part_of(name) for name in names if name.startswith("core.")} & {"model", "schema"}


@pytest.mark.parametrize("name", [name for name in CORE if (ROOT / "core" / name / "__init__.py").exists()])
def test_a_package_has_what_it_exports(name):
    package = importlib.import_module(f"scenebeam.core.{name}")
    assert all(hasattr(package, export) for export in getattr(package, "__all__", ()))


def test_the_package_tells_its_version():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert importlib.import_module("scenebeam.core").__version__ == declared


def test_raw_records_stay_in_dgp():
    """Apart from the checks that are about them, and dgp's look-alike classes, which hand out protobuf messages."""

    def sees_records(path):
        imported = {name.removeprefix("core.schema.records.") for name in imports(path)}
        uses = re.search(r"\.record\b(?!\()|\.read_record\(", path.read_text())
        return imported & {"Record", "from_json", "parse"} or uses

    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    seeing = {path.relative_to(ROOT).as_posix() for path in paths if sees_records(path)}
    seeing = {name for name in seeing if not name.startswith(("core/dgp/", "core/schema/"))}
    assert seeing == {
        *(f"core/audit/checks/{name}.py" for name in ("files", "structure")),
        *(f"core/datasets/{name}.py" for name in ("base_dataset", "container", "messages")),
    }


def test_core_needs_no_beam():
    assert importers("apache_beam", ["core"]) == set()


def test_one_module_touches_fsspec():
    assert {path.rpartition("/")[0] for path in importers("fsspec")} == {"core/storage"}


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
