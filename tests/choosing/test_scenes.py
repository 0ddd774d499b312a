"""Which samples a selection comes to, without running a job."""

import pickle
import random
import shutil

import pytest

from scenebeam.core.audit.settings import Acceptance, Settings
from scenebeam.core.choosing import ChosenScenes, choose_scenes
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.errors import UsageError
from scenebeam.core.model.choice import Choice, Positions, SampleSplits
from support import datasets, defects, planting
from support.audits import audit_steps

ALL = [0, 1, 2, 3, 4]


def chosen(dataset, **options):
    """Text stands for a list with those lines."""
    for name in {"only", "exclude"} & options.keys():
        if isinstance(options[name], str):
            (dataset.parent / f"{name}.csv").write_text(options[name].replace(" ", "\n"))
            options[name] = dataset.parent / f"{name}.csv"
    return choose_scenes(Source(str(dataset)), Selection(**options))


def taken(dataset, **options):
    scenes = chosen(dataset, **options).scenes
    return {(ref.name[-1], "+".join(ref.splits)): ref.choice.taken(range(5)) for ref in scenes}


def test_the_three_options_combine_and_exclude_wins(plain):
    only = "scene,sample scene_000, scene_001, scene_002,1 scene_002,2 scene_002,4"
    found = taken(plain, only=only, exclude="scene,sample scene_000,2 scene_001, scene_002,4", every=2)
    assert found == {("0", "train"): [0, 4], ("2", "val"): [2]}


def test_a_split_column_moves_scenes_and_samples(plain):
    only = "scene,sample,split scene_000,,test scene_001,, scene_001,3,VAL"
    only += " scene_002,0,train scene_002,0,train_overfit scene_002,1,"
    assert taken(plain, only=only) == {
        ("0", "test"): ALL,
        ("1", "train"): [0, 1, 2, 4],
        ("1", "val"): [3],
        ("2", "train+train_overfit"): [0],
        ("2", "val"): [1],
    }
    parts = [ref.choice for ref in chosen(plain, only=only).scenes if ref.name == "scene_001"]
    assert [part.stretches(5) for part in parts] == [[("", [0, 1, 2]), ("_from_4", [4])], [("_from_3", [3])]]


def test_work_is_sized_by_the_chosen_samples(plain):
    def size(**options):
        source = ChosenScenes(source=Source(str(plain)), selection=Selection(**options))
        return sum(amount.size for ref in source.with_listings(source.find(), "") for amount in ref.listing.amounts)

    assert size(every=3) == pytest.approx(size() * 2 / 5, rel=0.01)


def test_only_an_excluded_sample_ends_a_stretch():
    choice = Choice(excluded=Positions.of([0, 5]), every=2)
    assert choice.stretches(9) == [("", [2, 4]), ("_from_6", [6, 8])]


@pytest.mark.parametrize(
    ("samples", "every", "expected"),
    [
        ([1, 2, 50, 51], 1, [[1, 2], [50, 51]]),
        ([0, 5, 10, 20, 31, 36], 1, [[0, 5, 10, 20], [31, 36]]),
        ([*range(11), 40, 41], 5, [[0, 5, 10], [40]]),
    ],
)
def test_a_gap_of_over_twice_a_lists_usual_step_ends_a_stretch(plain, samples, every, expected):
    (ref,) = chosen(plain, only="scene,sample " + " ".join(f"scene_000,{n}" for n in samples), every=every).scenes
    assert [stretch.positions for stretch in ref.choice.stretches(60)] == expected


def test_the_summary_names_ignored_columns_and_a_split_that_is_now_empty(plain):
    assert chosen(plain, exclude="scene,Frame,split scene_002,1,val").notes == [
        "Nothing is left of 1 scene: scene_002",
        "--exclude ignores 2 columns of its list: Frame, split. It has no column `sample`, so each row stands for a"
        " whole scene",
        "Samples before and after --exclude: train from 10 to 10; val from 5 to 0",
        "Warning: --exclude leaves the split val empty",
    ]
    assert chosen(plain, only="scene,sample,why scene_000,1,").notes[0] == "--only ignores 1 column of its list: why"


def test_an_excluded_sample_that_does_not_exist_is_not_counted(plain):
    assert chosen(plain, exclude="scene,sample scene_000,4 scene_000,5 scene_001,1999999").notes[:2] == [
        "--exclude leaves out 1 sample of 1 scene: scene_000",
        "--exclude lists 2 samples past the end of scene_000, scene_001",
    ]


def test_one_division_is_within_another_if_each_of_its_samples_is():
    chance, splits = random.Random(0), [("train",), ("val",), ("train", "val")]

    def division():
        owners = [chance.choice([None, None, *splits]) for _ in range(2)]
        named = ((key, Positions.of(n for n, owner in enumerate(owners) if owner == key)) for key in splits)
        return SampleSplits(chance.choice([(), *splits]), tuple(item for item in named if item[1]))

    for one, other in ((division(), division()) for _ in range(500)):
        assert one.is_within(other) == all(set(one.of(n)) <= set(other.of(n)) for n in range(3))


