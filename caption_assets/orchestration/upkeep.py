"""The upkeep sensor, which keeps Dagster true to the store. It is always on, and launches
nothing, so it spends no GPU time."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

import dagster as dg
import msgspec

from caption_assets.digests import digest
from caption_assets.orchestration.binding import Binding, captions_key
from caption_assets.orchestration.dataset_reports import captions_events, source_events
from caption_assets.orchestration.following import pending_settings, settings_check
from caption_assets.orchestration.home import UI_VARIABLE, ui_address
from caption_assets.orchestration.isolation import isolated
from caption_assets.orchestration.mirror import (
    AssetEvent,
    corrections,
    forget_removed_shards,
    news,
    register_partitions,
    unchecked_assets,
)
from caption_assets.orchestration.names import DECLARED_TAG, SHAPE_TAG, STORE_TAG
from caption_assets.orchestration.refresh import Checked, refresh
from caption_assets.orchestration.reports import evaluations
from caption_assets.orchestration.runs import fail_dead_runs, is_busy
from caption_assets.orchestration.store_watch import StoreWatch
from caption_assets.orchestration.webserver import reload_if_behind, shape, snapshots
from caption_assets.store.accounting import account
from caption_assets.store.datasets import Store
from caption_assets.store.declared import declared_in
from caption_assets.store.snapshot import Snapshot

_BUDGET_SECONDS = 30
"""A tick has 60. What is left over goes on in the next."""
_WEIGHTS_SECONDS = 300
"""How often a model's files are looked at, while the settings stay as they are."""


class Mirrored(msgspec.Struct):
    """How far Dagster is known to show one dataset. The sensor's cursor holds one for each."""

    keys: str = ""
    state: str = ""
    settings: str = ""
    checked: Checked = {}
    watch: StoreWatch = msgspec.field(default_factory=StoreWatch)


def upkeep_sensor(
    name: str, store: Store, loaded: list[Snapshot], declared: Binding | None = None
) -> dg.SensorDefinition:
    """For one `declared` dataset, or else for all of the store's that are not declared."""
    only = declared.dataset.name if declared else None
    loaded_shape = shape(loaded, declared=bool(declared))
    tags = {STORE_TAG: digest(store.location), SHAPE_TAG: loaded_shape}
    if only:
        tags[DECLARED_TAG] = digest(only)

    @dg.sensor(
        name=name,
        description="Fails dead runs, and keeps partitions, colours and checks true to the files.",
        minimum_interval_seconds=15,
        default_status=dg.DefaultSensorStatus.RUNNING,
        tags=tags,
    )
    def upkeep(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        deadline = time.monotonic() + _BUDGET_SECONDS
        before: dict[str, Mirrored] = {}
        with suppress(msgspec.DecodeError):
            before = msgspec.json.decode(context.cursor or "{}", type=dict[str, Mirrored])
        present = snapshots(store, only)
        mirrored = {snapshot.name: before.get(snapshot.name, Mirrored()) for snapshot in present}
        for snapshot in present:
            with isolated(snapshot.name, context.log.warning):
                binding = declared or Binding(snapshot.dataset)
                mirror(context.instance, binding, snapshot, mirrored[snapshot.name], deadline)
        reason = "It never launches runs."
        if shape(present, declared=bool(declared)) != loaded_shape:
            # The reload replaces the process that this tick runs in, so the tick must not wait.
            threading.Timer(1, reload_if_behind, [store]).start()
            if not ui_address():
                reason = f"To see new shards, reload the code location, or set {UI_VARIABLE}."
        return dg.SensorResult(cursor=msgspec.json.encode(mirrored).decode(), skip_reason=reason)

    return upkeep


def mirror(
    instance: dg.DagsterInstance,
    binding: Binding,
    snapshot: Snapshot,
    known: Mirrored,
    deadline: float,
    refresh_seconds: float = _BUDGET_SECONDS,
) -> None:
    """Bring Dagster up to date as far as the deadline allows, and note in `known` how far."""
    from caption_assets.store.edits import load_edits
    from caption_assets.store.replacements import replacements_version

    dataset, manifest = snapshot.dataset, snapshot.manifest
    fail_dead_runs(instance, dataset)
    # This is read first, so that a run which starts during this call changes the next state.
    newest_run = [record.dagster_run.run_id for record in instance.get_run_records(limit=1)]
    unchecked = unchecked_assets(instance, snapshot)
    if is_busy(instance, dataset):
        # Live runs report their own colours and checks, but not those of runs that have ended.
        if (keys := digest(manifest.dataset_id, manifest.number)) != known.keys:
            register_partitions(instance, snapshot)
        known.keys, known.state = keys, ""
        for key, shards in unchecked.items():
            own = account(snapshot, snapshot.chunks(shards))
            if not _report(instance, evaluations(snapshot, key, own), deadline):
                break
        return

    stored = known.watch.update(snapshot)
    state = digest(known.watch.token, known.watch.files, newest_run)
    if stored is not None or state != known.state or unchecked:
        known.state = ""
        stored = snapshot.stored() if stored is None else stored
        edits = digest(load_edits(dataset.storage), replacements_version(dataset.storage))
        is_exact = register_partitions(instance, snapshot)
        forget_removed_shards(instance, snapshot)
        tallies = account(snapshot)
        _report(instance, source_events(instance, snapshot))
        is_exact &= _report(instance, corrections(instance, snapshot, tallies), deadline)
        sooner = min(deadline, time.monotonic() + refresh_seconds)
        is_exact &= refresh(instance, snapshot, stored, edits, known.checked, sooner)
        _report(instance, captions_events(instance, snapshot, tallies))
        checks = evaluations(snapshot, captions_key(snapshot.name), tallies)
        _report(instance, news(instance, checks))
        known.state = state if is_exact else ""

    if not binding.declaration and declared_in(dataset):
        return  # Only the project that declares it knows what is pending.
    written = binding.declaration.values if binding.declaration else dataset.saved_settings()
    period = time.time() // _WEIGHTS_SECONDS
    if (settings := digest(repr(written), manifest.number, period, newest_run)) != known.settings:
        check = settings_check(snapshot.name, pending_settings(binding, snapshot))
        _report(instance, news(instance, [check]))
        known.settings = settings


def _report(
    instance: dg.DagsterInstance, events: Iterable[AssetEvent], deadline: float = float("inf")
) -> bool:
    """False if the deadline came first."""
    for event in events:
        instance.report_runless_asset_event(event)
        if time.monotonic() > deadline:
            return False
    return True
