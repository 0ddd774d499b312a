"""nuScenes' detection metrics and COCO's, from precision-recall curves that are gathered a few frames at a time.

A slice is a part of the boxes that is scored by itself: all of them, and then each band of distance (3D) or area (2D).
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from ..matching.boxes import BoxSet
from ..matching.outcomes import DISTANCES, IOUS, USUAL_DISTANCE, Matching
from ..model.boxes import Boxes

Json = dict[str, Any]

ATTRIBUTE = "attributes"  # Where a converted nuScenes keeps a box's state, such as `vehicle.parked`.

_BAND_STARTS = (0, 15, 30, 50)
_BANDS = [*(f"{near}-{far} m" for near, far in pairwise(_BAND_STARTS)), f"over {_BAND_STARTS[-1]} m"]
_AREAS = {"": (0, 1e10), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, 1e10)}
_RECALLS = np.linspace(0, 1, 101)

_ERRORS = ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err")
_UNDEFINED_ERRORS = {"traffic_cone": _ERRORS[2:], "barrier": _ERRORS[3:]}
_FIRST_RECALL, _LEAST_PRECISION, _AP_WEIGHT = 11, 0.1, 5  # nuScenes passes over recalls and precisions of up to 10%.


def _row_type(slices: int, bits: type) -> np.dtype:
    """A prediction. For each slice, `hits` and `counted` have a bit for each threshold.

    `order` is its sample's place in a results file (3D), or its rank among those of its class in its image (2D).
    """
    flags = [(name, bits, slices) for name in ("hits", "counted")]
    return np.dtype([("score", "<f8"), ("order", "<u4"), ("class", "<u2"), *flags])


_ROW_3D, _ROW_2D = _row_type(1 + len(_BANDS), np.uint8), _row_type(len(_AREAS), np.uint16)


class Curves(msgspec.Struct, frozen=True):
    """All that the metrics need of some frames.

    `rows` has an entry for each scored prediction, and `errors` the five errors of each 3D match at the usual distance.
    `labels` counts the scored labels by slice and class.
    """

    rows: bytes
    errors: bytes
    labels: list[list[int]]

    @classmethod
    def joined(cls, parts: Sequence["Curves"]) -> Self:
        """Those of one or more sets of frames, whose order decides between equal scores."""
        labels = np.sum([part.labels for part in parts], axis=0).tolist()
        return cls(b"".join(part.rows for part in parts), b"".join(part.errors for part in parts), labels)

    @classmethod
    def of_3d(
        cls, matching: Matching, partners: np.ndarray, order: np.ndarray, classes: Sequence[str], nuscenes: bool
    ) -> Self:
        """A match is in the band of its label, and a false positive in its own. `order` has an entry for each frame."""
        predictions, labels = matching.predictions, matching.labels
        rows = np.zeros(len(predictions), _ROW_3D)
        rows["score"], rows["order"], rows["class"] = predictions.scores, order[predictions.frames], predictions.classes
        own_bands, label_bands = (np.digitize(boxes.distances, _BAND_STARTS) for boxes in (predictions, labels))
        bands = np.where(partners >= 0, np.append(label_bands, 0)[partners], own_bands)
        counts, hits = [], _bits(partners >= 0)
        for number in range(1 + len(_BANDS)):
            counted = _bits((bands == number) | (number == 0))
            rows["counted"][:, number], rows["hits"][:, number] = counted, counted & hits
            counts.append(_count(labels, (label_bands == number) | (number == 0), classes))
        matched = np.flatnonzero(partners[matching.usual] >= 0)
        errors = _errors(predictions.take(matched), labels.take(partners[matching.usual, matched]), classes, nuscenes)
        return cls(rows[matching.scored].tobytes(), errors.astype("<f4").tobytes(), counts)

    @classmethod
    def of_2d(cls, matching: Matching, classes: Sequence[str]) -> Self:
        """A prediction does not count if it matches a crowd or a label outside the slice, or is outside it itself."""
        predictions, labels = matching.predictions, matching.labels
        rows = np.zeros(len(predictions), _ROW_2D)
        rows["score"], rows["order"], rows["class"] = predictions.scores, matching.ranks, predictions.classes
        counts, areas = [], predictions.geometry[:, 2] * predictions.geometry[:, 3]
        for number, (least, most) in enumerate(_AREAS.values()):
            is_wanted = (labels.areas >= least) & (labels.areas <= most) & ~labels.crowds
            partners = matching.partners(~is_wanted)
            hits, is_inside = np.append(is_wanted, False)[partners], (areas >= least) & (areas <= most)
            rows["hits"][:, number], rows["counted"][:, number] = _bits(hits), _bits(hits | (partners < 0) & is_inside)
            counts.append(_count(labels, is_wanted, classes))
        return cls(rows[matching.scored].tobytes(), b"", counts)


def _bits(flags: np.ndarray) -> np.ndarray:
    """From thresholds x predictions, a number for each prediction."""
    return (1 << np.arange(len(flags))) @ flags


def _count(labels: BoxSet, which: np.ndarray, classes: Sequence[str]) -> list[int]:
    return np.bincount(labels.classes[which & ~labels.ignored], minlength=len(classes)).tolist()


@np.errstate(all="ignore")
def _errors(predictions: BoxSet, labels: BoxSet, classes: Sequence[str], nuscenes: bool) -> np.ndarray:
    """Matches x `_ERRORS`, with NaN where there is no data. To nuScenes, a prediction without an attribute is wrong."""
    guess, truth = Boxes(predictions.geometry), Boxes(labels.geometry)
    common = np.minimum(guess.sizes, truth.sizes).prod(axis=1)
    union = guess.sizes.prod(axis=1) + truth.sizes.prod(axis=1) - common
    period = np.array([math.pi if nuscenes and name == "barrier" else math.tau for name in classes])[labels.classes]
    guessed, true = (
        np.array([of.get(ATTRIBUTE, "") for of in boxes.attributes], str) for boxes in (predictions, labels)
    )
    return np.column_stack(
        [
            np.linalg.norm(guess.centres[:, :2] - truth.centres[:, :2], axis=1),
            1 - common / union,
            np.abs((truth.poses.yaw - guess.poses.yaw + period / 2) % period - period / 2),
            np.linalg.norm(predictions.velocities - labels.velocities, axis=1),
            np.where((true != "") & ((guessed != "") | nuscenes), guessed != true, np.nan),
        ]
    )


class Metrics(NamedTuple):
    """The curves of one annotation key. `nuscenes` says that the classes are those of that benchmark."""

    curves: Curves
    classes: Sequence[str]
    is_3d: bool
    nuscenes: bool = False

    def whole(self, every_class: bool) -> Json:
        """With `every_class`, one that has no labels scores 0, as in the nuScenes devkit, and is not left out."""
        ranked = self._ranked()
        if not self.is_3d:
            return _coco(ranked)
        bands = {name: self._nuscenes(ranked, number) for number, name in enumerate(_BANDS, 1)}
        found = {name: _headlines(band) for name, band in bands.items() if band["by_class"]}
        return self._nuscenes(ranked, 0, every_class) | {"by_distance": found}

    def brief(self) -> Json:
        """The main figures, over the classes that have labels."""
        ranked = self._ranked()
        return _headlines(self._nuscenes(ranked, 0)) if self.is_3d else _coco_precisions(_coco_slice(ranked, 0))

    def _ranked(self) -> list["_Class"]:
        rows = np.frombuffer(self.curves.rows, _ROW_3D if self.is_3d else _ROW_2D)
        errors = np.frombuffer(self.curves.errors, "<f4").reshape(-1, len(_ERRORS))
        with_errors = np.flatnonzero(rows["hits"][:, 0] & 1 << USUAL_DISTANCE) if self.is_3d else []
        ranked, classes = [], rows["class"].copy()
        for number, name in enumerate(self.classes):
            own = np.flatnonzero(classes == number)
            scores = rows["score"][own]
            own = own[
                np.lexsort((rows["order"][own], scores))[::-1] if self.is_3d else np.argsort(-scores, kind="stable")
            ]
            ordered = rows.take(own)
            matches = own[ordered["hits"][:, 0] & 1 << USUAL_DISTANCE > 0] if self.is_3d else []
            labels = [counts[number] for counts in self.curves.labels]
            ranked.append(_Class(name, labels, ordered, errors[np.searchsorted(with_errors, matches)]))
        return ranked

    def _nuscenes(self, ranked: list["_Class"], slice_: int, every_class: bool = False) -> Json:
        """On another dataset than nuScenes, an error is left out if no match has the data for it."""
        kept = [each for each in ranked if each.labels[slice_] or every_class]
        has_data = np.any([~np.isnan(each.errors).all(axis=0) for each in ranked], axis=0)
        measured = [name for n, name in enumerate(_ERRORS) if self.nuscenes or n < 3 or has_data[n]]
        aps, errors, by_class = {}, {}, {}
        for each in kept:
            precisions = [each.precisions(slice_, threshold) for threshold in range(len(DISTANCES))]
            above = (np.maximum(precisions, _LEAST_PRECISION) - _LEAST_PRECISION)[:, _FIRST_RECALL:]
            aps[each.name] = dict(
                zip(map(str, DISTANCES), (above.mean(1) / (1 - _LEAST_PRECISION)).tolist(), strict=True)
            )
            undefined = _UNDEFINED_ERRORS.get(each.name, ()) if self.nuscenes else ()
            found = each.mean_errors(slice_, unknown=1.0 if self.nuscenes else None)
            errors[each.name] = {name: None if name in undefined else found[name] for name in measured}
            by_class[each.name] = each.described(slice_, fmean(aps[each.name].values()), precisions[USUAL_DISTANCE])
        mean_ap = _mean([figures["ap"] for figures in by_class.values()])
        means = {name: _mean([of[name] for of in errors.values()]) for name in measured}
        scores = {name: max(0.0, 1 - error) for name, error in means.items() if error is not None}
        total = None if mean_ap is None else _AP_WEIGHT * mean_ap + sum(scores.values())
        return {
            "mean_ap": mean_ap,
            "nd_score": total and total / (_AP_WEIGHT + len(scores)),
            "tp_errors": {name: means[name] for name in scores},
            "tp_scores": scores,
            "mean_dist_aps": {name: figures["ap"] for name, figures in by_class.items()},
            "label_aps": aps,
            "label_tp_errors": errors,
            "by_class": by_class,
        }


class _Class(NamedTuple):
    """One class's `rows` by falling score, the `errors` of its matches in that order, and its `labels` by slice."""

    name: str
    labels: list[int]
    rows: np.ndarray
    errors: np.ndarray

    def flags(self, field: str, slice_: int, threshold: int) -> np.ndarray:
        return self.rows[field][:, slice_] & 1 << threshold > 0

    def precisions(self, slice_: int, threshold: int) -> np.ndarray:
        """At each of `_RECALLS`, as nuScenes interpolates them."""
        found = np.cumsum(self.flags("hits", slice_, threshold)[self.flags("counted", slice_, threshold)])
        if not found.any():
            return np.zeros(len(_RECALLS))
        return np.interp(_RECALLS, found / self.labels[slice_], found / np.arange(1, len(found) + 1), right=0)

    def mean_errors(self, slice_: int, unknown: float | None) -> dict[str, float | None]:
        """Each is the running mean over the matches, averaged over the recalls that are reached. It is 1 if none is."""
        counted, hits = (self.flags(field, slice_, USUAL_DISTANCE) for field in ("counted", "hits"))
        means: dict[str, float | None] = dict.fromkeys(_ERRORS, 1.0)
        if not hits.any():
            return means
        scores = self.rows["score"]
        at_recalls = np.interp(_RECALLS, np.cumsum(hits[counted]) / self.labels[slice_], scores[counted], right=0)
        reached = np.trim_zeros(at_recalls, "b")[_FIRST_RECALL:]
        errors = self.errors[hits[self.flags("hits", 0, USUAL_DISTANCE)]].astype(float)
        known = np.cumsum(~np.isnan(errors), axis=0)
        running, rising = np.nancumsum(errors, axis=0) / np.maximum(known, 1), scores[hits][::-1]
        for number, name in enumerate(_ERRORS):
            if not known[-1, number]:
                means[name] = unknown
            elif len(reached):
                means[name] = float(np.interp(reached, rising, running[::-1, number]).mean())
        return means

    def envelopes(self, slice_: int) -> Iterator[np.ndarray]:
        """For each IoU, COCO's precision at each of `_RECALLS`: the best at that recall or any higher."""
        hits, counted = (self.rows[field][:, slice_].copy() for field in ("hits", "counted"))
        for threshold in range(len(IOUS)):
            places = np.flatnonzero(hits[counted & 1 << threshold > 0] & 1 << threshold)
            found = np.arange(1, len(places) + 1)
            best = np.maximum.accumulate(np.append(found / (places + 1), 0)[::-1])[::-1]
            yield best[np.searchsorted(found / self.labels[slice_], _RECALLS)]

    def recall(self, slice_: int, most: int) -> float:
        """The mean over the IoUs, with at most this many predictions in an image."""
        hits = self.rows["hits"][:, slice_][self.rows["order"] < most]
        return np.count_nonzero(np.unpackbits(hits.view(np.uint8))) / len(IOUS) / self.labels[slice_]

    def described(self, slice_: int, ap: float, precisions: np.ndarray) -> Json:
        counts = {"labels": self.labels[slice_], "predictions": len(self.rows)}
        return {"ap": ap, **counts, "precision": precisions.round(4).tolist()}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _headlines(figures: Json) -> Json:
    return {key: figures[key] for key in ("mean_ap", "nd_score", "tp_errors", "mean_dist_aps")}


