import csv
import re

import duckdb
import pytest

from scenebeam.core import storage
from scenebeam.core.dgp.lists import read_excluded, read_only
from scenebeam.core.errors import UsageError

SCENES = ["000150", "=night", "day/Scene_B", "#7"]
CLEAN = "scene,sample\n000150,3\n000150,12\nday/Scene_B,\n"
MEANT = {"000150": [3, 12], "day/Scene_B": "whole"}


def read(tmp_path, content, name="list [1].csv", reader=read_only):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return reader(str(tmp_path / name), SCENES)


def plain(listed):
    return {
        scene: "whole" if any(row.is_whole for row in rows) else sorted(n for row in rows for n in row.samples)
        for scene, rows in listed.rows.items()
    }


SAVED = {
    "clean": CLEAN,
    "excel": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "capitals": CLEAN.upper(),
    "title and empty rows": "My list\n\n" + CLEAN.replace("3\n", "3\n\n,\n"),
    "typed": "Scene , Sample\n000150, 3\n 000150 ,12\nday\\scene_b\\\n",
    "pandas": ',sample,note,scene\n0,3.0,"a, b",000150\n1,12.0,,000150\n2,,,day/Scene_B\n',
}


@pytest.mark.parametrize("how", SAVED)
def test_a_list_means_the_same_however_it_was_saved(tmp_path, how):
    assert plain(read(tmp_path, SAVED[how])) == MEANT


def test_text_has_a_scene_on_each_line(tmp_path):
    assert plain(read(tmp_path, "#7\r\n\r\n000150", "list.txt")) == {"#7": "whole", "000150": "whole"}


@pytest.mark.parametrize("mark", ",;|\t")
@pytest.mark.parametrize("header", ["", "scene\n", "scene,sample\n", "scene;sample\n", "sample|scene\n"])
def test_a_name_that_holds_a_separator_is_never_taken_for_another(tmp_path, header, mark):
    names = [f"a{mark}b{mark}1", f"a{mark}2"]
    separator, columns = next((c for c in header if c in ",;|"), "\1"), re.findall("[a-z]+", header) or ["scene"]

    def excluded(quoting):
        with (path := tmp_path / "list.csv").open("w", newline="") as file:
            file.write(header.replace("\n", "\r\n"))
            writer = csv.DictWriter(file, columns, delimiter=separator, quoting=quoting)
            writer.writerows({"scene": name} for name in names)
        return plain(read_excluded(str(path), ["a", *names]))

    assert excluded(csv.QUOTE_ALL) == dict.fromkeys(names, "whole")
    try:
        assert excluded(csv.QUOTE_MINIMAL) == dict.fromkeys(names, "whole")
    except UsageError as error:
        assert "needs quotes" in str(error)


@pytest.mark.parametrize(
    "text", ['"scene";"sample"\r\n"#7";""\r\n"000150";"3"\r\n', 'scene,sample,note\r\n#7,,5" wheel\n000150,3,\r']
)
def test_quotes_and_mixed_line_ends_make_no_difference(tmp_path, text):
    assert plain(read(tmp_path, text)) == {"#7": "whole", "000150": [3]}


def test_a_scene_whose_name_ends_in_a_space_can_be_listed(tmp_path):
    (path := tmp_path / "list.txt").write_text("night \n")
    assert list(read_only(str(path), ["night ", "day"]).rows) == ["night "]


def test_an_accent_may_be_a_character_of_its_own(tmp_path):
    (path := tmp_path / "list.txt").write_bytes("cafe\u0301\nday\n".encode())
    assert list(read_excluded(str(path), ["caf\xe9", "day"]).rows) == ["caf\xe9", "day"]


