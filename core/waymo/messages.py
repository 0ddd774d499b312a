"""Waymo's protobuf messages, the ids in them, and what a submission says about itself.

The messages come from a private pool, so exchange bytes with Waymo's own classes.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from ..errors import DataError, UsageError
from ..schema import message_class
from ..schema.records import fold, load_json
from ..storage import urls
from ..work.job import read_text

ChallengeSubmission = message_class("waymo.open_dataset.occupancy_flow.ChallengeSubmission")
ScenarioPrediction = message_class("waymo.open_dataset.occupancy_flow.ScenarioPrediction")
OccupancyFlowMetrics = message_class("waymo.open_dataset.OccupancyFlowMetrics")
Scenario = message_class("waymo.open_dataset.Scenario")
Example = message_class("tensorflow.Example")

PoseEstimationSubmission = message_class("waymo.open_dataset.keypoints.PoseEstimationSubmission")
PoseEstimation = message_class("waymo.open_dataset.keypoints.PoseEstimation")
CameraKeypoints = message_class("waymo.open_dataset.keypoints.CameraKeypoints")
KeypointMetrics = message_class("waymo.open_dataset.keypoints.KeypointMetrics")

# A scenario's id is a 64-bit number in hexadecimal, without leading zeros.
_WAYMO_ID = re.compile(r"[0-9a-f]{10,16}|\d{10,20}(_\d+){4}")
_RECORD_FILE = re.compile(r"segment-(?:(.+)_with_camera_labels|(\d{10,20}(?:_\d+){4}))(?:\.tfrecord)?")
# What `str()` makes of bytes, alone or in a list, a tuple, an array or a tensor.
_PRINTED = re.compile(r"""(?:[\w.]*\()?\[*b?(['"])(.+?)\1(?:[\]),].*)?""")
_EXTENSIONS = re.compile(r"(\.(npy|npz|pkl|pt|tfrecord|parquet))+$", re.IGNORECASE)

_CALENDAR_TIMES = range(10**14, 10**17)  # From 1973. Seconds and milliseconds lie below, and nanoseconds above.
_TIMES_FROM_ZERO = range(10**4, 10**9)  # A simulator's clock: from 10 ms, which no frame number reaches, to 1,000 s.

Location = str | os.PathLike[str]
Challenge = Literal["occupancy", "keypoints"]
SUBMISSIONS: dict[Challenge, Any] = {"occupancy": ChallengeSubmission, "keypoints": PoseEstimationSubmission}

_FLAGS = ("uses_lidar_data", "uses_camera_data", "uses_public_model_pretraining")
_FIELDS = {fold(field.name): field.name for field in ChallengeSubmission.DESCRIPTOR.fields if not field.message_type}


def parse(message_type: type[Message], data: bytes) -> Any:
    """A message from its bytes, or a DataError."""
    try:
        return message_type.FromString(data)
    except DecodeError:
        raise DataError(f"not a serialized {message_type.DESCRIPTOR.name}") from None


def text(value: str | bytes) -> str:
    """A string field's value. proto2 does not check UTF-8, and gives bytes where it is broken."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def is_waymo_id(name: str) -> bool:
    """Whether it has the form of one of Waymo's scenario ids or segment names."""
    return bool(_WAYMO_ID.fullmatch(name))


def id_in(file_name: str) -> str:
    """The id that a file or folder is named after: `segment-<name>_with_camera_labels` means `<name>`."""
    match = _RECORD_FILE.fullmatch(file_name)
    return (match[1] or match[2]) if match else file_name


def intended_id(name: str) -> str:
    """What an id should have been. A valid one comes back unchanged."""
    name = _EXTENSIONS.sub("", name.strip())
    if printed := _PRINTED.fullmatch(name):
        name = _EXTENSIONS.sub("", printed[2])
    return id_in(name)


def require_valid_id(name: str) -> None:
    if (intended := intended_id(name)) != name:
        raise DataError(f"the id {name!r} should be {intended}", fault="structure")


def can_be_time(segment: str, microseconds: int) -> bool:
    """Waymo's frames have calendar times. Other data may have a clock that starts at zero."""
    is_from_zero = microseconds == 0 or microseconds in _TIMES_FROM_ZERO
    return microseconds in _CALENDAR_TIMES or (is_from_zero and not is_waymo_id(segment))


def frame_time(segment: str, file_stem: str) -> int:
    """The time in microseconds that a frame's file is named after. A number padded with zeros is a frame's number."""
    if re.fullmatch(r"0|[1-9][0-9]{0,18}", file_stem) and can_be_time(segment, int(file_stem)):
        return int(file_stem)
    raise DataError(
        f"{file_stem} cannot be a time in microseconds; name the file <segment>/<microseconds>.npz after its frame's "
        "timestamp_micros, such as 1553284827974412.npz",
        fault="structure",
    )


def read_metadata(source: Mapping[str, object] | Location, challenge: Challenge) -> Message:
    """A valid submission message without predictions, from its fields or from a TOML or JSON file of them."""
    if isinstance(source, Mapping):
        return _metadata_message(source, challenge)
    content = read_text(url := urls.given(source))
    try:
        values = load_json(content.encode(), "") if urls.suffix(url) == ".json" else tomllib.loads(content)
        return _metadata_message(values, challenge)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"metadata {url}: is not valid TOML ({error}); JSON needs a name that ends in .json") from None
    except (DataError, UsageError) as error:
        raise UsageError(f"metadata {url}: {error}") from None


def _metadata_message(values: object, challenge: Challenge) -> Message:
    """Keypoints pass over occupancy's fields, so one file serves both challenges."""
    if not isinstance(values, Mapping):
        raise UsageError("expected field names with their values")
    if unknown := [key for key in values if fold(key) not in _FIELDS]:
        raise UsageError(f"no field named {', '.join(unknown)}; the fields are: {', '.join(_FIELDS.values())}")
    named = {_FIELDS[fold(key)]: _trimmed(value) for key, value in values.items()}
    if len(named) < len(values):
        raise UsageError("a field is given twice, in different spellings")
    if type(named.get("num_model_parameters")) is int:
        named["num_model_parameters"] = str(named["num_model_parameters"])
    try:
        message = json_format.ParseDict(named, SUBMISSIONS[challenge](), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise UsageError(str(error)) from None
    if faults := metadata_faults(message):
        raise UsageError("; ".join(faults))
    return message


def _trimmed(value: object) -> object:
    if isinstance(value, list | tuple):
        return [item.strip() if isinstance(item, str) else item for item in value]
    return value.strip() if isinstance(value, str) else value


def metadata_faults(submission: Any) -> list[str]:
    """What would get a submission rejected."""
    is_occupancy = isinstance(submission, ChallengeSubmission)
    required = ["account_name", "unique_method_name", *["num_model_parameters"] * is_occupancy]
    faults = [f"{name} is unset" for name in required if not text(getattr(submission, name)).strip()]
    account = text(submission.account_name)
    if account.strip() and not (account.isprintable() and re.fullmatch(r"[^@\s]+@[^@\s]+", account)):
        faults.append(f"account_name must be the e-mail address registered with Waymo, not {account!r}")
    if is_occupancy:
        faults += [f"{name} is unset; set it, even to false" for name in _FLAGS if not submission.HasField(name)]
    return faults


def metadata_doubts(submission: Any) -> list[str]:
    """What departs from the specification, though it is not known to be rejected."""
    if not isinstance(submission, ChallengeSubmission):
        return []
    doubts, count = [], text(submission.num_model_parameters)
    if count and not re.fullmatch(r"\d+[KMBT]", count):
        doubts.append(f"num_model_parameters should be a whole number and K, M, B or T, such as 200K, not {count!r}")
    if submission.uses_public_model_pretraining and not submission.public_model_names:
        doubts.append("uses_public_model_pretraining is true, but public_model_names is empty")
    return doubts


def read_scenario_ids(source: Iterable[str] | Location | None) -> frozenset[str] | None:
    """The ids that are given, or those in a text file that has one on each line."""
    if source is None:
        return None
    is_file = isinstance(source, str | os.PathLike)
    ids = {line.strip() for line in read_text(urls.given(source)).splitlines()} - {""} if is_file else set(source)
    if not ids:
        raise UsageError(f"{source} lists no scenario ids" if is_file else "the list of scenario ids is empty")
    return frozenset(ids)
