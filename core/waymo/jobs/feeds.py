"""Chooses the feed for a source, from `--from` and from what the source holds."""

from ... import storage
from ...dgp.selection import Selection, Source
from ...dgp.source import find_scenes
from ...errors import UsageError
from ...schema.records import fold
from ...storage import urls
from ..dgp_options import DgpOptions
from ..metadata import Challenge
from .files import FileFeed, KeypointArrays, MotionRecords, OccupancyArrays, PerceptionTables
from .scenes import Scenes

ORIGINS: dict[Challenge, tuple[str, ...]] = {
    "occupancy": ("arrays", "labels", "agents", "autolabels/MODEL", "constant-velocity"),
    "keypoints": ("arrays", "labels", "autolabels/MODEL", "lidar_hkp"),
}


def tidy_origin(challenge: Challenge, origin: str) -> str:
    """The one spelling of a value of `--from`."""
    kind, _, model = origin.strip().partition("/")
    if kind.lower() == "autolabels" and model and "/" not in model:
        return f"autolabels/{model.lower()}"
    for known in ORIGINS[challenge]:
        if fold(origin) == fold(known):
            return known
    raise UsageError(f"--from is one of {', '.join(ORIGINS[challenge])}; not {origin!r}")


def choose_feed(
    challenge: Challenge, origin: str, source: Source, selection: Selection, options: DgpOptions
) -> Scenes | FileFeed:
    """Labels and forecasts come from Waymo's own files if the source holds any, and otherwise from DGP."""
    arrays, waymo = (OccupancyArrays, MotionRecords) if challenge == "occupancy" else (KeypointArrays, PerceptionTables)
    files = (arrays if origin == "arrays" else waymo)(source=source.location, limit=selection.limit)
    if origin in ("arrays", "lidar_hkp") or (origin in ("labels", "constant-velocity") and _holds(files)):
        if (source, selection, options) != (Source(source.location), Selection(limit=selection.limit), DgpOptions()):
            raise UsageError(
                f"options such as --split and --time-scale are for DGP, which {source.location} is not read as"
            )
        return files
    if origin in ("labels", "constant-velocity"):
        try:
            find_scenes(source, report=lambda _: None)
        except UsageError as error:
            raise UsageError(f"{error}\nNor does it hold {files.absent}.") from None
    model = origin.partition("/")[2]
    return Scenes(source=source, selection=selection, options=options, model=model, agents=origin == "agents")


def _holds(files: FileFeed) -> bool:
    """A folder with a JSON file at its top is not searched in depth, as a DGP dataset may hold millions of files."""
    listing = storage.children(files.source)
    names = [*listing.folders, *(file.path for file in listing.files)]
    has_json = any(urls.suffix(name) == ".json" for name in names)
    if isinstance(files, PerceptionTables) and has_json and not any("lidar_hkp" in name for name in names):
        return False
    return bool(files.groups())
