"""Files that stand where data should be, and hold none."""

from .errors import DataError

_LFS_POINTERS = (b"version https://git-lfs.github.com/spec/", b"version https://hawser.github.com/spec/")


def refuse_pointer(data: bytes | bytearray, url: str) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file."""
    if data.startswith(_LFS_POINTERS):
        raise DataError("is a Git LFS pointer, not the file itself; run `git lfs pull`", url)


def require_content(data: bytes | bytearray, url: str) -> None:
    """What every decoder asks first, so that its refusal names the cause."""
    if not data:
        raise DataError("is empty", url, "empty")
    refuse_pointer(data, url)
