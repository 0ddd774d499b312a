"""DGP names JSON files by a SHA-1, and its writers disagree on what they hash."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from google.protobuf import json_format

from ..dgp.hashing import sha1
from ..dgp.kinds import KINDS
from ..schema import POOL, message_class
from ..schema.records import load_json
from .views import FileView

_NAMED = re.compile(r"(?:.*[/_])([0-9a-f]{40})\.json", re.IGNORECASE | re.DOTALL)
_SMALL = 8192
_MESSAGES = {
    "scene": ["Scene"],
    "calibration": ["SampleCalibration"],
    "ontology": ["v2.Ontology", "Ontology"],
    "agents": ["AgentGroup", "AgentTracks", "AgentsSlices", "v2.FeatureOntology"],
    "map": ["SceneMap"],
    **{
        key: list(dict.fromkeys([kind.message.removeprefix("Probabilistic"), kind.message]))
        for key, kind in KINDS.items()
        if kind.message
    },
}


def hash_in_name(url: str) -> str | None:
    match = _NAMED.fullmatch(url)
    return match[1].lower() if match else None


def _canonical(value: object) -> bytes:
    """What `json.dumps(value, indent=2, sort_keys=True)` gives, several times sooner."""
    return msgspec.json.format(json.dumps(value, sort_keys=True).encode(), indent=2)


def _forms(file: FileView) -> Iterator[bytes]:
    """All that a writer may have hashed, with the cheapest first."""
    yield file.data.decode(json.detect_encoding(file.data)).replace("\r\n", "\n").strip().encode()
    value = load_json(file.data, file.url)
    yield (canonical := _canonical(value))
    if len(file.data) > _SMALL and canonical == file.data:
        return  # Protobuf's JSON parser is slow. DGP's writer made this, and uses the wire form only for calibrations.
    for name in _MESSAGES.get(file.role, ()):
        with suppress(json_format.Error, TypeError, ValueError, AttributeError, OverflowError):
            message = json_format.ParseDict(value, message_class(f"dgp.proto.{name}")(), descriptor_pool=POOL)
            yield message.SerializeToString(deterministic=True)
            spelt_out = json_format.MessageToDict(
                message,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=POOL,
            )
            yield _canonical(spelt_out)


def is_named_by_content(file: FileView, named: str) -> bool:
    """Whether this is the hash of its text or of its message. A file datum, which may hold anything, has only bytes."""
    return file.role in _MESSAGES and any(sha1(form) == named for form in _forms(file))
