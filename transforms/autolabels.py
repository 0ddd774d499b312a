"""A model's predictions as DGP's autolabels."""

import os

import apache_beam as beam

from ..core.dgp.autolabels import AutolabelWriter, Classes
from .adapter import PCollection


class WriteAutolabels(beam.PTransform):
    """`Prediction` in, the URL of each scene's `scene.json` out. The arguments are those of `write_autolabels`.

    Labels are written where they are made, and only their paths cross a shuffle. A retry writes the same files again.
    """

    def __init__(self, root: str | os.PathLike[str], model: str, classes: Classes) -> None:
        super().__init__()
        self._writer = AutolabelWriter(root, model, classes)

    def expand(self, input_or_inputs: PCollection) -> PCollection:
        writer = self._writer
        return (
            input_or_inputs
            | "Store" >> beam.Map(lambda prediction: (writer.folder(prediction.scene), writer.store(prediction)))
            | "By scene" >> beam.GroupByKey()
            | "Publish" >> beam.MapTuple(lambda _, stored: writer.publish(stored))
        )
