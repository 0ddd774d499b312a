"""Runs beside the nuScenes devkit: writes, as JSON, its velocities and yaws, and its scores for a results file."""

import json
import sys
from pathlib import Path

from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.utils import quaternion_yaw
from nuscenes.eval.detection.constants import DETECTION_NAMES
from nuscenes.eval.detection.evaluate import DetectionEval
from nuscenes.eval.detection.utils import category_to_detection_name
from nuscenes.nuscenes import NuScenes
from pyquaternion import Quaternion

root, results, folder = sys.argv[1:]
kit, boxes = NuScenes("v1.0-mini", root, verbose=False), {}
for sample in kit.sample:
    lidar = kit.get("sample_data", sample["data"]["LIDAR_TOP"])
    ego, mount = (
        Quaternion(kit.get(table, lidar[f"{table}_token"])["rotation"]) for table in ("ego_pose", "calibrated_sensor")
    )
    to_lidar = (ego * mount).inverse.rotation_matrix
    boxes[sample["token"]] = {
        box.token: [name, quaternion_yaw(box.orientation), *(to_lidar @ kit.box_velocity(box.token))]
        for box in kit.get_sample_data(lidar["token"])[1]
        if (name := category_to_detection_name(box.name))
    }
evaluation = DetectionEval(kit, config_factory("detection_cvpr_2019"), results, "mini_val", folder, verbose=False)
found = {"classes": DETECTION_NAMES, "boxes": boxes, "metrics": evaluation.evaluate()[0].serialize()}
Path(folder, "official.json").write_text(json.dumps(found))
