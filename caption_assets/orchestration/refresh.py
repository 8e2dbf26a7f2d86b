"""Reports a green partition again when an edit, or a run outside Dagster, has changed its rows."""

import time
from collections.abc import Sequence

import dagster as dg

from caption_assets.digests import digest
from caption_assets.orchestration.binding import shard_key
from caption_assets.orchestration.dataset_reports import data_version
from caption_assets.orchestration.reports import ChunkReports
from caption_assets.store.accounting import Listed, account
from caption_assets.store.snapshot import Snapshot

Checked = dict[str, tuple[str, int]]
"""For each asset: the state of its files, and how many of its chunks are known to show it."""

_BATCH = 100


def refresh(
    instance: dg.DagsterInstance,
    snapshot: Snapshot,
    stored: Sequence[Listed],
    edits_version: str,
    checked: Checked,
    deadline: float,
) -> bool:
    """Go on from `checked`, and update it. False if the deadline came first."""
    grouped: dict[str, list[Listed]] = {}
    for chunk, files in stored:
        grouped.setdefault(chunk.place.asset, []).append((chunk, files))
    for asset in checked.keys() - grouped.keys():
        del checked[asset]
    reports = ChunkReports(snapshot)
    for asset, own in grouped.items():
        files_named = [(chunk.partition, sorted(f.path for f in files)) for chunk, files in own]
        state = digest(files_named, edits_version, length=8)
        before, done = checked.get(asset, ("", 0))
        for start in range(done if before == state else 0, len(own), _BATCH):
            if time.monotonic() > deadline:
                return False
            batch = own[start : start + _BATCH]
            keys = {chunk.partition for chunk, _ in batch}
            shown = _shown_versions(instance, shard_key(snapshot.name, asset), keys)
            changed = [
                chunk
                for chunk, files in batch
                if chunk.partition in shown
                and shown[chunk.partition] != reports.version(chunk, files)
            ]
            for chunk, tally in account(snapshot, changed).items():
                if not tally.missing:
                    instance.report_runless_asset_event(reports.materialization(chunk, tally))
            checked[asset] = (state, start + len(batch))
    return True


def _shown_versions(
    instance: dg.DagsterInstance, key: dg.AssetKey, partitions: set[str]
) -> dict[str, str | None]:
    """The data version of the last materialization of each of these that has one."""
    shown: dict[str, str | None] = {}
    while left := partitions - shown.keys():
        wanted = dg.AssetRecordsFilter(key, asset_partitions=sorted(left))
        page = instance.fetch_materializations(wanted, limit=len(left))
        for record in page.records:
            if (made := record.asset_materialization) and made.partition:
                shown.setdefault(made.partition, data_version(made))
        if len(page.records) < len(left):
            break
    return shown
