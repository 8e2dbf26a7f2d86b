"""`where`, applied once to each row's metadata, so that accounting never needs the source."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from msgspec.structs import replace

from caption_assets.intake.reading import WithoutOurSidecars
from caption_assets.settings.dataset import Settings
from caption_assets.sources.base import Listing, Shard
from caption_assets.sources.folders import KIND as LOOSE
from caption_assets.sources.shards import open_shard
from caption_assets.store.chunks import decode_mask, encode_mask
from caption_assets.store.datasets import Dataset
from caption_assets.store.manifest import Place
from caption_assets.store.snapshot import Snapshot


def lifted_reasons(settings: Settings) -> set[str]:
    """Failures that came from a guard which the user has since turned off."""
    download = settings.download
    off = {"private_host": download.allow_private_hosts, "opted_out": not download.respect_opt_out}
    return {reason for reason, lifted in off.items() if lifted}


def skipped_rows(
    settings: Settings,
    listing: Listing,
    shard: Shard,
    dataset: Dataset,
    earlier: tuple[int, str | None] = (0, None),
) -> str | None:
    """The blob that marks the shard's skipped rows, if it has any.

    `earlier` is a number of leading rows that this filter has judged already, and their blob.
    """
    judged, blob = earlier
    if not settings.where or shard.rows is None:
        return None
    txt_matters = shard.kind == LOOSE and bool(re.search(r"(?i)\btxt\b", settings.where))
    if judged == shard.rows and not (txt_matters and blob):
        return blob
    from caption_assets.sources.where import chosen

    skipped = np.zeros(shard.rows, bool)
    if blob:
        skipped[:judged] = decode_mask(dataset.blobs.get(blob), judged)
    # Sidecars change without their rows changing, and deleting one is a way to ask for a caption.
    due = skipped.copy() if txt_matters else np.zeros(shard.rows, bool)
    due[judged:] = True
    due[list(shard.removed)] = False
    reader = open_shard(settings.source, listing, shard, dataset.blobs)
    if txt_matters:
        reader = WithoutOurSidecars(reader, dataset.sidecars)
    with closing(reader):
        rows = reader.read(np.flatnonzero(due).tolist(), pictures=False)
        for row, keep in chosen(settings.where, listing.columns, rows):
            skipped[row] = not keep
    return dataset.blobs.put(encode_mask(skipped)) if skipped.any() else None


def with_filter_applied(
    dataset: Dataset,
    settings: Settings,
    listing: Listing,
    places: dict[str, Place],
    before: Snapshot | None,
) -> dict[str, Place]:
    """`places`, each with its skipped rows. Rows that `before` has judged are not read again."""
    from caption_assets.sources.where import check_where

    check_where(settings.where or "", listing.columns)
    earlier = {}
    if before and before.manifest.settings.get("where") == settings.where:
        earlier = {s.id: (s.rows or 0, before.place(s).skipped) for s in before.shards}

    def filtered(shard: Shard) -> Place:
        judged = earlier.get(shard.id, (0, None))
        blob = skipped_rows(settings, listing, shard, dataset, judged)
        return replace(places[shard.id], skipped=blob)

    with ThreadPoolExecutor(4) as pool:
        return dict(zip(places, pool.map(filtered, listing.shards), strict=True))
