"""The same data twice: within a split, and across splits."""

from collections.abc import Iterable, Iterator

from ...storage import urls
from ..check import Hit, Twin, check
from ..views import Copy, DatasetView


def _sides(splits: Iterable[str]) -> set[str]:
    """`train_overfit` is by design a part of `train`."""
    return {"train" if split == "train_overfit" else split for split in splits}


def _originals(copies: Iterable[Copy]) -> dict[str, Copy]:
    """The first copy on each side."""
    firsts: dict[str, Copy] = {}
    for copy in copies:
        for side in _sides(copy.splits):
            firsts.setdefault(side, copy)
    return firsts


def _at(copy: Copy, message: str, cause: str, original: Copy, *others: Copy) -> Hit:
    twins = tuple(Twin(twin.scene, twin.sample, twin.sensor) for twin in dict.fromkeys((original, *others)))
    place = copy.scene, copy.sample, copy.sensor, copy.path
    return Hit(message, original.path, None, *place, cause=cause, twins=twins)


@check("duplicate-file", "warning", on="copies", per_sensor=False, pictured=True)
def duplicate_file(copies: list[Copy]) -> Iterator[Hit]:
    """An image or a cloud with the same bytes as another of its split.

    It is trained on twice, perhaps with different labels. Drop the copy, or the scene that was imported twice.
    """
    originals = _originals(copies)
    for copy in copies:
        if others := [originals[side] for side in sorted(_sides(copy.splits)) if originals[side] is not copy]:
            yield _at(copy, f"The file is the same as {others[0].path}", "", others[0])


@check("split-leakage", "error", on="dataset", per_sensor=False, pictured=True)
def split_leakage(dataset: DatasetView) -> Iterator[Hit]:
    """A scene or an agent group in two splits, or an image or a cloud with the same bytes as one of another split.
    `train_overfit` counts as `train`.

    The model is evaluated on what it was trained on, so its scores are too high. Keep each drive in one split.
    """
    where = "".join(f" in {urls.name(index.url)}" for index in dataset.indexes if index.role == "dataset")
    for scene, splits in dataset.splits.items():
        if len(_sides(splits)) > 1:
            yield Hit(f"The scene is in {' and '.join(splits)}{where}", ", ".join(splits), scene=scene)
    for index in (index for index in dataset.indexes if index.role == "agents"):
        listed: dict[str, dict[str, None]] = {}
        for split, paths in index.all_splits.items():
            for path in paths:
                listed.setdefault(path, {})[split] = None
        for path, splits in listed.items():
            if len(_sides(splits)) > 1 and splits.keys() & index.splits.keys():
                message = f"The agent group is in {' and '.join(splits)}"
                yield Hit(message, ", ".join(splits), path=index.url, object=path, cause="agents")


def _rank(side: str) -> tuple[bool, bool, str]:
    return side != "train", side != "val", side


def _last_side(splits: Iterable[str]) -> str:
    """Of the splits of a scene, the one that it is evaluated in."""
    return max(_sides(splits), key=_rank)


@split_leakage.also("copies")
def _leaked_files(copies: list[Copy]) -> Iterator[Hit]:
    """Of two splits, the one that is evaluated on gets the finding. Its scene's first copy lists the twins."""
    originals = _originals(copies)
    side, last = min(originals, key=_rank), max(originals, key=_rank)
    twins = [copy for copy in copies if _last_side(copy.splits) != last]
    original = next((copy for copy in copies if _last_side(copy.splits) == side), None)
    told = set()
    for copy in copies:
        if side not in _sides(copy.splits) or (original and _last_side(copy.splits) != side):
            other = original or originals[side]
            message = f"This {'+'.join(copy.splits)} file is the same as {other.path}, in {side}"
            yield _at(copy, message, "content", other, *(() if copy.scene in told else twins))
            told.add(copy.scene)
