"""What a selection keeps an audit from seeing."""

from collections.abc import Iterable

import msgspec

from ..dgp.kinds import KINDS
from ..dgp.selection import Selection
from ..model.sample import SENSOR_TYPES
from ..stats.collect import SECTIONS
from ..stats.document import Json
from ..stats.tally import Tally, merge
from .check import Check

_BOXES = ("bounding_box_2d", "bounding_box_3d")
# Checks that are shown a whole scene or dataset, and look only at its labels.
_OF_LABELS = {
    **dict.fromkeys(("label-coverage", "unlabelled-scene", "ontology-mismatch", "training-id-drift"), tuple(KINDS)),
    **dict.fromkeys(("class-absent", "class-drift", "class-lost"), tuple(KINDS)),
    **dict.fromkeys(("box-size-drift", "unstable-ids", "emptied-labels"), _BOXES),
    **dict.fromkeys(("box-size", "heading-flip", "size-jitter"), ("bounding_box_3d",)),
    **dict.fromkeys(("labels-out-of-step", "floating-boxes", "sunken-boxes"), ("bounding_box_3d",)),
    **dict.fromkeys(("camera-misaligned", "wrong-focal-length", "class-mismatch"), ("bounding_box_2d",)),
    "depth-scale": ("depth",),
}
_OF_SENSORS = {
    **dict.fromkeys(("pixel-drift", "near-duplicate-leakage"), "image"),
    **dict.fromkeys(("blurred-camera", "overexposed-camera", "swapped-channels"), "image"),
    **dict.fromkeys(("cloud-in-wrong-frame", "intensity-scale"), "point_cloud"),
}
_OF_SPLITS = ("class-absent", "near-duplicate-leakage", "log-leakage", "place-leakage")
_OF_PEERS = ("blurred-camera", "overexposed-camera", "swapped-channels", "depth-scale", "intensity-scale", "class-lost")


class Reach(msgspec.Struct):
    """The selection as its options, and why it kept each check from running at all, or from a part of its work.

    `not_judged` says, whatever is selected, where the data gave a check too little to go by.
    """

    options: str = ""
    not_run: dict[str, str] = {}
    partly_run: dict[str, str] = {}
    not_judged: dict[str, list[str]] = {}


def _options(selection: Selection) -> str:
    lists = {
        "--split": selection.splits,
        "--sensors": selection.sensors,
        "--annotations": selection.annotations,
        "--autolabels": selection.autolabels,
    }
    words = [f"{option} {','.join(names) or 'none'}" for option, names in lists.items() if names is not None]
    return " ".join([*words, *([f"--limit {selection.limit}"] if selection.limit else [])])


def _lacking(scope: str, selection: Selection, whole: Json) -> str | None:
    """Why no view of this scope is shown, if that is the selection's doing."""
    if scope in SENSOR_TYPES and selection.sensors is not None:
        if not any(SECTIONS[scope] in sensor for sensor in whole["sensors"].values()):
            return f"no selected sensor has a readable {scope}"
    elif scope in KINDS:
        if not selection.takes_labels(scope):
            return "the labels that it checks are not selected"
        if selection.sensors is not None and scope not in whole["coverage"]:
            return "no selected sensor has the labels that it checks"
    return None


def _needs(check: Check, selection: Selection) -> list[str]:
    """The scopes of which a check needs one."""
    if check.id in _OF_LABELS:
        return list(_OF_LABELS[check.id])
    if check.id in _OF_SENSORS:
        return [_OF_SENSORS[check.id]]
    stands_for = {"moves": _BOXES, "labels": ("labels",) if selection.autolabels else tuple(KINDS)}
    return [needed for scope in check.finders for needed in stands_for.get(scope, (scope,))]


def reach_of(selection: Selection, checks: Iterable[Check], figures: Json, *not_judged: Tally) -> Reach:
    """`figures` are as in `statistics.json`, and `not_judged` as in a `CheckRunner`."""
    reach, partly = Reach(_options(selection)), {}
    if selection.splits or selection.limit or selection.sensors:
        partly = {
            "split-leakage": "files are compared only within the selection; the splits' lists are compared whole",
            "stale-statistics": "statistics that are stored for more than the selection are not checked",
        }
    if selection.limit or selection.sensors:
        partly["duplicate-file"] = "files are compared only within the selection"
    if selection.sensors:
        partly["extrinsics-mismatch"] = "only the selected sensors are compared"
    if selection.splits or selection.limit:
        partly |= dict.fromkeys(
            ("ontology-mismatch", *_OF_SPLITS[1:], *_OF_PEERS), "only the selected scenes are compared"
        )
    for check in checks:
        lacks = [_lacking(scope, selection, figures["all"]) for scope in _needs(check, selection)]
        if all(lacks):
            reach.not_run[check.id] = lacks[0] or ""
        elif check.id in _OF_SPLITS and selection.splits and len(figures["splits"]) < 2:
            reach.not_run[check.id] = "it compares splits, and only one is selected"
        elif check.id in partly:
            reach.partly_run[check.id] = partly[check.id]
    for check_id, reasons in sorted(merge(not_judged).items()):
        if check_id not in reach.not_run:
            counts = sorted(reasons.items())
            reach.not_judged[check_id] = [f"{n:,} scene{'s' * (n > 1)}: {reason}" for reason, n in counts]
    return reach
