"""Files that are absent, unreadable, misnamed or not what their scene says, and frames that show nothing new."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, pairwise

import msgspec
import numpy as np
from google.protobuf import json_format

from ...dgp.kinds import KINDS
from ...dgp.scene_file import named_paths
from ...dgp.writer.messages import sha1
from ...errors import DataError
from ...model.images import ImageFile
from ...model.labels import is_autolabel
from ...model.objects import Figure, known_id
from ...model.sample import Cloud
from ...problems import Problem
from ...schema import POOL, message_class
from ...schema.records import load_json
from ...storage import urls
from ...storage.links import allow_root_advice
from ..check import Hit, Hits, check
from ..views import FileView, FrameView, LabelView, SceneView, Timeline

_NOT_THE_SCENES = re.compile(r"(.*/)?\..*|autolabels/.*|[^/]*(dataset|agents)[^/]*\.json", re.IGNORECASE | re.DOTALL)
_BLACK = 4.0
_NAMED = re.compile(r"(?:.*[/_])([0-9a-f]{40})\.json", re.IGNORECASE | re.DOTALL)
_SMALL = 8192
_MESSAGES = {
    "scene": ["Scene"],
    "calibration": ["SampleCalibration"],
    "ontology": ["v2.Ontology", "Ontology"],
    "agents": ["AgentGroup", "AgentTracks", "AgentsSlices", "v2.FeatureOntology"],
    "map": ["SceneMap"],
    **{
        key: list(dict.fromkeys([kind.message.removeprefix("Probabilistic"), kind.message]))
        for key, kind in KINDS.items()
        if kind.message
    },
}


def _unreadable(problem: Problem) -> Hit:
    return Hit(f"The {problem.role.replace('_', ' ')} file {problem.reason}", cause=problem.role)


@check("missing-file", "error", on="problem")
def missing_file(problem: Problem) -> Hits:
    """A scene, sensor, label, calibration, ontology or agent file is listed but does not exist.

    Training stops when it reaches the file. Restore the file, or remove its entry.
    """
    if problem.fault == "missing" and not is_autolabel(problem.role):
        yield Hit(f"The {problem.role.replace('_', ' ')} file is missing", cause=problem.role)


@check("missing-autolabel", "warning", on="problem", needs="autolabels")
def missing_autolabel(problem: Problem) -> Hits:
    """An autolabel file is listed but does not exist.

    Loaders silently treat the frame as unlabelled. Run the model on that frame again.
    """
    if problem.fault == "missing" and is_autolabel(problem.role):
        yield Hit(f"The autolabel file of {problem.role} is missing", cause=problem.role)


@check("empty-file", "error", on="problem")
def empty_file(problem: Problem) -> Hits:
    """A file has zero bytes.

    A copy was interrupted or a disk was full, and no loader can read the file. Copy it again.
    """
    if problem.fault == "empty":
        yield _unreadable(problem)


@check("damaged-file", "error", on="problem")
def damaged_file(problem: Problem) -> Hits:
    """A file is truncated, cannot be decoded, has a value of the wrong type, or is over the size limits.

    Training stops at the file, or goes on with half an image. Copy it again, or export it again.
    """
    if problem.fault in ("malformed", "too-large"):
        yield _unreadable(problem)


@check("decoder-warning", "warning", on="image", pictured=True)
def decoder_warning(frame: FrameView[ImageFile]) -> Hits:
    """An image's pixels can be read, but its decoder gives a warning, as for a JPEG with extraneous bytes.

    Strict loaders refuse the image, and others print a warning at every epoch. Copy it again, or encode it again.
    """
    if complaint := frame.payload.complaint():
        yield Hit(f"The decoder complains: {complaint}", complaint)


@check("outside-path", "error", on="problem")
def outside_path(problem: Problem) -> Hits:
    """A stored path leads out of the dataset's folder.

    The dataset breaks when it is moved, and the file is not audited. Make the path relative, or add `--allow-root`.
    """
    if problem.fault == "outside":
        advice = f"; {allow_root_advice([problem.root], problem.path)}" if problem.root else ""
        yield Hit(_unreadable(problem).message + advice, cause=problem.role)


@check("image-size", "error", on="image", pictured=True)
def image_size(frame: FrameView[ImageFile]) -> Hits:
    """An image's width or height differs from the one that its scene declares.

    The image was probably resized. Restore it, or rescale its intrinsics, its boxes and the declared size.
    """
    image, declared = frame.payload, frame.datum
    if (declared.width or image.width, declared.height or image.height) != (image.width, image.height):
        real, said = f"{image.width} x {image.height}", f"{declared.width} x {declared.height}"
        yield Hit(f"The image is {real}, but the scene declares {said}", real, said)


@check("image-channels", "warning", on="image", pictured=True, unit="channels")
def image_channels(frame: FrameView[ImageFile]) -> Hits:
    """An image's number of channels differs from the one that its scene declares.

    A loader that trusts the declaration gets the wrong shape. Convert the image, or correct `channels`.
    """
    image, declared = frame.payload, frame.datum.depth
    if declared and declared != image.channels:
        yield Hit(f"Channels: {image.channels} in the image, {declared} declared", image.channels, declared)


@check("exif-orientation", "warning", on="image", pictured=True)
def exif_orientation(frame: FrameView[ImageFile]) -> Hits:
    """An image has an EXIF tag which says that it should be rotated or mirrored.

    OpenCV obeys the tag and Pillow does not, so the labels fit in only one of them. Store the pixels as they were
    labelled, and remove the tag.
    """
    if (orientation := frame.payload.orientation()) != 1:
        yield Hit(f"The image has the EXIF orientation {orientation}, which only some loaders apply", orientation, 1)


@check("point-columns", "error", on=("point_cloud", "radar_point_cloud"), unit="columns")
def point_columns(frame: FrameView[Cloud]) -> Hits:
    """A point cloud has more or fewer columns than its `point_format` names, or lacks a channel that is named there.

    Loaders read columns under the wrong names, or miss them. Correct `point_format`, or export the cloud again.
    """
    cloud, declared = frame.payload, len(frame.datum.channels)
    if declared and (real := len(cloud.channels)) != declared:
        lacks = f"; it lacks {', '.join(cloud.lacking)}" if cloud.lacking else ""
        yield Hit(f"The cloud has {real} columns, but the scene declares {declared}{lacks}", real, declared)
    elif cloud.lacking:
        has, lacks = ", ".join(cloud.channels), ", ".join(cloud.lacking)
        yield Hit(f"The cloud lacks {lacks}, which the scene declares; it has {has}", has, lacks)


@check("label-size", "warning", on="labels", pictured=True, needs="dense")
def label_size(view: LabelView) -> Hits:
    """A mask or depth map differs in size from its image, or per-point labels differ in number from their points.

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
def non_finite(frame: FrameView[Cloud]) -> Hits:
    """A point cloud, pose, 3D box or 3D vertex contains NaN or infinity, or a depth map contains NaN. Numbers that are
    too large to compute with count too: from 1e12 in a box, and from 1e100 in a cloud.

    One such value turns a loss into NaN. Drop those points or objects, and store missing depth as 0.
    """
    bad = {name: n for name, moments in frame.channels.items() if (n := frame.payload.points - moments.n)}
    if count := sum(bad.values()):
        yield Hit(f"Values that are NaN, infinite or absurdly large: {count:,}, in {', '.join(bad)}", count, 0)


