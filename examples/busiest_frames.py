"""A pipeline of your own: which samples have the most objects within 30 m of the lidar?

python examples/busiest_frames.py scenebeam-demo/dataset busiest.csv [Beam's options]
"""

import math
import sys

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from scenebeam.transforms import ListScenes, ReadTable


def is_near(box: dict) -> bool:
    return box["sensor_type"] == "point_cloud" and math.hypot(box["x"], box["y"]) < 30


def as_lines(busiest: list[tuple[tuple[str, str, int], int]]) -> list[str]:
    return [f"{split},{scene},{sample},{objects}" for (split, scene, sample), objects in busiest]


def main(source: str, target: str, *beam_options: str) -> None:
    with beam.Pipeline(options=PipelineOptions(list(beam_options))) as pipeline:
        (
            pipeline
            | ListScenes(source)
            | ReadTable("bounding_box_3d")
            | beam.Filter(is_near)
            | "Place" >> beam.Map(lambda box: (box["split"], box["scene"], box["sample"]))
            | beam.combiners.Count.PerElement()
            | beam.combiners.Top.Of(10, key=lambda counted: (counted[1], counted[0]))
            | beam.FlatMap(as_lines)
            | beam.io.WriteToText(target, shard_name_template="", header="split,scene,sample,objects")
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
