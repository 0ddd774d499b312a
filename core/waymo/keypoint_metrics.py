"""The key point metrics: MPJPE, PCK, OKS, PEM, precision and recall.

People are paired as Waymo's scorer pairs them, and the tallies merge across frames.
"""

from dataclasses import dataclass, field

import numpy as np
from google.protobuf.message import Message
from scipy.optimize import linear_sum_assignment

from .messages import KeypointMetrics
from .people import ABSENT, JOINTS, PAIRS, VISIBLE, People

PENALTY = np.float32(0.25)
"""Metres. The cost of a joint that is visible on one side only, and the most that any joint costs."""
_INSIDE = 1e-5

GROUPS = {"ALL": JOINTS, "HEAD": ("nose", "head_center")} | {f"{part.upper()}S": pair for part, pair in PAIRS.items()}
PCK_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
OKS_THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))

_MEMBERS = np.array([[joint in group for group in GROUPS.values()] for joint in JOINTS], np.float64)
_SCALES = np.array([0.052, *np.repeat([0.158, 0.144, 0.124, 0.214, 0.174, 0.178], 2), 0.158], np.float32)
_RATIOS = [
    *((name, None) for name in ("mpjpe", "pem", "precision", "recall")),
    *(("pck", threshold) for threshold in PCK_THRESHOLDS),
    *(("oks", threshold) for threshold in OKS_THRESHOLDS),
]


def match(truth: People, predicted: People) -> list[tuple[np.intp, np.intp]]:
    """(true row, predicted row) pairs, in order.

    A true person without a visible joint cannot be scored, but may be paired: that excuses the prediction.
    """
    if not len(truth) or not len(predicted):
        return []
    # The arrays below are [true person, predicted person, slot].
    points = predicted.locations.astype(np.float32)[None]
    true_visible, visible = truth.visibility[:, None] == VISIBLE, predicted.visibility[None] == VISIBLE
    distance = np.linalg.norm(truth.locations.astype(np.float32)[:, None] - points, axis=-1)
    to_box = np.where(visible, _distance_to_boxes(truth.boxes.astype(np.float32), points), np.inf)

    near_a_label = (true_visible & visible & (distance < PENALTY)).any(axis=(0, 2))
    unscorable = ~true_visible.any(axis=2)
    inside = (to_box < _INSIDE).sum(axis=2) * (unscorable & ~near_a_label)
    excused = [pair for pair in zip(*linear_sum_assignment(inside, maximize=True), strict=True) if inside[pair] > 0]

    candidate = to_box.min(axis=2) <= PENALTY
    for row, column in excused:
        candidate[row, :] = candidate[:, column] = False
    cost = np.where(candidate, slot_costs(true_visible, visible, distance).mean(axis=2), PENALTY)
    return sorted(excused + [pair for pair in zip(*linear_sum_assignment(cost), strict=True) if cost[pair] < PENALTY])


def slot_costs(true_visible: np.ndarray, visible: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """What each slot adds to the Pose Estimation Metric."""
    return np.where(true_visible & visible, np.minimum(distance, PENALTY), (true_visible ^ visible) * PENALTY)


def _distance_to_boxes(boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
    boxes = boxes[:, None, None]
    x, y, z = np.moveaxis(points - boxes[..., :3], -1, 0)
    # Geometry would turn by minus the heading. Waymo's scorer turns by plus, and its scores are the ones to match.
    cos, sin = np.cos(boxes[..., 6]), np.sin(boxes[..., 6])
    local = np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1)
    return np.linalg.norm(np.maximum(np.abs(local) - boxes[..., 3:6] / 2, 0), axis=-1)


@dataclass(frozen=True, eq=False)
class Tally:
    """Every metric is a ratio of two sums over rows. `sums` is [metric, numerator or denominator, group]."""

    sums: np.ndarray = field(default_factory=lambda: np.zeros((len(_RATIOS), 2, len(GROUPS))))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.sums + other.sums)

    @property
    def visible_joints(self) -> int:
        """In the truth."""
        return int(self.sums[_RATIOS.index(("recall", None)), 1, 0])

    def metrics(self) -> Message:
        """A KeypointMetrics message. A ratio over nothing is 0."""
        ratios = self.sums[:, 0] / np.maximum(self.sums[:, 1], 1)
        message = KeypointMetrics()
        for group, values in zip(GROUPS, ratios.T.tolist(), strict=True):
            for (name, threshold), value in zip(_RATIOS, values, strict=True):
                entry = getattr(message, name).add(group_name=group, value=value)
                if threshold is not None:
                    entry.threshold = threshold
            message.oks_ap.add(group_name=group, value=float(np.mean(values[-len(OKS_THRESHOLDS) :])))
        return message


