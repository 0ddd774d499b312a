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
from ..model.boxes import Boxes
from ..model.labels import BOXES_3D, FileColumns, Kind, Labels, ObjectColumns
from ..model.pose import Pose, Poses
from ..model.sample import LoadedSample, counted_boxes
from .catalog import ENCODED, FILE, DatumKeys, Location, Payloads, Rows

_OBJECT = Column("object", INT32, "Position in its file.")
_YAW = "Heading in the sensor's frame: radians to the left of x, or of a camera's optical axis."
_CENTRE = "The box's centre in the vehicle's frame, in metres. Null without extrinsics."


class _Source(Row):
    keys: DatumKeys


class _ModelSource(_Source):
    model: Annotated[str, column(TEXT, "The autolabel model.")]


class _WholeFile(Row):
    location: Location
    encoded: Annotated[bytes | None, ENCODED]


class _Viewpoint(NamedTuple):
    """Where a file of 3D boxes stands in its sample. `counts` has a flag for each box."""

    file: str | None
    in_camera: bool
    to_vehicle: Pose | None
    counts: list[bool]


class BoxContext(Block):
    """What the rows of 3D boxes have from the rest of their samples."""

    yaw: Annotated[Values, column(FLOAT64, _YAW)]
    centre: Annotated[Spread, tuple(Column(f"vehicle_{axis}", FLOAT64, _CENTRE) for axis in "xyz")]
    file: Annotated[Values, FILE]
    counts: Annotated[Values, column(FLAG, "True in one row for each object in a sample, and false in its copies.")]

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, boxes: Boxes, views: Sequence[_Viewpoint], places: np.ndarray) -> Self:
        """`places` has the position in `views` of each box's file."""
        ways = [view.to_vehicle for view in views]
        uncalibrated = np.array([way is None for way in ways], bool)[places]
        return cls(
            yaw=floats(boxes.poses.yaws(np.array([view.in_camera for view in views], bool)[places])),
            centre=[floats(axis, uncalibrated) for axis in Poses.of(ways).take(places).carry(boxes.poses.position)],
            file=pa.array([view.file for view in views], TEXT).take(places),
            counts=[flag for view in views for flag in view.counts],
        )


class _ObjectFile(Row):
    """Stands for the rows of all its objects, which are worked out a batch of files at a time."""

    source: _Source
    labels: Labels
    view: _Viewpoint | None

    @classmethod
    def transposed(cls, rows: Sequence[Row | None]) -> Iterator[Values]:
        listed = cast(Sequence[Self], rows)
        files, source = [row.labels for row in listed], type(listed[0].source)
        places = file_of_each(files)
        for declared, values in zip(source.columns(), source.transposed([row.source for row in listed]), strict=True):
            yield pa.array(values, declared.type).take(places)
        yield pa.array(np.arange(len(places)) - np.searchsorted(places, places), INT32)
        if views := [row.view for row in listed if row.view]:
            boxes = Boxes.joined([labels.boxes for labels in files])
            yield from Box3DColumns.of_boxes(boxes, files).values()
            yield from BoxContext.of(boxes, views, places).values()
        else:
            yield from cast(type[ObjectColumns], files[0].kind.row).of(files).values()


@cache
def _file_row(kind: Kind, source: type[_Source]) -> Callable[[_Source, _WholeFile, FileColumns], Row]:
    groups = [("source", source), ("file", _WholeFile), ("label", kind.row)]
    return cast(Callable[..., Row], msgspec.defstruct("FileRow", groups, bases=(Row,)))


@cache
def label_table(kind: Kind, autolabel: bool) -> Table:
    source = _ModelSource if autolabel else _Source
    place = (_OBJECT,) if issubclass(kind.row, ObjectColumns) else _WholeFile.columns()
    context = BoxContext.columns() if kind.key == BOXES_3D else ()
    name = f"autolabel_{kind.key}" if autolabel else kind.key
    return Table(name, f"{kind.doc}.", (*source.columns(), *place, *kind.columns, *context))


def label_rows(scene: Scene, loaded: LoadedSample, payloads: Payloads) -> Iterator[Rows]:
    views = _viewpoints(scene, loaded)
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


def _viewpoints(scene: Scene, loaded: LoadedSample) -> dict[int, _Viewpoint]:
    """By the `id` of their labels."""
    files = [(frame.datum, labels) for frame in loaded.frames for labels in frame.labels if labels.kind.key == BOXES_3D]
    if not files:
        return {}
    calibrations = scene.calibration(loaded.sample.calibration_key)
    ways = loaded.sample.vehicle_from_sensors([datum for datum, _ in files], calibrations)
    models = {labels.model for _, labels in files}
    counts = {id(labels): flags for model in models for _, labels, flags in counted_boxes(loaded.frames, model)}
    return {
        id(labels): _Viewpoint(
            scene.path_from_root(labels.url),
            datum.type == "image",
            way,
            counts.get(id(labels)) or [False] * len(labels.objects),
        )
        for (datum, labels), way in zip(files, ways, strict=True)
    }
