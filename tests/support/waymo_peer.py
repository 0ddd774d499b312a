"""Waymo's official package as a peer. `ask` runs this file in that package's own environment, which lacks scenebeam."""

import hashlib
import pickle
import subprocess
import sys
import tarfile
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

PYTHON = Path(__file__).resolve().parents[2] / ".tools/waymo/bin/python"
LAYERS = ("observed_occupancy", "occluded_occupancy", "flow")


def ask(*calls):
    """Makes each call, a method's name and its arguments, in one process, since TensorFlow is slow to load."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls")
        path.write_bytes(pickle.dumps(_mapped(calls, np.ndarray, _plain)))
        done = subprocess.run([PYTHON, "-I", "-Wignore", __file__, path], capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return pickle.loads(path.read_bytes())


def _plain(array):
    """The two environments have different major versions of NumPy, whose pickles do not mix."""
    return slice(array.tobytes(), array.dtype.str, array.shape)


def _array(plain):
    return np.frombuffer(plain.start, plain.stop).reshape(plain.step)


def _mapped(value, kind, convert):
    if isinstance(value, dict):
        return {key: _mapped(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_mapped(item, kind, convert) for item in value]
    return convert(value) if isinstance(value, kind) else value


def digest(array):
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).hexdigest()


def cpu_seconds(step, items):
    """The median CPU time of `step` on an item, over all threads, after a call that warms it up."""
    step(items[0])
    times = []
    for item in items:
        start = time.process_time()
        step(item)
        times.append(time.process_time() - start)
    return float(np.median(times))


class Official:
    def __init__(self):
        import tensorflow as tf
        from waymo_open_dataset.metrics.python import keypoint_metrics
        from waymo_open_dataset.protos import (
            keypoints_submission_pb2,
            occupancy_flow_metrics_pb2,
            occupancy_flow_submission_pb2,
        )
        from waymo_open_dataset.utils import (
            keypoint_data,
            occupancy_flow_data,
            occupancy_flow_grids,
            occupancy_flow_metrics,
        )

        self.tf, self.poses, self.pose_metrics = tf, keypoint_data, keypoint_metrics
        self.data, self.grids, self.metrics = occupancy_flow_data, occupancy_flow_grids, occupancy_flow_metrics
        self.config = occupancy_flow_metrics_pb2.OccupancyFlowTaskConfig()
        self.occupancy_message = occupancy_flow_submission_pb2.ChallengeSubmission
        self.keypoints_message = keypoints_submission_pb2.PoseEstimationSubmission

    def occupancy_archive(self, path, features_by_id):
        """Each shard's metadata, and each scenario's scores."""
        metadata, scores = {}, {}
        for name, shard in self._shards(path, self.occupancy_message):
            metadata[name] = self._fields(shard, "scenario_predictions")
            for prediction in shard.scenario_predictions:
                truth = self._render(features_by_id[prediction.scenario_id])
                metrics = self._score(truth, self._waypoints(self._unpack(prediction)))
                scores[prediction.scenario_id] = self._fields(metrics)
        return metadata, scores

    def keypoints_archive(self, path, truth_by_time):
        """The shard's metadata, and the pooled metrics under the library's names."""
        ((name, shard),) = self._shards(path, self.keypoints_message)
        order, pairs = self.poses.CANONICAL_ORDER_LASER, []
        for timestamp, truth in truth_by_time.items():
            listed = [pose for pose in shard.pose_estimations if pose.key.frame_timestamp_micros == timestamp]
            predictions = [
                self.poses.PosePrediction(2, self.poses.label_box_from_box_proto(pose.box), pose.laser_keypoints)
                for pose in listed
            ]
            predicted = self.poses.create_pose_estimation_tensors(predictions, np.zeros(3), order)
            pairs.append(self._match(self._people(truth), predicted))

        def joined(part, kind, *names):
            return kind(*(self.tf.concat([getattr(part(pair), name) for pair in pairs], 0) for name in names))

        metric = self._pose_metric()
        true_joints = joined(lambda pair: pair.gt.keypoints, self.poses.KeypointsTensors, "location", "visibility")
        joints = joined(lambda pair: pair.pr.keypoints, self.poses.KeypointsTensors, "location", "visibility")
        boxes = joined(lambda pair: pair.gt.box, self.poses.BoundingBoxTensors, "center", "size", "heading")
        metric.update_state([true_joints, joints, boxes])
        return {name: self._fields(shard, "pose_estimations")}, {k: float(v) for k, v in metric.result().items()}

    def grid_digests(self, features):
        """Of the arrays that `waymo grids` also has, in its shapes."""
        return {name: digest(array) for name, array in self._training_grids(features).items()}

    def grids_seconds(self, scenarios, path):
        """CPU seconds to draw one scenario's agents and write them as a compressed tf.Example."""
        train = self.tf.train

        def write(features):
            arrays = self._training_grids(features)
            lists = {name: train.Feature(bytes_list={"value": [array.tobytes()]}) for name, array in arrays.items()}
            writer.write(train.Example(features={"feature": lists}).SerializeToString())

        with self.tf.io.TFRecordWriter(path, "GZIP") as writer:
            return cpu_seconds(write, scenarios)

    def timings(self, scenarios, outputs, frames):
        """CPU seconds for one item of each step, and the bytes of all the packed grids."""
        truths, metric = [self._render(features) for features in scenarios], self._pose_metric()

        def score_frame(frame):
            pair = self._match(*frame)
            metric.update_state([pair.gt.keypoints, pair.pr.keypoints, pair.gt.box])

        scored = list(zip(truths, map(self._waypoints, outputs), strict=True))
        seconds = {
            "rendering": cpu_seconds(self._render, scenarios),
            "occupancy scoring": cpu_seconds(lambda pair: self._score(*pair), scored),
            "keypoint scoring": cpu_seconds(score_frame, [list(map(self._people, frame)) for frame in frames]),
            "packing": cpu_seconds(self._pack, outputs),
        }
        return seconds, sum(len(self._pack(output)) for output in outputs)

    def _shards(self, path, message):
        with tarfile.open(path, "r:gz") as tar:
            for member in tar:
                yield member.name, message.FromString(tar.extractfile(member).read())

    def _fields(self, message, leave_out=""):
        listed = message.ListFields()
        return {f.name: list(v) if f.label == f.LABEL_REPEATED else v for f, v in listed if f.name != leave_out}

    def _steps(self, features):
        inputs = self.data.add_sdc_fields({name: self.tf.constant(values[None]) for name, values in features.items()})
        return self.grids.create_ground_truth_timestep_grids(inputs, self.config)

    def _render(self, features):
        return self.grids.create_ground_truth_waypoint_grids(self._steps(features), self.config)

    def _training_grids(self, features):
        steps = self._steps(features)
        targets = self.grids.create_ground_truth_waypoint_grids(steps, self.config).vehicles
        arrays = {name: np.concatenate(getattr(targets, name)) for name in (*LAYERS, "flow_origin_occupancy")}
        kinds = steps.vehicles, steps.pedestrians, steps.cyclists
        past = [np.concatenate([kind.past_occupancy[0], kind.current_occupancy[0]], -1) for kind in kinds]
        arrays["past_occupancy"] = np.stack(past, -1).transpose(2, 0, 1, 3)
        arrays["past_flow"] = steps.vehicles.all_flow[0, :, :, 0].numpy()
        return {name: array.astype("u1" if "occupancy" in name else "f4") for name, array in arrays.items()}

    def _waypoints(self, output):
        waypoints = self.grids.WaypointGrids()
        for name in LAYERS:
            setattr(waypoints.vehicles, name, [self.tf.constant(grid[None], "float32") for grid in output[name]])
        return waypoints

    def _score(self, truth, prediction):
        return self.metrics.compute_occupancy_flow_metrics(self.config, truth, prediction)

    def _pack(self, output):
        """The package has no packer. This is the specification's recipe: NumPy, and zlib at its default level."""
        prediction = self.occupancy_message().scenario_predictions.add()
        for observed, occluded, flow in zip(*(output[name] for name in LAYERS), strict=True):
            prediction.waypoints.add(
                observed_vehicles_occupancy=zlib.compress(np.rint(observed * 255).astype("u1")),
                occluded_vehicles_occupancy=zlib.compress(np.rint(occluded * 255).astype("u1")),
                all_vehicles_flow=zlib.compress(np.rint(flow).clip(-128, 127).astype("i1")),
            )
        return prediction.SerializeToString()

    def _unpack(self, prediction):
        def grids(field, dtype):
            data = b"".join(zlib.decompress(getattr(waypoint, field)) for waypoint in prediction.waypoints)
            return np.frombuffer(data, dtype).reshape(8, 256, 256, -1).astype("float32")

        occupancies = [grids(f"{kind}_vehicles_occupancy", "u1") / 255 for kind in ("observed", "occluded")]
        return dict(zip(LAYERS, [*occupancies, grids("all_vehicles_flow", "i1")], strict=True))

    def _people(self, arrays):
        locations, boxes = (self.tf.constant(arrays[name], "float32") for name in ("locations", "boxes"))
        joints = self.poses.KeypointsTensors(locations, self.tf.constant(arrays["visibility"].astype("int32")))
        box = self.poses.BoundingBoxTensors(boxes[:, :3], boxes[:, 3:6], boxes[:, 6])
        return self.poses.PoseEstimationTensors(joints, box)

    def _match(self, truth, predicted):
        return self.pose_metrics.MeanErrorMatcher().reorder(self.pose_metrics.PoseEstimationPair(truth, predicted))

    def _pose_metric(self):
        """The package's ready-made set lacks PEM, precision and recall."""
        library, config = self.pose_metrics, self.pose_metrics.DEFAULT_CONFIG_LASER
        makers = (
            lambda group: library.PoseEstimationMetric(0.25, name=f"PEM/{group}"),
            lambda group: library.KeypointVisibilityPrecision(name=f"PRECISION/{group}"),
            lambda group: library.KeypointVisibilityRecall(name=f"RECALL/{group}"),
        )
        others = [library.MetricForSubsets(config.src_order, config.subsets, make) for make in makers]
        return library.CombinedMetric([library.create_combined_metric(config), *others])


if __name__ == "__main__":
    exchange, official = Path(sys.argv[1]), Official()
    requests = _mapped(pickle.loads(exchange.read_bytes()), slice, _array)
    exchange.write_bytes(pickle.dumps([getattr(official, name)(*arguments) for name, *arguments in requests]))
