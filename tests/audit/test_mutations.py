"""Whatever is done to a file, the audit ends with a finding or with the same result."""

import json
import random
import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from scenebeam.core.demo import DemoSpec
from support import datasets, defects
from support.audits import audit_steps, listed
from support.jobs import scenebeam

SPEC = DemoSpec(scenes=1, samples=2, image_size=(32, 24), points=100)
VALUES = [None, True, 7, -1.5, "text", [], [[1]], {}, {"a": 1}]
EXTREMES = {
    float: [sys.float_info.max, -sys.float_info.max, 1e154, 9e99, 1e39, -1e20, 5e-324, 0.0, "NaN", "Infinity"],
    int: [2**31 - 1, -(2**31), 2**32 - 1, 2**63 - 1, 0, -1],
    str: ["9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z"],
}


def sites(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from sites(inner, (*path, key))


def kinds_of_site(root):
    """Sites that differ only in a position in a list are one kind, so that rare fields are tried as often as others."""
    kinds = {}
    for file in sorted(root.rglob("*.json")):
        parts = file.relative_to(root).parts
        for path, value in sites(json.loads(file.read_text())):
            kind = parts[1:-1][:1], file.name.rpartition("_")[0], *(key for key in path if isinstance(key, str))
            kinds.setdefault(kind, []).append((file, path, value))
    return list(kinds.values())


def with_value(file, path, new):
    holder = whole = [json.loads(file.read_text())]
    for key in (0, *path)[:-1]:
        holder = holder[key]
    holder[(0, *path)[-1]] = new
    return json.dumps(whole[0]).encode()


@contextmanager
def replaced(file, data):
    original = file.read_bytes()
    file.write_bytes(data)
    try:
        yield
    finally:
        file.write_bytes(original)


def json_type(value):
    return float if type(value) is int else type(value)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("mutated"), SPEC)


@pytest.fixture(scope="module")
def outcome(root, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")

    def of(file, data):
        shutil.rmtree(out)
        with replaced(file, data):
            found = audit_steps(root, out)
        assert found["status"] in (0, 1)
        return found

    return of


@pytest.fixture(scope="module")
def clean(root, outcome):
    found = outcome(root / datasets.INDEX, (root / datasets.INDEX).read_bytes())
    assert not found["findings"]
    return found["tally"]


@pytest.mark.exhaustive
def test_a_json_value_of_another_type(root, outcome, clean):
    chance, noticed = random.Random(0), 0
    for kind in chance.sample(kinds_of_site(root), 60):
        file, path, old = chance.choice(kind)
        new = chance.choice([value for value in VALUES if json_type(value) is not json_type(old)])
        found = outcome(file, with_value(file, path, new))
        noticed += bool(found["findings"])
        # To protobuf `null` is a field's default, and so may be a sound value.
        assert found["findings"] or found["tally"] == clean or new is None, (file, path, new)
    assert noticed > 40


@pytest.mark.exhaustive
def test_a_truncated_file(root, outcome, clean):
    chance, kinds = random.Random(0), {}
    for file in sorted(file for file in root.rglob("*") if file.is_file()):
        kinds.setdefault((file.relative_to(root).parts[1:-1][:1], file.name.rpartition("_")[0], file.suffix), file)
    for file in kinds.values():
        data, path = file.read_bytes(), file.relative_to(root).as_posix()
        found = outcome(file, kept := data[: chance.randrange(len(data))])
        if ("error", path) not in {(finding["severity"], finding["path"]) for finding in found["findings"]}:
            # A file datum may hold anything, and a PNG ends with checksums and a mark that hold no pixels.
            assert "/files/" in path or (file.suffix == ".png" and len(data) - len(kept) < 24), path
            assert found["tally"] == clean


def test_a_huge_box_is_a_finding_and_leaves_the_mean_size_alone(plain, tmp_path):
    with defects.boxes(plain) as (boxes, _):
        boxes[0]["box"]["length"] = sys.float_info.max
    assert {("box-size", 2), ("non-finite", 2)} <= set(
        listed(audit_steps(plain, tmp_path / "audit"), "check", "sample")
    )
    scenebeam("stats", plain, "-o", tmp_path / "stats")
    sizes = json.loads((tmp_path / "stats/statistics.json").read_text())["all"]["box_sizes"]
    assert 3 < sizes["Car"]["mean"][0] < 6


def plant_extremes(root, chance):
    """In ten kinds of JSON number or time, of which four are in boxes, poses or calibrations, and in some arrays."""
    numbers = ([s for s in kind if type(s[2]) in (int, float) or "timestamp" in s[1]] for kind in kinds_of_site(root))
    kinds = [kind for kind in numbers if kind and kind[0][0].name != datasets.INDEX]  # Without it, `stats` refuses.
    geometry = [kind for kind in kinds if {"box", "pose", "intrinsics", "extrinsics"} & set(kind[0][1])]
    for kind in chance.sample(kinds, 6) + chance.sample(geometry, 4):
        for file, path, old in chance.sample(kind, min(len(kind), chance.choice((1, 12)))):
            file.write_bytes(with_value(file, path, chance.choice(EXTREMES[type(old)])))
    for file in sorted(root.rglob("*.npz")):
        values = np.load(file).get("data")
        if values is not None and values.dtype.kind == "f" and chance.random() < 0.3:
            values = values.astype(np.float64)
            values[:: chance.choice((1, 20)), ..., chance.randrange(3)] = float(chance.choice(EXTREMES[float]))
            np.savez(file, data=values)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 12))])
def test_extreme_numbers_crash_neither_audit_nor_stats(seed, tmp_path, out):
    root = datasets.write(tmp_path / "data", SPEC)
    audit_steps(root, out)
    plant_extremes(root, random.Random(seed))
    assert audit_steps(root, out)["status"] in (0, 1)
    assert scenebeam("stats", root, "-o", tmp_path / "stats", "--on-error", "skip").status == 0
