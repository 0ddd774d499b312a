"""Files that are absent, unreadable, or not what their scene says."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress

import numpy as np

from ...errors import DataError
from ...model.cloud import Cloud
from ...model.images import ImageFile
from ...model.labels import is_autolabel
from ...model.objects import Figure, known_id
from ...problems import Problem
from ...storage import urls
from ...storage.outside import allow_root_advice
from ..check import Hit, check
from ..names import hash_in_name, is_named_by_content
from ..views import FileView, FrameView, LabelView, SceneView

_NOT_THE_SCENES = re.compile(r"(.*/)?\..*|autolabels/.*|[^/]*(dataset|agents)[^/]*\.json", re.IGNORECASE | re.DOTALL)


def unreadable(problem: Problem) -> Hit:
    return Hit(f"The {problem.role.replace('_', ' ')} file {problem.reason}", cause=problem.role)


@check("missing-file", "error", on="problem")
def missing_file(problem: Problem) -> Iterator[Hit]:
    """A scene, sensor, label, calibration, ontology or agent file that is listed but is not there.

    Training stops when it gets there. Restore the file, or take its entry out.
    """
    if problem.fault == "missing" and not is_autolabel(problem.role):
        yield Hit(f"The {problem.role.replace('_', ' ')} file is missing", cause=problem.role)


@check("missing-autolabel", "warning", on="problem", needs="autolabels")
def missing_autolabel(problem: Problem) -> Iterator[Hit]:
    """An autolabel file that is listed but is not there.

    Loaders take it for a frame without labels, and say nothing. Run the model on that frame again.
    """
    if problem.fault == "missing" and is_autolabel(problem.role):
        yield Hit(f"The autolabel file of {problem.role} is missing", cause=problem.role)


@check("empty-file", "error", on="problem")
def empty_file(problem: Problem) -> Iterator[Hit]:
    """A file of zero bytes.

    A copy was cut short or a disk was full, and no loader can read it. Copy it again.
    """
    if problem.fault == "empty":
        yield unreadable(problem)


@check("damaged-file", "error", on="problem")
def damaged_file(problem: Problem) -> Iterator[Hit]:
    """A file that is truncated, cannot be decoded, has a value of the wrong type, or is over the size limits.

    Training stops there, or goes on with half an image. Copy it again, or export it again.
    """
    if problem.fault in ("malformed", "too-large"):
        yield unreadable(problem)


@check("decoder-warning", "warning", on="image", pictured=True)
def decoder_warning(frame: FrameView) -> Iterator[Hit]:
    """An image that its decoder complains of, such as a JPEG with extraneous bytes, though all its pixels can be read.

    Strict loaders refuse it, and others print a warning at every epoch. Copy it again, or encode it again.
    """
    assert isinstance(frame.payload, ImageFile)
    if complaint := frame.payload.complaint():
        yield Hit(f"The decoder complains: {complaint}", complaint)


@check("outside-path", "error", on="problem")
def outside_path(problem: Problem) -> Iterator[Hit]:
    """A stored path that leads out of the dataset.

    The dataset breaks when it is moved, and the file is not audited. Make the path relative, or add `--allow-root`.
    """
    if problem.fault == "outside":
        advice = f"; {allow_root_advice([problem.root], problem.path)}" if problem.root else ""
        yield Hit(unreadable(problem).message + advice, cause=problem.role)


@check("image-size", "error", on="image", pictured=True)
def image_size(frame: FrameView) -> Iterator[Hit]:
    """An image whose width or height is not the declared one.

    It was probably resized without its intrinsics and boxes. Restore it, or rescale those and the declaration.
    """
    image, declared = frame.payload, frame.datum
    assert isinstance(image, ImageFile)
    if (declared.width or image.width, declared.height or image.height) != (image.width, image.height):
        real, said = f"{image.width} x {image.height}", f"{declared.width} x {declared.height}"
        yield Hit(f"The image is {real}, but the scene declares {said}", real, said)


@check("image-channels", "warning", on="image", pictured=True, unit="channels")
def image_channels(frame: FrameView) -> Iterator[Hit]:
    """An image whose number of channels is not the declared one.

    A loader that trusts the declaration gets the wrong shape. Convert the image, or correct `channels`.
    """
    image, declared = frame.payload, frame.datum.depth
    assert isinstance(image, ImageFile)
    if declared and declared != image.channels:
        yield Hit(f"Channels: {image.channels} in the image, {declared} declared", image.channels, declared)


@check("exif-orientation", "warning", on="image", pictured=True)
def exif_orientation(frame: FrameView) -> Iterator[Hit]:
    """An image whose EXIF orientation says that it is turned or mirrored.

    OpenCV obeys it and Pillow does not, so labels fit in only one of them. Store the pixels as they were labelled, and
    remove the tag.
    """
    assert isinstance(frame.payload, ImageFile)
    if (orientation := frame.payload.orientation()) != 1:
        yield Hit(f"The image has the EXIF orientation {orientation}, which only some loaders apply", orientation, 1)


@check("point-columns", "error", on=("point_cloud", "radar_point_cloud"), unit="columns")
def point_columns(frame: FrameView) -> Iterator[Hit]:
    """A cloud with more or fewer columns than its `point_format` names, or without a channel that it names.

    Columns are read under the wrong names, or are not there. Correct `point_format`, or export the cloud again.
    """
    cloud, declared = frame.payload, len(frame.datum.channels)
    assert isinstance(cloud, Cloud)
    if declared and (real := len(cloud.channels)) != declared:
        lacks = f"; it lacks {', '.join(cloud.lacking)}" if cloud.lacking else ""
        yield Hit(f"The cloud has {real} columns, but the scene declares {declared}{lacks}", real, declared)
    elif cloud.lacking:
        has, lacks = ", ".join(cloud.channels), ", ".join(cloud.lacking)
        yield Hit(f"The cloud lacks {lacks}, which the scene declares; it has {has}", has, lacks)


@check("label-size", "warning", on="labels", pictured=True, needs="dense")
def label_size(view: LabelView) -> Iterator[Hit]:
    """A mask or depth map of another size than its image, or per-point labels that do not fit their cloud.

    Labels land on the wrong pixels or points. Make them again from the data as it is now.
    """
    dense, payload, key = view.labels.dense, view.frame.payload, view.labels.kind.key
    if dense is None:
        return
    if isinstance(payload, ImageFile) and dense.values.ndim == 2:
        real, due = "{1} x {0}".format(*dense.values.shape), f"{payload.width} x {payload.height}"
        if real != due:
            yield Hit(f"The {key} file is {real}, but its image is {due}", real, due, cause=key)
    elif isinstance(payload, Cloud) and dense.values.ndim == 1:
        index = dense.point_index
        reach = len(dense.values) if index is None else int(index.max()) + 1 if index.size else 0
        if reach > payload.points or (index is None and reach < payload.points):
            message = f"The {key} file is for {reach:,} points, but its cloud has {payload.points:,}"
            yield Hit(message, reach, payload.points, cause=key)


@check("non-finite", "error", on=("point_cloud", "radar_point_cloud"), needs="frame")
def non_finite(frame: FrameView) -> Iterator[Hit]:
    """NaN or infinity in a cloud, a pose, a 3D box or a 3D vertex, and NaN in a depth map. The same goes for a
    number that is too large to compute with, from 1e12 in a box and from 1e100 in a cloud.

    One such value turns a loss into NaN. Drop those points or objects, and store missing depth as 0.
    """
    assert isinstance(frame.payload, Cloud)
    bad = {name: n for name, moments in frame.channels.items() if (n := frame.payload.points - moments.n)}
    if bad:
        yield Hit(
            f"Values that are NaN, infinite or absurdly large: {sum(bad.values()):,}, in {', '.join(bad)}",
            sum(bad.values()),
            0,
        )


@non_finite.also("labels")
def _non_finite_labels(view: LabelView) -> Iterator[Hit]:
    labels, key = view.labels, view.labels.kind.key
    for box in compress(view.boxes, ~labels.boxes.in_range) if view.boxes else ():
        message = f"The box of {view.name(box)} is NaN, infinite or absurdly large"
        yield Hit(message, object=known_id(box.instance_id), cause=key)
    if key == "depth" and labels.dense and (count := int(np.isnan(labels.dense.values).sum())):
        yield Hit(f"Depths that are NaN: {count:,}", count, 0, cause=key)
    for position, figure in enumerate(labels.of_type(Figure)):
        if not math.isfinite(sum(map(sum, figure.vertices))):
            yield Hit(f"Object {position} of the {key} file is NaN or infinite", cause=key)


@non_finite.also("scene")
def _non_finite_poses(view: SceneView) -> Iterator[Hit]:
    for datums in view.sensors.values():
        seen = set()
        for datum in datums:
            if datum.pose and sum(datum.pose) * 0 != 0:
                yield Hit("The pose is NaN or infinite", sample=datum.sample, sensor=datum.sensor, cause="pose")
            found = view.calibration(datum)
            if found and found.extrinsics and sum(found.extrinsics) * 0 != 0 and id(found) not in seen:
                seen.add(id(found))
                path = view.calibration_url(datum.sample)
                yield Hit("The extrinsics are NaN or infinite", sensor=datum.sensor, path=path, cause="extrinsics")


@check("hash-name", "warning", on="file", per_sensor=False)
def hash_name(file: FileView) -> Iterator[Hit]:
    """A JSON file named by a SHA-1 that is not that of its bytes, its canonical JSON or its wire form.

    It was edited or swapped after it was named, so caches keyed by name serve old content. Rename it and what points
    to it.
    """
    if (named := hash_in_name(file.url)) and named != file.sha1 and not is_named_by_content(file, named):
        yield Hit(f"The name says {named[:10]}…, but the content hashes to {file.sha1[:10]}…", file.sha1, named)


@check("unreferenced-file", "info", on="scene")
def unreferenced_file(view: SceneView) -> Iterator[Hit]:
    """A file in a scene's folder that nothing points to.

    It takes room, or is a label that was meant to be used. List it in the scene, or delete it.
    """
    scene = view.scene
    if scene.ref.sharing > 1 or "agents" in view.bad.values() or not scene.ref.url:
        return
    unclaimed = set(view.files) - view.read - view.bad.keys()
    for path in scene.stored_paths():
        if (url := f"{scene.ref.folder}/{path}") not in unclaimed:  # Resolving is slow, and rarely needed.
            with suppress(DataError):
                url = scene.url(path)
        unclaimed.discard(url)
    for url in unclaimed:
        if not _NOT_THE_SCENES.fullmatch(path := urls.relative(url, scene.ref.folder)):
            yield Hit("Nothing points to this file", path=url, cause=path.partition("/")[0] if "/" in path else "")


@check("unreferenced-datum", "warning", on="scene", per_sensor=False, needs="frame")
def unreferenced_datum(view: SceneView) -> Iterator[Hit]:
    """An entry of `Scene.data` that no sample lists.

    It is never trained on, and DGP's own loader refuses the scene. Add it to a sample, or take it out.
    """
    listed = {key for sample in view.scene.record.samples for key in sample.datum_keys}
    for position, key in enumerate(view.scene.datum_keys):
        if key not in listed:
            yield Hit(f"No sample lists the datum {key}", sensor=view.scene.record.data[position].id.name, object=key)


@check("unknown-field", "warning", on="file", per_sensor=False)
def unknown_field(file: FileView) -> Iterator[Hit]:
    """A JSON field or enum name that DGP's schema does not have.

    DGP's own loader refuses the file, and others ignore the value. Correct the spelling, or move it into `metadata`.
    """
    for name in sorted(set(file.unknown)):
        yield Hit(f"DGP has no {name}", object=name, cause=name)
