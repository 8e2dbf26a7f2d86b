"""A batch's file list keeps the names and metadata of removed pictures, until a prune."""

from msgspec.structs import replace

from caption_assets.sources.base import Blobs, Shard
from caption_assets.sources.folders import batches


def without_removed_names(shard: Shard, blobs: Blobs) -> Shard:
    if shard.kind != batches.KIND or not shard.removed:
        return shard
    entries = batches.load(shard, blobs)
    for row in shard.removed:
        entries[row] = batches.Entry(())
    return replace(shard, index=batches.save(entries, blobs))
