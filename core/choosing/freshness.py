"""Whether an audit speaks of a dataset as it is now."""

from collections import defaultdict

from .. import storage
from ..audit.occurrences import CommittedAudit
from ..dgp.ref import SceneRef
from ..dgp.selection import Selection, Source
from ..dgp.source import Dataset
from ..dgp.survey import Surveyor
from ..errors import UsageError
from ..work.claim import differences
from ..work.ledger import count, examples


def require_current_audit(
    audit: CommittedAudit, source: Source, selection: Selection, whole: Dataset, selected: list[SceneRef]
) -> list[str]:
    """Refuses an audit of another dataset, or one that has not seen the selected scenes as they are.

    Gives notes on what else the job reads that the audit did not.
    """
    out, _, state = audit
    here = {"source": whole.location, "--dataset-root": source.dataset_root, "--autolabel-root": source.autolabel_root}
    there = {key: state.binding.get(key) for key in here}
    if keys := differences(there, here):
        told = "; ".join(f"{key} is {there[key] or 'not set'} there and {here[key] or 'not set'} here" for key in keys)
        raise UsageError(f"the audit in {out} is of another dataset: {told}")

    def refuse(scenes: set[str], what: str) -> None:
        if scenes:
            told = f"{count(len(scenes), 'scene')} {what}: {examples(scenes)}"
            raise UsageError(f"the audit in {out} is out of date: {told}. Run it again; it reads only what it must")

    splits = {ref.name: ref.all_splits for ref in whole.scenes}
    moved = {name for name, _ in splits.items() ^ state.measures.splits.items()}
    refuse(moved, "joined or left a split since")
    refuse({ref.name for ref in selected if ref.name not in state.stamps}, "that it did not look at")
    stamps = _stamps(selected, source, out)
    refuse({name for name, stamp in stamps.items() if stamp != state.stamps[name]}, "changed since")

    notes = []
    for option in ("sensors", "annotations", "autolabels"):
        audited, read = state.binding.get(f"--{option}"), getattr(selection, option)
        if audited is not None and (read is None or not set(read) <= set(audited)):
            notes.append(f"The audit had --{option} {','.join(audited) or 'none'}: others' errors are not excluded")
    if unseen := splits.keys() - state.stamps.keys():
        notes.append(f"The audit left out {count(len(unseen), 'scene')}: what leaks into those is not excluded")
    return notes


def _stamps(scenes: list[SceneRef], source: Source, out: str) -> dict[str, str]:
    """It costs a listing of each scene's folder. Those that the audit excludes count too: they may have been mended."""
    by_folder: dict[str, list[SceneRef]] = defaultdict(list)
    for ref in scenes:
        by_folder[ref.folder].append(ref)
    surveyor = Surveyor(source.autolabel_root, out)

    def stamp(group: list[SceneRef]) -> list[tuple[str, str]]:
        return [(found.ref.name, found.ref.stamp) for found in surveyor.survey(group)]

    return dict(pair for pairs in storage.concurrently(stamp, by_folder.values(), source.location) for pair in pairs)
