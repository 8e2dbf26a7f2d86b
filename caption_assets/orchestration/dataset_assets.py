"""The two assets of a whole dataset: `source`, upstream of the shards, and `captions`, below."""

from collections.abc import Iterable, Iterator

import dagster as dg
from pydantic import Field

from caption_assets.errors import Incomplete
from caption_assets.orchestration.binding import Binding, captions_key, shard_key, source_key
from caption_assets.orchestration.captioning import caption_missing
from caption_assets.orchestration.dataset_reports import (
    captions_events,
    settled_metadata,
    shortfall,
    source_events,
    source_metadata,
    source_version,
)
from caption_assets.orchestration.following import follow
from caption_assets.orchestration.mirror import AssetEvent, register_partitions
from caption_assets.orchestration.names import (
    DATA_VERSION_TAG,
    READABLE,
    SETTINGS_APPLIED,
    identifier,
)
from caption_assets.orchestration.reports import check_results, check_specs, evaluations
from caption_assets.orchestration.step import Step, step_on
from caption_assets.orchestration.webserver import reload_if_behind
from caption_assets.pipeline.options import Options
from caption_assets.store.accounting import account

_SOURCE_CHECKS = {
    READABLE: "Every file of the source can be read. Names those that cannot.",
    SETTINGS_APPLIED: "No change of the recipe is waiting for a person to apply it.",
}

_Event = AssetEvent | dg.MaterializeResult[None] | dg.AssetCheckResult


class CaptionsConfig(dg.Config):
    """The run config of the `captions` asset."""

    retry_failed: bool = Field(default=False, description="Try permanent failures again.")


def source_asset(binding: Binding) -> dg.AssetsDefinition:
    key, group = source_key(binding.dataset.name), identifier(binding.dataset)
    spec = dg.AssetSpec(
        key,
        deps=binding.declaration.deps if binding.declaration else (),
        group_name=group,
        description="Lists the source and puts the settings in force. It calls no model.",
    )
    checks = [dg.AssetCheckSpec(n, asset=key, description=d) for n, d in _SOURCE_CHECKS.items()]

    @dg.multi_asset(
        name=f"source_of_{group}",
        specs=[spec],
        check_specs=checks,
        can_subset=True,
        required_resource_keys=binding.keys.both,
    )
    def source(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        with step_on(context.op_execution_context, binding) as step:
            yield from _source(context, step)

    return source


def _source(context: dg.AssetExecutionContext, step: Step) -> Iterator[_Event]:
    followed = follow(step, commit=bool(context.selected_asset_keys))
    if context.selected_asset_keys:
        snapshot = step.snapshot()
        register_partitions(context.instance, snapshot)
        yield dg.MaterializeResult(
            asset_key=source_key(snapshot.name),
            data_version=dg.DataVersion(source_version(snapshot)),
            metadata=source_metadata(snapshot),
        )
        reload_if_behind(step.dataset.store)
    yield from check_results(context, followed.evaluations(step.dataset.name))


def captions_asset(binding: Binding, shard_assets: Iterable[str]) -> dg.AssetsDefinition:
    name, group = binding.dataset.name, identifier(binding.dataset)
    spec = dg.AssetSpec(
        captions_key(name),
        deps=[source_key(name), *(shard_key(name, asset) for asset in shard_assets)],
        group_name=group,
        kinds={"parquet"},
        description="Every row's caption. Materializing it captions whatever is missing.",
    )

    @dg.multi_asset(
        name=f"captions_of_{group}",
        specs=[spec],
        check_specs=check_specs(spec.key),
        can_subset=True,
        required_resource_keys=binding.keys.both,
    )
    def captions(context: dg.AssetExecutionContext, config: CaptionsConfig):  # type: ignore[no-untyped-def]
        with step_on(context.op_execution_context, binding) as step:
            yield from _captions(context, step, config)

    return captions


def _captions(
    context: dg.AssetExecutionContext, step: Step, config: CaptionsConfig
) -> Iterator[_Event]:
    from caption_assets.store.versions import captions_version

    name, key = step.dataset.name, captions_key(step.dataset.name)
    if not step.dataset.store.has(name):
        if not context.selected_asset_keys:
            raise Incomplete(f"There is nothing to check yet. Materialize {name}/dataset/source.")
        yield from follow(step).evaluations(name)
        yield from source_events(context.instance, step.snapshot())
    snapshot = step.snapshot()
    if not context.selected_asset_keys:
        yield from check_results(context, evaluations(snapshot, key, account(snapshot)))
        return

    options = Options(context.run.run_id, retry_failed=config.retry_failed, processes=None)
    done = yield from caption_missing(step, snapshot, options)
    snapshot, tallies, totals = done.snapshot, done.tallies, step.progress.totals()
    if lack := shortfall(snapshot, tallies):
        yield from captions_events(context.instance, snapshot, tallies, totals)
    elif not done.stopped_by:
        version = captions_version(snapshot)
        metadata = settled_metadata(snapshot, tallies, version) | totals
        yield dg.MaterializeResult(
            asset_key=key, data_version=dg.DataVersion(version), metadata=metadata
        )
        if done.has_coloured:
            # Dagster ties a result to the shards as they were when the step began, so it would
            # call this one unsynced. An event of our own is judged by its time instead.
            yield dg.AssetMaterialization(key, metadata=metadata, tags={DATA_VERSION_TAG: version})
    yield from check_results(context, evaluations(snapshot, key, tallies))
    if done.stopped_by:
        raise done.stopped_by
    if lack:
        raise Incomplete(f"{lack} The asset's checks say why. Materialize it again to retry.")
