"""No verdict that is not true: selections, what is held back, acceptances, drift that stands, and history."""

import gzip
import hashlib
import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from scenebeam.core.audit.history import CommittedAudit
from scenebeam.core.audit.settings import Acceptance, Settings
from scenebeam.core.dgp.selection import Selection
from scenebeam.core.work.run import Run
from support import datasets, defects, tiny
from support.audits import NAMES_ASIDE, audit, audit_steps, document, lacking, listed
from support.datasets import INDEX
from support.encode import npz, picture
from support.jobs import rows, scenebeam

CLOUD = ("c.npz", npz(data=np.eye(3)))


def news(found):
    return listed(found, "check", "status")


def of_check(found, check, *fields):
    return [row[1:] for row in listed(found, "check", *fields) if row[0] == check]


def accepting(*rules):
    return Settings(NAMES_ASIDE.checks, list(rules))


def test_a_selected_split_still_leaks_and_every_document_states_the_selection(plain, out):
    defects.split_leakage(plain)
    ran = scenebeam("audit", plain, "-o", out, "--split", "val", expect=1)
    assert listed(document(out), "check", "scene", "value") == [("split-leakage", "scene_000", "train, val")]
    selection = document(out)["selection"]
    of_two_splits = {"class-absent", "near-duplicate-leakage", "log-leakage", "place-leakage"}
    assert selection["options"] == "--split val" and of_two_splits <= selection["not_run"].keys()
    assert "split-leakage" in selection["partly_run"]
    for text in ran.out, (out / "summary.md").read_text(), (out / "report.html").read_text():
        text = text.replace("`", "").replace("<code>", "")
        assert "Audited only what is chosen by --split val" in text and re.search(
            "Not run: [a-z, -]*class-absent", text
        )


@pytest.mark.parametrize(
    ("chosen", "not_run", "run"),
    [
        ({"sensors": ["lidar"]}, {"black-image", "box-outside-image", "pixel-drift"}, {"empty-cloud", "point-count"}),
        ({"annotations": []}, {"degenerate-box", "track-teleport", "class-drift", "label-size"}, {"black-image"}),
    ],
)
def test_checks_that_a_selection_leaves_nothing_for_have_not_passed(chosen, not_run, run, plain, out):
    named = audit_steps(plain, out, selection=Selection(**chosen))["selection"]["not_run"].keys()
    assert not_run <= named and not run & named
    assert f"{len(named)} did not run" in (out / "report.html").read_text()
    skipped = {case.get("name") for case in ElementTree.parse(out / "junit.xml").iterfind(".//testcase[skipped]")}
    assert skipped >= named


def unknown_class_in(root, position):
    with defects.boxes(root, position=position) as (boxes, place):
        boxes.append({**boxes[0], "class_id": 99, "instance_id": 0, "box": tiny.box(0, at=(90, 0, 0))["box"]})
        boxes[-1]["num_points"] = 0
    return place["path"]


@pytest.mark.parametrize(
    ("check", "plant", "hiding"),
    [
        ("unknown-class", lambda root: unknown_class_in(root, 2), lambda root, path: path),
        ("unknown-class", lambda root: unknown_class_in(root, 2), lambda root, _: datasets.nth_file(root, "ontology")),
        ("black-image", lambda root: defects.black_image(root)["path"], lambda root, path: path),
        ("frozen-frame", defects.frozen_frame, lambda root, _: defects.image(root, 1)),
        ("duplicate-file", defects.duplicate_file, lambda root, _: defects.image(root)),
    ],
    ids=["its labels", "their ontology", "its image", "the frame before", "the original"],
)
def test_a_finding_behind_an_unreadable_file_is_held_back_and_returns_as_known(check, plant, hiding, fresh):
    path = hiding(fresh.root, plant(fresh.root))
    assert news(fresh.audit()) == [(check, "new")]
    whole = path.read_bytes()
    for spoil in lambda: path.write_bytes(whole[:40]), path.unlink:
        spoil()
        found = fresh.audit()
        assert listed(found, "check", of="held") == [(check,)]
        assert (check,) not in listed(found, "check", of="resolved")
    assert "1 not rechecked" in (fresh.out / "summary.md").read_text()
    path.write_bytes(whole)
    assert news(fresh.audit()) == [(check, "known")]


