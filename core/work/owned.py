"""Whether a run may write to an OUT, and which files there are ours. No other file is ever overwritten or deleted.

The manifest lists those of the result. `_INCOMPLETE` adds those that an unfinished commit may have written, or has yet
to delete. Neither is under `_work/`, which its owner may delete.
"""

import posixpath
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

import msgspec

from .. import storage
from ..errors import DataError, UsageError
from ..storage import urls
from ..storage.links import RealPaths
from ..versions import same_dataset
from .lease import find_lease, find_status, last_finished, require_lease, was_emptied
from .manifest import FORMAT_VERSION, INCOMPLETE, MANIFEST, WORK, File, Manifest, find_manifest, is_inside, read_note
from .run import Options, Origin, OutputSpec, Run, as_options
from .workspace import SHARD_NAME, sha256_of

_UNKNOWN = ""
_LITTER = {".DS_Store", "lost+found"}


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
    def of(cls, run: Run, files: list[File], replaced: set[str], stale: list[str]) -> Self:
        """It also lists the files that do not move, as the journal that it replaces may be their only record."""
        return cls(
            note="A commit is under way or was killed. Run the job again to finish it.",
            format_version=FORMAT_VERSION,
            run=run.id,
            binding=require_lease(run).binding,
            paths=[*(file.path for file in files), *stale],
            hashes={file.path: file.sha256 for file in files if not (file.path in replaced or is_shard(file.path))},
        )


class Owned(NamedTuple):
    """`hashes` has every path that is on record, with the SHA-256 that it has if it is there, or `_UNKNOWN`."""

    manifest: Manifest | None
    is_unfinished: bool
    hashes: dict[str, str]

    def hashes_for(self, files: list[File], run: Run) -> dict[str, str]:
        """If the manifest is lost, a job that goes on as before takes the `files` that it writes to be its own too."""
        if self.manifest or not has_lost_manifest(run.out):
            return self.hashes
        wanted = dict.fromkeys((file.path for file in files), _UNKNOWN)
        return _recover_shards(run.out, wanted) | ({} if run.replace else wanted) | self.hashes


def _read_journal(out: str) -> Journal | None:
    return read_note(urls.join(out, INCOMPLETE), Journal)


def find_owned(out: str) -> Owned:
    manifest, journal = find_manifest(out), _read_journal(out)
    hashes = {file.path: file.sha256 for file in manifest.files} if manifest else {}
    if journal:
        for path in filter(is_inside, journal.paths):
            sha256 = journal.hashes.get(path, _UNKNOWN)
            hashes[path] = sha256 if hashes.get(path, sha256) == sha256 else _UNKNOWN
    return Owned(manifest, journal is not None, hashes)


def is_shard(path: str) -> bool:
    """Whether a file of ours is named by its contents, so that the name never gets others."""
    return SHARD_NAME.fullmatch(posixpath.basename(path)) is not None


def _recover_shards(out: str, wanted: Collection[str]) -> dict[str, str]:
    """Finds the earlier shards without a manifest: the files beside the `wanted` whose names hold their own hash."""
    folders = sorted({posixpath.dirname(path) for path in wanted if is_shard(path)})
    found = (f"{folder}/{entry.path}" for folder in folders for entry in storage.list_files(urls.join(out, folder)))
    others = [path for path in found if path not in wanted and is_shard(path)]
    hashes = storage.concurrently(lambda path: sha256_of(urls.join(out, path)), others, out)
    return {path: sha256 for path, sha256 in zip(others, hashes, strict=True) if f"-{sha256[:16]}." in path}


def sizes_in(out: str, paths: Iterable[str]) -> dict[str, int]:
    """The sizes of those of these files that are there. In a bucket, each top folder is listed whole."""
    if urls.is_local(out):
        return {path: size for path in paths if (size := storage.size(f"{out}/{path}")) is not None}
    asked = {path: path for path in paths}  # So that the result shares their strings.
    nested = {_top_folder(path) for path in asked if path.count("/") > 1}

    def list_folder(folder: str) -> dict[str, int]:
        entries = (storage.walk if folder in nested else storage.list_files)(urls.join(out, folder))
        return {asked[path]: entry.size for entry in entries if (path := folder + entry.path) in asked}

    listed = storage.concurrently(list_folder, sorted(set(map(_top_folder, asked))), out)
    return {path: size for sizes in listed for path, size in sizes.items()}


def _top_folder(path: str) -> str:
    """The first folder of a path, with its slash. It is empty for a file at the top."""
    return path[: path.find("/") + 1]


