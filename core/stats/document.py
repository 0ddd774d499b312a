"""From tallies to what users read: `statistics.json`, and DGP's own `DatasetStatistics`."""

from typing import Any

from ..schema import enum_numbers
from ..work.manifest import FORMAT_VERSION
from .collect import SECTIONS, with_parts_joined
from .histograms import SIZES, histogram
from .measures import RGB
from .tally import Moments, Tally, merge

Json = dict[str, Any]

_CHANNEL_ORDER = {
    "images": list(RGB),
    "point_clouds": list(enum_numbers("dgp.proto.PointCloud.ChannelType")),
    "radar_point_clouds": list(enum_numbers("dgp.proto.RadarPointCloud.ChannelType")),
}


def _in_order(tally: Tally) -> Tally:
    return {key: _in_order(value) if type(value) is dict else value for key, value in sorted(tally.items())}


def _payloads(section: str, tally: Tally) -> Json:
    if section == "files":
        return {"count": tally.get("count", 0)}
    order = _CHANNEL_ORDER[section]
    names = sorted(
        tally.get("channels", {}), key=lambda name: (order.index(name) if name in order else len(order), name)
    )
    moments = [Moments(**tally["channels"][name]) for name in names]
    if section == "images":
        sizes = {"pixels": tally.get("size", 0)}
    else:
        sizes = {"points": tally.get("size", 0), "non_finite_values": tally.get("non_finite", 0), "channels": names}
    return {
        "count": tally.get("count", 0),
        **sizes,
        "mean": [m.mean for m in moments],
        "stddev": [m.stddev for m in moments],
    }


def _labels(tally: Tally, total: int) -> Json:
    optional = {key: tally[key] for key in ("class_pixels", "class_points", "autolabels", "tracks") if key in tally}
    return {
        "classes": tally.get("classes", {}),
        **optional,
        "coverage": {
            key: {"labelled": n, "total": total, "share": n / total} for key, n in tally.get("labelled", {}).items()
        },
        "histograms": {
            key: {name: histogram(name, counts) for name, counts in measures.items()}
            for key, measures in tally.get("histograms", {}).items()
        },
    }


def _pooled(tally: Tally, section: str) -> Json:
    return _payloads(section, merge(sensor.get(section, {}) for sensor in tally.get("sensors", {}).values()))


def summarize(tally: Tally) -> Json:
    """The statistics of a scene, a split or a dataset."""
    tally = _in_order(with_parts_joined(tally))
    whole = tally.get("whole", {})
    sizes = {name: [Moments(**axes[axis]) for axis in SIZES] for name, axes in whole.get("box_sizes", {}).items()}
    return {
        "scenes": tally.get("scenes", 0),
        "samples": tally.get("samples", 0),
        **{section: _pooled(tally, section) for section in SECTIONS.values()},
        **_labels(whole, tally.get("samples", 0)),
        "box_sizes": {
            name: {"count": axes[0].n, "mean": [m.mean for m in axes], "stddev": [m.stddev for m in axes]}
            for name, axes in sizes.items()
        },
        "sensors": {
            name: {
                "datums": sensor["datums"],
                **{section: _payloads(section, sensor[section]) for section in SECTIONS.values() if section in sensor},
                **_labels(sensor, sensor["datums"]),
            }
            for name, sensor in tally.get("sensors", {}).items()
        },
    }


def by_split(tally: Tally, splits: tuple[str, ...]) -> Tally:
    """Files the tally of some scenes under `all`, once, and under each of their splits."""
    return {"all": tally, "splits": dict.fromkeys(splits, tally)}


def statistics(total: Tally) -> Json:
    """`statistics.json`, from merged tallies of `by_split`."""
    splits = {name: summarize(tally) for name, tally in sorted(total.get("splits", {}).items())}
    document = {"format_version": FORMAT_VERSION, "all": summarize(total.get("all", {})), "splits": splits}
    if skipped := total.get("skipped"):
        document["skipped"] = {"items": sum(skipped.values()), "by_role": dict(sorted(skipped.items()))}
    return document


def dgp_statistics(tally: Tally) -> Json:
    """`dgp.proto.DatasetStatistics` as proto JSON, fit to be put in a scene or in a dataset's metadata."""
    message = {}
    for field, section in ("image_statistics", "images"), ("pointcloud_statistics", "point_clouds"):
        pooled = _pooled(tally, section)
        if pooled["count"]:
            floats = {key: ["NaN" if value is None else value for value in pooled[key]] for key in ("mean", "stddev")}
            message[field] = {"count": str(pooled["count"]), **floats}
    return message
