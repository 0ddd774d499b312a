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


def read_payload(scene: Scene, datum: Datum) -> Payload:
    """A datum's own file: an image with only its header read, a cloud, or a file datum's bytes."""
    url = scene.url(datum.path)
    data = scene.files.read(url)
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
    file = LabelFile(url, scene.files.read(url), owner.stored_ontology(kind), scene.files.read, [])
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


def selected_labels(scene: Scene, datum: Datum, selection: Selection) -> list[tuple[str, Kind, str]]:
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

    def prepare(position: int) -> tuple[Sample, list[tuple[Datum, list[tuple[str, Kind, str]]]]]:
        sample = scene.sample(position)
        datums = (datum for datum in sample.datums if selection.takes_sensor(datum.sensor))
        return sample, [(datum, wanted_labels(sample, datum)) for datum in datums]

    def wanted_labels(sample: Sample, datum: Datum) -> list[tuple[str, Kind, str]]:
        listed = selected_labels(scene, datum, selection)
        return [(model, kind, path) for model, kind, path in listed if wants_labels(sample, datum, kind, model)]

    def announce(wanted: list[tuple[Datum, list[tuple[str, Kind, str]]]]) -> None:
        upcoming = []
        for datum, listed in wanted:
            paths = [("", datum.path)] if wants_payload(datum) else []
            for model, path in paths + [(model, path) for model, _, path in listed]:
                with suppress(DataError):  # Reading it will report that.
                    upcoming.append(scene.of_model(model).url(path))
        scene.files.expect(upcoming)

    def load(datum: Datum, listed: list[tuple[str, Kind, str]]) -> Frame:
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

    # Samples are prepared early only so that remote files can be fetched early.
    remote = not all(map(urls.is_local, [scene.ref.folder, *(folder for _, folder in scene.ref.autolabels)]))
    prepared, ahead = map(prepare, positions), deque()
    while True:
        for item in islice(prepared, (_SAMPLES_AHEAD if remote else 1) - len(ahead)):
            ahead.append(item)
            if remote:
                announce(item[1])
        if not ahead:
            return
        sample, wanted = ahead.popleft()
        yield LoadedSample(sample, [load(datum, listed) for datum, listed in wanted])
