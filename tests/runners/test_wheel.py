import zipfile
from importlib.metadata import PathDistribution

from scenebeam.runners.engines import dataflow
from support.protos import ROOT


def test_the_wheel_holds_the_package_with_its_data_and_nothing_else(tmp_path):
    with zipfile.ZipFile(dataflow.pack(tmp_path, [])) as archive:
        packed = {name.removeprefix("scenebeam/") for name in archive.namelist() if ".dist-info/" not in name}
    shipped = {
        path.relative_to(ROOT).as_posix()
        for layer in ("core", "transforms", "pipelines", "runners")
        for path in (ROOT / layer).rglob("*")
        if path.suffix in (".py", ".typed", ".binpb", ".json", ".html", ".css", ".js", ".md")
        and "deploy" not in path.parts
    }
    assert packed == shipped


def test_only_the_chosen_extras_become_requirements(tmp_path):
    [info] = [path for path in zipfile.Path(dataflow.pack(tmp_path, ["s3"])).iterdir() if path.suffix == ".dist-info"]
    plain = [line.partition(">")[0] for line in PathDistribution(info).requires if ";" not in line]
    assert {"apache-beam", "pyarrow", "s3fs"} <= set(plain)
    assert "gcsfs" not in plain
