"""Opens a scene's file: within the boundary of its dataset, and once for all the pieces that a process works on."""

from typing import NamedTuple

from ..errors import DataError
from ..schema.records import Record
from ..storage import urls
from ..storage.files import ConfinedFiles, Files
from ..storage.fingerprints import version
from ..storage.links import Boundary
from .ref import SceneRef
from .scene_file import KEPT_PARSED, parse_scene


class SceneFile(NamedTuple):
    """`unknown` names the JSON fields that DGP does not have."""

    data: bytes
    record: Record
    unknown: list[str]


# The long scene that was opened last, and its autolabels, by their fingerprint and URL. A file that was not as the
# fingerprint has it comes with the version that was read.
_kept: dict[tuple[str, str], tuple[SceneFile, str | None]] = {}


def confine(ref: SceneRef, files: Files | ConfinedFiles | None) -> ConfinedFiles:
    """A reader for a scene's files. An autolabel scene is given that of its owner, and stays within its boundary."""
    if isinstance(files, ConfinedFiles):
        return files
    files = files or Files()
    if ref.roots is None:
        return ConfinedFiles(files, None)
    given = [folder for _, folder in ref.autolabels if not urls.is_within(folder, ref.folder)]
    return ConfinedFiles(files, Boundary([*ref.roots, *ref.link_roots, *given], files.paths))


def open_scene_file(ref: SceneRef, files: ConfinedFiles, is_autolabel: bool = False) -> SceneFile:
    """Links may lead into the real folder of a scene JSON, so one that lies outside must first prove to be a scene."""
    boundary = files.boundary
    refusal = boundary and not is_autolabel and boundary.refusal(ref.url)
    if not boundary or not refusal:
        return _read(ref, files)
    try:
        found = _read(ref, ConfinedFiles(files.unconfined, None))
    except DataError as error:
        raise (error if error.fault == "missing" else refusal) from None  # A parser's complaint quotes the file.
    if not (found.record.has("samples") or found.record.has("data")):
        raise refusal
    boundary.admit_folder_of(ref.url)
    return found


def _read(ref: SceneRef, files: ConfinedFiles) -> SceneFile:
    fingerprint, dependencies = ref.fingerprint.digest, files.unconfined.dependencies
    found, version_read = _kept.get((fingerprint, ref.url), (None, None))
    if found and (version_read is None or version_read == version(ref.url)):
        files.count_as_read(ref.url, len(found.data))
        return found
    for key in [key for key in list(_kept) if key[0] != fingerprint]:
        _kept.pop(key, None)
    data, unknown = files.read(ref.url), []
    found = SceneFile(data, parse_scene(data, ref.url, unknown), unknown)
    if not (found.record.has("samples") or found.record.has("data") or found.record.has("name")):
        raise DataError("is not a DGP scene: it has no samples, data or name", ref.url, "structure")
    if fingerprint and len(found.record.data) > KEPT_PARSED:
        _kept[fingerprint, ref.url] = found, dependencies.versions.get(ref.url) if dependencies else None
    return found
