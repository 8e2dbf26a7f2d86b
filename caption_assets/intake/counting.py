"""Counts a remote archive's rows just before they are captioned, and not when it is added."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future

from caption_assets.host import background_threads
from caption_assets.intake.filtering import skipped_rows
from caption_assets.sources.base import Shard
from caption_assets.sources.downloads import Downloads
from caption_assets.sources.shards import count_shard, file_of
from caption_assets.sources.trees import prefetch
from caption_assets.store.chunks import Chunk
from caption_assets.store.manifest import Counted
from caption_assets.store.snapshot import Snapshot


def counted_chunks(
    snapshot: Snapshot, shards: Sequence[Shard], downloads: Downloads | None = None
) -> Iterator[Chunk]:
    """The chunks of uncounted shards."""
    return (one for one in chunks_and_waits(snapshot, shards, downloads) if isinstance(one, Chunk))


def chunks_and_waits(
    snapshot: Snapshot, shards: Sequence[Shard], downloads: Downloads | None, ahead: int = 2
) -> Iterator[Chunk | Future[Shard]]:
    """The chunks of uncounted shards. While one is captioned, up to `ahead` more are counted.

    A future is the count that the next chunk waits for, so a caller can do other work until then.
    """
    pool = background_threads(ahead or 1, "count")
    counts: deque[Future[Shard]] = deque()
    try:
        for position, shard in enumerate(shards):
            if counts:
                yield counts[0]
            counted = counts.popleft().result() if counts else _count(snapshot, shard, downloads)
            for later in shards[position + 1 + len(counts) : position + 1 + ahead]:
                # A large one keeps all of a file's connections busy, and more would only take
                # the cores from the rows under way.
                if counts and file_of(later).size >= prefetch.budget():
                    break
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
