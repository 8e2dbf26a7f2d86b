"""Counts and opens a manifest's shards, by way of the files that they stand for."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from caption_assets.digests import digest
from caption_assets.errors import SourceError
from caption_assets.settings.source import SourceSettings
from caption_assets.sources import folders, tars
from caption_assets.sources.base import Blobs, Listing, Shard, ShardReader
from caption_assets.sources.clips import scenes
from caption_assets.sources.clips.spans import span_columns
from caption_assets.sources.downloads import Downloads
from caption_assets.sources.formats import Context, ShardFormat, SourceFile, Survey, Tree
from caption_assets.sources.kinds import FORMATS
from caption_assets.sources.trees import open_tree
from caption_assets.sources.trees.base import FileTree


def make_shard(
    format: ShardFormat, file: SourceFile, survey: Survey, settings: SourceSettings
) -> Shard:
    raw = file.raw.hex() if file.raw else None
    for_video: dict[str, Any] = {}
    if settings.media in ("video", "all"):
        for_video["media"] = settings.media
        if settings.spans and format is not tars.TAR and span_columns(survey.columns):
            for_video["spans"] = True
    parts = (raw or file.path, file.version, survey.pictures, settings.picture_root)
    return Shard(
        id=digest(*parts, *for_video.items()),
        kind=format.kind,
        path=file.path,
        rows=survey.rows,
        removed=survey.removed,
        index=survey.index,
        details={**survey.details, **for_video, "file": [file.size, file.version, raw]},
    )


def file_of(shard: Shard) -> SourceFile:
    size, version, raw = shard.details["file"]
    return SourceFile(shard.path, size, version, bytes.fromhex(raw) if raw else None)


def listed_files(listing: Listing, blobs: Blobs) -> Iterator[SourceFile]:
    """The pictures, tars and tables that the listing's rows are in."""
    for shard in listing.shards:
        if shard.kind == folders.KIND:
            yield from (picture.file for picture in folders.batches.live_pictures(shard, blobs))
        else:
            yield file_of(shard)


def count_shard(
    settings: SourceSettings,
    listing: Listing,
    shard: Shard,
    blobs: Blobs,
    downloads: Downloads | None = None,
) -> Shard:
    """The same shard with its rows counted, which reads it through. `downloads` keeps a copy."""
    if shard.rows is not None:
        return shard
    tree, settings = _tree(settings, listing, downloads), as_listed(settings, shard)
    format, file = _format(shard), file_of(shard)
    source: Tree = downloads.copy(tree, file) if downloads else tree
    survey = format.survey(Context(source, settings, blobs), file, True)
    return replace(make_shard(format, file, survey, settings), id=shard.id)


def open_shard(
    settings: SourceSettings,
    listing: Listing,
    shard: Shard,
    blobs: Blobs,
    downloads: Downloads | None = None,
) -> ShardReader:
    tree = _tree(settings, listing, downloads)
    if shard.kind == folders.KIND:
        pictures = sum(one.rows or 0 for one in listing.shards)
        return folders.FolderReader(tree, shard, blobs, downloads, pictures)
    shard = count_shard(settings, listing, shard, blobs, downloads)
    copy = downloads.take_copy(file_of(shard)) if downloads else None
    return open_file_shard(Context(copy or tree, settings, blobs), shard)


def _tree(settings: SourceSettings, listing: Listing, downloads: Downloads | None) -> FileTree:
    tree = open_tree(listing.root, settings.picture_root)
    if downloads:
        tree.cancelled = downloads.cancelled
    return tree


def open_file_shard(context: Context, shard: Shard) -> ShardReader:
    if shard.kind == scenes.KIND:
        return scenes.SceneReader(shard, context.blobs, unsplit_opener(context))
    context = Context(context.tree, as_listed(context.settings, shard), context.blobs)
    return _format(shard).reader(context, file_of(shard), shard)


def unsplit_opener(context: Context) -> scenes.OpenUnsplit:
    tree, settings = context.tree, context.settings
    return lambda shard, blobs: open_file_shard(Context(tree, settings, blobs), shard)


def as_listed(settings: SourceSettings, shard: Shard) -> SourceSettings:
    """With the media that the shard was listed for, which the user need not have named."""
    return settings.model_copy(update={"media": shard.media})


def _format(shard: Shard) -> ShardFormat:
    for format in FORMATS:
        if format.kind == shard.kind:
            return format
    raise SourceError(
        f"{shard.path} was listed as '{shard.kind}'. Upgrade caption-assets to read it."
    )
