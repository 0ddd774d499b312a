"""The readers of streamed tables, PCD and Feather, and the telling of a folder's format."""

import json
import random
import struct

import lzf
import msgspec
import numpy as np
import pytest

from scenebeam.core import limits
from scenebeam.core.convert.av2 import NUMBERS, read_feather
from scenebeam.core.convert.job import open_source
from scenebeam.core.convert.nuscenes import rows as tables
from scenebeam.core.dgp.clouds import PointFormat, read_bin, read_pcd
from scenebeam.core.errors import DataError, UsageError
from support.foreign import AV2_LOG, edited, feather_bytes, read, table, write_av2, write_files, write_nuscenes


class Item(msgspec.Struct):
    number: int
    text: str = ""


def stream(tmp_path, data):
    (path := tmp_path / "table.json").write_bytes(data)
    return [row for block in tables.stream_rows(str(path), Item) for row in block]


@pytest.mark.parametrize("block", [1, 7, 64, 1000])
@pytest.mark.parametrize(("encoding", "indent"), [("utf-8", None), ("utf-8-sig", 0), ("utf-16", 2)])
def test_a_table_is_the_same_wherever_its_blocks_end(tmp_path, monkeypatch, block, encoding, indent):
    monkeypatch.setattr(tables, "_BLOCK", block)
    texts = ["}, {", '"}, {"number": 9}]', "\\", "é€😀", ""]
    rows = [{"number": n, "more": [{"a": {}}, {}] * (n % 3), "text": texts[n % 5]} for n in range(15)]
    text = json.dumps(rows, indent=indent, ensure_ascii=False).replace("\n", "\r\n") + "\n\n"
    assert stream(tmp_path, text.encode(encoding)) == [Item(row["number"], row["text"]) for row in rows]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b'[{"number": 1}, {"number": 2}, {"numb', "is cut off"),
        (b'[{"number": 1}, {"number": 2}', "is cut off"),
        (b'{"number": 1}', "Expected `array`, got `object`"),
        (b'[{"number": 1}, {"number": 2}, {"number": 3}, {}]', r"missing required field `number` - at `\$\[3\]`"),
        (b'[{"number": 1}, {"number": NaN}]', "is not valid JSON: .* 'NaN"),
        (b'[{"number": 1}] [{"number": 2}]', "trailing characters"),
        (b'[{"number": 1, "text": "\xe9"}]', "is not UTF-8"),
        (b'[{"number": 1}]\xe9', "is not UTF-8"),
        (b'[{"number": 1, "text": "' + b"a" * 300 + b'"}]', "in one row, over the limit of 200"),
    ],
    ids=range(11),
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, monkeypatch, data, reason):
    monkeypatch.setattr(tables, "_BLOCK", 16)
    monkeypatch.setattr(limits, "TABLE_ROW_BYTES", 200)
    with pytest.raises(DataError, match=reason):
        stream(tmp_path, data)


def test_deep_nesting_is_refused(tmp_path):
    with pytest.raises(DataError, match="nested too deeply"):
        stream(tmp_path, b'[{"more": ' + b"[" * 500_000)


def pcd(encoding, body, points=2):
    header = "VERSION 0.7\nFIELDS x _ ring pair\nSIZE 8 1 2 4\nTYPE F U U I\nCOUNT 1 2 1 2\n"
    return f"{header}POINTS {points}\nDATA {encoding}\n".encode() + body


BINARY = pcd("binary", struct.pack("<" + "d2BH2i" * 2, 0.1, 0, 0, 7, -1, 2, 0.2, 0, 0, 8, 3, 4) + b"more")
ASCII = pcd("ascii", b"0.1 0 0 7 -1 2\n0.2 0 0 8 3 4\n")


def compressed(fields, size=None):
    stored = lzf.compress(fields, 2 * len(fields) + 8)
    return pcd("binary_compressed", struct.pack("<2I", len(stored), size or len(fields)) + stored + b"more")


