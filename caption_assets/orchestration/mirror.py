"""Makes Dagster's partitions, colours and checks say what the files say, in both directions."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import dagster as dg

from caption_assets.orchestration import internals
from caption_assets.orchestration.binding import captions_key, shard_key
from caption_assets.orchestration.names import (
    COMPLETE,
    DATASET_TAG,
    NO_FAILED_ROWS,
    partitions_name,
)
from caption_assets.orchestration.reports import ChunkReports, by_asset, evaluations
from caption_assets.sources.base import Shard
from caption_assets.store.accounting import account
from caption_assets.store.chunks import Chunk
from caption_assets.store.snapshot import Snapshot
from caption_assets.store.tally import Tally

AssetEvent = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation

_KEYS_AT_ONCE = 10_000
_MOST_NAMED = 50
_MOST_IN_A_RUN = 100
"""Chunks that others finished, for a run to turn green. Dagster would take many minutes over a
large dataset that is new to its home, so the rest are left to the upkeep sensor."""


def partitions_def(dataset_name: str, asset: str) -> dg.DynamicPartitionsDefinition:
    return dg.DynamicPartitionsDefinition(name=partitions_name(dataset_name, asset))


def register_partitions(instance: dg.DagsterInstance, snapshot: Snapshot) -> bool:
    """Give each asset exactly its chunks' keys, in row order. False if some must wait."""
    keys: dict[str, list[str]] = {asset: [] for asset in snapshot.assets()}
    for chunk in snapshot.chunks():
        keys[chunk.place.asset].append(chunk.partition)
    # Deleting a key fails any live backfill that holds it.
    may_delete = not internals.live_backfill(instance, snapshot.name)
    exact = [
        _register(instance, partitions_name(snapshot.name, asset), wanted, may_delete)
        for asset, wanted in keys.items()
    ]
    return all(exact)


def _register(
    instance: dg.DagsterInstance, name: str, wanted: Sequence[str], may_delete: bool
) -> bool:
    # Ranges follow the order of insertion, so a key that is out of place is deleted and added
    # again, which keeps its colour.
    in_place = 0
    unwanted = []
    for key in instance.get_dynamic_partitions(name):
        if in_place < len(wanted) and key == wanted[in_place]:
            in_place += 1
        else:
            unwanted.append(key)
    if may_delete:
        for key in unwanted:
            instance.delete_dynamic_partition(name, key)
    for start in range(in_place, len(wanted), _KEYS_AT_ONCE):
        internals.add_partitions(instance, name, wanted[start : start + _KEYS_AT_ONCE])
    return may_delete or not unwanted


def known_shards(instance: dg.DagsterInstance, name: str, but: Collection[str] = ()) -> list[str]:
    """The shards' assets that Dagster has events of. A user's own asset has no such partitions."""
    paths = [key.path for key in instance.get_asset_keys(prefix=[name])]
    assets = [path[1] for path in paths if len(path) == 2 and path[0] == name]
    return [
        asset
        for asset in assets
        if asset not in but and instance.get_dynamic_partitions(partitions_name(name, asset))
    ]


def forget_shards(instance: dg.DagsterInstance, name: str, assets: Collection[str]) -> None:
    if assets:
        instance.wipe_assets([shard_key(name, asset) for asset in assets])
    for asset in assets:
        for key in instance.get_dynamic_partitions(partitions_name(name, asset)):
            instance.delete_dynamic_partition(partitions_name(name, asset), key)


def forget_removed_shards(instance: dg.DagsterInstance, snapshot: Snapshot) -> None:
    """Dagster's catalogue would otherwise list them for good. Call it while no run is live."""
    forget_shards(instance, snapshot.name, known_shards(instance, snapshot.name, snapshot.assets()))


def colour_events(
    instance: dg.DagsterInstance,
    snapshot: Snapshot,
    tallies: Mapping[Chunk, Tally],
    most: int | None = _MOST_IN_A_RUN,
) -> Iterator[dg.AssetMaterialization]:
    """Turn red what is green but incomplete, and yield up to `most` that should turn green."""
    lost, found = [], []
    for asset, own in by_asset(snapshot, tallies).items():
        key, keys = shard_key(snapshot.name, asset), [chunk.partition for chunk in own]
        statuses = instance.get_status_by_partition(key, keys, partitions_def(snapshot.name, asset))
        for chunk, tally in own.items():
            status = (statuses or {}).get(chunk.partition)
            colour = status.value if status else None
            if tally.missing and colour == "MATERIALIZED":
                lost.append(chunk)
            elif not tally.missing and colour in (None, "FAILED"):
                found.append(chunk)
    # Another run may have finished them since the tallies were taken.
    lost = [chunk for chunk, tally in account(snapshot, lost).items() if tally.missing]
    if lost:
        internals.turn_red(
            instance,
            [(shard_key(snapshot.name, chunk.place.asset), chunk.partition) for chunk in lost],
            {DATASET_TAG: snapshot.name},
            _describe_lost(snapshot.name, lost),
        )
    reports = ChunkReports(snapshot)
    for chunk in found[:most]:
        yield reports.materialization(chunk, tallies[chunk])


def _describe_lost(name: str, lost: Sequence[Chunk]) -> str:
    named = ", ".join(chunk.partition for chunk in lost[:_MOST_NAMED])
    more = f", and {len(lost) - _MOST_NAMED:,} more" if len(lost) > _MOST_NAMED else ""
    return (
        f"The store no longer has all the rows of {len(lost):,} partition(s): {named}{more}. "
        f"Materialize {name}/dataset/captions to caption them again."
    )


def check_events(
    instance: dg.DagsterInstance,
    snapshot: Snapshot,
    tallies: Mapping[Chunk, Tally],
    always: Collection[str] = (),
) -> Iterator[dg.AssetCheckEvaluation]:
    """The evaluations that would be news, and all those of the assets in `always`."""
    for asset, own in by_asset(snapshot, tallies).items():
        evaluated = evaluations(snapshot, shard_key(snapshot.name, asset), own)
        yield from evaluated if asset in always else news(instance, evaluated)


def news(
    instance: dg.DagsterInstance, evaluated: Iterable[dg.AssetCheckEvaluation]
) -> Iterator[dg.AssetCheckEvaluation]:
    return (one for one in evaluated if not internals.repeats_last_check(instance, one))


def unchecked_assets(
    instance: dg.DagsterInstance, snapshot: Snapshot
) -> dict[dg.AssetKey, list[Shard]]:
    """The assets with a check that has no result and no live run to give one, and their shards."""
    assets = {shard_key(snapshot.name, asset): own for asset, own in snapshot.assets().items()}
    assets[captions_key(snapshot.name)] = snapshot.shards
    keys = [dg.AssetCheckKey(key, check) for key in assets for check in (COMPLETE, NO_FAILED_ROWS)]
    without = internals.checks_without_result(instance, keys)
    return {key.asset_key: assets[key.asset_key] for key in without}


def corrections(
    instance: dg.DagsterInstance, snapshot: Snapshot, tallies: Mapping[Chunk, Tally]
) -> Iterator[AssetEvent]:
    yield from colour_events(instance, snapshot, tallies, most=None)
    yield from check_events(instance, snapshot, tallies)
