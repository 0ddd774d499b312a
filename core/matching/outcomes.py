"""Matches predictions with labels by the rules of nuScenes (3D) and COCO (2D), and says what went wrong with the rest.

In both, the most confident prediction chooses first, and takes the best free label of its class within a threshold.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from .boxes import BoxSet
from .matcher import Pairs, best_of_each, near_pairs, overlapping_pairs

DISTANCES = (0.5, 1.0, 2.0, 4.0)  # Metres between the centres, seen from above.
USUAL_DISTANCE = DISTANCES.index(2.0)
IOUS = np.linspace(0.5, 0.95, 10)
MOST_IN_AN_IMAGE = 100  # COCO scores this many predictions of each class.
LEAST_IOU = 0.1  # A box with less overlap is of something else.


class Outcome(IntEnum):
    MATCH = 0
    FALSE_POSITIVE = 1
    MISS = 2
    IGNORED = 3


class Cause(IntEnum):
    """Why a box is a false positive or a miss. `BACKGROUND` means that the other side has nothing there."""

    NONE = 0
    WRONG_CLASS = 1
    MISPLACED = 2
    DUPLICATE = 3
    BACKGROUND = 4


class Matching:
    """The predictions and labels of some frames. `near` has all their pairs that are close, whatever their classes.

    `limits` has the highest cost of a match at each of the benchmark's thresholds. `usual` is the position there of the
    threshold that outcomes are given for: 2 m, or an IoU of 0.5. The `contenders` are the positions of the few
    predictions that are close enough to a label of their class to match it, and `partners` has their `choices`.
    """

    def __init__(self, predictions: BoxSet, labels: BoxSet) -> None:
        self.predictions, self.labels = predictions, labels
        sides = predictions.geometry, predictions.frames, labels.geometry, labels.frames
        self.ranks = predictions.ranks(
            predictions.frames * (predictions.classes.max(initial=0) + 1) + predictions.classes
        )
        if labels.is_3d:
            self.near = near_pairs(*sides, DISTANCES[-1])
            self.limits, self.usual = np.nextafter(DISTANCES, 0), USUAL_DISTANCE
            self.scored = ~predictions.ignored
        else:
            self.near = overlapping_pairs(*sides, LEAST_IOU, labels.crowds)
            self.limits, self.usual = -IOUS, 0
            self.scored = ~predictions.ignored & (self.ranks < MOST_IN_AN_IMAGE)
        left, right, cost = self.near
        self.same_class = predictions.classes[left] == labels.classes[right]
        can_match = self.same_class & self.scored[left] & ~labels.ignored[right] & (cost <= self.limits.max())
        self.contenders, contender = np.unique(left[can_match], return_inverse=True)
        self._candidates = self.near.take(can_match)._replace(left=contender)
        self.partners = self.choices(labels.crowds)

    def choices(self, last_resort: np.ndarray) -> np.ndarray:
        """Thresholds x contenders: the position of the label that each takes, or -1.

        The labels that are marked as a `last_resort` are taken only where no other label fits.
        """
        crowds, (left, right, cost) = self.labels.crowds, self._candidates
        turns = self.ranks[self.contenders[left]]
        pairs = self._candidates.sorted_by(turns, last_resort[right], cost, right if self.labels.is_3d else -right)
        # All thresholds are matched at once, each with a copy of the boxes.
        thresholds, fitting = np.nonzero(pairs.cost <= self.limits[:, None])
        left, right, cost = pairs.take(fitting)
        copied = Pairs(left + thresholds * len(self.contenders), right + thresholds * len(crowds), cost)
        matched = copied.assign(np.tile(crowds, len(self.limits)))
        partners = np.full((len(self.limits), len(self.contenders)), -1)
        partners.put(matched.left, matched.right % max(len(crowds), 1))
        return partners


class Outcomes(NamedTuple):
    """For each box of one side: its `Outcome`, its `Cause`, and the box on the other side that it concerns, or -1."""

    outcomes: np.ndarray
    causes: np.ndarray
    partners: np.ndarray


def judge(matching: Matching) -> tuple[Outcomes, Outcomes]:
    """What became of the predictions, and of the labels, at the usual threshold."""
    labels, near, taken = matching.labels, matching.near, np.full(len(matching.predictions), -1)
    taken[matching.contenders] = matching.partners[matching.usual]
    matched = np.flatnonzero(taken >= 0)
    takers = np.full(len(labels), -1)
    takers[taken[matched]] = matched

    predicted = np.where(matching.scored, np.where(taken >= 0, Outcome.MATCH, Outcome.FALSE_POSITIVE), Outcome.IGNORED)
    predicted[matched[labels.crowds[taken[matched]]]] = Outcome.IGNORED
    found = np.where(takers >= 0, Outcome.MATCH, Outcome.MISS)
    labelled = np.where(labels.ignored | labels.crowds, Outcome.IGNORED, found)

    is_close, is_missed = near.cost <= matching.limits[matching.usual], labelled[near.right] == Outcome.MISS
    causes = np.select(
        [
            is_close & ~matching.same_class & ~labels.crowds[near.right],
            is_close & matching.same_class & (labelled[near.right] == Outcome.MATCH),
            ~is_close & matching.same_class & ~labels.crowds[near.right],
        ],
        [Cause.WRONG_CLASS, Cause.DUPLICATE, Cause.MISPLACED],
        Cause.NONE,
    )
    explains = (causes != Cause.NONE) & (predicted[near.left] == Outcome.FALSE_POSITIVE)
    errors, causes, is_missed = near.take(explains), causes[explains], is_missed[explains]
    reverse = Pairs(errors.right, errors.left, errors.cost).take(is_missed)
    return _explained(predicted, taken, errors, causes), _explained(labelled, takers, reverse, causes[is_missed])


def _explained(outcomes: np.ndarray, partners: np.ndarray, errors: Pairs, causes: np.ndarray) -> Outcomes:
    """A box on the left of `errors` takes its cause from the best of its pairs."""
    is_error = (outcomes == Outcome.FALSE_POSITIVE) | (outcomes == Outcome.MISS)
    found = Outcomes(outcomes, np.where(is_error, Cause.BACKGROUND, Cause.NONE), partners.copy())
    best = best_of_each(errors.left, errors.cost)
    found.causes[errors.left[best]], found.partners[errors.left[best]] = causes[best], errors.right[best]
    return found
