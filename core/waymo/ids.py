"""Scenario ids, segment names and frame times: the forms that Waymo's have, and the slips that file names bring."""

import re

from ..errors import DataError

# A scenario's id is a 64-bit number in hexadecimal, without leading zeros.
_WAYMO_ID = re.compile(r"[0-9a-f]{10,16}|\d{10,20}(_\d+){4}")
_RECORD_FILE = re.compile(r"segment-(?:(.+)_with_camera_labels|(\d{10,20}(?:_\d+){4}))(?:\.tfrecord)?")
# What `str()` makes of bytes, alone or in a list, a tuple, an array or a tensor.
_PRINTED = re.compile(r"""(?:[\w.]*\()?\[*b?(['"])(.+?)\1(?:[\]),].*)?""")
_EXTENSIONS = re.compile(r"(\.(npy|npz|pkl|pt|tfrecord|parquet))+$", re.IGNORECASE)

_CALENDAR_TIMES = range(10**14, 10**17)  # From 1973. Seconds and milliseconds lie below, and nanoseconds above.
_TIMES_FROM_ZERO = range(10**4, 10**9)  # A simulator's clock: from 10 ms, which no frame number reaches, to 1,000 s.


def is_waymo_id(name: str) -> bool:
    """Whether it has the form of one of Waymo's scenario ids or segment names."""
    return bool(_WAYMO_ID.fullmatch(name))


def id_in(file_name: str) -> str:
    """The id that a file or folder is named after: `segment-<name>_with_camera_labels` means `<name>`."""
    match = _RECORD_FILE.fullmatch(file_name)
    return (match[1] or match[2]) if match else file_name


def intended_id(name: str) -> str:
    """What an id should have been. A sound one comes back unchanged."""
    name = _EXTENSIONS.sub("", name.strip())
    if printed := _PRINTED.fullmatch(name):
        name = _EXTENSIONS.sub("", printed[2])
    return id_in(name)


def require_sound_id(name: str) -> None:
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
