"""The hash that DGP names its files and keys by."""

import hashlib


def sha1(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()
