"""Waymo's protobuf messages. They come from a private pool, so exchange bytes with Waymo's own classes."""

from typing import Any

from google.protobuf.message import DecodeError, Message

from ..errors import DataError
from ..schema import message_class

ChallengeSubmission = message_class("waymo.open_dataset.occupancy_flow.ChallengeSubmission")
ScenarioPrediction = message_class("waymo.open_dataset.occupancy_flow.ScenarioPrediction")
OccupancyFlowMetrics = message_class("waymo.open_dataset.OccupancyFlowMetrics")
Scenario = message_class("waymo.open_dataset.Scenario")
Example = message_class("tensorflow.Example")

PoseEstimationSubmission = message_class("waymo.open_dataset.keypoints.PoseEstimationSubmission")
PoseEstimation = message_class("waymo.open_dataset.keypoints.PoseEstimation")
CameraKeypoints = message_class("waymo.open_dataset.keypoints.CameraKeypoints")
KeypointMetrics = message_class("waymo.open_dataset.keypoints.KeypointMetrics")


def parse(message_type: type[Message], data: bytes) -> Any:
    """A message from its bytes, or a DataError."""
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise DataError(f"not a serialized {message_type.DESCRIPTOR.name}") from None


def text(value: str | bytes) -> str:
    """A string field's value. proto2 does not check UTF-8, and gives bytes where it is broken."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