def test_only_what_a_new_gap_hides_is_held_back(fresh):
    defects.cloud(fresh.root).unlink()  # The labels of this frame are read all the same.
    sound = {n: datasets.nth_file(fresh.root, "bounding_box_3d/LIDAR", n).read_bytes() for n in (1, 2)}
    paths = {n: unknown_class_in(fresh.root, n) for n in (1, 2, 3, 4)}
    fresh.audit()
    for n, data in sound.items():
        paths[n].write_bytes(data)
    whole = paths[3].read_bytes()
    paths[3].write_bytes(whole[:40])
    found = fresh.audit()
    assert [listed(found, "sample", "count", of=part) for part in ("held", "resolved")] == [[(3, 1)], [(1, 2)]]
    paths[3].write_bytes(whole)
    assert of_check(fresh.audit(), "unknown-class", "status", "count") == [("known", 2)]


@pytest.mark.parametrize("first", [[1], range(20)], ids=["listed", "past its examples"])
def test_a_rule_by_id_covers_what_was_there_and_a_rule_by_place_its_place(first, tmp_path, out):
    def run(missing, *rules):
        found = audit_steps(lacking(tmp_path / "scene", missing), out, accepting(*rules))
        return of_check(found, "missing-file", "status")[0][0], found["status"]

    run(first)
    ((id_,),) = of_check(document(out), "missing-file", "id")
    assert run(first, Acceptance("missing-file", "Lost", id_)) == ("accepted", 0)
    more, reworded = [*first, *range(30, 37)], Acceptance("missing-file", "Lost in May", id_)
    assert [run(more, reworded), run(more, reworded)] == [("new", 1), ("known", 1)]
    everything = CommittedAudit(str(out)).occurrences()
    judged = [(item.sample, reason) for found, item, reason in everything if found.severity == "error"]
    assert judged == [(n, "Lost in May" if n in first else None) for n in more]
    assert run(first, reworded) == run(more, Acceptance("missing-file", "Lost", sensor="f")) == ("accepted", 0)


def test_occurrences_are_read_back_once_whatever_their_splits(fresh):
    defects.split_leakage(fresh.root)
    for position in 3, 1:  # A deletion shifts the positions after it.
        defects.image(fresh.root, position).unlink()
    fresh.audit(accepting(Acceptance("missing-file", "Lost", sample=3)))
    judged = CommittedAudit(str(fresh.out)).occurrences()
    assert sorted((found.check, found.scene, item.sample, reason) for found, item, reason in judged) == [
        ("missing-file", "scene_000", 1, None),
        ("missing-file", "scene_000", 3, "Lost"),
        ("split-leakage", "scene_000", None, None),
    ]


def test_occurrences_from_a_scene_and_from_the_whole_dataset_are_all_read_back(tmp_path, out):
    """A car has a fixed range of sizes, and a cone is compared with the dataset's other cones."""
    names = {"items": [{"id": n, "name": name, "isthing": True} for n, name in enumerate(["vehicle.car", "cone"])]}
    cones = [tiny.box(n, 1, (9 * n, 0, 0), (0.3, 0.3, 50 if n == 2 else 0.7)) for n in range(2, 7)]
    labels = tiny.boxes("b.json", tiny.box(1, 0, size=(0.4, 0.2, 0.2)), *cones)
    audit_steps(tiny.scene(tmp_path / "scene", [tiny.datum("L", "point_cloud", CLOUD, labels)], ontology=names), out)
    assert of_check(document(out), "box-size", "count") == [(2,)]
    judged = CommittedAudit(str(out)).occurrences()
    assert sorted(item.object for found, item, _ in judged if found.check == "box-size") == ["1", "2"]


def test_a_rule_that_matches_nothing_is_a_note(fresh):
    defects.missing_file(fresh.root)
    rules = accepting(*(Acceptance("missing-file", "Lost", scene=scene) for scene in ("scene_000", "scene_00")))
    found = fresh.audit(rules)
    assert (listed(found, "check", "severity", "status"), found["status"]) == (
        [("unused-acceptance", "info", "new"), ("missing-file", "error", "accepted")],
        0,
    )
    assert found["findings"][0]["message"].endswith("check = missing-file, scene = scene_00")
    assert news(again := fresh.audit(rules))[0] == ("unused-acceptance", "known") and not again["resolved"]


def fleet(root, *trucks):
    """A scene of 40 vehicles for each number, which says how many of them are trucks."""
    classes = {"items": [{"id": 1, "name": "Car", "isthing": True}, {"id": 2, "name": "Truck", "isthing": True}]}
    for number, share in enumerate(trucks):
        labels = tiny.boxes("b.json", *(tiny.box(n + 1, 1 + (n < share), (9 * n, 0, 0)) for n in range(40)))
        tiny.scene(root / f"s{number}", [tiny.datum("L", "point_cloud", CLOUD, labels)], ontology=classes)
    paths = [f"s{number}/scene.json" for number in range(len(trucks))]
    tiny.put(root / INDEX, {"scene_splits": {"0": {"filenames": paths}}})
    return root


