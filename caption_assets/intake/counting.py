"""Counts a remote archive's rows just before they are captioned, and not when it is added."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from caption_assets.intake.filtering import skipped_rows
from caption_assets.sources.base import Shard
from caption_assets.sources.downloads import Downloads
from caption_assets.sources.shards import count_shard
from caption_assets.store.chunks import Chunk
from caption_assets.store.manifest import Counted
from caption_assets.store.snapshot import Snapshot


def counted_chunks(
    snapshot: Snapshot,
    shards: Sequence[Shard],
    downloads: Downloads | None = None,
    ahead: int = 2,
) -> Iterator[Chunk]:
    """The chunks of uncounted shards. While one is captioned, `ahead` more are counted."""
    pool = ThreadPoolExecutor(ahead or 1, "count")
    counts: deque[Future[Shard]] = deque()
    try:
        for position, shard in enumerate(shards):
            counted = counts.popleft().result() if counts else _count(snapshot, shard, downloads)
            for later in shards[position + 1 + len(counts) : position + 1 + ahead]:
                counts.append(pool.submit(_count, snapshot, later, downloads))
            yield from snapshot.chunks([counted])
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _count(snapshot: Snapshot, shard: Shard, downloads: Downloads | None) -> Shard:
    snapshot.take_in_counts()
    if snapshot.shard(shard.id).rows is None:
        settings, listing = snapshot.settings, snapshot.manifest.listing
        counted = count_shard(settings.source, listing, shard, snapshot.dataset.blobs, downloads)
        skipped = skipped_rows(settings, listing, counted, snapshot.dataset)
        snapshot.save_count(Counted(counted, skipped))
    return snapshot.shard(shard.id)
