"""`features.json`, which says what the records of an export hold."""

from typing import Any, Literal

import msgspec

from ..work.manifest import FORMAT_VERSION
from .examples import Examples
from .recipe import Recipe
from .records import Layout, LayoutName
from .shape import Offer, Shape

FEATURES = "features.json"
Format = Literal["parquet", "tfrecord"]


class Description(msgspec.Struct, kw_only=True):
    """`columns` gives the sensor and time step of each column of `samples`. Only TFRecord has `features`."""

    format_version: int = FORMAT_VERSION
    layout: LayoutName
    format: Format
    recipe: Recipe
    sensors: dict[str, Offer]
    classes: dict[str, dict[int, str]]
    columns: dict[str, dict[str, Any]]
    features: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, name: LayoutName, format_: Format, shape: Shape, recipe: Recipe) -> "Description":
        layout = Layout(name, shape, recipe)
        return cls(
            layout=name,
            format=format_,
            recipe=recipe,
            sensors=shape.sensors,
            classes={
                label: {int(n): names[n] for n in sorted(names, key=int)} for label, names in shape.classes.items()
            },
            columns={column: slot._asdict() for column, slot in layout.slots.items()},
            features=Examples(layout).describe() if format_ == "tfrecord" else {},
        )

    def plain(self) -> dict[str, Any]:
        """With its sets as sorted lists."""
        return msgspec.to_builtins(self) | {"sensors": msgspec.to_builtins(self.sensors, order="sorted")}
