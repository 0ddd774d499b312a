"""The job `waymo score`.

Its units are of the truth, and each looks up the predictions that it needs. Gzip can only be read from its start, so
the archive is unpacked once for all the units.
"""

import io
import json
from collections.abc import Set
from itertools import groupby
from typing import Any, ClassVar

import msgspec
import numpy as np
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from more_itertools import duplicates_everseen, map_reduce

from .. import storage
from ..columns import FLOAT64, INT32, TEXT, Column, Table
from ..errors import DataError, UsageError
from ..storage import urls
from ..storage.files import version
from ..tfrecord import frame, read_records
from ..work.manifest import STAGED
from ..work.pending_commit import PendingCommit, count
from ..work.receipts import Done
from ..work.run import Input, OutputSpec, Run, digest
from ..work.workspace import Workspace, new_draft
from .archive import challenge_in, check_archive, rejection
from .feeds import FeedUnit, PeopleFeed, ScenarioFeed, Scenes, people_feed, scenario_feed
from .jobs import F, T, UnitResult, WaymoJob, listing, missing_ids, refusal, skipped
from .keypoint_metrics import Tally, score_frame
from .messages import PoseEstimation, ScenarioPrediction
from .occupancy import render, unpack
from .occupancy_metrics import COUNTERS, METRICS, draw_comparison, mean_metrics, score_occupancy
from .people import People

METRICS_FILE, PICTURE_FILE = "metrics.json", "picture.png"
SCORES = Table(
    "scores",
    "A scenario's occupancy-flow metrics.",
    (
        Column("scenario_id", TEXT, "As in the archive."),
        *(Column(name, FLOAT64, "The mean over the waypoints that have truth, or 0 if none has.") for name in METRICS),
        *(Column(name, INT32, "How many waypoints have that truth.") for name in COUNTERS),
    ),
)


class Spool(msgspec.Struct):
    """An archive's entries, unpacked into the TFRecord file at `url`.

    `ranges` say which bytes hold the entries of each scenario id or segment name. Faults of packaging or metadata do
    not stop a score, and are kept as `complaints` to be told with it.
    """

    url: str
    ranges: dict[str, list[tuple[int, int]]]
    complaints: list[str]

    def entries(self, key: str) -> list[bytes]:
        entries: list[bytes] = []
        with storage.open_file(self.url) as file:
            for start, end in self.ranges.get(key, ()):
                file.seek(start)
                entries += read_records(io.BytesIO(file.read(end - start)), self.url)
        return entries


