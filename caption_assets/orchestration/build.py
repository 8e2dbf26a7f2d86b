"""Puts a store's definitions together. They load from the store alone, never from a source, and
loading them writes nothing."""

import os
from collections.abc import Mapping
from typing import Any

import dagster as dg

from caption_assets.digests import digest
from caption_assets.orchestration.assets import shard_asset
from caption_assets.orchestration.binding import Binding, ResourceKeys
from caption_assets.orchestration.dataset_assets import captions_asset, source_asset
from caption_assets.orchestration.exports import export_defs
from caption_assets.orchestration.isolation import isolated
from caption_assets.orchestration.job import caption_missing_job
from caption_assets.orchestration.names import identifier
from caption_assets.orchestration.resources import CaptionEngine, CaptionStore
from caption_assets.orchestration.sensors import dataset_schedules, dataset_sensors
from caption_assets.orchestration.upkeep import upkeep_sensor
from caption_assets.orchestration.webserver import snapshots
from caption_assets.store.datasets import Store
from caption_assets.store.snapshot import Snapshot


def build_defs(
    store: str | os.PathLike[str] | CaptionStore | None = None,
    *,
    engine: CaptionEngine | None = None,
) -> dg.Definitions:
    """Assets, checks, jobs and sensors for every dataset of a store, to merge with your own.

    `store` is a folder, an fsspec URL or a resource: by default $CAPTION_ASSETS_STORE, or else
    ./captions. `engine` replaces the datasets' own endpoints in this deployment. A dataset that a
    `CaptionDatasetComponent` declares is left to that component.
    """
    opened = store.open() if isinstance(store, CaptionStore) else Store(store)
    loaded = snapshots(opened)
    # One code location may hold several stores.
    keys = ResourceKeys(f"_{digest(opened.location, length=6)}" if store else "")
    resources = keys.bound_to(store if isinstance(store, CaptionStore) else opened, engine)
    shared = dg.Definitions(
        sensors=[upkeep_sensor(f"caption_assets_upkeep{keys.suffix}", opened, loaded)],
        resources=resources,
    )
    own: list[dg.Definitions] = []
    for snapshot in loaded:
        with isolated(snapshot.name):
            binding = Binding(snapshot.dataset, keys)
            own.append(dataset_defs(binding, resources, snapshot.manifest.settings, snapshot))
    return dg.Definitions.merge(shared, *own) if own else shared


def dataset_defs(
    binding: Binding,
    resources: Mapping[str, Any],
    settings: dict[str, Any],
    snapshot: Snapshot | None,
) -> dg.Definitions:
    """One dataset's, to be merged with `resources`. With no snapshot, it has no shards."""
    name, watch = identifier(binding.dataset), settings.get("watch", {})
    shards = snapshot.assets() if snapshot else {}
    job = caption_missing_job(binding, resources)
    own = dg.Definitions(
        assets=[
            source_asset(binding),
            *(shard_asset(binding, name, *item) for item in shards.items()),
            captions_asset(binding, shards),
        ],
        jobs=[job],
        sensors=dataset_sensors(binding, name, job, watch.get("seconds")),
        schedules=dataset_schedules(binding, name, job, watch.get("cron")),
    )
    return dg.Definitions.merge(own, export_defs(binding, settings))
