"""Every job is one graph. Only the inside of a parallel map depends on whether there is a pool of processes."""

import json

import apache_beam as beam
import pytest
from apache_beam.pipeline import PipelineVisitor

from scenebeam.core.work.run import Run
from scenebeam.transforms.steps import ForEach, RememberingOptions
from scenebeam.transforms.work import ProcessUnits
from support import tiny
from support.every_job import JOBS
from support.foreign import write_nuscenes
from support.one_graph import parse
from support.waymo import METADATA

MOST_STEPS = 70


class Steps(PipelineVisitor):
    """`leaves` counts Beam's primitive steps, and `outline` names them, with each parallel map as one."""

    def __init__(self, build, job, run):
        self.leaves, self.outline = 0, []
        pipeline = beam.Pipeline("FnApiRunner", RememberingOptions([]))
        build(pipeline, job, run)
        pipeline.visit(self)

    def visit_transform(self, node):
        self.leaves += 1
        is_mapping = isinstance(node.parent.transform, ForEach | ProcessUnits) or "/Reshuffle/" in node.full_label
        if not is_mapping:
            self.outline.append(node.full_label)

    def enter_composite_transform(self, node):
        if isinstance(node.transform, ForEach | ProcessUnits | beam.Reshuffle) and "/Work/" not in node.full_label:
            self.outline.append(node.full_label)


@pytest.mark.parametrize("name", ["stats", "index", "samples", "dgp", "nuscenes", "audit", "keypoints"])
def test_a_job_has_the_same_short_graph_with_and_without_a_pool(name, tmp_path):
    if name == "nuscenes":
        write_nuscenes(tmp_path / "nuscenes")
    tiny.scene(tmp_path / "dataset/a", [tiny.datum("L", "point_cloud", ("c.npz", None))])
    (tmp_path / "entry.json").write_text(json.dumps(METADATA))
    (tmp_path / "excluded.csv").write_text("scene,sample\nscene_002,2\n")
    build, job, args = parse([*JOBS[name].format(inputs=tmp_path, local=tmp_path).split(), "-o", f"{tmp_path}/out"])
    local, cluster = (Steps(build, job, Run(out=args.out, workers=workers, full=True)) for workers in (2, 0))
    assert local.outline == cluster.outline
    assert len(local.outline) <= local.leaves < cluster.leaves <= MOST_STEPS
