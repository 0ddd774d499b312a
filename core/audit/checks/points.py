"""Boxes against the lidar points that are really inside them."""

from collections.abc import Iterator
from statistics import median

from ...model.objects import known_id
from ..check import Hit, check
from ..views import LabelView


def _share_found(view: LabelView) -> float | None:
    """How much of the declared points a file's boxes hold, as a rule."""
    shares = view.shares_found()
    return median(shares) if shares else None


@check("point-count", "warning", on="bounding_box_3d", unit="points", needs="point_cloud")
def point_count(view: LabelView, *, max_ratio: float = 2.0, least_points: int = 20) -> Iterator[Hit]:
    """A lidar box that holds `least_points` more than its `num_points` and over `max_ratio` times as many, or far
    fewer than the thinning of its cloud explains.

    The box has moved, or belongs to another sweep or frame. Check the pairing of files, then count again.
    """
    counted, share = view.points_inside(), _share_found(view)
    is_thinned = share is not None and 0.01 < share < 0.9
    for box, found in counted:
        declared = box.num_points
        # Thinning is uneven, so a thinned cloud is allowed far more.
        due, ratio = (declared * (share or 0), 10 * max_ratio) if is_thinned else (declared, max_ratio)
        too_many = found >= declared + least_points and found > max_ratio * declared
        if too_many or (due >= least_points * (10 if is_thinned else 1) and found * ratio < due):
            message = f"{view.name(box)} declares {declared:,} points, but the cloud has {found:,} inside it"
            yield Hit(message, found, declared, object=known_id(box.instance_id), boxes=(box.shape,))


@check("thinned-cloud", "info", on="bounding_box_3d", per_sensor=False, unit="share", needs="point_cloud")
def thinned_cloud(view: LabelView) -> Iterator[Hit]:
    """A cloud whose boxes, as a rule, hold fewer points than their `num_points` says.

    It was thinned after labelling, so a filter on `num_points` keeps boxes that are nearly empty. Count again.
    """
    if (share := _share_found(view)) is not None and 0.01 < share < 0.9:
        yield Hit(f"The cloud holds about {share:.0%} of the points that its boxes declare", share, 1)
