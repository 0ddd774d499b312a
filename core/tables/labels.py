"""The table of each kind of label: a row for each object, or for each file if the kind is dense or passed through."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Annotated, NamedTuple, Self, cast

import msgspec
import numpy as np
import pyarrow as pa

from ..columns import FLAG, FLOAT64, INT32, TEXT, Block, Column, Row, Table, Values, column, floats
from ..dgp.label_columns import Box3DColumns, Spread, file_of_each
from ..dgp.scene import Scene
from ..dgp.velocities import BoxVelocities
from ..model.boxes import Boxes
from ..model.labels import BOXES_3D, FileColumns, Kind, Labels, ObjectColumns
from ..model.pose import Pose, Poses
from ..model.sample import Frame, LoadedSample, Sample, counted_boxes
from .catalog import ENCODED, FILE, DatumKeys, Location, Payloads, Rows

_OBJECT = Column("object", INT32, "Position in its file.")
_YAW = "Heading in the sensor's frame: radians to the left of x, or of a camera's optical axis."
_CENTRE = "The box's centre in the vehicle's frame, in metres. Null without extrinsics."
_VELOCITY = "Over the ground, in metres a second along the sensor's axes. Null without a track, a pose or a true clock."
_SCORE = Column("score", FLOAT64, "The model's confidence. Null unless the attribute `score` is a number.")


class _Source(Row):
    keys: DatumKeys


class _ModelSource(_Source):
    model: Annotated[str, column(TEXT, "The autolabel model.")]


class _WholeFile(Row):
    location: Location
    encoded: Annotated[bytes | None, ENCODED]


class Viewpoint(NamedTuple):
    """Where a file of 3D boxes stands in its sample. `counts` has a flag for each box, and `velocities` a row."""

    file: str | None
    in_camera: bool
    to_vehicle: Pose | None
    counts: list[bool]
    velocities: np.ndarray


class Viewpoints:
    """Of one scene, whose samples should come in order."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._velocities = scene, BoxVelocities(scene)

    def of(self, sample: Sample, frames: Sequence[Frame]) -> dict[int, Viewpoint]:
        """By the `id` of their labels."""
        files = [(frame.datum, labels) for frame in frames for labels in frame.labels if labels.kind.key == BOXES_3D]
        if not files:
            return {}
        calibrations = self._scene.calibration(sample.calibration_key)
        ways = sample.vehicle_from_sensors([datum for datum, _ in files], calibrations)
        models = {labels.model for _, labels in files}
        counts = {id(labels): flags for model in models for _, labels, flags in counted_boxes(frames, model)}
        return {
            id(labels): Viewpoint(
                self._scene.path_from_root(labels.url),
                datum.type == "image",
                way,
                counts.get(id(labels)) or [False] * len(labels.objects),
                self._velocities.of(datum, labels),
            )
            for (datum, labels), way in zip(files, ways, strict=True)
        }


class BoxContext(Block):
    """What the rows of 3D boxes have from the rest of their scenes."""

    yaw: Annotated[Values, column(FLOAT64, _YAW)]
    centre: Annotated[Spread, tuple(Column(f"vehicle_{axis}", FLOAT64, _CENTRE) for axis in "xyz")]
    velocity: Annotated[Spread, tuple(Column(f"velocity_{axis}", FLOAT64, _VELOCITY) for axis in "xyz")]
    file: Annotated[Values, FILE]
    counts: Annotated[Values, column(FLAG, "True in one row for each object in a sample, and false in its copies.")]

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, boxes: Boxes, views: Sequence[Viewpoint], places: np.ndarray) -> Self:
        """`places` has the position in `views` of each box's file."""
        ways = [view.to_vehicle for view in views]
        uncalibrated = np.array([way is None for way in ways], bool)[places]
        velocities = np.concatenate([view.velocities for view in views]).T
        return cls(
            yaw=floats(boxes.poses.yaws(np.array([view.in_camera for view in views], bool)[places])),
            centre=[floats(axis, uncalibrated) for axis in Poses.of(ways).take(places).carry(boxes.poses.position)],
            velocity=[floats(axis, np.isnan(axis)) for axis in velocities],
            file=pa.array([view.file for view in views], TEXT).take(places),
            counts=[flag for view in views for flag in view.counts],
        )


