import json
import pickle

import pytest
from google.protobuf import json_format

from scenebeam.core.datasets.messages import to_message
from scenebeam.core.dgp.scene import Scene
from scenebeam.core.dgp.scene_file import KEPT_PARSED, parse_scene
from scenebeam.core.dgp.selection import Selection, Source
from scenebeam.core.dgp.source import find_scenes
from scenebeam.core.errors import DataError
from scenebeam.core.schema import message_class

COUNT = KEPT_PARSED + 5


def long_scene(**last):
    data = [
        {"key": f"k{n}", "id": {"name": "café", "index": str(n)}, "datum": {"image": {"filename": f"{n}.png"}}}
        for n in range(COUNT)
    ]
    data[-1].update(last)
    return {"name": "long", "data": data, "samples": [{"datum_keys": [f"k{n}"]} for n in range(COUNT)]}


TEXT = json.dumps(long_scene(), indent=1, ensure_ascii=False)


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace('"data"', '"Data"').replace('"key"', '"Key"').encode(),
        TEXT.replace('"data"', '"DATA": null, "data"').encode(),
    ],
    ids=["clean", "notepad", "utf-16", "capitals", "null"],
)
def test_a_long_scene_agrees_with_json_format(data):
    expected = json_format.Parse(TEXT, message_class("dgp.proto.Scene")())
    record = parse_scene(data, "s.json", [])
    assert to_message(record) == expected
    assert to_message(pickle.loads(pickle.dumps(record))) == expected


def test_unknown_fields_are_listed_once_however_often_a_datum_is_used():
    unknown = []
    record = parse_scene(json.dumps(long_scene(novel=1)).encode(), "s.json", unknown)
    assert record.data[-1] == record.data[COUNT - 1]
    assert unknown == ["Datum.novel"]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (json.dumps(long_scene(id=3)).encode(), rf"Scene: data\[{COUNT - 1}\].id: expected an object"),
        (json.dumps(long_scene(next_key="é"), ensure_ascii=False).encode("latin-1"), "not UTF-8"),
        (b'{"data": [{},\n{"key": "\\ud800"}]}', "not valid JSON"),
        (b'{"data": [{},\n{"key": NaN}]}', "line 2"),
        (b'{"data": {}}', "data: expected a list"),
        (b'{"data": [null]}', r"data\[0\]: expected an object"),
        (b'{"data": [{}], "Data": [{}]}', "one spelling of data"),
        (b'{"data": ' + b"[" * 100_000, "nested too deeply"),
        (b"[]", "expected an object"),
    ],
    ids=range(9),
)
def test_a_fault_anywhere_is_found_at_once_and_placed(data, reason):
    with pytest.raises(DataError, match=f"s.json: .*{reason}"):
        parse_scene(data, "s.json", [])


def test_samples_find_their_datums_at_either_end(tmp_path):
    message = long_scene()
    message["data"] += [message["data"][0], {**message["data"][-1], "next_key": "differs"}]
    (tmp_path / "scene.json").write_text(json.dumps(message))
    (ref,) = find_scenes(Source(str(tmp_path / "scene.json")), Selection()).scenes
    scene = Scene(ref)
    assert [scene.sample(n).datums[0].path for n in (0, COUNT - 2)] == ["0.png", f"{COUNT - 2}.png"]
    with pytest.raises(DataError, match="several different datums"):
        scene.sample(COUNT - 1)
