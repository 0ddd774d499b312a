"""What a submission says about itself, and the list of scenarios that it must hold."""

import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any, Literal

from google.protobuf import json_format
from google.protobuf.message import Message

from .. import limits, storage
from ..errors import DataError, UsageError
from ..schema.records import fold, load_json
from ..storage import urls
from .messages import ChallengeSubmission, PoseEstimationSubmission, text

Challenge = Literal["occupancy", "keypoints"]
SUBMISSIONS: dict[Challenge, Any] = {"occupancy": ChallengeSubmission, "keypoints": PoseEstimationSubmission}

_FLAGS = ("uses_lidar_data", "uses_camera_data", "uses_public_model_pretraining")
_FIELDS = {fold(field.name): field.name for field in ChallengeSubmission.DESCRIPTOR.fields if not field.message_type}
_FILE_BYTES = 16 * limits.MB


def read_metadata(url: str, challenge: Challenge) -> Message:
    """The submission message, without predictions, that a TOML or JSON file describes."""
    try:
        content = _read_text(url)
        values = load_json(content.encode(), url) if urls.suffix(url) == ".json" else tomllib.loads(content)
        return metadata_message(values, challenge)
    except DataError as error:
        raise UsageError(f"metadata {url}: {error.reason}") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"metadata {url}: is not valid TOML ({error}); JSON needs a name that ends in .json") from None
    except UsageError as error:
        raise UsageError(f"metadata {url}: {error}") from None


def metadata_message(values: Mapping[str, object], challenge: Challenge) -> Message:
    """A valid submission message, or a UsageError. Keypoints pass over occupancy's fields, so one file serves both."""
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


def read_scenario_ids(url: str) -> frozenset[str]:
    """The ids in a text file, one a line."""
    try:
        ids = frozenset(line.strip() for line in _read_text(url).splitlines()) - {""}
    except DataError as error:
        raise UsageError(f"scenario ids {url}: {error.reason}") from None
    if not ids:
        raise UsageError(f"scenario ids {url}: lists no ids")
    return ids


def _read_text(url: str) -> str:
    data = storage.read(url, _FILE_BYTES)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise DataError("is not UTF-8 or UTF-16 text", url) from None
