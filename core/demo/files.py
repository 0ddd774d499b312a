"""Encodings whose bytes depend on the content alone."""

import hashlib
import io
import json
import zipfile
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from PIL import Image

Message = dict[str, Any]
File = tuple[str, bytes]


def json_bytes(message: Message, indent: int | None = None) -> bytes:
    """Indenting is several times slower, so it is kept for the few files that people open."""
    return json.dumps(message, indent=indent, sort_keys=True).encode()


def hashed(prefix: str, message: Message, indent: int | None = 2) -> tuple[str, File]:
    """The SHA-1 of a message's JSON, and the file that is named after it."""
    data = json_bytes(message, indent)
    digest = sha1(data)
    return digest, (f"{prefix}{digest}.json", data)


def sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def npz_bytes(array: np.ndarray, key: str = "data") -> bytes:
    member, archive = io.BytesIO(), io.BytesIO()
    np.save(member, array)
    entry = zipfile.ZipInfo(f"{key}.npy", date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system = 3  # Otherwise it names the operating system.
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(entry, member.getvalue(), zipfile.ZIP_DEFLATED, compresslevel=1)
    return archive.getvalue()


def image_bytes(pixels: np.ndarray, extension: str = "png") -> bytes:
    buffer = io.BytesIO()
    if extension == "png":
        Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    else:
        Image.fromarray(pixels).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def rfc3339(microseconds: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def vertices(points: np.ndarray) -> list[Message]:
    """Rows of x, y and perhaps z as point messages, to a tenth of a millimetre."""
    return [dict(zip("xyz", point, strict=False)) for point in points.round(4).tolist()]
