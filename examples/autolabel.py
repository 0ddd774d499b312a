"""Runs a model over every camera image with Beam's RunInference, and writes its boxes as autolabels.

python examples/autolabel.py scenebeam-demo/dataset autolabels [Beam's options]
scenebeam index scenebeam-demo/dataset --autolabel-root autolabels -o with-boxes

The model stands in for yours: it puts a box around what is red. Beam has handlers for torch, ONNX and TensorFlow.
"""

import sys
from collections.abc import Callable, Iterator, Sequence

import apache_beam as beam
import numpy as np
from apache_beam.ml.inference.base import KeyedModelHandler, ModelHandler, PredictionResult, RunInference
from apache_beam.options.pipeline_options import PipelineOptions

from scenebeam.transforms import (
    Box2D,
    ListScenes,
    LoadedSample,
    Prediction,
    ReadSamples,
    SceneRef,
    Selection,
    WriteAutolabels,
)

CLASSES = ["Red"]
Place = tuple[SceneRef, int, str]
# A row for each box: left, top, right, bottom, class id and score.
Detector = Callable[[np.ndarray], np.ndarray]


def find_red(pixels: np.ndarray) -> np.ndarray:
    red = pixels[..., 0] > 2 * pixels[..., 1:].max(axis=2).astype(int)
    rows, columns = np.nonzero(red)
    if not rows.size:
        return np.empty((0, 6))
    left, top, right, bottom = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return np.array([[left, top, right, bottom, 0, red[top:bottom, left:right].mean()]])


class RedHandler(ModelHandler[np.ndarray, PredictionResult, Detector]):
    def load_model(self) -> Detector:
        return find_red

    def run_inference(
        self, batch: Sequence[np.ndarray], model: Detector, inference_args: object = None
    ) -> list[PredictionResult]:
        return [PredictionResult(pixels, model(pixels)) for pixels in batch]


def images(scene: SceneRef, loaded: LoadedSample) -> Iterator[tuple[Place, np.ndarray]]:
    for frame in loaded.frames:
        if frame.datum.type == "image":
            yield (scene, frame.datum.sample, frame.datum.sensor), frame.payload.rgb()


def as_prediction(place: Place, result: PredictionResult) -> Prediction:
    boxes = [
        Box2D(class_id=class_id, x=left, y=top, width=right - left, height=bottom - top)
        for left, top, right, bottom, class_id in result.inference[:, :5].round().astype(int)
    ]
    return Prediction(*place, "bounding_box_2d", boxes, scores=result.inference[:, 5])


def main(source: str, root: str, *beam_options: str) -> None:
    unlabelled = Selection(annotations=[], autolabels=[])
    with beam.Pipeline(options=PipelineOptions(list(beam_options))) as pipeline:
        (
            pipeline
            | ListScenes(source, unlabelled)
            | ReadSamples(unlabelled)
            | beam.FlatMapTuple(images)
            | RunInference(KeyedModelHandler(RedHandler()))
            | beam.MapTuple(as_prediction)
            | WriteAutolabels(root, "red", CLASSES)
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
