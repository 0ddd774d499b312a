"""One client for each kind of URL. A client makes one attempt; `remote` retries, and explains what fails."""

import os
import threading

from ...errors import UsageError
from .. import urls
from ..providers import EXTRAS
from .archive import ARCHIVE_SCHEMES, open_archive
from .base import Client
from .generic import connect_generic

_lock = threading.Lock()
_buckets: dict[tuple[int, str], Client] = {}


def connect(url: str) -> tuple[Client, str]:
    """A client and the path within it. Those for buckets are made once in each process: they do not survive a fork."""
    scheme = urls.scheme(url)
    try:
        if scheme in ARCHIVE_SCHEMES:
            return open_archive(url)
        if scheme not in EXTRAS:
            return connect_generic(url)
        with _lock:
            key = (os.getpid(), scheme)
            if key not in _buckets:
                _buckets[key] = _bucket_client(scheme)
            return _buckets[key], url.partition("://")[2]
    except ImportError as error:
        remedy = f"install scenebeam with its [{EXTRAS[scheme]}] extra" if scheme in EXTRAS else str(error)
        raise UsageError(f"{scheme}:// is not available: {remedy}") from error


def _bucket_client(scheme: str) -> Client:
    if scheme == "s3":
        from .s3 import S3

        return S3()
    from .gcs import Gcs

    return Gcs()