def _coco_slice(ranked: list[_Class], slice_: int) -> dict[str, np.ndarray]:
    """IoUs x recalls, for each class that has labels."""
    return {each.name: np.array(list(each.envelopes(slice_))) for each in ranked if each.labels[slice_]}


def _coco_precisions(by_class: dict[str, np.ndarray]) -> Json:
    ious = {"ap": slice(None), "ap50": 0, "ap75": 5}
    return {key: _mean([float(each[which].mean()) for each in by_class.values()]) for key, which in ious.items()}


def _coco(ranked: list[_Class]) -> Json:
    def recall(slice_: int, most: int) -> float | None:
        return _mean([each.recall(slice_, most) for each in ranked if each.labels[slice_]])

    whole, areas = _coco_slice(ranked, 0), list(enumerate(_AREAS))[1:]
    by_class = {
        each.name: _coco_precisions({"": own}) | each.described(0, float(own.mean()), own[0])
        for each in ranked
        if (own := whole.get(each.name)) is not None
    }
    return {
        **_coco_precisions(whole),
        **{f"ap{area}": _coco_precisions(_coco_slice(ranked, number))["ap"] for number, area in areas},
        **{f"ar{most}": recall(0, most) for most in (1, 10, 100)},
        **{f"ar{area}": recall(number, 100) for number, area in areas},
        "by_class": by_class,
    }
