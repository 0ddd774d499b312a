"""After `--exclude AUDIT`, no leak that the audit could see is left."""

import io
import json
import random

import numpy as np
import pytest
from PIL import Image

from scenebeam.core.audit.settings import Acceptance, Settings, Tuning
from scenebeam.core.choosing import choose_scenes
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.errors import UsageError
from scenebeam.core.jobs import DgpExportJob
from scenebeam.core.work.run import Run
from scenebeam.pipelines import export
from support import tiny
from support.audits import audit_steps, listed
from support.in_memory import run_graph

LEAKS = ("split-leakage", "near-duplicate-leakage")
NUMBERS = {"train": 0, "val": 1, "test": 2, "train_overfit": 3}
NEW_SPLITS = (
    "It shares content with a later split, so choose new splits: list each `scene` and its `split` in splits.csv, and"
    " give --only splits.csv to the audit and to this command"
)
LENS = {"fx": 64, "fy": 64, "cx": 32, "cy": 32}


def picture(seed, level=0):
    """The same picture at another `level` has other bytes and other values, and looks the same."""
    pixels = np.random.default_rng(seed).integers(0, 240, (16, 16, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    Image.fromarray(pixels + level).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write(root, splits, **scenes):
    """A scene is a list of samples. Each is what its camera shows, or `None` where the camera is too slow."""
    for name, shown in scenes.items():
        samples = [
            []
            if image is None
            else [tiny.datum("cam", file=(f"rgb/cam/{n}.png", image), width=64, height=64, channels=3)]
            for n, image in enumerate(shown)
        ]
        message = json.loads((tiny.scene(root / name, *samples) / "scene.json").read_text())
        for sample in message["samples"]:
            sample["calibration_key"] = "rig"
        tiny.put(root / name / "scene.json", message)
        rig = {"names": ["cam"], "intrinsics": [LENS], "extrinsics": [{"rotation": {"qw": 1}}]}
        tiny.put(root / name / "calibration/rig.json", rig)
    files = {NUMBERS[split]: {"filenames": [f"{name}/scene.json" for name in names]} for split, names in splits.items()}
    tiny.put(root / "scene_dataset.json", {"scene_splits": files})
    return root


def as_list(folder, text):
    (folder / "list.csv").write_text(text.replace(" ", "\n"))
    return str(folder / "list.csv")


def kept(root, out, samples=6, **options):
    scenes = choose_scenes(Source(str(root)), Selection(exclude=str(out), **options)).scenes
    return {(ref.name, "+".join(ref.splits)): ref.choice.taken(range(samples)) for ref in scenes}


def leaks(found, *fields):
    return [row[1:] for row in listed(found, "check", *fields) if row[0] in LEAKS]


def test_every_copy_of_a_drive_leaves_the_earlier_splits(tmp_path, out):
    drive = {name: [picture(n, level) for n in range(2)] for name, level in zip("abvt", (0, 0, 3, 6), strict=True)}
    splits = {"train": "abo", "val": "v", "test": "t"}
    audit_steps(root := write(tmp_path / "data", splits, **drive, o=[picture(9)]), out)
    assert kept(root, out, 1) == {("o", "train"): [0], ("t", "test"): [0]}
    assert choose_scenes(Source(str(root)), Selection(exclude=str(out))).notes[-2:] == [
        "Samples before and after --exclude: train from 5 to 1; val from 2 to 0; test from 2 to 2",
        f"Warning: --exclude leaves the split val empty. {NEW_SPLITS}",
    ]


def test_a_split_whose_every_sample_leaks_ends_the_notes_with_a_warning(tmp_path, out):
    shown = [picture(0), picture(1)]
    audit_steps(root := write(tmp_path / "data", {"train": "a", "val": "v"}, a=shown, v=shown), out)
    notes = choose_scenes(Source(str(root)), Selection(exclude=str(out))).notes
    assert notes[-1] == f"Warning: --exclude leaves the split train empty. {NEW_SPLITS}"


def test_an_accepted_missing_file_stays_in_until_it_is_skipped(tmp_path, out):
    root = write(tmp_path / "data", {"train": "a"}, a=[picture(0), picture(1), picture(2)])
    (root / "a/rgb/cam/1.png").unlink()
    audit_steps(root, out, Settings(accept=[Acceptance("missing-file", "lost")]))
    job = DgpExportJob(source=Source(str(root)), selection=Selection(exclude=str(out)))
    failed = run_graph(export.build, job, Run(out=str(tmp_path / "copy")))
    assert failed.status == 1 and "--on-error skip" in failed.message
    skipped = run_graph(export.build, job, Run(out=str(tmp_path / "copy"), on_error="skip"))
    assert "--exclude does not act on 1 accepted error: missing-file (1)" in skipped.summary
    assert "needs --on-error skip, or an audit without that [[accept]] rule" in skipped.summary
    assert skipped.status == 0 and len(list(tmp_path.glob("copy/*/rgb/cam/*"))) == 2


def test_the_frozen_frames_of_a_slow_camera_go_with_the_first(tmp_path, out):
    same = picture(0)
    root = write(tmp_path / "data", {"train": "t", "val": "v"}, t=[same, None, same, None, same, picture(1)], v=[same])
    assert "duplicate-file" not in dict(listed(audit_steps(root, out), "check", "scene"))
    assert kept(root, out)["t", "train"] == [1, 3, 5]


def test_an_image_of_two_scenes_that_are_each_in_two_splits_stays_in_the_last(tmp_path, out):
    splits = {"train": "ab", "val": "a", "test": "b"}
    audit_steps(root := write(tmp_path / "data", splits, a=[picture(0), picture(1)], b=[picture(0), picture(2)]), out)
    assert kept(root, out, 2) == {("a", "val"): [1], ("b", "test"): [0, 1]}


@pytest.mark.parametrize("is_accepted", [False, True], ids=["known", "accepted"])
def test_a_leak_that_spreads_on_the_training_side_is_new(tmp_path, out, is_accepted):
    scenes = {"a": [picture(0), picture(1)], "b": [picture(2), picture(3)], "v": [picture(0), picture(4)]}
    root = write(tmp_path / "data", {"train": "ab", "val": "v"}, **scenes)
    [(finding,)] = leaks(audit_steps(root, out), "id")
    config = Settings(accept=[Acceptance("split-leakage", "known", finding)] if is_accepted else [])
    assert leaks(audit_steps(root, out, config), "status") == [("accepted" if is_accepted else "known",)]
    assert kept(root, out, 2)["a", "train"] == ([0, 1] if is_accepted else [1])
    tiny.put(root / "b/rgb/cam/1.png", picture(0))
    assert leaks(audit_steps(root, out, config), "id", "status", "object") == [(finding, "new", "b/rgb/cam/1.png")]
    assert kept(root, out, 2) == {("a", "train"): [1], ("b", "train"): [0], ("v", "val"): [0, 1]}


@pytest.mark.parametrize(
    ("fixed", "level"),
    [("a/rgb/cam/0.png", 0), ("v/rgb/cam/0.png", 0), ("t/rgb/cam/0.png", 0), ("a/rgb/cam/0.png", 2)],
    ids=["in train", "in val", "a frozen frame", "a lookalike"],
)
def test_fixing_the_first_copy_does_not_make_the_rest_of_a_leak_new(tmp_path, out, fixed, level):
    scenes = {"a": [picture(0), picture(1)], "v": [picture(0, level), picture(1, 3) if level else picture(2)]}
    scenes |= {"t": [picture(3)]} if level else {"v": [*scenes["v"], picture(0)], "t": [picture(0), None, picture(0)]}
    root = write(tmp_path / "data", {"train": "a", "val": "v", "test": "t"}, **scenes)
    audit_steps(root, out)
    tiny.put(root / fixed, picture(9))
    assert set(leaks(audit_steps(root, out), "status")) == {("known",)}


def test_samples_that_a_list_leaves_out_are_no_context_if_they_look_like_another_splits(tmp_path, out):
    scenes = {name: [picture(seed, level) for seed in range(3)] for name, level in (("a", 0), ("v", 3))}
    root = write(tmp_path / "data", {"train": "ab", "val": "v"}, **scenes, b=[picture(8), picture(9)])
    only = as_list(tmp_path, "scene,sample a,1 b,1 v,2")
    assert leaks(audit_steps(root, out, selection=Selection(only=only)), "scene") == []
    refs = choose_scenes(Source(str(root)), Selection(only=only, exclude=str(out))).scenes
    assert {ref.name: list(ref.choice.excluded) for ref in refs} == {"a": [0, 2], "b": [], "v": [0, 1]}


def test_leaks_that_are_warnings_are_named_and_as_errors_all_go(tmp_path, out):
    """Both val scenes overlap the train scene, which starts last."""
    scenes = {name: [picture(10 * n + k) for k in range(3)] for n, name in enumerate("vwa")}
    root = write(tmp_path / "data", {"train": "a", "val": "vw"}, **scenes)
    for n, name in enumerate(scenes):
        text = (file := root / name / "scene.json").read_text().replace(".027901Z", f".{n}Z")
        tiny.put(file, json.loads(text) | {"log": "drive"})
    audit_steps(root, out)
    notes = choose_scenes(Source(str(root)), Selection(exclude=str(out))).notes
    assert "--exclude leaves in the leaks that are not errors: log-leakage (2)" in notes
    audit_steps(root, out, Settings({"log-leakage": Tuning(severity="error")}))
    assert kept(root, out, 3) == {("a", "train"): [0, 1, 2]}


def test_a_list_needs_an_audit_of_its_own_splits(tmp_path, out):
    scenes = {"a": [picture(0), picture(1)], "b": [picture(2), picture(3), picture(0), picture(4)], "c": [picture(5)]}
    root = write(tmp_path / "data", {"train": "abc"}, **scenes)
    only = as_list(tmp_path, "scene,sample,split a,,train b,0,train b,2,val b,3,val")
    assert leaks(audit_steps(root, out), "scene") == []
    with pytest.raises(UsageError, match=r"saw other splits or samples of 1 scene: b.*with --only"):
        kept(root, out, only=only)

    found = audit_steps(root, out := tmp_path / "of-the-list", selection=Selection(only=only))
    assert (leaks(found, "scene", "sample"), found["scenes"]["total"]) == ([("b", 2)], 2)
    assert kept(root, out, 4, only=only) == {("a", "train"): [1, 2, 3], ("b", "train"): [0], ("b", "val"): [2, 3]}
    as_list(tmp_path, "scene,sample,split a,,train b,1,train")
    with pytest.raises(UsageError, match="saw other splits or samples"):
        kept(root, out, only=only)


def test_a_sample_that_the_list_leaves_out_is_no_error_but_is_barred_from_context(tmp_path, out):
    root = write(tmp_path / "data", {"train": "a", "val": "v"}, a=[picture(0), picture(1)], v=[picture(0)])
    only = as_list(tmp_path, "scene,sample a,1 v,")
    assert leaks(audit_steps(root, out, selection=Selection(only=only)), "scene") == []
    assert choose_scenes(Source(str(root)), Selection(only=only, exclude=str(out))).scenes[0].choice.bars(0)


def test_a_drive_that_is_split_where_the_car_stands_is_reported_as_that(tmp_path, out):
    root = write(tmp_path / "data", {"train": "a"}, a=[picture(0, level) for level in range(4)])
    only = as_list(tmp_path, "scene,sample,split a,,train a,2,val a,3,val")
    [(message,)] = leaks(audit_steps(root, out, selection=Selection(only=only)), "message")
    assert "recorded 1 s apart, so the vehicle probably stood still" in message
    assert kept(root, out, 4, only=only) == {("a", "val"): [2, 3]}


def test_a_leaking_agent_group_is_blamed_on_the_agents_json(tmp_path, out):
    root = write(tmp_path / "data", {"train": "a", "val": "v"}, a=[picture(0)], v=[picture(1)])
    tiny.put(root / "a/agents_0a.json", {})
    tiny.put(root / "agents.json", {"agents_splits": {n: {"filenames": ["a/agents_0a.json"]} for n in (0, 1)}})
    expected = [("agents.json", "The agent file is in train and val in agents.json")]
    assert leaks(audit_steps(root, out), "path", "message") == expected
    assert "The splits are listed in" not in (out / "report.html").read_text()


@pytest.mark.parametrize("changed", ["pool/image.png", "v/rgb/cam/0.png", "scene_dataset.json"])
def test_an_audit_is_out_of_date_when_any_file_that_it_read_has_changed(tmp_path, out, changed):
    root = write(tmp_path / "data", {"train": "a", "val": "v"}, a=[picture(0), picture(1)], v=[picture(2)])
    scene = root / "a/scene.json"
    scene.write_text(scene.read_text().replace("rgb/cam/1.png", "../pool/image.png"))
    for path in "pool/image.png", "a/point_cloud/stray", "a/bounding_box_2d/stray":  # The folder looks complete.
        tiny.put(root / path, picture(3))
    audit_steps(root, out)
    assert kept(root, out, 2, splits="train") == {("a", "train"): [0, 1]}
    (root / changed).write_bytes((root / changed).read_bytes() + b" ")
    with pytest.raises(UsageError, match=r"out of date: 1 (file|scene) changed since"):
        kept(root, out, splits="train")


def random_case(chance, folder):
    """Scenes that share pictures in every way, and the options of an audit and of an export."""
    scenes = {}
    for number, name in enumerate("abcde"):
        shown, is_slow, level = [], chance.random() < 0.3, chance.choice([0, 0, 0, 0, number])
        for position in range(6):
            seed = chance.randrange(4) if chance.random() < 0.25 else 100 + 10 * number + position
            images = [image for image in shown if image]
            image = images[-1] if images and chance.random() < 0.25 else picture(seed, level)
            shown.append(None if is_slow and position % 2 else image)
        scenes[name] = shown
    splits = {split: [] for split in NUMBERS}
    for name in scenes:
        for split in chance.sample(sorted(NUMBERS), chance.choice([1, 1, 2])):
            splits[split].append(name)
    root, only = write(folder / "data", splits, **scenes), None
    if chance.random() < 0.6:
        rows = ["scene,sample,split"]
        for name in chance.sample(sorted(scenes), 4):
            if chance.random() < 0.5:
                rows.append(f"{name},,{chance.choice(['', 'train', 'val'])}")
            else:
                rows += [f"{name},{n},{chance.choice(['train', 'val', 'test'])}" for n in chance.sample(range(6), 4)]
        only = as_list(folder, " ".join(rows))
    return root, only, chance.choice([1, 1, 2])


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 20))])
def test_a_dataset_that_is_exported_with_an_audit_passes_a_new_audit(tmp_path, out, seed):
    root, only, every = random_case(random.Random(seed), tmp_path)
    audit_steps(root, out, selection=Selection(only=only))
    job = DgpExportJob(source=Source(str(root)), selection=Selection(only=only, exclude=str(out), every=every))
    clean = tmp_path / "clean"
    assert run_graph(export.build, job, Run(out=str(clean))).status == 0
    again = audit_steps(clean, tmp_path / "again")
    assert [row for row in listed(again, "severity", "check", "message") if row[0] == "error"] == []

    # The audit is not its own judge here: a picture is told by its pixels, whatever their level.
    sides = {}
    for number, split in json.loads(next(clean.glob("scene_dataset*.json")).read_text())["scene_splits"].items():
        for image in (image for file in split["filenames"] for image in (clean / file).parent.glob("rgb/*/*")):
            pixels = np.asarray(Image.open(image))
            sides.setdefault((pixels - pixels.min()).tobytes(), set()).add(int(number) % 3)
    assert {len(found) for found in sides.values()} == {1}