class ScoreJob(WaymoJob[F, T], kw_only=True):
    """`feed` gives the truth. For occupancy, `picture` is the id of the scenario to draw, or empty for the first."""

    tables: ClassVar[tuple[Table, ...]] = ()

    archive: str
    archive_version: str = ""
    picture: str | None = ""

    def __post_init__(self) -> None:
        self.archive = urls.given(self.archive)
        self.archive_version = self.archive_version or version(self.archive)

    def spec(self) -> OutputSpec:
        return self.spec_with(
            "waymo score",
            {"archive": self.archive, "archive_version": self.archive_version, "picture": self.picture},
            binding={"archive": self.archive},
            reads=(self.archive,),
            tables=self.tables,
        )

    def prepare(self, run: Run) -> None:
        """Writes the spool, and refuses options that name scenarios which the archive lacks."""
        url, ranges = self._spool_url(run, "tfrecord"), {}
        with new_draft(run) as draft:

            def keep(key: str, data: bytes) -> None:
                start, known = draft.size, ranges.setdefault(key, [])
                draft.write(frame(data))
                known.append((known.pop()[0] if known and known[-1][1] == start else start, draft.size))

            report = check_archive(self.archive, keep=keep)
            if not report.is_scorable:
                raise rejection(self.archive, report)
            draft.publish(url)
        for line in missing_ids(self.scenario_ids, ranges):
            raise DataError(line, self.archive, "missing")
        if self.picture and self.picture not in (self.scenario_ids or ranges):
            raise UsageError(*listing(f"no scenario named {self.picture} to draw; there are", ranges))
        complaints = [*(f"Waymo would reject the archive: {line}" for line in report.errors), *report.warnings]
        storage.write(self._spool_url(run, "json"), msgspec.json.encode(Spool(url, ranges, complaints)))

    def _spool_url(self, run: Run, extension: str) -> str:
        return run.url(f"{STAGED}/predictions-{digest(self.archive_version)[:16]}.{extension}")

    def _spool(self, run: Run) -> Spool:
        return msgspec.json.decode(storage.read(self._spool_url(run, "json")), type=Spool)

    def _coverage(self, what: str, predicted: Set[str], true: list[str], run: Run) -> tuple[list[str], list[str]]:
        """Reasons to give no score, and lines for the summary. A score of part of an archive must be asked for."""
        faults = listing(f"{what}s are repeated in the truth", duplicates_everseen(true))
        unscored = listing(f"the truth lacks {what}s of the archive", predicted - set(true))
        if unscored and (run.on_error == "fail" or predicted.isdisjoint(true)):
            faults += [*unscored, "Give all of the truth, or add --on-error skip to score only what it covers."]
        return faults, [f"Not scored, since {line}" for line in unscored]

    def _stage(self, metrics: Message, lines: list[str], run: Run, picture: bytes = b"") -> PendingCommit:
        text = json.dumps(MessageToDict(metrics, preserving_proto_field_name=True), indent=2) + "\n"
        documents = {METRICS_FILE: text.encode()} | ({PICTURE_FILE: picture} if picture else {})
        warnings = [f"Warning: {complaint}" for complaint in self._spool(run).complaints]
        return PendingCommit.staging(documents, ["\n".join(lines + warnings)], run)


class ScenarioScores(UnitResult):
    scores: list[tuple[str, dict[str, int | float]]] = []
    picture: bytes = b""


class OccupancyScoreJob(ScoreJob[ScenarioFeed, ScenarioScores], kw_only=True):
    tables = (SCORES,)

    def do(self, unit: FeedUnit, space: Workspace) -> ScenarioScores:
        spool, result = self._spool(space.run), ScenarioScores()
        wanted = self.scenario_ids or spool.ranges
        to_draw = min(wanted) if self.picture == "" else self.picture
        for item in result.notes.only(wanted, self.feed.scenarios(unit, space, result.notes, future=True)):
            with item.guard:
                truth, prediction = render(item.load()), unpack(ScenarioPrediction.FromString(*spool.entries(item.key)))
                result.scores.append((item.key, score_occupancy(truth, prediction)))
                if item.key == to_draw:
                    result.picture = draw_comparison(item.key, prediction, truth)
        space.table(SCORES).add(sorted((key, *scores.values()) for key, scores in result.scores))
        return result

    def finish(self, total: ScenarioScores, done: list[Done[Input]], run: Run) -> PendingCommit:
        wanted = self.scenario_ids or self._spool(run).ranges.keys()
        faults, lines = self._coverage("scenario", wanted, [key for key, _ in total.scores], run)
        if faults:
            return refusal(faults, done)
        metrics = mean_metrics([values for _, values in total.scores])
        title = f"Mean of {count(len(total.scores), 'scenario')} (higher is better, except for the flow error, `epe`):"
        table = [f"  {name:<36}{getattr(metrics, name):8.4f}" for name in METRICS]
        lines += total.notes.lines("of the truth, outside the " + ("list" if self.scenario_ids else "archive"))
        return self._stage(metrics, [title, *table, *lines, *skipped(done)], run, total.picture)


class SegmentScore(msgspec.Struct):
    """`sums` are a Tally's. `unlabelled` counts the predicted frames that have no labels, and so no score."""

    segment: str
    frames: int
    unlabelled: int
    sums: list[list[list[float]]]


class SegmentScores(UnitResult):
    segments: list[SegmentScore] = []


