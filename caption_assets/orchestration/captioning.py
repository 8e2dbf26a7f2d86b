"""Captioning all that a dataset lacks: the work of its job, and of its `captions` asset."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import dagster as dg

from caption_assets.errors import CaptionAssetsError
from caption_assets.orchestration import internals
from caption_assets.orchestration.mirror import (
    AssetEvent,
    check_events,
    colour_events,
    register_partitions,
)
from caption_assets.orchestration.names import partitions_name
from caption_assets.orchestration.reports import ChunkReports
from caption_assets.orchestration.runs import fail_dead_runs
from caption_assets.orchestration.step import Step
from caption_assets.orchestration.webserver import reload_if_behind
from caption_assets.pipeline.options import ChunkReport, Options
from caption_assets.store.accounting import account
from caption_assets.store.chunks import Chunk
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally


@dataclass(frozen=True)
class Captioned:
    """How a run left the dataset."""

    snapshot: Snapshot
    tallies: dict[Chunk, Tally]
    stopped_by: CaptionAssetsError | None
    """To be raised once the dataset's checks have their true counts."""
    has_coloured: bool
    """Whether it reported any partition as materialized."""


def caption_missing(
    step: Step, snapshot: Snapshot, options: Options
) -> Generator[AssetEvent, None, Captioned]:
    """Stream through every incomplete chunk. Yields the shards' events, and the progress."""
    instance, reports = step.context.instance, ChunkReports(snapshot)
    # The engine need not wait for this, which takes seconds for a large new dataset.
    thread = step.engine.hold(ThreadPoolExecutor(1, "dagster"))
    told = thread.submit(_bring_up_to_date, instance, snapshot)
    uncounted = snapshot.uncounted()
    counted_late = {shard.id for shard in uncounted}
    worked_on = set()
    stopped_by = None
    tallies, changed = account(snapshot), False
    try:
        for report in step.caption(snapshot, tallies, options, uncounted):
            if not isinstance(report, ChunkReport):
                yield report
                continue
            told.result()
            chunk, changed = report.chunk, True
            if chunk.shard.id in counted_late:
                name = partitions_name(snapshot.name, chunk.place.asset)
                internals.add_partitions(instance, name, [chunk.partition])
            if report.rows:
                worked_on.add(chunk.place.asset)
                if not report.tally.missing:
                    yield reports.materialization(chunk, report.tally)
    except CaptionAssetsError as error:
        stopped_by = error

    told.result()
    if uncounted:
        snapshot = Snapshot(snapshot.dataset, snapshot.manifest)
        register_partitions(instance, snapshot)
    if changed or uncounted or stopped_by or any(tally.missing for tally in tallies.values()):
        tallies = account(snapshot)
    yield from (found := list(colour_events(instance, snapshot, tallies)))
    yield from check_events(instance, snapshot, tallies, always=worked_on)
    return Captioned(snapshot, tallies, stopped_by, bool(worked_on or found))


def _bring_up_to_date(instance: dg.DagsterInstance, snapshot: Snapshot) -> None:
    fail_dead_runs(instance, snapshot.dataset)
    register_partitions(instance, snapshot)
    reload_if_behind(snapshot.dataset.store)
