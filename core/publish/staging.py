"""Stages a DGP dataset for the commit, wherever its samples come from."""

from collections import Counter
from collections.abc import Sequence
from urllib.parse import quote

from ..dgp.selection import UNSPLIT
from ..dgp.writer.scene import AGENTS_JSON, DATASET_JSON, DatasetInfo, ListedScene, encode_dataset
from ..errors import DataError, UsageError
from ..work.manifest import INCOMPLETE, MANIFEST, STATUS, WORK
from ..work.pending_commit import PendingCommit, count, examples
from ..work.run import Run
from ..work.workspace import REJECTED, stage_bytes

_TAKEN = {name.lower() for name in (WORK, MANIFEST, INCOMPLETE, STATUS, DATASET_JSON, AGENTS_JSON, REJECTED.name)}


def scene_folder(name: str) -> str:
    """Where a scene of this name goes. It is a folder inside OUT, and none that OUT has for itself."""
    parts = [part for part in name.removesuffix(".json").split("/") if part not in ("", ".", "..")] or ["scene"]
    parts = [quote(part) if part.endswith(":") else part for part in parts]
    if parts[0].lower() in _TAKEN or parts[0].startswith("."):
        parts[0] = f"scene_{parts[0]}"
    return "/".join(parts)


def stage_dataset(info: DatasetInfo, scenes: Sequence[ListedScene], run: Run) -> PendingCommit:
    """The last step before the commit: the JSON files that list the scenes, in this order."""
    if not scenes:
        error = DataError("no scene has a chosen sample with a sensor file that can be read, so no result was saved")
        return PendingCommit.refusal(error)
    folders = Counter(scene.folder for scene in scenes)
    if shared := [folder for folder, users in folders.items() if users > 1]:
        error = UsageError(f"two scenes would be written to {examples(shared)}; rename one, or leave it out")
        return PendingCommit.refusal(error)
    files = [stage_bytes(run, path, data) for path, data in encode_dataset(info, scenes).items()]
    summary = [f"The dataset has {count(len(scenes), 'scene')}: {run.url(DATASET_JSON)}"]
    if unsplit := sum(UNSPLIT in scene.splits for scene in scenes):
        summary.append(f"Put {count(unsplit, 'scene')} without a split in train, as DGP has no `{UNSPLIT}`")
    return PendingCommit(files=files, entry_points=[file.path for file in files], summary=summary)
