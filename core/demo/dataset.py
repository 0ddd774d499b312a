"""The scenes and their splits, as DGP's files."""

from collections.abc import Generator, Iterator

from ..dgp import writer
from ..dgp.writer.messages import rfc3339
from .agents import agents
from .maps import street_map
from .scene import DemoScene
from .spec import DemoSpec
from .world import PERIOD


def generate(spec: DemoSpec) -> Iterator[tuple[str, bytes]]:
    """Every file's path, relative to the dataset's root, and its bytes. `scene_dataset_v1.0.json` comes last."""
    in_val = max(spec.scenes // 3, 1) if spec.scenes > 1 else 0
    listed, created = [], 0
    for index in range(spec.scenes):
        scene = DemoScene(spec, index)
        created = scene.created
        entry = yield from _scene_files(scene)
        listed.append(writer.ListedScene(scene.info.name, ("train" if index < spec.scenes - in_val else "val",), entry))
    info = writer.DatasetInfo(
        name="scenebeam_demo",
        creation_date=rfc3339(created)[:10],
        creator="scenebeam",
        description=f"Generated street scenes, seed {spec.seed}",
        origin="PUBLIC",
        frame_per_second=1 / PERIOD,
    )
    yield from writer.encode_dataset(info, listed).items()


def _scene_files(scene: DemoScene) -> Generator[tuple[str, bytes], None, writer.SceneEntry]:
    given: set[str] = set()

    def new(files: writer.Encoded) -> list[tuple[str, bytes]]:
        found = [(f"{scene.info.name}/{path}", data) for path, data in files.items() if path not in given]
        given.update(files)
        return found

    calibrations, samples = scene.calibrations(), []
    for loaded in scene.samples():
        sample, files = writer.encode_sample(loaded, calibrations)
        samples.append(sample)
        yield from new(files)
    groups, maps = [], []
    if scene.spec.every_kind:
        groups, maps = [agents(scene.world, scene.spec.samples)], [street_map(scene.world)]
    entry, files = writer.encode_scene(scene.info, samples, scene.ontologies(), groups, maps)
    yield from new(files)
    return entry
