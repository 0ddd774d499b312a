"""An occurrence stays known while other things are fixed around it."""

import random
import shutil
from dataclasses import dataclass, field

import numpy as np
import pytest

from scenebeam.core.audit.marks import NO_SAMPLE, Renumbering, sample_key
from scenebeam.core.audit.settings import Acceptance, Settings
from support import defects, tiny
from support.audits import NAMES_ASIDE, audit_steps, listed
from support.datasets import editing, nth_file, scene_file
from support.encode import npz, picture


@dataclass
class Sample:
    """`flat` are the instances whose boxes have no height, and `edits` counts how often the label file was saved."""

    name: int
    is_missing: bool = False
    flat: set[int] = field(default_factory=set)
    edits: int = 0


def write(folder, samples):
    """`tiny` gives times by position, so removing a sample also changes the later samples' times."""
    shutil.rmtree(folder, ignore_errors=True)
    datums = []
    for sample in samples:
        cloud = npz(data=np.random.default_rng(sample.name).random((3, 3)))
        boxes = (tiny.box(n, at=(9 * n, 0, 0), size=(4, 2, 0 if n in sample.flat else 1.5)) for n in range(1, 5))
        labels = tiny.boxes(f"boxes/{sample.name}-{sample.edits}.json", *boxes)
        file = f"clouds/{sample.name}.npz", None if sample.is_missing else cloud
        datums.append([tiny.datum("L", "point_cloud", file, labels)])
    return tiny.scene(folder, *datums)


def planted(samples):
    return {
        "missing-file": {(sample.name, None) for sample in samples if sample.is_missing},
        "degenerate-box": {(sample.name, str(n)) for sample in samples for n in sample.flat},
    }


def edit(samples, rng):
    sample, choice = rng.choice(samples), rng.choice(["remove", "remove", "add", "save", "box", "file"])
    if choice == "remove":
        samples.remove(sample)
    elif choice == "add":
        samples.insert(rng.randrange(len(samples)), Sample(rng.getrandbits(40)))
    elif choice == "file":
        sample.is_missing = not sample.is_missing
    else:
        sample.flat ^= {rng.randint(1, 4)} if choice == "box" else set()
        sample.edits += 1


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 12))])
def test_only_what_was_planted_is_new_and_only_what_was_fixed_is_resolved(seed, tmp_path, out):
    rng, before = random.Random(seed), planted([])
    samples = [Sample(n, rng.random() < 0.3, set(rng.sample(range(1, 5), rng.randint(0, 2)))) for n in range(30)]
    for _ in range(6):
        found, now = audit_steps(write(tmp_path / "scene", samples), out), planted(samples)
        current = {finding["check"]: finding for finding in found["findings"]}
        resolved = dict(listed(found, "check", "count", of="resolved"))
        for check, places in now.items():
            added, finding = places - before[check], current[check]
            assert (finding["status"], finding["count"]) == ("new" if added else "known", len(places))
            shown = [(samples[item["sample"]].name, item["object"]) for item in finding["examples"] or [finding]]
            assert set(shown[: len(added)]) <= added and set(shown) <= places
            assert resolved.get(check, 0) == len(before[check] - places)
        before = now
        for _ in range(4):
            edit(samples, rng)


def test_a_new_occurrence_past_the_examples_is_the_one_that_is_shown_and_drawn(tmp_path, out):
    samples = [Sample(n, flat={1, 2, 3}) for n in range(4)]
    audit_steps(write(tmp_path / "scene", samples), out)
    audit_steps(write(tmp_path / "scene", [*samples, Sample(4, flat={2})]), out)
    assert "boxes/4-0.json, sample 4, L" in (out / "summary.md").read_text()
    assert ', sample 4, L"' in (out / "report.html").read_text()  # The thumbnail's description.


