from scenebeam.core.tables.listed import dataset_card
from scenebeam.core.work.manifest import File


def shard(table, split, rows, extension="parquet"):
    return File(f"{table}/{split}-01234567-0123456789abcdef.{extension}", rows, 100, "")


def test_the_card_lists_the_splits_that_have_rows_and_the_records_are_the_default():
    files = [shard("calibrations", "val", 1), shard("left_out", "train", 0), File("features.json", 0, 1, "")]
    files += [shard("frames", "train", 1200), shard("frames", "train_overfit", 2), shard("frames", "val", 0)]
    _, header, text = dataset_card("frames", files).decode().split("---\n", 2)
    assert header.partition("configs:\n")[2].splitlines() == [
        "- config_name: frames",
        "  default: true",
        "  data_files:",
        "  - split: train",
        "    path: frames/train-*.parquet",
        "  - split: train_overfit",
        "    path: frames/train_overfit-*.parquet",
        "- config_name: calibrations",
        "  data_files:",
        "  - split: val",
        "    path: calibrations/val-*.parquet",
    ]
    assert "| `frames` | 1,200 in `train`, 2 in `train_overfit` |" in text


def test_for_tfrecord_the_default_is_the_list_of_records():
    card = dataset_card("samples", [shard("samples", "val", 3, "tfrecord"), shard("records", "val", 3)]).decode()
    assert "- config_name: records\n  default: true" in card
    assert "config_name: samples" not in card