COMPRESSED = compressed(struct.pack("<2d2H4i", 0.1, 0.2, 7, 8, -1, 2, 3, 4))
PADDED = compressed(struct.pack("<2d4x2H4i", 0.1, 0.2, 7, 8, -1, 2, 3, 4))
COUNT_0 = pcd("binary", struct.pack("<" + "dH2i" * 2, 0.1, 7, -1, 2, 0.2, 8, 3, 4)).replace(b"COUNT 1 2", b"COUNT 1 0")
NO_POINTS_LINE = ASCII.replace(b"POINTS 2", b"WIDTH 1\nHEIGHT 2")
EDITED = "\ufeff# Zürich\n\n".encode() + ASCII.replace(b" ", b"\t").replace(b"\n", b"\r\n\r\n")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("data", [BINARY, ASCII, EDITED, COMPRESSED, PADDED, COUNT_0, NO_POINTS_LINE], ids=range(7))
def test_pcd(data):
    found = {name: values.tolist() for name, values in read_pcd(data, "a.pcd").items()}
    assert found == {"X": [0.1, 0.2], "RING": [7, 8], "PAIR_0": [-1, 3], "PAIR_1": [2, 4]}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (BINARY[:-10], "is cut off: it has 1 of its 2 points"),
        (BINARY[:30], "cut off in its header"),
        (pcd("ascii", b"one two"), "does not fit its PCD header"),
        (pcd("zipped", b""), "none of ascii, binary, binary_compressed"),
        (COMPRESSED[:-10], "cut off in its compressed points"),
        (compressed(bytes(36), 4 * 10**9), "does not fit its PCD header"),
        (compressed(bytes(30), 36), "compressed points that are damaged"),
        (pcd("binary", b"", 10**12), "over the limit"),
        (BINARY.replace(b"SIZE 8", b"SIZE 3"), "TYPE F with SIZE 3"),
    ],
    ids=range(9),
)
def test_bad_pcd(data, reason):
    with pytest.raises(DataError, match=reason):
        read_pcd(data, "a.pcd")


@pytest.mark.parametrize(
    ("field", "encoding", "body", "expected"),
    [
        ("rgb\nTYPE F", "binary", bytes([3, 2, 200, 255]), {"R": 200, "G": 2, "B": 3}),  # As a float, this is NaN.
        ("rgb\nTYPE F", "ascii", b"4.2108e+06", {"R": 128, "G": 128, "B": 224}),  # The float 0x4A8080E0.
        ("rgba\nTYPE U", "ascii", str(0x04010203).encode(), {"R": 1, "G": 2, "B": 3, "A": 4}),
    ],
)
def test_a_packed_colour_is_unpacked(field, encoding, body, expected):
    found = read_pcd(f"FIELDS {field}\nSIZE 4\nPOINTS 1\nDATA {encoding}\n".encode() + body, "a.pcd")
    assert {name: values.item() for name, values in found.items()} == expected


COLUMNS = ("X", "Y", "Z", "INTENSITY", "RING", "TIME", "RETURN")
FORMATS = [PointFormat(COLUMNS[:width], type_) for width in range(3, 8) for type_ in ("float32", "float64")]


@pytest.mark.parametrize("stored", FORMATS, ids=str)
def test_a_bin_file_is_read_in_its_own_format_and_refused_in_any_other(stored):
    rng, n = np.random.default_rng(0), 840  # Whole rows of any of the widths.
    columns = [*rng.uniform(-40, 40, (2, n)), rng.normal(-1.5, 0.5, n), rng.integers(0, 256, n), rng.integers(0, 32, n)]
    rows = np.column_stack([*columns, rng.random(n) / 10, rng.integers(1, 3, n)])[:, : len(stored.columns)]
    rows[400:410, :3] = [np.nan, 1e30, np.inf]  # A few bad points do not make it another format.
    data = rows.astype("<f4").astype(stored.type).tobytes()
    np.testing.assert_array_equal(np.column_stack([*read_bin(data, stored, "a.bin").values()]), rows.astype("<f4"))
    for other in FORMATS:
        if other.type != stored.type or len(stored.columns) % len(other.columns):
            with pytest.raises(DataError, match="--point-format"):
                read_bin(data, other, "a.bin")


def test_point_formats_as_they_are_typed():
    assert PointFormat.parse(" X, y,z ,Intensity,:Float64") == (("X", "Y", "Z", "INTENSITY"), "float64")
    for text in ("", "x,y", "x,y,z,z", "x,y,z:int8", "x,y,z,a/b"):
        with pytest.raises(UsageError, match="--point-format"):
            PointFormat.parse(text)


def test_argoverse_2s_top_folder_gives_the_sensor_dataset_or_the_choices(tmp_path):
    top = tmp_path / "av2"
    write_av2(top, "tbv", "of-tbv")
    write_av2(top / "lidar", "train", "of-lidar")
    with pytest.raises(UsageError, match=r"no sensor/ folder.*av2/lidar, .*av2/tbv"):
        open_source(str(top))
    assert [scene.name for scene in open_source(str(top / "tbv")).find()] == ["of-tbv"]
    write_av2(top / "sensor")
    for folder in (top, tmp_path):
        (scene,) = open_source(str(folder)).find()
        assert (scene.name, scene.split) == (AV2_LOG, "val")
        assert "lidar/, which is another dataset; tbv/" in scene.origin.notes[0]


