"""Input that is refused before it is decoded: files past these limits, empty files, and Git LFS pointers.

Each limit keeps a worker under 2 GB, which benchmarks/limits.py measures. docs/guarantees.md lists them for users.
"""

from .errors import DataError

MB = 1 << 20

FILE_BYTES = 2000 * MB  # Of our own making, such as one record of an export.
DATA_FILE_BYTES = 256 * MB  # Any that a scene names, other than JSON.
JSON_BYTES = 512 * MB
JSON_OBJECTS = 2_000_000
JSON_DEPTH = 100
TABLE_BYTES = 8000 * MB  # A nuScenes table, which is streamed. The largest of trainval has 1,300 MB.
TABLE_ROW_BYTES = 4 * MB
LABEL_JSON_BYTES = 32 * MB
LABEL_JSON_OBJECTS = 500_000
ARRAY_BYTES = 256 * MB
IMAGE_PIXELS = 80_000_000
DEPTH_PIXELS = 40_000_000
MASK_IDS = 100_000
CLOUD_CHANNELS = 256
CLOUD_POINTS = 5_000_000
CLOUD_VALUES = 25_000_000

_LFS_POINTERS = (b"version https://git-lfs.github.com/spec/", b"version https://hawser.github.com/spec/")


def require_within(found: int, limit: int, unit: str, url: str) -> None:
    if found > limit:
        raise DataError(f"has {found:,} {unit}, over the limit of {limit:,}", url, "too-large")


def require_cloud_size(points: int, channels: int, url: str) -> None:
    """Jobs work in float64, so what a cloud takes depends on its numbers and not on its bytes."""
    require_within(channels, CLOUD_CHANNELS, "channels", url)
    require_within(points, CLOUD_POINTS, "points", url)
    require_within(points * channels, CLOUD_VALUES, "values", url)


def require_few_objects(json_text: bytes, limit: int, url: str) -> None:
    """Parsed JSON takes room by the object, and some files spend only a few bytes on each."""
    if len(json_text) > limit:
        require_within(json_text.count(b"{") + json_text.count(b"["), limit, "JSON objects and lists", url)


def refuse_pointer(data: bytes | bytearray, url: str) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    if data.startswith(_LFS_POINTERS):
        raise DataError("is a Git LFS pointer, not the file itself; run `git lfs pull`", url)


def require_content(data: bytes | bytearray, url: str) -> None:
    """What every decoder asks first, so that its refusal names the cause."""
    if not data:
        raise DataError("is empty", url, "empty")
    refuse_pointer(data, url)
