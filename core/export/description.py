"""`features.json`, which says what the records of an export hold."""

from typing import Literal

import msgspec

from ..model.changes import Changes
from ..work.manifest import FORMAT_VERSION
from .examples import Examples
from .recipe import Recipe
from .records import Layout, LayoutName
from .schema import DatasetSchema, SensorSchema

FEATURES = "features.json"
Format = Literal["parquet", "tfrecord"]


class Description(msgspec.Struct, kw_only=True):
    """`columns` gives the sensor and time step of each column of `samples`. Only TFRecord has `features`."""

    format_version: int = FORMAT_VERSION
    layout: LayoutName
    format: Format
    recipe: Recipe
    changes: Changes = Changes()
    sensors: dict[str, SensorSchema]
    classes: dict[str, dict[int, str]]
    columns: dict[str, dict[str, object]]
    features: dict[str, dict[str, object]]

    @classmethod
    def of(
        cls, name: LayoutName, format_: Format, schema: DatasetSchema, recipe: Recipe, changes: Changes
    ) -> "Description":
        layout = Layout(name, schema, recipe)
        return cls(
            layout=name,
            format=format_,
            recipe=recipe,
            changes=changes,
            sensors=schema.sensors,
            classes={label: dict(names) for label, names in schema.classes.items()},
            columns={column: slot._asdict() for column, slot in layout.slots.items()},
            features=Examples(layout).describe() if format_ == "tfrecord" else {},
        )

    def plain(self) -> dict[str, object]:
        """With its sets as sorted lists."""
        return msgspec.to_builtins(self) | {"sensors": msgspec.to_builtins(self.sensors, order="sorted")}