def test_a_radar_scan_that_starts_with_nan_is_empty(tmp_path):
    path = next(row["filename"] for row in table(write_nuscenes(tmp_path), "sample_data") if "RADAR" in row["filename"])
    header, mark, body = (tmp_path / path).read_bytes().partition(b"DATA binary\n")
    (tmp_path / path).write_bytes(header + mark + struct.pack("<f", np.nan) + body[4:])
    assert [sample["RADAR_FRONT"].payload.points > 0 for sample in read(tmp_path).samples["scene-0061"]] == [
        False,
        True,
    ]


def test_only_a_bin_file_is_taken_for_bare_floats(tmp_path):
    with edited(write_nuscenes(tmp_path), "sample_data") as rows:
        next(row for row in rows if "LIDAR" in row["filename"] and row["is_key_frame"])["filename"] = "a.ply"
    (tmp_path / "a.ply").write_bytes(b"ply\n" * 5)
    assert [problem.reason for problem in read(tmp_path).problems] == ["is not a PCD file, or is cut off in its header"]


def test_feather_is_measured_before_it_is_inflated(monkeypatch):
    monkeypatch.setattr(limits, "CLOUD_POINTS", 999)
    with pytest.raises(DataError, match="has 1,000 points, over the limit"):
        read_feather(feather_bytes({"x": np.zeros(1000)}), "a.feather", {"x": NUMBERS})


def test_damage_gives_a_result_or_a_data_error(tmp_path):
    rng, refused = random.Random(0), 0
    readers = [
        (BINARY, lambda data: read_pcd(data, "a")),
        (ASCII, lambda data: read_pcd(data, "a")),
        (COMPRESSED, lambda data: read_pcd(data, "a")),
        (feather_bytes({"x": [1.0, 2.0], "y": [1, 2]}), lambda data: read_feather(data, "a", {"x": NUMBERS})),
        (b'[{"number": 1, "text": "a"}, {"number": 2}]', lambda data: stream(tmp_path, data)),
    ]
    for sound, reader in readers * 100:
        data = bytearray(sound)
        data[rng.randrange(len(data))] = rng.choice(b"\x00\xff\n -09[{")
        try:
            reader(bytes(data))
        except DataError:
            refused += 1
    assert 100 < refused < 500


def test_the_format_is_told_from_any_folder_above_it(tmp_path):
    log = write_av2(tmp_path / "av2/sensor")
    for folder in (log, log.parent, tmp_path / "av2"):
        assert [(scene.name, scene.split) for scene in open_source(str(folder)).find()] == [(AV2_LOG, "val")]
    write_nuscenes(tmp_path / "data/nuscenes")
    for folder in ("data", "data/nuscenes", "data/nuscenes/v1.0-mini"):
        assert open_source(str(tmp_path / folder)).find()[0].root == str(tmp_path / "data/nuscenes")


def test_what_cannot_be_told_is_asked_for(tmp_path):
    def refusal(folder=tmp_path, **options):
        with pytest.raises(UsageError) as caught:
            open_source(str(folder), **options)
        return str(caught.value)

    assert "does not exist" in refusal(tmp_path / "absent")
    write_files(tmp_path, [("v1.0-mini.tgz", b"x")])
    assert "unpacking" in refusal(tmp_path / "v1.0-mini.tgz")
    assert "looked for nuScenes' tables (such as v1.0-mini/sample.json" in refusal()
    write_files(tmp_path, [("v1.0-mini/sample.json", b"[]"), ("v1.0-test/sample.json", b"[]")])
    assert "v1.0-mini, v1.0-test. Choose one with --version" in refusal()
    assert "no version named v2" in refusal(version="v2")
    assert open_source(str(tmp_path), version="V1.0-Test/").tables == str(tmp_path / "v1.0-test")
    write_files(tmp_path, [("log/annotations.feather", b"")])
    assert "choose with --from" in refusal()
    assert "--sweeps is for the format of nuScenes" in refusal(format="av2", sweeps=True)


def test_numbers_may_be_spelled_as_other_writers_do(tmp_path):
    assert stream(tmp_path, b'[{"number": 250.0}, {"number": "7"}]') == [Item(250), Item(7)]
