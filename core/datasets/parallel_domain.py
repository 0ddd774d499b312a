"""Parallel Domain's synthetic scenes, in which the name `lidar` stands for eight lidars merged into one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..dgp.clouds import Cloud
from ..dgp.scene import Calibration, Scene
from ..errors import DataError
from ..geometry import Transform
from ..layouts.assembly import View
from ..layouts.sweeps import moved, stacked
from .annotations import BoundingBox3DAnnotationList
from .base import Record
from .container import Location, SceneContainer
from .opening import open_dataset, open_scene
from .requests import datum_name_list, listed
from .spatial import Pose
from .synchronized import Accumulation, Names, Synchronized, options_in

MERGED = "lidar"
_CAMERAS_OF_LIDAR = {"02": 3, "03": 3, "04": 3, "05": 3, "11": 1, "12": 1, "13": 1, "14": 1}
LIDARS = [f"lidar_{number}" for number in _CAMERAS_OF_LIDAR]
VIRTUAL_CAMERAS = [
    f"virtual_lidar_{number}_camera_{camera}" for number, count in _CAMERAS_OF_LIDAR.items() for camera in range(count)
]


def _expanded(name: str) -> list[str]:
    return LIDARS if name.lower() == MERGED else [name]


class _ParallelDomain(Synchronized):
    """With `lidar` among the names, records are in the order of the request, and the virtual cameras follow."""

    def __init__(self, scenes: Sequence[SceneContainer], use_virtual_camera_datums: bool, **options: Any) -> None:
        self.use_virtual_camera_datums = use_virtual_camera_datums
        self._order: list[str] = []
        if MERGED in listed(options["datum_names"]):
            cameras = VIRTUAL_CAMERAS if use_virtual_camera_datums else []
            self._order = list(dict.fromkeys([*datum_name_list(options["datum_names"]), *cameras]))
            options["datum_names"] = list(dict.fromkeys(part for name in self._order for part in _expanded(name)))
        if self._order or not any(MERGED in scene.datum_names for scene in scenes):
            spans, source = options["accumulation_context"] or {}, options["generate_depth_from_datum"]
            options["accumulation_context"] = {part: span for name, span in spans.items() for part in _expanded(name)}
            options["generate_depth_from_datum"] = source and _expanded(source)
        super().__init__(scenes, **options)

    def _step(self, scene: Scene, views: dict[str, View]) -> list[Record]:
        return [
            self._merged(scene, [views[part] for part in LIDARS])
            if self._order and name == MERGED
            else self._record(scene, views[name])
            for name in self._order or views
        ]

    def _merged(self, scene: Scene, views: list[View]) -> Record:
        """One record in the vehicle's frame. Labels other than 3D boxes stay apart, as a list over the lidars."""
        mounts, clouds = [], []
        for view in views:
            if view.calibration.extrinsics is None or not isinstance(view.payload, Cloud):
                raise DataError("cannot be merged: it is not a calibrated point cloud", view.frame.url, "structure")
            mounts.append(Pose.of(view.calibration.extrinsics))
            clouds.append(moved(view.payload, view.calibration.extrinsics))
        first = views[0].frame
        ages = [
            np.zeros(c.points, np.int64) if v.offsets is None else v.offsets for v, c in zip(views, clouds, strict=True)
        ]
        offsets = np.concatenate(ages) if any(view.offsets is not None for view in views) else None
        whole = View(replace(first, labels=[]), Calibration(MERGED, Transform(), None), stacked(clouds, first.url))
        record = self._record(scene, replace(whole, offsets=offsets))
        record |= {"datum_name": MERGED, "pose": record["pose"] and record["pose"] * mounts[0].inverse()}
        labelled = [self._annotations(view.frame) for view in views]
        for name in self.requests.names:
            parts = [labels[name] for labels in labelled]
            if any(part is not None for part in parts):
                record[name] = _merged_boxes(parts, mounts) if name.endswith("bounding_box_3d") else parts
        return record


def _merged_boxes(parts: list[Any], mounts: list[Pose]) -> BoundingBox3DAnnotationList:
    boxes = {}
    for part, mount in zip(parts, mounts, strict=True):
        for box in part or ():
            if box.instance_id not in boxes:
                boxes[box.instance_id] = mount * box
    return BoundingBox3DAnnotationList(next(part for part in parts if part is not None).ontology, boxes.values())


class ParallelDomainSceneDataset(_ParallelDomain):
    """`SynchronizedSceneDataset` with the merged `lidar`."""

    def __init__(
        self,
        scene_dataset_json: Location,
        split: str | None = "train",
        datum_names: Names = None,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        backward_context: int = 0,
        forward_context: int = 0,
        generate_depth_from_datum: str | None = None,
        only_annotated_datums: bool = False,
        use_virtual_camera_datums: bool = True,
        skip_missing_data: bool = False,
        accumulation_context: Accumulation = None,
        dataset_root: Location | None = None,
        transform_accumulated_box_points: bool = False,
        use_diskcache: bool = True,
        autolabel_root: Location | None = None,
        *,
        strict_windows: bool = False,
        allow_roots: Iterable[Location] = (),
    ) -> None:
        super().__init__(
            open_dataset(scene_dataset_json, split, dataset_root, allow_roots, True, use_diskcache, skip_missing_data),
            use_virtual_camera_datums,
            **options_in(locals()),
        )


class ParallelDomainScene(_ParallelDomain):
    """`SynchronizedScene` with the merged `lidar`."""

    def __init__(
        self,
        scene_json: Location,
        datum_names: Names = None,
        requested_annotations: Names = None,
        requested_autolabels: Names = None,
        backward_context: int = 0,
        forward_context: int = 0,
        generate_depth_from_datum: str | None = None,
        only_annotated_datums: bool = False,
        use_virtual_camera_datums: bool = True,
        skip_missing_data: bool = False,
        accumulation_context: Accumulation = None,
        transform_accumulated_box_points: bool = False,
        use_diskcache: bool = True,
        autolabel_root: Location | None = None,
        *,
        strict_windows: bool = False,
        allow_roots: Iterable[Location] = (),
    ) -> None:
        scenes = open_scene(scene_json, allow_roots, True, use_diskcache, skip_missing_data)
        super().__init__(scenes, use_virtual_camera_datums, **options_in(locals()))
