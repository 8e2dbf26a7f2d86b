"""Lists a source's shards, and reads their rows. Importing this loads no file format or client."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from caption_assets.settings.source import SourceSettings
from caption_assets.sources.base import Blobs, Listing, Shard, ShardReader
from caption_assets.sources.locations import default_name, normalise_location

if TYPE_CHECKING:
    from caption_assets.sources.clips.scenes import FindScenes
    from caption_assets.sources.contents import Evidence
    from caption_assets.sources.downloads import Downloads

__all__ = [
    "count_shard",
    "default_name",
    "list_source",
    "normalise_location",
    "open_shard",
    "source_version",
]


def list_source(
    settings: SourceSettings,
    blobs: Blobs,
    previous: Listing | None = None,
    *,
    notify: Callable[[str], None],
    ignore: Sequence[str] = (),
    settle_seconds: float = 0,
    evidence: "Evidence | None" = None,
    rescan_command: str = "caption-assets add --rescan",
    find_scenes: "FindScenes | None" = None,
) -> Listing:
    """The source as it is now. Files that `previous` holds unchanged are not read again.

    `ignore` names folders never to enter. With `settle_seconds`, a file that was modified more
    recently than that, or that cannot be read, stays as `previous` had it. With `evidence`, local
    files are compared with `previous` by content, and not only by size and time. `find_scenes`
    is needed where the settings ask for scenes.
    """
    from caption_assets.sources import listing

    return listing.list_source(
        settings,
        blobs,
        previous,
        notify,
        ignore,
        settle_seconds,
        evidence,
        rescan_command,
        find_scenes,
    )


def source_version(settings: SourceSettings, ignore: Sequence[str] = ()) -> str:
    """A token that changes when the source does. It opens no file."""
    from caption_assets.sources import discovery

    return discovery.source_version(settings, ignore)


def count_shard(
    settings: SourceSettings,
    listing: Listing,
    shard: Shard,
    blobs: Blobs,
    downloads: "Downloads | None" = None,
) -> Shard:
    """The same shard with its rows counted, which reads it through. `downloads` keeps a copy."""
    from caption_assets.sources import shards

    return shards.count_shard(settings, listing, shard, blobs, downloads)


def open_shard(
    settings: SourceSettings,
    listing: Listing,
    shard: Shard,
    blobs: Blobs,
    downloads: "Downloads | None" = None,
) -> ShardReader:
    from caption_assets.sources import shards

    return shards.open_shard(settings, listing, shard, blobs, downloads)