class KeypointScoreJob(ScoreJob[PeopleFeed, SegmentScores], kw_only=True):
    def do(self, unit: FeedUnit, space: Workspace) -> SegmentScores:
        spool, result = self._spool(space.run), SegmentScores()
        for item in self.feed.frames(unit, space, result.notes, as_truth=True):
            with item.guard:
                frames = item.load()
                for segment, keys in groupby(sorted(frames), lambda key: key[0]):
                    truth = {key[1]: frames[key] for key in keys}
                    result.segments.append(self._score_segment(segment, truth, spool.entries(segment)))
        return result

    def _score_segment(self, segment: str, truth: dict[int, People | None], entries: list[bytes]) -> SegmentScore:
        """Parquet has no row for a frame without objects, so there an unknown time is a frame with nobody in it."""
        poses = map_reduce(map(PoseEstimation.FromString, entries), lambda pose: pose.key.frame_timestamp_micros)
        unknown = sorted(poses.keys() - truth.keys())
        if unknown and (isinstance(self.feed, Scenes) or len(unknown) == len(poses)):
            raise DataError(f"{segment} has no frame at {unknown[0]} microseconds, where the archive has people")
        frames = dict.fromkeys(unknown, People.from_estimations([])) | truth
        labelled = {time: people for time, people in sorted(frames.items()) if people is not None}
        tallies = (score_frame(true, People.from_estimations(poses.get(time, []))) for time, true in labelled.items())
        sums = sum(tallies, Tally()).sums.tolist()
        return SegmentScore(segment, len(labelled), len(poses.keys() - labelled.keys()), sums)

    def finish(self, total: SegmentScores, done: list[Done[Input]], run: Run) -> PendingCommit:
        segments = sorted(total.segments, key=lambda each: each.segment)
        predicted = self._spool(run).ranges.keys()
        faults, lines = self._coverage("segment", predicted, [each.segment for each in segments], run)
        tally = sum((Tally(np.array(each.sums)) for each in segments), Tally())
        if faults or not tally.visible_joints:
            return refusal(faults or ["the truth has no visible joints", *total.notes.lines()], done)
        missed = (each.segment for each in segments if each.frames and each.segment not in predicted)
        lines += listing("Counted as missed, since the archive has no people in them", missed)
        if unlabelled := sum(each.unlabelled for each in segments):
            lines.append(f"Not scored, since they have no key point labels: {count(unlabelled, 'predicted frame')}")
        metrics, frames = tally.metrics(), count(sum(each.frames for each in segments), "frame")
        lines += [*total.notes.lines(), *skipped(done)]
        return self._stage(metrics, _keypoint_table(metrics, frames) + lines, run)


def _keypoint_table(metrics: Any, frames: str) -> list[str]:
    columns = {"PEM": metrics.pem, "MPJPE": metrics.mpjpe, "OKS AP": metrics.oks_ap}
    columns |= {"PCK@0.5": [entry for entry in metrics.pck if entry.threshold == 0.5]}
    columns |= {"precision": metrics.precision, "recall": metrics.recall}
    rows = zip(*columns.values(), strict=True)
    lines = [f"  {row[0].group_name:<12}" + "".join(f"{entry.value:10.4f}" for entry in row) for row in rows]
    legend = "PEM, which ranks the leaderboard, and MPJPE are errors in metres. For the others, higher is better."
    return [f"{frames:<14}" + "".join(f"{title:>10}" for title in columns), *lines, legend]


def score_job(archive: str, truth: Scenes, picture: str | None, ids: frozenset[str] | None) -> ScoreJob[Any, Any]:
    """The job for the challenge that an archive is for. `truth` is read as files if it holds Waymo's."""
    if challenge_in(archive) == "occupancy":
        feed = scenario_feed("labels", truth)
        return OccupancyScoreJob(archive=archive, feed=feed, picture=picture, scenario_ids=ids)
    if picture or ids:
        raise UsageError("--picture and --scenario-ids are for occupancy, and this archive holds keypoints")
    return KeypointScoreJob(archive=archive, feed=people_feed("labels", truth))
