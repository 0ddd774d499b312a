"""Which files in an OUT are ours. No other is ever overwritten or deleted.

The manifest lists those of the result. `_INCOMPLETE` adds those that an unfinished commit may have written, or has yet
to delete. Neither is under `_work/`, which its owner may delete.
"""

import posixpath
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

import msgspec

from .. import storage
from ..storage import urls
from .manifest import FORMAT_VERSION, INCOMPLETE, Manifest, find_manifest, is_inside, read_note
from .staging import SHARD_NAME, sha256_of

UNKNOWN = ""


class Journal(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`_INCOMPLETE`: the `paths` of both results. `hashes` has the SHA-256 of the fixed names among them.

    It leaves out those whose contents are being replaced, since they may have either.
    Format version 1 had only `note` and `paths`.
    """

    note: str
    format_version: int = 1
    run: str = ""
    binding: dict[str, object] = {}
    paths: list[str]
    hashes: dict[str, str] = {}

    @classmethod
    def of(cls, run_id: str, binding: dict[str, object], paths: list[str], hashes: dict[str, str]) -> Self:
        note = "A commit is under way or was killed. Run the job again to finish it."
        return cls(note=note, format_version=FORMAT_VERSION, run=run_id, binding=binding, paths=paths, hashes=hashes)


class Owned(NamedTuple):
    """`hashes` has every path that is on record, with the SHA-256 that it has if it is there, or `UNKNOWN`."""

    manifest: Manifest | None
    is_unfinished: bool
    hashes: dict[str, str]


def read_journal(out: str) -> Journal | None:
    return read_note(urls.join(out, INCOMPLETE), Journal)


def find_owned(out: str) -> Owned:
    manifest, journal = find_manifest(out), read_journal(out)
    hashes = {file.path: file.sha256 for file in manifest.files} if manifest else {}
    if journal:
        for path in filter(is_inside, journal.paths):
            sha256 = journal.hashes.get(path, UNKNOWN)
            hashes[path] = sha256 if hashes.get(path, sha256) == sha256 else UNKNOWN
    return Owned(manifest, journal is not None, hashes)


def is_shard(path: str) -> bool:
    """Whether a file of ours is named by its contents, so that the name never gets others."""
    return SHARD_NAME.fullmatch(posixpath.basename(path)) is not None


def recover_shards(out: str, wanted: Collection[str]) -> dict[str, str]:
    """Stands in for a lost manifest: the other files in the folders of these shards whose names hold their own hash."""
    folders = sorted({posixpath.dirname(path) for path in wanted if is_shard(path)})
    found = (f"{folder}/{entry.path}" for folder in folders for entry in storage.list_files(urls.join(out, folder)))
    others = [path for path in found if path not in wanted and is_shard(path)]
    hashes = storage.concurrently(lambda path: sha256_of(urls.join(out, path)), others, out)
    return {path: sha256 for path, sha256 in zip(others, hashes, strict=True) if f"-{sha256[:16]}." in path}


def sizes_in(out: str, paths: Iterable[str]) -> dict[str, int]:
    """The sizes of those of these files that are there. Nested folders are listed together, under their top one."""
    asked = {path: path for path in paths}  # So that the result shares their strings.
    nested = {_top_folder(path) for path in asked if path.count("/") > 1}

    def list_folder(folder: str) -> dict[str, int]:
        entries = (storage.walk if folder in nested else storage.list_files)(urls.join(out, folder))
        return {asked[path]: entry.size for entry in entries if (path := folder + entry.path) in asked}

    listed = storage.concurrently(list_folder, sorted(set(map(_top_folder, asked))), out)
    return {path: size for sizes in listed for path, size in sizes.items()}


def _top_folder(path: str) -> str:
    """With its slash, or empty for a file at the top."""
    return path[: path.find("/") + 1]