@cache
def object_columns(kind: Kind, autolabel: bool) -> tuple[Column, ...]:
    """What an object has beside its keys, in its table and in a record alike."""
    return (*kind.columns, *(BoxContext.columns() if kind.key == BOXES_3D else ()), *([_SCORE] if autolabel else ()))


def object_values(files: Sequence[Labels], views: Sequence[Viewpoint]) -> Iterator[Values]:
    """Of `object_columns`, for the objects of each file in turn. Files of 3D boxes need their `views`."""
    if views:
        boxes = Boxes.joined([labels.boxes for labels in files])
        yield from Box3DColumns.of_boxes(boxes, files).values()
        yield from BoxContext.of(boxes, views, file_of_each(files)).values()
    else:
        yield from cast(type[ObjectColumns], files[0].kind.row).of(files).values()
    if files[0].model:
        yield [score for labels in files for score in labels.scores]


class _ObjectFile(Row):
    """Stands for the rows of all its objects, which are worked out a batch of files at a time."""

    source: _Source
    labels: Labels
    view: Viewpoint | None

    @classmethod
    def transposed(cls, rows: Sequence[Row | None]) -> Iterator[Values]:
        listed = cast(Sequence[Self], rows)
        files, source = [row.labels for row in listed], type(listed[0].source)
        places = file_of_each(files)
        for declared, values in zip(source.columns(), source.transposed([row.source for row in listed]), strict=True):
            yield pa.array(values, declared.type).take(places)
        yield pa.array(np.arange(len(places)) - np.searchsorted(places, places), INT32)
        yield from object_values(files, [row.view for row in listed if row.view])


@cache
def _file_row(kind: Kind, source: type[_Source]) -> Callable[[_Source, _WholeFile, FileColumns], Row]:
    groups = [("source", source), ("file", _WholeFile), ("label", kind.row)]
    return cast(Callable[..., Row], msgspec.defstruct("FileRow", groups, bases=(Row,)))


@cache
def label_table(kind: Kind, autolabel: bool) -> Table:
    source = _ModelSource if autolabel else _Source
    is_listed = issubclass(kind.row, ObjectColumns)
    own = (_OBJECT, *object_columns(kind, autolabel)) if is_listed else (*_WholeFile.columns(), *kind.columns)
    name = f"autolabel_{kind.key}" if autolabel else kind.key
    return Table(name, f"{kind.doc}.", (*source.columns(), *own))


def label_rows(scene: Scene, loaded: LoadedSample, payloads: Payloads, viewpoints: Viewpoints) -> Iterator[Rows]:
    views = viewpoints.of(*loaded)
    for frame in loaded.frames:
        keys = DatumKeys.of(scene.ref.name, frame.datum)
        for labels in frame.labels:
            kind, source = labels.kind, _ModelSource(keys, labels.model) if labels.model else _Source(keys)
            table = label_table(kind, bool(labels.model))
            if issubclass(kind.row, ObjectColumns):
                rows = [_ObjectFile(source, labels, views.get(id(labels)))] if labels.objects else []
                yield Rows(table, rows, len(labels.encoded) // 2)
            else:
                encoded = labels.encoded if payloads == "embed" else None
                file = _WholeFile(Location.of(scene, labels.url, payloads), encoded)
                ids = labels.dense.values.nbytes if labels.dense and kind.unit == "points" else 0
                row = _file_row(kind, type(source))(source, file, kind.row.of(labels))
                yield Rows(table, [row], len(encoded or b"") + ids)
