import json

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from scenebeam.core.schema import POOL
from support.protos import SHIPPED, compile_protos
from support.shared import shared


def own_files(path):
    files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
    return [file for file in files if not file.name.startswith("google/")]


def test_shipped_descriptor_set_is_current(tmp_path):
    compile_protos(tmp_path / "fresh.binpb")
    assert own_files(SHIPPED) == own_files(tmp_path / "fresh.binpb"), "run `make proto`"


def test_default_pool_is_left_free_for_dgp_itself():
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("dgp.proto.Scene")


def type_name(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return "map<{}, {}>".format(*map(type_name, field.message_type.fields))
    named = field.message_type or field.enum_type
    return named.full_name if named else descriptor_pb2.FieldDescriptorProto.Type.Name(field.type)[5:].lower()


def described(field):
    found = {"number": field.number, "type": type_name(field)}
    if field.is_repeated and not found["type"].startswith("map<"):
        found["repeated"] = True
    return found | ({"oneof": field.containing_oneof.name} if field.containing_oneof else {})


def test_every_message_and_enum_matches_the_reference():
    expected = json.loads(shared("dgp/expected/schema.json").read_text())
    for name, message in expected["messages"].items():
        assert {field.name: described(field) for field in POOL.FindMessageTypeByName(name).fields} == message["fields"]
    for name, values in expected["enums"].items():
        assert {value.name: value.number for value in POOL.FindEnumTypeByName(name).values} == values
