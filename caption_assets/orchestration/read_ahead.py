"""The work of a backfill's next runs, which keeps the engine full while they start."""

from collections.abc import Iterator

import dagster as dg

from caption_assets.orchestration import internals
from caption_assets.orchestration.names import BACKFILL_TAG
from caption_assets.store.accounting import account
from caption_assets.store.chunks import Chunk
from caption_assets.store.snapshot import Snapshot

_FIRST, _LAST = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"
_WAITING = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.STARTING]
_MOST_RUNS = 8


def queued_chunks(
    instance: dg.DagsterInstance, run: dg.DagsterRun, snapshot: Snapshot
) -> Iterator[Chunk]:
    """The incomplete chunks of the next runs of this run's backfill. Dagster is asked late."""
    if not (backfill := run.tags.get(BACKFILL_TAG)):
        return
    waiting = dg.RunsFilter(tags={BACKFILL_TAG: backfill}, statuses=_WAITING)
    for record in instance.get_run_records(waiting, limit=_MOST_RUNS, ascending=True):
        queued = record.dagster_run
        for key in internals.selected_assets(queued):
            if list(key.path[:-1]) == [snapshot.name]:
                chunks = list(snapshot.chunks(snapshot.assets().get(key.path[-1], [])))
                tallies = account(snapshot, _asked_of(queued, chunks))
                yield from (chunk for chunk, tally in tallies.items() if tally.missing)


def _asked_of(run: dg.DagsterRun, chunks: list[Chunk]) -> list[Chunk]:
    """Empty if the run's keys are out of date."""
    position = {chunk.partition: index for index, chunk in enumerate(chunks)}
    single = run.tags.get("dagster/partition", "")
    first, last = (position.get(run.tags.get(tag, single)) for tag in (_FIRST, _LAST))
    return [] if first is None or last is None else chunks[first : last + 1]
