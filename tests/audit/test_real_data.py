"""All that an audit says about real data. The expected rows are those of `expected/known-defects.md`."""

import json
from collections import Counter

import pytest

from scenebeam.core.audit.settings import Settings
from support.audits import audit_steps, listed
from support.jobs import rows
from support.shared import shared

S1, S2, ONLY = "scene_01", "scene_02", "scene_000000"
EXPECTED = {
    "test_scene": {
        ("error", "split-leakage", S1): 1,
        ("error", "split-leakage", S2): 1,
        ("error", "split-leakage", None): 2,
        ("warning", "impossible-date", S1): 3 + 12 + 3,
        ("warning", "impossible-date", S2): 3 + 21 + 3,
        ("warning", "broken-link", S1): 16,
        ("warning", "broken-link", S2): 14,
        ("warning", "hash-name", S1): 2,
        ("warning", "hash-name", S2): 2,
        ("warning", "duplicate-object", S1): 1,
        **{("info", check, scene): 1 for check in ("constant-index", "empty-scene-name") for scene in (S1, S2)},
        **{("info", "thinned-cloud", scene): 3 for scene in (S1, S2)},
    },
    "associate_2d_to_3d_scene": {
        ("error", "missing-file", S1): 1,
        ("warning", "hash-name", S1): 5,
        ("warning", "blank-image", S1): 1,
        ("warning", "stale-statistics", S1): 1,
        ("info", "box-behind-camera", S1): 3,
    },
    "key_line_2d": {("error", "missing-file", ONLY): 3 + 2 + 1, ("warning", "hash-name", ONLY): 2},
    "key_line_3d": {
        ("error", "missing-file", ONLY): 1,
        ("warning", "hash-name", ONLY): 1,
        ("info", "unreferenced-file", ONLY): 1,
    },
}


@pytest.mark.parametrize("name", EXPECTED)
def test_every_known_defect_is_reported_and_nothing_else(name, out):
    found = audit_steps(shared(f"dgp/data/{name}"), out, Settings())
    counts = Counter()
    for *key, count in listed(found, "severity", "check", "scene", "count"):
        counts[tuple(key)] += count
    assert counts == EXPECTED[name]

    hashes = json.loads(shared("dgp/expected/uids.json").read_text())
    misnamed = {path for path, file in hashes.items() if path.startswith(name) and file.get("name_matches") == []}
    assert {f"{name}/{row['path']}" for row in rows(out, "occurrences", where="check_id = 'hash-name'")} == misnamed
    if name == "test_scene":
        twice = ("duplicate-object", 0, "LIDAR", "Car 10955774 and Car 2725026509 are 2.7 cm apart")
        assert twice in listed(found, "check", "sample", "sensor", "message")
        assert listed(found, "check").count(("thinned-cloud",)) == 2


def test_the_defects_planted_in_the_invented_data_are_found(out):
    found = audit_steps(shared("dgp/expected/synthetic/mixed"), out)
    assert set(listed(found, "check", "scene", "sample", "sensor")) >= {
        ("missing-sensor", "gaps", 2, "Cam_Left"),
        ("missing-sensor", "gaps", 4, "LIDAR"),
        ("missing-file", "gaps", 5, "CAM_FRONT"),
        ("missing-autolabel", "full", 4, "LIDAR"),
        ("unknown-class", "full", 1, "CAM_FRONT"),
        ("stale-statistics", "full", None, None),
    }
