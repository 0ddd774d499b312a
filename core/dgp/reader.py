"""Streams a scene's samples with their labels and sensor data, reading each file once. Every job is built on this."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from ..errors import DataError, MissingFileError
from ..limits import refuse_pointer
from ..model.images import read_image
from ..model.labels import BOXES_3D, Kind, LabelFile, Labels, Ontology, label_name
from ..model.sample import XYZ, Datum, Frame, LoadedSample, Payload, Sample
from ..storage import urls
from .clouds import read_cloud
from .scene import Scene
from .selection import Selection

_SAMPLES_AHEAD = 128
_Listed = list[tuple[str, Kind, str]]


def read_payload(scene: Scene, datum: Datum) -> Payload:
    """A datum's own file: an image with only its header read, a cloud, or a file datum's bytes."""
    url = scene.url(datum.path)
    data = scene.read(url)
    refuse_pointer(data, url)
    payload: Payload = data
    if datum.type == "image":
        payload = read_image(data, url)
    elif datum.type != "file_datum":
        payload = read_cloud(data, url, datum.channels, datum.point_format)
        if datum.type == "point_cloud" and not payload.channels.keys() >= set(XYZ):
            raise DataError(f"lacks X, Y or Z; its channels are {', '.join(payload.channels)}", url)
    scene.watch(url, datum.type, data, [])
    return payload


def read_labels(scene: Scene, datum: Datum, kind: Kind, path: str, model: str = "") -> Labels:
    """One of a datum's annotation files, or with `model` one of its autolabel files, as it is stored."""
    box_files = scene.box_files if kind.key == BOXES_3D else None
    kept = {} if box_files is None else box_files.setdefault(datum.sample, {})
    if labels := kept.get((datum.sensor, model)):
        return labels
    owner = scene.of_model(model)
    url = owner.url(path)
    file = LabelFile(url, scene.read(url), owner.stored_ontology(kind), scene.read, [])
    labels = kept[datum.sensor, model] = kind.load(file, datum.pose, model)
    scene.watch(url, kind.key, file.data, file.unknown)
    return labels


def selected_ontologies(scene: Scene, selection: Selection) -> list[tuple[str, Kind, Ontology]]:
    """The model (empty for the scene's own labels), kind and ontology of everything selected that has one."""
    return [
        (model, kind, owner.ontology(kind))
        for model, owner in [("", scene), *scene.autolabels.items()]
        for kind in owner.ontology_kinds()
        if selection.takes_labels(kind.key, model)
    ]


def selected_labels(scene: Scene, datum: Datum, selection: Selection) -> _Listed:
    """The model, kind and stored path of a datum's selected annotations and autolabels."""
    listed = [("", kind, path) for kind, path in datum.annotations] + scene.autolabels_of(datum.key)
    return [(model, kind, path) for model, kind, path in listed if selection.takes_labels(kind.key, model)]


def read_samples(
    scene: Scene,
    positions: Iterable[int],
    selection: Selection,
    wants_payload: Callable[[Datum], bool] = lambda _: True,
    missing_autolabels_are_bad: bool = False,
    wants_labels: Callable[[Sample, Datum, Kind, str], bool] = lambda *_: True,
) -> Iterator[LoadedSample]:
    """The selected sensors and labels of these samples. Bad files go to the scene's `report` and are left out.

    In DGP a listed autolabel without a file means that the model gave none, so by default that is no problem.
    `wants_labels` is asked about each selected file, with its model, and can spare the reading of it.
    """
    # Samples are prepared early only so that remote files can be fetched early.
    is_remote = not all(map(urls.is_local, [scene.ref.folder, *(folder for _, folder in scene.ref.autolabels)]))

    def prepare(sample: Sample, datum: Datum) -> tuple[Datum, _Listed]:
        selected = selected_labels(scene, datum, selection)
        listed = [(model, kind, path) for model, kind, path in selected if wants_labels(sample, datum, kind, model)]
        if is_remote:
            paths = [("", datum.path)] if wants_payload(datum) else []
            for model, path in paths + [(model, path) for model, _, path in listed]:
                with suppress(DataError):  # Reading it will report that.
                    scene.unconfined.expect([scene.of_model(model).url(path)])
        return datum, listed

    def load(datum: Datum, listed: _Listed) -> Frame:
        frame = Frame(datum, "", None, [])
        with scene.guard(datum.type, datum.sample, datum.sensor):
            frame.url = scene.url(datum.path)
            frame.payload = read_payload(scene, datum) if wants_payload(datum) else None
        for model, kind, path in listed:
            with scene.guard(label_name(model, kind.key), datum.sample, datum.sensor):
                try:
                    frame.labels.append(read_labels(scene, datum, kind, path, model))
                except MissingFileError:
                    if missing_autolabels_are_bad or not model:
                        raise
        return frame

    prepared = (
        (sample, [prepare(sample, datum) for datum in sample.datums if selection.takes_sensor(datum.sensor)])
        for sample in map(scene.sample, positions)
    )
    ahead = deque(islice(prepared, _SAMPLES_AHEAD if is_remote else 1))
    while ahead:
        sample, wanted = ahead.popleft()
        yield LoadedSample(sample, [load(datum, listed) for datum, listed in wanted])
        ahead.extend(islice(prepared, 1))