def test_parquet_has_typed_columns(tmp_path):
    rows = "values ('000150', 3, 'VAL'), ('000150', 12, 'VAL'), ('day/Scene_B', null, null)"
    duckdb.execute(f'copy (from ({rows}) t("Scene", "sample", split)) to \'{tmp_path}/list.parquet\'')
    listed = read_only(str(tmp_path / "list.parquet"), SCENES)
    assert (plain(listed), [listed.rows[scene][0].split for scene in MEANT]) == (MEANT, ["val", ""])


def test_text_that_query_kept_from_being_a_formula_reads_back(tmp_path):
    assert plain(read(tmp_path, "scene,sample\n'=night,0\n")) == {"=night": [0]}


@pytest.mark.parametrize("reader", [read_only, read_excluded])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("scene\n150\n#7\n", "named 000150; a spreadsheet drops leading zeros"),
        ("name,frame\n000150,1\n", "no header `scene`"),
        ("scene,sample\n000150,1.000\n", "'1.000' for '000150'"),
        ("scene,sample\n000150,-1\n", "'-1' for '000150'"),
        ("scene,sample\n000150,15616458\n", "below 2,000,000"),
        ("scene,sample\n000150,1\n,2\n", "sample 2 and no scene"),
        ("scene,sample,Sample\n000150,1,2\n", "more than one column `sample`"),
        ("000150,1\nscene,sample\n#7,2\n", "000150 above its header"),
        ("scene,sample\n#7,1\n000150,1,2\n", "more cells than its header: '000150', '1', '2'"),
        ('scene,note\n#7,"dark\n000150,wet\n', "dark"),
        pytest.param(
            "scene,note\n" + "#7,\n" * 30_000 + '#7,"dark\n000150,wet\n', "quote that is not closed", id="quote"
        ),
        ("scene;sample,split\n#7;1,val\n", "no header `scene`"),
        ("scene\n#7\n000150,3\n", "needs quotes"),
        ("scene_9\n", "lacks: 'scene_9'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_list_that_could_be_misread_is_refused_with_the_cause(tmp_path, content, cause, reader):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, content, reader=reader)


@pytest.mark.parametrize(
    ("reader", "content", "ignored"),
    [
        (read_only, "scene,sample,split,keep\n#7,1,val,no\n", "1 column of its list: keep"),
        (read_excluded, "scene,sample,sensor\n#7,1,CAM\n", "1 column of its list: sensor"),
        (read_excluded, "scene,sample,split\n#7,1,val\n", "1 column of its list: split"),
        (read_excluded, "scene,frame\n#7,1\n", "1 column of its list: frame. It has no column `sample`"),
        (read_only, ",scene,,\n3,#7,,\n", "1 column of its list: (unnamed column 1). It has no column `sample`"),
    ],
)
def test_every_ignored_column_is_named(tmp_path, reader, content, ignored):
    (note,) = read(tmp_path, content, reader=reader).notes
    assert f"ignores {ignored}" in note


@pytest.mark.parametrize(
    ("columns", "is_ours", "is_named"),
    [("sample", False, True), ("sample", True, False), ("first_sample", True, True)],
)
def test_only_a_jobs_own_table_of_samples_has_no_columns_named(tmp_path, columns, is_ours, is_named):
    (table := tmp_path / "table").mkdir()
    duckdb.execute(f"copy (select '#7' as scene, 'CAM' as sensor, 1 as \"{columns}\") to '{table}/0.parquet'")
    if is_ours:
        (tmp_path / "manifest.json").write_text("{}")
    assert any("sensor" in note for note in read_only(str(table), SCENES).notes) == is_named


def test_only_exclude_may_name_a_scene_that_is_gone(tmp_path):
    assert read(tmp_path, "gone\n#7\n", reader=read_excluded).unknown == ["gone"]
    with pytest.raises(UsageError, match="lacks: 'gone'"):
        read(tmp_path, "gone\n#7\n")


def test_a_list_may_be_in_other_storage():
    storage.write(url := "memory://lists/chosen.csv", CLEAN.encode())
    assert plain(read_only(url, SCENES)) == MEANT
    storage.delete([url])
