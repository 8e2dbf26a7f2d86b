"""One look at where a dataset's rows stand, for `status` and for `CaptionResults.status`."""

from typing import Any

import msgspec

from caption_assets.intake.naming import source_is_gone
from caption_assets.library.spending import budget_of, spending_fields
from caption_assets.store.accounting import account, outputs_by_endpoint
from caption_assets.store.claims import live_workers
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import spending_of
from caption_assets.store.tally import Tally, add_up
from caption_assets.units import counted


class StatusReport:
    """A dataset's counts by chunk, and its live workers."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.tallies = account(snapshot)
        self.tally = add_up(self.tallies.values())
        self.workers = live_workers(snapshot.dataset.storage)

    def as_dict(self, *, partitions: bool = False, endpoints: bool = False) -> dict[str, Any]:
        """What `status --json` prints, as JSON values."""
        snapshot = self.snapshot
        described = msgspec.structs.asdict(self.tally) | {
            "damaged": list(self.tally.damaged),
            "source_gone": source_is_gone(snapshot.manifest.settings["source"]["location"]),
            "uncounted_shards": len(snapshot.uncounted()),
            "workers": [
                {
                    "host": worker.process.host,
                    "pid": worker.process.pid,
                    "worker": worker.label,
                    "rate": round(worker.rate, 2),
                }
                for worker in self.workers
            ],
        }
        if snapshot.is_measured:
            described["skipped_for"] = snapshot.skipped_for()
        described |= spending_fields(spending_of(snapshot, self.tally), budget_of(snapshot))
        if endpoints:
            described["endpoints"] = outputs_by_endpoint(snapshot)
        if partitions:
            described["partitions"] = self.partitions()
        return described

    def partitions(self) -> list[dict[str, Any]]:
        from caption_assets.orchestration.names import selection

        return [
            {
                "asset": selection(self.snapshot.name, chunk.place.asset),
                "partition": chunk.partition,
                "missing": tally.missing,
            }
            for chunk, tally in self.tallies.items()
        ]


def counts_in_words(name: str, tally: Tally) -> str:
    parts = [f"{tally.captioned:,} captioned", f"{tally.failed:,} failed"]
    parts += [f"{tally.skipped:,} skipped"] if tally.skipped else []
    parts += [f"{tally.missing:,} missing"]
    return f"{name}: {counted(tally.total, 'row')}: {', '.join(parts)}"