def test_positions_are_sets_whose_size_does_not_depend_on_their_values():
    chance = random.Random(0)
    for _ in range(200):
        first, second = ({*chance.sample(range(12), chance.randrange(12))} for _ in range(2))
        one, other = Positions.of(first), Positions.of(second)
        results = one & other, one - other, Positions.union([one, other])
        assert results == tuple(map(Positions.of, (first & second, first - second, first | second)))
        assert (list(one), len(one), {n for n in range(-1, 13) if n in one}) == (sorted(first), len(first), first)
        assert one.count_multiples(3) == sum(n % 3 == 0 for n in first)
    assert len(pickle.dumps(Positions.of([3, 1_999_999]))) < 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": "scene,split scene_000,validation"}, "'validation'; DGP's are train, val, test, train_overfit"),
        ({"only": "scene"}, "no sample is left"),
        ({"only": "scene_002", "splits": ["train"]}, "--split or --limit leaves out 1 listed scene: scene_002"),
        (
            {"only": "scene,sample,split scene_000,0,train scene_000,0,val scene_000,1,val"},
            "some samples of scene_000 in train and val, such as sample 0, and others in val",
        ),
        ({"every": 0}, "at least 1"),
    ],
)
def test_a_choice_that_cannot_be_meant_is_refused(plain, options, cause):
    with pytest.raises(UsageError, match=cause):
        chosen(plain, **options)


@pytest.mark.parametrize(
    ("plants", "expected"),
    [
        ("unknown_class split_leakage", {("0", "val"): [0, 1, 3, 4], ("1", "train"): ALL, ("2", "val"): ALL}),
        ("split_leakage__by_content", {("0", "train"): [0, 1, 3, 4], ("1", "train"): ALL, ("2", "val"): ALL}),
        ("missing_file__scene", {("1", "train"): ALL, ("2", "val"): ALL}),
    ],
)
def test_an_audit_takes_out_its_errors_and_what_leaks_leaves_train(plain, out, plants, expected):
    for name in plants.split():
        getattr(defects, name)(plain)
    audit_steps(plain, out)
    assert taken(plain, exclude=out) == expected


def test_parts_of_a_leaking_scene_that_are_left_in_one_split_are_one_part(plain, out):
    defects.split_leakage(plain)
    audit_steps(plain, out)
    only = "scene,sample,split scene_000,0, scene_000,1,val scene_000,2,train"
    (ref,) = chosen(plain, only=only, exclude=out).scenes
    assert (ref.splits, ref.choice.taken(ALL), ref.choice.bars(2)) == (("val",), [0, 1], True)


def test_a_drive_that_was_encoded_again_leaves_train(plain, out):
    planting.import_again(plain / "scene_002", plain / "again")
    planting.set_splits(plain, train=["scene_000", "again"], val=["scene_002"])
    audit_steps(plain, out)
    found = chosen(plain, exclude=out)
    assert [ref.name for ref in found.scenes] == ["scene_000", "scene_002"]
    assert any("near-duplicate-leakage (1)" in note for note in found.notes)


def test_a_leaked_frame_takes_its_frozen_repeats_along(plain, out):
    defects.split_leakage__by_content(plain)
    shutil.copy(defects.image(plain, 2), defects.image(plain, 3))
    audit_steps(plain, out)
    assert taken(plain, exclude=out)["0", "train"] == [0, 1, 4]


def test_an_accepted_error_stays_and_one_outside_the_scenes_is_named(plain, out):
    defects.unknown_class(plain)
    with datasets.editing(plain / datasets.INDEX) as index:
        index["scene_splits"]["0"]["filenames"].append("../elsewhere/scene.json")
    audit_steps(plain, out, Settings(accept=(Acceptance("unknown-class", "known"),)))
    found = chosen(plain, exclude=out)
    assert [ref.choice for ref in found.scenes] == [Choice()] * 3
    assert "cannot fix 1 error" in found.notes[0]
    assert "outside-path" in found.notes[1]


def test_an_audit_of_other_data_is_refused(plain, pristine, out):
    defects.missing_calibration(plain)
    audit_steps(plain, out, selection=Selection(splits=["train"]))
    with pytest.raises(UsageError, match="of another dataset"):
        chosen(pristine, exclude=out)
    with pytest.raises(UsageError, match="holds no audit"):
        chosen(plain, exclude=pristine)
    with pytest.raises(UsageError, match="1 scene that it did not look at: scene_002"):
        chosen(plain, exclude=out)
    assert any("left out 1 scene" in note for note in chosen(plain, exclude=out, splits=["train"]).notes)

    defects.image(plain).write_bytes(b"")
    with pytest.raises(UsageError, match="out of date: 1 scene changed since: scene_000"):
        chosen(plain, exclude=out, splits=["train"])
    defects.split_leakage(plain)
    with pytest.raises(UsageError, match="out of date: 1 scene joined or left a split"):
        chosen(plain, exclude=out, splits=["train"])


def test_an_audit_and_lists_are_excluded_together(plain, out, tmp_path):
    defects.image(plain).unlink()
    defects.split_leakage(plain)
    audit_steps(plain, out)
    (samples := tmp_path / "samples.csv").write_text("scene,sample\nscene_000,4\nscene_002,0\n")
    (scenes := tmp_path / "scenes.csv").write_text("scene_001\n")
    found = chosen(plain, exclude=(samples, out, scenes)).scenes
    assert {(ref.name, ref.splits): ref.choice.taken(ALL) for ref in found} == {
        ("scene_000", ("val",)): [0, 1, 3],
        ("scene_002", ("val",)): [1, 2, 3, 4],
    }
