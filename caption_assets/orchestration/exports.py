"""An asset for each of a dataset's exports, the gate before it, and the sensor that renews it."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import dagster as dg
import msgspec
from pydantic import Field

from caption_assets.digests import digest
from caption_assets.errors import CaptionAssetsError, Incomplete, UsageError
from caption_assets.orchestration import internals
from caption_assets.orchestration.binding import Binding, captions_key, export_key
from caption_assets.orchestration.dataset_reports import captions_events, data_version, shortfall
from caption_assets.orchestration.launchers import NO_GPU_TAGS
from caption_assets.orchestration.mirror import AssetEvent
from caption_assets.orchestration.names import DATASET_TAG, UNATTENDED_TAG, identifier
from caption_assets.orchestration.runs import live_runs
from caption_assets.orchestration.sensors import RetryCursor, sensor_of, why_busy
from caption_assets.orchestration.step import Step, step_on
from caption_assets.orchestration.store_watch import StoreWatch
from caption_assets.store.accounting import account
from caption_assets.store.datasets import Dataset
from caption_assets.store.snapshot import Snapshot

if TYPE_CHECKING:
    from caption_assets.settings.exports import ExportSettings

MOST_FALL = 0.2
"""How far the share of rows that are captioned may fall from one export to the next."""
_INTERVAL_SECONDS = 60

_When = dg.AutomationCondition


class ExportConfig(dg.Config):
    """The run config of an export's asset."""

    accept_fall: bool = Field(
        default=False, description="Export although far fewer rows are captioned than last time."
    )


def export_defs(binding: Binding, settings: dict[str, Any]) -> dg.Definitions:
    if not (names := list(settings.get("exports", {}))):
        return dg.Definitions()
    dataset, group = binding.dataset, identifier(binding.dataset)
    job = dg.define_asset_job(
        f"{group}_export",
        [export_key(dataset.name, name) for name in names],
        description="Writes the dataset's exports. It starts no engine, and needs no GPU.",
        executor_def=dg.in_process_executor,
        tags={DATASET_TAG: dataset.name} | NO_GPU_TAGS,
    )
    interval = min(settings.get("watch", {}).get("seconds") or _INTERVAL_SECONDS, _INTERVAL_SECONDS)

    # An automation sensor in its place would stop a project from loading, if that has its own
    # for all assets: Dagster lets no two of them share an asset.
    description = "Exports the complete dataset when it changes, or an exported file is gone."
    tick = partial(_tick, names)
    sensor = sensor_of(binding, f"{group}_exports", tick, description, job, interval, is_on=True)

    assets = [_asset(binding, group, name) for name in names]
    return dg.Definitions(assets=assets, jobs=[job], sensors=[sensor])


def _asset(binding: Binding, group: str, name: str) -> dg.AssetsDefinition:
    key = export_key(binding.dataset.name, name)
    changed = _When.any_deps_match(_When.data_version_changed()).since_last_handled()
    ready = ~_When.any_deps_missing() & ~_When.any_deps_in_progress() & ~_When.in_progress()
    spec = dg.AssetSpec(
        key,
        deps=[captions_key(binding.dataset.name)],
        group_name=group,
        skippable=True,
        description="The captions, exported. It fails if rows are missing, or too many failed.",
        automation_condition=(changed & ready).with_label("captions changed"),
    )

    @dg.multi_asset(
        name=f"export_{group}__{key.path[-1]}",
        specs=[spec],
        required_resource_keys={binding.keys.store},
    )
    def exported(context: dg.AssetExecutionContext, config: ExportConfig):  # type: ignore[no-untyped-def]
        with step_on(context.op_execution_context, binding) as step:
            yield from _materialize(step, name, config)

    return exported


