"""The sensors, labels and classes of a whole dataset, which decide the columns that all of its shards have."""

from collections.abc import Iterable
from typing import Self

import msgspec

from ..dgp.reader import selected_labels
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError
from ..model.labels import is_autolabel, label_name
from ..tables.training_ids import Numbering, numbering_of


class SensorSchema(msgspec.Struct):
    """The types of datum that a sensor has, and its labels, each `<key>` or `<model>/<key>`."""

    types: set[str] = set()
    labels: set[str] = set()

    def absorb(self, others: Iterable["SensorSchema"]) -> Self:
        for other in others:
            self.types |= other.types
            self.labels |= other.labels
        return self


class DatasetSchema(msgspec.Struct):
    """`sensors` are by lower-case name. `classes` has, for each label, the name of each training id in order."""

    sensors: dict[str, SensorSchema] = {}
    classes: dict[str, list[tuple[int, str]]] = {}

    @classmethod
    def of(cls, scene: Scene, selection: Selection) -> Self:
        schema = cls()
        for datum in (datum for position in range(len(scene)) for datum in scene.sample(position).datums):
            if selection.takes_sensor(datum.sensor):
                sensor = schema.sensors.setdefault(datum.sensor.lower(), SensorSchema())
                sensor.types.add(datum.type)
                sensor.labels |= {
                    label_name(model, kind.key) for model, kind, _ in selected_labels(scene, datum, selection)
                }
        used, numbering = schema.any_sensor.labels, numbering_of(scene, selection)
        schema.classes = {label: sorted(names.items()) for label, names in numbering.items() if label in used}
        return schema

    @classmethod
    def common(cls, schemas: Iterable[tuple[str, "DatasetSchema"]]) -> Self:
        """Of named scenes. A training id must mean one class in all of them, or a model would learn nonsense."""
        sensors: dict[str, SensorSchema] = {}
        numbering: Numbering = {}
        origins: dict[tuple[str, int], str] = {}
        for scene, schema in schemas:
            for name, sensor in schema.sensors.items():
                sensors.setdefault(name, SensorSchema()).absorb([sensor])
            for label, classes in schema.classes.items():
                for number, name in classes:
                    origin = origins.setdefault((label, number), scene)
                    if (first := numbering.setdefault(label, {}).setdefault(number, name)) != name:
                        raise DataError(
                            f"the scenes' ontologies differ: the training id {number} of {label} is {first} in {origin}"
                            f" and {name} in {scene}. Give them one ontology, leave {label} out with"
                            f" --{'autolabels' if is_autolabel(label) else 'annotations'}, or use --layout tables",
                            fault="structure",
                        )
        classes = {label: sorted(names.items()) for label, names in sorted(numbering.items())}
        return cls(dict(sorted(sensors.items())), classes)

    @property
    def any_sensor(self) -> SensorSchema:
        """All that any of the sensors has."""
        return SensorSchema().absorb(self.sensors.values())