def score_frame(truth: People, predicted: People) -> Tally:
    """Matches one frame's people and tallies the pairs, the missed people and the false ones."""
    partners = dict(match(truth, predicted))
    taken, nobody = set(partners.values()), -1
    rows = [(row, partners.get(row, nobody)) for row in _with_visible_joints(truth)]
    rows += [(nobody, row) for row in _with_visible_joints(predicted) if row not in taken]
    true_rows, predicted_rows = np.array(rows, np.intp).reshape(-1, 2).T
    return score_pairs(_or_nobody(truth, true_rows), _or_nobody(predicted, predicted_rows))


def score_pairs(truth: People, predicted: People) -> Tally:
    """Tallies people who are already paired, row by row.

    It takes image joints too: locations of [N, 14, 2], with true boxes of centre x, y, width, height.
    """
    axes = truth.locations.shape[-1]
    points, boxes = predicted.locations.astype(np.float32), truth.boxes.astype(np.float32)[:, None]
    centre, size = boxes[..., :axes], boxes[..., axes : 2 * axes]
    distance = np.linalg.norm(truth.locations.astype(np.float32) - points, axis=-1)
    tolerance = size.prod(axis=-1) ** np.float32(1 / axes) * _SCALES
    labelled = truth.visibility != ABSENT
    present = labelled & (predicted.visibility != ABSENT)
    true_visible, visible = truth.visibility == VISIBLE, predicted.visibility == VISIBLE

    def similarity(gap: np.ndarray, slots: np.ndarray) -> np.ndarray:
        exponent = np.divide(gap**2, 2 * tolerance**2, out=np.zeros_like(gap), where=tolerance > 0)
        return (np.exp(-exponent) * slots) @ _MEMBERS / np.maximum(slots @ _MEMBERS, 1)

    # Where a group has no label, a prediction is only asked to be near the person: within the box, tripled.
    to_box = np.linalg.norm(np.maximum(np.abs(points - centre) - 1.5 * size, 0), axis=-1)
    oks = np.where(labelled @ _MEMBERS > 0, similarity(distance, present), similarity(to_box, np.ones_like(present)))
    oks = oks[(size > 1e-5).any(axis=(1, 2))]

    per_slot = [
        (distance * present, present),
        (slot_costs(true_visible, visible, distance), true_visible | visible),
        (true_visible & visible, visible),
        (true_visible & visible, true_visible),
        *((present & (distance <= threshold * tolerance), present) for threshold in PCK_THRESHOLDS),
    ]
    per_row = [(oks > threshold, np.ones_like(oks)) for threshold in OKS_THRESHOLDS]
    return Tally(np.vstack([np.array(per_slot, np.float64).sum(axis=2) @ _MEMBERS, np.array(per_row).sum(axis=2)]))


def _with_visible_joints(people: People) -> np.ndarray:
    return np.flatnonzero((people.visibility == VISIBLE).any(axis=1))


def _or_nobody(people: People, rows: np.ndarray) -> People:
    """The given rows, where -1 is a person with no joints and a box of no size."""
    arrays = people.locations, people.visibility, people.boxes
    return People(*(np.concatenate([array, np.zeros((1, *array.shape[1:]), array.dtype)])[rows] for array in arrays))