def test_drift_stands_until_it_is_mended_or_accepted(tmp_path, out):
    def run(trucks, **settings):
        found = audit_steps(fleet(tmp_path / "data", trucks), out, **settings)
        return of_check(found, "class-drift", "status"), listed(found, "check", of="resolved")

    assert [run(n) for n in (20, 0, 0, 20)] == [
        ([], []),
        ([("new",)], []),
        ([("known",)], []),
        ([], [("class-drift",)]),
    ]
    assert run(0) == ([("new",)], [])
    assert of_check(audit(tmp_path / "data", out, "--accept-drift", expect=1), "class-drift", "status") == [
        ("accepted",)
    ]
    assert [run(0), run(20)] == [([], []), ([("new",)], [])]
    assert "--baseline" in scenebeam("audit", out, "-o", out, "--accept-drift", "--baseline", out, expect=2).err


@pytest.mark.parametrize(("added", "statuses"), [(19, [None] * 5), (13, [None, None, "new", "known", "known"])])
def test_growth_raises_drift_only_once_it_adds_up_and_then_only_once(added, statuses, tmp_path, out):
    """With 13 in each new scene, trucks go from 50% to 41%, 38%, 37% and 36%."""
    nights = (audit_steps(fleet(tmp_path / "data", 20, *[added] * night), out) for night in range(5))
    assert [dict(news(found)).get("class-drift") for found in nights] == statuses


@pytest.mark.parametrize(
    ("check", "edit", "chosen"),
    [
        ("scenes-removed", defects.scenes_removed, {}),
        ("scenes-removed", lambda root: tiny.put(root / INDEX, without_val(root)), {}),
        ("split-changed", defects.split_changed, {"splits": ["val"]}),
        ("training-id-drift", defects.training_id_drift, {"annotations": ["bounding_box_3d"]}),
    ],
)
def test_a_change_of_scenes_or_ids_stands_like_drift(check, edit, chosen, plain, out):
    def run(**settings):
        return of_check(audit_steps(plain, out, selection=Selection(**chosen), **settings), check, "status")

    run()
    edit(plain)
    assert [run(), run(), run(accept_drift=True), run()] == [[("new",)], [("known",)], [("accepted",)], []]


def without_val(root):
    index = json.loads((root / INDEX).read_text())
    del index["scene_splits"]["1"]
    return index


def test_a_damaged_index_neither_mends_drift_nor_moves_scenes(shared_audit):
    def run():
        return audit_steps(index, shared.out, run=shared.new_run())

    shared = shared_audit.reset(with_history=True)
    index = shared.root / INDEX
    defects.split_changed(shared.root)
    run()
    whole = index.read_bytes()
    defects.damaged_file__index(shared.root)
    found = run()
    assert (news(found), found["resolved"]) == ([("damaged-file", "new")], [])
    index.write_bytes(whole)
    assert news(run()) == [("split-changed", "known")]


def as_version_1(out):
    """Version 1 had a sum of hashes in place of the marks, and none of the later fields."""
    state = json.loads(gzip.decompress((path := max((out / "state").iterdir())).read_bytes()))
    kept = {key: state[key] for key in ("run", "number", "time", "binding", "scenes", "first_seen", "trend")}
    places = dict.fromkeys((found["id"] for found in state["findings"]), 0)
    for row in rows(out, "occurrences"):
        place = (
            -1 if row["sample"] is None else row["sample"],
            *(row[key] or "" for key in ("sensor", "path", "object")),
        )
        places[row["finding"]] += int(hashlib.sha256(ascii(place).encode()).hexdigest()[:12], 16)
    findings = [{**found, "marks": "", "places": places[found["id"]] % 2**48} for found in state["findings"]]
    path.write_bytes(gzip.compress(json.dumps({**kept, "format_version": 1, "findings": findings}).encode()))
    return state["run"]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_large_finding_is_new_exactly_when_it_spreads(is_old, tmp_path, out):
    scene = lacking(tmp_path / "scene", range(600), 602)
    audit_steps(scene, out)
    for mended, lost, status in (range(3), [], "known"), (range(3, 9), [601], "new"):
        if is_old:
            as_version_1(out)
        for number in mended:
            (scene / f"{number}.bin").write_bytes(b"x")
        for number in lost:
            (scene / f"{number}.bin").unlink()
        assert of_check(audit_steps(scene, out), "missing-file", "status") == [(status,)]


