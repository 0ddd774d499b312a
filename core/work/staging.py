"""Files under `OUT/_work/`: staged files, which wait there for the commit, and small files, which stay there."""

import hashlib
import posixpath
import re
from typing import NamedTuple, Self

import msgspec

from .. import storage
from ..errors import MissingFileError, RunError
from ..limits import MB
from ..storage import Draft
from .manifest import COMPACTION, STAGED, File
from .run import Run

SHARD_NAME = re.compile(r"\w+-[0-9a-f]{8}-[0-9a-f]{16}\.\w+")


class ShardName(NamedTuple):
    """The parts of `<folder>/<split>-<unit>-<hash>.<extension>` that do not depend on the contents."""

    folder: str
    split: str
    unit: str
    extension: str = "parquet"

    @classmethod
    def of(cls, shard: File) -> Self:
        folder, name = posixpath.split(shard.path)
        split, _, rest = name.partition("-")
        return cls(folder, split, rest.partition("-")[0], rest.partition(".")[2])

    def file(self, draft: Draft, rows: int) -> File:
        return File(shard_path(draft, *self), rows, draft.size, draft.sha256)


class SmallFile(msgspec.Struct, frozen=True):
    """A unit's Parquet file that is too small to be a shard. Compaction merges it with others of its table and split.

    `file` is the shard that it would be by itself. `weight` is about the bytes that it adds to a larger shard.
    `position` orders it in its table: it is the name of the unit's first input, and the number of the unit's piece.
    """

    file: File
    weight: int
    position: tuple[str, int] = ("", 0)

    @property
    def path(self) -> str:
        """Where it is kept, also after the commit, so that a later run can merge it again."""
        return f"{COMPACTION}/{self.file.sha256[:32]}.parquet"


def new_draft(run: Run) -> Draft:
    return Draft(run.url(STAGED))


def sha256_of(url: str) -> str:
    digest = hashlib.sha256()
    with storage.open_file(url) as stream:
        while block := stream.read(8 * MB):
            digest.update(block)
    return digest.hexdigest()


def is_intact(url: str, file: File) -> bool:
    try:
        return sha256_of(url) == file.sha256
    except MissingFileError:
        return False


def _places(run: Run, output: File | SmallFile) -> tuple[File, list[str]]:
    """A staged copy comes first, because it is the one that the commit will publish."""
    if isinstance(output, SmallFile):
        return output.file, [run.url(output.path)]
    return output, [run.url(output.staged), run.url(output.path)]


def is_stored(run: Run, output: File | SmallFile) -> bool:
    """Whether OUT has a file that is named by its contents. A full run checks its hash, and others only its size."""
    file, urls = _places(run, output)
    for url in urls:
        if (size := storage.size(url)) is not None:
            return size == file.bytes and (not run.full or is_intact(url, file))
    return False


def read_output(run: Run, output: File | SmallFile) -> bytes:
    """The bytes of a file that a unit wrote. They are checked, or damage would pass into a result that verifies."""
    file, urls = _places(run, output)
    for url in urls:
        try:
            data = storage.read(url)
        except MissingFileError:
            continue
        if hashlib.sha256(data).hexdigest() == file.sha256:
            return data
    raise RunError(f"{urls[-1]} is damaged or gone, and has rows that this run needs; run the job again with --full")


def stage(run: Run, draft: Draft, path: str, rows: int = 0) -> File:
    """Finishes a draft that the commit will put at `path`."""
    file = File(path, rows, draft.size, draft.sha256)
    draft.publish(run.url(file.staged))
    return file


def stage_bytes(run: Run, path: str, data: bytes, rows: int = 0) -> File:
    """Stages a whole document, such as `statistics.json`."""
    with new_draft(run) as draft:
        draft.write(data)
        return stage(run, draft, path, rows)


def shard_path(draft: Draft, folder: str, split: str, unit_id: str, extension: str) -> str:
    """A shard is named by its contents, so a name never gets other contents, and a retry changes nothing."""
    return f"{folder}/{split}-{unit_id}-{draft.sha256[:16]}.{extension}"


def stage_shard(run: Run, draft: Draft, name: ShardName, rows: int) -> File:
    """Stages nothing if the shard is there already."""
    shard = name.file(draft, rows)
    return shard if is_stored(run, shard) else stage(run, draft, shard.path, rows)
