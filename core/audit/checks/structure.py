"""How scenes, samples, datums, calibrations and ontologies refer to each other."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from ...dgp.surroundings import Snapshot
from ...merging import Tally, grouped
from ...model.objects import Object
from ...problems import Problem
from ...stats import Json, dgp_statistics
from ..check import Hit, Hits, check
from ..views import DatasetView, LabelView, SceneView, Timeline, object_name, usual_ontologies


@check("invalid-structure", "error", on="problem")
def invalid_structure(problem: Problem) -> Hits:
    """A file can be parsed but makes no sense. For example, it is not a scene, or it gives one id to two classes.

    Loaders fail on the file, or guess what it means. Export it again.
    """
    if problem.fault == "structure" and problem.role != "datum":
        yield Hit(f"The {problem.role.replace('_', ' ')} entry {problem.reason}", cause=problem.role)


@check("dangling-key", "error", on="problem")
def dangling_key(problem: Problem) -> Hits:
    """A sample lists a key that leads to no datum, to several, to an empty one, or to a second datum of one sensor.

    The sample cannot be loaded. Give each datum a key of its own, and list only those keys.
    """
    if problem.role == "datum":
        yield Hit(problem.reason[:1].upper() + problem.reason[1:])


@check("repeated-key", "warning", on="scene", needs="frame")
def repeated_key(view: SceneView) -> Hits:
    """`Scene.data` holds a datum twice, or a sample lists a datum twice.

    DGP's own loader refuses the scene. Delete the repeat.
    """
    for key, count in Counter(view.scene.datum_keys).items():
        if count > 1 and view.scene.positions[key] is not None:
            yield Hit(f"The scene holds the datum {key} {count} times", count, 1, object=key)
    for sample in view.samples:
        for key, count in Counter(sample.datum_keys).items():
            if count > 1:
                yield Hit(f"The sample lists the key {key} {count} times", count, 1, sample=sample.position, object=key)


@check("repeated-scene", "warning", on="dataset", needs="index")
def repeated_scene(dataset: DatasetView) -> Hits:
    """A split lists the same file twice.

    Other loaders give that scene twice the weight. Delete the repeat.
    """
    for index in dataset.indexes:
        for split, paths in index.splits.items():
            for path, count in Counter(paths).items():
                if count > 1:
                    message = f"{split} lists {path} {count} times"
                    yield Hit(message, count, 1, path=index.url, object=path, cause=f"{index.role} {split}")


@check("broken-link", "warning", on="scene", per_sensor=False, needs="sequence")
def broken_link(view: SceneView) -> Hits:
    """A datum's `next_key` or `prev_key` does not name the same sensor's datum in the next or previous sample. A scene
    may have no links at all, and the links at its two ends are not checked.

    Code that follows the links gets the wrong frame, or none. Rebuild the links from the samples.
    """
    pairs = [(a, b) for datums in view.sensors.values() for a, b in pairwise(datums) if b.sample == a.sample + 1]
    if not any(a.next_key or b.prev_key for a, b in pairs):
        return
    owners = {datum.key: datum.id.name for datum in view.scene.record.data}
    for before, after in pairs:
        for datum, field, other in (before, "next_key", after), (after, "prev_key", before):
            if (link := getattr(datum, field)) != other.key and before.position != after.position:
                wrong = f"names a datum of {owners[link]}" if link in owners else "names no datum"
                message = f"{field} {wrong if link else 'is empty'}; it should name that of sample {other.sample}"
                yield Hit(message, link, other.key, sample=datum.sample, sensor=datum.sensor, object=field)


@check("missing-calibration", "error", on="scene", needs="frame")
def missing_calibration(view: SceneView) -> Hits:
    """A sample names no calibration, or its calibration lacks a sensor's extrinsics or a camera's intrinsics.

    Nothing can be projected, and DGP's own loader may silently use identity poses. Add the sensor's calibration.
    """
    for sample in view.samples:
        datums = [datum for datum in sample.datums if datum.type != "file_datum"]
        if datums and not sample.calibration_key:
            yield Hit("The sample names no calibration", sample=sample.position)
        elif datums and (view.scene.calibration(sample.calibration_key) or "calibration" not in view.bad.values()):
            for datum in datums:
                found = view.calibration(datum)
                if not found or not found.extrinsics or (datum.type == "image" and not found.intrinsics):
                    lacks = "entry" if not found else "intrinsics" if found.extrinsics else "extrinsics"
                    message = f"The calibration has no {lacks} for {datum.sensor}"
                    yield Hit(message, sample=datum.sample, **view.at_calibration(datum))


@check("missing-pose", "warning", on="scene", needs="frame")
def missing_pose(view: SceneView) -> Hits:
    """An image or a point cloud has no pose.

    Its labels have no place in the world, and sweeps cannot be accumulated. Store the sensor-to-world pose.
    """
    for datum in view.datums:
        if datum.pose is None and datum.type != "file_datum":
            yield Hit("The datum has no pose", sample=datum.sample, sensor=datum.sensor)


@check("missing-ontology", "error", on="labels", per_sensor=False, needs="classes")
def missing_ontology(view: LabelView) -> Hits:
    """Labels have class ids, but the scene names no ontology for their kind, or the ontology has no classes.

    The ids cannot be turned into names or training ids. Add the ontology to `Scene.ontologies`.
    """
    labels, scene = view.labels, view.frame.scene
    has_classes = labels.dense.class_sizes if labels.dense else labels.objects
    if has_classes and not labels.ontology.url:
        owner = scene.autolabels[labels.model] if labels.model else scene
        yield Hit(f"The scene names no ontology for {labels.name}", path=owner.ref.url, cause=labels.name)


@missing_ontology.also("scene")
def _empty_ontology(view: SceneView) -> Hits:
    for kind in view.scene.ontology_kinds():
        if not (ontology := view.scene.ontology(kind)).classes and ontology.url in view.read:
            yield Hit(f"The ontology of {kind.key} has no classes", path=ontology.url, cause=kind.key)


@check("ontology-mismatch", "error", on="dataset", needs=("classes", "scenes"), compares="scenes")
def ontology_mismatch(dataset: DatasetView) -> Hits:
    """A scene's ontology differs from that of most scenes in an id, a name, a colour or `isthing`.

    One id means two things, or training ids shift, and DGP's own loader refuses the dataset. Use one ontology and remap
    the labels.
    """
    # Several datasets need not agree: `--classes` gives them one ontology, and no export joins them without it.
    for peers in grouped((dataset.homes.get(scene.name), scene) for scene in dataset.scenes).values():
        for key, usual in usual_ontologies(peers).items():
            used = {scene.name: scene.ontologies[key] for scene in peers if key in scene.ontologies}
            others = {scene: (digest, path) for scene, (digest, path) in used.items() if digest != usual}
            for scene, (digest, path) in others.items():
                here, there = dataset.ontologies[digest], dataset.ontologies[usual]
                raw = min(raw for raw, _ in here.items() ^ there.items())
                mine, theirs, count = here.get(raw, "absent"), there.get(raw, "absent"), len(used) - len(others)
                message = f"In {key}, class {raw} is {mine} here, and {theirs} in {count} of {len(used)} scenes"
                yield Hit(message, mine, theirs, scene=scene, path=path, object=key)


def _stale(stored: Json, tally: Tally, tolerance: float, path: str | None = None) -> Hits:
    measured = dgp_statistics(tally)
    for field, type_ in ("image_statistics", "image"), ("pointcloud_statistics", "point_cloud"):
        said, real = stored.get(field, {}), measured.get(field)
        if not real or tally.get("unread", {}).keys() & {type_, "scene"} or not any(said.values()):
            continue
        wrong = []
        if said.get("count") and int(real["count"]) != said["count"]:
            wrong.append(("count", said["count"], int(real["count"])))
        for name in "mean", "stddev":
            pairs = list(zip(said.get(name, ()), real[name], real["stddev"], strict=False))
            pairs = [(a, b, spread) for a, b, spread in pairs if b != "NaN"]
            if any(a is None or abs(a - b) > tolerance * spread + 1e-3 * abs(b) + 1e-6 for a, b, spread in pairs):
                shown = ([float("nan") if pair[side] is None else pair[side] for pair in pairs] for side in (0, 1))
                wrong.append((name, *(", ".join(f"{number:.4g}" for number in numbers) for numbers in shown)))
        if wrong:
            details = "; ".join(f"{name} {a} stored, {b} measured" for name, a, b in wrong)
            message = f"The stored {type_.replace('_', ' ')} statistics are wrong: {details}"
            yield Hit(message, *wrong[0][1:], path=path, cause=field)


@check(
    "stale-statistics", "warning", on="timeline", needs="statistics", compares=("sensors", "scenes"), rests_on="dataset"
)
def stale_statistics(timeline: Timeline, *, tolerance: float = 0.05) -> Hits:
    """The statistics stored in a scene or dataset JSON are out of date: a count is wrong, or a mean or standard
    deviation is off by more than `tolerance` standard deviations.

    Inputs are normalised with the wrong numbers. Replace them with those that `scenebeam stats` writes.
    """
    yield from _stale(timeline.stored, timeline.tally, tolerance)


@stale_statistics.also("dataset")
def _stale_dataset_statistics(dataset: DatasetView, *, tolerance: float = 0.05) -> Hits:
    for index in dataset.indexes:
        yield from _stale(index.stored, dataset.tally, tolerance, index.url)


def _by_place(snapshots: Iterable[Snapshot]) -> dict[tuple[int | None, str | None, bool, int], list[Object]]:
    """By sample, sensor, kind and instance id. Agents without an id share a place, so their values tell."""
    return grouped(((s.sample, s.sensor, s.is_3d, s.box.instance_id), s.box) for s in snapshots)


@check("agents-disagree", "warning", on="scene", per_sensor=False, needs="agents")
def agents_disagree(view: SceneView) -> Hits:
    """The agents' tracks file and slices file disagree: a snapshot is missing from one of them, or differs there.

    Results depend on which of the two a loader reads. Write both again from the same snapshots.
    """
    for group in view.agents:
        if group.tracks and group.slices:
            tracked = [s for track in group.tracks for s in track.snapshots]
            sides = _by_place(tracked), _by_place(group.snapshots())
            for key in sides[0].keys() | sides[1].keys():
                tracks, slices = (side.get(key, []) for side in sides)
                if any(agent not in slices for agent in tracks) or any(agent not in tracks for agent in slices):
                    lacking = [name for name, side in zip(("tracks", "slices"), sides, strict=True) if key not in side]
                    how = f"is not in the {lacking[0]}" if lacking else "differs between the tracks and the slices"
                    message = f"{object_name('Agent', key[3])} {how}"
                    yield Hit(message, sample=key[0], sensor=key[1], path=group.url, object=key[3] or None)


@check("empty-scene", "warning", on="scene")
def empty_scene(view: SceneView) -> Hits:
    """A scene has no samples, or a sample has no datums.

    It adds nothing, and some loaders fail on it. Export it again, or remove it.
    """
    if not view.samples and view.scene.ref.url:
        yield Hit("The scene has no samples")
    for sample in view.samples:
        if not sample.datum_keys:
            yield Hit("The sample lists no datums", sample=sample.position)


@check("constant-index", "info", on="scene", needs="sequence")
def constant_index(view: SceneView) -> Hits:
    """Every sample of a scene has the same `Sample.id.index`.

    A join on the index, such as with agent files, pairs everything with one sample. Join by position or by timestamp.
    """
    indexes = {sample.index for sample in view.samples}
    if len(view.samples) > 1 and len(indexes) == 1:
        yield Hit(f"Sample.id.index is {min(indexes)} on all {len(view.samples)} samples", min(indexes))


@check("empty-scene-name", "info", on="scene")
def empty_scene_name(view: SceneView) -> Hits:
    """A scene's `name` is empty.

    Code that groups by name merges such scenes. Name it, or identify scenes by their path.
    """
    if view.scene.ref.url and not view.scene.info.name.strip():
        yield Hit("The scene has no name")
