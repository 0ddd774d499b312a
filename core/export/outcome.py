"""What the units of a records export wrote, and the documents, summary or refusal that follow from it."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import msgspec

from ..model.labels import BOXES_2D, is_autolabel
from ..tables.training_ids import TrainingIds
from ..work.ledger import count
from .recipe import Recipe
from .records import LayoutName
from .schema import DatasetSchema

_REASONS_SHOWN = 4


class RecordsOutcome(msgspec.Struct):
    """Counts a scene once however many splits list it. `labelled_images` are the frames with an image and 2D boxes."""

    records: int = 0
    labelled_images: int = 0
    left_out: dict[str, int] = {}
    training_ids: TrainingIds = msgspec.field(default_factory=TrainingIds)

    def absorb(self, others: Iterable["RecordsOutcome"]) -> Self:
        for other in others:
            self.records += other.records
            self.labelled_images += other.labelled_images
            self.left_out = dict(Counter(self.left_out) + Counter(other.left_out))
            self.training_ids.absorb([other.training_ids])
        return self

    def leave_out(self, reason: str) -> None:
        self.left_out[reason] = self.left_out.get(reason, 0) + 1

    @property
    def suits_object_detection(self) -> bool:
        """That API takes every record for a labelled image, and would learn that the others show nothing."""
        return self.labelled_images == self.records

    def summary(self, layout: LayoutName) -> list[str]:
        lines = [f"{count(self.records, 'record')} in {layout}/"]
        if self.left_out:
            lines += [f"Left out {self._left_out(layout)}: see the table `left_out`", *self._reasons()]
        return lines

    def why_no_records(self, layout: LayoutName, options: str, rejected: list[str]) -> str:
        """`options` are as they were typed, and `rejected` the bad items that were skipped."""
        lines = ["there are no records, so nothing was committed"]
        if self.left_out:
            lines += [f"Left out {self._left_out(layout)}{f' under {options}' if options else ''}:", *self._reasons()]
        if rejected:
            lines.append(f"Skipped {count(len(rejected), 'bad item')}, such as {min(rejected)}")
        if not self.left_out and not rejected:
            lines.append("The selected scenes have no samples, or their samples no datums.")
        return "\n".join(lines)

    def why_no_label_map(self, layout: LayoutName, schema: DatasetSchema, recipe: Recipe) -> str:
        """With the flags that make every record a labelled image."""
        cameras = [name for name, has in schema.sensors.items() if "image" in has.types and BOXES_2D in has.labels]
        flags = f"--layout frames --sensors {','.join(cameras)} --annotations {BOXES_2D}"
        if any(map(is_autolabel, schema.any_sensor.labels)):
            flags += " --autolabels none"
        flags += " --only-annotated-datums"
        if "image" in recipe.ignore_raw:
            flags += ", and no --ignore-raw-datum image"
        others = f"{self.records - self.labelled_images:,} of {count(self.records, 'record')} are not labelled images"
        cause = others if layout == "frames" else "these records are samples"
        advice = f"For the Object Detection API, export to another folder with {flags}"
        return f"No label_map.pbtxt, since {cause}" + (f". {advice}" if cameras else "")

    def _left_out(self, layout: LayoutName) -> str:
        return count(sum(self.left_out.values()), "datum" if layout == "frames" else "sample")

    def _reasons(self) -> list[str]:
        reasons = sorted(self.left_out.items(), key=lambda item: (-item[1], item[0]))
        lines = [f"  {number:,}: {reason}" for reason, number in reasons[:_REASONS_SHOWN]]
        if rest := sum(number for _, number in reasons[_REASONS_SHOWN:]):
            lines.append(f"  {rest:,}: other reasons")
        return lines
