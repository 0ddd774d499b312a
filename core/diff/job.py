"""The job `diff`. A unit compares a few scenes, and reads only the row groups that may hold them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Self

from ..audit.findings import code_span
from ..errors import UsageError
from ..limits import MB
from ..merging import Tally, add, merge
from ..options import as_typed
from ..storage.files import Fingerprint
from ..tables.listed import parquet_tables
from ..work.job import InputSource, Work
from ..work.pending_commit import PendingCommit, count
from ..work.receipts import Done
from ..work.run import Input, Origin, OutputSpec, Run, Unit, digest
from ..work.workspace import REJECTED, Workspace
from . import compare
from .compare import BOXES, CHANGES, STRUCTURE, Change, ComparedBoxes, Splits, StoredIndex, read_boxes

_OF_BOXES = ("added", "removed", "moved", "resized", "reclassified", "edited")
_MOST_CLASSES, _MOST_SCENES = 20, 5
_SELECTING = ("--split", "--sensors", "--annotations", "--limit", "--only", "--exclude", "--every")


class ComparedScene(Input, frozen=True, kw_only=True):
    """A scene of either index, with its splits in each. It has none where it is absent."""

    old_splits: Splits
    new_splits: Splits


class DiffJob(Work[ComparedScene, ComparedScene, Tally, Tally], InputSource[ComparedScene], kw_only=True):
    """It is its own source of inputs, and its own work.

    Its result counts changes by `scenes`, and `others` than those of boxes by item and change. Under an annotation key
    it counts boxes by class, and then by change or as `old` or `new`.
    """

    old: StoredIndex
    new: StoredIndex

    @property
    def inputs(self) -> Self:
        return self

    def locations(self) -> list[str]:
        return [self.old.url, self.new.url]

    def find(self) -> list[ComparedScene]:
        """A scene's size is its share, by samples, of all the rows."""
        was, now, samples, size = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set), Counter[str](), 0
        for index, splits in (self.old, was), (self.new, now):
            size += sum(group.size for groups in index.shards.values() for group in groups)
            for scene, split, number in index.rows("scenes", ["split", "samples"]):
                splits[scene].add(split)
                samples[scene] += number + 1
        if not samples:
            raise UsageError(f"there is nothing to compare: neither {self.old.url} nor {self.new.url} has a scene")
        origin = Origin(self.new.url, reads=(self.old.url,), binding={"OLD": self.old.url})
        fingerprint, total = Fingerprint(digest([list(self.old.shards), list(self.new.shards)])), samples.total()
        return [
            ComparedScene(
                name=scene,
                splits=(min(now[scene] or was[scene]),),
                root=self.new.url,
                fingerprint=fingerprint,
                size=size * number // total,
                cost=size * number // total + 1,
                old_splits=tuple(sorted(was[scene])),
                new_splits=tuple(sorted(now[scene])),
                origin=origin,
            )
            for scene, number in sorted(samples.items())
        ]

    def spec(self) -> OutputSpec:
        return OutputSpec(job="diff", tables=(CHANGES,), unit_size=8 * MB)

    def do(self, unit: Unit[ComparedScene], space: Workspace) -> Tally:
        sides = {
            "old": self.old._replace(scenes={item.name: item.old_splits for item in unit.inputs}, counted=space.files),
            "new": self.new._replace(scenes={item.name: item.new_splits for item in unit.inputs}, counted=space.files),
        }
        was, now = map(compare.read_scenes, sides.values())
        pairs = {name: compare.pair_samples(name, was[name], now[name]) for name in was}
        changes = [each for name in was for each in compare.compare_scene(name, was[name], now[name], pairs[name])]
        every_pair, found = [pair for own in pairs.values() for pair in own], Tally()
        for key in BOXES:
            if parts := [rows for side, index in sides.items() for rows in read_boxes(index, key, every_pair, side)]:
                compared = ComparedBoxes(key, parts, every_pair)
                changes += compared.changes()
                for side in sides:
                    add(found, {key: {name: {side: n} for name, n in compared.totals(side == "new").items()}})
        space.table(CHANGES).add(sorted(changes, key=_order))
        space.samples += len(every_pair)
        for each in changes:
            name = each.old if each.change == "reclassified" else each.class_name  # The class that it had.
            group, item = (str(each.annotation), name) if each.item == "box" else ("others", each.item)
            add(found, {"scenes": {each.scene: 1}, group: {item: {each.change: 1}}})
        return found

    def finalize(self, done: list[Done[ComparedScene]], run: Run) -> PendingCommit:
        text = "\n".join([*_summary(merge(self.results_of(done))), *self._limits()])
        return PendingCommit.staging({"summary.md": f"{text}\n".encode()}, [text], run)

    def _limits(self) -> Iterator[str]:
        manifests = {"OLD": self.old.manifest, "NEW": self.new.manifest}
        tables = {name for manifest in manifests.values() for name in parquet_tables(manifest.files)}
        if others := sorted(tables - {*STRUCTURE, *BOXES, "tracks", REJECTED.name}):
            yield f"\nNot compared: {', '.join(others)}."
        was, now = (as_typed({flag: of.binding.get(flag) for flag in _SELECTING}) for of in manifests.values())
        if was != now:
            was, now = (code_span(options) or "no selection" for options in (was, now))
            yield f"\nOLD was indexed with {was} and NEW with {now}; what only one selects counts as a change."
        for side, manifest in manifests.items():
            if skipped := sum(file.rows for file in manifest.shards(REJECTED.name)):
                yield f"\n{side} skipped {count(skipped, 'bad item')}; what it skipped counts as absent from it."


def _order(each: Change) -> tuple[str, int, int]:
    return each.scene, -1 if each.sample is None else each.sample, -1 if each.old_sample is None else each.old_sample


def _summary(found: Tally) -> Iterator[str]:
    """Markdown that is also read in a terminal."""
    scenes = found.get("scenes", {})
    yield f"{count(sum(scenes.values()), 'change')} in {count(len(scenes), 'scene')}." if scenes else "No changes."
    if others := sorted((item, *each) for item, own in found.get("others", {}).items() for each in own.items()):
        yield "\n" + "\n".join(f"- {count(number, item)} {change}" for item, change, number in others)
    for key in BOXES:
        yield from _table(key, {name: Counter(own) for name, own in sorted(found.get(key, {}).items())})
    if len(scenes) > 1:
        most = sorted(scenes.items(), key=lambda item: (-item[1], item[0]))[:_MOST_SCENES]
        yield "\nMost changed: " + ", ".join(f"{code_span(name)} ({number:,})" for name, number in most) + "."


def _table(key: str, by_class: dict[str, Counter[str]]) -> Iterator[str]:
    """Has the classes that have changed most, and the sums of all."""
    sizes = {
        name: sum(own[change] for change in _OF_BOXES) or abs(own["new"] - own["old"]) for name, own in by_class.items()
    }
    if not (names := sorted(filter(sizes.get, sizes), key=lambda name: -sizes[name])):
        return
    columns = ("old", "new", *_OF_BOXES)
    shown = {code_span(name): by_class[name] for name in names[:_MOST_CLASSES]}
    shown["All classes"] = sum(by_class.values(), Counter[str]())
    rows = [[key, *columns], *([name, *(f"{own[column]:,}" for column in columns)] for name, own in shown.items())]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    yield ""
    for name, *cells in rows:
        yield f"| {' | '.join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])} |"
    if more := len(names[_MOST_CLASSES:]):
        yield f"\nThe last row includes {count(more, 'class')} with fewer changes."
