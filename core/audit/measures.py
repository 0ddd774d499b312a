"""The figures that drift is measured by."""

from ..stats.document import Json
from ..stats.tally import Tally
from .job import Audited
from .views import Measures, usual_ontologies


def measures_of(audited: Audited, whole: Json, splits: dict[str, tuple[str, ...]]) -> Measures:
    """`whole` is the part `all` of `statistics.json`."""
    rectangles: Tally = audited.total["all"].get("rectangles", {})
    sizes_2d = {name: (s["n"], [s["w"] / s["n"], s["h"] / s["n"]]) for name, s in sorted(rectangles.items())}
    sizes_3d = {name: (s["count"], s["mean"]) for name, s in whole["box_sizes"].items() if None not in s["mean"]}
    images = {name: sensor["images"] for name, sensor in whole["sensors"].items() if "images" in sensor}
    return Measures(
        classes=whole["classes"],
        box_sizes={"bounding_box_2d": sizes_2d, "bounding_box_3d": sizes_3d},
        pixels={name: (found["mean"], found["stddev"]) for name, found in images.items()},
        training_ids={
            key: audited.training_ids[f"{key} {digest}"] for key, digest in usual_ontologies(audited.scenes).items()
        },
        splits=splits,
    )


def extended(accepted: Measures, now: Measures) -> Measures:
    """The baseline never follows the data, or a slow drift would pass. It only gains the figures that it lacks.

    That is a new camera, class, kind of label or scene, and the split that is left to a scene which was in two.
    """
    splits = dict(accepted.splits)
    for scene, found in now.splits.items():
        if not splits.get(scene) or set(found) < set(splits[scene]):
            splits[scene] = found
    return Measures(
        classes=now.classes | {key: counts for key, counts in accepted.classes.items() if any(counts.values())},
        box_sizes={key: sizes | accepted.box_sizes.get(key, {}) for key, sizes in now.box_sizes.items()},
        pixels=now.pixels | accepted.pixels,
        training_ids=accepted.training_ids
        | {key: ids | accepted.training_ids.get(key, {}) for key, ids in now.training_ids.items()},
        splits=splits,
    )
