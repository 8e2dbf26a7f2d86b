"""`where`, applied once to each row's metadata, so that accounting never needs the source."""

from contextlib import closing

import numpy as np

from caption_assets.settings.dataset import Settings
from caption_assets.sources import open_shard
from caption_assets.sources.base import Blobs, Listing, Shard
from caption_assets.store.chunks import decode_mask, encode_mask


def skipped_rows(
    settings: Settings,
    listing: Listing,
    shard: Shard,
    blobs: Blobs,
    earlier: tuple[int, str | None] = (0, None),
) -> str | None:
    """The blob that marks the shard's skipped rows, if it has any.

    `earlier` is a number of leading rows that this filter has judged already, and their blob.
    """
    judged, blob = earlier
    if not settings.where or shard.rows is None:
        return None
    if judged == shard.rows:
        return blob
    from caption_assets.sources.where import chosen

    skipped = np.zeros(shard.rows, bool)
    if blob:
        skipped[:judged] = decode_mask(blobs.get(blob), judged)
    new = range(judged, shard.rows)
    live = sorted(set(new) - set(shard.removed)) if shard.removed else new
    with closing(open_shard(settings.source, listing, shard, blobs)) as reader:
        for row, keep in chosen(settings.where, listing.columns, reader.read(live, pictures=False)):
            skipped[row] = not keep
    return blobs.put(encode_mask(skipped)) if skipped.any() else None
