"""nuScenes' detection metrics and COCO's, from precision-recall curves that are gathered a few frames at a time.

A slice is a part of the boxes that is scored by itself: all of them, and then each band of distance (3D) or area (2D).
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from ..matching import DISTANCES, IOUS, USUAL_DISTANCE, BoxSet, Matching, stable_order
from ..model.objects import Boxes

Json = dict[str, Any]

_BAND_STARTS = (0, 15, 30, 50)
_BANDS = [*(f"{near}-{far} m" for near, far in pairwise(_BAND_STARTS)), f"over {_BAND_STARTS[-1]} m"]
_AREAS = {"": (0, 1e10), "_small": (0, 32**2), "_medium": (32**2, 96**2), "_large": (96**2, 1e10)}
_RECALLS = np.linspace(0, 1, 101)

_ERRORS = ("trans_err", "scale_err", "orient_err", "vel_err", "attr_err")
_UNDEFINED_ERRORS = {"traffic_cone": _ERRORS[2:], "barrier": _ERRORS[3:]}
_FIRST_RECALL, _LEAST_PRECISION, _AP_WEIGHT = 11, 0.1, 5  # nuScenes passes over recalls and precisions of up to 10%.


# Every scored prediction has a row. One that is near no label of its class has a bit in `slices` for each slice that it
# counts against. A contender has a record of its own, whose `hits` and `counted` have a bit for each threshold.
# `order` is its sample's place in a results file, and `rank` its place among those of its class in its image.
_CONTENDER = 128
_ROW_2D = [("score", "<f8"), ("class", "<u2"), ("slices", "u1")]
_ROW_3D = [*_ROW_2D, ("order", "<u4")]
_CONTENDER_2D = [("hits", "<u2", len(_AREAS)), ("counted", "<u2", len(_AREAS)), ("rank", "u1")]
_CONTENDER_3D = [("hits", "u1", 1 + len(_BANDS)), ("counted", "u1", 1 + len(_BANDS)), ("errors", "<f4", len(_ERRORS))]


class Curves(msgspec.Struct, frozen=True):
    """All that the metrics need of some frames. `labels` counts the scored labels by slice and class."""

    rows: bytes
    contenders: bytes
    labels: list[list[int]]

    @classmethod
    def joined(cls, parts: Sequence["Curves"]) -> Self:
        """Those of one or more sets of frames, whose order decides between equal scores."""
        labels = np.sum([part.labels for part in parts], axis=0).tolist()
        return cls(b"".join(part.rows for part in parts), b"".join(part.contenders for part in parts), labels)

    @classmethod
    def of_3d(cls, matching: Matching, order: np.ndarray, classes: Sequence[str], nuscenes: bool) -> Self:
        """A match is in the band of its label, and a false positive in its own. `order` has an entry for each frame."""
        predictions, labels, partners = matching.predictions, matching.labels, matching.partners
        own_bands, label_bands = (np.digitize(boxes.distances, _BAND_STARTS) for boxes in (predictions, labels))
        bands = np.where(partners >= 0, label_bands[partners], own_bands[matching.contenders])
        records, counts = np.zeros(len(matching.contenders), _CONTENDER_3D), []
        for number in range(1 + len(_BANDS)):
            counted = (bands == number) | (number == 0)
            records["hits"][:, number], records["counted"][:, number] = _bits(counted & (partners >= 0)), _bits(counted)
            counts.append(_count(labels, (label_bands == number) | (number == 0), classes))
        is_match = partners[matching.usual] >= 0
        matched = predictions.take(matching.contenders[is_match]), labels.take(partners[matching.usual, is_match])
        records["errors"][is_match] = _errors(*matched, classes, nuscenes)
        return cls(_rows(matching, 1 | 1 << own_bands, order), records.tobytes(), counts)

    @classmethod
    def of_2d(cls, matching: Matching, classes: Sequence[str]) -> Self:
        """A prediction does not count if it matches a crowd or a label outside the slice, or is outside it itself."""
        labels, areas = matching.labels, matching.predictions.geometry[:, 2] * matching.predictions.geometry[:, 3]
        is_inside = np.array([(areas >= least) & (areas <= most) for least, most in _AREAS.values()])
        records, counts = np.zeros(len(matching.contenders), _CONTENDER_2D), []
        records["rank"] = matching.ranks[matching.contenders]
        for number, (least, most) in enumerate(_AREAS.values()):
            is_wanted = (labels.areas >= least) & (labels.areas <= most) & ~labels.crowds
            partners = matching.partners if (is_wanted != labels.crowds).all() else matching.choices(~is_wanted)
            hits = (partners >= 0) & is_wanted[partners]
            counted = hits | (partners < 0) & is_inside[number, matching.contenders]
            records["hits"][:, number], records["counted"][:, number] = _bits(hits), _bits(counted)
            counts.append(_count(labels, is_wanted, classes))
        return cls(_rows(matching, _bits(is_inside)), records.tobytes(), counts)


def _rows(matching: Matching, slices: np.ndarray, order: np.ndarray | None = None) -> bytes:
    predictions = matching.predictions
    rows = np.zeros(len(predictions), _ROW_2D if order is None else _ROW_3D)
    rows["score"], rows["class"], rows["slices"] = predictions.scores, predictions.classes, slices
    rows["slices"][matching.contenders] = _CONTENDER
    if order is not None:
        rows["order"] = order[predictions.frames]
    return rows.compress(matching.scored).tobytes()


def _bits(flags: np.ndarray) -> np.ndarray:
    """Packs each column of flags into a number."""
    return (flags << np.arange(len(flags), dtype=np.uint16)[:, None]).sum(axis=0, dtype=np.uint16)


def _count(labels: BoxSet, which: np.ndarray, classes: Sequence[str]) -> list[int]:
    return np.bincount(labels.classes[which & ~labels.ignored], minlength=len(classes)).tolist()


@np.errstate(all="ignore")
def _errors(predictions: BoxSet, labels: BoxSet, classes: Sequence[str], nuscenes: bool) -> np.ndarray:
    """Matches x `_ERRORS`, with NaN where there is no data. To nuScenes, a prediction without an attribute is wrong."""
    guess, truth = Boxes(predictions.geometry), Boxes(labels.geometry)
    common = np.minimum(guess.sizes, truth.sizes).prod(axis=1)
    union = guess.sizes.prod(axis=1) + truth.sizes.prod(axis=1) - common
    period = np.array([math.pi if nuscenes and name == "barrier" else math.tau for name in classes])[labels.classes]
    guessed, true = predictions.states, labels.states
    errors = [
        np.linalg.norm(guess.centres[:, :2] - truth.centres[:, :2], axis=1),
        1 - common / union,
        np.abs((truth.poses.yaw - guess.poses.yaw + period / 2) % period - period / 2),
        np.linalg.norm(predictions.velocities - labels.velocities, axis=1),
        np.where((true != "") & ((guessed != "") | nuscenes), guessed != true, np.nan),
    ]
    return np.column_stack(errors)


class Metrics:
    """The figures of one annotation key. `nuscenes` says that the classes are those of that benchmark."""

    def __init__(self, curves: Curves, classes: Sequence[str], is_3d: bool, nuscenes: bool = False) -> None:
        self._is_3d, self._is_nuscenes = is_3d, nuscenes
        self._classes: list[_Class] = []
        rows = np.frombuffer(curves.rows, _ROW_3D if is_3d else _ROW_2D)
        records = np.frombuffer(curves.contenders, _CONTENDER_3D if is_3d else _CONTENDER_2D)
        scores, numbers, slices = (rows[field].copy() for field in ("score", "class", "slices"))
        record_of = np.cumsum(slices == _CONTENDER) - 1
        for number, name in enumerate(classes):
            own = np.flatnonzero(numbers == number)
            if is_3d:  # Of equal scores, the devkit takes the one that comes later in the results file first.
                own = own[np.argsort(rows["order"][own], kind="stable")][::-1]
            own = own[stable_order(-scores[own])]
            places, labels = np.flatnonzero(slices[own] == _CONTENDER), [each[number] for each in curves.labels]
            contenders = records.take(record_of[own[places]])
            self._classes.append(_Class(name, labels, scores[own], slices[own], places, contenders))

    def whole(self, every_class: bool) -> Json:
        """With `every_class`, one that has no labels scores 0, as in the nuScenes devkit, and is not left out."""
        if not self._is_3d:
            return self._coco()
        bands = {name: self._nuscenes(number) for number, name in enumerate(_BANDS, 1)}
        found = {name: _headlines(band) for name, band in bands.items() if band["by_class"]}
        return self._nuscenes(0, every_class) | {"by_distance": found}

    def brief(self) -> Json:
        """The main figures, over the classes that have labels."""
        return _headlines(self._nuscenes(0)) if self._is_3d else _coco_precisions(self._envelopes(0))

    def _labelled(self, slice_: int) -> list["_Class"]:
        return [each for each in self._classes if each.labels[slice_]]

    def _envelopes(self, slice_: int) -> list[np.ndarray]:
        return [each.envelopes(slice_) for each in self._labelled(slice_)]

    def _recall(self, slice_: int, most: int) -> float | None:
        return _mean([each.recall(slice_, most) for each in self._labelled(slice_)])

    def _coco(self) -> Json:
        whole, areas = self._envelopes(0), list(enumerate(_AREAS))[1:]
        return {
            **_coco_precisions(whole),
            **{f"ap{area}": _coco_precisions(self._envelopes(number))["ap"] for number, area in areas},
            **{f"ar{most}": self._recall(0, most) for most in (1, 10, 100)},
            **{f"ar{area}": self._recall(number, 100) for number, area in areas},
            "by_class": {
                each.name: _coco_precisions([own]) | each.described(0, own[0])
                for each, own in zip(self._labelled(0), whole, strict=True)
            },
        }

    def _nuscenes(self, slice_: int, every_class: bool = False) -> Json:
        """On another dataset than nuScenes, an error is left out if no match has the data for it."""
        has_data = np.any([~np.isnan(each.errors(0)).all(axis=0) for each in self._classes], axis=0)
        measured = [name for n, name in enumerate(_ERRORS) if self._is_nuscenes or n < 3 or has_data[n]]
        aps, errors, by_class = {}, {}, {}
        for each in self._classes if every_class else self._labelled(slice_):
            precisions = [each.precisions(slice_, threshold) for threshold in range(len(DISTANCES))]
            above = (np.maximum(precisions, _LEAST_PRECISION) - _LEAST_PRECISION)[:, _FIRST_RECALL:]
            by_distance = (above.mean(axis=1) / (1 - _LEAST_PRECISION)).tolist()
            aps[each.name] = dict(zip(map(str, DISTANCES), by_distance, strict=True))
            undefined = _UNDEFINED_ERRORS.get(each.name, ()) if self._is_nuscenes else ()
            found = each.mean_errors(slice_, unknown=1.0 if self._is_nuscenes else None)
            errors[each.name] = {name: None if name in undefined else found[name] for name in measured}
            by_class[each.name] = {"ap": fmean(by_distance)} | each.described(slice_, precisions[USUAL_DISTANCE])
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
    """One class's predictions by falling score, and its `labels` by slice. Its `contenders` are at these `places`."""

    name: str
    labels: list[int]
    scores: np.ndarray
    slices: np.ndarray
    places: np.ndarray
    contenders: np.ndarray

    def flags(self, slice_: int, threshold: int) -> tuple[np.ndarray, np.ndarray]:
        """Whether each prediction is a hit, and whether it is counted."""
        hits, counted = np.zeros(len(self.scores), bool), self.slices & 1 << slice_ > 0
        hits[self.places] = self.contenders["hits"][:, slice_] & 1 << threshold
        counted[self.places] = self.contenders["counted"][:, slice_] & 1 << threshold
        return hits, counted

    def errors(self, slice_: int) -> np.ndarray:
        """Of the 3D matches at the usual distance."""
        return self.contenders["errors"][self.contenders["hits"][:, slice_] & 1 << USUAL_DISTANCE > 0].astype(float)

    def precisions(self, slice_: int, threshold: int) -> np.ndarray:
        """At each of `_RECALLS`, as nuScenes interpolates them."""
        hits, counted = self.flags(slice_, threshold)
        found = np.cumsum(hits[counted])
        if not found.any():
            return np.zeros(len(_RECALLS))
        return np.interp(_RECALLS, found / self.labels[slice_], found / np.arange(1, len(found) + 1), right=0)

    def mean_errors(self, slice_: int, unknown: float | None) -> dict[str, float | None]:
        """Each is the running mean over the matches, averaged over the recalls that are reached. It is 1 if none is."""
        hits, counted = self.flags(slice_, USUAL_DISTANCE)
        means: dict[str, float | None] = dict.fromkeys(_ERRORS, 1.0)
        if not hits.any():
            return means
        scores, errors = self.scores, self.errors(slice_)
        at_recalls = np.interp(_RECALLS, np.cumsum(hits[counted]) / self.labels[slice_], scores[counted], right=0)
        reached = np.trim_zeros(at_recalls, "b")[_FIRST_RECALL:]
        known = np.cumsum(~np.isnan(errors), axis=0)
        running, rising = np.nancumsum(errors, axis=0) / np.maximum(known, 1), scores[hits][::-1]
        for number, name in enumerate(_ERRORS):
            if not known[-1, number]:
                means[name] = unknown
            elif len(reached):
                means[name] = float(np.interp(reached, rising, running[::-1, number]).mean())
        return means

    def envelopes(self, slice_: int) -> np.ndarray:
        """IoUs x `_RECALLS`: COCO's precision, which is the best at that recall or any higher."""
        labels, bits = self.labels[slice_], 1 << np.arange(len(IOUS))[:, None]
        hits, counted = (self.contenders[field][:, slice_] & bits > 0 for field in ("hits", "counted"))
        found = hits.cumsum(axis=1)
        seen = counted.cumsum(axis=1) + np.cumsum(self.slices & 1 << slice_ > 0)[self.places]
        by_hits = np.zeros((len(IOUS), labels + 1))
        by_hits[hits.nonzero()[0], found[hits]] = found[hits] / seen[hits]
        best = np.maximum.accumulate(by_hits[:, ::-1], axis=1)[:, ::-1]
        return best.take(np.searchsorted(np.arange(labels + 1) / labels, _RECALLS), axis=1)

    def recall(self, slice_: int, most: int) -> float:
        """The mean over the IoUs, with at most this many predictions in an image."""
        hits = self.contenders["hits"][:, slice_][self.contenders["rank"] < most]
        return np.count_nonzero(np.unpackbits(hits.view(np.uint8))) / len(IOUS) / self.labels[slice_]

    def described(self, slice_: int, precisions: np.ndarray) -> Json:
        curve = precisions.round(4).tolist()
        return {"labels": self.labels[slice_], "predictions": len(self.scores), "precision": curve}


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _headlines(figures: Json) -> Json:
    return {key: figures[key] for key in ("mean_ap", "nd_score", "tp_errors", "mean_dist_aps")}


def _coco_precisions(envelopes: list[np.ndarray]) -> Json:
    """The means over some classes."""
    ious = {"ap": slice(None), "ap50": 0, "ap75": 5}
    return {key: _mean([float(each[which].mean()) for each in envelopes]) for key, which in ious.items()}
