"""The same data twice: within a split, and across splits."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
from more_itertools import partition

from ...merging import grouped
from ...model.choice import last_side, side_rank, sides_of
from ...model.spatial import count_near
from ...storage import urls
from ..check import Hit, Hits, NotJudged, Twin, check
from ..summaries.images import RECORD, Pair, near_pairs
from ..views import SECOND, Copy, DatasetView, SceneFacts

_MOST_MEMBERS_LISTED = 2000  # Of one group, or a placeholder image in every scene would give millions of occurrences.
_MAX_BITS = 16
_LONGEST_PAUSE = 1800 * SECOND
_FIRST_YEAR = 365 * 86_400 * SECOND  # A time before its end is counted from the start of a scene, or of a computer.

_Sided = tuple[str, SceneFacts]  # A side, and a scene that is on it.
_leak_check = partial(check, severity="error", on="dataset", per_sensor=False, pictured=True)


class _Timed(NamedTuple):
    start: int
    end: int
    side: str
    scene: SceneFacts


def _at(copy: Copy, message: str, cause: str, *twins: Copy, object: str | None = None) -> Hit:
    """The last of the twins is the original of the whole group."""
    frames = tuple(Twin(twin.scene, twin.sample, twin.sensor) for twin in twins)
    place = copy.scene, copy.sample, copy.sensor, copy.path
    return Hit(message, twins[0].path, None, *place, object=object, cause=cause, twins=frames)


@_leak_check("duplicate-file", severity="warning", on="copies", needs="copies", compares=("sensors", "scenes"))
def duplicate_file(copies: list[Copy]) -> Hits:
    """An image or a point cloud has the same bytes as another one in its split.

    It is trained on twice, perhaps with different labels. Drop the copy, or the scene that was imported twice.
    """
    originals: dict[str, Copy] = {}
    for copy in (copy for copy in copies if not copy.is_repeat):
        firsts = [originals.setdefault(side, copy) for side in sorted(sides_of(copy.in_splits))]
        if others := [first for first in firsts if first is not copy]:
            yield _at(copy, f"The file is the same as {others[0].path}", "", others[0])
    if len(sides_of(split for copy in copies for split in copy.in_splits or copy.splits)) > 1:
        for copy in (copy for copy in copies if not copy.in_splits):
            other = next(other for other in copies if other is not copy)
            message = f"The list leaves this sample out, but as context it would leak: its file is also {other.path}"
            yield _at(copy, message, "context", other)


@_leak_check("split-leakage", needs="listed_splits", compares=("sensors", "scenes"))
def split_leakage(dataset: DatasetView) -> Hits:
    """A scene or an agent file is in two splits, or an image or a point cloud has the same bytes as one in another
    split. `train_overfit` counts as `train`.

    The model is evaluated on what it was trained on, so its scores are too high. Keep each drive in one split.
    """
    named_in = [dataset.only] if dataset.only else [index.url for index in dataset.indexes if index.role == "dataset"]
    where = "".join(f" in {urls.name(url)}" for url in named_in if len(named_in) == 1)
    divided = {scene.name: [part.splits for part in scene.parts] for scene in dataset.scenes if scene.parts[1:]}
    for scene, all_splits in dataset.splits.items():
        for splits in divided.get(scene, [all_splits]):
            if len(sides_of(splits)) > 1:
                what = "Samples of the scene are" if scene in divided else "The scene is"
                yield Hit(f"{what} in {' and '.join(splits)}{where}", ", ".join(splits), scene=scene)
    for index in (index for index in dataset.indexes if index.role == "agents"):
        listed = grouped((path, split) for split, paths in index.all_splits.items() for path in dict.fromkeys(paths))
        for path, splits in listed.items():
            if len(sides_of(splits)) > 1 and index.splits.keys() & splits:
                message = f"The agent file is in {' and '.join(splits)} in {urls.name(index.url)}"
                yield Hit(message, ", ".join(splits), path=index.url, object=path, cause="agents")


@split_leakage.also("copies")
def _leaked_files(copies: list[Copy]) -> Hits:
    """The scenes that are evaluated on get the findings, with an occurrence for each member of the group.

    A member in an earlier split, or a frozen repeat, is the `object` of an occurrence at such a scene's first copy. So
    a leak that spreads in either direction has a new occurrence in the same finding.
    """
    copies = [copy for copy in copies if copy.in_splits]
    if len(sides := sides_of(split for copy in copies for split in copy.in_splits)) < 2:
        return
    first = min(sides, key=side_rank)
    training = [copy for copy in copies if first in sides_of(copy.in_splits)]
    original = min(training, key=lambda copy: side_rank(last_side(copy.in_splits)))
    # A scene in two splits is fixed by keeping it in the later one. Its copy still leaks if the original's differs.
    members = dict.fromkeys(copy for copy in training if last_side(copy.in_splits) == last_side(original.in_splits))
    hosts: dict[str, Copy] = {}
    for copy in (copy for copy in copies if copy not in members):
        host = hosts.setdefault(copy.scene, copy)
        if copy.is_repeat and copy is not host:
            message = f"This {'+'.join(host.in_splits)} file, which is also in {first}, is repeated as {copy.path}"
            yield _at(host, message, "content", copy, original, object=copy.path)
        else:
            message = f"This {'+'.join(copy.in_splits)} file is the same as {original.path}, in {first}"
            yield _at(copy, message, "content", original)
    for host in islice(hosts.values(), max(_MOST_MEMBERS_LISTED // len(copies), 1)):
        rank = side_rank(last_side(host.in_splits))
        for member in (copy for copy in copies if copy in members or side_rank(last_side(copy.in_splits)) < rank):
            message = f"This {'+'.join(host.in_splits)} file has a copy in {'+'.join(member.in_splits)}: {member.path}"
            yield _at(host, message, "content", *dict.fromkeys([member, original]), object=member.path)


def _parts(dataset: DatasetView) -> list[SceneFacts]:
    """The readable scenes. One that a list divides between splits comes once for each part."""
    return [part for scene in dataset.scenes if scene.readable for part in scene.parts or [scene]]


def _rivals(parts: list[SceneFacts]) -> list[_Sided]:
    """Each scene with its side, from train to test, if there are two sides. Some may be on several, as `train+val`."""
    scenes = [(sorted(sides_of(scene.splits), key=side_rank), scene) for scene in parts if scene.splits]
    scenes.sort(key=lambda item: (side_rank(item[0][-1]), side_rank(item[0][0])))
    sides = {side for own, _ in scenes for side in own}
    return [("+".join(own), scene) for own, scene in scenes] if len(sides) > 1 and len(scenes) > 1 else []


def _one_sided(dataset: DatasetView) -> tuple[list[_Sided], NotJudged]:
    """The rivals that are on one side each, and a count of the others. Those are `split-leakage`."""
    single, several = map(list, partition(lambda scene: len(sides_of(scene.splits)) > 1, _parts(dataset)))
    return _rivals(single), NotJudged("it is itself in two splits", len(several))


@_leak_check("near-duplicate-leakage", unit="bits", needs=("image", "splits"), compares="scenes", rests_on="scene")
def near_duplicate_leakage(dataset: DatasetView, *, max_bits: int = _MAX_BITS) -> Hits:
    """Two scenes in different splits have images that look the same: their perceptual hashes differ in at most
    `max_bits` of 256 bits. Up to 64 images of each scene are compared.

    One drive was imported twice and encoded again, or was split where the vehicle stood still. The model is evaluated
    on what it was trained on. Keep one of the two scenes, or put both in one split.
    """
    scenes = _rivals(_parts(dataset))
    plain = sum(bool(scene.summary.cameras) and not scene.summary.fingerprints for _, scene in scenes)
    yield NotJudged("its images show too little to be recognised", plain)
    yield NotJudged("it has no readable images", sum(not scene.summary.cameras for _, scene in scenes))
    for first, second, original, copy, bits, matches in _lookalikes(scenes, max_bits):
        (first_side, earlier), (side, later) = scenes[first], scenes[second]
        images = f"{matches} of {len(later.summary.fingerprints) // RECORD.itemsize} images tried in this {side} scene"
        message = f"{images} look the same as images of {earlier.name}, in {first_side}{_likely_cause(earlier, later)}"
        yield Hit(message, bits, max_bits, *copy, cause=original.scene, twins=(original,))


@duplicate_file.also("dataset")
def _lookalike_context(dataset: DatasetView) -> Hits:
    """Samples that a list leaves out may still be context. Only some are compared, so the hit is of them all."""
    if unlisted := {scene.name: scene.unlisted for scene in dataset.scenes if scene.unlisted}:
        scenes, twins = _rivals([*_parts(dataset), *unlisted.values()]), dict[str, Twin]()
        for alike in _lookalikes(scenes, _MAX_BITS):
            for part, twin in (scenes[alike.first][1], alike.copy), (scenes[alike.second][1], alike.original):
                if part is unlisted.get(part.name):
                    twins.setdefault(part.name, twin)
        for scene, twin in twins.items():
            why = f"one looks the same as sample {twin.sample} of {twin.scene}"
            yield Hit(f"The samples that the list leaves out would leak as context: {why}", scene=scene, cause="alike")


class _Alike(NamedTuple):
    """The positions of two scenes, their closest images, and how many images of the second have a match."""

    first: int
    second: int
    original: Twin
    copy: Twin
    bits: int
    matches: int


def _lookalikes(scenes: list[_Sided], max_bits: int) -> Iterator[_Alike]:
    """Every scene that looks like one of another side is in at least one pair."""
    records = np.frombuffer(b"".join(scene.summary.fingerprints for _, scene in scenes), RECORD)
    sizes = np.array([len(scene.summary.fingerprints) // RECORD.itemsize for _, scene in scenes], int)
    owners, last_of_side = np.repeat(np.arange(len(scenes)), sizes), {side: n for n, (side, _) in enumerate(scenes)}
    groups = [n if len(sides_of(scene.splits)) > 1 else last_of_side[side] for n, (side, scene) in enumerate(scenes)]
    hashes, group_of = np.ascontiguousarray(records["hash"]), np.array(groups, int)[owners]
    alike: dict[tuple[int, int], dict[int, Pair]] = {}
    for forwards in (False, True):  # The first pass names every evaluated scene, and the second every training scene.
        found: dict[tuple[int, int], dict[int, Pair]] = {}
        for pair in near_pairs(hashes, group_of, max_bits, forwards=forwards):
            if records["file"][pair.first] != records["file"][pair.second]:
                found.setdefault((owners[pair.first], owners[pair.second]), {}).setdefault(pair.second, pair)
        alike = found | alike

    def frame(position: int) -> Twin:
        scene, record = scenes[owners[position]][1], records[position]
        return Twin(scene.name, int(record["sample"]), scene.summary.cameras[record["sensor"]])

    for (first, second), pairs in alike.items():
        closest = min(pairs.values(), key=lambda pair: pair.bits)
        yield _Alike(first, second, frame(closest.first), frame(closest.second), closest.bits, len(pairs))


def _likely_cause(first: SceneFacts, second: SceneFacts) -> str:
    """Why two scenes have images that look the same, if their clocks tell."""
    if not (first.summary.span and second.summary.span):
        return ""
    earlier, later = sorted([first.summary.span, second.summary.span])
    if 0 < (gap := (later[0] - earlier[1]) / SECOND) <= 60:
        return f". They were recorded {gap:.3g} s apart, so the vehicle probably stood still where the drive was split"
    return ". They have the same times, so the drive was probably encoded again" if earlier == later else ""


def _by_log(scenes: Iterable[_Sided]) -> Iterator[list[_Timed]]:
    """The scenes of each log, in order of time."""
    logs = grouped((s.recording.log, _Timed(*s.summary.span, side, s)) for side, s in scenes if s.summary.span)
    logs.pop("", None)
    return (sorted(timed, key=lambda item: (item.start, item.scene.name)) for timed in logs.values())


def _neighbours(timed: list[_Timed]) -> list[tuple[_Timed, _Timed]]:
    """Pairs each scene with two of each side: the one before it that ends last, and the next one to start."""
    pairs, latest, following = set[tuple[int, int]](), dict[str, int](), dict[str, int]()
    for position, item in enumerate(timed):
        pairs.update((earlier, position) for earlier in latest.values())
        if item.side not in latest or item.end > timed[latest[item.side]].end:
            latest[item.side] = position
    for position, item in reversed(list(enumerate(timed))):
        pairs.update((position, later) for later in following.values())
        following[item.side] = position
    return [(timed[earlier], timed[later]) for earlier, later in sorted(pairs)]


def _is_one_recording(earlier: _Timed, later: _Timed) -> bool:
    """Scenes with a placeholder for a log overlap in time if each has a clock of its own, or if two vehicles drove."""
    if later.start >= earlier.end - SECOND:
        return later.start > earlier.start
    if later.start - earlier.start < SECOND and later.start < _FIRST_YEAR:
        return False
    first, second = earlier.scene.summary.places, later.scene.summary.places
    return not (len(first) and len(second)) or np.linalg.norm(first - second[0], axis=1).min() < 50


@check("log-leakage", "warning", on="dataset", unit="s", needs="splits", compares="scenes")
def log_leakage(dataset: DatasetView, *, max_seconds: float = 5.0) -> Hits:
    """Two scenes in different splits come from the same log, and overlap in time or are within `max_seconds` of each
    other. A shared log name alone is not reported, since it is often a placeholder.

    They are one drive, with the same street, light and traffic, so scores are too high. Split by log.
    """
    scenes, not_judged = _one_sided(dataset)
    yield not_judged
    yield NotJudged("it has no log or no times", sum(not (s.recording.log and s.summary.span) for _, s in scenes))
    for timed in _by_log(scenes):
        for earlier, later in _neighbours(timed):
            gap = (later.start - earlier.end) / SECOND
            if earlier.side != later.side and gap <= max_seconds and _is_one_recording(earlier, later):
                other, here = sorted((earlier, later), key=lambda item: side_rank(item.side))
                how = f"is {gap:.3g} s from" if gap >= 0 else "overlaps in time with"
                log = here.scene.recording.log
                message = f"This {here.side} scene {how} {other.scene.name}, in {other.side}; both are of the log {log}"
                yield Hit(message, max(gap, 0), max_seconds, here.scene.name, object=other.scene.name)


def _world_frames(scenes: list[_Sided]) -> Iterator[list[_Sided]]:
    """The scenes of each location and, of the rest, those of each drive: a log without a long pause."""
    located = [(side, scene) for side, scene in scenes if scene.recording.location]
    yield from grouped((scene.recording.location, (side, scene)) for side, scene in located).values()
    for timed in _by_log(item for item in scenes if not item[1].recording.location):
        drive, end = [], timed[0].end
        for item in timed:
            if item.start - end > _LONGEST_PAUSE:
                yield drive
                drive = []
            drive.append((item.side, item.scene))
            end = max(end, item.end)
        yield drive


def _without_own_frames(scenes: list[_Sided]) -> list[_Sided]:
    """Where several scenes start at the origin, each has a frame of its own."""
    off_origin = [item for item in scenes if math.hypot(*item[1].summary.places[0]) > 3]
    return scenes if len(scenes) - len(off_origin) < 2 else off_origin


@check("place-leakage", "warning", on="dataset", unit="share", needs="splits", compares="scenes", rests_on="dataset")
def place_leakage(dataset: DatasetView, *, max_metres: float = 5.0) -> Hits:
    """Samples of one split were recorded within `max_metres` of samples of another. Each pair of splits is one finding,
    with an occurrence for each scene. Positions are compared only within one `location` or one drive, and not between
    scenes that each start at the origin.

    A model can learn the place by heart, which inflates scores for maps, depth and localisation. Split by area.
    """
    scenes, not_judged = _one_sided(dataset)
    yield not_judged
    posed = [item for item in scenes if item[1].summary.route]
    frames = [_without_own_frames(frame) for frame in _world_frames(posed)]
    judged = sum(len(frame) for frame in frames if frame and (frame[1:] or frame[0][1].recording.location))
    yield NotJudged("it has no poses", len(scenes) - len(posed))
    yield NotJudged("no `location` or drive ties its poses to those of other scenes", len(posed) - judged)
    samples: Counter[str] = Counter()
    for side, scene in posed:
        samples[side] += len(scene.summary.places)
    near: dict[tuple[str, str], dict[str, int]] = {}
    for frame in frames:
        sides = sorted({side for side, _ in frame}, key=side_rank)
        for first, second in combinations(sides, 2):
            known, tried = ([scene for side, scene in frame if side == wanted] for wanted in (first, second))
            counts = count_near([s.summary.places for s in known], [s.summary.places for s in tried], max_metres)
            found = {scene.name: count for scene, count in zip(tried, counts, strict=True) if count}
            near.setdefault((first, second), {}).update(found)
    for (first, second), counts in near.items():
        share = (total := sum(counts.values())) / samples[second]
        whole = f"{share:.1%} of {second}'s samples ({total:,} of {samples[second]:,}) lie within {max_metres:g} m"
        for name, count in counts.items():
            message = f"{whole} of one of {first}'s; {count:,} of them are in {name}"
            yield Hit(message, share, object=name, cause=f"{first} {second}")
