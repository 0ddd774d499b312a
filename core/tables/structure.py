"""Rows for the tables of `catalog`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec

from ..columns import NO_POSE, pairs
from ..dgp.reader import Frame, LoadedSample, selected_ontologies
from ..dgp.scene import Datum, Scene
from ..dgp.selection import Selection
from ..errors import DataError
from ..schema.records import from_json, plain
from ..schema.values import as_text
from ..storage import urls
from . import catalog
from .table import Table

Row = tuple[Any, ...]
Payloads = Literal["embed", "reference", "none"]
# A table, some rows for it, and the bytes of any payload in them.
Rows = tuple[Table, list[Row], int]


def as_json(metadata: Mapping[str, Any] | None) -> str | None:
    return as_text(dict(metadata)) if metadata else None


def datum_keys(scene: Scene, datum: Datum) -> Row:
    return scene.ref.name, datum.sample, datum.sensor, datum.type, datum.timestamp


def file_columns(scene: Scene, url: str, payloads: Payloads) -> Row:
    """The columns `file` and `url`."""
    return urls.relative(url, scene.ref.root), url if payloads == "reference" else None


def _weather(scene: Scene) -> Row | None:
    """Found by its type, since writers differ on the key. Metadata never fails a read."""
    for _, value in sorted(scene.record.metadata.items()):
        if str(value.get("@type")).endswith(f"/{catalog.WEATHER_MESSAGE}"):
            with suppress(DataError):
                copy = msgspec.json.decode(as_text(value))
                record = from_json(catalog.WEATHER_MESSAGE, copy, scene.ref.url)
                found = (getattr(record, field.name) for field in catalog.WEATHER)
                return tuple(pairs(item) if isinstance(item, Mapping) else item for item in found)
    return None


def scene_rows(scene: Scene, selection: Selection) -> Iterator[Rows]:
    """What belongs to the scene as a whole."""
    name, record = scene.ref.name, scene.record
    times = [sample.id.timestamp for sample in record.samples] or [None]
    file = urls.relative(scene.ref.url, scene.ref.root) if scene.ref.url else None
    stored = as_text(plain(record.statistics)) if record.has("statistics") else None
    described = (record.name, record.description, record.log, len(scene), times[0], times[-1], record.creation_date)
    yield catalog.SCENES, [(name, file, *described, as_json(record.metadata), _weather(scene), stored)], 0

    calibrations = [
        (
            name,
            key,
            sensor,
            *(extrinsics or NO_POSE),
            *(getattr(camera, column.name, None) for column in catalog.INTRINSICS),
        )
        for key in sorted({sample.calibration_key for sample in record.samples})
        for sensor, extrinsics, camera in sorted(scene.calibration(key).values(), key=lambda entry: entry.sensor)
        if selection.takes_sensor(sensor)
    ]
    yield catalog.CALIBRATIONS, calibrations, 0

    classes = [
        (name, model or None, kind.key, *ontology.describe(item.id), item.is_thing, item.supercategory, item.color)
        for model, kind, ontology in sorted(
            selected_ontologies(scene, selection), key=lambda found: (found[0], found[1].key)
        )
        for item in ontology.classes.values()
    ]
    yield catalog.ONTOLOGIES, classes, 0


def sample_rows(scene: Scene, loaded: LoadedSample, payloads: Payloads) -> Iterator[Rows]:
    """A sample, its datums and their labels."""
    sample, key = loaded.sample, loaded.sample.record.calibration_key
    sensors = [frame.datum.sensor for frame in loaded.frames]
    yield (
        catalog.SAMPLES,
        [(scene.ref.name, sample.position, sample.timestamp, key, sensors, as_json(sample.record.metadata))],
        0,
    )
    yield catalog.DATUMS, [_datum_row(scene, frame, key) for frame in loaded.frames], 0
    for frame in loaded.frames:
        keys = datum_keys(scene, frame.datum)
        for labels in frame.labels:
            table = catalog.label_table(labels.kind, bool(labels.model))
            head = (*keys, labels.model) if labels.model else keys
            if labels.kind.message:
                yield (
                    table,
                    [(*head, position, *row) for position, row in enumerate(labels.rows())],
                    len(labels.encoded) // 4,
                )
            else:
                encoded = labels.encoded if payloads == "embed" else None
                size = len(encoded or b"") + (
                    labels.dense.values.nbytes if labels.dense and labels.kind.unit == "points" else 0
                )
                yield table, [(*head, *file_columns(scene, labels.url, payloads), encoded, *labels.rows()[0])], size


def _datum_row(scene: Scene, frame: Frame, calibration_key: str) -> Row:
    datum, value, record = frame.datum, frame.datum.value, frame.datum.record
    is_image, is_file = datum.type == "image", datum.type == "file_datum"
    return (
        *datum_keys(scene, datum),
        urls.relative(frame.url, scene.ref.root) if frame.url else None,
        *(datum.position, record.key, record.prev_key, record.next_key, calibration_key),
        [labels.kind.key for labels in frame.labels if not labels.model],
        [f"{labels.model}/{labels.kind.key}" for labels in frame.labels if labels.model],
        *(datum.pose or NO_POSE),
        *((value.width, value.height, value.channels) if is_image else (None, None, None)),
        None if is_image or is_file else list(datum.channels),
        as_json(value.datum.schema if is_file else value.metadata),
    )