def test_an_acceptance_and_a_held_occurrence_follow_their_samples(tmp_path, out):
    def run(*rules):
        found = audit_steps(write(tmp_path / "scene", samples), out, Settings(NAMES_ASIDE.checks, list(rules)))
        return next(finding for finding in found["findings"] if finding["check"] == "degenerate-box")

    samples = [Sample(0), Sample(1), Sample(2, flat={1}), Sample(3, flat={2})]
    rule = Acceptance("degenerate-box", "Road markings", run()["id"])
    assert run(rule)["status"] == "accepted"
    (write(tmp_path / "scene", samples[1:]) / "boxes/3-0.json").write_text("{")
    found = audit_steps(tmp_path / "scene", out, Settings(NAMES_ASIDE.checks, [rule]))
    assert listed(found, "check", "sample", "object", of="held") == [("degenerate-box", 2, "2")]
    del samples[:2]
    assert run(rule)["status"] == "accepted"
    samples.append(Sample(4, flat={1}))  # It has the number that the first accepted box began with.
    assert run(rule)["status"] == "new"


def remove_first_sample(root, number):
    with editing(scene_file(root, number)) as scene:
        keys = scene["samples"].pop(0)["datum_keys"]
        scene["data"] = [datum for datum in scene["data"] if datum["key"] not in keys]


@pytest.mark.parametrize(
    "name",
    [
        name if name == "frozen_frame" else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in defects.DEFECTS
        # Removing one of five samples leaves its files and loses a fifth of the objects. Both are true findings.
        if name not in {*defects.NEED_EVERY_KIND, "missing_file__scene", "unreferenced_file", "objects_removed"}
    ],
)
def test_no_defect_is_new_because_a_sample_is_removed(name, plain, out):
    plant, check, _ = defects.DEFECTS[name]
    audit_steps(plain, out)
    plant(plain)
    audit_steps(plain, out)
    for number in range(3):
        remove_first_sample(plain, number)
    assert (check, "new") not in listed(audit_steps(plain, out), "check", "status")


def test_a_verdict_on_a_whole_scene_is_neither_new_nor_resolved_when_a_sample_is_removed(tmp_path, out):
    def image(number):
        pixels = np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8)
        return tiny.datum("C", file=(f"{number}.png", picture(pixels)), pose={"rotation": {"qw": 1}})

    for first in 0, 1:
        found = audit_steps(tiny.scene(tmp_path / "scene", *([image(n)] for n in range(first, 5))), out)
    assert ("frozen-pose", "known", 3, 4) in listed(found, "check", "status", "count", "previous_count")
    assert ("frozen-pose",) not in listed(found, "check", of="resolved")


def test_a_fault_in_a_calibration_file_stays_known_when_the_file_is_renamed(fresh):
    with defects.calibration(fresh.root) as calibration:
        calibration["extrinsics"][0]["rotation"] = {"qw": 2}
    fresh.audit()
    old = nth_file(fresh.root, "calibration")
    old.rename(old.with_stem("0" * 40))
    scene_file(fresh.root).write_text(scene_file(fresh.root).read_text().replace(old.stem, "0" * 40))
    found = fresh.audit()
    assert ("bad-quaternion", "known") in listed(found, "check", "status") and not found["resolved"]


@pytest.mark.parametrize(
    ("now", "positions"),
    [
        (["a 0.png 0", "c 2.png 2"], [0, NO_SAMPLE, 1]),
        (["a 0.png 0", "c 1.png 1"], [0, 1, NO_SAMPLE]),
        (["a 0.png 0", "c 1.png 2"], [0, NO_SAMPLE, 1]),
        (["y 1.png 10", "z 2.png 20"], [NO_SAMPLE, 0, 1]),
        (["y 0.jpg 1", "z 1.jpg 2"], [NO_SAMPLE, 0, 1]),
        (["x x.jpg 7", "y y.jpg 8", "z z.jpg 9"], [0, 1, 2]),
    ],
    ids=["removed", "overwritten", "files renumbered", "new files and times", "encoded again", "all rewritten"],
)
def test_a_sample_is_recognised_by_whatever_is_left_of_it(now, positions):
    def keys(samples):
        return b"".join(sample_key(content, path, int(time)) for content, path, time in map(str.split, samples))

    renumbering = Renumbering(keys(["a 0.png 0", "b 1.png 1", "c 2.png 2"]), keys(now))
    assert [renumbering.position(old) for old in range(3)] == positions