@pytest.mark.parametrize(("is_finished", "status"), [(True, "known"), (False, "new")])
def test_a_killed_run_of_version_1_has_told_nobody(is_finished, status, tmp_path, out):
    audit_steps(scene := lacking(tmp_path / "scene", [0], 1), out)
    run = as_version_1(out)
    tiny.put(out / "_status.json", {"run": run, "status": 1, "finished": run if is_finished else ""})
    assert of_check(audit_steps(scene, out), "missing-file", "status") == [(status,)]


class Killed(BaseException):
    pass


def test_a_run_counts_only_once_its_verdict_is_told(tmp_path, out, monkeypatch):
    def killed(*_):
        assert json.loads((out / "_status.json").read_text())["status"] == 1
        raise Killed

    command = "audit", lacking(tmp_path / "scene", [0], 1), "-o", out, "--fail-on", "new"
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("scenebeam.runners.launch.report", killed)
        scenebeam(*command)
    assert "new error missing-file" in scenebeam(*command, expect=1).out
    assert [path.suffix for path in (out / "state").iterdir()] == [".gz"]
    assert "nothing new" in scenebeam(*command).out


@pytest.mark.parametrize("loss", ["_status.json", "manifest.json", "_work"])
def test_history_needs_only_its_state(loss, tmp_path, out):
    scene = lacking(tmp_path / "scene", [0], 1)
    audit_steps(scene, out)
    audit_steps(scene, out)
    {
        "_status.json": lambda path: path.unlink(),
        "manifest.json": lambda path: path.write_bytes(b""),
        "_work": shutil.rmtree,
    }[loss](out / loss)
    found = audit_steps(scene, out, run=Run(out=str(out), full=True))
    assert (found["run"]["number"], of_check(found, "missing-file", "status")) == (3, [("known",)])
    audit_steps(scene, out)
    assert [len(list((out / folder).iterdir())) for folder in ("runs", "state")] == [4, 2]
    scenebeam("verify", out)


def test_a_newer_dataset_json_is_a_note_and_continues_the_history(fresh):
    defects.missing_file(fresh.root)
    newer = shutil.copy(fresh.root / INDEX, fresh.root / "scene_dataset_v1.10.json")
    found = audit_steps(fresh.root / INDEX, fresh.out, run=fresh.new_run())
    assert of_check(found, "newer-dataset", "severity", "path") == [("info", newer.name)]
    assert news(audit_steps(newer, fresh.out, run=fresh.new_run())) == [("missing-file", "known")]


def test_a_frame_is_frozen_by_its_pixels_and_not_by_their_moments_or_its_bytes(tmp_path, out):
    pixels = np.random.default_rng(0).integers(0, 256, (24, 320, 3), np.uint8)
    rolled = np.roll(pixels, 100, axis=1)
    files = [("0.png", picture(pixels)), ("1.png", picture(rolled)), ("2.bmp", picture(rolled, "BMP"))]
    found = audit_steps(tiny.scene(tmp_path / "scene", *([tiny.datum("C", file=file)] for file in files)), out)
    assert of_check(found, "frozen-frame", "sample", "count") == [(2, 1)]


@pytest.mark.parametrize("is_3d", [True, False])
def test_a_pile_of_boxes_gives_an_occurrence_for_each_but_the_first(is_3d, tmp_path, out):
    flats = [{"instance_id": n + 1, "box": {"w": 30, "h": 30}} for n in range(1000)]
    labels = (
        tiny.boxes("b.json", *(tiny.box(n + 1) for n in range(1000)))
        if is_3d
        else {0: ("b.json", {"annotations": flats})}
    )
    audit_steps(tiny.scene(tmp_path / "scene", [tiny.datum("L", "point_cloud", CLOUD, labels)]), out)
    found = rows(out, "occurrences", "object::int as id", "check_id = 'duplicate-object'")
    assert [row["id"] for row in found] == list(range(2, 1001))


def test_boxes_without_ids_are_no_track_and_no_object(tmp_path, out):
    def sample(n, *boxes):
        labels = tiny.boxes(f"{n}.json", *boxes)
        return [tiny.datum("L", "point_cloud", CLOUD, labels, pose={"rotation": {"qw": 1}})]

    first, second = (
        sample(0, tiny.box(0), tiny.box(0, at=(30, 0, 0))),
        sample(1, tiny.box(0, 9, (500, 0, 0), (1, 1, 0))),
    )
    found = audit_steps(tiny.scene(tmp_path / "scene", first, second), out)
    assert not {"repeated-instance", "track-teleport", "track-class-change"} & dict(news(found)).keys()
    assert of_check(found, "degenerate-box", "object", "message") == [(None, "Person without an id is 1 x 1 x 0 m")]
