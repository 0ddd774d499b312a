import json
import math
import pickle

import numpy as np
import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from scenebeam.core.errors import DataError
from scenebeam.core.schema import POOL, message_class
from scenebeam.core.schema.records import parse

MESSAGES = [
    "Scene",
    "SceneDataset",
    "SampleCalibration",
    "BoundingBox3DAnnotations",
    "KeyLine3DAnnotations",
    "AgentTracks",
    "SceneMap",
    "Ontology",
    "v2.Ontology",
]
BOXES = "dgp.proto.BoundingBox2DAnnotations"


def is_map(field):
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def single(field):
    """JSON for one value of a field, in every spelling that proto3 allows."""
    if field.enum_type:
        return st.sampled_from(
            [spelling for value in field.enum_type.values for spelling in (value.name, value.number)]
        )
    if field.message_type:
        if field.message_type.name == "Timestamp":
            zones = st.sampled_from(["Z", "+02:00", "-07:30"])
            return st.builds(
                lambda t, z: t.isoformat() + z, st.datetimes().filter(lambda t: 1000 < t.year < 9999), zones
            )
        return st.just({}) if field.message_type.name == "Any" else message_json(field.message_type)
    ranges = {
        field.CPPTYPE_INT32: (-(2**31), 2**31),
        field.CPPTYPE_UINT32: (0, 2**32),
        field.CPPTYPE_INT64: (-(2**63), 2**63),
        field.CPPTYPE_UINT64: (0, 2**64),
    }
    if field.cpp_type in ranges:
        numbers = st.integers(ranges[field.cpp_type][0], ranges[field.cpp_type][1] - 1)
        return numbers | numbers.map(str) | st.integers(0, 999).map(float)
    if field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
        numbers = st.floats(-1e30, 1e30)
        return numbers | numbers.map(repr) | st.integers(-99, 99) | st.sampled_from(["NaN", "Infinity", "-Infinity"])
    return st.booleans() if field.cpp_type == field.CPPTYPE_BOOL else st.text(max_size=5)


def field_json(field):
    if is_map(field):
        key, value = field.message_type.fields
        keys = st.text(max_size=5) if key.cpp_type == key.CPPTYPE_STRING else st.integers(0, 2**31 - 1).map(str)
        return st.dictionaries(keys, single(value), max_size=2)
    return st.lists(single(field), max_size=2) if field.is_repeated else single(field)


def message_json(descriptor):
    def entry(field):
        return st.tuples(st.sampled_from([field.name, field.json_name]), field_json(field) | st.none())

    groups = [[field] for field in descriptor.fields if not field.containing_oneof] + [
        o.fields for o in descriptor.oneofs
    ]
    entries = [st.one_of(*map(entry, group), st.just(("later_addition", 1))) for group in groups]
    return st.tuples(*entries).map(dict)


def assert_same(ours, theirs, field):
    if field.enum_type:
        assert ours == field.enum_type.values_by_number[theirs].name
    elif field.message_type is None:
        ours = float(np.float32(ours)) if field.cpp_type == field.CPPTYPE_FLOAT else ours
        assert type(ours) is type(theirs)
        assert ours == theirs or (math.isnan(ours) and math.isnan(theirs))
    elif field.message_type.name == "Timestamp":
        assert (ours or 0) == theirs.seconds * 10**6 + theirs.nanos // 1000
    elif field.message_type.name != "Any":
        assert_same_message(ours, theirs)


def assert_same_message(record, message):
    for field in message.DESCRIPTOR.fields:
        ours, theirs = getattr(record, field.name), getattr(message, field.name)
        if is_map(field):
            assert set(ours) == set(theirs)
            for key in ours:
                assert_same(ours[key], theirs[key], field.message_type.fields[1])
        elif field.is_repeated:
            for mine, other in zip(ours, theirs, strict=True):
                assert_same(mine, other, field)
        else:
            assert not field.message_type or record.has(field.name) == message.HasField(field.name)
            assert_same(ours, theirs, field)