@non_finite.also("labels")
def _non_finite_labels(view: LabelView) -> Hits:
    labels, key = view.labels, view.labels.kind.key
    for box in compress(view.boxes, ~labels.boxes.in_range) if view.boxes else ():
        message = f"The box of {view.name(box)} is NaN, infinite or absurdly large"
        yield Hit(message, object=known_id(box.instance_id), cause=key)
    if key == "depth" and labels.dense and (count := int(np.isnan(labels.dense.values).sum())):
        yield Hit(f"Depths that are NaN: {count:,}", count, 0, cause=key)
    for position, figure in enumerate(labels.of_type(Figure)):
        if not math.isfinite(sum(map(sum, figure.vertices))):
            yield Hit(f"Object {position} of the {key} file is NaN or infinite", cause=key)


@check("hash-name", "warning", on="file", per_sensor=False)
def hash_name(file: FileView) -> Hits:
    """A JSON file is named by a SHA-1 hash that does not match its bytes, its canonical JSON or its binary protobuf.

    The file was edited or swapped after it was named, so caches that go by name serve old content. Rename the file, and
    update the references to it.
    """
    named = match[1].lower() if (match := _NAMED.fullmatch(file.url)) else file.sha1
    if named != file.sha1 and named not in map(sha1, _forms(file)):
        yield Hit(f"The name says {named[:10]}…, but the content hashes to {file.sha1[:10]}…", file.sha1, named)


@check("unreferenced-file", "info", on="scene")
def unreferenced_file(view: SceneView) -> Hits:
    """A file lies in a scene's folder, but nothing in the scene refers to it.

    It wastes space, or is a label that was meant to be used. List it in the scene, or delete it.
    """
    scene = view.scene
    if scene.ref.sharing > 1 or "agents" in view.bad.values() or not scene.ref.url:
        return
    unclaimed = set(view.files) - view.read - view.bad.keys()
    for path in named_paths(scene.record):
        if (url := f"{scene.ref.folder}/{path}") not in unclaimed:  # Resolving is slow, and rarely needed.
            with suppress(DataError):
                url = scene.url(path)
        unclaimed.discard(url)
    for url in unclaimed:
        if not _NOT_THE_SCENES.fullmatch(path := urls.relative(url, scene.ref.folder)):
            yield Hit("Nothing points to this file", path=url, cause=path.partition("/")[0] if "/" in path else "")