def check_out(spec: OutputSpec, run: Run, origin: Origin, names: list[str]) -> Options:
    """Refuses an OUT that this run must not write to, and gives the output's configuration. It only reads."""
    configuration = as_options({"job": spec.job, "source": origin.source, **origin.binding, **spec.binding})
    storage.require_writable(run.out)
    if urls.is_local(run.out) and storage.stat(run.out):
        raise UsageError(f"{run.out} is a file; the output must be a folder")
    if manifest := find_manifest(run.out):
        _require_no_input([origin.source, *origin.reads, *spec.reads], run, manifest)
        error = configuration_error(run, "a result", manifest.binding, configuration)
        error = error or drops_most(spec, run, manifest, names)
    else:
        unfinished = _unfinished_configuration(run)
        error = configuration_error(run, "unfinished work", unfinished, configuration) if unfinished else ""
    if error:
        raise UsageError(error)
    return configuration


def _unfinished_configuration(run: Run) -> Options:
    """The configuration of an OUT that has no manifest, if it has one. Refuses a folder that is not ours."""
    # Listed first: a run that starts meanwhile writes its lease before anything else.
    is_vacant = _is_vacant(run)
    lease, journal, status = find_lease(run), _read_journal(run.out), find_status(run.out)
    has_committed = bool(journal or (status and status.finished))
    has_strange_manifest = status and not has_committed and storage.stat(run.url(MANIFEST))
    if has_strange_manifest or not (is_vacant or lease or has_committed or was_emptied(run)):
        raise UsageError(f"{run.out} is not empty and was not written by scenebeam; choose a new or empty folder")
    if journal and journal.binding:
        return journal.binding
    failed_on_data = lease and status and (status.run, status.status) == (lease.run, DataError.status)
    return lease.binding if lease and (has_committed or not failed_on_data) else {}


def has_lost_manifest(out: str) -> bool:
    """Whether an OUT of ours, which has no readable manifest, once had one."""
    return bool(storage.stat(urls.join(out, MANIFEST)) or last_finished(out))


def drops_most(spec: OutputSpec, run: Run, earlier: Manifest, names: list[str]) -> str:
    """Why a result of only these inputs must not replace the earlier one; empty if it may."""
    dropped = len(set(earlier.inputs) - set(names))
    if run.replace or 2 * dropped <= len(earlier.inputs):
        return ""
    counts = f"{dropped} of the {len(earlier.inputs)} {spec.noun}s"
    return f"this run would drop {counts} in {run.out}; add --replace if you mean that"


def _require_no_input(reads: list[str], run: Run, manifest: Manifest) -> None:
    """The commit deletes the earlier result, so not even `--replace` lets a job read from it."""
    real = RealPaths().file
    listed, out = {file.path for file in manifest.files}, real(run.out)
    for url in reads:
        path = urls.relative(real(url), out)
        if urls.is_within(real(url), out) and (path == "." or any(_takes_in(path, file) for file in listed)):
            raise UsageError(f"writing to {run.out} would delete {url}, which this job reads; choose another folder")


def _takes_in(location: str, path: str) -> bool:
    """Whether a file, folder or glob takes in the file at this path."""
    return f"{path}/".startswith(f"{location}/") or fnmatchcase(path, location) or fnmatchcase(path, f"{location}/*")


def _is_vacant(run: Run) -> bool:
    """A run killed while it wrote its lease leaves only drafts and locks."""
    files, folders = storage.children(run.out)
    if {*(file.path for file in files), *folders} - _LITTER - {WORK}:
        return False
    return all(entry.path.endswith((".draft", ".lock")) for entry in storage.walk(run.url(WORK)))


def differences(there: Options, here: Options) -> list[str]:
    """The keys in which two configurations differ.

    An option that an older release did not record was not set. Another version of a dataset is the same source.
    """
    keys = [key for key in sorted(there.keys() | here.keys()) if there.get(key) != here.get(key)]
    return [key for key in keys if key != "source" or not same_dataset(str(there.get(key)), str(here.get(key)))]


def configuration_error(run: Run, what: str, there: Options, here: Options) -> str:
    """Why a run with the configuration `here` must not go on from `what` is in OUT; empty if it may."""
    keys = ["job"] if there.get("job") != here["job"] else differences(there, here)
    if run.replace or not keys:
        return ""
    changes = "; ".join(f"{key} is {_show(there.get(key))} there and {_show(here.get(key))} here" for key in keys)
    return f"{run.out} holds {what} with other settings: {changes}. Choose another folder, or add --replace"


def _show(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value)) or "none"
    return "not set" if value is None else str(value)
