"""A run's progress, as observations of the dataset's asset. Dagster plots their numbers."""

import time
from dataclasses import replace
from typing import Any

import dagster as dg

from caption_assets.orchestration.binding import captions_key
from caption_assets.orchestration.dataset_reports import dataset_metadata, spending_metadata
from caption_assets.pipeline.options import Progress
from caption_assets.store.accounting import account
from caption_assets.store.claims import live_workers
from caption_assets.store.snapshot import Snapshot

EVERY_SECONDS = 10
_TIME_PER_COST = 30
"""Counting a large dataset is slow, so reports are spaced to take a small share of the run."""


class ProgressReporter:
    """Follows one run's counts, and says when to report them."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._latest = Progress()
        self._latest_at = self._began = self._reported_at = time.monotonic()
        self._reported_rows = 0
        self._pause: float = EVERY_SECONDS

    def take(self, progress: Progress) -> None:
        self._latest, self._latest_at = replace(progress), time.monotonic()
        # The time that the model takes to load is no part of a rate.
        if not progress.done and self._latest_at > self._began + 1:
            self._began = self._reported_at = self._latest_at

    def is_due(self) -> bool:
        return bool(self._latest.done) and self._latest_at - self._reported_at >= self._pause

    def observation(self, snapshot: Snapshot) -> dg.AssetObservation:
        """The whole dataset's counts, and the rate since the last report of all runs on it."""
        began = time.monotonic()
        rate = _rate(self._latest.done - self._reported_rows, self._latest_at - self._reported_at)
        workers = live_workers(snapshot.dataset.storage)
        rate += sum(worker.rate for worker in workers if worker.run_id != self._run_id)
        metadata = dataset_metadata(snapshot, account(snapshot)) | self._spent()
        metadata["rows per second"] = round(rate, 2)
        if rate and not snapshot.uncounted():
            metadata["seconds left"] = round(metadata["missing"] / rate)
        self._reported_at, self._reported_rows = self._latest_at, self._latest.done
        self._pause = max(EVERY_SECONDS, _TIME_PER_COST * (time.monotonic() - began))
        return dg.AssetObservation(captions_key(snapshot.name), metadata=metadata)

    def totals(self, *, with_rate: bool = True) -> dict[str, Any]:
        """What the whole run did, if anything. A run that shared the work has no true rate."""
        if not ((rows := self._latest.done) or self._latest.spent.replies):
            return {}
        rate = round(_rate(rows, self._latest_at - self._began), 2)
        return self._spent() | ({"rows per second": rate} if with_rate else {})

    def _spent(self) -> dict[str, Any]:
        rows, spent = self._latest.done, self._latest.spent
        return {"rows in this run": rows} | spending_metadata(spent, spent.cost, " in this run")


def _rate(rows: int, seconds: float) -> float:
    return rows / max(seconds, 1e-3)