def _materialize(
    step: Step, name: str, config: ExportConfig
) -> Iterator[AssetEvent | dg.MaterializeResult[None]]:
    from caption_assets.exports.receipts import captioned_share, save_receipt
    from caption_assets.exports.run import content_version, export

    remedy = f"Materialize {step.dataset.name}/dataset/captions first."
    if not step.dataset.store.has(step.dataset.name):
        raise Incomplete(f"Nothing is captioned yet. {remedy}")
    snapshot = Snapshot(step.dataset)
    if not (settings := step.binding.settings(snapshot).exports.get(name)):
        raise UsageError(f"{snapshot.dataset.settings_path} no longer names the export '{name}'.")
    # Taken first: whatever changes while the export runs then makes it out of date.
    version = _version(settings, content_version(snapshot))
    if _is_left_to_another_run(step, name, settings, version):
        step.notify("Another run has written this export, or is about to.")
        return
    if lack := shortfall(snapshot, tallies := account(snapshot)):
        raise Incomplete(f"{lack} {remedy}")
    # After an edit, this run may be the first to see that the captions have changed.
    yield from captions_events(step.context.instance, snapshot, tallies)
    share = captioned_share(snapshot)
    if not config.accept_fall:
        _refuse_a_fall(step.dataset, name, settings, share)
    outcome = export(snapshot, settings, step.notify)
    if not outcome.rows:
        raise CaptionAssetsError("\n".join(outcome.warnings))
    save_receipt(step.dataset, outcome.target, share)
    for warning in outcome.warnings:
        step.context.log.warning(warning)
    yield dg.MaterializeResult(
        data_version=dg.DataVersion(version),
        metadata={
            "dagster/row_count": outcome.rows,
            "percent captioned": round(100 * share, 1),
            "to": dg.MetadataValue.text(outcome.target),
            "left out": dg.MetadataValue.json(outcome.left_out),
            "warnings": dg.MetadataValue.json(outcome.warnings),
        },
    )


def _is_left_to_another_run(
    step: Step, name: str, settings: "ExportSettings", version: str
) -> bool:
    """Our sensor and a project's automation can both ask at once. The sensor's run gives way."""
    instance, key = step.context.instance, export_key(step.dataset.name, name)
    if UNATTENDED_TAG not in step.context.run.tags:
        return False
    others = [one for one in live_runs(instance, step.dataset) if UNATTENDED_TAG not in one.tags]
    if any(key in internals.selected_assets(one) for one in others):
        return True
    return version == _exported(instance, key) and not _is_lost(step.dataset, settings)


def _refuse_a_fall(dataset: Dataset, name: str, settings: "ExportSettings", share: float) -> None:
    from caption_assets.exports.receipts import last_receipt

    target = settings.target(dataset.store.location)
    if (last := last_receipt(dataset, target)) and round(last.share - share, 9) > MOST_FALL:
        raise CaptionAssetsError(
            f"Only {share:.1%} of the rows are captioned, against {last.share:.1%} at the last "
            f"export, so {target} is as it was. The check `no_failed_rows` of "
            f"{dataset.name}/dataset/captions says why. To export all the same, materialize "
            f"{dataset.name}/exports/{name} with `accept_fall: true` in its config."
        )


def _tick(
    names: list[str],
    instance: dg.DagsterInstance,
    binding: Binding,
    cursor: str | None,
    interval: float,
) -> dg.SensorResult:
    from caption_assets.exports.run import content_version, sidecars_version

    dataset = binding.dataset
    if not dataset.store.has(dataset.name):
        return dg.SensorResult(skip_reason="The source has not been listed yet.")
    if reason := why_busy(instance, dataset):
        return dg.SensorResult(skip_reason=reason)
    snapshot, last = Snapshot(dataset), RetryCursor.stored_in(cursor)
    watch = last.watch
    listed = watch.update(snapshot, outside=sidecars_version(snapshot))
    content, stale = watch.remembered("content", lambda: content_version(snapshot)), {}
    # A declaration's exports hold at once, since they change no caption.
    for name, settings in binding.settings(snapshot).exports.items():
        version, key = _version(settings, content), export_key(dataset.name, name)
        if name in names and (version != _exported(instance, key) or _is_lost(dataset, settings)):
            stale[name] = version
    retries = last.for_state(digest(stale))
    if not stale:
        return retries.skip("Every export is up to date.")
    lack = watch.remembered("shortfall", lambda: shortfall(snapshot, account(snapshot)) or "")
    if reason := lack or retries.reason_to_wait(interval):
        return retries.skip(reason)
    if listed is None:
        # The scan may not have reached a lost file yet, so list everything before asking for a run.
        last.watch = StoreWatch()
        return _tick(names, instance, binding, msgspec.json.encode(last).decode(), interval)
    keys = [export_key(dataset.name, name) for name in stale]
    return retries.launch(asset_selection=keys, tags={UNATTENDED_TAG: dataset.name})


def _version(settings: "ExportSettings", content: str) -> str:
    return digest(content, settings.model_dump(exclude_defaults=True))


def _exported(instance: dg.DagsterInstance, key: dg.AssetKey) -> str | None:
    event = instance.get_latest_materialization_event(key)
    last = event and event.asset_materialization
    return data_version(last) if last else None


def _is_lost(dataset: Dataset, settings: "ExportSettings") -> bool:
    """With no receipt, as after an upgrade, one more export gives the gate its first share."""
    from caption_assets.exports.receipts import last_receipt

    target = settings.target(dataset.store.location)
    receipt = last_receipt(dataset, target)
    return receipt is None or receipt.has_lost_files(target)
