"""What Dagster shows of a whole dataset: its source's revision, and how far its captions are."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from caption_assets.digests import digest
from caption_assets.orchestration.binding import captions_key, source_key
from caption_assets.orchestration.names import DATA_VERSION_TAG
from caption_assets.orchestration.reports import ChunkReports, counts
from caption_assets.store.chunks import Chunk
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.spending import Spent, spending_of
from caption_assets.store.tally import Tally, add_up

_VERSION = "results version"


def source_version(snapshot: Snapshot) -> str:
    """The Hub's commit, or else a hash of the listing."""
    listing = snapshot.manifest.listing
    return listing.revision or digest([(s.id, s.rows, s.removed) for s in listing.shards])


def source_metadata(snapshot: Snapshot) -> dict[str, Any]:
    manifest = snapshot.manifest
    return {
        "location": dg.MetadataValue.text(manifest.settings["source"]["location"]),
        "dagster/row_count": sum((s.rows or 0) - len(s.removed) for s in snapshot.shards),
        "shards": len(snapshot.shards),
        "shards not yet counted": len(snapshot.uncounted()),
        "manifest": dg.MetadataValue.text(str(manifest.number)),
        "recipe": dg.MetadataValue.text(manifest.recipe_id),
    }


def dataset_metadata(snapshot: Snapshot, tallies: Mapping[Chunk, Tally]) -> dict[str, Any]:
    tally = add_up(tallies.values())
    metadata = counts(tally) | {
        "percent done": round(100 * (tally.total - tally.missing) / max(tally.total, 1), 1),
        "failure reasons": dg.MetadataValue.json(tally.reasons),
        "reasons to retry": dg.MetadataValue.json(tally.retryable),
    }
    totals = spending_of(snapshot, tally)
    metadata |= spending_metadata(totals.spent, totals.cost)
    if started := [chunk for chunk, own in tallies.items() if own.captioned]:
        metadata["captions"] = ChunkReports(snapshot).samples(started[-1])[1]
    return metadata


def spending_metadata(spent: Spent, cost: float | None, suffix: str = "") -> dict[str, Any]:
    return {
        f"cost{suffix} (USD)": dg.MetadataValue.text("unknown") if cost is None else float(cost),
        f"prompt tokens{suffix}": spent.prompt_tokens,
        f"completion tokens{suffix}": spent.completion_tokens,
    }


def settled_metadata(
    snapshot: Snapshot, tallies: Mapping[Chunk, Tally], version: str
) -> dict[str, Any]:
    """For a dataset that this run has finished with, or that no run is working on."""
    metadata = dataset_metadata(snapshot, tallies) | {_VERSION: dg.MetadataValue.text(version)}
    if not shortfall(snapshot, tallies):
        metadata |= {"dagster/row_count": metadata["captioned"], "seconds left": 0}
    return metadata


def shortfall(snapshot: Snapshot, tallies: Mapping[Chunk, Tally]) -> str | None:
    """Why the captions are not fit for what depends on them, if they are not."""
    if unread := len(snapshot.uncounted()):
        return f"{unread:,} shard(s) have not been read."
    tally = add_up(tallies.values())
    if tally.missing:
        return tally.describe_missing()
    return f"All {tally.failed:,} rows failed." if tally.failed and not tally.captioned else None


def source_events(
    instance: dg.DagsterInstance, snapshot: Snapshot
) -> Iterator[dg.AssetMaterialization]:
    """A materialization of the source, if Dagster has none for this revision and recipe."""
    key, version = source_key(snapshot.name), source_version(snapshot)
    event = instance.get_latest_materialization_event(key)
    last = event and event.asset_materialization
    shown = last and (data_version(last), _text(last.metadata, "recipe"))
    if shown != (version, snapshot.manifest.recipe_id):
        metadata = source_metadata(snapshot)
        yield dg.AssetMaterialization(key, metadata=metadata, tags={DATA_VERSION_TAG: version})


def captions_events(
    instance: dg.DagsterInstance,
    snapshot: Snapshot,
    tallies: Mapping[Chunk, Tally],
    run_totals: Mapping[str, Any] | None = None,
) -> Iterator[dg.AssetMaterialization | dg.AssetObservation]:
    """A materialization if the captions are complete and new, since that starts what depends on
    them. Any other news is an observation."""
    from caption_assets.store.versions import captions_version

    key, version = captions_key(snapshot.name), captions_version(snapshot)
    made = instance.fetch_materializations(key, limit=1).records
    records = [*made, *instance.fetch_observations(key, limit=1).records]
    newest = max(records, key=lambda record: record.storage_id, default=None)
    shown = newest and (newest.asset_materialization or newest.asset_observation)
    last = made[0].asset_materialization if made else None
    is_new = not shortfall(snapshot, tallies) and (last and data_version(last)) != version
    if is_new or run_totals or (shown and _text(shown.metadata, _VERSION)) != version:
        metadata = settled_metadata(snapshot, tallies, version) | dict(run_totals or {})
        if is_new:
            yield dg.AssetMaterialization(key, metadata=metadata, tags={DATA_VERSION_TAG: version})
        else:
            yield dg.AssetObservation(key, metadata=metadata)


def data_version(materialization: dg.AssetMaterialization) -> str | None:
    return (materialization.tags or {}).get(DATA_VERSION_TAG)


def _text(metadata: Mapping[str, dg.MetadataValue[Any]], name: str) -> object:
    return metadata[name].value if name in metadata else None
