"""The sensors, labels and classes of a whole dataset, which decide the columns that all of its shards have."""

from collections.abc import Iterable
from typing import Self

import msgspec

from ..dgp.reader import selected_labels, selected_ontologies
from ..dgp.scene import Scene
from ..dgp.selection import Selection
from ..errors import DataError
from .assembly import label_name


class Offer(msgspec.Struct):
    """The types of datum that a sensor has, and its labels, each `<key>` or `<model>/<key>`."""

    types: set[str] = set()
    labels: set[str] = set()

    def absorb(self, others: Iterable["Offer"]) -> Self:
        for other in others:
            self.types |= other.types
            self.labels |= other.labels
        return self


class Shape(msgspec.Struct):
    """`sensors` are by lower-case name. `classes` has, for each label, the name of each contiguous id."""

    sensors: dict[str, Offer] = {}
    classes: dict[str, dict[str, str]] = {}

    @classmethod
    def of(cls, scene: Scene, selection: Selection) -> Self:
        shape = cls()
        for datum in (datum for position in range(len(scene)) for datum in scene.sample(position).datums):
            if selection.takes_sensor(datum.sensor):
                labels = {label_name(model, kind.key) for model, kind, _ in selected_labels(scene, datum, selection)}
                shape.sensors.setdefault(datum.sensor.lower(), Offer()).absorb([Offer({datum.type}, labels)])
        used = shape.whole.labels
        for model, kind, ontology in selected_ontologies(scene, selection):
            if (name := label_name(model, kind.key)) in used:
                shape.classes[name] = {str(number): ontology.label(raw) for raw, number in ontology.contiguous.items()}
        return shape

    @classmethod
    def common(cls, shapes: Iterable[tuple[str, "Shape"]]) -> Self:
        """Of named scenes. A contiguous id must mean one class in all of them, or a model would learn nonsense."""
        whole, origins = cls(), {}
        for scene, shape in shapes:
            for sensor, offer in shape.sensors.items():
                whole.sensors.setdefault(sensor, Offer()).absorb([offer])
            for label, classes in shape.classes.items():
                for number, name in classes.items():
                    origin = origins.setdefault((label, number), scene)
                    if (first := whole.classes.setdefault(label, {}).setdefault(number, name)) != name:
                        raise DataError(
                            f"the scenes' ontologies differ: the training id {number} of {label} is {first} in {origin}"
                            f" and {name} in {scene}. Give them one ontology, leave {label} out with"
                            f" --{'autolabels' if '/' in label else 'annotations'}, or use --layout tables",
                            fault="structure",
                        )
        return whole

    @property
    def whole(self) -> Offer:
        return Offer().absorb(self.sensors.values())

    def encode(self) -> str:
        return msgspec.json.encode(self, order="sorted").decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        return msgspec.json.decode(text, type=cls)
