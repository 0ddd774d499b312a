"""The table of each kind of label: a row for each object, or for each file if the kind is dense or passed through."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Annotated, Self, cast

import msgspec
import numpy as np

from ..columns import FLAG, FLOAT64, INT32, TEXT, Column, Row, Values, column, floats
from ..dgp.scene import Scene
from ..model.labels import BOXES_3D, Kind, Labels
from ..model.objects import Box3D
from ..model.pose import Pose, Poses
from ..model.sample import Frame, LoadedSample, distinct_boxes
from .catalog import ENCODED, DatumKeys, FilePath
from .rows import Location, Payloads, Rows
from .table import Table


class _Model(Row):
    model: Annotated[str, column(TEXT, "The autolabel model.")]


class _ObjectPlace(Row):
    object: Annotated[int, column(INT32, "Position in its file.")]


class _WholeFile(Row):
    location: Location
    encoded: Annotated[bytes | None, ENCODED]


class _Viewpoint(Row):
    """A box's pose, and the way from its sensor to the vehicle. The columns are worked out a batch at a time."""

    box: Pose
    in_camera: bool
    to_vehicle: Pose | None

    @classmethod
    def columns(cls) -> tuple[Column, ...]:
        yaw = "Heading in the sensor's frame: radians to the left of x, or of a camera's optical axis."
        centre = "The box's centre in the vehicle's frame, in metres. Null without extrinsics."
        return Column("yaw", FLOAT64, yaw), *(Column(f"vehicle_{axis}", FLOAT64, centre) for axis in "xyz")

    @classmethod
    def transposed(cls, rows: Sequence[Row | None]) -> Iterator[Values]:
        seen = cast(Sequence[Self], rows)
        boxes, ways = Poses.of([row.box for row in seen]), [row.to_vehicle for row in seen]
        nulls = np.array([way is None for way in ways], bool)
        with np.errstate(all="ignore"):
            yaws = np.where([row.in_camera for row in seen], boxes.camera_yaw, boxes.yaw)
            return iter([floats(yaws), *(floats(axis, nulls) for axis in Poses.of(ways).carry(boxes.position))])


class BoxContext(Row):
    """What a 3D box's row has from the rest of its sample."""

    viewpoint: _Viewpoint
    file: FilePath
    counts: Annotated[bool, column(FLAG, "True in one row for each object in a sample, and false in its copies.")]


@cache
def _row_class(kind: Kind, autolabel: bool) -> type[Row]:
    """The groups of columns that make up a kind's row."""
    groups = {
        "keys": DatumKeys,
        "model": _Model if autolabel else Row,
        "place": _ObjectPlace if kind.read_objects else _WholeFile,
        "label": kind.row,
        "context": BoxContext if kind.key == BOXES_3D else Row,
    }
    made = msgspec.defstruct("LabelRow", list(groups.items()), bases=(Row,), namespace={"__doc__": f"{kind.doc}."})
    return cast(type[Row], made)


@cache
def label_table(kind: Kind, autolabel: bool) -> Table:
    return Table.of(f"autolabel_{kind.key}" if autolabel else kind.key, _row_class(kind, autolabel))


def label_rows(scene: Scene, loaded: LoadedSample, payloads: Payloads) -> Iterator[Rows]:
    models = {labels.model for frame in loaded.frames for labels in frame.labels if labels.kind.key == BOXES_3D}
    counted = {(id(box.labels), box.position) for model in models for box in distinct_boxes(loaded.frames, model) or ()}
    for frame in loaded.frames:
        keys = DatumKeys.of(scene.ref.name, frame.datum)
        for labels in frame.labels:
            kind, model = labels.kind, _Model(labels.model) if labels.model else None
            table, row = label_table(kind, bool(model)), cast(Callable[..., Row], _row_class(kind, bool(model)))
            own = kind.row.of(labels)
            if kind.read_objects:
                around = _contexts(scene, loaded, frame, labels, counted) if kind.key == BOXES_3D else [None] * len(own)
                rows = [
                    row(keys, model, _ObjectPlace(n), *pair) for n, pair in enumerate(zip(own, around, strict=True))
                ]
                yield Rows(table, rows, len(labels.encoded) // 4)
            else:
                file = _WholeFile(
                    Location.of(scene, labels.url, payloads), labels.encoded if payloads == "embed" else None
                )
                ids = labels.dense.values.nbytes if labels.dense and kind.unit == "points" else 0
                yield Rows(table, [row(keys, model, file, own[0], None)], len(file.encoded or b"") + ids)


def _contexts(
    scene: Scene, loaded: LoadedSample, frame: Frame, labels: Labels, counted: set[tuple[int, int]]
) -> list[BoxContext]:
    sample, in_camera, file = loaded.sample, frame.datum.type == "image", scene.path_from_root(labels.url)
    to_vehicle = sample.vehicle_from_sensor(frame.datum, scene.calibration(sample.calibration_key))
    return [
        BoxContext(_Viewpoint(box.pose, in_camera, to_vehicle), file, (id(labels), position) in counted)
        for position, box in enumerate(labels.of_type(Box3D))
    ]
