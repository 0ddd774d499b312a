"""Chooses the feed for a source, from `--from` and from what the source holds."""

from typing import TypeVar

from ... import storage
from ...dgp.selection import Selection, Source
from ...dgp.source import find_scenes
from ...errors import UsageError
from ...schema.records import fold
from ...storage import urls
from ..dgp_options import DgpOptions
from ..metadata import Challenge
from ..perception import refuse_v1_frame
from .feeds import PeopleFeed, ScenarioFeed
from .files import FileFeed, KeypointArrays, MotionRecords, OccupancyArrays, PerceptionTables, first_record
from .scenes import Scenes

F = TypeVar("F", bound=FileFeed)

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


def occupancy_feed(
    origin: str, source: Source, selection: Selection, options: DgpOptions
) -> OccupancyArrays | ScenarioFeed:
    if origin == "arrays":
        return _files(OccupancyArrays, source, selection, options)
    return scenario_feed(origin, source, selection, options)


def scenario_feed(origin: str, source: Source, selection: Selection, options: DgpOptions) -> ScenarioFeed:
    """Labels and forecasts come from motion records if the source holds any, and otherwise from DGP."""
    if origin in ("labels", "constant-velocity"):
        if _holds(MotionRecords(source=source.location)):
            return _files(MotionRecords, source, selection, options)
        _require_scenes(source, MotionRecords.absent)
    return _scenes(origin, source, selection, options)


def people_feed(origin: str, source: Source, selection: Selection, options: DgpOptions) -> PeopleFeed:
    """Labels come from Perception Parquet if the source holds any, and otherwise from DGP."""
    if origin == "arrays":
        return _files(KeypointArrays, source, selection, options)
    if origin in ("labels", "lidar_hkp"):
        holds_tables = _holds(PerceptionTables(source=source.location))
        if not holds_tables:
            for group in MotionRecords(source=source.location).groups()[:1]:
                refuse_v1_frame(first_record(group.files[0].path), group.files[0].path)
        if holds_tables or origin == "lidar_hkp":
            return _files(PerceptionTables, source, selection, options)
        _require_scenes(source, PerceptionTables.absent)
    return _scenes(origin, source, selection, options)


def _files(feed: type[F], source: Source, selection: Selection, options: DgpOptions) -> F:
    if (source, selection, options) != (Source(source.location), Selection(limit=selection.limit), DgpOptions()):
        raise UsageError(
            f"options such as --split and --time-scale are for DGP, which {source.location} is not read as"
        )
    return feed(source=source.location, limit=selection.limit)


def _scenes(origin: str, source: Source, selection: Selection, options: DgpOptions) -> Scenes:
    model = origin.partition("/")[2]
    return Scenes(source=source, selection=selection, options=options, model=model, agents=origin == "agents")


def _require_scenes(source: Source, alternative: str) -> None:
    try:
        find_scenes(source, report=lambda _: None)
    except UsageError as error:
        raise UsageError(f"{error}\nNor does it hold {alternative}.") from None


def _holds(files: FileFeed) -> bool:
    """A folder with a JSON file at its top is not searched in depth, as a DGP dataset may hold millions of files."""
    listing = storage.children(files.source)
    names = [*listing.folders, *(file.path for file in listing.files)]
    has_json = any(urls.suffix(name) == ".json" for name in names)
    if isinstance(files, PerceptionTables) and has_json and not any("lidar_hkp" in name for name in names):
        return False
    return bool(files.groups())