@check("unreferenced-datum", "warning", on="scene", per_sensor=False, needs="frame")
def unreferenced_datum(view: SceneView) -> Hits:
    """An entry of `Scene.data` is not listed by any sample.

    The datum is never trained on, and DGP's own loader refuses the scene. Add it to a sample, or remove it.
    """
    listed = {key for sample in view.scene.record.samples for key in sample.datum_keys}
    for position, key in enumerate(view.scene.datum_keys):
        if key not in listed:
            yield Hit(f"No sample lists the datum {key}", sensor=view.scene.record.data[position].id.name, object=key)


@check("unknown-field", "warning", on="file", per_sensor=False)
def unknown_field(file: FileView) -> Hits:
    """A JSON file has a field or an enum name that is not in DGP's schema.

    DGP's own loader refuses the file, and others ignore the value. Correct the spelling, or move it into `metadata`.
    """
    for name in sorted(set(file.unknown)):
        yield Hit(f"DGP has no {name}", object=name, cause=name)


def _levels(frame: FrameView) -> tuple[float, float]:
    """The greatest mean and the greatest stddev of any channel."""
    moments = frame.channels.values()
    return max(m.mean or 0 for m in moments), max(m.stddev or 0 for m in moments)


@check("blank-image", "warning", on="image", pictured=True, unit="of 255")
def blank_image(frame: FrameView, *, min_stddev: float = 1.0) -> Hits:
    """An image is all one colour other than black: no channel's standard deviation reaches `min_stddev` of 255.

    Its labels teach the model to see things that are not there. Restore the image, or drop the frame.
    """
    mean, stddev = _levels(frame)
    if stddev < min_stddev and mean >= _BLACK:
        colour = ", ".join(f"{moments.mean:.0f}" for moments in frame.channels.values())
        yield Hit(f"The image is blank: RGB {colour} everywhere", stddev, min_stddev)


@check("black-image", "warning", on="image", pictured=True, unit="of 255")
def black_image(frame: FrameView, *, min_level: float = _BLACK) -> Hits:
    """An image is black: no channel's mean or standard deviation reaches `min_level` of 255. A night scene with lights
    in it is not reported.

    The camera was covered or off. Drop the frame.
    """
    mean, stddev = _levels(frame)
    if max(mean, stddev) < min_level:
        yield Hit(f"The image is black: its mean level is {mean:.1f} of 255", mean, min_level)


@check("empty-cloud", "warning", on="point_cloud", unit="points")
def empty_cloud(frame: FrameView[Cloud]) -> Hits:
    """A lidar sweep has no points, or has all of them in one place.

    The sensor dropped out, and voxelisers fail on such a cloud. Restore the sweep, or drop the sample.
    """
    points = frame.payload.points
    if not points or (points > 1 and all(frame.channels[axis].stddev == 0 for axis in "XYZ")):
        yield Hit(f"All {points:,} points are in one place" if points else "The cloud has no points", points)


@check("frozen-frame", "warning", on="timeline", pictured=True, needs="sequence")
def frozen_frame(timeline: Timeline) -> Hits:
    """An image or a point cloud has exactly the values of its sensor's previous one, which standing still does not
    cause.

    The sensor's driver repeated a buffer while the labels moved on. Drop the repeated frames.
    """
    for frames in timeline.sensors.values():
        for before, after in pairwise(frames):
            if after.values and after.values == before.values:
                yield Hit(f"The frame is the same as that of sample {before.sample}", **after.place())


def _canonical(value: object) -> bytes:
    """What `json.dumps(value, indent=2, sort_keys=True)` gives, several times sooner."""
    return msgspec.json.format(json.dumps(value, sort_keys=True).encode(), indent=2)


def _forms(file: FileView) -> Iterator[bytes]:
    """DGP's writers disagree on what they hash. This gives all that one may have hashed, with the cheapest first."""
    if file.role not in _MESSAGES:
        return  # A file datum may hold anything, so it has only its bytes.
    yield file.data.decode(json.detect_encoding(file.data)).replace("\r\n", "\n").strip().encode()
    value = load_json(file.data, file.url)
    yield (canonical := _canonical(value))
    if len(file.data) > _SMALL and canonical == file.data:
        return  # Protobuf's JSON parser is slow. DGP's writer made this, and uses the wire form only for calibrations.
    for name in _MESSAGES[file.role]:
        with suppress(json_format.Error, TypeError, ValueError, AttributeError, OverflowError):
            message = json_format.ParseDict(value, message_class(f"dgp.proto.{name}")(), descriptor_pool=POOL)
            yield message.SerializeToString(deterministic=True)
            spelt_out = json_format.MessageToDict(
                message,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=POOL,
            )
            yield _canonical(spelt_out)
