import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from scenebeam.core.schema import enum_numbers, message_class
from scenebeam.core.waymo import occupancy
from support.protos import SHIPPED
from support.waymo import expected_json

_OF_MAPS = ("TrafficSignalLaneState", "MapFeature", "MapPoint", "LaneCenter", "RoadEdge", "StopSign")
PARTIAL = {f"waymo.open_dataset.{name}" for name in ("Scenario", "RequiredPrediction", *_OF_MAPS)}


def described(field, parent):
    kind = field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    facts = {"number": field.number, "type": kind}
    for entry in parent.nested_type:
        if entry.options.map_entry and kind.endswith(entry.name):
            return facts | {"type": f"map<string, {entry.field[1].type_name[1:]}>"}
    if field.label == field.LABEL_REPEATED:
        facts["repeated"] = True
    if field.options.packed:
        facts["packed"] = True
    if field.HasField("oneof_index"):
        facts["oneof"] = parent.oneof_decl[field.oneof_index].name
    if field.HasField("default_value"):
        facts["default"] = field.default_value
    return facts


def our_messages():
    def walk(prefix, messages, syntax):
        for message in messages:
            if not message.options.map_entry:
                name = f"{prefix}.{message.name}"
                yield name, {"syntax": syntax, "fields": {f.name: described(f, message) for f in message.field}}
                yield from walk(name, message.nested_type, syntax)

    for file in FileDescriptorSet.FromString(SHIPPED.read_bytes()).file:
        if file.package.startswith(("waymo.open_dataset", "tensorflow")):
            yield from walk(file.package, file.message_type, file.syntax or "proto2")


def test_every_message_agrees_with_the_official_schema():
    official, ours = expected_json("schema.json")["messages"], dict(our_messages())
    assert {name for name in official if ".keypoints." in name or "ccupancy" in name} <= set(ours)
    scale = official["waymo.open_dataset.OccupancyFlowTaskConfig"]["fields"]["pixels_per_meter"]
    scale["default"] = str(np.float32(scale["default"]))
    for name, message in ours.items():
        if name in PARTIAL:
            official[name]["fields"] = {field: official[name]["fields"][field] for field in message["fields"]}
        assert message == official[name], name


@pytest.mark.parametrize("name", ["waymo.open_dataset.keypoints.KeypointType", "waymo.open_dataset.Track.ObjectType"])
def test_enums_agree_with_the_official_schema(name):
    assert enum_numbers(name) == expected_json("schema.json")["enums"][name]


def test_the_perception_messages_have_the_official_numbers():
    official = expected_json("schema.json")["messages"]

    def compare(ours, name):
        for field in ours.fields:
            theirs = official[name]["fields"][field.name]
            assert field.number == theirs["number"], field.full_name
            if field.message_type:
                compare(field.message_type, theirs["type"])

    for name in "Frame", "MatrixFloat", "MatrixInt32":
        compare(message_class(f"waymo.perception.{name}").DESCRIPTOR, f"waymo.open_dataset.{name}")


def test_the_task_is_the_config_message_s_default():
    config = message_class("waymo.open_dataset.OccupancyFlowTaskConfig")()
    timeline = config.num_past_steps, config.num_past_steps + 1 + config.num_future_steps, config.num_waypoints
    assert timeline == (occupancy.NOW, occupancy.STEPS, occupancy.WAYPOINTS)
    assert config.grid_height_cells == config.grid_width_cells == occupancy.SIDE
    place = config.sdc_x_in_grid, config.sdc_y_in_grid, config.pixels_per_meter
    assert place == pytest.approx((occupancy.EGO_COLUMN, occupancy.EGO_ROW, occupancy.CELLS_PER_METRE))
