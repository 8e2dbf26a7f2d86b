"""Whether a source that nobody chose the media of is one of video."""

import io
from collections.abc import Iterable
from contextlib import closing

from caption_assets.errors import RowError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources.base import Blobs, FileRef, Listing, Picture, Row
from caption_assets.sources.clips.gifs import is_animated_gif
from caption_assets.sources.shards import open_shard


def has_only_animations(listing: Listing, settings: SourceSettings, blobs: Blobs) -> bool:
    """Whether every picture is an animated GIF. The first one usually shows that it is not so."""
    for shard in listing.shards:
        if shard.rows is None:
            return False
        with closing(open_shard(settings, listing, shard, blobs)) as reader:
            live = sorted(set(range(shard.rows)).difference(shard.removed))
            if not all(_are_animations(reader.read([row])) for row in live):
                return False
    return True


def _are_animations(rows: Iterable[Row]) -> bool:
    return all(_is_animation(picture) for row in rows for picture in row.pictures)


def _is_animation(picture: Picture) -> bool:
    try:
        data = picture.load() if isinstance(picture, FileRef) else picture
    except RowError:
        return False
    return isinstance(data, bytes) and is_animated_gif(io.BytesIO(data))