STRATEGIES = {name: message_json(POOL.FindMessageTypeByName(f"dgp.proto.{name}")) for name in MESSAGES}


@pytest.mark.parametrize("name", MESSAGES)
@settings(max_examples=30)
@given(data=st.data())
def test_agrees_with_json_format(name, data):
    text = json.dumps(data.draw(STRATEGIES[name]))
    expected = json_format.Parse(
        text, message_class(f"dgp.proto.{name}")(), ignore_unknown_fields=True, descriptor_pool=POOL
    )
    assert_same_message(parse(f"dgp.proto.{name}", text.encode(), "f.json"), expected)


CLEAN = '{"annotations": [{"class_id": 3, "iscrowd": true, "box": {"x": -4}, "attributes": {"café": "1"}}]}'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace(" ", "\r\n").encode() + b"\r\n\r\n",
        CLEAN.replace("class_id", "classId").replace("iscrowd", "isCrowd").encode(),
        CLEAN.replace("annotations", "Annotations").replace("class_id", "CLASS_ID").replace('"x"', '"X"').encode(),
        CLEAN.replace("true", '"True"').replace("3", "3.0").replace('"1"', "1").encode(),
    ],
)
def test_forms_that_people_save_read_alike(data):
    assert parse(BOXES, data, "f.json") == parse(BOXES, CLEAN.encode(), "f.json")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "is empty"),
        (b'{"annotations": [\n\n}', "line 3"),
        (b'{"annotations": [\r\n{"area": NaN}\r\n]}', "line 2, at 'NaN}'"),
        (b"// boxes\n{}", "line 1, at '// boxes'"),
        (CLEAN.encode("latin-1"), "not UTF-8.*0xe9 in position"),
        (CLEAN.replace("café", "k").replace('"1"', '"café"').encode("latin-1"), "not UTF-8.*0xe9 in position"),
        (CLEAN.encode("utf-16")[:-1], "not UTF-8 or UTF-16"),
        (b"[]", "expected an object, found"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"annotations": [{}, {"box": {"w": -1}}]}', r"annotations\[1\].box.w: expected a number from 0"),
        (b'{"annotations": [{"class_id": 1.5}]}', "expected a whole number, found 1.5"),
        (b'{"annotations": [{"class_id": true}]}', "expected a whole number, found true"),
        (b'{"annotations": [{"class_id": 1, "classId": 2}]}', "one spelling of class_id"),
    ],
)
def test_bad_json_names_its_cause(data, reason):
    with pytest.raises(DataError, match=f"f.json: .*{reason}"):
        parse(BOXES, data, "f.json")


def test_unknown_fields_and_types_are_kept_or_listed():
    text = """{"novel": 1, "metadata": {"k": {"@type": "x/Unknown", "a": [1]}},
        "data": [{"datum": {"image": null, "point_cloud": {"point_format": ["X", 11, "raytype"], "colour": 2}}}]}"""
    unknown = []
    scene = parse("dgp.proto.Scene", text.encode(), "f.json", unknown)
    assert sorted(unknown) == ["PointCloud.colour", "Scene.novel"]
    assert scene.metadata == {"k": {"@type": "x/Unknown", "a": [1]}}
    assert scene.data[0].datum.point_cloud.point_format == ["X", "CLASS_ID", "RAYTYPE"]
    assert pickle.loads(pickle.dumps(scene)) == scene


def test_time_without_a_zone_is_ambiguous():
    with pytest.raises(DataError, match="with its zone"):
        parse("dgp.proto.DatumId", b'{"timestamp": "2020-01-01T00:00:00"}', "f.json")


def test_deep_metadata_is_refused():
    with pytest.raises(DataError, match="at most 100 levels"):
        parse("dgp.proto.Scene", b'{"metadata": {"k": {"a": ' + b"[" * 150 + b"]" * 150 + b"}}}", "f.json")


def test_fisheye_may_be_a_boolean():
    assert parse("dgp.proto.CameraIntrinsics", b'{"fisheye": true}', "f.json").fisheye == 1
