"""One asset for each shard, whose partitions are its chunks, and whose checks cover them all."""

from collections.abc import Collection, Generator, Iterator, Sequence

import dagster as dg

from caption_assets.errors import CaptionAssetsError, Incomplete, UsageError
from caption_assets.orchestration import internals
from caption_assets.orchestration.binding import Binding, captions_key, shard_key, source_key
from caption_assets.orchestration.dataset_reports import dataset_metadata
from caption_assets.orchestration.mirror import AssetEvent, partitions_def
from caption_assets.orchestration.names import BACKFILL_TAG, op_name
from caption_assets.orchestration.read_ahead import queued_chunks
from caption_assets.orchestration.reports import (
    ChunkReports,
    check_results,
    check_specs,
    evaluations,
)
from caption_assets.orchestration.step import Step, step_on
from caption_assets.pipeline.options import ChunkReport, Options
from caption_assets.sources.base import Shard
from caption_assets.store.accounting import account, tally_of
from caption_assets.store.chunks import Chunk
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import add_up

_Event = AssetEvent | dg.AssetCheckResult | dg.MaterializeResult[None]


def shard_asset(
    binding: Binding, group: str, asset: str, shards: Sequence[Shard]
) -> dg.AssetsDefinition:
    name = binding.dataset.name
    paths = shards[0].path + (f" and {len(shards) - 1} more" if len(shards) > 1 else "")
    spec = dg.AssetSpec(
        shard_key(name, asset),
        deps=[source_key(name)],
        skippable=True,
        group_name=group,
        kinds={"parquet"},
        description="Captions of the rows of a shard. Each partition is a range of them.",
        metadata={"shard": dg.MetadataValue.text(paths)},
    )

    @dg.multi_asset(
        name=op_name(group, asset),
        specs=[spec],
        check_specs=check_specs(spec.key),
        partitions_def=partitions_def(name, asset),
        backfill_policy=dg.BackfillPolicy.single_run(),
        can_subset=True,
        required_resource_keys=binding.keys.both,
    )
    def shard(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        # Must stay a generator: after a plain return, Dagster marks the whole range materialized.
        with step_on(context.op_execution_context, binding) as step:
            yield from _materialize(context, step, step.snapshot(), asset)

    return shard


def _materialize(
    context: dg.AssetExecutionContext, step: Step, snapshot: Snapshot, asset: str
) -> Iterator[_Event]:
    key = shard_key(snapshot.name, asset)
    chunks = list(snapshot.chunks(snapshot.assets().get(asset, [])))
    asked: list[Chunk] = []
    stopped_by = None
    if context.selected_asset_keys:
        by_key = {chunk.partition: chunk for chunk in chunks}
        keys = _asked_keys(context, snapshot, by_key.keys())
        asked = [by_key[one] for one in keys if one in by_key]
        for stale in (one for one in keys if one not in by_key):
            text = "This key is out of date. The same backfill captions its rows under new keys."
            yield dg.AssetMaterialization(key, partition=stale, description=text)
        stopped_by = yield from _caption(step, snapshot, asked)

    tallies = account(snapshot, chunks)
    left = add_up(tallies[chunk] for chunk in asked)
    has_dependant = captions_key(snapshot.name) in internals.selected_assets(context.run)
    if context.selected_asset_keys and has_dependant and not left.missing:
        # Dagster skips the run's later steps unless this one has an output. An output blanks the
        # metadata of the whole range, so each chunk is reported again after it.
        yield dg.MaterializeResult(asset_key=key)
        reports = ChunkReports(snapshot)
        yield from (reports.materialization(chunk, tallies[chunk]) for chunk in asked)
    yield from check_results(context, evaluations(snapshot, key, tallies))
    # The error waits until here, so that a failed run leaves true counts in its checks.
    if stopped_by:
        raise stopped_by
    # A run that succeeded would leave these partitions their old colour.
    if left.missing:
        raise Incomplete(f"{left.describe_missing()} Materialize again to retry them.")


def _caption(
    step: Step, snapshot: Snapshot, asked: list[Chunk]
) -> Generator[AssetEvent, None, CaptionAssetsError | None]:
    """Returns the error that kept it from finishing `asked`, if any did."""
    tallies, reports, run = account(snapshot, asked), ChunkReports(snapshot), step.context.run
    # These come first: a run that fails turns red whatever it has not reported.
    for chunk, tally in tallies.items():
        if not tally.missing:
            yield reports.materialization(chunk, tally)
    ahead = queued_chunks(step.context.instance, run, snapshot)
    stopped_by = None
    try:
        for report in step.caption(snapshot, tallies, Options(run.run_id, read_ahead=ahead)):
            if not isinstance(report, ChunkReport):
                yield report
            elif report.chunk in tallies and not report.tally.missing:
                yield reports.materialization(report.chunk, report.tally)
    except CaptionAssetsError as error:
        if tally_of(snapshot, asked).missing:
            stopped_by = error
        else:
            step.notify(f"Stopped reading ahead for the next run: {error}")
    if totals := step.progress.totals(with_rate=BACKFILL_TAG not in run.tags):
        metadata = dataset_metadata(snapshot, account(snapshot)) | totals
        yield dg.AssetObservation(captions_key(snapshot.name), metadata=metadata)
    return stopped_by


def _asked_keys(
    context: dg.AssetExecutionContext, snapshot: Snapshot, current: Collection[str]
) -> Sequence[str]:
    remedy = (
        f"`caption-assets status {snapshot.name} --partitions` lists them, and "
        f"{snapshot.name}/dataset/captions needs none."
    )
    if not (context.has_partition_key or context.has_partition_key_range):
        raise UsageError(f"Choose partitions: {remedy}")
    keys: Sequence[str] = context.partition_keys
    if not keys:
        raise UsageError("That range holds no partition. Give its first key before its last.")
    stale = [key for key in keys if key not in current]
    if stale and not _captions_follow(context, snapshot.name):
        raise UsageError(
            f"The partition {stale[0]} is out of date: the source or the recipe has changed. "
            f"Choose among the present ones: {remedy}"
        )
    return keys


def _captions_follow(context: dg.AssetExecutionContext, name: str) -> bool:
    """Whether the run belongs to a backfill that ends with the dataset's `captions`.

    "Materialize all" takes the keys before `source` runs, which can then replace them. A failure
    here would keep the backfill from ever reaching `captions`.
    """
    backfill = context.run.tags.get(BACKFILL_TAG)
    key = captions_key(name)
    return bool(backfill and internals.backfill_selects(context.instance, backfill, key))
