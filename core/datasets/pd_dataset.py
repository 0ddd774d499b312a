"""Parallel Domain's synthetic scenes, in which the name `lidar` stands for eight lidars merged into one."""

from dataclasses import KW_ONLY, InitVar, dataclass, replace
from typing import Any

import msgspec
import numpy as np
from more_itertools import always_iterable

from ..dgp.pose import pose_of
from ..dgp.scene import Scene
from ..errors import DataError
from ..export.accumulation import Motion, stacked
from ..export.assembly import View
from ..model.labels import BOXES_3D, split_label_name
from ..model.pose import Pose
from ..model.sample import Cloud, Frame, distinct_boxes
from .base_dataset import DatumRecord, SceneArguments, SplitArguments
from .container import Location, datum_name_list
from .synchronized_dataset import Accumulation, SynchronizedDataset

COALESCED_LIDAR_DATUM_NAME = "lidar"
_CAMERAS_OF_LIDAR = {"02": 3, "03": 3, "04": 3, "05": 3, "11": 1, "12": 1, "13": 1, "14": 1}
LIDAR_DATUM_NAMES = [f"lidar_{number}" for number in _CAMERAS_OF_LIDAR]
VIRTUAL_CAMERA_DATUM_NAMES = [
    f"virtual_lidar_{number}_camera_{camera}" for number, count in _CAMERAS_OF_LIDAR.items() for camera in range(count)
]


@dataclass(eq=False, repr=False)
class ParallelDomainDataset(SynchronizedDataset):
    """With `lidar` among the names, records are in the order of the request, and the virtual cameras follow."""

    backward_context: int = 0
    forward_context: int = 0
    generate_depth_from_datum: str | None = None
    only_annotated_datums: bool = False
    use_virtual_camera_datums: bool = True
    skip_missing_data: bool = False
    accumulation_context: Accumulation = None
    _: KW_ONLY
    strict_windows: bool = False

    def __post_init__(self, *init_vars: Any) -> None:
        self.coalesce_point_cloud = COALESCED_LIDAR_DATUM_NAME in always_iterable(self.datum_names)
        if self.coalesce_point_cloud:
            cameras = VIRTUAL_CAMERA_DATUM_NAMES if self.use_virtual_camera_datums else []
            self._order = list(dict.fromkeys([*datum_name_list(self.datum_names), *cameras]))
            sensors = (sensor for name in self._order for sensor in self._sensors_meant_by(name))
            self.datum_names = list(dict.fromkeys(sensors))
        super().__post_init__(*init_vars)

    def _sensors_meant_by(self, name: str) -> list[str]:
        """Where nothing is merged, a sensor that is really named `lidar` is itself."""
        if name.lower() != COALESCED_LIDAR_DATUM_NAME:
            return [name]
        is_real = not self.coalesce_point_cloud and any(
            COALESCED_LIDAR_DATUM_NAME in scene.sensor_types for scene in self.scenes
        )
        return [name] if is_real else LIDAR_DATUM_NAMES

    def _step(self, scene: Scene, views: dict[str, View]) -> list[DatumRecord]:
        if not self.coalesce_point_cloud:
            return super()._step(scene, views)
        lidars = [views[name] for name in LIDAR_DATUM_NAMES]
        return [
            self._merged(scene, lidars) if name == COALESCED_LIDAR_DATUM_NAME else self._record(scene, views[name])
            for name in self._order
        ]

    def _merged(self, scene: Scene, views: list[View]) -> DatumRecord:
        """One record in the vehicle's frame. It has each 3D box once, and other labels as a list over the lidars."""
        mounts, clouds, ages = {}, [], []
        for view in views:
            mount = scene.calibration_of(view.frame.datum).extrinsics
            if mount is None or not isinstance(view.payload, Cloud):
                raise DataError("cannot be merged: it is not a calibrated point cloud", view.frame.url, "structure")
            mounts[view.frame.datum.sensor] = mount
            clouds.append(Motion(mount).cloud(view.payload))
            ages.append(np.zeros(view.payload.points, np.int64) if view.offsets is None else view.offsets)
        offsets = np.concatenate(ages) if any(view.offsets is not None for view in views) else None

        frames = [view.frame for view in views]
        first = frames[0]
        vehicle = first.datum.pose and first.datum.pose @ mounts[first.datum.sensor].inverse()
        datum = msgspec.structs.replace(first.datum, sensor=COALESCED_LIDAR_DATUM_NAME, pose=vehicle)
        whole = View(Frame(datum, first.url, stacked(clouds, first.url), []), offsets)

        record = self._record(scene, whole)
        record["extrinsics"] = pose_of(Pose())
        for name in self.requests.names:
            model, key = split_label_name(name)
            files = [frame.find(key, model) for frame in frames]
            if key == BOXES_3D and (first_file := next(filter(None, files), None)):
                boxes = [one.box.moved(mounts[one.frame.datum.sensor]) for one in distinct_boxes(frames, model) or ()]
                record[name] = self._annotation(name, replace(first_file, objects=boxes))
            elif any(files):
                record[name] = [labels and self._annotation(name, labels) for labels in files]
        return record


@dataclass(eq=False, repr=False)
class ParallelDomainSceneDataset(ParallelDomainDataset, SplitArguments):
    """`SynchronizedSceneDataset` with the merged `lidar`."""

    dataset_root: InitVar[Location | None] = None
    transform_accumulated_box_points: bool = False
    use_diskcache: bool = True
    autolabel_root: Location | None = None


@dataclass(eq=False, repr=False)
class ParallelDomainScene(ParallelDomainDataset, SceneArguments):
    """`SynchronizedScene` with the merged `lidar`."""

    transform_accumulated_box_points: bool = False
    use_diskcache: bool = True
    autolabel_root: Location | None = None
