"""nuScenes' lidar and radar files."""

from typing import Annotated

import msgspec
import numpy as np

from ... import limits
from ...content import require_content
from ...model.cloud import XYZ, Cloud
from ...schema.records import load_json
from ...storage import urls
from ..clouds import LIDAR_CHANNELS, PointFormat, cloud_of, is_pcd, read_bin, read_pcd
from ..folder import SourceFiles
from ..outline import Recording

INFO = "info_filename"

_USUAL_COLUMNS = (*XYZ, "INTENSITY", "RING")
_VELOCITY = ("V_X", "V_Y", "V_Z")
_RADAR_CHANNELS = (*XYZ, *_VELOCITY, "RCS_DBSM")
# The first that a file has becomes DGP's velocity. That without the vehicle's own motion is preferred.
_VELOCITY_FIELDS = (_VELOCITY, ("VX_COMP", "VY_COMP", "VZ_COMP"), ("VREL_X", "VREL_Y", "VREL_Z"), ("VX", "VY", "VZ"))


class _Info(msgspec.Struct):
    """T4's description of a lidar file."""

    num_pts_feats: Annotated[int, msgspec.Meta(ge=3, le=limits.CLOUD_CHANNELS)] = len(_USUAL_COLUMNS)


def read_lidar(point_format: PointFormat | None, recording: Recording, files: SourceFiles) -> Cloud:
    """A PCD file, or a .bin file. `point_format` is the user's, and wins over what the dataset says."""
    data, url = files.read(recording.path), files.url(recording.path)
    require_content(data, url)
    if is_pcd(data) or urls.suffix(url) != ".bin":
        return cloud_of(read_pcd(data, url), LIDAR_CHANNELS, url)
    return cloud_of(read_bin(data, point_format or _declared_format(recording, files), url), LIDAR_CHANNELS, url)


def _declared_format(recording: Recording, files: SourceFiles) -> PointFormat:
    info = recording.details.get(INFO)
    width = (load_json(files.read(info), files.url(info), _Info) if info else _Info()).num_pts_feats
    further = (f"CHANNEL_{column}" for column in range(len(_USUAL_COLUMNS), width))
    return PointFormat((*_USUAL_COLUMNS[:width], *further))


def read_radar(recording: Recording, files: SourceFiles) -> Cloud:
    """Every return, unfiltered."""
    data, url = files.read(recording.path), files.url(recording.path)
    require_content(data, url)
    stored = read_pcd(data, url)
    velocity = next((names for names in _VELOCITY_FIELDS if stored.keys() >= set(names[:2])), ())
    renamed = {"RCS": "RCS_DBSM", **dict(zip(velocity, _VELOCITY, strict=False))}
    channels = {renamed.get(name, name): values for name, values in stored.items()}
    if velocity:
        channels.setdefault("V_Z", np.zeros_like(channels["V_X"]))  # DGP gives no velocity without all three.
    cloud = cloud_of(channels, _RADAR_CHANNELS, url)
    if cloud.points and any(np.isnan(values[0]) for values in channels.values()):  # The mark of an empty scan.
        return Cloud({name: values[:0] for name, values in cloud.channels.items()})
    return cloud
