"""The steps that write an occupancy submission from a Beam collection, which has no source to plan or resume from."""

import msgspec

from ...errors import DataError
from ...work.claim import take_lease
from ...work.ledger import Ledger
from ...work.manifest import find_manifest
from ...work.owned import check_out
from ...work.run import Run
from ...work.spec import Origin, OutputSpec
from ...work.staging import stage_bytes
from ..archive import as_entry
from ..ids import require_sound_id
from ..messages import text
from ..packing import ModelOutput, pack
from .assembly import StagedEntry, assemble

_ORIGIN = Origin("a Beam pipeline")


class StreamedJob(msgspec.Struct, kw_only=True):
    """`metadata` is a serialized submission without entries."""

    metadata: bytes
    logits: bool
    scenario_ids: frozenset[str] | None

    def spec(self) -> OutputSpec:
        return OutputSpec(job="waymo occupancy", noun="scenario", settings={"logits": self.logits})

    def begin(self, run: Run) -> None:
        """Claims OUT. Whether the run would drop too much of an earlier result is known only at the end."""
        earlier = find_manifest(run.out)
        take_lease(run, check_out(self.spec(), run, _ORIGIN, earlier.inputs if earlier else []), _ORIGIN)

    def stage_scenario(self, given_id: str | bytes, output: ModelOutput, run: Run) -> StagedEntry | None:
        """`None` for a scenario outside the list. An id may be bytes, as a `tf.Example` has it."""
        require_sound_id(scenario_id := text(given_id))
        if self.scenario_ids is not None and scenario_id not in self.scenario_ids:
            return None
        try:
            entry = as_entry(pack(scenario_id, output, logits=self.logits))
        except DataError as error:
            raise DataError(f"scenario {scenario_id}: {error.reason}") from None
        return StagedEntry(scenario_id, run.url(stage_bytes(run, "entry", entry).staged), 0, len(entry))

    def finish(self, entries: list[StagedEntry], run: Run) -> Ledger:
        ids = [entry.key for entry in entries]
        check_out(self.spec(), run, _ORIGIN, ids)
        ledger = assemble("occupancy", self.metadata, sorted(entries), self.scenario_ids, run)
        return msgspec.structs.replace(ledger, inputs=ids)
